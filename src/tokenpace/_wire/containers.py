"""Where the sound begins in an audio file. A server can send a container's header before it has made any sound.

Each function takes the start of a file. It gives the length of the header, which may reach past what it was given,
or None if it needs more to tell.
"""

from collections.abc import Callable

_LONGEST_HEAD = 1 << 18  # Bytes that are held to find the header's end. Past this the sound is taken to have begun.
_MP3_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG 2 and 2.5
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
)
_MP3_SAMPLE_RATES = (44_100, 48_000, 32_000, 44_100)


class AudioFile:
    def __init__(self) -> None:
        self._wav_rate: int | None = None
        self._head = bytearray()
        self._header: int | None = None
        self._offset = 0

    @property
    def has_begun(self) -> bool:
        return self._header is not None and self._offset >= self._header

    def bytes_per_second(self, if_bare: int | None) -> int | None:
        """A server may answer a request for bare samples with a file. Of those, only WAV has a fixed rate."""
        return self._wav_rate if self._header else if_bare

    def sound_in(self, data: bytes) -> int:
        """How many of these next bytes are sound. They are the last of them."""
        self._offset += len(data)
        if self._header is None:
            self._head += data[:_LONGEST_HEAD]
            head = bytes(self._head)
            self._header = _header(head)
            if self._header is None and len(head) < _LONGEST_HEAD:
                return 0
            if head.startswith(b"RIFF") and (format := head.find(b"fmt ")) >= 0:
                self._wav_rate = int.from_bytes(head[format + 16 : format + 20], "little") or None
            self._header = self._header or 0
            self._head.clear()
        return max(min(len(data), self._offset - self._header), 0)


def _header(head: bytes) -> int | None:
    if head[4:8] == b"ftyp":
        return _mp4(head)
    for magic, length in _CONTAINERS.items():
        if head.startswith(magic):
            return length(head)
        if magic.startswith(head):
            return None
    return _mp3_table(head)


def _wav(head: bytes) -> int | None:
    position = 12
    while position + 8 <= len(head):
        if head.startswith(b"data", position):
            return position + 8
        size = int.from_bytes(head[position + 4 : position + 8], "little")
        position += 8 + size + size % 2
    return None


def _id3(head: bytes) -> int | None:
    """A tag, which stands before MP3 or AAC. Its size has seven bits in each byte."""
    if len(head) < 10:
        return None
    end = 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[9:5:-1]))
    table = _mp3_table(head[end:]) if len(head) > end else None
    return None if table is None else end + table


def _mp3_table(head: bytes) -> int | None:
    """An encoder may fill the first MP3 frame with a table for seeking, and no sound."""
    if (
        len(head) < 4
        or head[0] != 0xFF
        or head[1] & 0xE6 != 0xE2
        or not any(tag in head[:40] for tag in (b"Xing", b"Info"))
    ):
        return 0
    version = head[1] >> 3 & 3  # 3 is MPEG 1, 2 is MPEG 2 and 0 is MPEG 2.5, each with half the rate of the last.
    sample_rate = _MP3_SAMPLE_RATES[head[2] >> 2 & 3] // {3: 1, 2: 2}.get(version, 4)
    bits_per_second = 1000 * _MP3_KILOBITS[version == 3][head[2] >> 4]
    return (144 if version == 3 else 72) * bits_per_second // sample_rate + (head[2] >> 1 & 1)


def _ogg(head: bytes) -> int | None:
    """Opus, Vorbis or FLAC. The pages of their headers are at sample 0."""
    position = 0
    while position + 27 <= len(head):
        if any(head[position + 6 : position + 14]):
            return position
        segments = head[position + 26]
        position += 27 + segments + sum(head[position + 27 : position + 27 + segments])
    return None


def _flac(head: bytes) -> int | None:
    position = 4
    while position + 4 <= len(head):
        is_last = head[position] & 0x80
        position += 4 + int.from_bytes(head[position + 1 : position + 4], "big")
        if is_last:
            return position
    return None


def _webm(head: bytes) -> int | None:
    """The sound is in clusters. An index before them names a cluster too, in an element with this id and size."""
    cluster = head.replace(b"\x53\xab\x84\x1f\x43\xb6\x75", bytes(7)).find(b"\x1f\x43\xb6\x75")
    return cluster if cluster >= 0 else None


def _mp4(head: bytes) -> int | None:
    position = 0
    while position + 8 <= len(head):
        if head.startswith(b"mdat", position + 4):
            return position + 8
        position += max(int.from_bytes(head[position : position + 4], "big"), 8)
    return None


_CONTAINERS: dict[bytes, Callable[[bytes], int | None]] = {
    b"RIFF": _wav,
    b"ID3": _id3,
    b"OggS": _ogg,
    b"fLaC": _flac,
    b"\x1a\x45\xdf\xa3": _webm,
}
