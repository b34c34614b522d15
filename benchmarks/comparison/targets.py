"""The targets, and how sure the rounds leave us of each."""

import math
import random
from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

from .contenders import PEERS, TOKENPACE, Contender
from .rows import Round

Results = Mapping[str, list[Round]]
"""The rounds of each row, by its key."""

_RESAMPLES = 1000
_FEWEST_ROUNDS = 4  # With fewer, even their whole range is far short of a 90% interval.
_MEMORY_NOISE = 10  # kB: how socket reads happen to fall moves the peak. It is a tenth of a byte per frame.


def added(rounds: list[Round], contender: Contender = TOKENPACE) -> float:
    return median(each[contender].value - each[contender].base for each in rounds)


def base(rounds: list[Round]) -> float:
    return median(reading.base for each in rounds for reading in each.values())


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate(statistic: Callable[..., float], *rows: list[Round]) -> Estimate:
    """With a 90% bootstrap interval. Rounds are drawn whole, as the readings of one round met the same noise."""
    draw = random.Random(0).choices
    values = sorted(statistic(*(draw(rounds, k=len(rounds)) for rounds in rows)) for _ in range(_RESAMPLES))
    return Estimate(statistic(*rows), values[_RESAMPLES // 20], values[-_RESAMPLES // 20])


class Target(NamedTuple):
    title: str
    rows: tuple[str, ...]
    statistic: Callable[..., float]
    limit: float

    def estimate(self, results: Results) -> Estimate:
        return estimate(self.statistic, *(results[key] for key in self.rows))

    def verdict(self, found: Estimate, results: Results) -> str:
        word = "met" if found.value <= self.limit else "missed"
        if any(1 < len(results[key]) < _FEWEST_ROUNDS for key in self.rows):  # What needs only one round repeats.
            return f"{word}, too few rounds"
        return f"{word}, within noise" if found.low <= self.limit < found.high else word


def _divide(cost: float, yardstick: float) -> float:
    """A yardstick that has drowned in noise proves nothing, so it counts against the target."""
    return cost / yardstick if yardstick > 0 else math.inf


def _of_lightest_peer(rounds: list[Round]) -> float:
    return _divide(added(rounds), min(added(rounds, peer) for peer in PEERS))


def _of_sdk(large: list[Round], small: list[Round]) -> float:
    return _divide(added(large) - added(small), base(large) - base(small))


def _growth(large: list[Round], small: list[Round]) -> float:
    return _divide(added(large), added(small))


def _extra_kilobytes(large: list[Round], small: list[Round]) -> float:
    return (added(large) - added(small)) / 1000


TARGETS = (
    Target("1,000-frame call ÷ lightest peer", ("long",), _of_lightest_peer, 0.15),
    Target("20-frame call ÷ lightest peer", ("short",), _of_lightest_peer, 0.6),
    Target("1,000 frames, paced ÷ lightest peer", ("paced-long",), _of_lightest_peer, 0.5),
    Target("1,000 frames, paced, 8 at once ÷ lightest peer", ("paced-long-8",), _of_lightest_peer, 0.5),
    Target("20 frames, paced ÷ lightest peer", ("paced-short",), _of_lightest_peer, 1),
    Target("20 frames, paced, 8 at once ÷ lightest peer", ("paced-short-8",), _of_lightest_peer, 1),
    Target("Import and `instrument()` ÷ lightest peer", ("import",), _of_lightest_peer, 0.25),
    Target("Memory, 100,000 frames less 1,000, in kB", ("memory-x100", "memory"), _extra_kilobytes, _MEMORY_NOISE),
    Target("Cost of a 1 MB prompt ÷ the SDK's", ("prompt", "short"), _of_sdk, 0.1),
    Target("The same, usage not asked for", ("prompt-unasked", "short-unasked"), _of_sdk, 0.1),
    Target("10 MB prompt ÷ 1 MB prompt", ("prompt-x10", "prompt"), _growth, 10),
    Target("10,000 frames ÷ 1,000 frames", ("long-x10", "long"), _growth, 10),
)
