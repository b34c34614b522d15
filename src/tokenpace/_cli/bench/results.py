"""What the calls of one target, workload and load add up to."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._core import catalog, names
from ..limits import Limits
from .caller import Call
from .plan import Load, Target, Workload
from .steady import Stretch, share_within

REQUIRED_SHARE = 0.99  # MLPerf's limits are on the 99th percentile.
CLIENT_REASONS = ("busy_process", "slow_consumer")


class SystemSpeed(NamedTuple):
    requests: float
    tokens: float | None
    """Both a second. None where some call came without counts."""


@dataclass(eq=False)
class Result:
    target: Target
    workload: Workload
    load: Load
    calls: list[Call] = field(default_factory=list)
    """Warm-up is not among them."""
    steady: list[Stretch] = field(default_factory=list)
    """The stretches of time in which the whole load was on."""
    cpu_share: float = 0
    """Of one core, used by this process."""
    late_starts: int = 0

    @property
    def good(self) -> list[Call]:
        return [call for call in self.calls if call.ok]

    def values(self, name: str) -> list[Any]:
        return [call.record[name] for call in self.good if name in call.record]

    def prefill_speeds(self) -> list[float]:
        speeds = (prefill_speed(call.record, self.workload.warm_cache) for call in self.good)
        return [speed for speed in speeds if speed is not None]

    def withheld(self) -> Counter[str]:
        return Counter(call.record[names.WITHHELD] for call in self.good if names.WITHHELD in call.record)

    def system_speed(self) -> SystemSpeed | None:
        """Work done in the steady stretches. A call that straddles an edge counts for the part that lies within.

        Dividing all tokens by the whole run would count the time in which the load builds up and drains.
        """
        seconds = sum(end - start for start, end in self.steady)
        good = self.good
        # In less than the time of one call, the figure would say more about where the edges fell.
        if not good or seconds <= 0 or seconds < 0.99 * min(call.end - call.start for call in good):
            return None
        shares = [share_within(call, self.steady, with_wait=not self.load.rate) for call in good]
        counts = self.values(names.OUTPUT_TOKENS)
        if len(counts) < len(good):
            return SystemSpeed(sum(shares) / seconds, None)
        tokens = sum(share * count for share, count in zip(shares, counts, strict=True))
        return SystemSpeed(sum(shares) / seconds, tokens / seconds)

    def within_limits(self, limits: Limits) -> float | None:
        """None where too few calls have the figures to tell."""
        verdicts = [_verdict(call.record, limits) for call in self.calls]
        judged = [verdict for verdict in verdicts if verdict is not None]
        return sum(judged) / len(judged) if len(judged) > len(verdicts) / 2 else None

    def meets(self, limits: Limits) -> bool:
        return (self.within_limits(limits) or 0) >= REQUIRED_SHARE and not self.fell_behind()

    def fell_behind(self) -> bool:
        """Whether calls came faster than the server did them. A longer run at such a rate would miss any limit."""
        if not self.load.rate or (speed := self.system_speed()) is None:
            return False
        ((start, end),) = self.steady
        arrived = sum(start < call.start <= end for call in self.good)
        # The work in hand at the two edges differs by chance, by about the root of the number of calls in flight.
        chance = 2 * math.sqrt(sum(call.start <= start for call in self.good))
        return arrived - speed.requests * (end - start) > max(0.1 * arrived, chance)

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


def prefill_speed(record: Mapping[str, Any], warm_cache: bool) -> float | None:
    """Tokens that the server had to read, over its own time for that, or else tokenpace's figure for a long prompt."""
    cached = record.get(names.CACHED_TOKENS)
    # Ollama counts cached tokens as read and does not say how many, which would give hundreds of times the truth.
    if record.get(names.CACHE) == "hit" or (warm_cache and cached is None) or not record.get(names.INPUT_TOKENS):
        return None
    if seconds := record.get(catalog.SERVER_PREFILL_TIME.name):
        return float((record[names.INPUT_TOKENS] - (cached or 0)) / seconds)
    return record.get(catalog.PREFILL_SPEED.name)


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
    """The rising loads of each target and workload. Users and rates cannot be put in one order, so they stay apart."""
    groups: dict[tuple[Target, Workload, bool], list[Result]] = {}
    for result in results:
        groups.setdefault((result.target, result.workload, bool(result.load.rate)), []).append(result)
    return list(groups.values())
