"""The report for programs, as JSON, and for spreadsheets, as CSV. Times are in seconds, and nothing is rounded."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

from ..._core import catalog
from ..._core.catalog import Figure
from ..analysis.baseline import FALSE_ALARMS, Comparison
from ..analysis.dimensions import Key
from ..analysis.findings import Findings
from ..analysis.judge import Judgement
from ..analysis.percentiles import POINTS, percentiles
from ..analysis.summariser import Group, Summary, time_splits
from ..table import csv_cell
from ..wording import COUNT

FORMAT = 1
_UNITS = {catalog.SPEED: "tok/s", COUNT: "tokens"}
_FATES = ("cancelled", "given_up", "interrupted", "unanswered")

Record = dict[str, Any]


def as_json(findings: Findings) -> str:
    return json.dumps(document(findings), indent=2, allow_nan=False) + "\n"


def document(findings: Findings) -> Record:
    calls, sessions, operations = findings.calls, findings.sessions, findings.operations
    first, last = findings.period()
    splits = time_splits(sessions)
    return {
        "report_format": FORMAT,
        "from": first,
        "to": last,
        "calls": calls.calls,
        "min_calls": findings.min_calls,
        "left_out": {**findings.left_out._asdict(), "prefill_not_cache_miss": findings.prefill_left_out()},
        "verdicts": [verdict._asdict() for verdict in findings.verdicts()],
        "groups": [_group(calls, group, calls.figures) for group in calls.groups],
        "ranking": _ranking(findings),
        "operations": [_group(operations, group, operations.figures) for group in operations.groups],
        "sessions": [
            {
                "by": _by(sessions, group.key),
                "sessions": group.calls,
                **_fates(group),
                "mean_model_time": (split := splits.get(group.key)) and split.model,
                "mean_other_time": split and split.other,
                "mean_retry_time": split and split.retries,
                "mean_blocked_time": split and split.blocked,
                "figures": _figures(group, sessions.figures),
            }
            for group in sessions.groups
        ],
        "tools": [
            {"by": {"tools": name}, "sessions": len(times), **_points(percentiles(times))}
            for name, times in findings.tools.seconds.items()
        ],
        "system": [
            {"by": load.by, "requests_per_second": load.requests, "tokens_per_second": load.tokens}
            for load in findings.loads
        ],
        "floors": [floor._asdict() | {"met": floor.met} for floor in findings.floors],
        "objective": findings.judgement and _objective(findings.judgement),
        "baseline": findings.comparison and _comparison(findings.comparison),
    }


def _group(summary: Summary, group: Group, figures: Sequence[Figure]) -> Record:
    return {
        "by": _by(summary, group.key),
        "calls": group.calls,
        **_fates(group),
        "withheld": dict(group.withheld),
        "figures": _figures(group, figures),
    }


def _fates(group: Group) -> Record:
    counts = {name: getattr(group, name) for name in _FATES}
    return {"errors": dict(group.errors), **counts}


def _ranking(findings: Findings) -> Record:
    """JSON has no number for the endless time of a group that mostly fails, so that is null."""
    found = findings.ranking
    places = [
        {"by": _by(findings.calls, group.key), "rank": rank, "seconds": None if seconds == inf else seconds}
        for group, rank, seconds, _ in found.places
    ]
    return {"basis": found.basis, "output_tokens": found.tokens, "groups": places}


def _points(found: dict[int, float]) -> Record:
    return {f"p{point:02}": found.get(point) for point in POINTS}


def _by(summary: Summary, key: Key) -> Record:
    return {each.name: value for each, value in zip(summary.by, key, strict=True)}


def _figures(group: Group, figures: Sequence[Figure]) -> Record:
    return {
        figure.key: {
            "unit": _UNITS.get(figure.unit, figure.unit),
            "count": spread.count,
            "rank": spread.rank,
            "min": spread.low,
            **_points(spread.percentiles),
            "max": spread.high,
        }
        for figure in figures
        if (spread := group.spreads.get(figure))
    }


def _objective(judgement: Judgement) -> Record:
    objective = judgement.objective
    return {
        **objective.limits._asdict(),
        "on": objective.on,
        "percent": float(objective.percent),
        "given_up_percent": float(objective.given_up),
        "met": judgement.met,
        "groups": [
            {
                "by": standing.key and _by(judgement.of, standing.key),
                "calls": standing.calls,
                "met": standing.met,
                "short": standing.short,
                "streams": standing.streams,
                "given_up": standing.given_up,
                "not_judged": dict(standing.not_judged),
                "limits": {
                    name: {"judged": judged, "within": met, "share": met / judged if judged else None}
                    for name, (met, judged) in standing.shares.items()
                },
            }
            for standing in (*judgement.groups, judgement.overall)
        ],
    }


def _comparison(comparison: Comparison) -> Record:
    return {
        "tolerance": comparison.tolerance,
        "confidence": 1 - 2 * FALSE_ALARMS,
        "regressed": bool(comparison.regressions),
        "changes": [
            {
                "by": change.key and _by(change.of, change.key),
                "figure": change.figure.key,
                "statistic": change.statistic,
                "old_count": change.counts[0],
                "count": change.counts[1],
                **change.estimate._asdict(),
                "verdict": change.verdict,
            }
            for change in comparison.changes
        ],
        "not_compared": [
            {"by": _by(of, key), "reason": f"{what}: {reason}" if what else reason}
            for of, key, reason, what in comparison.skipped
        ],
    }


def as_csv(findings: Findings) -> str:
    """One table, whose first column says what each row is about."""
    rows = list(_rows(document(findings)))
    by = list(dict.fromkeys(name for row in rows for name in row["by"] or ()))
    columns = list(dict.fromkeys(name for row in rows for name in row if name not in ("section", "by")))
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    titles = (f"label:{name}" if name in ("section", *columns) else name for name in by)
    writer.writerow(map(csv_cell, ["section", *titles, *columns]))
    for row in rows:
        writer.writerow(map(csv_cell, [row["section"], *map((row["by"] or {}).get, by), *map(row.get, columns)]))
    return out.getvalue()


def _rows(document: Record) -> Iterator[Record]:
    for section, groups in (("calls", document["groups"]), ("operations", document["operations"])):
        for group in groups:
            counts = {name: group[name] for name in ("by", "calls", *_FATES)}
            counts |= {name: sum(group[name].values()) for name in ("errors", "withheld")}
            # A group whose calls all failed has no figure, and must still be seen.
            for figure, spread in (group["figures"] or {None: {}}).items():
                yield {"section": section, **counts, "figure": figure, **spread}
    ranking = document["ranking"]
    yield from ({"section": "ranking", "figure": ranking["basis"], **place} for place in ranking["groups"])
    yield from ({"section": "system", **load} for load in document["system"])
    for group in document["sessions"]:
        for figure, spread in group["figures"].items():
            yield {
                "section": "sessions",
                "by": group["by"],
                "unanswered": group["unanswered"],
                "figure": figure,
                **spread,
            }
    yield from ({"section": "tools", **tool} for tool in document["tools"])
    for group in document["objective"]["groups"] if document["objective"] else ():
        verdict = {True: "met", False: "missed", None: None}[group["met"]]
        counts = {"by": group["by"], "given_up": group["given_up"], "not_judged": sum(group["not_judged"].values())}
        for limit, share in group["limits"].items():
            yield {"section": "objective", **counts, "figure": limit, **share, "verdict": verdict}
    if baseline := document["baseline"]:
        yield from ({"section": "baseline", **change} for change in baseline["changes"])
        yield from ({"section": "baseline", **skipped} for skipped in baseline["not_compared"])
