"""Counts what a request holds before it is decoded. An empty span takes two bytes on the wire, and 170 in memory."""

import json
from typing import Any

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_COUNTED = object()
_FIELDS_PER_PART = 5  # A real attribute has four.


def protobuf_exceeds(body: bytes, descriptor: Any, most: int) -> bool:
    """Whether there are over `most` messages in lists, at any depth. Raises ValueError if the body is malformed."""
    if len(body) <= 2 * most:
        return False
    position, end, parts = 0, len(body), 0
    outer: list[tuple[Any, int]] = []
    for _ in range(most * _FIELDS_PER_PART):
        while position >= end:
            if not outer:
                return False
            descriptor, end = outer.pop()
        tag, position = _varint(body, position)
        if tag & 7 in _FIXED_SIZES:
            position += _FIXED_SIZES[tag & 7]
            continue
        if tag & 7 not in (_VARINT, _LENGTH_DELIMITED):
            raise ValueError("unknown wire type")
        size, position = _varint(body, position)
        if tag & 7 == _LENGTH_DELIMITED:
            field = descriptor.fields_by_number.get(tag >> 3)
            if field is None or field.message_type is None:
                position += size
                continue
            parts += not field.has_presence  # Of the fields that hold messages, only lists lack it.
            if parts > most:
                break
            outer.append((descriptor, end))
            descriptor, end = field.message_type, position + size
    return True


def _varint(body: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(body[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("a number has no end")


def json_exceeds(body: bytes, most: int) -> bool:
    """The same for JSON. An attribute is two objects there, of which the outer goes uncounted."""
    if body.count(b"{") <= most:
        return False
    parts = 0

    def count(found: dict[str, Any]) -> object:
        nonlocal parts
        parts += found.get("value") is not _COUNTED
        if parts > most:
            raise OverflowError
        return None if "value" in found else _COUNTED

    try:
        json.loads(body, object_hook=count)
    except OverflowError:
        return True
    return False
