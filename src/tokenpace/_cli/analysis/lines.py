"""Parses and checks one line of a call log."""

import json
from datetime import datetime, timezone
from math import inf, isfinite, nan
from typing import Annotated, Any, Literal

import msgspec

from ..._core import catalog, names
from ..._export.calllog import FORMAT
from . import prefill

Value = str | bool | int | float | None

_OF_CALLS = tuple(figure for key, figure in catalog.FIGURES.items() if not key.startswith("session."))
CALL_FIGURES = (*(figure for figure in _OF_CALLS if figure is not catalog.OPERATION_DURATION), prefill.SERVER_SPEED)
SESSION_FIGURES = tuple(figure for key, figure in catalog.FIGURES.items() if key.startswith("session."))
WARM_UP = "tokenpace.bench.warmup"

CALL_NUMBERS = (*(figure.name for figure in _OF_CALLS), names.INPUT_TOKENS, names.CACHED_TOKENS, names.OUTPUT_TOKENS)
SESSION_NUMBERS = (*(figure.name for figure in SESSION_FIGURES), names.SESSION_CALLS)


class NewerFormat(Exception):
    """The line comes from a later release, so its keys may mean something else."""


# Where each part stands in a parsed line. The format comes first and the keys last, led by the outcome.
TIME, IS_WARM_UP = 1, 2
CALL = slice(3, 3 + len(CALL_NUMBERS))
SESSION = slice(CALL.stop, CALL.stop + len(SESSION_NUMBERS))
OUTCOME = SESSION.stop
SESSION_DURATION = SESSION.start + SESSION_NUMBERS.index(catalog.SESSION_DURATION.name)
MEASURES = frozenset((names.LOG_FORMAT, names.LOG_TIME, WARM_UP, *CALL_NUMBERS, *SESSION_NUMBERS))
"""What cannot also be a key."""


class Parser:
    """Turns a line into a tuple of the fields that a report needs, with their types checked."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys
        fields: dict[str, tuple[Any, Any]] = {
            names.LOG_FORMAT: (Annotated[int, msgspec.Meta(ge=1, le=FORMAT)], FORMAT),
            names.LOG_TIME: (Annotated[datetime, msgspec.Meta(tz=True)], msgspec.NODEFAULT),
            WARM_UP: (bool, False),
            **dict.fromkeys((*CALL_NUMBERS, *SESSION_NUMBERS), (float, nan)),
            **dict.fromkeys(keys, (Value, None)),
            names.OUTCOME: (Literal["ok", "error", "cancelled"] | None, None),
        }
        self._type = msgspec.defstruct(
            "Line",
            [(f"f{index}", kind, default) for index, (kind, default) in enumerate(fields.values())],
            rename={f"f{index}": name for index, name in enumerate(fields)},
            kw_only=True,
            gc=False,
        )
        self._decode = msgspec.json.Decoder(self._type).decode

    def parse(self, line: str) -> tuple[Any, ...]:
        """Raises ValueError with words that can follow "line 7"."""
        if "\N{REPLACEMENT CHARACTER}" in line:
            raise ValueError("has bytes that are not UTF-8 text")
        try:
            entry = self._decode(line)
        except (msgspec.DecodeError, RecursionError):
            entry = self._with_care(line)
        fields = msgspec.structs.astuple(entry)
        if fields[OUTCOME] is None and fields[SESSION_DURATION] is nan:
            raise ValueError(f"is neither a call nor a session: it has no {names.OUTCOME}")
        return fields

    def _with_care(self, line: str) -> msgspec.Struct:
        """The slow way, for what other tools make of a log (nulls, NaN, numbers as text) and to name what is wrong."""
        if line.strip() == "[" or line.startswith("[{"):
            raise ValueError("starts a JSON array, which jq -c '.[]' turns into lines")
        try:
            record = as_record(line)
        except (ValueError, RecursionError):
            raise ValueError("is not valid JSON") from None
        if not isinstance(record, dict):
            raise ValueError("is not a JSON object")
        record = {key: value for key, value in record.items() if value is not None}
        version = record.pop(names.LOG_FORMAT, FORMAT)
        if str(version) not in (f"{FORMAT}", f"{FORMAT}.0"):
            if str(version).replace(".", "", 1).isdecimal() and float(version) > FORMAT:
                raise NewerFormat(f"this is log format {version}, and this tokenpace reads up to {FORMAT}: upgrade it")
            raise ValueError(f"has a bad {names.LOG_FORMAT}")
        record[names.LOG_TIME] = parse_time(record.get(names.LOG_TIME))
        for key, value in record.items():
            if isinstance(value, float) and not isfinite(value):
                # NaN would pass for "absent", and this value must be counted among the impossible ones.
                record[key] = str(value) if key in self.keys else inf
            elif key in self.keys and isinstance(value, list | dict):
                record[key] = json.dumps(value)
        try:
            return msgspec.convert(record, self._type, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ValueError(f"has a bad value ({str(error).replace('`$.', '`')[:200]})") from None


def as_record(line: str) -> Any:
    """A comma may follow the object, as it does in a line copied from an array."""
    return json.loads(line.rstrip().removesuffix(","))


def parse_time(value: object) -> datetime:
    """A time with no zone is in UTC, as the format says."""
    try:
        time = msgspec.convert(value, datetime)
    except (msgspec.ValidationError, UnicodeError):
        raise ValueError("has no `time` in ISO 8601, such as 2026-01-31T09:30:00Z") from None
    return time if time.tzinfo else time.replace(tzinfo=timezone.utc)
