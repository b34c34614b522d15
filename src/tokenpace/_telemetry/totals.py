"""Sums that we keep ourselves and the SDK reads when it collects. Adding to one costs a tenth of an SDK counter."""

import threading
import weakref
from collections.abc import Mapping

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from .._core import names
from .._guard import after_fork

_lock = threading.RLock()


class Total:
    def __init__(self) -> None:
        self._sums: dict[frozenset[tuple[str, str]], float] = {}

    def add(self, amount: float, dimensions: Mapping[str, str]) -> None:
        key = frozenset(dimensions.items())
        with _lock:
            self._sums[key] = self._sums.get(key, 0) + amount

    def observe(self, options: CallbackOptions) -> list[Observation]:
        return [Observation(total, dict(sorted(key))) for key, total in self._sums.copy().items()]


# Kept when switched off: a meter never forgets an instrument's first callback.
_totals: weakref.WeakKeyDictionary[Meter, tuple[Total, Total, Total]] = weakref.WeakKeyDictionary()


def totals_of(meter: Meter) -> tuple[Total, Total, Total]:
    """Tokens, time and active calls."""
    with _lock:
        if meter not in _totals:
            tokens, time, active = _totals[meter] = Total(), Total(), Total()
            counter = meter.create_observable_counter
            counter(names.TOKENS_COUNTER, [tokens.observe], "{token}", "Tokens, as the provider counts them")
            counter(names.TIME_COUNTER, [time.observe], "s", "Time that calls spent in each phase")
            meter.create_observable_up_down_counter(names.ACTIVE_CALLS, [active.observe], "{call}", "Calls in flight")
        return _totals[meter]


@after_fork
def _unlock() -> None:
    global _lock
    _lock = threading.RLock()
