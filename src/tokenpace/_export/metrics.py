"""Records finished calls and sessions in one meter provider's histograms and counters."""

import collections
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import MeterProvider, Observation

from .._core import catalog, names
from .._guard import guarded
from .._options import Options
from .._version import VERSION
from . import standard
from .dimensions import Dimensions, Series

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_RECENT_SPANS = 1024


class Recorder:
    def __init__(self) -> None:
        self.provider: MeterProvider | None = None
        """Until it is bound to one, it can count calls in flight but not `record`."""
        # A call that failed, or is still in flight, may name a model that does not exist. Each of those two kinds has
        # room of its own, so that it cannot crowd out the calls that worked.
        self._dimensions = Dimensions()
        self._dimensions_failed, self._dimensions_in_flight = Dimensions(self._dimensions), Dimensions(self._dimensions)
        self._recent_spans: collections.deque[int] = collections.deque(maxlen=_RECENT_SPANS)
        self._tokens, self._time, self._active = Total(names.TOKEN_TYPE), Total(names.PHASE), Total()
        self._session_time, self._session_blocked = Total(names.PHASE), Total()

    def bind(self, provider: MeterProvider) -> None:
        meter = provider.get_meter(names.SCOPE, VERSION)
        self._standard = standard.StandardMetrics(meter)
        self._histograms = {
            key: meter.create_histogram(
                figure.name, figure.unit, figure.formula, explicit_bucket_boundaries_advisory=figure.buckets
            )
            for key, figure in catalog.HISTOGRAMS.items()
        }
        self._calls = meter.create_counter(names.CALLS_COUNTER, "{call}", "Calls that have ended")
        self._retries = meter.create_counter(names.RETRIES_COUNTER, "{attempt}", "Failed attempts that were retried")
        for name, total, unit, description in (
            (names.TOKENS_COUNTER, self._tokens, "{token}", "Tokens, as the provider counts them"),
            (names.TIME_COUNTER, self._time, "s", "Time that calls spent in each phase"),
            (names.SESSION_TIME_COUNTER, self._session_time, "s", "Time that sessions spent in each phase"),
            (names.SESSION_BLOCKED_COUNTER, self._session_blocked, "s", "Time that sessions' event loops were stalled"),
        ):
            meter.create_observable_counter(name, [total.observe], unit, description)
        # Through this callback the provider keeps the recorder alive.
        meter.create_observable_up_down_counter(
            names.ACTIVE_CALLS, [lambda _: self._active.observe()], "{call}", "Calls in flight"
        )
        self.provider = provider

    @guarded
    def call_started(self, attributes: Mapping[str, Any]) -> Series | None:
        """Returns what to give to `call_ended`, or None if the call does not count as active."""
        if attributes[names.OPERATION] in names.OTHER_OPERATIONS:
            return None
        series = self._dimensions_in_flight.of_call(attributes, _labels(attributes))
        self._active.add(series, [("", 1)])
        return series

    @guarded
    def call_ended(self, series: Series) -> None:
        self._active.add(series, [("", -1)])

    def claim(self, span: trace.Span) -> None:
        """Says that this span is recorded here, so that a processor which sees it later leaves it out."""
        self._recent_spans.append(span.get_span_context().span_id)

    def record_span(self, ended: "ReadableSpan", options: Options) -> None:
        context = ended.get_span_context() or trace.INVALID_SPAN_CONTEXT
        if not (context.is_valid and context.span_id in self._recent_spans):
            self.claim(span := trace.NonRecordingSpan(context))
            self.record(ended.attributes or {}, span, options)

    @guarded
    def record(self, attributes: Mapping[str, Any], span: trace.Span, options: Options) -> None:
        """`attributes` are those of a finished call or session, and `span` gives the exemplars."""
        if self.provider is None:
            return
        exemplar = trace.set_span_in_context(span, Context())
        if names.OUTCOME in attributes:
            self._record_call(attributes, exemplar, options)
        elif names.SESSION in attributes:
            series = self._dimensions.of_session(attributes, _labels(attributes))
            self._sample(options.histograms, attributes, dict(sorted(series)), exemplar)
            self._session_time.add(series, _session_phases(attributes))
            self._session_blocked.add(series, [("", attributes.get(catalog.SESSION_BLOCKED_TIME.name, 0))])

    def after_fork(self) -> None:
        for total in self._tokens, self._time, self._session_time, self._session_blocked:
            total.lock = threading.RLock()
        self._active = Total()  # The calls in flight are the parent's.

    def _record_call(self, call: Mapping[str, Any], exemplar: Context, options: Options) -> None:
        dimensions = self._dimensions_failed if call[names.OUTCOME] == "error" else self._dimensions
        series = dimensions.of_call(call, _labels(call))
        common = dict(sorted(series))
        if call.get(names.OPERATION) in names.OTHER_OPERATIONS:
            self._sample(options.histograms & {catalog.OPERATION_DURATION.key}, call, common, exemplar)
            return
        self._sample(options.histograms, call, common, exemplar)
        self._calls.add(1, self._with(common, call, (names.OUTCOME, names.WITHHELD, names.ERROR_TYPE)), exemplar)
        for cause in call.get(names.RETRY_CAUSES, ()):
            self._retries.add(1, self._with(common, {names.ERROR_TYPE: cause}, [names.ERROR_TYPE]), exemplar)
        self._tokens.add(series, _tokens(call))
        self._time.add(series, _phases(call))
        if options.standard_metrics:
            self._standard.record(call, dimensions.of_standard(call), exemplar)

    def _sample(
        self, histograms: Iterable[str], attributes: Mapping[str, Any], common: dict[str, Any], exemplar: Context
    ) -> None:
        for key in histograms:
            figure = catalog.HISTOGRAMS[key]
            if figure.name in attributes:
                dimensions = self._with(common, attributes, figure.dimensions) if figure.dimensions else common
                self._histograms[key].record(attributes[figure.name], dimensions, exemplar)

    def _with(self, common: dict[str, Any], attributes: Mapping[str, Any], further: Iterable[str]) -> dict[str, Any]:
        dimensions = common | {name: attributes[name] for name in further if name in attributes}
        if names.ERROR_TYPE in dimensions:
            dimensions[names.ERROR_TYPE] = self._dimensions.capped(names.ERROR_TYPE, dimensions[names.ERROR_TYPE])
        return dimensions


