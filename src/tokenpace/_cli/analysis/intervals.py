"""Confidence intervals for how a sample differs from an older one. `risk` is the chance of erring on each side."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from .percentiles import Floats, percentiles

FEWEST = 3
_TRIM = 0.2


class Estimate(NamedTuple):
    old: float
    new: float
    change: float
    low: float
    high: float


def typical(old: Floats, new: Floats, risk: float) -> Estimate:
    """The relative change of the 20% trimmed geometric mean, by Yuen's method on logarithms.

    Latencies have long tails. A plain mean would follow one stall; a median needs more calls to be sure, and jumps
    where traffic is a mix of two kinds.
    """
    (old_mean, old_variance, old_kept), (new_mean, new_variance, new_kept) = _trimmed(old), _trimmed(new)
    # A small sample of a skewed figure often looks steadier than it is, so the pooled spread is a floor.
    pooled = (old_variance * old_kept**2 + new_variance * new_kept**2) / (old_kept * new_kept)
    variance, margin = max(old_variance + new_variance, pooled), 0.0
    if variance > 1e-30:
        # Welch's degrees of freedom are too generous this far out in the tail, so the smaller sample's are used.
        margin = student(risk, min(old_kept, new_kept, 1000) - 1) * math.sqrt(variance)
    shift = new_mean - old_mean
    change, low, high = (math.expm1(min(bound, 100)) for bound in (shift, shift - margin, shift + margin))
    return Estimate(math.exp(old_mean), math.exp(new_mean), change, low, high)


def _trimmed(values: Floats) -> tuple[float, float, int]:
    """The trimmed mean of the logarithms, the variance of that mean, and how many values it kept."""
    logs = np.sort(np.log(values))
    cut = int(_TRIM * len(logs))
    kept = logs[cut : len(logs) - cut]
    winsorised = np.clip(logs, kept[0], kept[-1])
    return float(kept.mean()), float(winsorised.var()) * len(logs) / (len(kept) * (len(kept) - 1)), len(kept)


def percentile(old: Floats, new: Floats, percent: int, risk: float) -> Estimate | None:
    """The relative change of a percentile, from order statistics. None where a sample has too few values beyond it."""
    before, after = (_bracket(values, percent, risk / 2) for values in (old, new))
    if before is None or after is None:
        return None
    return Estimate(before[1], after[1], after[1] / before[1] - 1, after[0] / before[2] - 1, after[2] / before[0] - 1)


def _bracket(values: Floats, percent: int, risk: float) -> tuple[float, float, float] | None:
    count, share = len(values), percent / 100
    reach = NormalDist().inv_cdf(1 - risk) * math.sqrt(count * share * (1 - share)) + 1
    first, last = math.floor(count * share - reach), math.ceil(count * share + reach)
    if first < 1 or last > count:
        return None
    ordered = np.sort(values)
    return float(ordered[first - 1]), percentiles(ordered, [percent])[percent], float(ordered[last - 1])


def proportion(old: tuple[int, int], new: tuple[int, int], risk: float) -> Estimate:
    """The difference between two shares, each given as (part, whole), by Agresti and Caffo's method."""
    z = NormalDist().inv_cdf(1 - risk)
    # Their one extra success and failure suit a 95% interval; a wider one needs more.
    extra = z * z / 4
    padded = [((part + extra) / (whole + 2 * extra), whole + 2 * extra) for part, whole in (old, new)]
    centre = padded[1][0] - padded[0][0]
    margin = z * math.sqrt(sum(share * (1 - share) / whole for share, whole in padded))
    before, after = old[0] / old[1], new[0] / new[1]
    change = after - before
    return Estimate(before, after, change, max(min(centre - margin, change), -1), min(max(centre + margin, change), 1))


@cache
def student(risk: float, freedom: int) -> float:
    """The value that Student's t exceeds with the chance `risk`. Written out to spare users the size of SciPy."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _within(angle, freedom) < 1 - 2 * risk else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _within(angle: float, freedom: int) -> float:
    """The chance that |t| is under sqrt(freedom) * tan(angle): a finite series for whole degrees of freedom."""
    odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return (angle + series) * 2 / math.pi if odd else series
