"""The calls of one target, workload and load, and what `analysis` makes of them.

Only what belongs to a benchmark is decided here: whether the server fell behind, whether the client kept up, and which
load of a sweep is the highest within the limits.
"""

import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..analysis import capacity, columns, dimensions, judge, loads, percentiles, prefill, ranking, reader, summariser
from ..analysis.objective import Objective
from ..analysis.rows import Rows
from .caller import MeasuredCall
from .plan import Load, Target, Workload

FIGURES = {
    catalog.TIME_TO_FIRST_TOKEN: "first token",
    catalog.DURATION: "end to end",
    catalog.PREFILL_SPEED: "prefill tok/s",
    prefill.SERVER_SPEED: "server's prefill",
    catalog.DECODE_SPEED: "decode tok/s",
    catalog.THROUGHPUT: "throughput",
}
"""Those that are given for each call, and their headings."""
_CALLS_FOR_P99 = 100
_CLIENT_REASONS = ("busy_process", "slow_consumer")


@dataclass(eq=False)
class LoadRun:
    """The runner fills it as calls end, so that a run which is cut short still has results."""

    target: Target
    workload: Workload
    load: Load
    calls: list[MeasuredCall] = field(default_factory=list)
    """Warm-up is not among them."""
    complete: bool = False
    """The calls that end before a load is cut short are its quicker ones, so such a load is not judged."""
    abandoned: bool = False
    """It was cut short because its first trials all failed, which is verdict enough."""
    cpu_share: float = 0
    """Of one core, used by the busiest of bench's processes."""
    late_starts: int = 0

    @property
    def good(self) -> list[MeasuredCall]:
        return [call for call in self.calls if call.ok]

    def values(self, name: str) -> list[Any]:
        return [call.record[name] for call in self.good if name in call.record]

    def mean(self, name: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(name)) else None


