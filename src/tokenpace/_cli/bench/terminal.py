"""What the user sees: the plan and the results on stdout, and each call with a progress bar on stderr."""

import asyncio
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from datetime import datetime

import plotille
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from ..._core import names
from ..._export import rows
from ..analysis.columns import WARM_UP
from ..console import Console
from . import summary
from .caller import MeasuredCall

_REFRESH = 0.25
_CHART_COLUMNS, _CHART_ROWS = 60, 12
_CHART_STEPS = 6  # plotille puts a tick on every tenth column.
_MARKS = "o#+@%&="


class ProgressFeed:
    """Draws a few times a second from the event loop. A thread, or a redraw for each call, would disturb the timing."""

    def __init__(self, calls: int | None) -> None:
        """`calls` is None where their number is not known in advance."""
        self._console = Console(stderr=True, highlight=False)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=calls)
        self._waiting: list[MeasuredCall | str] = []

    def add(self, entry: MeasuredCall | str) -> None:
        self._waiting.append(entry)

    async def show(self) -> None:
        """Until it is cancelled."""
        if not self._bar.disable:
            self._bar.start()
        try:
            while True:
                await asyncio.sleep(_REFRESH)
                self._draw()
        finally:
            self._draw()
            if not self._bar.disable:
                self._bar.stop()

    def _draw(self) -> None:
        entries, self._waiting = self._waiting, []
        if calls := [entry for entry in entries if isinstance(entry, MeasuredCall)]:
            doing = rows.printable(", ".join(calls[-1].record[label] for label in ("target", "workload", "load")))
            self._bar.update(self._task, advance=len(calls), description=doing)
        if entries:
            lines = (_row(entry) if isinstance(entry, MeasuredCall) else rows.printable(entry) for entry in entries)
            self._console.out("\n".join(lines), highlight=False)
        self._bar.refresh()


def _row(call: MeasuredCall) -> str:
    record = {**call.record, names.MODEL: call.record["target"], names.PROVIDER: call.record["load"]}
    started = datetime.fromtimestamp(call.start).astimezone()
    return rows.row(record, started) + "  (warm-up)" * (WARM_UP in record)


def show(outcome: summary.Outcome) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 1000

    def paragraphs(sentences: Sequence[str]) -> None:
        filled = (
            textwrap.fill(rows.printable(each), console.width, subsequent_indent="  ", break_on_hyphens=False)
            for each in sentences
        )
        if sentences:
            console.out("", *filled, sep="\n")

    if outcome.warmup:
        console.out("", outcome.warmup.terminal(), sep="\n")
        paragraphs(outcome.warmup_notes)
    for section in outcome.sections:
        console.print()
        console.print(Text(rows.printable(section.title), "bold"))
        for table in section.tables:
            console.out("", table.terminal(), sep="\n")
        if sum(map(len, section.curves.values())) > 1:
            console.out("", chart(section.curves, joined=not console.options.ascii_only), sep="\n")
            paragraphs(section.plot_notes)
        paragraphs(section.notes)
        if section.ranking:
            console.out("", section.ranking.terminal(), sep="\n")
        paragraphs([verdict.sentence for verdict in section.verdicts])


def chart(curves: Mapping[str, Sequence[summary.SweepPoint]], *, joined: bool) -> str:
    """Per-user speed against system speed. The lines that join the points are Braille dots, and the rest is ASCII."""
    marks = dict(zip(curves, itertools.cycle(_MARKS)))
    points = [(point, marks[name]) for name, curve in curves.items() for point in curve]
    # The margin keeps the last point and its label inside.
    right = _axis_end(1.15 * max(point.system for point, _ in points))
    top = _axis_end(1.15 * max(point.per_user for point, _ in points))
    figure = plotille.Figure()
    figure.width, figure.height, figure.with_colors, figure.origin = _CHART_COLUMNS, _CHART_ROWS, False, False
    figure.x_label, figure.y_label = "system tok/s", "per-user tok/s"
    figure.set_x_limits(0, right)
    figure.set_y_limits(0, top)
    figure.register_label_formatter(float, lambda value, chars, delta, left: f"{value:{'<' if left else '>'}{chars},g}")

    def place(point: summary.SweepPoint) -> tuple[float, float]:
        """plotille rounds down to a cell. With half a cell more, a point stands at the nearest tick."""
        return point.system + right / _CHART_COLUMNS / 2, point.per_user + top / _CHART_ROWS / 2

    for curve in curves.values() if joined else ():
        if served := [place(point) for point in curve if not point.all_failed]:
            figure.plot(*zip(*served, strict=True))
    # The star is drawn last, so that nothing covers it.
    for point, mark in sorted(points, key=lambda pair: pair[0].best):
        label = f" {point.load.split()[0]} "
        crowded = any(
            abs(other.per_user - point.per_user) < top / _CHART_ROWS
            and abs(other.system - point.system) < right / _CHART_COLUMNS * (len(label) + 1)
            for other, _ in points
            if other is not point
        )
        symbol = "*" if point.best else "x" if point.met is False or point.all_failed else mark
        x, y = place(point)
        figure.text([x], [y], [symbol + label * (point.best or not crowded)])
    key = [f"{mark} {rows.printable(name)}" for name, mark in marks.items()]
    key += ["* highest load within the limits"] * any(point.best for point, _ in points)
    key += ["x missed or failed"] * any(point.met is False or point.all_failed for point, _ in points)
    lines = figure.show().replace("\N{BRAILLE PATTERN BLANK}", " ").splitlines()
    return "\n".join([*map(str.rstrip, lines), "  " + "   ".join(key)])


def _axis_end(largest: float) -> float:
    """The least that holds `largest` and has round ticks."""
    step = largest / _CHART_STEPS or 1
    scale = 10.0 ** math.floor(math.log10(step))
    return _CHART_STEPS * next(each * scale for each in (1, 2, 3, 4, 5, 6, 8, 10) if each * scale >= step)
