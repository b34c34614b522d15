"""Compares a run with an older one. A change counts only if it is both beyond chance and large enough to matter."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from ..._core import catalog
from ..._core.catalog import Figure
from ..errors import UsageError
from . import intervals, migration
from .columns import SESSION_FIGURES
from .dimensions import FROM_REPLY, Key
from .intervals import Estimate
from .percentiles import Floats, more_is_better, slow_tail
from .summariser import Group, Summary

FIGURES = (
    catalog.TIME_TO_FIRST_TOKEN,
    catalog.PERCEIVED_TIME_TO_FIRST_TOKEN,
    catalog.DECODE_SPEED,
    catalog.THROUGHPUT,
    catalog.TIME_TO_FIRST_AUDIO,
    catalog.AUDIO_SPEED,
    catalog.SESSION_DURATION,
    catalog.SESSION_TIME_TO_FIRST_TEXT,
)
"""Compared unless others are chosen."""

FALSE_ALARMS = 0.01
"""The chance of calling a rerun worse, shared out among all the comparisons of a report."""
LEAST_WAIT = 0.01
"""Seconds. Arrival times are only good to a few milliseconds, so a smaller change in a wait means nothing."""
LEAST_FAILURES = 0.01

_OTHER_FORMAT = "defined differently in another log format"

Direction = Literal["worse", "better", "no clear change"]


class Fate(NamedTuple):
    """Calls that have no figures, so that without their share a run that serves few users could pass."""

    key: str
    title: str
    count: Callable[[Group], int]


_FATES = (
    Fate("errors", "Share that failed", lambda group: group.errors.total()),
    Fate("given_up", "Share given up", lambda group: group.given_up),
    Fate("empty", "Share with an empty reply", lambda group: group.empty),
)


class _Share(NamedTuple):
    part: int
    whole: int


class Change(NamedTuple):
    of: Summary
    """The new run's calls, or its sessions."""
    key: Key | None
    """None for all groups together."""
    figure: Figure | Fate
    """The change of a figure is a ratio, and that of a share is a difference."""
    statistic: str
    counts: tuple[int, int]
    estimate: Estimate
    verdict: Direction


class Skipped(NamedTuple):
    of: Summary
    key: Key
    reason: str
    what: str = ""
    """Unless it is the whole group."""


class Comparison(NamedTuple):
    tolerance: float
    changes: list[Change]
    skipped: list[Skipped]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "worse"]


class _Runs:
    """The calls of both runs, or their sessions: what can be compared, and what cannot."""

    def __init__(self, old: Summary, new: Summary, figures: Sequence[Figure], *, sessions: bool, chosen: bool) -> None:
        self.old, self.new = old, new
        before, after = ({group.key: group for group in summary.groups} for summary in (old, new))
        self.pairs = {key: (before[key], group) for key, group in after.items() if key in before}
        self.skipped = [Skipped(new, key, "not in the baseline") for key in after if key not in before]
        self.skipped += [Skipped(new, key, "only in the baseline") for key in before if key not in after]
        self.samples: list[tuple[Key, Figure, Floats, Floats]] = []
        self._across_formats = sessions and bool(self.pairs) and len(_formats(old) | _formats(new)) > 1
        values = cache(lambda figure: (old.values(figure), new.values(figure)))

        def positive(key: Key, figure: Figure) -> list[Floats]:
            return [found[found > 0] for found in (run.get(key, np.empty(0)) for run in values(figure))]

        for key in self.pairs:
            # Where nothing streams, the app waits for the whole call, and no other figure holds its retries.
            whole = (
                not (sessions or chosen)
                and len(positive(key, catalog.PERCEIVED_TIME_TO_FIRST_TOKEN)[1]) < intervals.FEWEST
            )
            for figure in (*figures, *[catalog.DURATION] * whole):
                self._add(key, figure, *positive(key, figure))
            if self._across_formats:
                self.skipped.append(Skipped(new, key, _OTHER_FORMAT, "the shares that failed or were given up"))

    def _add(self, key: Key, figure: Figure, before: Floats, after: Floats) -> None:
        if not len(before) and not len(after):
            return
        if self._across_formats and figure in migration.CHANGED_FIGURES:
            self.skipped.append(Skipped(self.new, key, _OTHER_FORMAT, figure.key))
        elif min(len(before), len(after)) < intervals.FEWEST:
            what = f"{figure.key}, {len(before)} before and {len(after)} now"
            self.skipped.append(Skipped(self.new, key, "with too few values", what))
        else:
            self.samples.append((key, figure, before, after))

    def changes(self, risk: float, tolerance: float) -> Iterator[Change]:
        for key, figure, before, after in self.samples:
            for statistic, estimate in _estimates(figure, before, after, risk).items():
                is_wait = figure.unit == catalog.SECONDS and figure is not catalog.TIME_PER_OUTPUT_TOKEN
                least = max(tolerance, LEAST_WAIT / estimate.old) if is_wait else tolerance
                verdict = _direction(estimate, least, more_is_worse=not more_is_better(figure))
                yield Change(self.new, key, figure, statistic, (len(before), len(after)), estimate, verdict)
        if self._across_formats or not self.pairs:
            return
        for fate in _FATES:
            for group, (old, new) in self._shares(fate).items():
                if (old.part or new.part) and old.whole and new.whole:
                    estimate, counts = intervals.proportion(old, new, risk), (old.whole, new.whole)
                    # From none to all is an outage, even in a run too short for the interval to say so.
                    outage = estimate.change == 1 and min(counts) >= intervals.FEWEST
                    verdict = "worse" if outage else _direction(estimate, LEAST_FAILURES, more_is_worse=True)
                    yield Change(self.new, group, fate, "share", counts, estimate, verdict)

    def _shares(self, fate: Fate) -> dict[Key | None, tuple[_Share, _Share]]:
        def share(*groups: Group) -> _Share:
            return _Share(sum(map(fate.count, groups)), sum(group.awaited for group in groups))

        if any(each.key in FROM_REPLY for each in self.new.by):
            return {None: (share(*self.old.groups), share(*self.new.groups))}
        found: dict[Key | None, tuple[_Share, _Share]] = {
            key: (share(old), share(new)) for key, (old, new) in self.pairs.items() if old.awaited and new.awaited
        }
        # Trouble that is spread over many small groups is beyond chance in none of them alone.
        if sum(bool(old.part or new.part) for old, new in found.values()) > 1:
            found[None] = _pooled(list(found.values()))
        return found


