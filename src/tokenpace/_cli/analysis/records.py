"""Checks the lines of a call log one by one, to mend what other tools make of a log and to name what is damaged."""

import json
from collections.abc import Callable, Iterator
from datetime import datetime, timezone
from typing import Any

import msgspec

from ..._core import catalog, names
from ..._export.calllog import FORMAT
from .. import textfiles
from ..errors import UsageError
from .columns import NUMBERS, OLDER_NUMBERS, WARM_UP

Record = dict[str, Any]
Warn = Callable[[str], None]

OUTCOMES = ("ok", "error", "cancelled")
NOT_TEXT = "\N{REPLACEMENT CHARACTER}"
_NUMBERS = frozenset((*NUMBERS, *OLDER_NUMBERS))
_WARNINGS_PER_FILE = 10
_LONGEST_LINE = 4_000_000
"""DuckDB reads objects of up to 16 MiB, and a character takes up to four bytes."""


class NewerFormat(ValueError):
    """The line comes from a later release, so its keys may mean something else."""


def parse(line: str) -> Record:
    """The line's object, with `time` as a datetime. Raises ValueError with words that can follow "line 7"."""
    if NOT_TEXT in line:
        raise ValueError("has bytes that are not UTF-8 text")
    if len(line) > _LONGEST_LINE:
        raise ValueError(f"has over {_LONGEST_LINE:,} characters")
    if line.strip() == "[" or line.startswith("[{"):
        raise ValueError("starts a JSON array, which jq -c '.[]' turns into lines")
    try:
        # A comma follows the object in a line that was copied from an array.
        found = json.loads(line.rstrip().removesuffix(","))
    except (ValueError, RecursionError):
        raise ValueError("is not valid JSON") from None
    if not isinstance(found, dict):
        raise ValueError("is not a JSON object")
    record = {key: value for key, value in found.items() if value is not None}
    record[names.LOG_FORMAT] = _format(record.get(names.LOG_FORMAT, FORMAT))
    record[names.LOG_TIME] = _time(record.get(names.LOG_TIME))
    for key in _NUMBERS.intersection(record):
        record[key] = _number(key, record[key])
    if names.OUTCOME not in record and catalog.SESSION_DURATION.name not in record:
        raise ValueError(f"is neither a call nor a session: it has no {names.OUTCOME}")
    for key, allowed in ((names.OUTCOME, OUTCOMES), (WARM_UP, (True, False, "true", "false"))):
        if key in record and record[key] not in allowed:
            raise ValueError(f"has a bad value of {key}")
    return record


def _format(value: object) -> int:
    number = _number(names.LOG_FORMAT, value)
    if number > FORMAT:
        raise NewerFormat(f"this is log format {number:g}, and this tokenpace reads up to {FORMAT}: upgrade it")
    if number not in range(1, FORMAT + 1):
        raise ValueError(f"has a bad value of {names.LOG_FORMAT}")
    return int(number)


def _number(key: str, value: Any) -> float:
    try:
        return value if type(value) is float or (type(value) is int and abs(value) < 2**53) else float(str(value))
    except ValueError:
        raise ValueError(f"has a bad value of {key}: {str(value)[:40]!r} is not a number") from None


def _time(value: object) -> datetime:
    """A time with no zone is in UTC, as the format says."""
    try:
        time = msgspec.convert(value, datetime)
        return time.astimezone(timezone.utc) if time.tzinfo else time.replace(tzinfo=timezone.utc)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        raise ValueError("has no `time` in ISO 8601, such as 2026-01-31T09:30:00Z") from None


class LogFile:
    """A file's lines, and what is wrong with them."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._problems: list[str] = []
        self._cut_short: str | None = None
        self._seen = self._skipped = 0

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line that is not blank, with its number."""
        number = 0
        try:
            for number, line in enumerate(textfiles.lines(self._path, errors="replace"), 1):
                if line and not line.isspace():
                    self._seen += 1
                    yield number, line
        except textfiles.CutShort as error:
            if not self._seen:
                raise
            self._cut_short = f"{error}; it was read up to line {number}"

    def parse(self, number: int, line: str) -> Record | None:
        """None for a damaged line."""
        try:
            return parse(line)
        except NewerFormat as error:
            raise UsageError(f"{self._path}, line {number}: {error}") from None
        except ValueError as error:
            self._skipped += 1
            if self._skipped <= _WARNINGS_PER_FILE:
                self._problems.append(f"line {number} {error}")
            return None

    def finish(self, warn: Warn) -> int:
        """Warns of the damage, and returns the number of damaged lines."""
        # A lone bad line may be a first call that was torn as it was written, which must not spoil the other logs.
        if self._skipped == self._seen > 1:
            raise UsageError(
                f"{self._path} is not a call log, which has one JSON object on each line: {self._problems[0]}"
            )
        for problem in self._problems:
            warn(f"{self._path}: {problem}; skipped")
        if more := self._skipped - len(self._problems):
            warn(f"{self._path}: {more:,} more damaged lines skipped")
        if self._cut_short:
            warn(self._cut_short)
        return self._skipped + bool(self._cut_short)


def entries(path: str, warn: Warn) -> Iterator[tuple[int, Record]]:
    """Each sound line with its number, in the format in which it was written."""
    file = LogFile(path)
    for number, line in file.lines():
        if record := file.parse(number, line):
            yield number, record
    file.finish(warn)
