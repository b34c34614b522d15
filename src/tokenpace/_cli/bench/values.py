"""Checks one setting, from a plan or a flag. Each check gives the value to use or raises UsageError."""

import difflib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any, TypeVar

from ..errors import UsageError
from ..limits import parse_duration

T = TypeVar("T")
Check = Callable[[Any], Any]

_COUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([kKM]?)")
_SCALES = {"": 1, "k": 1000, "K": 1000, "M": 1_000_000}
_THOUSANDS = re.compile(r"[0-9]{1,3}(,000)+")


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower().replace("-", "_"), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(known)}"


def checked(table: Mapping[str, Any], checks: Mapping[str, Check], name: Callable[[str], str]) -> dict[str, Any]:
    """`name` says where the user wrote a key."""
    settings = {}
    for key, value in table.items():
        try:
            settings[key] = checks[key](value)
        except UsageError as error:
            raise UsageError(f"{name(key)}: {error}") from None
    return settings


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError("write some text, in quotes")
    if any(unicodedata.category(char) in ("Cc", "Cs") for char in value.strip()):
        raise UsageError("it holds a control character; in a plan, write a backslash as \\\\")
    return value.strip()


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"write true or false, with no quotes, not {value!r}")
    return value


def duration(value: Any) -> float:
    return parse_duration(str(value))


def one_of(known: Collection[str]) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if (word := text(value).lower()) not in known:
            raise UsageError(f"{value!r} is not known; {suggestion(word, known)}")
        return word

    return check


def count(least: int, most: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        match = _COUNT.fullmatch(str(value).strip())
        # "1.000" is a thousand to half of the world.
        if match and not (match[1].endswith(".000") and not match[2]):
            number = Fraction(match[1]) * _SCALES[match[2]]
            if number.denominator == 1 and least <= number <= most:
                return int(number)
        raise UsageError(f"{value!r} is not a whole number from {least} to {short(most)}, written like 500 or 10k")

    return check


def short(number: int) -> str:
    """A count as `count` reads it."""
    if number % 1_000_000 == 0:
        return f"{number // 1_000_000}M"
    return f"{number // 1000}k" if number % 1000 == 0 else str(number)


def rate(value: Any) -> float:
    try:
        number = float(str(value).removesuffix("/s"))
    except ValueError:
        number = math.nan
    if not 0.001 <= number <= 10_000:
        raise UsageError(f"{value!r} is not a number of trials a second from 0.001 to 10000")
    return number


def several(check: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    """One value, a list of them, or a text with commas between them. Repeats are dropped."""

    def check_each(value: Any) -> list[T]:
        if isinstance(value, str):
            if _THOUSANDS.fullmatch(value.strip()):
                raise UsageError(f"a comma separates values, so write {value!r} without one")
            value = value.split(",")
        if value == []:
            raise UsageError("the list is empty")
        return list(dict.fromkeys(map(check, value if isinstance(value, list) else [value])))

    return check_each


def request_fields(value: Any) -> dict[str, Any]:
    """A table, or the same as JSON, which is what providers' manuals show and can hold a null."""
    try:
        fields = json.loads(value) if isinstance(value, str) else value
        json.dumps(fields, allow_nan=False)
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"it is not valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise UsageError('write a table of request fields, such as {"reasoning_effort": "low"} in JSON')
    for key in ("model", "messages", "stream"):
        if key in fields:
            raise UsageError(f"bench writes the request's {key!r} itself")
    if "max_tokens" in fields or (isinstance(fields.get("options"), dict) and "num_predict" in fields["options"]):
        raise UsageError("set the length of replies with output_tokens, so that it counts towards the token cap")
    return fields
