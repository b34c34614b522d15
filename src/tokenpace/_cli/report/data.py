"""The report for programs, as JSON, and for spreadsheets, as CSV. Times are in seconds, and nothing is rounded."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from ..._core import catalog
from ..._core.catalog import Figure
from ..analysis.baseline import FALSE_ALARMS, Comparison
from ..analysis.findings import Findings
from ..analysis.groups import Key
from ..analysis.judged import Objective
from ..analysis.percentiles import POINTS
from ..analysis.summary import Group, Summary, time_split
from ..table import csv_cell

FORMAT = 1

Record = dict[str, Any]


def as_json(findings: Findings) -> str:
    return json.dumps(document(findings), indent=2, allow_nan=False) + "\n"


def document(findings: Findings) -> Record:
    calls, sessions, operations = findings.calls, findings.sessions, findings.operations
    first, last = findings.period()
    return {
        "report_format": FORMAT,
        "from": first,
        "to": last,
        "calls": len(calls.rows.time),
        "min_calls": findings.min_calls,
        "left_out": {**asdict(findings.left_out), "prefill_not_cache_miss": findings.prefill_left_out()},
        "groups": [_group(calls, group, findings.figures) for group in calls.groups],
        "operations": [_group(operations, group, operations.figures) for group in operations.groups],
        "sessions": [
            {
                "by": _by(sessions, group.key),
                "sessions": len(group.members),
                "mean_model_time": (split := time_split(sessions, group)) and split.model,
                "mean_other_time": split and split.other,
                "mean_retry_time": split and split.retries,
                "figures": _figures(group, sessions.figures),
            }
            for group in sessions.groups
        ],
        "system": [
            {"by": load.by, "requests_per_second": load.requests, "tokens_per_second": load.tokens}
            for load in findings.loads
        ],
        "floors": [floor._asdict() | {"met": floor.met} for floor in findings.floors],
        "objective": findings.objective and _objective(findings.objective),
        "baseline": findings.comparison and _comparison(findings.comparison),
    }


def _group(summary: Summary, group: Group, figures: Sequence[Figure]) -> Record:
    return {
        "by": _by(summary, group.key),
        "calls": len(group.members),
        "errors": dict(group.errors),
        "cancelled": group.cancelled,
        "withheld": dict(group.withheld),
        "figures": _figures(group, figures),
    }


def _by(summary: Summary, key: Key) -> Record:
    return {each.name: value for each, value in zip(summary.by, key, strict=True)}


def _figures(group: Group, figures: Sequence[Figure]) -> Record:
    return {
        figure.key: {
            "unit": "tok/s" if figure.unit == catalog.SPEED else figure.unit,
            "count": spread.count,
            "rank": spread.rank,
            "min": spread.low,
            **{f"p{point:02}": spread.percentiles.get(point) for point in POINTS},
            "max": spread.high,
        }
        for figure in figures
        if (spread := group.spreads.get(figure))
    }


def _objective(objective: Objective) -> Record:
    return {
        **objective.goal.limits._asdict(),
        "on": objective.goal.on,
        "percent": float(objective.goal.percent),
        "met": objective.met,
        "groups": [
            {
                "by": standing.key and _by(objective.of, standing.key),
                "calls": standing.calls,
                "met": standing.met,
                "short": standing.short,
                "limits": {
                    name: {"judged": judged, "within": met, "share": met / judged if judged else None}
                    for name, (met, judged) in standing.shares.items()
                },
            }
            for standing in objective.standings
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
                "figure": change.figure.key if change.figure else "errors",
                "statistic": change.statistic,
                "old_count": change.counts[0],
                "count": change.counts[1],
                **change.estimate._asdict(),
                "verdict": change.verdict,
            }
            for change in comparison.changes
        ],
        "not_compared": [{"by": _by(of, key), "reason": reason} for of, key, reason in comparison.skipped],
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
            counts = {name: group[name] for name in ("by", "calls", "cancelled")}
            counts |= {name: sum(group[name].values()) for name in ("errors", "withheld")}
            # A group whose calls all failed has no figure, and must still be seen.
            for figure, spread in (group["figures"] or {None: {}}).items():
                yield {"section": section, **counts, "figure": figure, **spread}
    yield from ({"section": "system", **load} for load in document["system"])
    for group in document["sessions"]:
        for figure, spread in group["figures"].items():
            yield {"section": "sessions", "by": group["by"], "figure": figure, **spread}
    for group in document["objective"]["groups"] if document["objective"] else ():
        verdict = {True: "met", False: "missed", None: None}[group["met"]]
        for limit, share in group["limits"].items():
            yield {"section": "objective", "by": group["by"], "figure": limit, **share, "verdict": verdict}
    if baseline := document["baseline"]:
        yield from ({"section": "baseline", **change} for change in baseline["changes"])
        yield from ({"section": "baseline", **skipped} for skipped in baseline["not_compared"])
