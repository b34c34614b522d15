"""Chooses where spans and metrics go: the provider passed in, else the app's global one, else the private pipeline.

The choice is made at each call, as the app may set its global providers at any time. A provider may be any vendor's,
so it is known by its identity alone: Logfire's, for one, cannot be hashed.

The private pipeline is set up at the first call that needs it, on the worker thread, as importing an exporter takes
a tenth of a second. `instrument` must not do that either: an exporter imports urllib3, whose TLS then breaks for the
whole app if gevent patches later. What ends meanwhile waits its turn on the worker thread.

The imports can set off a full garbage collection, during which nothing can be dated. So they let the first token come.
"""

import contextlib
import math
import sys
import threading
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics as otel_metrics
from opentelemetry import trace

from .._clock import now
from .._core import names
from .._guard import guarded
from .._options import Options
from .._version import VERSION
from . import imports, metrics
from .pipeline import Pipeline, exporter_names, otlp_setting
from .standard import LANGFUSE, LOGFIRE
from .worker import Job, Worker

SET_UP_TIMEOUT = 5.0
"""An import can hang for good, as when an exception from a signal handler has left Python's import lock held."""
_LONGEST_DELAY, _POLL = 3.0, 0.02  # A first call that hangs must still show as in flight.


class Destinations:
    def __init__(self, pipeline: Pipeline, worker: Worker, awaits_token: Callable[[], bool]) -> None:
        self._pipeline, self._worker, self._awaits_token = pipeline, worker, awaits_token
        self._is_due, self._waits_until = False, math.inf
        self._tracers: dict[int, tuple[Any, trace.Tracer]] = {}
        self._recorders: dict[int, metrics.Recorder] = {}
        self._private_tracer: trace.Tracer | None = None
        self._private_recorder: metrics.Recorder | None = None
        self._wanted: dict[str, bool] = {}
        self._setting_up: dict[int, threading.Event] = {}
        self._importer: int | None = None
        self._lock = threading.RLock()
        self._endpoint = ""
        self.offered: Any = None
        """The meter provider of the SpeedProcessor that last saw one of our spans start."""

    @guarded
    def prepare(self, options: Options) -> None:
        """Does `instrument`'s share of the private pipeline's set-up, if that looks like being needed."""
        self._wanted.clear()
        for signal, own in ("traces", _own_tracer_provider(options)), ("metrics", self._own_meter_provider(options)):
            if own is None and _wants_pipeline(options, signal):
                self._pipeline.prepare(signal)

    @guarded
    def tracer(self, options: Options) -> trace.Tracer | None:
        if (provider := _own_tracer_provider(options)) is not None:
            return self._tracer_for(provider)
        return self._private_tracer if self._uses_pipeline(options, "traces") else None

    @guarded
    def recorder(self, options: Options) -> metrics.Recorder | None:
        if (provider := self._own_meter_provider(options)) is not None:
            return self.recorder_for(provider)
        return self._private_recorder if self._uses_pipeline(options, "metrics") else None

    def when_ready(self, destination: object, job: Job) -> None:
        """Does `job` now, unless the tracer or recorder that it is for is still being set up."""
        if id(destination) in self._setting_up:
            self.hurry()
            self._worker.put(job)
        else:
            job()

    def hurry(self) -> None:
        """The set-up is to wait no longer for a first token."""
        self._is_due = True

    def after_fork(self) -> None:
        """In the child, where a set-up that was under way will never end."""
        self._setting_up.clear()
        if self._importer is not None:
            imports.undo_those_of(self._importer)

    def recorder_for(self, provider: Any) -> metrics.Recorder:
        if id(provider) not in self._recorders:
            self._recorders[id(provider)] = metrics.recorder_for(provider)
        return self._recorders[id(provider)]

    def in_use(self) -> list[Any]:
        tracers, recorders = list(self._tracers.values()), list(self._recorders.values())
        return [provider for provider, _ in tracers] + [each.provider for each in recorders] + self._pipeline.in_use()

    def vendors(self) -> list[str]:
        """Those with names of their own that spans may reach, through their SDK or their OTLP endpoint."""
        return [name for name in (LANGFUSE, LOGFIRE) if name in sys.modules or name in self._endpoint]

    def _tracer_for(self, provider: Any) -> trace.Tracer:
        if id(provider) not in self._tracers:
            self._tracers[id(provider)] = provider, self._new_tracer(provider)
        return self._tracers[id(provider)][1]

    def _new_tracer(self, provider: trace.TracerProvider) -> trace.Tracer:
        endpoint = otlp_setting("traces", "ENDPOINT")
        self._endpoint = LANGFUSE if "/api/public/otel" in endpoint else endpoint  # Its path, on any host.
        return provider.get_tracer(names.SCOPE, VERSION)

    def _own_meter_provider(self, options: Options) -> Any:
        provider = (
            options.meter_provider
            or self.offered
            or _attached_meter_provider(_own_tracer_provider(options))
            or otel_metrics.get_meter_provider()
        )
        return None if type(provider).__name__ == "_ProxyMeterProvider" else provider

    def _uses_pipeline(self, options: Options, signal: str) -> bool:
        if signal not in self._wanted:
            with self._lock:
                wanted = _wants_pipeline(options, signal)
                if wanted:
                    (self._start_traces if signal == "traces" else self._start_metrics)()
                self._wanted[signal] = wanted
        return self._wanted[signal]

    def _start_traces(self) -> None:
        if self._private_tracer is None and (provider := self._pipeline.tracer_provider()):
            self._private_tracer = self._new_tracer(provider)
            self._set_up(self._private_tracer, lambda: self._pipeline.provider("traces"))

    def _start_metrics(self) -> None:
        def bind() -> None:
            if provider := self._pipeline.provider("metrics"):
                recorder.bind(provider)

        if self._private_recorder is None:
            self._private_recorder = recorder = metrics.Recorder()
            self._set_up(recorder, bind)

    def _set_up(self, destination: object, job: Job) -> None:
        def run() -> None:
            try:
                self._wait_for_first_token()
                self._importer = threading.get_ident()
                job()
            finally:
                self._importer = None
                self._setting_up.pop(id(destination), None)
                done.set()

        done = self._setting_up[id(destination)] = threading.Event()
        self._worker.put(run)
        # Some exporters cannot be imported once thread pools have shut down, which they do before `atexit` runs.
        with contextlib.suppress(AttributeError, RuntimeError):
            threading._register_atexit(self._wait_for_set_up)  # type: ignore[attr-defined]

    def _wait_for_first_token(self) -> None:
        """It sleeps before it looks, as the call that started the set-up may not be listed as open yet."""
        deadline, timer = now() + _LONGEST_DELAY, threading.Event()
        while not self._is_due:
            timer.wait(_POLL)  # Never set. An app's tests may have replaced `time.sleep`.
            if now() > deadline or not self._awaits_token():
                self.hurry()

    def _wait_for_set_up(self) -> None:
        self.hurry()
        self._waits_until = min(self._waits_until, now() + SET_UP_TIMEOUT)
        for done in list(self._setting_up.values()):
            done.wait(self._waits_until - now())


def _own_tracer_provider(options: Options) -> Any:
    provider = options.tracer_provider or trace.get_tracer_provider()
    return None if type(provider) is trace.ProxyTracerProvider else provider


def _attached_meter_provider(tracer_provider: Any) -> Any:
    """A SpeedProcessor is shown no span that the sampler drops, so where the SDK allows it is looked for."""
    processors = getattr(getattr(tracer_provider, "_active_span_processor", None), "_span_processors", ())
    return next(filter(None, (getattr(each, "_tokenpace_meter_provider", None) for each in processors)), None)


def _wants_pipeline(options: Options, signal: str) -> bool:
    """Someone who asks for calls on this machine, and names no other place, wants no warning about a collector."""
    local = options.console or options.log_file or options.run_log or options.on_call
    chosen = exporter_names(signal)
    return "none" not in chosen and bool(not local or chosen or otlp_setting(signal, "ENDPOINT"))
