"""Reads call logs into columns of numbers, which is what lets a million calls fit in a few hundred megabytes."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._core import catalog, names
from .. import textfiles
from ..errors import UsageError
from .lines import (
    CALL,
    CALL_NUMBERS,
    IS_WARM_UP,
    OUTCOME,
    SESSION,
    SESSION_NUMBERS,
    TIME,
    NewerFormat,
    Parser,
    Value,
    as_record,
)
from .sample import Sample

Floats = NDArray[np.float64]
_PERCEIVED = CALL_NUMBERS.index(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name)
_WARNINGS_PER_FILE = 10


class Rows(NamedTuple):
    """Calls or sessions. Rows that agree in all their `keys` are of one kind, whose values are stored once."""

    keys: tuple[str, ...]
    kinds: list[tuple[Value, ...]]
    kind: NDArray[np.intp]
    time: Floats
    numbers: dict[str, Floats]
    """NaN where a row has no such number."""

    def where(self, key: str, test: Callable[[Value], bool]) -> NDArray[np.bool_]:
        place = self.keys.index(key)
        return np.array([test(kind[place]) for kind in self.kinds], dtype=bool)[self.kind]


@dataclass
class LeftOut:
    damaged_lines: int = 0
    warm_up_calls: int = 0
    older_lines: int = 0
    impossible_values: int = 0


class Log(NamedTuple):
    calls: Rows
    sessions: Rows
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


def read(
    paths: Sequence[str],
    keys: Sequence[str],
    warn: Callable[[str], None],
    *,
    since: float = -inf,
    sample: Sample | None = None,
) -> Log:
    """`keys` are those to group by. `sample` is offered the text of each call."""
    always = (names.OUTCOME, names.WITHHELD, names.ERROR_TYPE, names.CACHE, names.SESSION)
    parser = Parser(tuple(dict.fromkeys((*always, *keys))))
    calls, sessions, left_out = _Columns(CALL_NUMBERS), _Columns(SESSION_NUMBERS), LeftOut()
    labels: set[str] = set()
    for path in paths:
        for line, fields in _entries(path, parser, left_out, warn):
            time = fields[TIME].timestamp()
            if time < since:
                left_out.older_lines += 1
                continue
            if fields[IS_WARM_UP]:
                left_out.warm_up_calls += fields[OUTCOME] is not None
                continue
            if fields[OUTCOME] is None:
                columns, numbers = sessions, fields[SESSION]
            else:
                columns, numbers = calls, fields[CALL]
                if sample is not None:
                    sample.offer(line, time, numbers[_PERCEIVED], fields[OUTCOME] == "error")
            kind = fields[OUTCOME:]
            if (code := columns.codes.get(kind)) is None:
                code = columns.codes[kind] = len(columns.codes)
                if code < 100:
                    labels.update(key for key in as_record(line) if "." not in key and key != names.LOG_TIME)
            columns.kind.append(code)
            columns.time.append(time)
            columns.numbers.fromlist(list(numbers))
    return Log(calls.rows(parser.keys), sessions.rows(parser.keys), left_out, labels)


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
