"""The one summariser: which values count, and their percentiles and ranks in each group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._core import catalog, names
from ..._core.catalog import Figure
from . import dimensions, prefill, ranking
from .columns import MAY_BE_ZERO, SESSION_FIGURES, column
from .dimensions import Dimension, Key
from .objective import MIN_CALLS
from .percentiles import POINTS, Floats, more_is_better, percentiles
from .reader import Log
from .rows import Rows

UNRANKED = frozenset((*MAY_BE_ZERO, catalog.STREAM_WAIT, *SESSION_FIGURES))

CACHE_MISS = "coalesce(cache = 'miss' OR (cache IS DISTINCT FROM 'hit' AND bench_warm_cache = 'false'), false)"
"""Ollama counts cached tokens as read and does not say how many, which would give hundreds of times the true prefill
speed. So a server that is silent about its cache counts only in a benchmark that made each prompt new."""

_VALUES_AT_ONCE = 4_000_000
_FAILING = "(NOT interrupted AND (unanswered OR outcome = 'error'))"
_WAITS = (
    *(catalog.STREAM_WAIT, catalog.TIME_TO_FIRST_TOKEN, catalog.PERCEIVED_TIME_TO_FIRST_TOKEN),
    *(catalog.TIME_TO_FIRST_AUDIO, catalog.SESSION_TEXT_WAIT, catalog.SESSION_TIME_TO_FIRST_TEXT),
)
_RATES = (catalog.GENERATION_SPEED, catalog.DECODE_SPEED, catalog.TIME_PER_OUTPUT_TOKEN)


def counts(figure: Figure, by: Sequence[Dimension] = ()) -> str:
    """SQL for whether a row's value of the figure is in the percentiles."""
    if figure in (catalog.STREAM_WAIT, catalog.SESSION_TEXT_WAIT):
        return "NOT interrupted"
    if figure is catalog.DURATION:
        return "outcome = 'ok'"  # A call that fails at once is not a quick one.
    if figure in _RATES:
        return "outcome <> 'error' AND withheld IS NULL"
    if figure in prefill.FIGURES and all(each.key != names.CACHE for each in by):
        return CACHE_MISS
    return "true"


def slowest(figure: Figure) -> str:
    """SQL for whether a row ranks as slower than all others. Of a failure after a token, the wait still counts."""
    return "unanswered" if figure in _WAITS else _FAILING


@dataclass
class Spread:
    count: int
    low: float
    high: float
    percentiles: dict[int, float]
    """Only the median where there are too few values."""
    rank: int | None = None

    @classmethod
    def of(cls, values: Floats, min_calls: int) -> "Spread":
        points = percentiles(values, POINTS if len(values) >= min_calls else [50])
        return cls(len(values), float(values.min()), float(values.max()), points)

    @property
    def enough(self) -> bool:
        return len(self.percentiles) > 1


@dataclass(eq=False)
class Group:
    key: Key
    calls: int
    """Or sessions."""
    errors: Counter[str]
    withheld: Counter[str]
    cancelled: int
    given_up: int
    """Cancelled with no answer, whenever that was."""
    empty: int
    interrupted: int
    unanswered: int
    failing: int
    """Unanswered, or failed after a token."""
    spreads: dict[Figure, Spread] = field(default_factory=dict)

    @property
    def awaited(self) -> int:
        return self.calls - self.interrupted

    @property
    def unanswered_share(self) -> float:
        return self.unanswered / max(self.awaited, 1)


