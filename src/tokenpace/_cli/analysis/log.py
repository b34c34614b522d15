"""Reads call logs into columns of numbers, which is what lets a million calls fit in a few hundred megabytes."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._core import catalog, names
from .. import textfiles
from ..errors import UsageError
from . import capacity, prefill
from .lines import (
    CALL,
    CALL_FIGURES,
    CALL_NUMBERS,
    IS_WARM_UP,
    OUTCOME,
    SESSION,
    SESSION_FIGURES,
    SESSION_NUMBERS,
    TIME,
    NewerFormat,
    Parser,
    Value,
    as_record,
)
from .percentiles import Floats

Section = Literal["calls", "sessions", "operations"]
Listener = Callable[[Section, str, tuple[Any, ...]], None]
"""Is told of each line that counts: its section, its text and its parsed fields."""

MAY_BE_ZERO = frozenset(
    (
        catalog.LONGEST_PAUSE,
        catalog.GENERATION_TIME,
        catalog.OVERHEAD,
        catalog.RETRY_TIME,
        catalog.CONNECT_TIME,
        catalog.CONSUMER_LAG,
        catalog.SERVER_QUEUE_TIME,
        catalog.SERVER_LOAD_TIME,
        catalog.SERVER_PREFILL_TIME,
        catalog.SERVER_GENERATION_TIME,
        catalog.SESSION_MODEL_TIME,
        catalog.SESSION_OTHER_TIME,
        catalog.SESSION_RETRY_TIME,
    )
)
"""Leaving zeros out of these would make them look worse than they are."""
_POSITIVE = frozenset(figure.name for figure in (*CALL_FIGURES, *SESSION_FIGURES) if figure not in MAY_BE_ZERO)
# No time or speed comes near either bound, and within them no sum or ratio overflows.
_TINY, _HUGE = 1e-15, 1e15

# The outcome and the operation lead, as they decide a line's section.
_KEYS = (
    *(names.OUTCOME, names.OPERATION, names.WITHHELD, names.ERROR_TYPE, names.STREAM, names.CACHE, names.SESSION),
    *(names.MODEL, names.PROVIDER, names.HOST, names.PORT, names.SERVICE_TIER),
    *("target", "workload", "load", prefill.WARM_CACHE, capacity.USERS),
)
_WARNINGS_PER_FILE = 10


class Rows(NamedTuple):
    """Calls or sessions. Rows that agree in all their `keys` are of one kind, whose values are stored once."""

    keys: tuple[str, ...]
    kinds: list[tuple[Value, ...]]
    kind: NDArray[np.intp]
    time: Floats
    numbers: dict[str, Floats]
    """NaN where a row has no such number."""

    def distinct(self, *keys: str) -> list[tuple[Value, ...]]:
        """The values of those keys in each kind."""
        places = [self.keys.index(key) for key in keys]
        return [tuple(kind[place] for place in places) for kind in self.kinds]

    def where(self, test: Callable[..., bool], *keys: str) -> NDArray[np.bool_]:
        return np.array([test(*values) for values in self.distinct(*keys)], dtype=bool)[self.kind]


@dataclass
class LeftOut:
    damaged_lines: int = 0
    warm_up_calls: int = 0
    older_lines: int = 0
    impossible_values: int = 0


class Log(NamedTuple):
    calls: Rows
    sessions: Rows
    operations: Rows
    """Calls that write no tokens: `names.OTHER_OPERATIONS`."""
    left_out: LeftOut
    labels: set[str]
    """Those on the first call of each kind: enough for a hint."""


@dataclass
class _Columns:
    names: tuple[str, ...]
    codes: dict[tuple[Value, ...], int] = field(default_factory=dict)
    kind: "array[int]" = field(default_factory=lambda: array("q"))
    time: "array[float]" = field(default_factory=lambda: array("d"))
    numbers: "array[float]" = field(default_factory=lambda: array("d"))

    def rows(self, keys: tuple[str, ...]) -> Rows:
        matrix = np.frombuffer(self.numbers).reshape(-1, len(self.names))
        kind = np.frombuffer(self.kind, np.int64).astype(np.intp, copy=False)
        return Rows(
            keys, list(self.codes), kind, np.frombuffer(self.time), dict(zip(self.names, matrix.T, strict=True))
        )


def parser_for(keys: Sequence[str]) -> Parser:
    """`keys` are those to group by, besides the usual ones."""
    return Parser(tuple(dict.fromkeys((*_KEYS, *keys))))


class Builder:
    """Takes parsed lines, and gives the log that they make."""

    def __init__(self, parser: Parser) -> None:
        self._keys = parser.keys
        self._labels: set[str] = set()
        self._sections = {
            "calls": _Columns(CALL_NUMBERS),
            "sessions": _Columns(SESSION_NUMBERS),
            "operations": _Columns(CALL_NUMBERS),
        }

    def add(self, line: str, fields: tuple[Any, ...], time: float) -> Section:
        kind = fields[OUTCOME:]
        section: Section = "calls"
        if kind[0] is None:
            section = "sessions"
        elif kind[1] in names.OTHER_OPERATIONS:
            section = "operations"
        columns = self._sections[section]
        if (code := columns.codes.get(kind)) is None:
            code = columns.codes[kind] = len(columns.codes)
            if code < 100:
                self._labels.update(key for key in as_record(line) if "." not in key and key != names.LOG_TIME)
        columns.kind.append(code)
        columns.time.append(time)
        columns.numbers.fromlist(list(fields[SESSION if section == "sessions" else CALL]))
        return section

    def finish(self, left_out: LeftOut) -> Log:
        calls, sessions, operations = (columns.rows(self._keys) for columns in self._sections.values())
        left_out.impossible_values = sum(map(_drop_impossible, (calls, sessions, operations)))
        for rows in (calls, operations):
            _derive(rows)
        return Log(calls, sessions, operations, left_out, self._labels)


def read(
    paths: Sequence[str],
    keys: Sequence[str],
    warn: Callable[[str], None],
    *,
    since: float = -inf,
    listener: Listener | None = None,
) -> Log:
    parser, left_out = parser_for(keys), LeftOut()
    builder = Builder(parser)
    for path in paths:
        for line, fields in _entries(path, parser, left_out, warn):
            time = fields[TIME].timestamp()
            if time < since:
                left_out.older_lines += 1
            elif fields[IS_WARM_UP]:
                left_out.warm_up_calls += fields[OUTCOME] is not None
            else:
                section = builder.add(line, fields, time)
                if listener is not None:
                    listener(section, line, fields)
    return builder.finish(left_out)


def _drop_impossible(rows: Rows) -> int:
    """Blanks and counts what no clock can have measured."""
    dropped = 0
    for name, column in rows.numbers.items():
        impossible = (column < (_TINY if name in _POSITIVE else 0)) | (column > _HUGE)
        column[impossible] = np.nan
        dropped += int(impossible.sum())
    return dropped


def _derive(calls: Rows) -> None:
    """Adds the server's prefill speed, and the duration where a log has only its parts."""
    numbers = calls.numbers
    cached, seconds = np.nan_to_num(numbers[names.CACHED_TOKENS]), numbers[catalog.SERVER_PREFILL_TIME.name]
    speed = prefill.server_speed(numbers[names.INPUT_TOKENS], cached, np.where(seconds >= _TINY, seconds, np.nan))
    numbers[prefill.SERVER_SPEED.name] = np.where(speed > 0, speed, np.nan)

    streamed = calls.where(lambda stream: stream is not False, names.STREAM)
    before = numbers[catalog.OVERHEAD.name] + numbers[catalog.RETRY_TIME.name]
    parts = before + numbers[catalog.PROVIDER_DURATION.name] + np.where(streamed, numbers[catalog.CONSUMER_LAG.name], 0)
    duration = numbers[catalog.DURATION.name]
    for known in (numbers.pop(catalog.OPERATION_DURATION.name), numbers[catalog.UNANSWERED_WAIT.name], parts):
        np.copyto(duration, known, where=np.isnan(duration))


def _entries(
    path: str, parser: Parser, left_out: LeftOut, warn: Callable[[str], None]
) -> Iterator[tuple[str, tuple[Any, ...]]]:
    number = good = damaged = 0
    problems = []
    try:
        for number, line in enumerate(textfiles.lines(path, errors="replace"), 1):
            if not line or line.isspace():
                continue
            try:
                fields = parser.parse(line)
            except NewerFormat as error:
                raise UsageError(f"{path}, line {number}: {error}") from None
            except ValueError as error:
                damaged += 1
                if damaged <= _WARNINGS_PER_FILE:
                    problems.append(f"line {number} {error}")
            else:
                good += 1
                yield line, fields
    except textfiles.CutShort as error:
        if not good:
            raise
        left_out.damaged_lines += 1
        warn(f"{error}; it was read up to line {number}")
    # A lone bad line may be a first call that was torn as it was written, which must not spoil the other logs.
    if damaged > 1 and not good:
        raise UsageError(f"{path} is not a call log, which has one JSON object on each line: {problems[0]}")
    for problem in problems:
        warn(f"{path}: {problem}; skipped")
    if damaged > len(problems):
        warn(f"{path}: {damaged - len(problems):,} more damaged lines skipped")
    left_out.damaged_lines += damaged
