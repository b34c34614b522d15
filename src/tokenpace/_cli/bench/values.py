"""The kinds of value that people write in a plan or a flag, such as `10k`, `80ms` or `1,2,4`.

msgspec calls `parse` wherever `schema` names one of these, and adds the key to the ValueError's words.
"""

import difflib
import json
import math
import re
import unicodedata
from collections.abc import Collection
from fractions import Fraction
from typing import Any, ClassVar, TypeVar, get_args

from ..analysis.limits import parse_duration
from ..errors import UsageError

T = TypeVar("T")

_COUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([kKM]?)")
_SCALES = {"": 1, "k": 1000, "K": 1000, "M": 1_000_000}
_THOUSANDS = re.compile(r"[0-9]{1,3}(,000)+")


def parse(kind: Any, value: Any) -> Any:
    if not (item := get_args(kind)):
        return kind.parse(value)
    if isinstance(value, str):
        if _THOUSANDS.fullmatch(value.strip()):
            raise ValueError(f"a comma separates values, so write {value!r} without one")
        value = value.split(",")
    if value == []:
        raise ValueError("the list is empty")
    return Several(dict.fromkeys(map(item[0].parse, value if isinstance(value, list) else [value])))


class Several(list[T]):
    """One value, a list of them, or a text with commas between them. Repeats are dropped."""


class Text(str):
    @classmethod
    def parse(cls, value: Any) -> str:
        if not isinstance(value, str) or not value.strip():
            raise ValueError("write some text, in quotes")
        if any(unicodedata.category(char) in ("Cc", "Cs") for char in value.strip()):
            raise ValueError("it holds a control character; in a plan, write a backslash as \\\\")
        return cls(value.strip())


class Choice(str):
    known: ClassVar[Collection[str]]

    @classmethod
    def parse(cls, value: Any) -> str:
        if (word := Text.parse(value).lower()) not in cls.known:
            raise ValueError(f"{value!r} is not known; {suggestion(word, cls.known)}")
        return cls(word)


class Count(int):
    least, most = 1, 1_000_000

    @classmethod
    def parse(cls, value: Any) -> int:
        match = _COUNT.fullmatch(str(value).strip())
        # "1.000" is a thousand to half of the world.
        if match and not (match[1].endswith(".000") and not match[2]):
            number = Fraction(match[1]) * _SCALES[match[2]]
            if number.denominator == 1 and cls.least <= number <= cls.most:
                return cls(number)
        bounds = f"from {cls.least} to {short(cls.most)}"
        raise ValueError(f"{value!r} is not a whole number {bounds}, written like 500 or 10k")


class Number(float):
    least, most = 0.001, 10_000
    unit: ClassVar[str]
    meaning: ClassVar[str]

    @classmethod
    def parse(cls, value: Any) -> float:
        if not cls.least <= (number := _float(str(value).removesuffix(cls.unit))) <= cls.most:
            raise ValueError(f"{value!r} is not a number of {cls.meaning} from {cls.least} to {cls.most}")
        return cls(number)


class Share(float):
    @classmethod
    def parse(cls, value: Any) -> float:
        digits, percent, rest = str(value).strip().partition("%")
        if rest or not 0 <= (share := _float(digits) / (100 if percent else 1)) < 1:
            raise ValueError(f"{value!r} is not a share under 100%, written like 60% or 0.6")
        return cls(share)


class Seconds(float):
    @classmethod
    def parse(cls, value: Any) -> float:
        try:
            return cls(parse_duration(str(value)))
        except UsageError as error:
            raise ValueError(str(error)) from None


class RequestFields(dict[str, Any]):
    """A table, or the same as JSON, which is what providers' manuals show and can hold a null."""

    @classmethod
    def parse(cls, value: Any) -> dict[str, Any]:
        try:
            fields = json.loads(value) if isinstance(value, str) else value
            json.dumps(fields, allow_nan=False)
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"it is not valid JSON ({error})") from None
        if not isinstance(fields, dict):
            raise ValueError('write a table of request fields, such as {"reasoning_effort": "low"} in JSON')
        for key in ("model", "messages", "stream"):
            if key in fields:
                raise ValueError(f"bench writes the request's {key!r} itself")
        options = fields.get("options")
        if {"max_tokens", "max_output_tokens"} & set(fields) or (
            isinstance(options, dict) and "num_predict" in options
        ):
            raise ValueError("set the length of replies with output_tokens, so that it counts towards the token cap")
        return cls(fields)


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower().replace("-", "_"), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(known)}"


def short(number: int) -> str:
    """A count as `Count` reads it."""
    if number % 1_000_000 == 0:
        return f"{number // 1_000_000}M"
    return f"{number // 1000}k" if number % 1000 == 0 else str(number)


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
