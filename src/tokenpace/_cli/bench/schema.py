"""The keys of a plan, which are also the flags. msgspec checks them, and its errors are put in the user's terms."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from ..analysis.limits import PRESETS
from ..errors import UsageError
from . import apis, plan, values
from .targets import BaseUrl, Headers, Variable
from .values import Choice, Count, Number, RequestFields, Seconds, Several, Share, Text


class Api(Choice):
    known = apis.APIS


class Preset(Choice):
    known = PRESETS


class InputTokens(Count):
    most = plan.MOST_INPUT_TOKENS


class Users(Count):
    most = plan.MOST_USERS


class Turns(Count):
    most = 1000


class Warmups(Count):
    least, most = 0, 1000


class Workers(Count):
    most = 64


class TokenCap(Count):
    most = 100_000_000_000


class Rate(Number):
    unit, meaning, most = "/s", "trials a second", plan.MOST_RATE


class Speedup(Number):
    unit, meaning = "x", "times as fast"


class Table(msgspec.Struct, forbid_unknown_fields=True):
    """None stands for a key that was left out."""

    def given(self, *keys: str) -> dict[str, Any]:
        """Those of these keys, or else of all, that were written."""
        return {key: value for key in keys or self.__struct_fields__ if (value := getattr(self, key)) is not None}


class RunTable(Table):
    concurrency: Several[Users] | None = None
    rate: Several[Rate] | None = None
    speedup: Several[Speedup] | None = None
    find: bool | None = None
    trials: Count | None = None
    duration: Seconds | None = None
    warmup: Warmups | None = None
    workers: Workers | None = None
    token_cap: TokenCap | None = None
    timeout: Seconds | None = None
    region: Text | None = None
    ttft: Seconds | None = None
    tpot: Seconds | None = None
    preset: Preset | None = None


class TargetTable(Table):
    base_url: BaseUrl
    model: Text
    name: Text | None = None
    api: Api | None = None
    key_env: Variable | None = None
    headers: Headers | None = None
    local: bool | None = None
    extra: RequestFields | None = None


class WorkloadTable(Table):
    name: Text | None = None
    input_tokens: Several[InputTokens] | None = None
    prompts: Text | None = None
    replay: Text | None = None
    output_tokens: Count | None = None
    turns: Turns | None = None
    warm_cache: bool | None = None
    shared_prefix: Share | None = None
    spread: Share | None = None


AnyTable = TypeVar("AnyTable", bound=Table)

_HOMES: dict[type[Table], str] = {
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
        return msgspec.convert(table, kind, dec_hook=values.parse)
    except msgspec.ValidationError as error:
        if unknown := [key for key in table if key not in kind.__struct_fields__]:
            raise UsageError(f"{where('')}: {_misplaced(unknown[0], kind)}") from None
        cause, _, key = str(error).partition(" - at `$.")
        for theirs, ours in _IN_OUR_WORDS.items():
            cause = re.sub(theirs, ours, cause)
        raise UsageError(f"{where(key.rstrip('`'))}: {cause}") from None


def _misplaced(key: str, kind: type[Table]) -> str:
    if key.lower() in ("key", "api_key", "apikey", "token"):
        return "keys do not go in a plan; set key_env to the variable that holds the key"
    home = next((home for table, home in _HOMES.items() if key in table.__struct_fields__), None)
    known = (*kind.__struct_fields__, *("format", "target", "workload") * (kind is RunTable))
    return f"{key!r} is not a setting here; {f'it goes {home}' if home else values.suggestion(key, known)}"
