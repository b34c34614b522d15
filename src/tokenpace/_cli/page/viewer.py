"""The page's HTML, and the settings that its script takes from the report's own tables of figures and groups."""

import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

from ..._core import names
from ..._core.figures import PREFILL_FROM
from ..analysis import groups, prefill, summary
from ..analysis.goal import Goal
from ..analysis.lines import CALL_FIGURES, SESSION_FIGURES
from ..analysis.percentiles import POINTS
from . import frame


def render(title: str, goal: Goal | None, min_calls: int, source: dict[str, Any], more: Sequence[str] = ()) -> str:
    """`source` says where the calls come from, and `more` is HTML that holds them and their checks."""
    settings = {
        "figures": [
            {
                "key": figure.key,
                "name": figure.name,
                "unit": figure.unit,
                "title": figure.title,
                "formula": figure.formula,
                "ranked": figure not in summary.UNRANKED,
                "prefill": figure in prefill.FIGURES,
            }
            for figure in (*CALL_FIGURES, *SESSION_FIGURES)
        ],
        "rankedBy": [figure.key for figure in summary.RANKED_BY],
        "points": POINTS,
        "minCalls": min_calls,
        "dimensions": groups.SHORT_NAMES,
        "fromReply": sorted(groups.FROM_REPLY),
        "withheld": names.WITHHELD_REASONS,
        "prefillFrom": PREFILL_FROM,
        "goal": goal and _goal(goal),
        **source,
    }
    layout = (resources.files(__package__) / "viewer.html").read_text("utf-8")
    body = "\n".join([layout, frame.data(json.dumps(settings, allow_nan=False), "settings"), *more])
    return frame.render(title, body, "viewer", live=source["live"])


def _goal(goal: Goal) -> dict[str, Any]:
    return {
        "on": goal.on,
        "percent": goal.percent.as_integer_ratio(),
        "parts": {name: str(limits) for name, limits in goal.parts().items()},
        "limits": goal.limits._asdict(),
    }
