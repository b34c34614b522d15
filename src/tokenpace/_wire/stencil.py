"""Most frames of a reply are the one before with other text in it. Seeing that costs a fraction of a byte search."""

import re

# What a hole may hold: no quote, no control character. `lstrip` searches from the front, so the likeliest come first.
_TEXT = b" etaoinsrhldcu" + bytes(byte for byte in range(32, 256) if byte != ord('"'))


class Stencil:
    """A frame with one or two of its strings cut out."""

    __slots__ = ("_head", "_joint", "_tail")

    def __init__(self, head: bytes, joint: bytes, tail: bytes) -> None:
        self._head, self._joint, self._tail = head, joint, tail

    def fits(self, data: bytes) -> bool:
        """Whether `data` is that frame, with anything in the holes that stays within its string and its line.

        So does one that lacks the head or the joint: it holds less than that frame, and has nothing to tell either.
        """
        if data.removeprefix(self._head).lstrip(_TEXT).removeprefix(self._joint).lstrip(_TEXT) == self._tail:
            return True
        unquoted = data.replace(b"\\\\", b"").replace(b'\\"', b"")
        return len(unquoted) < len(data) and self.fits(unquoted)


def cut(frame: bytes, free_text: re.Pattern[bytes]) -> Stencil | None:
    """The first group of `free_text` is what to cut out."""
    holes = [found.span(1) for found in free_text.finditer(frame)]
    if not 1 <= len(holes) <= 2:
        return None
    (start, first_end), (last_start, end) = holes[0], holes[-1]
    return Stencil(frame[:start], frame[first_end:last_start], frame[end:])
