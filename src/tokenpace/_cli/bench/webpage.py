"""The results as one HTML file."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import page
from ..errors import UsageError
from . import summary
from .plan import Plan


def check(path: str) -> None:
    """Refuses a bad path before any call is paid for, and leaves an earlier page as it is until there is a new one."""
    # The suffix keeps a slip from overwriting the plan, the prompts or a log.
    if not path.lower().endswith((".html", ".htm")):
        raise UsageError(f"--html: {path} must end in .html")
    file = Path(path)
    if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: it must be a file in a folder that exists and can be written to")


def write(
    path: str, plan: Plan, warmup: summary.Table | None, sections: Sequence[summary.Section], endings: Sequence[str]
) -> None:
    parts = [f"<p>{page.text(line)}</p>" for line in endings]
    for section in sections:
        parts.append(f"<h2>{page.text(section.title)}</h2>")
        parts += [f"<p><b>{page.text(verdict)}</b></p>" for verdict in section.verdicts]
        parts += [_plot(section.curves, plan.limits.tpot)] if section.curves else []
        parts += map(_table, section.tables)
        parts += [f"<p>{page.text(note)}</p>" for note in section.notes]
    targets = [(t.name, t.model, t.api, t.endpoint, plan.region or summary.DASH) for t in plan.targets]
    parts.append("<h2>How it was run</h2>")
    parts.append(page.table(("target", "model", "API", "endpoint", "region"), targets, 5))
    parts += [_table(warmup)] if warmup else []
    Path(path).write_text(page.render("tokenpace bench", "\n".join(parts)), encoding="utf-8")


def _table(table: summary.Table) -> str:
    return f"<h3>{page.text(table.title)}</h3>{page.table(table.headers, table.rows, table.text_columns)}"


def _plot(curves: Mapping[str, Sequence[summary.Point]], tpot: float | None) -> str:
    traces = [
        {
            "type": "scatter",
            "mode": "lines+markers+text",
            "name": page.plot_text(name),
            "x": [point.system for point in points],
            "y": [point.per_user for point in points],
            "text": [point.load for point in points],
            # Loads past a server's capacity land close together.
            "textposition": [("top right", "bottom left")[index % 2] for index in range(len(points))],
            "cliponaxis": False,
            "marker": {
                "symbol": ["star" if point.best else "circle" for point in points],
                "size": [18 if point.best else 8 for point in points],
                "opacity": 1,
            },
            "hovertemplate": "%{text}: %{y:,.1f} tok/s each, %{x:,.0f} tok/s in all",
        }
        for name, points in curves.items()
    ]
    layout: dict[str, Any] = {
        "showlegend": True,
        "xaxis": {"title": {"text": "System tok/s"}, "rangemode": "tozero"},
        "yaxis": {"title": {"text": "Per-user tok/s (median decode speed)"}, "rangemode": "tozero"},
    }
    caption = "Up and to the right is better."
    if any(point.best for points in curves.values() for point in points):
        caption += " A star marks the highest load within the limits."
    if tpot:
        line = {"dash": "dot", "width": 1, "color": page.COLOURS[-1]}
        layout["shapes"] = [
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1 / tpot, "y1": 1 / tpot, "line": line}
        ]
        caption += " The dotted line is the limit on time per token."
    return page.plot("Per-user against system speed.", traces, layout, caption)
