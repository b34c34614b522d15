"""Which values count, their percentiles in each group, and the groups' ranks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._core import catalog, names
from ..._core.catalog import Figure
from . import groups
from .groups import Dimension, Key, Members
from .lines import CALL_FIGURES, SESSION_FIGURES
from .log import Floats, Log, Rows

PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)

MAY_BE_ZERO = frozenset(
    (
        catalog.LONGEST_PAUSE,
        catalog.GENERATION_TIME,
        catalog.OVERHEAD,
        catalog.RETRY_TIME,
        catalog.CONSUMER_LAG,
        catalog.SERVER_QUEUE_TIME,
        catalog.SERVER_LOAD_TIME,
        catalog.SERVER_PREFILL_TIME,
        catalog.SERVER_GENERATION_TIME,
        catalog.SESSION_MODEL_TIME,
        catalog.SESSION_OTHER_TIME,
    )
)
"""Leaving zeros out of these would make them look worse than they are. They are shown whole, and never ranked."""
UNRANKED = frozenset((*MAY_BE_ZERO, catalog.UNANSWERED_WAIT, *SESSION_FIGURES))

_RATES = (catalog.GENERATION_SPEED, catalog.DECODE_SPEED, catalog.TIME_PER_OUTPUT_TOKEN)
# No time or speed comes near either bound, and within them no sum or ratio overflows.
_TINY, _HUGE = 1e-15, 1e15


@dataclass
class Spread:
    count: int
    low: float
    high: float
    percentiles: dict[int, float]
    """Empty where there are too few values."""
    rank: int | None = None


class Group(NamedTuple):
    key: Key
    members: Members
    errors: Counter[str]
    cancelled: int
    withheld: Counter[str]
    spreads: dict[Figure, Spread]


class Summary:
    """The calls, or the sessions, of a log in groups."""

    def __init__(self, rows: Rows, by: Sequence[Dimension], figures: Sequence[Figure], min_calls: int) -> None:
        self.rows, self.by = rows, tuple(by)
        self._outcome, self._withheld, self._error = map(
            rows.keys.index, (names.OUTCOME, names.WITHHELD, names.ERROR_TYPE)
        )
        self.failed = rows.where(names.OUTCOME, lambda outcome: outcome == "error")
        self._no_rates = rows.where(names.WITHHELD, lambda reason: reason is not None)
        self.cache_miss = rows.where(names.CACHE, lambda cache: cache == "miss")
        self._by_cache = any(each.key == names.CACHE for each in by)
        self.figures = [figure for figure in figures if not np.isnan(rows.numbers[figure.name]).all()]
        self.groups = [self._group(key, members, min_calls) for key, members in groups.split(rows, by).items()]
        for figure in self.figures:
            if figure not in UNRANKED:
                self._rank(figure)

    def counted(self, members: Members, figure: Figure) -> Members:
        """Those of `members` whose value of the figure counts."""
        keep = ~np.isnan(self.rows.numbers[figure.name][members])
        if figure is not catalog.UNANSWERED_WAIT:
            keep &= ~self.failed[members]
        if figure in _RATES:
            keep &= ~self._no_rates[members]
        if figure is catalog.PREFILL_SPEED and not self._by_cache:
            keep &= self.cache_miss[members]
        return members[keep]

    def values(self, members: Members, figure: Figure) -> Floats:
        return self.rows.numbers[figure.name][self.counted(members, figure)]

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
        sign = -1 if figure.unit == catalog.SPEED else 1
        contenders = [
            (sign * spread.percentiles[50], spread)
            for group in self.groups
            if (spread := group.spreads.get(figure)) and spread.percentiles
            if figure is not catalog.PREFILL_SPEED or self.cache_miss[self.counted(group.members, figure)].all()
        ]
        ranks: dict[float, int] = {}
        for place, (median, spread) in enumerate(sorted(contenders, key=lambda pair: pair[0]), 1):
            spread.rank = ranks.setdefault(median, place)


def _spread(values: Floats, min_calls: int) -> Spread:
    points = np.percentile(values, PERCENTILES).tolist() if len(values) >= min_calls else []
    return Spread(len(values), float(values.min()), float(values.max()), dict(zip(PERCENTILES, points, strict=False)))


def drop_impossible(log: Log) -> None:
    """Blanks and counts what no clock can have measured."""
    for rows, figures in ((log.calls, CALL_FIGURES), (log.sessions, SESSION_FIGURES)):
        positive = {figure.name for figure in figures if figure not in MAY_BE_ZERO}
        for name, column in rows.numbers.items():
            impossible = (column < (_TINY if name in positive else 0)) | (column > _HUGE)
            column[impossible] = np.nan
            log.left_out.impossible_values += int(impossible.sum())


def of_sessions(log: Log, by: Sequence[Dimension], min_calls: int) -> Summary:
    """A session has no one model or provider, so it is grouped by its name and by whatever else in `by` it has."""
    shared = [each for each in by if each.key != names.SESSION and groups.present(log.sessions, each)]
    return Summary(log.sessions, [groups.SESSION, *shared], SESSION_FIGURES, min_calls)


class TimeSplit(NamedTuple):
    """Means per session. Unlike medians, they add up to the duration."""

    model: float
    other: float


def time_split(sessions: Summary, group: Group) -> TimeSplit | None:
    model, other = (
        sessions.rows.numbers[figure.name][group.members]
        for figure in (catalog.SESSION_MODEL_TIME, catalog.SESSION_OTHER_TIME)
    )
    both = ~np.isnan(model + other)
    return TimeSplit(float(model[both].mean()), float(other[both].mean())) if both.any() else None


def slow_tail(figure: Figure) -> int:
    """The slow calls are in the high percentiles of a time, but in the low ones of a speed."""
    return 5 if figure.unit == catalog.SPEED else 95
