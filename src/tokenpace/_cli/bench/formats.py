"""The results for programs and for pull requests: JSON, CSV and Markdown."""

import csv
import io
import json
import math
from typing import Any

from ..._core import catalog
from ..table import csv_cell, markdown_text
from . import results, winners
from .results import FIGURES, Result
from .summary import Outcome

FORMAT = 1
Record = dict[str, Any]


def as_json(outcome: Outcome) -> str:
    limits, percent = outcome.plan.objective[:2]
    document = {
        "format": FORMAT,
        "time": outcome.started.isoformat(timespec="seconds"),
        "region": outcome.plan.region,
        "limits": {"ttft": limits.ttft, "tpot": limits.tpot, "objective": float(percent)} if limits else None,
        "results": [
            {**record, "errors": result.group.errors, "withheld": result.group.withheld, "figures": _figures(result)}
            for result, record in _records(outcome)
        ],
        "winners": [_contest(contest) for contest in outcome.contests],
        "verdicts": [verdict.sentence for section in outcome.sections for verdict in section.verdicts],
        "notes": [*outcome.warmup_notes, *(note for section in outcome.sections for note in section.notes)],
        "unfinished": outcome.endings,
    }
    return json.dumps(document, indent=2)


def as_csv(outcome: Outcome) -> str:
    """A row for each target, workload and load."""
    rows = [
        record | {f"{key}.{part}": value for key, parts in _figures(result).items() for part, value in parts.items()}
        for result, record in _records(outcome)
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([*rows[:1], *(map(csv_cell, row.values()) for row in rows)])
    return text.getvalue().removesuffix("\n")


def as_markdown(outcome: Outcome) -> str:
    parts = [f"# tokenpace bench, {markdown_text(outcome.date)}"]
    parts += [f"**{markdown_text(line)}**" for line in outcome.endings]
    for section in outcome.sections:
        parts.append(f"## {markdown_text(section.title)}")
        parts += [f"**{markdown_text(verdict.sentence)}**" for verdict in section.verdicts]
        parts += [table.markdown(3) for table in (section.ranking, *section.tables) if table]
        parts += map(markdown_text, section.notes)
    if outcome.warmup:
        parts += [outcome.warmup.markdown(), *map(markdown_text, outcome.warmup_notes)]
    return "\n\n".join(parts)


RENDERERS = {"json": as_json, "csv": as_csv, "markdown": as_markdown}


def _records(outcome: Outcome) -> list[tuple[Result, Record]]:
    highest = [results.highest_load(sweep) for sweep in results.sweeps(outcome.results)]
    return [(result, _record(result, highest=result in highest)) for result in outcome.results]


def _record(result: Result, *, highest: bool) -> Record:
    requests, tokens = result.speed or (None, None)
    within, place = result.within_limits(), result.place()
    return {
        "target": result.target.name,
        "model": result.target.model,
        "workload": result.workload.name,
        "load": str(result.load),
        "concurrency": result.load.users or None,
        "rate": result.load.rate or None,
        "speedup": result.load.speedup or None,
        "complete": result.complete,
        "calls": len(result.calls),
        "failed": result.group.errors.total(),
        "requests_per_second": requests,
        "system_speed": tokens,
        "within_limits": within and within.met / within.judged,
        "meets_limits": result.meets(),
        "highest_load": highest,
        "rank": place and place.rank,
        "typical_reply": place.seconds if place and place.seconds != math.inf else None,
        "client_trouble": result.client_trouble(),
    }


def _figures(result: Result) -> dict[str, Record]:
    """Always with the same keys, so that the columns of a CSV file stay in place."""
    figures = {}
    for figure in FIGURES:
        found = result.percentiles(figure)
        spread = result.group.spreads.get(figure)
        figures[figure.key] = {
            "unit": "s" if figure.unit == catalog.SECONDS else "tok/s",
            "count": spread.count if spread else 0,
            **{f"p{point:02}": found.get(point) for point in results.points_of(figure)},
        }
    return figures


def _contest(contest: winners.Contest) -> Record:
    return {
        "workload": contest.workload.name,
        "load": str(contest.load),
        "figure": contest.figure.key,
        "winner": contest.winner,
        "leader": contest.leader,
        "second": contest.second,
        "change": contest.lead and contest.lead.change,
        "interval": contest.lead and [contest.lead.low, contest.lead.high],
        "absent": contest.absent,
        "reasons": contest.reasons,
    }