def _pooled(pairs: Sequence[tuple[_Share, _Share]]) -> tuple[_Share, _Share]:
    """Each group weighs the same in both runs, so that a change in the mix of traffic is no regression."""
    sizes = [min(old.whole, new.whole) for old, new in pairs]
    old, new = (
        _Share(round(sum(size * part / whole for size, (part, whole) in zip(sizes, run, strict=True))), sum(sizes))
        for run in zip(*pairs, strict=True)
    )
    return old, new


def compare(
    calls: tuple[Summary, Summary], sessions: tuple[Summary, Summary], chosen: Sequence[Figure], tolerance: float
) -> Comparison:
    """`calls` and `sessions` are each the old run's and the new run's."""
    figures = chosen or FIGURES
    of_calls, of_sessions = both = [
        _Runs(*runs, [f for f in figures if (f in SESSION_FIGURES) == are], sessions=are, chosen=bool(chosen))
        for runs, are in ((calls, False), (sessions, True))
    ]
    # Sessions alone must not pass a run whose calls were all to other models.
    if not (of_calls if of_calls.new.groups else of_sessions).pairs:
        by = ", ".join(each.name for each in of_calls.new.by)
        raise UsageError(f"the baseline and the logs have no {by} in common: use --by to name what they do share")

    def changes(risk: float) -> list[Change]:
        return [change for runs in both for change in runs.changes(risk, tolerance)]

    # The first pass only counts the comparisons. Tails drop out as the risk falls, so it cannot count too few.
    number = len(changes(FALSE_ALARMS))
    comparison = Comparison(tolerance, changes(FALSE_ALARMS / max(number, 1)), of_calls.skipped + of_sessions.skipped)
    if not (of_calls.samples or of_sessions.samples or comparison.regressions):
        keys = ", ".join(figure.key for figure in figures)
        across = any(each.reason == _OTHER_FORMAT for each in comparison.skipped)
        raise UsageError(
            f"nothing to compare: no group has {intervals.FEWEST} values in both runs of any of {keys}"
            + f", leaving out those that are {_OTHER_FORMAT}" * across
        )
    return comparison


def _formats(summary: Summary) -> set[int]:
    return set(summary.rows.total("list(DISTINCT format)")[0])


def _estimates(figure: Figure, before: Floats, after: Floats, risk: float) -> dict[str, Estimate]:
    tail = slow_tail(figure)
    found = {
        "typical": intervals.typical(before, after, risk),
        f"p{tail:02}": intervals.percentile(before, after, tail, risk),
    }
    return {statistic: estimate for statistic, estimate in found.items() if estimate}


def _direction(estimate: Estimate, least: float, *, more_is_worse: bool) -> Direction:
    if abs(estimate.change) >= least and (estimate.low > 0 or estimate.high < 0):
        return "worse" if (estimate.change > 0) == more_is_worse else "better"
    return "no clear change"
