"""Which values count, their percentiles in each group, and the groups' ranks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._core import catalog, names
from ..._core.catalog import Figure
from . import groups, prefill
from .groups import Dimension, Key, Members
from .lines import SESSION_FIGURES
from .log import MAY_BE_ZERO, Log, Rows
from .percentiles import POINTS, Floats, more_is_better, percentiles

MIN_CALLS = 20
"""The fewest values that earn a rank and percentiles beyond the median, unless the user says otherwise."""

_WAITS_OF_FAILURES = (catalog.UNANSWERED_WAIT, catalog.STREAM_WAIT)
_RATES = (catalog.GENERATION_SPEED, catalog.DECODE_SPEED, catalog.TIME_PER_OUTPUT_TOKEN)
UNRANKED = frozenset((*MAY_BE_ZERO, *_WAITS_OF_FAILURES, *SESSION_FIGURES))

# Decode speed leads: unlike generation speed, it is not flattered by a model that thinks in silence.
RANKED_BY = (catalog.DECODE_SPEED, catalog.THROUGHPUT, catalog.TIME_TO_FIRST_AUDIO, catalog.TIME_TO_FIRST_TOKEN)
"""The first of these in which some group has a rank puts the groups in order."""


@dataclass
class Spread:
    count: int
    low: float
    high: float
    percentiles: dict[int, float]
    """Only the median where there are too few values."""
    rank: int | None = None

    @property
    def enough(self) -> bool:
        return len(self.percentiles) > 1


class Group(NamedTuple):
    key: Key
    members: Members
    errors: Counter[str]
    cancelled: int
    withheld: Counter[str]
    spreads: dict[Figure, Spread]


class Summary:
    """One section of a log in groups."""

    def __init__(
        self, rows: Rows, by: Sequence[Dimension], figures: Sequence[Figure], min_calls: int, *, ranked: bool = True
    ) -> None:
        self.rows, self.by = rows, tuple(by)
        self._outcome, self._withheld, self._error = map(
            rows.keys.index, (names.OUTCOME, names.WITHHELD, names.ERROR_TYPE)
        )
        self.failed = rows.where(lambda outcome: outcome == "error", names.OUTCOME)
        self.cancelled = rows.where(lambda outcome: outcome == "cancelled", names.OUTCOME)
        self._no_rates = rows.where(lambda reason: reason is not None, names.WITHHELD)
        self.cache_miss = rows.where(prefill.missed_cache, names.CACHE, prefill.WARM_CACHE)
        self._by_cache = any(each.key == names.CACHE for each in by)
        self.figures = [figure for figure in figures if not np.isnan(rows.numbers[figure.name]).all()]
        self.groups = [self._group(key, members, min_calls) for key, members in groups.split(rows, by).items()]
        for figure in self.figures:
            if ranked and figure not in UNRANKED:
                self._rank(figure)

    def counted(self, members: Members, figure: Figure) -> Members:
        """Those of `members` whose value of the figure counts."""
        keep = ~np.isnan(self.rows.numbers[figure.name][members])
        if figure not in _WAITS_OF_FAILURES:
            keep &= ~self.failed[members]
        if figure is catalog.DURATION:
            keep &= ~self.cancelled[members]
        if figure in _RATES:
            keep &= ~self._no_rates[members]
        if figure in prefill.FIGURES and not self._by_cache:
            keep &= self.cache_miss[members]
        return members[keep]

    def values(self, members: Members, figure: Figure) -> Floats:
        return self.rows.numbers[figure.name][self.counted(members, figure)]

    def all_failed(self, group: Group) -> bool:
        return group.errors.total() == len(group.members) and not groups.gathers_failures(self.by, group.key)

    def ranking(self, figure: Figure) -> list[Group]:
        """All groups: the ranked ones in order, then the rest."""
        ranks = [spread.rank if (spread := group.spreads.get(figure)) else None for group in self.groups]
        pairs = sorted(zip(ranks, self.groups, strict=True), key=lambda pair: pair[0] or len(ranks) + 1)
        return [group for _, group in pairs]

    def _group(self, key: Key, members: Members, min_calls: int) -> Group:
        errors: Counter[str] = Counter()
        withheld: Counter[str] = Counter()
        cancelled = 0
        for code, count in Counter(self.rows.kind[members].tolist()).items():
            kind = self.rows.kinds[code]
            if kind[self._outcome] == "error":
                errors[str(kind[self._error] or "unknown")] += count
            elif kind[self._outcome] == "cancelled":
                cancelled += count
            elif kind[self._withheld] is not None:
                withheld[str(kind[self._withheld])] += count
        spreads = {
            figure: _spread(values, min_calls) for figure in self.figures if len(values := self.values(members, figure))
        }
        return Group(key, members, errors, cancelled, withheld, spreads)

    def _rank(self, figure: Figure) -> None:
        sign = -1 if more_is_better(figure) else 1
        contenders = [
            (sign * spread.percentiles[50], spread)
            for group in self.groups
            if (spread := group.spreads.get(figure)) and spread.enough
            if figure not in prefill.FIGURES or self.cache_miss[self.counted(group.members, figure)].all()
        ]
        ranks: dict[float, int] = {}
        for place, (median, spread) in enumerate(sorted(contenders, key=lambda pair: pair[0]), 1):
            spread.rank = ranks.setdefault(median, place)


def _spread(values: Floats, min_calls: int) -> Spread:
    points = percentiles(values, POINTS if len(values) >= min_calls else [50])
    return Spread(len(values), float(values.min()), float(values.max()), points)


def of_operations(log: Log, min_calls: int) -> Summary:
    figures = (catalog.DURATION, catalog.TIME_TO_FIRST_AUDIO)
    return Summary(log.operations, [groups.OPERATION, *groups.USUAL], figures, min_calls, ranked=False)


def of_sessions(log: Log, by: Sequence[Dimension], min_calls: int) -> Summary:
    """A session has no one model or provider, so it is grouped by its name and by whatever else in `by` it has."""
    shared = [each for each in by if each.key != names.SESSION and groups.present(log.sessions, each)]
    return Summary(log.sessions, [groups.SESSION, *shared], SESSION_FIGURES, min_calls)


class TimeSplit(NamedTuple):
    """Means per session. Unlike medians, they add up to the duration."""

    model: float
    other: float
    retries: float | None
    """Part of the other time. None unless every session has it."""


def time_split(sessions: Summary, group: Group) -> TimeSplit | None:
    model, other, retries = (
        sessions.rows.numbers[figure.name][group.members]
        for figure in (catalog.SESSION_MODEL_TIME, catalog.SESSION_OTHER_TIME, catalog.SESSION_RETRY_TIME)
    )
    both = ~np.isnan(model + other)
    if not both.any():
        return None
    retried = float(retries[both].mean())
    return TimeSplit(float(model[both].mean()), float(other[both].mean()), None if np.isnan(retried) else retried)
