"""The results as one HTML file."""

import html
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..._export.rows import printable
from ..bench import summary
from ..bench.summary import Point
from ..errors import UsageError
from ..table import Table
from . import frame

# Labels are laid out for a plot of this many pixels. In a larger one they only get further apart.
_WIDTH, _HEIGHT = 520, 280
_LETTER, _LINE, _GAP = 7, 14, 9
_SIDES = {
    "middle right": (1, 0),
    "middle left": (-1, 0),
    "top center": (0, 1),
    "bottom center": (0, -1),
    "top right": (1, 1),
    "bottom left": (-1, -1),
}
_MARKERS = {"best": ("star", 17), "missed": ("x", 10), "other": ("circle", 8)}


def check(path: str) -> None:
    """Refuses a bad path before any call is paid for, and leaves an earlier page as it is until there is a new one."""
    # The suffix keeps a slip from overwriting the plan, the prompts or a log.
    if not path.lower().endswith((".html", ".htm")):
        raise UsageError(f"--html: {path} must end in .html")
    file = Path(path)
    if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: it must be a file in a folder that exists and can be written to")


def write(path: str, outcome: summary.Outcome) -> None:
    plan = outcome.plan
    parts = [
        "<h1>tokenpace bench</h1>",
        frame.paragraph(f"Run on {outcome.date}" + f", from {plan.region}" * bool(plan.region) + "."),
    ]
    parts += [frame.verdict(line, False) for line in outcome.endings]
    if failed := sum(result.errors().total() for result in outcome.results):
        total = sum(len(result.calls) for result in outcome.results)
        parts.append(frame.verdict(f"{failed:,} of {total:,} calls failed. The notes below say why.", False))
    for section in outcome.sections:
        parts.append(f"<h2>{frame.text(section.title)}</h2>")
        parts += [frame.verdict(*verdict) for verdict in section.verdicts]
        parts += [_plot(section.curves, plan.limits.tpot)] if section.curves else []
        parts += map(frame.section, section.tables)
        parts += map(frame.paragraph, section.notes)
    targets = [(target.name, target.model, target.api, target.endpoint) for target in plan.targets]
    parts.append("<h2>How it was run</h2>")
    parts.append(frame.section(Table("Targets", ("target", "model", "API", "endpoint"), targets, 4)))
    parts += [frame.section(outcome.warmup)] if outcome.warmup else []
    Path(path).write_text(frame.render("tokenpace bench", "\n".join(parts), "benchmark"), encoding="utf-8")


def _plot(curves: Mapping[str, Sequence[Point]], tpot: float | None) -> str:
    everything = [point for points in curves.values() for point in points]
    right = 1.15 * max(point.system for point in everything)
    top = 1.15 * max(1 / tpot if tpot else 0, *(point.per_user for point in everything))
    sides = label_sides(everything, right, top)
    traces = []
    for name, points in curves.items():
        markers = [_MARKERS["best" if p.best else "missed" if p.met is False else "other"] for p in points]
        symbols, sizes = zip(*markers, strict=True)
        traces.append(
            {
                "type": "scatter",
                "mode": "lines+markers+text",
                "name": _plot_text(name),
                "x": [point.system for point in points],
                "y": [point.per_user for point in points],
                "text": [point.load if point in sides else "" for point in points],
                "textposition": [sides.get(point, "top center") for point in points],
                "customdata": [point.load for point in points],
                "cliponaxis": False,
                "line": {"width": 1},
                "marker": {"symbol": symbols, "size": sizes, "opacity": 1, "line": {"width": 0}},
                "hovertemplate": "%{customdata}: %{y:,.1f} tok/s each, %{x:,.0f} tok/s in all",
            }
        )
    layout: dict[str, Any] = {
        "showlegend": len(curves) > 1,
        "height": _HEIGHT + 100,
        "xaxis": {"title": {"text": "System tok/s"}, "range": [0, right]},
        "yaxis": {"title": {"text": "Per-user tok/s (median decode speed)"}, "range": [0, top]},
    }
    caption = "Up and to the right is better."
    caption += " A star marks the highest load within the limits." * any(point.best for point in everything)
    caption += " A cross marks a load that missed the limits." * any(point.met is False for point in everything)
    if tpot:
        line = {"dash": "dot", "width": 1, "color": frame.COLOURS[-1]}
        layout["shapes"] = [
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1 / tpot, "y1": 1 / tpot, "line": line}
        ]
        caption += " The dotted line is the limit on time per token."
    return _figure("Per-user against system speed", traces, layout, caption)


def _plot_text(value: object) -> str:
    """For names and labels in a plot, where Plotly would follow tags and fill in `%{...}`. It knows no `&quot;`."""
    return html.escape(printable(value), quote=False).replace("%{", "&#37;{")


def _figure(title: str, traces: Sequence[Mapping[str, Any]], layout: Mapping[str, Any], caption: str = "") -> str:
    """`traces` and `layout` are plotly.js's, as plain data. Pass users' text in them through `_plot_text`."""
    figure = frame.data(
        json.dumps({"data": traces, "layout": layout}, separators=(",", ":"), allow_nan=False), "figure"
    )
    heading = f"<figcaption><h3>{frame.text(title)}</h3>{frame.paragraph(caption)}</figcaption>"
    return f'<figure class="card">{heading}<div class="plot"></div>{figure}</figure>'


class _Box(NamedTuple):
    """By its centre."""

    x: float
    y: float
    width: float
    height: float

    def overlaps(self, other: "_Box") -> bool:
        across = abs(self.x - other.x) < (self.width + other.width) / 2
        return across and abs(self.y - other.y) < (self.height + other.height) / 2


def label_sides(points: Sequence[Point], right: float, top: float) -> dict[Point, str]:
    """Plotly lets labels overprint. Each gets a side with room, or is left to the pointer; a star always has one."""
    marks = {point: _Box(point.system / right * _WIDTH, point.per_user / top * _HEIGHT, 8, 8) for point in points}
    taken, sides = list(marks.values()), {}
    for point in sorted(points, key=lambda point: not point.best):
        mark, width = marks[point], _LETTER * len(point.load)
        boxes = {
            side: _Box(mark.x + across * (_GAP + width / 2), mark.y + up * (_GAP + _LINE / 2), width, _LINE)
            for side, (across, up) in _SIDES.items()
        }
        crowding = {side: sum(map(box.overlaps, taken)) for side, box in boxes.items()}
        side = min(crowding, key=crowding.__getitem__)
        if point.best or not crowding[side]:
            sides[point] = side
            taken.append(boxes[side])
    return sides
