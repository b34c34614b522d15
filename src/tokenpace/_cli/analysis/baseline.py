"""Compares a run with an older one. A change counts only if it is both beyond chance and large enough to matter."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ..._core import catalog
from ..._core.catalog import Figure
from ..errors import UsageError
from . import intervals
from .groups import FROM_REPLY, Key
from .intervals import Estimate
from .percentiles import Floats, slow_tail
from .summary import Group, Summary

FIGURES = (
    catalog.TIME_TO_FIRST_TOKEN,
    catalog.PERCEIVED_TIME_TO_FIRST_TOKEN,
    catalog.DECODE_SPEED,
    catalog.THROUGHPUT,
    catalog.TIME_TO_FIRST_AUDIO,
    catalog.AUDIO_SPEED,
    catalog.SESSION_DURATION,
    catalog.SESSION_TIME_TO_FIRST_TOKEN,
    catalog.SESSION_TIME_TO_FIRST_TEXT,
)
"""Compared unless others are chosen."""

FALSE_ALARMS = 0.01
"""The chance of calling a rerun worse, shared out among all the comparisons of a report."""
LEAST_WAIT = 0.01
"""Seconds. Arrival times are only good to a few milliseconds, so a smaller change in a wait means nothing."""
LEAST_FAILURES = 0.01

Verdict = Literal["worse", "better", "no clear change"]


class Change(NamedTuple):
    of: Summary
    """The new run's calls, or its sessions."""
    key: Key | None
    """None for all calls together."""
    figure: Figure | None
    """None for the share of calls that failed, whose change is a difference and not a ratio."""
    statistic: str
    counts: tuple[int, int]
    estimate: Estimate
    verdict: Verdict


class Comparison(NamedTuple):
    tolerance: float
    changes: list[Change]
    skipped: list[tuple[Summary, Key, str]]
    """What could not be compared, and why."""

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "worse"]


class _Side(NamedTuple):
    summary: Summary
    group: Group

    def positive(self, figure: Figure) -> Floats:
        values = self.summary.values(self.group.members, figure)
        return values[values > 0]


def compare(sections: Sequence[tuple[Summary, Summary]], chosen: Sequence[Figure], tolerance: float) -> Comparison:
    """`sections` are the old and the new calls, and then the old and the new sessions."""
    pairs: list[tuple[_Side, _Side]] = []
    skipped = []
    for old, new in sections:
        before, after = ({group.key: _Side(summary, group) for group in summary.groups} for summary in (old, new))
        pairs += [(before[key], side) for key, side in after.items() if key in before]
        skipped += [(new, key, "not in the baseline") for key in after if key not in before]
        skipped += [(new, key, "only in the baseline") for key in before if key not in after]
    old_calls, new_calls = sections[0]
    # Sessions alone must not pass a run whose calls were all to other models.
    if not any(later.summary is new_calls or not new_calls.groups for _, later in pairs):
        by = ", ".join(each.name for each in new_calls.by)
        raise UsageError(f"the baseline and the logs have no {by} in common: use --by to name what they do share")

    comparable: list[tuple[_Side, _Side, Figure]] = []
    for earlier, later in pairs:
        for figure in _figures(later, chosen):
            counts = len(earlier.positive(figure)), len(later.positive(figure))
            if min(counts) >= intervals.FEWEST:
                comparable.append((earlier, later, figure))
            elif any(counts):
                reason = f"too few values of {figure.key}: {counts[0]} before, {counts[1]} now"
                skipped.append((later.summary, later.group.key, reason))

    def changes(risk: float) -> Iterator[Change]:
        for earlier, later, figure in comparable:
            yield from _figure_changes(earlier, later, figure, risk, tolerance)
        if any(each.key in FROM_REPLY for each in new_calls.by):
            yield from _failure_changes(new_calls, None, old_calls.groups, new_calls.groups, risk)
            return
        for earlier, later in pairs:
            yield from _failure_changes(later.summary, later.group.key, [earlier.group], [later.group], risk)

    # The first pass only counts the comparisons. Tails drop out as the risk falls, so it cannot count too few.
    number = sum(1 for _ in changes(FALSE_ALARMS))
    comparison = Comparison(tolerance, list(changes(FALSE_ALARMS / max(number, 1))), skipped)
    if not comparable and not comparison.regressions:
        keys = ", ".join(figure.key for figure in chosen or FIGURES)
        raise UsageError(f"nothing to compare: no group has {intervals.FEWEST} values in both runs of any of {keys}")
    return comparison


def _figures(side: _Side, chosen: Sequence[Figure]) -> list[Figure]:
    numbers = side.summary.rows.numbers
    figures = [figure for figure in chosen or FIGURES if figure.name in numbers]
    perceived = catalog.PERCEIVED_TIME_TO_FIRST_TOKEN
    # Where nothing streams, the app waits for the whole call, and no other figure holds its retries.
    if not chosen and perceived.name in numbers and len(side.positive(perceived)) < intervals.FEWEST:
        figures.append(catalog.DURATION)
    return figures


def _figure_changes(earlier: _Side, later: _Side, figure: Figure, risk: float, tolerance: float) -> Iterator[Change]:
    before, after, tail = earlier.positive(figure), later.positive(figure), slow_tail(figure)
    estimates = {
        "typical": intervals.typical(before, after, risk),
        f"p{tail:02}": intervals.percentile(before, after, tail, risk),
    }
    is_time = figure.unit == catalog.SECONDS
    is_wait = is_time and figure is not catalog.TIME_PER_OUTPUT_TOKEN
    for statistic, estimate in estimates.items():
        if estimate is not None:
            least = max(tolerance, LEAST_WAIT / estimate.old) if is_wait else tolerance
            verdict = _verdict(estimate, least, more_is_worse=is_time)
            yield Change(
                later.summary, later.group.key, figure, statistic, (len(before), len(after)), estimate, verdict
            )


def _failure_changes(
    of: Summary, key: Key | None, earlier: list[Group], later: list[Group], risk: float
) -> Iterator[Change]:
    """Failed calls are in no figure, so without this a run that mostly fails could pass."""
    before, after = (
        (sum(group.errors.total() for group in groups), sum(len(group.members) for group in groups))
        for groups in (earlier, later)
    )
    if before[0] or after[0]:
        estimate = intervals.proportion(before, after, risk)
        counts = before[1], after[1]
        # From no failure to nothing else is an outage, even in a run too short for the interval to say so.
        outage = estimate.change == 1 and min(counts) >= intervals.FEWEST
        verdict = "worse" if outage else _verdict(estimate, LEAST_FAILURES, more_is_worse=True)
        yield Change(of, key, None, "share", counts, estimate, verdict)


def _verdict(estimate: Estimate, least: float, *, more_is_worse: bool) -> Verdict:
    if abs(estimate.change) >= least and (estimate.low > 0 or estimate.high < 0):
        return "worse" if (estimate.change > 0) == more_is_worse else "better"
    return "no clear change"
