"""Records finished calls and sessions in one meter provider's histograms and counters."""

from collections.abc import Collection, Mapping
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, MeterProvider

from .._core import catalog, names
from .._guard import guarded
from .._version import VERSION
from .dimensions import Dimensions
from .totals import totals_of


class Recorder:
    def __init__(self, provider: MeterProvider) -> None:
        self.provider = provider
        self._meter = meter = provider.get_meter(names.SCOPE, VERSION)
        # Calls in flight have no `served_by` yet, so their combinations must not use up those of finished calls.
        self._dimensions, self._dimensions_in_flight = Dimensions(), Dimensions()
        self._histograms: dict[str, Histogram] = {}
        self._calls = meter.create_counter(names.CALLS_COUNTER, "{call}", "Calls that have ended")
        self._tokens, self._time, self._active = totals_of(meter)

    @guarded
    def call_started(self, attributes: Mapping[str, Any], labels: Mapping[str, str]) -> Mapping[str, str]:
        """Returns what to give to `call_ended`."""
        dimensions = self._dimensions_in_flight.of_call(attributes, labels)
        self._active.add(1, dimensions)
        return dimensions

    @guarded
    def call_ended(self, dimensions: Mapping[str, str]) -> None:
        self._active.add(-1, dimensions)

    @guarded
    def record(
        self, attributes: Mapping[str, Any], labels: Mapping[str, str], histograms: Collection[str], exemplar: Context
    ) -> None:
        is_call = names.OUTCOME in attributes
        common = (self._dimensions.of_call if is_call else self._dimensions.of_session)(attributes, labels)
        for key in histograms:
            figure = catalog.HISTOGRAMS[key]
            if figure.name in attributes:
                dimensions = common | {name: attributes[name] for name in figure.dimensions}
                self._histogram(figure).record(attributes[figure.name], dimensions, exemplar)
        if is_call:
            self._count(attributes, common, exemplar)

    def _histogram(self, figure: catalog.Figure) -> Histogram:
        if figure.name not in self._histograms:
            self._histograms[figure.name] = self._meter.create_histogram(
                figure.name, figure.unit, figure.formula, explicit_bucket_boundaries_advisory=figure.buckets
            )
        return self._histograms[figure.name]

    def _count(self, call: Mapping[str, Any], common: dict[str, str], exemplar: Context) -> None:
        ending = {name: call[name] for name in (names.OUTCOME, names.WITHHELD) if name in call}
        if names.ERROR_TYPE in call:
            ending[names.ERROR_TYPE] = self._dimensions.capped(names.ERROR_TYPE, call[names.ERROR_TYPE])
        self._calls.add(1, common | ending, exemplar)

        cached, reasoning = call.get(names.CACHED_TOKENS, 0), call.get(names.REASONING_TOKENS, 0)
        tokens = {
            "input": call.get(names.INPUT_TOKENS, 0) - cached,
            "cached_input": cached,
            "output": call.get(names.OUTPUT_TOKENS, 0) - reasoning,
            "reasoning": reasoning,
        }
        for kind, count in tokens.items():
            if count > 0:
                self._tokens.add(count, common | {names.TOKEN_TYPE: kind})
        for phase, figure in catalog.PHASES.items():
            if seconds := call.get(figure.name):
                self._time.add(seconds, common | {names.PHASE: phase})


_recorders: dict[int, Recorder] = {}
offered: MeterProvider | None = None
"""The provider that the app last gave to a `SpeedProcessor`."""


def recorder_for(provider: MeterProvider) -> Recorder:
    return _recorders.get(id(provider)) or _recorders.setdefault(id(provider), Recorder(provider))


def providers() -> list[MeterProvider]:
    return [recorder.provider for recorder in list(_recorders.values())]


def offer(provider: MeterProvider | None) -> None:
    global offered
    offered = provider


def forget_recorders() -> None:
    _recorders.clear()
