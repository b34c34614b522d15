"""Which of several targets is best at each figure, where the calls are enough to tell.

The leader must beat every rival. A call that failed is slower than any that was answered, and whatever is not known
counts against the leader.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..analysis import intervals, percentiles, ranking
from ..analysis.percentiles import Floats
from .plan import ALONE, Load, Workload
from .results import FIGURES, Result, fields

CONFIDENCE = 0.95
"""For all of a run's contests together."""
_LEAST_LEAD = 0.01
"""A simulated or idle server is so steady that a difference of no use to anyone would count."""
_MOST_MISSING = 0.2
"""The share of a target's calls that may lack the figure. A typical value leaves out as many at either end."""


class Contest(NamedTuple):
    workload: Workload
    load: Load
    figure: Figure
    winner: str | None
    leader: str | None
    second: str | None
    lead: intervals.Estimate | None
    """The leader's typical value, relative to the second's."""
    absent: list[str]
    """Targets whose calls cannot be compared."""
    reasons: list[str]
    """What decided the contest, or left it open, other than the figures and chance."""


class _Entrant:
    """One target's values of a figure. A speed is inverted, so that less is always better."""

    def __init__(self, result: Result, figure: Figure) -> None:
        self.result, self.name, self.calls = result, result.target.name, len(result.calls)
        with np.errstate(divide="ignore"):
            times = 1 / result.samples[figure] if percentiles.more_is_better(figure) else result.samples[figure]
        self.answered = times[np.isfinite(times) & (times > 0)]
        self.failed = result.group.unanswered if figure is catalog.TIME_TO_FIRST_TOKEN else result.group.failing
        self.unknown = max(self.calls - len(self.answered) - self.failed, 0)
        self.collapsed = result.abandoned or (result.complete and self.failed >= max(self.calls / 2, intervals.FEWEST))
        enough = len(self.answered) >= intervals.FEWEST and self.unknown <= _MOST_MISSING * self.calls
        self.comparable = result.complete and enough and not self.collapsed

    def times(self, unknown_as: float | None = None) -> Floats:
        """Failed calls take the slowest answer's value, which is the least that theirs can be."""
        unknown = [] if unknown_as is None else [unknown_as] * self.unknown
        return np.concatenate([self.answered, [self.answered.max()] * self.failed, unknown])

    def failed_too_often(self, rivals: Sequence["_Entrant"]) -> bool:
        """A reply that broke off gave no speed either, so for a speed it counts as unanswered."""
        mine, *theirs = (replace(each.result.group, unanswered=each.failed) for each in (self, *rivals))
        return self.failed > _MOST_MISSING * self.calls or any(ranking.held_below(mine, other) for other in theirs)

    def shortcoming(self, rivals: Sequence["_Entrant"]) -> str | None:
        """Why it cannot win, whatever its figures are."""
        if not (self.result.complete or self.collapsed):
            return f"the load on {self.name} was cut short"
        if self.collapsed or self.failed_too_often(rivals):
            return f"{self.name} failed {self.result.group.failing} of {self.calls} calls"
        if self.comparable:
            return None
        return self.gap() if self.unknown else f"{self.name} has too few calls"

    def gap(self) -> str:
        return f"{self.name} lacks the figure for {self.unknown} of {self.calls} calls"


def contests(done: Sequence[Result]) -> list[Contest]:
    possible = [
        ([_Entrant(result, figure) for result in field], figure)
        for field in fields(done)
        if len(field) > 1
        for figure in FIGURES
    ]
    held = [(entrants, figure) for entrants, figure in possible if any(len(each.answered) for each in entrants)]
    # The risk of a false winner is shared among the contests, and in each among the targets that might have led.
    return [_contest(entrants, figure, (1 - CONFIDENCE) / len(held) / len(entrants)) for entrants, figure in held]


def _contest(entrants: Sequence[_Entrant], figure: Figure, risk: float) -> Contest:
    workload, load = entrants[0].result.workload, entrants[0].result.load
    shortcomings = {each: why for each in entrants if (why := each.shortcoming(entrants))}
    reasons, absent = list(shortcomings.values()), [each.name for each in entrants if not each.comparable]
    compared = sorted(
        (each for each in entrants if each.comparable),
        key=lambda each: (each in shortcomings, intervals.typical(each.times(), each.times(), risk).new),
    )
    if not compared or compared[0] in shortcomings:
        return Contest(workload, load, figure, None, None, None, None, absent, reasons)

    leader, *rivals = compared
    won = all(each.comparable or each.collapsed for each in entrants)
    for rival in rivals:
        if not _is_ahead(leader.times(), rival.times(), risk):
            won = False
        elif doubt := _doubt(leader, rival, figure, risk):
            won = False
            reasons.append(doubt)
    second = lead = None
    if rivals:
        second, pair = rivals[0].name, (rivals[0].times(), leader.times())
        old, new = (1 / times for times in pair) if percentiles.more_is_better(figure) else pair
        lead = intervals.typical(old, new, risk)
    return Contest(workload, load, figure, leader.name if won else None, leader.name, second, lead, absent, reasons)


def _is_ahead(leader: Floats, rival: Floats, risk: float) -> bool:
    lead = intervals.typical(rival, leader, risk)
    return lead.high < 0 and lead.change <= -_LEAST_LEAD


def _doubt(leader: _Entrant, rival: _Entrant, figure: Figure, risk: float) -> str | None:
    """What else could explain a lead: values that were withheld, or shorter replies."""
    worst, best = leader.times(unknown_as=leader.answered.max()), rival.times(unknown_as=rival.answered.min())
    if (leader.unknown or rival.unknown) and not _is_ahead(worst, best, risk):
        return (rival if rival.unknown else leader).gap()
    # A shorter reply ends sooner. Under load it also leaves the server more room, which helps every figure.
    if figure is not catalog.DURATION and leader.result.load == ALONE:
        return None
    own, theirs = (each.result.mean(names.OUTPUT_TOKENS) for each in (leader, rival))
    if not (own and theirs):
        return "without token counts, the replies may differ in length" if figure is catalog.DURATION else None
    if own < theirs and not _is_ahead(worst * theirs / own, best, risk):
        return f"{leader.name} stopped early, at {own:,.0f} tokens against {theirs:,.0f}"
    return None
