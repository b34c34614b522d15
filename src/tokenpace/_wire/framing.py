"""The ways in which a body is divided into frames. None of them knows what a frame means.

Each takes bytes cut anywhere, keeps only the frame that is still incomplete, and looks at a byte a fixed number of
times however small the reads are.
"""

import re

MAX_FRAME = 32 * 1024 * 1024
BOM = b"\xef\xbb\xbf"

Buffer = bytes | bytearray


class Framing:
    endings: tuple[bytes, ...] = ()
    """A read that began between frames and ends in one of these has left no frame incomplete."""

    lost = False
    """There is no telling where the next frame begins."""

    def __init__(self) -> None:
        self.held = bytearray()

    def split(self, data: bytes) -> list[bytes]:
        """The frames that `data` completes, with their separators: these and `held` add up to the bytes given."""
        held = self.held
        start, seen = 0, len(held)
        buffer: Buffer = data
        if held:
            held += data
            buffer = held
        frames = []
        while seen < len(buffer) and (end := self.find_end(buffer, start, seen)):
            frames.append(bytes(buffer[start:end]))
            start = seen = end
        if buffer is held:
            del held[:start]
        else:
            held += data[start:]
        return frames

    def release(self) -> bytes:
        """Gives up the incomplete frame."""
        rest = bytes(self.held)
        self.held.clear()
        return rest

    def find_end(self, buffer: Buffer, start: int, seen: int) -> int:
        """Where the frame that begins at `start` ends, or 0. The bytes before `seen` have been searched already."""
        raise NotImplementedError

    def open(self, frame: bytes) -> tuple[str, bytes]:
        """A frame's name, if it has one, and its payload, which is empty for a comment or a keep-alive."""
        return "", frame.strip()


class Document(Framing):
    """A reply that is not streamed: one frame, which ends with the body."""

    def find_end(self, buffer: Buffer, start: int, seen: int) -> int:
        return 0


class Lines(Framing):
    """Newline-delimited JSON."""

    endings = (b"\n",)

    def find_end(self, buffer: Buffer, start: int, seen: int) -> int:
        return buffer.find(b"\n", seen) + 1


class ServerSentEvents(Framing):
    endings = (b"\n\n", b"\n\r\n")

    # The first is several times as fast, and will do until a carriage return is seen.
    _blank_line = re.compile(rb"\n\n")
    _ANY_BLANK_LINE = re.compile(rb"\n\r?\n|\r\r")

    def split(self, data: bytes) -> list[bytes]:
        if 0x0D in data:
            self._blank_line = self._ANY_BLANK_LINE
        elif not self.held and data.find(b"\n") == len(data) - 2 > 0 and data[-1] == 0x0A:
            return [data]  # The usual read: one frame of one line.
        return super().split(data)

    def find_end(self, buffer: Buffer, start: int, seen: int) -> int:
        found = self._blank_line.search(buffer, seen - 2 if seen - 2 > start else start)
        return found.end() if found else 0

    def open(self, frame: bytes) -> tuple[str, bytes]:
        frame = frame.removeprefix(BOM).strip()
        if frame.startswith(b"{"):
            return "", frame  # Gemini breaks off a stream with an error in bare JSON.
        if frame.startswith(b"data:") and not (0x0A in frame or 0x0D in frame):
            return "", frame[5:].lstrip()
        name, data = "", []
        for line in frame.splitlines():
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif line.startswith(b"event:"):
                name = line[6:].strip().decode("latin-1")
        return name, b"\n".join(data).strip()


class JsonArray(Framing):
    """Objects in one JSON array. A frame ends at its closing brace, without waiting for the comma."""

    _STRUCTURE = re.compile(rb'[{}"]')
    _STRING_END = re.compile(rb'["\\]')

    _depth = 0
    _in_string = False
    _escaped = False

    def find_end(self, buffer: Buffer, start: int, seen: int) -> int:
        position = seen + self._escaped
        while found := (self._STRING_END if self._in_string else self._STRUCTURE).search(buffer, position):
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
                    self._escaped = False
                    return position
        self._escaped = position > len(buffer)
        return 0

    def open(self, frame: bytes) -> tuple[str, bytes]:
        return "", frame.removeprefix(BOM).lstrip(b"[], \t\r\n")


class AwsEventStream(Framing):
    """Binary frames: total length, length of the headers, CRC, headers, payload, CRC.

    The checksums are left to the app's SDK, which fails the call if they are wrong.
    """

    _PRELUDE = 12
    _SMALLEST = 16
    # By type number: true, false, byte, short, integer, long, bytes, string, timestamp, UUID. None: a length follows.
    _VALUE_SIZES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)

    def find_end(self, buffer: Buffer, start: int, seen: int) -> int:
        if len(buffer) - start < 4:
            return 0
        length = int.from_bytes(buffer[start : start + 4], "big")
        self.lost = not self._SMALLEST <= length <= MAX_FRAME
        return 0 if self.lost or start + length > len(buffer) else start + length

    def open(self, frame: bytes) -> tuple[str, bytes]:
        if len(frame) < self._SMALLEST or int.from_bytes(frame[:4], "big") != len(frame):
            return "", b""
        body = self._PRELUDE + int.from_bytes(frame[4:8], "big")
        headers = self._headers(frame[self._PRELUDE : body])
        if headers.get(b":message-type") in (b"exception", b"error"):
            kind = headers.get(b":exception-type") or headers.get(b":error-code", b"")
            # The payload has only a message. This one is in the shape that every other framing gives an error.
            return "error", b'{"code":"%s"}' % kind
        return headers.get(b":event-type", b"").decode("latin-1"), frame[body:-4]

    def _headers(self, block: bytes) -> dict[bytes, bytes]:
        headers, position = {}, 0
        while position < len(block):
            kind_at = position + 1 + block[position]
            if kind_at >= len(block) or block[kind_at] >= len(self._VALUE_SIZES):
                break
            value_at, size = kind_at + 1, self._VALUE_SIZES[block[kind_at]]
            if size is None:
                size = int.from_bytes(block[value_at : value_at + 2], "big")
                value_at += 2
            headers[block[position + 1 : kind_at]] = block[value_at : value_at + size]
            position = value_at + size
        return headers
