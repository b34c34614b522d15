"""Requests and tokens a second of a whole system under one load, from nothing but what a saved run holds.

Dividing all tokens by the whole run would count the time in which the load builds up and drains. So only the steady
stretches count, and a call that straddles an edge counts for the part of it that lies within.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .percentiles import Floats

USERS = "tokenpace.bench.concurrency"
"""On the lines of a load with a fixed number of users. Other loads start calls whether or not earlier ones ended."""


class Calls(NamedTuple):
    """Of one target, workload and load, without warm-up. Times are seconds on any one clock."""

    start: Floats
    first_token: Floats
    """NaN where there is none."""
    end: Floats
    ok: NDArray[np.bool_]
    tokens: Floats
    """Output tokens; NaN where the server gave no count."""

    def take(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> "Calls":
        return Calls(self.start[rows], self.first_token[rows], self.end[rows], self.ok[rows], self.tokens[rows])


class SystemSpeed(NamedTuple):
    requests: float
    tokens: float | None
    """Both a second. None where some call came without counts."""


def system_speed(calls: Calls, users: int | None) -> SystemSpeed | None:
    """None where the load was steady for less than the time of one call."""
    calls = calls.take(np.argsort(calls.start))
    seconds = requests = tokens = 0.0
    for run in _runs(calls, users):
        begin, end = _steady(run, users)
        if end > begin:
            good = run.take(run.ok)
            shares = _done(good, end, bool(users)) - _done(good, begin, bool(users))
            seconds += end - begin
            requests += float(shares.sum())
            tokens += float((shares * good.tokens).sum())
    if not calls.ok.any() or not seconds or seconds < 0.99 * (calls.end - calls.start)[calls.ok].min():
        return None
    return SystemSpeed(requests / seconds, None if np.isnan(tokens) else tokens / seconds)


def _runs(calls: Calls, users: int | None) -> Iterator[Calls]:
    """Splits at each pause: a log may hold several runs, and the targets of a lone user take turns."""
    if len(calls.start) < 2:
        yield from [calls][: len(calls.start)]
        return
    idle = calls.start[1:] - np.maximum.accumulate(calls.end)[:-1]
    # Calls that arrive at random leave gaps, but hardly one in a million is twenty times the median.
    longest = 0.0 if users == 1 else 1.0 if users else max(20 * float(np.median(np.diff(calls.start))), 5.0)
    for rows in np.split(np.arange(len(calls.start)), np.flatnonzero(idle > longest) + 1):
        yield calls.take(rows)


def _steady(run: Calls, users: int | None) -> tuple[float, float]:
    last_start = float(run.start[-1])
    if not users:
        return float(run.end.min()), last_start
    if len(run.start) < users:
        return last_start, last_start
    # From when the last user has joined until the first finds no trial left.
    return float(run.start[users - 1]), float(run.end[run.end >= last_start].min())


def _done(calls: Calls, moment: float, with_wait: bool) -> Floats:
    """The share of each call that was done by then.

    With a fixed number of users the wait for the first token counts as work, which makes the sum the same wherever in
    their calls an edge falls. At a fixed rate the queue can grow, and waiting in it must not pass for work done.
    """
    begin = calls.start if with_wait else np.fmax(calls.start, calls.first_token)
    return np.clip((moment - begin) / np.maximum(calls.end - begin, 1e-9), 0, 1)