def _labels(attributes: Mapping[str, Any]) -> dict[str, str]:
    """Every name of ours has a dot, and no label's has."""
    return {name: value for name, value in attributes.items() if "." not in name and isinstance(value, str)}


def _tokens(call: Mapping[str, Any]) -> Iterable[tuple[str, float]]:
    cached, reasoning = call.get(names.CACHED_TOKENS, 0), call.get(names.REASONING_TOKENS, 0)
    return (
        ("input", max(call.get(names.INPUT_TOKENS, 0) - cached, 0)),
        ("cached_input", cached),
        ("output", max(call.get(names.OUTPUT_TOKENS, 0) - reasoning, 0)),
        ("reasoning", reasoning),
    )


def _phases(call: Mapping[str, Any]) -> Iterable[tuple[str, float]]:
    phases = {phase: call.get(figure.name, 0) for phase, figure in catalog.PHASES.items()}
    has_token = catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name in call or catalog.TIME_TO_FIRST_TOKEN.name in call
    if not has_token and call.get(names.WAIT_OUTCOME) != "interrupted":
        # The app waited for the provider to the end. Without this, a provider that hangs would grow no phase.
        phases["first_token"] = call.get(catalog.DURATION.name, 0) - phases["overhead"] - phases["retry"]
    phases["first_token"] = max(phases["first_token"] - phases["connect"], 0)
    return phases.items()


def _session_phases(session: Mapping[str, Any]) -> Iterable[tuple[str, float]]:
    retry = session.get(catalog.SESSION_RETRY_TIME.name, 0)
    return (
        ("model", session.get(catalog.SESSION_MODEL_TIME.name, 0)),
        ("retry", retry),
        ("other", max(session.get(catalog.SESSION_OTHER_TIME.name, 0) - retry, 0)),
    )


class Total:
    """A sum that we keep ourselves and the SDK reads when it collects. Adding to it costs a tenth of an SDK counter."""

    def __init__(self, split_by: str = "") -> None:
        """`split_by` names the dimension that tells a series' parts apart, if it has several."""
        self.lock = threading.RLock()
        self._split_by = split_by
        self._sums: dict[Series, dict[str, float]] = {}

    def add(self, series: Series, parts: Iterable[tuple[str, float]]) -> None:
        with self.lock:
            sums = self._sums.setdefault(series, {})
            for part, amount in parts:
                if amount:
                    sums[part] = sums.get(part, 0) + amount

    def observe(self, _: object = None) -> list[Observation]:
        return [
            Observation(total, dict(sorted(series | {(self._split_by, part)} if part else series)))
            for series, sums in self._sums.copy().items()
            for part, total in sums.copy().items()
        ]


# A recorder lives as long as its provider and not as the runtime, since a meter keeps an instrument's first callback.
_recorders: weakref.WeakValueDictionary[int, Recorder] = weakref.WeakValueDictionary()
_creating = threading.RLock()


def recorder_for(provider: MeterProvider) -> Recorder:
    with _creating:
        if (recorder := _recorders.get(id(provider))) is None:
            recorder = Recorder()
            recorder.bind(provider)
            _recorders[id(provider)] = recorder
        return recorder


def after_fork() -> None:
    global _creating
    _creating = threading.RLock()
    for recorder in list(_recorders.values()):
        recorder.after_fork()
