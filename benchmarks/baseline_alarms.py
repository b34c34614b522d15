"""How often `tokenpace report --baseline` flags a rerun, and a 15% slowdown of one group, on simulated calls."""

import numpy as np

from tokenpace._cli.analysis import baseline
from tokenpace._cli.analysis.groups import dimension
from tokenpace._cli.analysis.lines import CALL_NUMBERS
from tokenpace._cli.analysis.log import Rows
from tokenpace._cli.analysis.summary import Summary
from tokenpace._core import catalog, names

TRIALS = 1000
KEYS = (names.OUTCOME, names.WITHHELD, names.ERROR_TYPE, names.CACHE, names.MODEL)


def run(rng, groups, calls, spread, slower):
    """Each call's wait and decode speed are log-normal, with the standard deviation `spread`."""
    kind = np.repeat(np.arange(groups), calls)
    factor = np.where(kind == 0, slower, 1)
    first = 0.5 * factor * rng.lognormal(0, spread, len(kind))
    speed = 100 / factor * rng.lognormal(0, spread, len(kind))
    numbers = dict.fromkeys(CALL_NUMBERS, np.full(len(kind), np.nan)) | {
        catalog.TIME_TO_FIRST_TOKEN.name: first,
        catalog.DECODE_SPEED.name: speed,
        catalog.THROUGHPUT.name: 200 / (first + 200 / speed),
    }
    kinds = [("ok", None, None, None, f"model {number}") for number in range(groups)]
    return Summary(Rows(KEYS, kinds, kind, np.zeros(len(kind)), numbers), [dimension("model")], (), calls)


def flagged(rng, shape, slower):
    pairs = ((run(rng, *shape, 1), run(rng, *shape, slower)) for _ in range(TRIALS))
    return sum(bool(baseline.compare(old, new, baseline.FIGURES, 0.05).regressions) for old, new in pairs) / TRIALS


if __name__ == "__main__":
    rng = np.random.default_rng(1)
    print("groups  calls  spread   rerun  slowdown")
    for shape in [
        (1, 5, 0.02),
        (1, 20, 0.05),
        (1, 20, 0.1),
        (1, 20, 0.3),
        (1, 200, 0.3),
        (20, 20, 0.05),
        (20, 300, 0.3),
    ]:
        print("{:6} {:6} {:7.0%} {:7.1%} {:9.1%}".format(*shape, flagged(rng, shape, 1), flagged(rng, shape, 1.15)))
