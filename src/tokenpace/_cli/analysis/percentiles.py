"""The percentiles of `report` and `bench`: exact, with straight lines between neighbouring values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..._core import catalog
from ..._core.catalog import Figure

Floats = NDArray[np.float64]

POINTS = (1, 5, 10, 25, 50, 75, 90, 95, 99)


def percentiles(values: Floats | Sequence[float], points: Sequence[int] = POINTS) -> dict[int, float]:
    """Each point and its value; empty where there are no values."""
    return dict(zip(points, np.percentile(values, points).tolist(), strict=True)) if len(values) else {}


def more_is_better(figure: Figure) -> bool:
    return figure.unit in (catalog.SPEED, catalog.RATIO)


def slow_tail(figure: Figure) -> int:
    """The slow calls are in the high percentiles of a time, but in the low ones of a speed."""
    return 5 if more_is_better(figure) else 95
