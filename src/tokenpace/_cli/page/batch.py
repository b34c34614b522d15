"""Rows of a call log as columns for the browser. `store.js` reads them."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..._export.rows import printable, why_no_speed
from ..analysis import judge, summariser
from ..analysis.columns import CALL_FIGURES, OLDER_NUMBERS, SESSION_FIGURES, column
from ..analysis.objective import Limits, Mark, Objective
from ..analysis.percentiles import Floats
from ..analysis.rows import Database, Rows, literal

REST_TIME = Figure(
    "tokenpace.session.rest_time", catalog.SECONDS, "Time in tools and the app", "Other time minus retry time"
)
REST_TIME_SQL = (
    "CASE WHEN session_other_time >= 0 THEN greatest(session_other_time - coalesce(session_retry_time, 0), 0) END"
)
FAILING = summariser.slowest(catalog.DURATION)
"""SQL for whether a row failed or went unanswered."""

_OWN = "tokenpace.page."
_OWN_NUMBERS = {
    "line": "line",
    "start": "start",
    "end": "start + coalesce(duration, wait, 0)",
    # Until anything showed: a token, a speech operation's first audio, or else the end. The first logs have no time for
    # an unstreamed call that timed out, which is the slowest kind.
    "waited": """coalesce(
        wait, time_to_first_audio + coalesce(overhead, 0) + coalesce(retry_time, 0), duration,
        CASE WHEN error_type ILIKE '%timeout%' THEN 'inf'::DOUBLE END
    )""",
}
_FLAGS = {
    "operation": "section = 'operation'",
    "interrupted": "interrupted",
    "unanswered": "unanswered",
    "failing": FAILING,
}
_NOT_TEXTS = frozenset(
    (
        *(figure.name for figure in (*catalog.FIGURES.values(), *CALL_FIGURES)),
        *(names.LOG_FORMAT, names.LOG_TIME, *OLDER_NUMBERS, *names.STANDARD_USAGE.values()),
    )
)
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
"""The figures come from the log's rows, so reading them as numbers again would be wasted."""


def encode(number: int, calls: Rows, sessions: Rows, lines: Mapping[int, str], objective: Objective | None) -> str:
    """JSON, all in ASCII. `calls` include the other operations, and `lines` has the text of each row by its line."""
    parts = [_part("call", calls, lines, objective), _part("session", sessions, lines, objective)]
    return json.dumps({"number": number, "parts": [part for part in parts if part["size"]]}, separators=(",", ":"))


def _part(noun: str, rows: Rows, lines: Mapping[int, str], objective: Objective | None) -> dict[str, Any]:
    figures = CALL_FIGURES if noun == "call" else SESSION_FIGURES
    flags = _FLAGS | {
        f"uncounted.{each.key}": f"{column(each.name)} IS NOT NULL AND NOT ({summariser.counts(each)})"
        for each in figures
    }
    numbers = rows.arrays(
        {each.name: column(each.name) for each in figures}
        | {REST_TIME.name: REST_TIME_SQL}
        | {_OWN + key: sql for key, sql in _OWN_NUMBERS.items()}
        | {_OWN + key: f"CASE WHEN {sql} THEN 1 END" for key, sql in flags.items()}
    )
    found = rows.select("line", "outcome", "section")
    texts = _texts(_record(lines[line], rows.database) for line, _, _ in found)
    texts[names.OUTCOME] = {row: outcome for row, (_, outcome, _) in enumerate(found)}
    if objective and objective.on == noun:
        judged = [row for row, (_, _, section) in enumerate(found) if section == noun]
        for key, values in _marks(rows.where(f"section = '{noun}'"), objective).items():
            texts[_OWN + key] = dict(zip(judged, values, strict=True))
    return {"section": noun, "size": len(found), "columns": [*_coded(texts, len(found)), *_numbers(numbers)]}


def _marks(rows: Rows, objective: Objective) -> dict[str, Sequence[str]]:
    """Each row's `mark`, why it has it, and its mark under the limit on the wait alone."""
    marks, parts = judge.marks(rows, objective), objective.parts()

    @cache
    def why(found: tuple[tuple[Mark, str | None], ...]) -> str:
        mark, reason = found[-1]
        if reason in (None, "late"):
            alike = (
                part for part, each in zip(parts, found, strict=True) if part in Limits._fields and each == found[-1]
            )
            return f"{mark.value.capitalize()}: {'; '.join(str(parts[part]) for part in alike)}."
        return f"{mark.value.capitalize()}: {judge.REASONS[reason]}."

    every = list(zip(*marks.values(), strict=True))
    columns = {"mark": [each[-1][0].value for each in every], "why_marked": list(map(why, every))}
    return {**columns, **({"wait_mark": [mark.value for mark, _ in marks["ttft"]]} if "ttft" in marks else {})}


def _record(line: str, database: Database) -> dict[str, Any]:
    try:
        record: dict[str, Any] = _DECODER.decode(line)
    except (ValueError, RecursionError):
        # The log's reader takes a little more than JSON, such as a comma before the closing brace.
        ((record,),) = database.run(f"SELECT {literal(line)}::JSON::MAP(VARCHAR, VARCHAR)")
    return record


def _texts(records: Iterable[dict[str, Any]]) -> dict[str, dict[int, str]]:
    """Every attribute that is not a figure, known or not: its value in each row that has one."""
    columns: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for row, record in enumerate(records):
        for key in record.keys() - _NOT_TEXTS:
            if (value := record[key]) is not None:
                columns[key][row] = value if type(value) is str else _text(value)
        if record.get(names.WITHHELD) or record.get(names.OUTCOME) not in ("ok", None):
            present = {key: value for key, value in record.items() if value is not None}
            columns[f"{_OWN}why_no_speed"][row] = why_no_speed(present)
    return columns


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def shown(text: str) -> str:
    """As the script has a text. An accent can be stored in two ways, which would make two groups that look the same."""
    return normalize("NFC", text if text.isprintable() else printable(text))


def _coded(columns: Mapping[str, Mapping[int, str]], size: int) -> Iterator[dict[str, Any]]:
    """With each distinct value once."""
    for key, values in sorted(columns.items()):
        distinct = {value: code for code, value in enumerate(dict.fromkeys(values.values()))}
        codes = list(map(distinct.__getitem__, values.values()))
        yield {
            "key": shown(key),
            **_rows(list(values), size),
            "texts": list(map(shown, distinct)),
            "codes": _packed(codes, "<u4"),
        }


def _numbers(columns: Mapping[str, Floats]) -> Iterator[dict[str, Any]]:
    for key, values in columns.items():
        if len(rows := np.flatnonzero(~np.isnan(values))):
            yield {"key": key, **_rows(rows, len(values)), "numbers": _packed(values[rows], "<f8")}


def _rows(rows: ArrayLike, size: int) -> dict[str, str]:
    """Which rows have a value, unless all do: one bit for each."""
    if np.size(rows) == size:
        return {}
    having = np.zeros(size, bool)
    having[np.asarray(rows, int)] = True
    return {"rows": _packed(np.packbits(having, bitorder="little"), "u1")}


def _packed(values: ArrayLike, kind: str) -> str:
    return base64.b64encode(np.asarray(values, kind).tobytes()).decode()
