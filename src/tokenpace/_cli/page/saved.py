"""The page as one offline file."""

import os
from collections.abc import Sequence
from math import inf
from typing import Any

from ..._export.rows import printable
from ..analysis.dimensions import Key
from ..analysis.findings import Findings
from ..analysis.judge import Judgement
from ..analysis.objective import Mark
from ..analysis.rows import Rows
from ..analysis.summariser import Spread, Summary
from ..report import tables
from . import batch, frame, viewer

NEWEST = 100_000
OLDER = 2_000
"""Of the rest, this many with the longest waits, with the longest durations, and that failed or went unanswered."""
_COUNTS = ("calls", "awaited", "unanswered", "failing", "cancelled", "errors", "withheld")


def render(findings: Findings, logs: Sequence[str], baselines: Sequence[str]) -> str:
    log, objective = findings.log, findings.judgement and findings.judgement.objective
    (calls, calls_from), (sessions, sessions_from) = map(
        _held, (log.everything.where("section <> 'session'"), log.sessions)
    )
    lines = calls + sessions
    encoded = batch.encode(0, log.everything.at(lines), log.lines(lines), objective)

    name, held_from = _names(logs), max(calls_from, sessions_from)
    source: dict[str, Any] = viewer.conclusions(findings) | {
        "live": False,
        "name": name + (f", against {_names(baselines)}" if baselines else ""),
        "figure": next((figure.key for figure in findings.calls.figures), None),
        "notes": findings.omissions(),
    }
    if held_from > -inf:
        source["wholeLog"] = _whole_log(findings) | {"heldFrom": held_from}
        source["notes"].append(
            f"This log is too long for one page, which holds the newest {NEWEST:,} calls and sessions, and the slowest"
            " and failed older ones. The verdict covers the whole log. So do the tables until you filter or regroup"
            " it; then, like the plots, they cover the newest."
        )
    checks = f'<div id="checks" hidden>{"".join(map(frame.section, tables.checks(findings)))}</div>'
    return viewer.render(f"tokenpace: {name}", objective, source, checks, frame.data(encoded, "batch"))


def _held(rows: Rows) -> tuple[list[int], float]:
    """The lines that the page holds, since no browser can hold a million; and the time from which it holds all."""
    if len(rows) <= NEWEST + 3 * OLDER:
        return [line for (line,) in rows.select("line")], -inf
    newest = rows.last("start", NEWEST)
    (held_from,) = newest.total("min(start)")
    older = rows.where(f"start <= {held_from!r}::DOUBLE")
    worst = older.last("wait", OLDER), older.last("duration", OLDER), older.where(batch.FAILING).last("start", OLDER)
    return [line for each in (newest, *worst) for (line,) in each.select("line")], held_from


def _whole_log(findings: Findings) -> dict[str, Any]:
    """What `stats.js` and `ranking.js` would find if the page held every row."""
    summaries = {"calls": findings.calls, "operations": findings.operations, "sessions": findings.sessions}
    groups = {name: _groups(summary, findings.judgement) for name, summary in summaries.items()}
    for key, values in findings.sessions.rows.values(findings.sessions.by, batch.REST_TIME_SQL).items():
        groups["sessions"][key]["figures"][batch.REST_TIME.key] = _spread(
            Spread.of(values, findings.sessions.min_calls)
        )
    groups["calls"] = {
        # JSON has no infinity.
        group.key: groups["calls"][group.key]
        | {"rank": rank, "seconds": "Infinity" if seconds == inf else seconds, "heldBack": held_back}
        for group, rank, seconds, held_back in findings.ranking.places
    }
    return {
        "calls": findings.calls.calls + findings.operations.calls,
        "extent": findings.log.everything.total("min(start)", "max(start)"),
        "ranking": {"basis": findings.ranking.basis, "tokens": findings.ranking.tokens},
        "groups": {name: list(each.values()) for name, each in groups.items()},
    }


def _groups(summary: Summary, judgement: Judgement | None) -> dict[Key, dict[str, Any]]:
    groups: dict[Key, dict[str, Any]] = {
        group.key: {name: getattr(group, name) for name in _COUNTS}
        | {
            "key": viewer.key(group.key),
            "marks": {},
            "figures": {figure.key: _spread(spread) for figure, spread in group.spreads.items()},
        }
        for group in summary.groups
    }
    for standing in judgement.groups if judgement and judgement.of is summary else ():
        met = [*standing.shares.values()][-1].met
        marks = {Mark.MET: met, Mark.MISSED: standing.missed, Mark.GIVEN_UP: standing.given_up}
        groups[standing.key or ()]["marks"] = {mark.value: number for mark, number in marks.items()}
    return groups


def _spread(spread: Spread) -> dict[str, float]:
    points = {f"p{point:02}": value for point, value in spread.percentiles.items()}
    return {"count": spread.count, "min": spread.low, "max": spread.high, **points}


def _names(paths: Sequence[str]) -> str:
    """Without the folders, which are nobody else's business, unless only they tell the files apart."""
    short = [os.path.basename(path) for path in paths]
    shown = short if len(set(short)) == len(set(paths)) else paths
    return printable(", ".join(shown[:3]) + (f" and {len(shown) - 3:,} more" if len(shown) > 3 else ""))
