"""What the calls of one target, workload and load add up to."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._core import catalog, names
from ..._core.catalog import Figure
from ..analysis import capacity, percentiles, prefill
from ..analysis.limits import Limits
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
CALLS_FOR_P99 = 100
REQUIRED_SHARE = 0.99  # MLPerf's limits are on the 99th percentile.
CLIENT_REASONS = ("busy_process", "slow_consumer")


@dataclass(eq=False)
class Result:
    target: Target
    workload: Workload
    load: Load
    calls: list[MeasuredCall] = field(default_factory=list)
    """Warm-up is not among them."""
    complete: bool = False
    """The calls that end before a load is cut short are its quicker ones, so only a complete load is judged."""
    cpu_share: float = 0
    """Of one core, used by the busiest of bench's processes."""
    late_starts: int = 0

    @property
    def good(self) -> list[MeasuredCall]:
        return [call for call in self.calls if call.ok]

    def values(self, name: str) -> list[Any]:
        return [call.record[name] for call in self.good if name in call.record]

    def sample(self, figure: Figure) -> list[float]:
        if figure not in prefill.FIGURES:
            return self.values(figure.name)
        return [speed for call in self.good if (speed := prefill.speed(call.record, figure)) is not None]

    def percentiles(self, figure: Figure) -> dict[int, float]:
        """The median, where the slowest 5% begin and, given calls enough, the slowest 1%."""
        sample, tail = self.sample(figure), percentiles.slow_tail(figure)
        far_tail = [1 if tail < 50 else 99] if len(sample) >= CALLS_FOR_P99 else []
        return percentiles.percentiles(sample, [50, tail, *far_tail] if len(sample) > 1 else [50])

    def per_user_speed(self) -> float | None:
        return self.percentiles(catalog.DECODE_SPEED).get(50)

    def errors(self) -> Counter[str]:
        return Counter(call.record[names.ERROR_TYPE] for call in self.calls if not call.ok)

    def withheld(self) -> Counter[str]:
        return Counter(call.record[names.WITHHELD] for call in self.good if names.WITHHELD in call.record)

    def system_speed(self) -> capacity.SystemSpeed | None:
        def column(values: list[float | None]) -> percentiles.Floats:
            return np.array(values, dtype=float)

        calls = capacity.Calls(
            start=column([call.start for call in self.calls]),
            first_token=column([call.first_token for call in self.calls]),
            end=column([call.end for call in self.calls]),
            ok=np.array([call.ok for call in self.calls], dtype=bool),
            tokens=column([call.record.get(names.OUTPUT_TOKENS) for call in self.calls]),
        )
        return capacity.system_speed(calls, self.load.users or None)

    def within_limits(self, limits: Limits) -> float | None:
        """None where the load was cut short, or too few calls have the figures to tell."""
        if not self.complete:
            return None
        verdicts = [_verdict(call.record, limits) for call in self.calls]
        judged = [verdict for verdict in verdicts if verdict is not None]
        return sum(judged) / len(judged) if len(judged) > len(verdicts) / 2 else None

    def meets(self, limits: Limits) -> bool | None:
        share = self.within_limits(limits)
        return None if share is None else share >= REQUIRED_SHARE and not self.fell_behind()

    def fell_behind(self) -> bool:
        """Whether calls came faster than the server did them. A longer run at such a rate would miss any limit."""
        if self.load.users or not self.complete or (speed := self.system_speed()) is None:
            return False
        calls = sorted(self.good, key=lambda call: call.start)
        start, end = min(call.end for call in calls), calls[-1].start
        arrived = sum(start < call.start for call in calls)
        # The work in hand at the two edges differs by chance, by about the root of the number of calls in flight.
        chance = 2 * math.sqrt(len(calls) - arrived)
        backlog = arrived - speed.requests * (end - start) > max(0.1 * arrived, chance)
        # A log that ends in a burst leaves a backlog on any server, but only on a full one do its calls slow down.
        paces = [(call.end - call.start) / (call.record.get(names.OUTPUT_TOKENS) or 1) for call in calls]
        quarter = max(len(paces) // 4, 1)
        return backlog and statistics.median(paces[-quarter:]) > 1.2 * statistics.median(paces[:quarter])

    def client_trouble(self) -> str | None:
        """The sign, if there is one, that this process and not the server set the pace."""
        if self.cpu_share > 0.8:
            return f"it used {self.cpu_share:.0%} of a core"
        unsure = sum(self.withheld()[reason] for reason in CLIENT_REASONS)
        if unsure > max(0.05 * len(self.calls), 1):
            return "it was too busy to time every call"
        if self.late_starts > 0.05 * len(self.calls):
            return f"it started {self.late_starts} trials late"
        ours = sum(self.values(catalog.OVERHEAD.name)) + sum(self.values(catalog.CONSUMER_LAG.name))
        theirs = sum(self.values(catalog.PROVIDER_DURATION.name))
        if theirs and ours > 0.05 * theirs:
            return f"it added {ours / theirs:.0%} to the time of the calls"
        return None


def _verdict(record: Mapping[str, Any], limits: Limits) -> bool | None:
    """Stricter than `met_by`: a load is not said to meet a limit on a figure that was withheld."""
    verdict = limits.met_by(record)
    unknown = limits.tpot is not None and catalog.TIME_PER_OUTPUT_TOKEN.name not in record
    return None if verdict and unknown else verdict


def highest_load(sweep: Sequence[Result], limits: Limits) -> Result | None:
    """The last of these rising loads to meet the limits. One that passes above one that fails may be luck."""
    best = None
    for result in sweep:
        if result.meets(limits):
            best = result
        elif best is not None:
            break
    return best


def sweeps(results: Sequence[Result]) -> list[list[Result]]:
    """The rising loads of each target and workload. Kinds of load cannot be put in one order, so they stay apart."""
    groups: dict[tuple[Target, Workload, str], list[Result]] = {}
    for result in results:
        groups.setdefault((result.target, result.workload, result.load.kind), []).append(result)
    return [sorted(sweep, key=lambda result: result.load.size) for sweep in groups.values()]
