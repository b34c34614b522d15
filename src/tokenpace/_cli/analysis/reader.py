"""Reads call logs of any format into `Rows`.

DuckDB reads a sound file in one go, on several cores. It refuses a file with a single flaw, and cannot read a pipe, so
those are passed to it in blocks of lines. Only a block that it refuses is checked and mended line by line.
"""

import glob
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from math import inf
from typing import Any, NamedTuple

import duckdb

from ..._core import names
from ..._export.calllog import FORMAT
from ..errors import UsageError
from . import dimensions, migration, records
from .columns import CALL_FIGURES, LABELS, MAY_BE_ZERO, NUMBERS, OLDER_NUMBERS, SESSION_FIGURES, TEXTS, WARM_UP, column
from .dimensions import Dimension
from .rows import Database, Rows, literal

_BLOCK_LINES = 10_000
# No time or speed comes near either bound, and within them no sum or ratio overflows.
_TINY, _HUGE = 1e-15, 1e15
_YEAR_1, _YEAR_10000 = -62_135_596_800, 253_402_300_800
_POSITIVE = frozenset(figure.name for figure in (*CALL_FIGURES, *SESSION_FIGURES) if figure not in MAY_BE_ZERO)
_SKIPPED = "tokenpace.skipped"
"""Marks the row that stands in for a damaged line, so that the later ones keep their numbers."""


class LeftOut(NamedTuple):
    damaged_lines: int
    warm_up_calls: int
    older_lines: int
    impossible_values: int


class Log:
    """Calls, sessions, and the other operations, which write no tokens. For one thread at a time."""

    def __init__(self, by: Sequence[Dimension] = (), *, since: float = -inf, keep_lines: bool = False) -> None:
        """`by` are the dimensions to read besides the usual ones. Lines that start before `since` are left out."""
        self._texts, self._since, self._keep_lines = _texts(by), since, keep_lines
        self._database = Database()
        self._files: list[tuple[str, int]] = []
        """The first file that was loaded, or all of them under `keep_lines`, each with its number of lines."""
        self._first = self._next = self._damaged = 0
        self._database.run(f"CREATE TABLE stored AS {self._query(None)}")
        self._number_lines()
        self.everything = Rows(self._database, "section IN ('call', 'session', 'operation')")
        self.calls, self.sessions, self.operations = (
            Rows(self._database, f"section = '{section}'", section) for section in ("call", "session", "operation")
        )

    @property
    def left_out(self) -> LeftOut:
        counts = Rows(self._database, "true").total(
            "count(*) FILTER (section = 'warm-up' AND outcome IS NOT NULL AND session_duration IS NULL)",
            "count(*) FILTER (section = 'older')",
            f"coalesce(sum(impossible) FILTER ({self.everything.condition}), 0)",
        )
        return LeftOut(self._damaged, *counts)

    def read(self, path: str, warn: records.Warn) -> None:
        if _duckdb_can_open(real := os.path.realpath(path)) and self._load(real):
            return
        file = records.LogFile(path)
        lines = file.lines()
        while block := list(islice(lines, _BLOCK_LINES)):
            self._add_block(block, file.parse)
        self._damaged += file.finish(warn)

    def add(self, lines: Iterable[str]) -> range:
        """Returns the `line` of each. A damaged one is skipped without a word."""
        first, numbered = self._next, enumerate(line.strip() or "{}" for line in lines)
        while block := list(islice(numbered, _BLOCK_LINES)):
            self._add_block(block, self._parse_quietly)
        return range(first, self._next)

    def forget(self, before_line: int) -> None:
        # DELETE would free no memory.
        self._database.run(f"CREATE OR REPLACE TABLE stored AS FROM stored WHERE rowid >= {before_line - self._first}")
        self._first = min(max(self._first, before_line), self._next)
        self._number_lines()

    def lines(self, numbers: Collection[int]) -> Iterator[str]:
        """The text of those rows, in the log's order and as they were written. It needs `keep_lines`."""
        wanted, number = set(numbers), 0
        end = max(wanted, default=-1) + 1
        for path, count in self._files:
            with open(path, "rb", buffering=1 << 20) as file:
                for line in islice((line for line in file if not line.isspace()), min(count, end - number)):
                    if number in wanted:
                        yield line.decode("utf-8-sig").strip()
                    number += 1

    def labels(self) -> list[str]:
        """The user's labels on the first lines: enough for a hint."""
        keys = {key for line in self.lines(range(1000)) for key in json.loads(line)}
        return sorted(key for key in keys if "." not in key and key != names.LOG_TIME)

    def default_by(self, *others: "Log") -> tuple[Dimension, ...]:
        """What tells groups apart in this log, and in those that it is compared with."""
        trial = " AND ".join(f"{column(each.key)} IS NOT NULL" for each in dimensions.BENCH)
        server = (*dimensions.USUAL, dimensions.dimension("host"))
        tests = (
            f"bool_or({trial})",
            f"NOT bool_and({trial})",
            "count(service_tier)",
            "min(server_port) < max(server_port)",
        )
        # A server that took another port for the next run is still the same server, so each log is asked alone.
        found = [row for log in (self, *others) for row in log.calls.grouped(server, *tests).values()]
        trials, plain, tiers, ports = (any(row[place] for row in found) for place in range(len(tests)))
        # Trials of a benchmark are alike only in the same target, workload and load, whatever model the target is.
        if trials and not plain:
            return dimensions.BENCH
        port, tier = dimensions.dimension("port"), dimensions.dimension("tier")
        return dimensions.USUAL + (port,) * ports + (tier,) * tiers + dimensions.BENCH * trials

    def _parse_quietly(self, number: int, line: str) -> records.Record | None:
        with suppress(ValueError):
            return records.parse(line)
        self._damaged += 1
        return None

    def _add_block(self, block: list[tuple[int, str]], parse: Callable[[int, str], records.Record | None]) -> None:
        text = "\n".join(line for _, line in block)
        if records.NOT_TEXT in text or not self._load_text(text):
            mended = (parse(*numbered) or {_SKIPPED: True} for numbered in block)
            if not self._load_text("\n".join(_as_line(record, ensure_ascii=False) for record in mended)):
                raise UsageError(f"the log cannot be read between its lines {block[0][0]} and {block[-1][0]}")

    def _load_text(self, text: str) -> bool:
        path = os.path.join(self._database.folder, f"{len(self._files)}.jsonl")
        with open(path, "wb") as file:
            file.write(text.encode(errors="replace"))
        return self._load(path)

    def _load(self, path: str) -> bool:
        """Adds all of the file's lines, or none."""
        try:
            ((count,),) = self._database.run(f"INSERT INTO stored {self._query(path)}")
        except (duckdb.InvalidInputException, duckdb.ConversionException):
            return False
        self._next += count
        if self._keep_lines or not self._files:
            self._files.append((path, count))
        return True

    def _number_lines(self) -> None:
        self._database.run(f"CREATE OR REPLACE VIEW lines AS SELECT rowid + {self._first} AS line, * FROM stored")

    def _query(self, path: str | None) -> str:
        return _in_common_terms(migration.up_to_date(_checked(path, self._texts, self._since)))


