"""The keys of a plan, which are also the flags, and the values that people write for them, such as `10k` or `1,2,4`.

msgspec checks each table. It calls `_parse` for every value, and its errors are put in the user's terms.
"""

import argparse
import difflib
import json
import math
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from typing import Any, ClassVar, TypeVar, get_args

import httpx
import msgspec

from ..analysis.objective import PRESETS, parse_duration, percent_argument
from ..errors import UsageError
from . import apis, plan

T = TypeVar("T")

_COUNT = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?([kKM]?)")
_SCALES = {"": 1, "k": 1000, "K": 1000, "M": 1_000_000}
_THOUSANDS = re.compile(r"[0-9]{1,3}(,000)+")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_FRAMING_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


def _parse(kind: Any, value: Any) -> Any:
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


class PlainText(str):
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
        if (word := PlainText.parse(value).lower()) not in cls.known:
            raise ValueError(f"{value!r} is not known; {_suggestion(word, cls.known)}")
        return cls(word)


class WholeNumber(int):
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


class Portion(float):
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


class Percentage(Fraction):
    @classmethod
    def parse(cls, value: Any) -> Fraction:
        try:
            percent = percent_argument(str(value))
        except argparse.ArgumentTypeError as error:
            raise ValueError(str(error)) from None
        if percent <= 1:
            raise ValueError("it is a percentage, and must be over 1: write 99 for 99%")
        return cls(percent)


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


class BaseUrl(httpx.URL):
    @classmethod
    def parse(cls, value: Any) -> httpx.URL:
        """No message repeats the URL, which may hold a secret."""
        written = PlainText.parse(value)
        try:
            url = cls(written)
            usable = url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 65536)
        except (httpx.InvalidURL, ValueError):
            usable = False
        if not usable or " " in written:
            raise ValueError("write a whole URL, such as http://localhost:8080/v1")
        if url.userinfo:
            raise ValueError("take the credentials out of the URL: keys come from the environment, by key_env")
        return url


class Variable(str):
    @classmethod
    def parse(cls, value: Any) -> str:
        name = PlainText.parse(value)
        # Some keys would pass for names, but none is in capitals. What is not a name is never repeated.
        if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) and name not in os.environ:
            raise ValueError("write the name of an environment variable that is set, such as MY_API_KEY, never the key")
        return cls(name)


class ExtraHeaders(dict[str, str]):
    """A table, or lines as curl takes them. No message repeats a value, or what may be one."""

    @classmethod
    def parse(cls, value: Any) -> dict[str, str]:
        lines = value if isinstance(value, list) else [value]
        pairs = value.items() if isinstance(value, dict) else (str(line).partition(":")[::2] for line in lines)
        headers = cls()
        for written, text in pairs:
            name = written.strip().lower()
            if not _HEADER_NAME.fullmatch(name) or not isinstance(text, str) or not text.strip():
                raise ValueError("give each header a name and a value in quotes, as in 'X-Team: search'")
            if name in _FRAMING_HEADERS:
                raise ValueError(f"bench writes {name} itself")
            if name in headers:
                raise ValueError(f"{name} is given twice")
            if not (text.isascii() and text.strip().isprintable()):
                raise ValueError(f"{name} holds a character that no header has, such as a line break or a curly quote")
            headers[name] = text.strip()
        return headers


class ApiName(Choice):
    known = apis.APIS


class Preset(Choice):
    known = PRESETS


class InputTokens(WholeNumber):
    most = plan.MOST_INPUT_TOKENS


class Users(WholeNumber):
    most = plan.MOST_USERS


class Turns(WholeNumber):
    most = 1000


class Warmups(WholeNumber):
    least, most = 0, 1000


class Workers(WholeNumber):
    most = 64


class TokenCap(WholeNumber):
    most = 100_000_000_000


class Rate(Number):
    unit, meaning, most = "/s", "trials a second", plan.MOST_RATE


class Speedup(Number):
    unit, meaning = "x", "times as fast"


class PlanTable(msgspec.Struct, forbid_unknown_fields=True):
    """None stands for a key that was left out."""

    def given(self, *keys: str) -> dict[str, Any]:
        """Those of these keys, or else of all, that were written."""
        return {key: value for key in keys or self.__struct_fields__ if (value := getattr(self, key)) is not None}


class RunTable(PlanTable):
    concurrency: Several[Users] | None = None
    rate: Several[Rate] | None = None
    speedup: Several[Speedup] | None = None
    find: bool | None = None
    trials: WholeNumber | None = None
    duration: Seconds | None = None
    warmup: Warmups | None = None
    workers: Workers | None = None
    token_cap: TokenCap | None = None
    timeout: Seconds | None = None
    region: PlainText | None = None
    ttft: Seconds | None = None
    tpot: Seconds | None = None
    preset: Preset | None = None
    objective: Percentage | None = None


class TargetTable(PlanTable):
    base_url: BaseUrl
    model: PlainText
    name: PlainText | None = None
    api: ApiName | None = None
    key_env: Variable | None = None
    headers: ExtraHeaders | None = None
    local: bool | None = None
    extra: RequestFields | None = None


class WorkloadTable(PlanTable):
    name: PlainText | None = None
    input_tokens: Several[InputTokens] | None = None
    prompts: PlainText | None = None
    replay: PlainText | None = None
    output_tokens: WholeNumber | None = None
    turns: Turns | None = None
    warm_cache: bool | None = None
    shared_prefix: Portion | None = None
    spread: Portion | None = None


AnyTable = TypeVar("AnyTable", bound=PlanTable)

_HOMES: dict[type[PlanTable], str] = {
    RunTable: "at the top, above the first table",
    TargetTable: "in a [[target]]",
    WorkloadTable: "in a [[workload]]",
}
_IN_OUR_WORDS = {
    r"Object missing required field `(\w+)`": r"it has no \1",
    r"Expected `bool \| null`, got `(\w+)`": r"write true or false, with no quotes",
}


def check(table: Mapping[str, Any], kind: type[AnyTable], where: Callable[[str], str]) -> AnyTable:
    """`where` names the place of a key, or of the whole table if it is given none."""
    try:
        return msgspec.convert(table, kind, dec_hook=_parse)
    except msgspec.ValidationError as error:
        if unknown := [key for key in table if key not in kind.__struct_fields__]:
            raise UsageError(f"{where('')}: {_misplaced(unknown[0], kind)}") from None
        cause, _, key = str(error).partition(" - at `$.")
        for theirs, ours in _IN_OUR_WORDS.items():
            cause = re.sub(theirs, ours, cause)
        raise UsageError(f"{where(key.rstrip('`'))}: {cause}") from None


def _misplaced(key: str, kind: type[PlanTable]) -> str:
    if key.lower() in ("key", "api_key", "apikey", "token"):
        return "keys do not go in a plan; set key_env to the variable that holds the key"
    home = next((home for table, home in _HOMES.items() if key in table.__struct_fields__), None)
    known = (*kind.__struct_fields__, *("format", "target", "workload") * (kind is RunTable))
    return f"{key!r} is not a setting here; {f'it goes {home}' if home else _suggestion(key, known)}"


def _suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower().replace("-", "_"), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(known)}"


def short(number: int) -> str:
    """A count as `WholeNumber` reads it."""
    if number % 1_000_000 == 0:
        return f"{number // 1_000_000}M"
    return f"{number // 1000}k" if number % 1000 == 0 else str(number)


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
