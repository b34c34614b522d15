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
_MEMORY_NOISE = 10  # kB: how socket reads happen to fall moves the peak. It is a third of a byte per frame.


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


def _of_bare_client(rounds: list[Round]) -> float:
    return added(rounds) / base(rounds)


def _extra_kilobytes(large: list[Round], small: list[Round]) -> float:
    return (added(large) - added(small)) / 1000


TARGETS = (
    Target("1,000-frame call ÷ lightest peer", ("long",), _of_lightest_peer, 0.2),
    Target("20-frame call ÷ lightest peer", ("short",), _of_lightest_peer, 0.8),
    Target("200 paced streams ÷ lightest peer", ("crowd",), _of_lightest_peer, 0.5),
    Target("Two-way audio ÷ bare client", ("voice",), _of_bare_client, 0.05),
    Target("Memory, 30,000 frames less 1,000, in kB", ("memory-x30", "memory"), _extra_kilobytes, _MEMORY_NOISE),
    Target("Wake-ups a second with no call in flight", ("idle",), added, 0),
)
