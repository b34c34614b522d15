"""All that a report has found, and its verdicts and footnotes in words. Each format renders this."""

from typing import NamedTuple

import numpy as np

from ..._core import catalog
from ..._core.catalog import Figure
from .baseline import Comparison
from .groups import Key
from .log import LeftOut
from .objective import Objective, Share
from .summary import Summary

NONE = "\N{EN DASH}"


class Findings(NamedTuple):
    calls: Summary
    sessions: Summary
    figures: list[Figure]
    """The figures of calls to show."""
    min_calls: int
    left_out: LeftOut
    objective: Objective | None
    comparison: Comparison | None

    def period(self) -> tuple[str, str]:
        times = np.concatenate([self.calls.rows.time, self.sessions.rows.time])
        return timestamp(times.min()), timestamp(times.max())

    def headline(self) -> str:
        what = count(len(self.calls.rows.time), "call")
        if sessions := len(self.sessions.rows.time):
            what += f" and {count(sessions, 'session')}"
        first, last = (time[:19].replace("T", " ") for time in self.period())
        return f"{what}, {first} to {last.removeprefix(first[:11])} UTC"

    def notes(self) -> list[str]:
        return self.omissions() + self.prefill_note()

    def omissions(self) -> list[str]:
        left_out = self.left_out
        parts = [
            (left_out.warm_up_calls, "warm-up call", ""),
            (left_out.older_lines, "line", " from before --since"),
            (left_out.damaged_lines, "damaged line", ""),
            (left_out.impossible_values, "impossible value", " (zero, negative or not finite)"),
        ]
        listed = ", ".join(count(number, noun) + rest for number, noun, rest in parts if number)
        return [f"Left out: {listed}."] if listed else []

    def prefill_note(self) -> list[str]:
        if catalog.PREFILL_SPEED not in self.figures or not (number := self.prefill_left_out()):
            return []
        calls = count(number, "call")
        return [f"Prefill speed leaves out {calls} not known to have missed the prompt cache; --by cache shows them."]

    def prefill_left_out(self) -> int:
        everyone = np.arange(len(self.calls.rows.time))
        measured = ~np.isnan(self.calls.rows.numbers[catalog.PREFILL_SPEED.name]) & ~self.calls.failed
        return int(measured.sum()) - len(self.calls.counted(everyone, catalog.PREFILL_SPEED))

    def verdicts(self) -> list[tuple[bool, str]]:
        """Whether each check that was asked for passed, and a sentence that says so."""
        verdicts = []
        if self.objective is not None:
            verdicts.append((self.objective.met, _objective(self.objective)))
        if self.comparison is not None:
            verdicts.append((not self.comparison.regressions, _comparison(self.comparison)))
        return verdicts


def _objective(objective: Objective) -> str:
    *groups, overall = objective.standings
    *_, together = overall.shares.values()
    missed = [name(group.key) for group in groups if group.met is False]
    verdict = "met" if objective.met else "missed"
    return (
        f"Objective {verdict}: {share(together)} of {count(together.judged, 'judged call')}"
        f" had {objective.limits}; {float(objective.percent):g}% must."
        + (f" Short of it: {_some(missed)}." if missed else "")
    )


def _comparison(comparison: Comparison) -> str:
    worse = [
        f"{name(change.key)} {change.figure.key} {change.estimate.change:+.1%}"
        if change.figure
        else f"{name(change.key)} failed calls {change.estimate.change * 100:+.1f} points"
        for change in comparison.regressions
    ]
    if worse:
        return f"Worse than the baseline: {_some(worse)}."
    skipped = f"; {len(comparison.skipped):,} could not be made" if comparison.skipped else ""
    return f"No regression found in {count(len(comparison.changes), 'comparison')} with the baseline{skipped}."


def _some(items: list[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3:,} more" if len(items) > 3 else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def cells(key: Key) -> list[str]:
    return [NONE if value is None else value for value in key]


def name(key: Key | None) -> str:
    return "all calls" if key is None else " / ".join(cells(key))


def share(share: Share) -> str:
    """Rounded down, so that a miss never reads as the objective itself."""
    return f"{10_000 * share.met // share.judged / 100:g}%" if share.judged else NONE


def amount(value: float, unit: str) -> str:
    """Three figures or so. A speed has no unit here: its heading gives it."""
    if unit == catalog.SPEED:
        return _figures(value)
    return f"{_figures(value * 1000)}ms" if value < 0.9995 else f"{_figures(value)}s"


def _figures(value: float) -> str:
    return f"{value:,.{0 if value >= 99.95 or not value else 1 if value >= 9.995 else 2}f}"


def timestamp(seconds: float) -> str:
    return f"{np.datetime64(round(seconds * 1000), 'ms')}Z"