@dataclass(eq=False, kw_only=True)
class Result(LoadRun):
    objective: Objective
    group: summariser.Group
    samples: dict[Figure, percentiles.Floats]
    """Each of `FIGURES`, in which a failed call has an infinite time and no speed."""
    speed: capacity.SystemSpeed | None
    standing: judge.Standing | None
    """None without limits."""
    order: ranking.Ranking | None
    """Of all targets at this workload and load. None where they cannot be put in order."""

    def percentiles(self, figure: Figure) -> dict[int, float]:
        """The median, where the slowest 5% begin and, given calls enough, the slowest 1%."""
        if not (spread := self.group.spreads.get(figure)):
            return {}
        shown = 3 if spread.count >= _CALLS_FOR_P99 else min(spread.count, 2)
        return {point: spread.percentiles[point] for point in points_of(figure)[:shown]}

    def per_user_speed(self) -> float | None:
        """Failed calls count as the slowest, so a server gains nothing by shedding load."""
        if 2 * self.group.failing > len(self.calls):
            return 0.0
        return percentiles.percentiles(self.samples[catalog.DECODE_SPEED], [50]).get(50)

    def place(self) -> ranking.RankedGroup | None:
        places = self.order.places if self.order else ()
        return next((place for place in places if place.group.key == self.group.key), None)

    def within_limits(self) -> judge.MetShare | None:
        """None where the load was cut short, or too few calls have the figures to tell."""
        if not self.standing or self.meets() is None:
            return None
        *_, overall = self.standing.shares.values()
        return overall if 2 * overall.judged > len(self.calls) else None

    def meets(self) -> bool | None:
        """A load passes a limit only if most of its calls have the figure."""
        if not (self.standing and (self.complete or self.abandoned)):
            return None
        # The misses may be too many even if every call that cannot be judged had met the limits.
        at_best = judge.MetShare(len(self.calls) - self.standing.missed, len(self.calls))
        if self.standing.short or not at_best.reaches(self.objective.percent) or self.abandoned or self.fell_behind():
            return False
        return all(2 * share.judged > len(self.calls) for share in self.standing.shares.values()) or None

    def fell_behind(self) -> bool:
        """Whether calls came faster than the server did them. A longer run at such a rate would miss any limit."""
        if self.load.users or not self.complete or self.speed is None:
            return False
        calls = sorted(self.good, key=lambda call: call.start)
        start, end = min(call.end for call in calls), calls[-1].start
        arrived = sum(start < call.start for call in calls)
        # The work in hand at the two edges differs by chance, by about the root of the number of calls in flight.
        chance = 2 * math.sqrt(len(calls) - arrived)
        backlog = arrived - self.speed.requests * (end - start) > max(0.1 * arrived, chance)
        # A log that ends in a burst leaves a backlog on any server, but only on a full one do its calls slow down.
        paces = [(call.end - call.start) / (call.record.get(names.OUTPUT_TOKENS) or 1) for call in calls]
        quarter = max(len(paces) // 4, 1)
        return backlog and statistics.median(paces[-quarter:]) > 1.2 * statistics.median(paces[:quarter])

    def client_trouble(self) -> str | None:
        """The sign, if there is one, that this process and not the server set the pace."""
        if self.cpu_share > 0.8:
            return f"it used {self.cpu_share:.0%} of a core"
        unsure = sum(self.group.withheld[reason] for reason in _CLIENT_REASONS)
        if unsure > max(0.05 * len(self.calls), 1):
            return "it was too busy to time every call"
        if self.late_starts > 0.05 * len(self.calls):
            return f"it started {self.late_starts} trials late"
        ours = sum(self.values(catalog.OVERHEAD.name)) + sum(self.values(catalog.CONSUMER_LAG.name))
        theirs = sum(self.values(catalog.PROVIDER_DURATION.name))
        if theirs and ours > 0.05 * theirs:
            return f"it added {ours / theirs:.0%} to the time of the calls"
        return None


_Run = TypeVar("_Run", bound=LoadRun)


def points_of(figure: Figure) -> tuple[int, int, int]:
    """The median and the two percentiles at the slow end."""
    return (50, 5, 1) if percentiles.more_is_better(figure) else (50, 95, 99)


def summarise(runs: Sequence[LoadRun], objective: Objective) -> list[Result]:
    """Each run must have calls. Its group in the log is its number, which keeps users' names out of the queries."""
    by, numbers = dimensions.dimension("target"), {run: str(number) for number, run in enumerate(runs)}
    calls = reader.of_records({**call.record, by.key: numbers[run]} for run in runs for call in run.calls).calls

    def rows_of(*some: LoadRun) -> Rows:
        return calls.where(f"{columns.column(by.key)} IN {[numbers[run] for run in some]}")

    summary = summariser.Summary(calls, [by], list(FIGURES), min_calls=1, ranked=False)
    samples = {figure: summary.samples(figure) for figure in summary.figures}
    standings = judge.judge(summary, objective).groups if objective.limits else [None] * len(runs)
    orders: dict[LoadRun, ranking.Ranking] = {}
    for rivals in fields(runs):
        if len(rivals) > 1 and all(run.complete or run.abandoned for run in rivals):
            order = ranking.rank(summariser.Summary(rows_of(*rivals), [by], min_calls=1))
            if order.basis == "typical reply":  # By duration, the target that stops first would lead.
                orders |= dict.fromkeys(rivals, order)
    return [
        Result(
            **vars(run),
            objective=objective,
            group=group,
            samples={figure: samples.get(figure, {}).get(group.key, np.empty(0)) for figure in FIGURES},
            speed=loads.system_speed(rows_of(run), run.load.users or None),
            standing=standing,
            order=orders.get(run),
        )
        for run, group, standing in zip(runs, summary.groups, standings, strict=True)
    ]


def highest_load(sweep: Sequence[Result]) -> Result | None:
    """The last of these rising loads to meet the limits before any misses them. A pass above a miss may be luck."""
    best = None
    for result in sweep:
        if (met := result.meets()) is False:
            break
        best = result if met else best
    return best


def fields(runs: Iterable[_Run]) -> list[list[_Run]]:
    """The targets that met the same workload and load."""
    return _grouped(runs, lambda run: (run.workload, run.load))


def sweeps(results: Iterable[Result]) -> list[list[Result]]:
    """The rising loads of each target and workload. Kinds of load cannot be put in one order, so they stay apart."""
    found = _grouped(results, lambda result: (result.target, result.workload, result.load.kind))
    return [sorted(sweep, key=lambda result: result.load.size) for sweep in found]


def _grouped(runs: Iterable[_Run], key: Callable[[_Run], Hashable]) -> list[list[_Run]]:
    groups: dict[Hashable, list[_Run]] = {}
    for run in runs:
        groups.setdefault(key(run), []).append(run)
    return list(groups.values())
