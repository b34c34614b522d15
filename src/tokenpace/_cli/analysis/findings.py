"""All that a report has found, and its verdicts and footnotes in words. Each format renders this."""

from typing import NamedTuple

import numpy as np

from ..._core import catalog
from ..._core.catalog import Figure
from ..wording import NONE, amount, count, share
from .baseline import Change, Comparison
from .groups import Key
from .judged import Objective, Standing
from .limits import Limits
from .loads import Floor, Load
from .log import LeftOut
from .summary import Summary


class Verdict(NamedTuple):
    passed: bool
    sentence: str


class Findings(NamedTuple):
    calls: Summary
    sessions: Summary
    operations: Summary
    figures: list[Figure]
    """The figures of calls to show."""
    min_calls: int
    left_out: LeftOut
    loads: list[Load]
    floors: list[Floor]
    objective: Objective | None
    comparison: Comparison | None

    def period(self) -> tuple[str, str]:
        times = np.concatenate([self.calls.rows.time, self.sessions.rows.time, self.operations.rows.time])
        return _timestamp(times.min()), _timestamp(times.max())

    def headline(self) -> str:
        what = count(len(self.calls.rows.time), "call")
        if operations := len(self.operations.rows.time):
            what += f", {count(operations, 'other operation')}"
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

    def outages(self) -> list[str]:
        """A small group cannot miss an objective alone, and must still not go unseen when nothing of it works."""
        calls = self.calls
        down = [f"{name(each.key)} ({len(each.members):,})" for each in calls.groups if calls.all_failed(each)]
        return [f"Every call failed: {_some(down)}."] if down else []

    def verdicts(self) -> list[Verdict]:
        """One for each check that was asked for."""
        return ([_objective(self.objective)] if self.objective else []) + self.comparisons()

    def comparisons(self) -> list[Verdict]:
        """The verdicts against a baseline and against a least speed."""
        return ([_comparison(self.comparison)] if self.comparison else []) + (
            [_floors(self.floors)] if self.floors else []
        )


def _objective(objective: Objective) -> Verdict:
    goal, (*groups, overall) = objective.goal, objective.standings
    parts = goal.parts()

    def had(standing: Standing, part: str) -> str:
        met, judged = standing.shares[part]
        where = "" if standing.key is None else f" of {name(standing.key)}"
        return f"{share(met, judged)} of {count(judged, f'judged {goal.on}')}{where} had {parts[part]}"

    # A limit that fails alone says more than all of them together, and a group need not repeat what all calls miss.
    misses = [
        had(each, part)
        for each in (overall, *groups)
        for part in [part for part in each.short if part in Limits._fields] or each.short
        if each is overall or part not in overall.short
    ]
    found = _some(misses) if misses else had(overall, [*parts][-1])
    return Verdict(not misses, f"Objective {'missed' if misses else 'met'}: {found}; {float(goal.percent):g}% must.")


def _comparison(comparison: Comparison) -> Verdict:
    if worse := list(map(_regression, comparison.regressions)):
        return Verdict(False, f"Worse than the baseline: {_some(worse)}.")
    skipped = f"; {len(comparison.skipped):,} could not be made" if comparison.skipped else ""
    made = count(len(comparison.changes), "comparison")
    return Verdict(True, f"No regression found in {made} with the baseline{skipped}.")


def _regression(change: Change) -> str:
    size = change.estimate.change
    if change.figure is None:
        return f"{name(change.key)}, failed calls {size * 100:+.1f} points"
    statistic = change.statistic if change.statistic == "typical" else change.statistic.upper()
    return f"{name(change.key)}, {statistic} {change.figure.title.lower()} {size:+.1%}"


def _floors(floors: list[Floor]) -> Verdict:
    short = [floor for floor in floors if not floor.met]
    reached = [
        f"{floor.target} / {floor.workload} "
        + (f"reached {amount(floor.best)} {floor.unit}" if floor.best else f"has no {floor.unit}")
        + f", and needs {floor.least:,g}"
        for floor in short or floors
    ]
    return Verdict(not short, f"Capacity {'missed' if short else 'met'}: {_some(reached)}.")


def _some(items: list[str]) -> str:
    return "; ".join(items[:3]) + (f"; and {len(items) - 3:,} more" if len(items) > 3 else "")


def cells(key: Key) -> list[str]:
    return [NONE if value is None else value for value in key]


def name(key: Key | None) -> str:
    return "all calls" if key is None else " / ".join(cells(key))


def _timestamp(seconds: float) -> str:
    return f"{np.datetime64(round(seconds * 1000), 'ms')}Z"