def read(
    paths: Sequence[str],
    by: Sequence[Dimension] = (),
    warn: records.Warn = lambda warning: None,
    *,
    since: float = -inf,
    keep_lines: bool = False,
) -> Log:
    log = Log(by, since=since, keep_lines=keep_lines)
    # Overlapping patterns in a shell name a file twice, which must not count its calls twice.
    for path in {os.path.realpath(path): path for path in paths}.values():
        log.read(path, warn)
    return log


def of_records(found: Iterable[Mapping[str, Any]], by: Sequence[Dimension] = ()) -> Log:
    log = Log(by)
    log.add(map(_as_line, found))
    return log


def _duckdb_can_open(path: str) -> bool:
    """It takes only paths in UTF-8, and takes a backslash for a separator on any system."""
    plain_name = path.isprintable() and "\\" not in path.replace(os.sep, "")
    return plain_name and os.path.isfile(path) and os.access(path, os.R_OK)


def _as_line(record: Mapping[str, Any], *, ensure_ascii: bool = True) -> str:
    return json.dumps(dict(record), ensure_ascii=ensure_ascii, default=datetime.isoformat)


def _texts(by: Sequence[Dimension]) -> dict[str, bool]:
    """The attributes that are text, and whether each is read: DuckDB cannot read two that differ only in case."""
    asked = dict.fromkeys((*TEXTS, *(each.key for each in by)), True)
    taken: dict[str, str] = {}
    for key in (names.LOG_TIME, names.LOG_FORMAT, WARM_UP, _SKIPPED, *NUMBERS, *OLDER_NUMBERS, *asked):
        if key.lower() in taken:
            raise UsageError(f"--by cannot group by {key!r}, as it cannot be told from the key {taken[key.lower()]!r}")
        taken[key.lower()] = key
    return {key: key.lower() not in taken for key in LABELS} | asked


