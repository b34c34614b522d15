"""How often `tokenpace report --baseline` flags a rerun, and a 15% slowdown of one group, on simulated calls."""

from collections import Counter

import numpy as np

from tokenpace._cli.analysis import baseline
from tokenpace._cli.analysis.dimensions import dimension
from tokenpace._cli.analysis.summariser import Group
from tokenpace._core import catalog

TRIALS = 1000
SHAPES = [(1, 5, 0.02), (1, 20, 0.1), (1, 20, 0.3), (1, 200, 0.3), (20, 300, 0.3)]


class SimulatedRun:
    """Stands in for a `Summary`, as loading 20,000 logs would take an hour.

    Each call's wait and decode speed are log-normal, with the standard deviation `spread`.
    """

    by = (dimension("model"),)

    def __init__(self, rng, groups=0, calls=0, spread=0, slower=1):
        self.groups = [Group((str(n),), calls, Counter(), Counter(), 0, 0, 0, 0, 0, 0) for n in range(groups)]
        factor = np.where(np.arange(groups) == 0, slower, 1)[:, None]
        first = 0.5 * factor * rng.lognormal(0, spread, (groups, calls))
        speed = 100 / factor * rng.lognormal(0, spread, (groups, calls))
        self._figures = {
            catalog.TIME_TO_FIRST_TOKEN: first,
            catalog.DECODE_SPEED: speed,
            catalog.THROUGHPUT: 200 / (first + 200 / speed),
        }

    def values(self, figure):
        return {group.key: row for group, row in zip(self.groups, self._figures.get(figure, ()), strict=False)}


def flagged(rng, shape, slower):
    no_sessions = SimulatedRun(rng), SimulatedRun(rng)
    pairs = ((SimulatedRun(rng, *shape), SimulatedRun(rng, *shape, slower)) for _ in range(TRIALS))
    return sum(bool(baseline.compare(pair, no_sessions, (), 0.05).regressions) for pair in pairs) / TRIALS


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    print("groups  calls  spread   rerun  slowdown")
    for shape in SHAPES:
        print("{:6} {:6} {:7.0%} {:7.1%} {:9.1%}".format(*shape, flagged(rng, shape, 1), flagged(rng, shape, 1.15)))
