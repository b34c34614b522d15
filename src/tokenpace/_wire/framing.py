"""The ways in which a body is divided into messages. None of them knows what a message means.

Each takes bytes cut anywhere, keeps only the message that is still incomplete, and looks at a byte a fixed number of
times however small the reads are.
"""

import binascii
import re
from contextlib import suppress
from functools import lru_cache

from tokenpace._wire.fields import parse

MAX_FRAME = 32 * 1024 * 1024
BOM = b"\xef\xbb\xbf"

Message = tuple[str, bytes, int]
"""Its name if it has one, its payload, and the offset in the body just past its last byte."""


class Unreadable(Exception):
    """A message is over `MAX_FRAME`, or there is no telling where the next one begins."""


class Framing:
    FAILURE = re.compile(rb"error")
    """Some such word stands in every message that reports a failure."""

    def __init__(self, offset: int = 0) -> None:
        self._held = bytearray()
        self._offset = offset  # Of the first byte held.

    @property
    def may_be_failing(self) -> bool:
        """The message that is still incomplete may report a failure, which it would say near its start."""
        return self.FAILURE.search(self._held, 0, 4096) is not None

    def split(self, data: bytes) -> list[Message]:
        """The messages that `data` completes."""
        raise NotImplementedError

    def close(self) -> list[Message]:
        """What is left when the body ends, which may be half a message."""
        return []

    def _hold(self, data: bytes) -> None:
        if len(self._held) + len(data) > MAX_FRAME:
            raise Unreadable
        self._held += data


class Document(Framing):
    """A reply that is not streamed: one message, which ends with the body."""

    def split(self, data: bytes) -> list[Message]:
        self._hold(data)
        return []

    def close(self) -> list[Message]:
        return [("", bytes(self._held), self._offset + len(self._held))]


class Lines(Framing):
    """Server-sent events, and lines of bare JSON.

    A message ends with its line, since some servers never send the blank line that should follow. Only an object that
    is still open at the end of its first line waits for one. A comment or a spare blank line is an empty message.
    """

    SEAM = re.compile(rb"}((\r?\n)(?:\r?\n|)(?:event: ?([\w.]+)\r?\n|)(?:data: ?|)){")
    """Between two objects that are plainly a message each. Its groups: all of it, the line end, the second's name."""

    def __init__(self, offset: int = 0) -> None:
        super().__init__(offset)
        self._name = ""
        self._open_object = bytearray()
        self._after_blank = False

    @property
    def between_lines(self) -> bool:
        return not self._held

    @property
    def last_end(self) -> int | None:
        """Where the last message ended, unless another has begun."""
        return None if self._held or self._open_object or self._name else self._offset

    def skip_to(self, end: int) -> None:
        """Leaves out the whole messages from `last_end` to `end`."""
        self._offset = end

    def split(self, data: bytes) -> list[Message]:
        messages, end = [], self._offset
        for line in self._complete_lines(data):
            end += len(line)
            line = line.strip()
            if not line:
                if self._open_object or self._name:
                    messages.append(self._take_open_object(end))
                elif self._after_blank:
                    messages.append(("", b"", end))
                self._after_blank = True
                continue
            self._after_blank = False
            if line[:5] == b"data:":
                payload = line[5:].lstrip()
            elif line[:6] == b"event:":
                self._name = line[6:].lstrip().decode("latin-1")
                continue
            elif line[:1] == b":":
                messages.append(("", b"", end))
                continue
            elif line.startswith((b"id:", b"retry:")):
                continue
            else:
                payload = line

            if self._open_object or (payload[-1:] != b"}" and payload[:1] == b"{"):
                self._open_object += payload
                if len(self._open_object) > MAX_FRAME:
                    raise Unreadable
            else:
                messages.append((self._name, payload, end))
                self._name = ""
        self._offset = end
        return messages

    def close(self) -> list[Message]:
        length = self._offset + len(self._held)
        return [(name, payload, min(end, length)) for name, payload, end in self.split(b"\n\n")]

    def _complete_lines(self, data: bytes) -> list[bytes]:
        if self._held:
            self._hold(data)
            if b"\n" not in data and b"\r" not in data:
                return []
            data = bytes(self._held)
            self._held.clear()
        lines = data.splitlines(keepends=True)
        if lines and not data.endswith(b"\n"):  # A carriage return may be the first half of a line's end.
            self._hold(lines.pop())
        return lines

    def _take_open_object(self, end: int) -> Message:
        message = self._name, bytes(self._open_object), end
        self._name = ""
        self._open_object.clear()
        return message


