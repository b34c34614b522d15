"""What the user sees: the plan and the results on stdout, and each call with a progress bar on stderr."""

import asyncio
import textwrap
from datetime import datetime

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from ..._core import names
from ..._export import rows
from ..console import Console
from . import chart, settings, summary
from .caller import MeasuredCall

_REFRESH = 0.25


class Feed:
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
    return rows.row(record, datetime.fromtimestamp(call.start).astimezone()) + "  (warm-up)" * (
        settings.WARMUP in record
    )


def show(outcome: summary.Outcome) -> None:
    console = Console(highlight=False)
    width = min(console.width, 100)
    if not console.is_terminal:
        console.width = 1000
    if outcome.warmup:
        console.out("", outcome.warmup.terminal(), sep="\n")
    for section in outcome.sections:
        console.print()
        console.print(Text(rows.printable(section.title), "bold"))
        for table in section.tables:
            console.out("", table.terminal(), sep="\n")
        if section.curves:
            console.out("", *map(rows.printable, chart.draw(section.curves, min(width, 80))), sep="\n")
        if notes := [*(verdict.sentence for verdict in section.verdicts), *section.notes]:
            console.print()
        for note in map(rows.printable, notes):
            console.out(textwrap.fill(note, console.width, subsequent_indent="  ", break_on_hyphens=False))
