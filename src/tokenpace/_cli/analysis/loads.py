"""The system speed at each load of a saved benchmark, and whether it is enough."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._core import catalog, names
from ..errors import UsageError
from . import capacity, groups
from .summary import Summary

UNITS = {"requests": "requests/s", "tokens": "system tok/s"}


class Load(NamedTuple):
    by: dict[str, str]
    """Its target, workload and load."""
    requests: float | None
    tokens: float | None


class Floor(NamedTuple):
    """The least speed that was asked for, against the best load of one target and workload."""

    target: str
    workload: str
    unit: str
    least: float
    best: float | None

    @property
    def met(self) -> bool:
        return self.best is not None and self.best >= self.least


def measure(calls: Summary) -> list[Load]:
    rows, loads = calls.rows, []
    if not all(groups.present(rows, each) for each in groups.BENCH):
        return []
    start, users = rows.time, rows.distinct(capacity.USERS)
    everything = capacity.Calls(
        start,
        start + rows.numbers[catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name],
        start + np.nan_to_num(np.fmax(*(rows.numbers[f.name] for f in (catalog.DURATION, catalog.PROVIDER_DURATION)))),
        ~(calls.failed | calls.cancelled),
        rows.numbers[names.OUTPUT_TOKENS],
    )
    for key, members in groups.split(rows, groups.BENCH).items():
        by = {each.name: value for each, value in zip(groups.BENCH, key, strict=True) if value is not None}
        if len(by) == len(key):
            (number,) = users[rows.kind[members[0]]]
            fixed = int(number) if isinstance(number, int | float) and number >= 1 else None
            loads.append(Load(by, *(capacity.system_speed(everything.take(members), fixed) or (None, None))))
    return loads


def floors(loads: Sequence[Load], least: Mapping[str, float | None]) -> list[Floor]:
    """`least` has a speed, or None, for each of `UNITS`."""
    found = []
    for field, unit in UNITS.items():
        if (floor := least[field]) is None:
            continue
        if not loads:
            raise UsageError(f"there is no {unit} to judge: that takes a log from tokenpace bench --save")
        sweeps: dict[tuple[str, str], list[float | None]] = {}
        for load in loads:
            sweeps.setdefault((load.by["target"], load.by["workload"]), []).append(getattr(load, field))
        found += [Floor(*key, unit, floor, max(filter(None, speeds), default=None)) for key, speeds in sweeps.items()]
    return found
