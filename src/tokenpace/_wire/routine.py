"""Tells a routine message, which only adds a few characters to the one before, without parsing it.

The last message that was parsed serves as a pattern. A later one is like it if their bytes are the same but for:

- the text, which may stand in several places;
- padding, serial numbers and times, which no format reads;
- running counts of tokens. The last count wins, so it is enough to parse the last message of such a run.

Any other difference makes a message be parsed, so a field that is unknown here can cost time but never be missed.
"""

import functools
import json
import re
from collections.abc import Sequence

from tokenpace._core.reply import Content, Frame
from tokenpace._wire.framing import Message
from tokenpace._wire.tally import Tally

_TEXT_KEYS = (
    "content|text|delta|refusal|response|completion|generation|outputText|generated_text"
    "|reasoning|reasoning_content|reasoning_text|thinking|summary|tool_plan|arguments|partial_json|input|parameters"
)
_UNREAD_STRING_KEYS = "obfuscation|p|created_at|createTime|event_id"
_UNREAD_NUMBER_KEYS = "created|sequence_number|index|id|token_id|logprob|log_prob|tokens|token_ids|tokens_predicted"
"""Formats read some of these, but only in a frame that finishes the reply, which is never routine."""
_COUNT_KEYS = (
    "completion_tokens|total_tokens|candidatesTokenCount|totalTokenCount|generated_token_count|generation_token_count"
)

# Each value can match in only one way, or a message with many of them would take exponential time to fail.
# An optional part is written `(?:...|)`, which `re` matches much faster than `(?:...)?`.
_NUMBER = r"-?(?:0|[1-9]\d{0,18})(?:\.\d+|)(?:[eE][-+]?\d+|)(?![\d.eE])"
_ESCAPE = r'\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})'
_PLAIN = r'[^"\\\r\n]*'
_SLOTS = {
    "text": (_TEXT_KEYS, rf'"(?!"){_PLAIN}(?:"|(?:{_ESCAPE}{_PLAIN})+")'),
    "string": (_UNREAD_STRING_KEYS, f'"{_PLAIN}"'),
    "number": (_UNREAD_NUMBER_KEYS, rf"{_NUMBER}|\[{_NUMBER}(?:, ?{_NUMBER})*\]"),
    "count": (_COUNT_KEYS, r"[1-9]\d{0,8}(?!\d)"),
}
"""The places in which routine messages differ: the keys that they stand under, and what they may hold."""

_ANY_SLOT = "|".join(f'(?:{keys})": ?(?P<{kind}>{value})' for kind, (keys, value) in _SLOTS.items())
_FIND_SLOT = re.compile(f'"(?:{_ANY_SLOT})'.encode()).search  # Text cannot pass for a key: its quotes are escaped.
_MAY_BEGIN_TAG = re.compile(rb"<|\\u003[cC]").search  # Such as `</think>`. Servers that are written in Go escape it.
_EARLIER_MESSAGE = re.compile(rb"}|error").search  # An error need not be an object.
_DECODE = json.JSONDecoder(strict=False).raw_decode
_LONGEST_PATTERN = 4096
_LONGEST_TRAILER = 4  # Bytes after a message's last brace: two line ends, or a checksum.


@functools.lru_cache(maxsize=256)
def _compile_layout(lengths: tuple[int, ...], kinds: tuple[str, ...]) -> re.Pattern[bytes]:
    """Matches these kinds of slot between fixed parts of these lengths. Its groups are those parts, and the text.

    Since it knows only the lengths of the parts, it also serves later calls, whose ids differ.
    """
    slots = ["(?P=text)" if kind == "text" else f"(?:{_SLOTS[kind][1]})" for kind in kinds]
    slots[kinds.index("text")] = f"(?P<text>{_SLOTS['text'][1]})"
    parts = (f"(.{{{length}}}){slot}" for length, slot in zip(lengths, [*slots, " *}"], strict=True))
    return re.compile("".join(parts).encode(), re.DOTALL)


