"""The rows of a log in DuckDB, and the few kinds of question that the analysis asks of them.

Besides the attributes, under the names that `columns.column` gives, a row has these. They mean the same for a call and
for a session, which is how the two come to be judged alike.

    line          its place in the log
    start         seconds since 1970
    format        of the line as it was written
    outcome       ok, error or cancelled
    duration
    wait          for a call's first token, or for a session's first text; NULL if not streamed or not decoded
    wait_outcome  token, error, cancelled, empty or interrupted
    interrupted   nobody was waiting any more
    unanswered    somebody was, and got nothing
"""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import numpy as np

from ..errors import UsageError
from .columns import column
from .dimensions import Dimension, Key
from .percentiles import Floats

_MEMORY = "512MB"
"""For DuckDB's tables. What does not fit goes to the temporary folder."""
_MOST_THREADS = 4
"""Each thread that reads JSON takes some 64 MB of that memory."""
_SINCE_DUCKDB_2 = (
    {"async_threads": 0, "enable_external_file_cache": False} if not duckdb.__version__.startswith("1.") else {}
)
"""A log is local and is read once. The threads for remote files would take 600 MB of address space."""


class Database:
    """In memory, with a temporary folder that lasts as long as it does."""

    def __init__(self) -> None:
        try:
            self.folder = tempfile.mkdtemp(prefix="tokenpace-")
        except OSError as error:
            raise UsageError(f"cannot make a temporary folder ({error.strerror}): set TMPDIR") from None
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._connection = duckdb.connect(
            config={
                "memory_limit": _MEMORY,
                "threads": min(os.cpu_count() or 1, _MOST_THREADS),
                "temp_directory": os.path.join(self.folder, "tables"),
                "autoinstall_known_extensions": False,
                **_SINCE_DUCKDB_2,
            }
        )
        self.run("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def run(self, sql: str) -> list[tuple[Any, ...]]:
        with plain_errors():
            return self._connection.execute(sql).fetchall()

    def arrays(self, sql: str) -> list[Any]:
        """Each column of the result, as a NumPy array that is masked where it is NULL."""
        with plain_errors():
            return list(self._connection.execute(sql).fetchnumpy().values())


@contextmanager
def plain_errors() -> Iterator[None]:
    """A traceback's exit status is 1, which would pass for a missed objective."""
    try:
        yield
    except (duckdb.OutOfMemoryException, MemoryError):
        raise UsageError("the log is too large for the memory at hand: report on a part of it") from None
    except duckdb.IOException as error:
        raise UsageError(str(error).splitlines()[0]) from None
    except RuntimeError as error:
        # This is how DuckDB passes on a Ctrl-C.
        raise error.__cause__ or error from None


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


@dataclass(frozen=True)
class Rows:
    """The rows that meet a condition. Every argument that is a string is SQL."""

    database: Database
    condition: str
    noun: str = "call"

    def __len__(self) -> int:
        return int(self.total("count(*)")[0])

    @property
    def source(self) -> str:
        return f"FROM lines WHERE {self.condition}"

    def where(self, condition: str) -> "Rows":
        return replace(self, condition=f"{self.condition} AND ({condition})")

    def within(self, by: Sequence[Dimension], key: Key) -> "Rows":
        """Those of one group."""
        values = ("NULL" if value is None else f"decode(unhex('{value.encode().hex()}'))" for value in key)
        tests = (f"{column(each.key)} IS NOT DISTINCT FROM {value}" for each, value in zip(by, values, strict=True))
        return self.where(" AND ".join(tests))

    def at(self, lines: Iterable[int]) -> "Rows":
        return self.where(f"line IN (SELECT unnest('{list(lines)}'::BIGINT[]))")

    def last(self, order: str, count: int) -> "Rows":
        """Those with the highest values of `order`."""
        return self.where(f"line IN (SELECT line {self.source} ORDER BY {order} DESC, line DESC LIMIT {count})")

    def select(self, *expressions: str) -> list[tuple[Any, ...]]:
        return self.database.run(f"SELECT {', '.join(expressions)} {self.source} ORDER BY line")

    def arrays(self, expressions: Mapping[str, str]) -> dict[str, Floats]:
        """As `select`, for numbers: one array under each name, with NaN for NULL."""
        listed = ", ".join(f"({each})::DOUBLE AS c{place}" for place, each in enumerate(expressions.values()))
        found = self.database.arrays(f"SELECT {listed} {self.source} ORDER BY line")
        return {name: np.ma.filled(values, np.nan) for name, values in zip(expressions, found, strict=True)}

    def total(self, *aggregates: str) -> tuple[Any, ...]:
        return self.database.run(f"SELECT {', '.join(aggregates)} {self.source}")[0]

    def has(self, by: Dimension) -> bool:
        return bool(self.total(f"count({column(by.key)})")[0])

    def grouped(self, by: Sequence[Dimension], *aggregates: str) -> dict[Key, tuple[Any, ...]]:
        """In the order of the keys."""
        found = self.database.run(self._grouping(by, aggregates))
        found.sort(key=lambda row: [_order(value) for value in row[: len(by)]])
        return {row[: len(by)]: row[len(by) :] for row in found}

    def values(self, by: Sequence[Dimension], expression: str) -> dict[Key, Floats]:
        """The values that are not NULL, in each group that has any."""
        return self.values_of_each(by, [expression])[0]

    def values_of_each(self, by: Sequence[Dimension], expressions: Iterable[str]) -> list[dict[Key, Floats]]:
        lists = [f"coalesce(list({each}) FILTER (({each}) IS NOT NULL), [])" for each in expressions]
        found = self.database.arrays(self._grouping(by, [f"{each} AS c{place}" for place, each in enumerate(lists)]))
        keys = list(zip(*(each.tolist() for each in found[: len(by)]), strict=True)) if by else [()] * len(found[0])
        return [
            {key: np.asarray(values) for key, values in zip(keys, each, strict=True) if len(values)}
            for each in found[len(by) :]
        ]

    def _grouping(self, by: Sequence[Dimension], aggregates: Sequence[str]) -> str:
        selected = ", ".join([*(column(each.key) for each in by), *aggregates])
        return f"SELECT {selected} {self.source} GROUP BY ALL HAVING count(*) > 0"


def _order(value: str | None) -> tuple[bool, str, str | None]:
    """Sorts "4k" before "16k", and a missing value last."""
    padded = re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), value or "")
    return value is None, padded.replace("<", " "), value