class Summary:
    """Rows in groups."""

    def __init__(
        self,
        rows: Rows,
        by: Sequence[Dimension],
        figures: Sequence[Figure] = (),
        min_calls: int = MIN_CALLS,
        *,
        ranked: bool = True,
    ) -> None:
        self.rows, self.by, self.min_calls, self.noun = rows, tuple(by), min_calls, rows.noun
        tallies = rows.grouped(
            by,
            "count(*)",
            "histogram(coalesce(error_type, 'unknown')) FILTER (outcome = 'error' AND NOT interrupted)",
            "histogram(withheld) FILTER (outcome = 'ok')",
            "count(*) FILTER (outcome = 'cancelled')",
            "count(*) FILTER (outcome = 'cancelled' AND unanswered)",
            "count(*) FILTER (outcome = 'ok' AND unanswered)",
            "count(*) FILTER (interrupted)",
            "count(*) FILTER (unanswered)",
            f"count(*) FILTER ({_FAILING})",
        )
        self.groups = [
            Group(key, calls, Counter(errors), Counter(withheld), *rest)
            for key, (calls, errors, withheld, *rest) in tallies.items()
        ]
        self.calls = sum(group.calls for group in self.groups)
        self.figures = self._present(figures)
        # One query for several figures is quicker, but their values must fit in memory together.
        step = max(_VALUES_AT_ONCE // max(self.calls, 1), 1)
        for some in (self.figures[first : first + step] for first in range(0, len(self.figures), step)):
            for figure, values in zip(some, rows.values_of_each(by, map(self._counted, some)), strict=True):
                self._spread(figure, values, ranked and figure not in UNRANKED)

    def values(self, figure: Figure) -> dict[Key, Floats]:
        """The values that count, in each group that has any."""
        return self.rows.values(self.by, self._counted(figure))

    def samples(self, figure: Figure) -> dict[Key, Floats]:
        """As `values`, with the calls that failed or went unanswered as the slowest: an endless time, or no speed."""
        values = self.rows.where(f"NOT {slowest(figure)}").values(self.by, self._counted(figure))
        padded = {group.key: _padded(values.get(group.key, np.empty(0)), group, figure) for group in self.groups}
        return {key: sample for key, sample in padded.items() if len(sample)}

    def all_failed(self, group: Group) -> bool:
        """Whether every call failed or went unanswered."""
        return 0 < group.failing == group.awaited and not dimensions.gathers_failures(self.by, group.key)

    def ranked_by(self, figure: Figure) -> list[Group]:
        """The groups that have the figure: the ranked ones in order, then the rest."""
        having = [group for group in self.groups if figure in group.spreads]
        return sorted(having, key=lambda group: group.spreads[figure].rank or len(having) + 1)

    def _present(self, figures: Sequence[Figure]) -> list[Figure]:
        if not figures or not self.groups:
            return []
        numbers = self.rows.total(*(f"count({column(figure.name)})" for figure in figures))
        return [figure for figure, number in zip(figures, numbers, strict=True) if number]

    def _counted(self, figure: Figure) -> str:
        return f"CASE WHEN {counts(figure, self.by)} THEN {column(figure.name)} END"

    def _spread(self, figure: Figure, found: dict[Key, Floats], ranked: bool) -> None:
        # Under `--by cache`, the prefill speed of cache hits is shown, but not ranked.
        with_hits = figure in prefill.FIGURES and counts(figure, self.by) != CACHE_MISS
        unranked = self.rows.where(f"NOT {CACHE_MISS}").values(self.by, column(figure.name)) if with_hits else {}
        medians = {}
        for group in self.groups:
            if (values := found.get(group.key)) is not None:
                spread = group.spreads[figure] = Spread.of(values, self.min_calls)
                if ranked and spread.enough and group.key not in unranked:
                    median = float(np.median(_padded(values, group, figure)))
                    medians[group] = -median if more_is_better(figure) else median
        for group, rank in ranking.ranks(medians).items():
            group.spreads[figure].rank = rank


def _padded(values: Floats, group: Group, figure: Figure) -> Floats:
    """Not every answered call has every figure, so the slowest are added in their proportion, not in their number."""
    failing = group.unanswered if figure in _WAITS else group.failing
    served = group.awaited - failing
    number = round(len(values) * failing / served) if served else failing
    return np.append(values, np.full(number, 0.0 if more_is_better(figure) else np.inf))


def of_operations(log: Log, min_calls: int = MIN_CALLS) -> Summary:
    figures = (catalog.DURATION, catalog.TIME_TO_FIRST_AUDIO)
    return Summary(log.operations, [dimensions.OPERATION, *dimensions.USUAL], figures, min_calls, ranked=False)


def of_sessions(log: Log, by: Sequence[Dimension] = (), min_calls: int = MIN_CALLS) -> Summary:
    """A session has no one model or provider, so it is grouped by its name and by whatever else in `by` it has."""
    shared = [each for each in by if each.key != names.SESSION and log.sessions.has(each)]
    return Summary(log.sessions, [dimensions.SESSION, *shared], SESSION_FIGURES, min_calls)


class TimeSplit(NamedTuple):
    """Means per session. Unlike medians, the first two add up to the duration."""

    model: float
    other: float
    retries: float | None
    """Part of the other time. None unless every session has it."""
    blocked: float | None
    """It overlaps the rest."""


def time_splits(sessions: Summary) -> dict[Key, TimeSplit]:
    means = sessions.rows.where("session_model_time + session_other_time IS NOT NULL").grouped(
        sessions.by,
        "avg(session_model_time)",
        "avg(session_other_time)",
        "CASE WHEN count(session_retry_time) = count(*) THEN avg(session_retry_time) END",
        "avg(session_blocked_time)",
    )
    return {key: TimeSplit(*each) for key, each in means.items()}
