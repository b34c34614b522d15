"""Tells a routine message, which only adds a few characters to the one before, without parsing it.

The last message that was parsed serves as a pattern. A later one is like it if their bytes are the same but for:

- the text, which may stand in several places;
- padding, serial numbers and times, which no format reads;
- running counts of tokens. The last count wins, so it is enough to parse the last message of such a run.

Any other difference makes a message be parsed, so a field that is unknown here can cost time but never be missed.
"""

import re
from collections.abc import Callable, Sequence
from json.decoder import scanstring  # type: ignore[attr-defined]

from tokenpace._core.reply import Frame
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

_NUMBER = r"-?(?:0|[1-9]\d{0,18})(?:\.\d+)?(?:[eE][-+]?\d+)?"
_SLOTS = {
    "text": (_TEXT_KEYS, r'"(?!")[^"\\]*(?:\\.[^"\\]*)*"'),
    "string": (_UNREAD_STRING_KEYS, r'"[^"\\]*"'),
    "number": (_UNREAD_NUMBER_KEYS, rf"{_NUMBER}|\[{_NUMBER}(?:, ?{_NUMBER})*\]"),
    "count": (_COUNT_KEYS, r"[1-9]\d{0,8}"),
}
"""The places in which routine messages differ: the keys that they stand under, and what they may hold."""


def _any_slot(form: str) -> re.Pattern[bytes]:
    """Model text cannot be taken for a key, since its quotes are escaped."""
    slots = "|".join(form.format(kind=kind, keys=keys, value=value) for kind, (keys, value) in _SLOTS.items())
    return re.compile(f'"(?:{slots})'.encode())


_FIND_VALUE = _any_slot('(?:{keys})": ?(?P<{kind}>{value})').search
_WITHOUT_VALUES = _any_slot('({keys})": ?(?:{value})').split
_MATCH_VALUE = {kind: re.compile(value.encode()).match for kind, (_, value) in _SLOTS.items()}
_MATCH_TEXT = _MATCH_VALUE["text"]
_LONGEST_PATTERN = 4096
_LONGEST_TRAILER = 4  # Bytes after a message's last brace: two line ends, or a checksum.


class Routine:
    def __init__(self, tally: Tally, frame: Frame, name: str, payload: bytes) -> None:
        self.content, self._tally, self._name = frame.content, tally, name
        self._slots: list[tuple[bytes, Callable[[bytes, int], re.Match[bytes] | None]]] = []
        """The bytes before each, and how to match what it holds."""
        self._has_counts = False
        position = 0
        while slot := _FIND_VALUE(payload, position):
            kind = slot.lastgroup or ""
            self._slots.append((payload[position : slot.start(kind)], _MATCH_VALUE[kind]))
            self._has_counts |= kind == "count"
            position = slot.end()
        self._tail = payload[position:-1].rstrip(b" ")  # Anthropic pads with spaces before the last brace.
        self._skeleton = _WITHOUT_VALUES(payload[:-1].rstrip(b" "))

    @classmethod
    def after(cls, tally: Tally, frame: Frame, name: str, payload: bytes) -> "Routine | None":
        """The pattern of a message that has just been parsed into `frame`, if all that it carried was its text."""
        if not tally.is_routine or len(payload) > _LONGEST_PATTERN:
            return None
        routine = cls(tally, frame, name, payload)
        return routine if routine._sizes([(name, payload, 0)], 0) == [frame.size] else None

    def is_one_more(self, read: bytes) -> bool:
        """A quick look, before any framing, at whether a read is just one routine message. It errs towards no."""
        start, end = read.find(b"{"), read.rfind(b"}")
        return (
            0 <= start < end <= _LONGEST_PATTERN
            and len(read) - end - 1 <= _LONGEST_TRAILER
            and _WITHOUT_VALUES(read[start:end].rstrip(b" ")) == self._skeleton
            and read.find(b"}", 0, start) < 0
            and read.find(b"<", start, end) < 0
        )

    def size(self, message: str) -> int:
        """Of the text of a WebSocket's message, or 0 if that has to be parsed."""
        sizes = [] if self._has_counts else self._sizes([("", message.encode(errors="replace"), 0)], 0)
        return sizes[0] if sizes else 0

    def count(self, messages: Sequence[Message], start: int) -> list[Frame]:
        """Counts the routine messages from `start` on. The first is a frame of its own, so both ends get dated."""
        sizes = self._sizes(messages, start)
        if self._has_counts:
            del sizes[-1:]
        if not sizes:
            return []
        self._tally.unparsed += len(sizes)
        ends = [end for _, _, end in messages[start : start + len(sizes)]]
        first = Frame(self.content, sizes[0], ends[0])
        return [first, Frame.run(self.content, sizes[1:], ends[1:])] if len(sizes) > 1 else [first]

    def _sizes(self, messages: Sequence[Message], start: int) -> list[int]:
        """The length of the text of each message, up to the first that is not routine. This loop is the hot path."""
        sizes: list[int] = []
        slots, tail, in_think_tags = self._slots, self._tail, self._tally.in_think_tags
        for index in range(start, len(messages)):
            name, payload, _ = messages[index]
            position, quoted = 0, None
            for before, match in slots:
                if not (payload.startswith(before, position) and (value := match(payload, position + len(before)))):
                    return sizes
                if match is _MATCH_TEXT:
                    if quoted and quoted != value[0]:
                        return sizes
                    quoted = value[0]
                position = value.end()
            if not quoted or name != self._name or payload[position:-1].rstrip(b" ") != tail or payload[-1:] != b"}":
                return sizes
            try:
                text = scanstring(quoted.decode("utf-8", "replace"), 1, False)[0]
            except ValueError:
                return sizes
            if in_think_tags and "<" in text:  # That may begin `</think>`.
                return sizes
            sizes.append(len(text))
        return sizes