def _checked(path: str | None, texts: Mapping[str, bool], since: float) -> str:
    """SQL for the file's lines, or for none. It fails on any line that `records.parse` would refuse."""
    numbers = (*NUMBERS, *OLDER_NUMBERS)
    types = {names.LOG_FORMAT: "DOUBLE", names.LOG_TIME: "VARCHAR", WARM_UP: "BOOLEAN", _SKIPPED: "BOOLEAN"}
    types |= dict.fromkeys(numbers, "DOUBLE") | {key: "VARCHAR" for key, is_read in texts.items() if is_read}
    raw = {key: '"' + key.replace('"', '""') + '"' for key in types}
    if path is None:
        source = f"(SELECT {', '.join(f'NULL::{kind} AS {raw[key]}' for key, kind in types.items())} LIMIT 0)"
    else:
        source = f"""read_json(
            {literal(glob.escape(path))}, format = 'newline_delimited', records = true,
            compression = 'uncompressed', hive_partitioning = false,
            columns = {{{", ".join(f"{literal(key)}: '{kind}'" for key, kind in types.items())}}}
        )"""
    possible = {key: f"{raw[key]} BETWEEN {_TINY if key in _POSITIVE else 0} AND {_HUGE}" for key in numbers}
    # An accent in a name can be stored in two ways, which would make two groups that look the same.
    named = {key for key in texts if key in (names.MODEL, names.PROVIDER, names.SESSION) or key not in TEXTS}
    columns = [f"{'nfc_normalize' * (key in named)}({raw.get(key, 'NULL::VARCHAR')}) AS {column(key)}" for key in texts]
    columns += [f"CASE WHEN {possible[key]} THEN {raw[key]} END AS {column(key)}" for key in numbers]
    # Written out wherever they are used, because a label named `format` or `start` would hide an alias.
    written_in, start = f"coalesce({raw[names.LOG_FORMAT]}, {FORMAT})", f"epoch({raw[names.LOG_TIME]}::TIMESTAMPTZ)"
    outcome = raw[names.OUTCOME]
    return f"""
        SELECT
            {written_in} AS format,
            {start} AS start,
            CASE
                WHEN {raw[_SKIPPED]} THEN 'skipped'
                WHEN {written_in} NOT IN {tuple(range(1, FORMAT + 1))}
                    OR coalesce({start} NOT BETWEEN {_YEAR_1} AND {_YEAR_10000}, true)
                    OR coalesce({outcome} NOT IN {records.OUTCOMES}, "tokenpace.session.duration" IS NULL)
                    THEN error('damaged')
                WHEN {start} < '{since}'::DOUBLE THEN 'older'
                WHEN {raw[WARM_UP]} THEN 'warm-up'
                WHEN {outcome} IS NULL THEN 'session'
                WHEN {raw[names.OPERATION]} IN {tuple(names.OTHER_OPERATIONS)} THEN 'operation'
                ELSE 'call'
            END::ENUM ('call', 'session', 'operation', 'older', 'warm-up', 'skipped') AS section,
            ({" + ".join(f"(({test}) IS FALSE)::TINYINT" for test in possible.values())}) AS impossible,
            {", ".join(columns)}
        FROM {source}
    """


def _in_common_terms(lines: str) -> str:
    """SQL that adds what `rows` describes, and the server's prefill speed."""
    # The tokens of a reply that could not be decoded went unseen, so its logged wait is the time of the whole reply.
    wait = "if(wait_outcome = 'empty' AND withheld = 'unreadable', NULL, stream_wait)"
    alike = f"""
        SELECT * EXCLUDE (text_outcome) REPLACE (
            CASE
                WHEN outcome IS NOT NULL THEN outcome
                WHEN error_type IS NOT NULL OR text_outcome = 'error' THEN 'error'
                ELSE if(text_outcome IN ('cancelled', 'interrupted'), 'cancelled', 'ok')
            END AS outcome,
            if(outcome IS NULL, text_outcome, wait_outcome) AS wait_outcome,
            if(outcome IS NULL, session_duration, duration) AS duration,
            {wait} AS stream_wait
        ), if(outcome IS NULL, session_text_wait, {wait}) AS wait
        FROM ({lines})
    """
    # A reply that could not be decoded, or that came whole, has no first token, but the app was answered.
    return f"""
        SELECT *,
            coalesce(wait_outcome = 'interrupted', false) AS interrupted,
            CASE
                WHEN wait_outcome IN ('token', 'interrupted') THEN false
                WHEN wait_outcome = 'empty' THEN coalesce(withheld, 'no_output') = 'no_output'
                ELSE outcome <> 'ok' AND coalesce(time_to_first_token, time_to_first_audio) IS NULL
            END AS unanswered,
            CASE WHEN server_prefill_time >= {_TINY} AND usage_input_tokens > coalesce(usage_cache_read_input_tokens, 0)
                THEN (usage_input_tokens - coalesce(usage_cache_read_input_tokens, 0)) / server_prefill_time
            END AS server_prefill_speed
        FROM ({alike})
    """
