"""The HTML of the live and the saved page, and what their script takes from the analysis."""

import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

from ..._core import catalog, names
from ..._core.figures import PREFILL_FROM
from ..._export.rows import DRY_FROM, printable
from ..analysis import dimensions, prefill, ranking, summariser
from ..analysis.columns import CALL_FIGURES, SESSION_FIGURES
from ..analysis.findings import Findings
from ..analysis.objective import Mark, Objective
from ..analysis.percentiles import POINTS, more_is_better
from ..wording import count
from . import batch, frame


def render(
    title: str, objective: Objective | None, source: Mapping[str, Any], checks: str = "", batches: str = ""
) -> str:
    """`source` has the settings that differ between the two pages. `checks` and `batches` are HTML."""
    settings = {
        "figures": [
            {
                "key": figure.key,
                "name": figure.name,
                "unit": figure.unit,
                "title": figure.title,
                "formula": figure.formula,
                "moreIsBetter": more_is_better(figure),
                "isWait": summariser.slowest(figure) == summariser.slowest(catalog.STREAM_WAIT),
                "prefill": figure in prefill.FIGURES,
            }
            for figure in (*CALL_FIGURES, *SESSION_FIGURES, batch.REST_TIME)
        ],
        "points": POINTS,
        "dimensions": dimensions.SHORT_NAMES,
        "unanswered": {"points": ranking.UNANSWERED_POINTS, "from": ranking.UNANSWERED_FROM},
        "withheld": names.WITHHELD_REASONS,
        "prefillFrom": PREFILL_FROM,
        "dryFrom": DRY_FROM,
        "marks": [mark.value for mark in Mark],
        "objective": objective and {"on": objective.on, "limits": objective.limits._asdict()},
        **source,
    }
    layout = (resources.files(__package__) / "viewer.html").read_text("utf-8").replace("<!-- checks -->", checks)
    body = "\n".join([layout, frame.data(json.dumps(settings, allow_nan=False), "settings"), batches])
    return frame.render(title, body, "viewer", live=source["live"])


def conclusions(findings: Findings) -> dict[str, Any]:
    """The settings that hold the verdicts. The script shows these words, and writes none of its own."""
    banners = [
        {
            "tone": frame.TONES[each.passed],
            "sentence": printable(each.sentence),
            "more": list(map(printable, each.details)),
        }
        for each in findings.verdicts()
    ]
    if not banners and findings.calls.calls:
        banners.append({"tone": "plain", "sentence": _facts(findings), "more": []})
    banners += [{"tone": "warn", "sentence": printable(each), "more": []} for each in findings.outages()]
    standings = findings.judgement.groups if findings.judgement else []
    return {
        "verdicts": banners,
        "by": [each._asdict() for each in findings.calls.by],
        "minCalls": findings.calls.min_calls,
        "missedGroups": [key(each.key or ()) for each in standings if each.met is False],
    }


def key(values: dimensions.Key) -> list[str | None]:
    """A group's key as the script has it."""
    return [value and batch.shown(value) for value in values]


def _facts(findings: Findings) -> str:
    """What stands in for a verdict where no limit was given."""
    failed = sum(group.errors.total() for group in findings.calls.groups)
    given_up = sum(group.given_up for group in findings.calls.groups)
    facts = f"{failed:,} of {count(findings.calls.calls, 'call')} failed, and the app gave up {given_up:,} unanswered."
    return f"{facts} For a verdict, give a limit such as --ttft 2s."
