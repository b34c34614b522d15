"""Values out of JSON that anyone may have written. Each function takes anything, and none raises."""

import json
import re
from collections.abc import Mapping
from typing import Any, Protocol
from urllib.parse import unquote

Json = Mapping[str, Any]

OTHER = "_OTHER"
UNKNOWN_MODEL = "unknown"

PCM_RATE = 24_000
"""Samples a second of bare PCM, where nothing says otherwise. OpenAI and Google both define it so."""
PCM_WIDTH = 2

_MAX_COUNT = 10**9
_MAX_SECONDS = 10**6
_MAX_NAME = 256

_EMPTY: Json = {}
_decode = json.JSONDecoder(strict=False).raw_decode
_CODE = re.compile(r"(?!.*\d{9})[\w.-]{1,64}", re.ASCII)
_ACCOUNT = re.compile(
    r"arn:[\w-]*:[\w-]*:[\w-]*:[\w-]*:?(?:foundation-model/|inference-profile/)?"
    r"|projects/[^/]*/?(?:locations/[^/]*/)?(?:publishers/[^/]*/models/)?"
)


class Headers(Protocol):
    def get(self, name: str, /) -> object:
        """The value of the header with this lower-case name, or None."""


def parse(document: bytes | bytearray | str) -> Json:
    """The JSON object in `document`; an empty one if there is none."""
    if not isinstance(document, str):
        document = document.decode("utf-8", "replace")
    document = document.removeprefix("\ufeff").strip(" \t\r\n")
    try:
        value, end = _decode(document)
    except (ValueError, RecursionError):
        return _EMPTY
    return value if end == len(document) and isinstance(value, dict) else _EMPTY


def mapping(value: object) -> Json:
    return value if isinstance(value, dict) else _EMPTY


def mappings(value: object) -> list[Json]:
    """The objects in a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def is_list(value: object) -> bool:
    # A body that an SDK has yet to serialise may hold tuples.
    return isinstance(value, (list, tuple))


def is_conversation(value: object) -> bool:
    """Whether this is a list of messages for a model, and not, say, for an SMS gateway."""
    return isinstance(value, (list, tuple)) and len(value) > 0 and "role" in mapping(value[0])


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def count(*candidates: object) -> int | None:
    """The first of these that is a plausible number of tokens. Cohere sends them as floats."""
    for value in candidates:
        if (type(value) is int or (type(value) is float and value.is_integer())) and 0 <= value <= _MAX_COUNT:
            return int(value)
    return None


def total(first: int | None, *others: int | None) -> int | None:
    """A count and its supplements, which mean nothing without it."""
    return None if first is None else first + sum(filter(None, others))


def seconds(value: object, per_second: int = 1) -> float | None:
    if (type(value) is int or type(value) is float) and 0 <= value <= _MAX_SECONDS * per_second:
        return value / per_second
    return None


def code(*candidates: object) -> str | None:
    """The first of these that looks like a code: never a sentence, nor anything with an account number in it."""
    for value in candidates:
        if type(value) is int and 0 < value < 10**8:
            return str(value)
        if isinstance(value, str) and len(value) <= 64 and _CODE.fullmatch(value):
            return value
    return None


def name(value: object) -> str | None:
    """A model's name or an id, fit to export: short, printable, and with no AWS account or GCP project in it."""
    if not isinstance(value, str):
        return None
    value = value[: 8 * _MAX_NAME]
    if "%" in value:
        value = unquote(value)
    if not value.isprintable():
        value = "".join(filter(str.isprintable, value))
    if "arn:" in value or "projects/" in value:
        value = _ACCOUNT.sub("", value)
    return value[:_MAX_NAME] or None


def segment(path: str, after: str) -> str | None:
    """The name that follows `after` in a path, up to the next slash or Google's `:method`."""
    return name(path.rpartition(after)[2].partition("/")[0].partition(":")[0]) if after in path else None
