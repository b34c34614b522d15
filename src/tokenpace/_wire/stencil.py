"""Most frames of a reply are the one before with other text in it. Seeing that costs half of a byte search."""

import re

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'


class Stencil:
    """A frame with one or two of its strings cut out."""

    __slots__ = ("_head", "_joint", "_size", "_tail")

    def __init__(self, head: bytes, joint: bytes, tail: bytes) -> None:
        self._head, self._joint, self._tail = head, joint, tail
        self._size = len(head) + len(joint) + len(tail) - 1  # A space stands in for the joint.

    def fits(self, data: bytes) -> bool:
        """Whether `data` is that frame, with anything in the holes that stays within its string and its line."""
        text = data.removeprefix(self._head).removesuffix(self._tail).replace(self._joint, b" ", 1)
        if len(data) - len(text) != self._size or _NEWLINE in text or _RETURN in text:
            return False
        return _QUOTE not in text or _QUOTE not in text.replace(b"\\\\", b"").replace(b'\\"', b"")


def cut(frame: bytes, free_text: re.Pattern[bytes]) -> Stencil | None:
    """The first group of `free_text` is what to cut out."""
    holes = [found.span(1) for found in free_text.finditer(frame)]
    if not 1 <= len(holes) <= 2:
        return None
    (start, first_end), (last_start, end) = holes[0], holes[-1]
    return Stencil(frame[:start], frame[first_end:last_start], frame[end:])
