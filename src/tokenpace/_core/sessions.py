"""Adds the calls of one session up into the session's figures."""

from . import catalog, names
from .arrival import TOLERANCE, trusted
from .figures import Attributes
from .timeline import Attempt


class SessionTally:
    def __init__(self, start: float) -> None:
        self._start = start
        self.open_calls = self._calls = 0
        self._streams = False
        self._first_read: float | None = None
        self._waits, self._waited = 0, 0.0
        self._tokens, self._duration = 0, 0.0
        self._intervals: list[tuple[float, float]] = []
        self._model_time = self._doubt = 0.0

    def open(self) -> None:
        self.open_calls += 1

    def close(self, attempt: Attempt, call: Attributes) -> None:
        """`attempt` is the call's last, and `call` its attributes."""
        self._calls += 1
        self._streams |= call[names.STREAM]
        if (read := attempt.first_token_read) is not None:
            self._first_read = read if self._first_read is None else min(read, self._first_read)
        if catalog.TIME_TO_FIRST_TOKEN.name in call:
            self._waits += 1
            self._waited += call[catalog.TIME_TO_FIRST_TOKEN.name]
        if catalog.THROUGHPUT.name in call:
            self._tokens += call[names.OUTPUT_TOKENS]
            self._duration += call[catalog.PROVIDER_DURATION.name]

        end = attempt.end if attempt.outcome == "ok" else None
        self._intervals.append((attempt.dispatch, end.latest if end else attempt.closed))
        if end and catalog.PROVIDER_DURATION.name not in call:
            self._doubt += end.doubt + attempt.dispatch_doubt
        elif not end and attempt.last_waited is not None and attempt.closed - attempt.last_waited > TOLERANCE:
            self._doubt += attempt.closed - attempt.last_waited  # The provider may have been done long before.
        self.open_calls -= 1
        if not self.open_calls:
            # No later call can overlap these, so a long session keeps no list.
            self._model_time += sum(end - start for start, end in _merged(self._intervals))
            self._intervals.clear()
        elif self._calls % 1000 == 0:  # Nor does one whose calls always overlap.
            self._intervals = _merged(self._intervals)

    def describe(self, ended: float) -> Attributes:
        duration = ended - self._start
        found: Attributes = {catalog.SESSION_DURATION.name: duration, names.SESSION_CALLS: self._calls}
        if self._first_read is not None:
            found[catalog.SESSION_TIME_TO_FIRST_TOKEN.name] = self._first_read - self._start
        elif self._streams:
            found[catalog.SESSION_UNANSWERED_WAIT.name] = duration
        other_time = max(duration - self._model_time, 0.0)
        if trusted(self._model_time, self._doubt):
            found[catalog.SESSION_MODEL_TIME.name] = self._model_time
        if trusted(other_time + self._doubt, self._doubt):
            found[catalog.SESSION_OTHER_TIME.name] = other_time
        if self._waits:
            found[catalog.SESSION_MEAN_TIME_TO_FIRST_TOKEN.name] = self._waited / self._waits
        if self._duration:
            found[catalog.SESSION_THROUGHPUT.name] = self._tokens / self._duration
        return found


def _merged(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    merged: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            start, earlier_end = merged.pop()
            end = max(end, earlier_end)
        merged.append((start, max(start, end)))
    return merged