class JsonArray(Framing):
    """Objects in one JSON array. A message ends at its closing brace, without waiting for the comma."""

    _STRUCTURE = re.compile(rb'[{}"]')
    _STRING_END = re.compile(rb'["\\]')

    _depth = 0
    _in_string = False
    _searched = 0

    def split(self, data: bytes) -> list[Message]:
        self._hold(data)
        messages = []
        while end := self._find_end():
            self._offset += end
            messages.append(("", bytes(self._held[:end]).lstrip(b"[], \t\r\n"), self._offset))
            del self._held[:end]
        return messages

    def _find_end(self) -> int:
        position = self._searched
        while found := (self._STRING_END if self._in_string else self._STRUCTURE).search(self._held, position):
            position, mark = found.end(), found[0]
            if mark == b'"':
                self._in_string = not self._in_string
            elif mark == b"\\":
                position += 1
            elif mark == b"{":
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    self._searched = 0
                    return position
        self._searched = max(position, len(self._held))
        return 0


class AwsEventStream(Framing):
    """Binary messages: total length, length of the headers, CRC, headers, payload, CRC.

    Bedrock's InvokeModel wraps each of the vendor's messages in a `chunk`. SageMaker cuts the container's own stream
    into `PayloadPart`s at any byte. The checksums are left to the app's SDK, which fails the call if they are wrong.
    """

    FAILURE = re.compile(rb"error|exception")

    _PRELUDE = 12
    _SMALLEST = 16
    _MOST_HEADERS = 4096  # Bytes that are read of them. They are cached, and a damaged length could take in a payload.

    def __init__(self, offset: int = 0) -> None:
        super().__init__(offset)
        self._parts = Lines()

    def split(self, data: bytes) -> list[Message]:
        self._hold(data)
        held = self._held
        messages: list[Message] = []
        while len(held) >= 4:
            length = int.from_bytes(held[:4], "big")
            if not self._SMALLEST <= length <= MAX_FRAME:
                if messages:
                    break  # These come first. The next read, or the end, gets here again.
                raise Unreadable
            if length > len(held):
                break
            self._offset += length
            body = self._PRELUDE + int.from_bytes(held[4:8], "big")
            name, error = _event_type(bytes(held[self._PRELUDE : min(body, length, self._MOST_HEADERS)]))
            payload = bytes(held[body : length - 4])
            del held[:length]
            if error is not None:
                # The payload has only a message. This one is in the shape that every other framing gives an error.
                messages.append(("error", b'{"code":"%s"}' % error, self._offset))
            elif name == "PayloadPart":
                messages += self._part(payload)
            elif name == "chunk":
                with suppress(ValueError, TypeError):
                    messages.append(("", binascii.a2b_base64(parse(payload).get("bytes", "")), self._offset))
            else:
                messages.append((name, payload, self._offset))
        return messages

    def close(self) -> list[Message]:
        return self.split(b"") + self._ending_here(self._parts.close())

    def _part(self, payload: bytes) -> list[Message]:
        if payload.endswith(b"}") and self._parts.between_lines and parse(payload.removeprefix(b"data:")):
            payload += b"\n"  # Some containers leave it to the parts to divide their objects.
        return self._ending_here(self._parts.split(payload))

    def _ending_here(self, messages: list[Message]) -> list[Message]:
        return [(name, payload, self._offset) for name, payload, _ in messages]


# By type number: true, false, byte, short, integer, long, bytes, string, timestamp, UUID. None: a length follows.
_VALUE_SIZES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)


@lru_cache(maxsize=16)
def _event_type(block: bytes) -> tuple[str, bytes | None]:
    """From the headers of an AWS message: the name of its event, and its error's if it is one."""
    headers, position = {}, 0
    while position < len(block):
        kind_at = position + 1 + block[position]
        if kind_at >= len(block) or block[kind_at] >= len(_VALUE_SIZES):
            break
        value_at, size = kind_at + 1, _VALUE_SIZES[block[kind_at]]
        if size is None:
            size = int.from_bytes(block[value_at : value_at + 2], "big")
            value_at += 2
        headers[block[position + 1 : kind_at]] = block[value_at : value_at + size]
        position = value_at + size
    if headers.get(b":message-type") in (b"exception", b"error"):
        return "", headers.get(b":exception-type") or headers.get(b":error-code", b"")
    return headers.get(b":event-type", b"").decode("latin-1"), None