class Routine:
    def __init__(self, tally: Tally, content: Content, name: str, fixed: Sequence[bytes], kinds: Sequence[str]) -> None:
        """`fixed` are the bytes before each of these `kinds` of slot, and those after the last."""
        self.content, self._tally, self._name = content, tally, name
        self._fixed, self._kinds, self._has_counts = tuple(fixed), tuple(kinds), "count" in kinds
        self._text_group = text_group = kinds.index("text") + 2  # Groups count from 1, and a fixed part comes first.
        self._fixed_groups = (*range(1, text_group), *range(text_group + 1, len(fixed) + 2))
        self._layout: re.Pattern[bytes] | None = None

    @classmethod
    def after(cls, tally: Tally, frame: Frame, name: str, payload: bytes) -> "Routine | None":
        """The pattern of a message that has just been parsed into `frame`, if all that it carried was its text."""
        if not tally.is_routine or len(payload) > _LONGEST_PATTERN or not payload.endswith(b"}"):
            return None
        fixed, kinds, texts, position = [], [], set(), 0
        while slot := _FIND_SLOT(payload, position):
            kind = slot.lastgroup or ""
            fixed.append(payload[position : slot.start(kind)])
            kinds.append(kind)
            position = slot.end()
            if kind == "text":
                texts.add(slot[kind])
        fixed.append(payload[position:-1].rstrip(b" "))  # Anthropic pads with spaces before the last brace.
        if _lengths([*texts]) != [frame.size] or (tally.in_think_tags and _MAY_BEGIN_TAG(texts.pop())):
            return None
        return cls(tally, frame.content, name, fixed, kinds)

    def may_differ(self, read: bytes) -> bool:
        """A quick look, before any framing. False only if a read is just one routine message."""
        start, end = read.find(b"{"), read.rfind(b"}") + 1
        return not (
            0 <= start < end <= _LONGEST_PATTERN
            and len(read) - end <= _LONGEST_TRAILER
            and not _EARLIER_MESSAGE(read, 0, start)
            and (layout := self._layout or self._layout_if_like(read))
            and (found := layout.fullmatch(read, start, end))
            and found.group(*self._fixed_groups) == self._fixed
            and not _MAY_BEGIN_TAG(found[self._text_group])
        )

    def size(self, message: str) -> int:
        """Of the text of a WebSocket's message, or 0 if that has to be parsed."""
        payload = message.encode(errors="replace")
        texts, ends = self._match(payload, 0, b"")
        return _lengths(texts)[0] if ends == [len(payload)] and not self._has_counts else 0

    def count(self, messages: Sequence[Message], start: int) -> list[Frame]:
        """Counts the routine messages from `start` on. The first is a frame of its own, so both ends get dated."""
        texts, ends = [], []
        for index in range(start, len(messages)):
            name, payload, end = messages[index]
            text, matched = self._match(payload, 0, b"")
            if name != self._name or matched != [len(payload)]:
                break
            texts += text
            ends.append(end)
        sizes = self._counted(texts)
        first = [Frame(self.content, sizes[0], ends[0])] if sizes else []
        return [*first, Frame.run(self.content, sizes[1:], ends[1 : len(sizes)])] if len(sizes) > 1 else first

    def count_lines(self, seam: re.Match[bytes], offset: int) -> Frame | None:
        """Counts the routine lines from a `Lines.SEAM` on, in the bytes that it was found in, which are at `offset`."""
        data, (between, line_end, name) = seam.string, seam.groups(b"")
        first = data[seam.end(1) : data.find(line_end, seam.end(1))]
        if name != self._name.encode() or not (self._layout or self._layout_if_like(first)):
            return None
        texts, ends = self._match(data, seam.start(1), between)
        if ends and not data.startswith(line_end, ends[-1]):
            del texts[-1]
        sizes, offset = self._counted(texts), offset + len(line_end)
        return Frame.run(self.content, sizes, [offset + end for end in ends[: len(sizes)]]) if sizes else None

    def _counted(self, texts: list[bytes]) -> list[int]:
        """The sizes of those of a run's texts whose messages need no parsing."""
        sizes = _lengths(texts[:-1] if self._has_counts else texts) if texts else []
        self._tally.unparsed += len(sizes)
        return sizes

    def _match(self, data: bytes, position: int, before: bytes) -> tuple[list[bytes], list[int]]:
        """The text and the end of each routine message from `position` on, with `before` in front of each.

        This loop is the hot path.
        """
        texts: list[bytes] = []
        ends: list[int] = []
        if layout := self._layout or self._layout_if_like(data):
            in_think_tags = self._tally.in_think_tags
            while data.startswith(before, position) and (found := layout.match(data, position + len(before))):
                text = found[self._text_group]
                if found.group(*self._fixed_groups) != self._fixed or (in_think_tags and _MAY_BEGIN_TAG(text)):
                    break
                texts.append(text)
                ends.append(position := found.end())
        return texts, ends

    def _layout_if_like(self, data: bytes) -> re.Pattern[bytes] | None:
        """Compiling is slow, and a stream in which no two messages are alike would need a new layout for each."""
        if all(map(data.__contains__, self._fixed)):
            self._layout = _compile_layout((*map(len, self._fixed),), self._kinds)
        return self._layout


def _lengths(texts: Sequence[bytes]) -> list[int]:
    """In characters, of these JSON strings."""
    return [*map(len, _DECODE((b"[%b]" % b",".join(texts)).decode("utf-8", "replace"))[0])]
