"""Which of several targets is best at each figure, where the calls are enough to tell."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._core.catalog import Figure
from ..analysis import intervals, percentiles
from .plan import Load, Workload
from .results import FIGURES, Result

CONFIDENCE = 0.95
LEAST_LEAD = 0.01
"""A simulated or idle server is so steady that a difference of no use to anyone would count."""
_LEAST_SHARE = 0.8
"""Of a target's calls must have the figure. Those that fail or are withheld are not a fair sample of the rest."""


class Contest(NamedTuple):
    workload: Workload
    load: Load
    figure: Figure
    leader: str
    second: str
    lead: intervals.Estimate
    """The leader's typical value, relative to the second's."""
    clear: bool
    """Whether the leader beats every other target by more than chance."""
    absent: list[str]
    """Targets that were run, but have too few calls with the figure to take part."""


def contests(done: Sequence[Result]) -> Iterator[Contest]:
    fields: dict[tuple[Workload, Load], list[Result]] = {}
    for result in done:
        if result.complete:
            fields.setdefault((result.workload, result.load), []).append(result)
    for field in fields.values():
        yield from filter(None, (_contest(field, figure) for figure in FIGURES))


def _contest(field: Sequence[Result], figure: Figure) -> Contest | None:
    samples = {}
    for result in field:
        sample = [value for value in result.sample(figure) if value > 0]
        if len(sample) >= max(intervals.FEWEST, _LEAST_SHARE * len(result.calls)):
            samples[result.target.name] = np.array(sample)
    if len(samples) < 2:
        return None
    # The leader is picked after the fact, so the risk is shared among all targets that might have led.
    risk = (1 - CONFIDENCE) / len(samples)
    higher = percentiles.more_is_better(figure)
    typical = {name: intervals.typical(sample, sample, risk).new for name, sample in samples.items()}
    leader, *others = sorted(samples, key=typical.__getitem__, reverse=higher)
    leads = [intervals.typical(samples[other], samples[leader], risk) for other in others]
    clear = all((lead.low > 0 if higher else lead.high < 0) and abs(lead.change) >= LEAST_LEAD for lead in leads)
    absent = [result.target.name for result in field if result.target.name not in samples]
    return Contest(field[0].workload, field[0].load, figure, leader, others[0], leads[0], clear, absent)
