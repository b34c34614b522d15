"""Rows of a call log as columns for the browser. `store.js` reads them."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from sys import intern
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
_FIGURES = (*CALL_FIGURES, *SESSION_FIGURES)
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
    **{f"uncounted.{each.key}": f"{column(each.name)} >= 0 AND NOT ({summariser.counts(each)})" for each in _FIGURES},
}
_NUMBERS = {
    **{each.name: column(each.name) for each in _FIGURES},
    # A session's row has its duration under a call's name too.
    catalog.DURATION.name: "CASE WHEN section <> 'session' THEN duration END",
    REST_TIME.name: REST_TIME_SQL,
    **{_OWN + key: sql for key, sql in _OWN_NUMBERS.items()},
    **{_OWN + key: f"CASE WHEN {sql} THEN 1 END" for key, sql in _FLAGS.items()},
}
_NOT_TEXTS = frozenset(
    (
        *(figure.name for figure in (*catalog.FIGURES.values(), *CALL_FIGURES)),
        *(names.LOG_FORMAT, names.LOG_TIME, *OLDER_NUMBERS, *names.STANDARD_USAGE.values()),
    )
)
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str)
"""The figures come from the log's rows, so reading them as numbers again would be wasted."""


def encode(number: int, rows: Rows, lines: Iterable[str], objective: Objective | None) -> str:
    """JSON, all in ASCII. `lines` are the texts of the rows, in order. Other operations go with the calls."""
    found = rows.select("section = 'session'", "outcome")
    is_session = np.array([each for each, _ in found], bool)
    # The figures come from the rows, and every other attribute, known or not, from the lines.
    texts: defaultdict[str, list[str | None]] = defaultdict(lambda: [None] * len(found))
    for row, (line, (_, outcome)) in enumerate(zip(lines, found, strict=True)):
        record = _record(line, rows.database)
        for key in record.keys() - _NOT_TEXTS:
            if (value := record[key]) is not None:
                texts[key][row] = intern(value if type(value) is str else _text(value))
        texts[names.OUTCOME][row] = outcome
        if outcome != "ok" or record.get(names.WITHHELD):
            present = {key: value for key, value in record.items() if value is not None}
            texts[f"{_OWN}why_no_speed"][row] = why_no_speed(present)
    if objective:
        judged = np.flatnonzero(rows.arrays({"judged": f"section = '{objective.on}'"})["judged"]).tolist()
        for key, values in _marks(rows.where(f"section = '{objective.on}'"), objective).items():
            for row, value in zip(judged, values, strict=True):
                texts[_OWN + key][row] = value

    numbers, coded = rows.arrays(_NUMBERS), {key: _coded(values) for key, values in sorted(texts.items())}
    parts = [
        {"section": section, "size": int(own.sum()), "columns": list(_columns(coded, numbers, own))}
        for section, own in (("call", ~is_session), ("session", is_session))
    ]
    return json.dumps({"number": number, "parts": parts}, separators=(",", ":"))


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


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def shown(text: str) -> str:
    """As the script has a text. An accent can be stored in two ways, which would make two groups that look the same."""
    return normalize("NFC", text if text.isprintable() else printable(text))


def _coded(values: list[str | None]) -> tuple[list[str | None], NDArray[np.intp]]:
    """The distinct values, and each row's place among them. None comes first."""
    places = {value: place for place, value in enumerate(dict.fromkeys([None, *values]))}
    return list(places), np.fromiter(map(places.__getitem__, values), np.intp, len(values))


def _columns(
    coded: Mapping[str, tuple[list[str | None], NDArray[np.intp]]],
    numbers: Mapping[str, Floats],
    own: NDArray[np.bool_],
) -> Iterator[dict[str, Any]]:
    """Of the rows that `own` marks. A column has its values, and a bit for each row that says if it has one."""
    for key, (distinct, places) in coded.items():
        if (having := places[own] > 0).any():
            used, codes = np.unique(places[own][having], return_inverse=True)
            texts = [shown(distinct[place] or "") for place in used.tolist()]
            packed = _packed(codes, "u1" if len(texts) <= 256 else "<u4")
            yield {"key": shown(key), "rows": _bits(having), "texts": texts, "codes": packed}
    for key, values in numbers.items():
        if (having := ~np.isnan(values[own])).any():
            yield {"key": key, "rows": _bits(having), "numbers": _packed(values[own][having], "<f8")}


def _bits(flags: NDArray[np.bool_]) -> str:
    return _packed(np.packbits(flags, bitorder="little"), "u1")


def _packed(values: ArrayLike, kind: str) -> str:
    return base64.b64encode(np.asarray(values, kind).tobytes()).decode()
