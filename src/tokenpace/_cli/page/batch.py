"""Lines of a call log as columns for the browser. `store.js` reads them."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._core import catalog, names
from ..._export.rows import printable, why_no_speed
from ..analysis import groups, log, objective
from ..analysis.goal import Goal
from ..analysis.lines import CALL_FIGURES, TIME, as_record
from ..analysis.percentiles import Floats
from ..analysis.summary import Summary

SIZE = 1000
"""The most lines in a batch. The browser fetches a batch again each time that it grows."""

_OWN = "tokenpace.page."
_UNUSED = frozenset((names.LOG_FORMAT, names.LOG_TIME, catalog.OPERATION_DURATION.name, *names.STANDARD_USAGE.values()))
_PARSER = log.parser_for(())


class Batch(NamedTuple):
    encoded: bytes
    """JSON, all in ASCII."""
    calls: int
    sources: set[groups.Source]


def encode(number: int, lines: Sequence[str], goal: Goal | None) -> Batch:
    builder = log.Builder(_PARSER)
    places: defaultdict[log.Section, list[int]] = defaultdict(list)
    for place, line in enumerate(lines):
        try:
            fields = _PARSER.parse(line)
        except ValueError:
            continue  # Anyone on this machine may send `watch` a span. `report` would skip this one too.
        places[builder.add(line, fields, fields[TIME].timestamp())].append(place)
    found = builder.finish(log.LeftOut())

    parts = []
    for section, members in places.items():
        rows: log.Rows = getattr(found, section)
        own = {"line": number * SIZE + np.array(members, float), "start": rows.time, **_judged(section, rows, goal)}
        numbers = rows.numbers | {_OWN + key: column for key, column in own.items()}
        columns = [*_texts([lines[place] for place in members], rows), *_numbers(numbers)]
        parts.append({"section": section, "size": len(members), "columns": columns})
    encoded = json.dumps({"number": number, "parts": parts}, separators=(",", ":")).encode()
    return Batch(encoded, len(found.calls.time) + len(found.operations.time), groups.sources(found.calls))


def _judged(section: log.Section, rows: log.Rows, goal: Goal | None) -> dict[str, Floats]:
    """Whether each row kept each limit, and a mark on each value that is in no percentile."""
    columns = {}
    if goal and section == f"{goal.on}s":
        for part, verdicts in objective.verdicts(rows, goal).items():
            columns[f"within.{part}"] = np.where(verdicts == objective.NOT_JUDGED, np.nan, verdicts == objective.MET)
    if section != "sessions":
        summary, everyone = Summary(rows, (), (), 1), np.arange(len(rows.time))
        for figure in CALL_FIGURES:
            marks = columns[f"uncounted.{figure.key}"] = np.where(np.isnan(rows.numbers[figure.name]), np.nan, 1)
            marks[summary.counted(everyone, figure)] = np.nan
        columns["cold"] = np.where(summary.cache_miss, 1, np.nan)
    if section == "operations":
        columns["operation"] = np.ones(len(rows.time))
    return columns


def _numbers(columns: dict[str, Floats]) -> Iterator[dict[str, Any]]:
    for key, column in columns.items():
        if len(rows := np.flatnonzero(~np.isnan(column))):
            yield {"key": key, **_rows(rows, len(column)), "numbers": _packed(column[rows], "<f8")}


def _texts(lines: Sequence[str], rows: log.Rows) -> Iterator[dict[str, Any]]:
    """Every key that is not a number of the report, known or not, with each distinct value once."""
    skipped = _UNUSED.union(rows.numbers)
    columns: defaultdict[str, dict[int, Any]] = defaultdict(dict)
    for row, line in enumerate(lines):
        record = {key: value for key, value in as_record(line).items() if value is not None}
        if names.OUTCOME in record and (names.WITHHELD in record or record[names.OUTCOME] != "ok"):
            record[f"{_OWN}why"] = why_no_speed(record)
        for key in record.keys() - skipped:
            value = record[key]
            columns[key][row] = json.dumps(value) if isinstance(value, list | dict) else value
    for key, column in sorted(columns.items()):
        distinct: dict[Any, int] = {}
        codes = [distinct.setdefault(value, len(distinct)) for value in column.values()]
        texts = [_shown(groups.text(value) or "") for value in distinct]
        yield {"key": _shown(key), **_rows(list(column), len(lines)), "texts": texts, "codes": _packed(codes, "<u2")}


def _shown(text: str) -> str:
    return text if text.isprintable() else printable(text)


def _rows(rows: ArrayLike, size: int) -> dict[str, str]:
    """Which rows have a value, unless all do."""
    return {} if np.size(rows) == size else {"rows": _packed(rows, "<u2")}


def _packed(values: ArrayLike, kind: str) -> str:
    return base64.b64encode(np.asarray(values, kind).tobytes()).decode()
