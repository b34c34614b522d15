"""The system speed at each load of a saved benchmark, and whether it is enough."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import UsageError
from . import capacity
from .columns import column
from .dimensions import BENCH
from .rows import Rows

UNITS = {"requests": "requests/s", "tokens": "system tok/s"}


class LoadSpeed(NamedTuple):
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


def system_speed(calls: Rows, users: int | None) -> capacity.SystemSpeed | None:
    """Of one load. `users` is their number, where the load keeps it fixed."""
    found = calls.arrays(
        {
            "start": "start",
            "first_token": "start + perceived_time_to_first_token",
            "end": "start + coalesce(greatest(duration, provider_duration), 0)",
            "ok": "outcome = 'ok'",
            "tokens": "usage_output_tokens",
        }
    )
    return capacity.system_speed(capacity.Calls(ok=found.pop("ok") == 1, **found), users)


def measure(calls: Rows) -> list[LoadSpeed]:
    trials = calls.where(" AND ".join(f"{column(each.key)} IS NOT NULL" for each in BENCH))
    loads = []
    for key, (users,) in trials.grouped(BENCH, "max(TRY_CAST(bench_concurrency AS INTEGER))").items():
        speed = system_speed(trials.within(BENCH, key), users if users and users > 0 else None)
        by = {each.name: str(value) for each, value in zip(BENCH, key, strict=True)}
        loads.append(LoadSpeed(by, *(speed or (None, None))))
    return loads


def floors(loads: Sequence[LoadSpeed], least: Mapping[str, float]) -> list[Floor]:
    """`least` has a speed for some keys of `UNITS`."""
    found = []
    for field, floor in least.items():
        unit = UNITS[field]
        if not loads:
            raise UsageError(f"there is no {unit} to judge: that takes a log from tokenpace bench --save")
        sweeps: dict[tuple[str, str], list[float | None]] = {}
        for load in loads:
            sweeps.setdefault((load.by["target"], load.by["workload"]), []).append(getattr(load, field))
        found += [Floor(*key, unit, floor, max(filter(None, speeds), default=None)) for key, speeds in sweeps.items()]
    return found
