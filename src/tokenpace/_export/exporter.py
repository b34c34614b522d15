"""Takes calls and sessions out: as a span, as metrics, as a console row, as a line in the log and to `on_call`."""

import functools
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context

from .._clock import now
from .._core import names
from .._core.figures import Attributes, SpanEvent
from .._guard import guarded, warn_once
from .._options import Options
from . import calllog, others, outlets, rows, standard
from .destinations import SET_UP_TIMEOUT, Destinations
from .flusher import Flusher
from .pipeline import Pipeline
from .worker import Job, Worker

EXIT_TIMEOUT = 2.5


class Exporter:
    def __init__(
        self,
        options: Options,
        pipeline: Pipeline,
        deferred: Worker,
        on_first_use: Callable[[], None],
        collecting: Callable[[], bool],
        awaits_token: Callable[[], bool],
    ):
        """`deferred` may hold calls that have ended and are not yet published."""
        self.options, self.pipeline = options, pipeline
        self.destinations = Destinations(pipeline, deferred, awaits_token)
        self._deferred, self._on_first_use, self._collecting = deferred, on_first_use, collecting
        self._callbacks = Worker("tokenpace-on-call")
        self._console, self._log = outlets.ConsoleOutlet(), outlets.LogOutlet()
        self._flusher: Flusher | None = None
        self._starting = threading.RLock()
        self.unsent = False
        """Whether anything has ended since the last flush."""
        self._waited_in_vain = float("-inf")

    def configure(self, options: Options) -> None:
        self.options = options
        self.destinations.prepare(options)

    def start(
        self,
        name: str,
        known: Mapping[str, Any],
        labels: Mapping[str, str],
        at: float,
        *,
        call: bool,
        parent: Context | None = None,
    ) -> "Recording":
        if self._flusher is None:
            self._start_threads()
        return Recording(self, name, known, labels, at, call, parent)

    def outside_collection(self, publish: Job) -> None:
        """Runs `publish` now or, inside the garbage collector, whose thread may hold any lock, on the worker."""
        if self._collecting():
            self._deferred.put(publish)
        else:
            publish()

    @guarded
    def write(self, ended: "Ended", options: Options) -> None:
        """To the console, the log and `on_call`, as far as they are asked for."""
        if options.console and sys.stderr:
            self._console.put(sys.stderr, rows.row(ended.attributes, ended.started))
        if options.log_file:
            self._log.put(options.log_file, ended.as_dict())
        if options.run_log:  # A temporary file. It is written at once, so that `run` has the calls before a crash.
            outlets.append(options.run_log, {**ended.as_dict(), names.LOGGED_TO: options.log_file})
        if options.on_call:
            self._call_back(options.on_call, ended.as_dict())

    def _call_back(self, on_call: Callable[[dict[str, Any]], object], entry: dict[str, Any]) -> None:
        if self._callbacks.backlog >= outlets.MOST_WAITING:
            warn_once("on_call backlog", f"on_call is {outlets.MOST_WAITING:,} calls behind, so it misses some.")
            return
        with self._starting:
            self._callbacks.start()
        self._callbacks.put(functools.partial(_call_back, on_call, entry))

    def flush(self, timeout: float) -> bool:
        if not (flusher := self._flusher):
            return True
        deadline, failures = now() + timeout, self.pipeline.failures
        self.destinations.hurry()
        if not flusher.run([self._deferred.drain], timeout):
            return False
        self.unsent = False
        patience = int(max(timeout, 30) * 1000)  # The flusher keeps the time. Some SDKs complain when theirs is up.
        flushes = [getattr(provider, "force_flush", None) for provider in self.destinations.in_use()]
        jobs = [functools.partial(flush, patience) for flush in flushes if flush]
        is_sent = flusher.run([*jobs, self._callbacks.drain], deadline - now()) and self.pipeline.failures == failures
        return all([is_sent, self._log.wait(deadline), self._console.wait(deadline)])

    @guarded
    def flush_before_exit(self) -> None:
        """For a process that is about to be frozen, or to end without running its exit handlers."""
        if (self.unsent or self._deferred.backlog) and not self.flush(EXIT_TIMEOUT):
            self._waited_in_vain = now()

    def close(self) -> None:
        """Sends what the private pipeline still holds. The app's own providers are the app's to shut down."""
        self.destinations.hurry()
        self._deferred.drain(SET_UP_TIMEOUT)
        flusher = self._flusher or Flusher()
        timeout = EXIT_TIMEOUT / 10 if now() - self._waited_in_vain < EXIT_TIMEOUT else EXIT_TIMEOUT
        deadline = now() + timeout
        self.pipeline.close(flusher, timeout)
        deadline = max(deadline, now() + EXIT_TIMEOUT / 10)  # A collector that is down must not cost the log too.
        self._log.close(deadline)
        self._console.close(deadline)
        if self.options.on_call and not flusher.run([self._callbacks.drain], max(deadline - now(), 0.1)):
            warn_once("on_call backlog", "on_call was still at work when its time was up, so it may miss some calls.")
        self._callbacks.stop()
        flusher.stop()

    def _start_threads(self) -> None:
        with self._starting:
            if self._flusher is None:
                self._on_first_use()
                self._flusher = Flusher()
                self._flusher.start()  # Now, because Python starts no thread once it is exiting.


def _call_back(on_call: Callable[[dict[str, Any]], object], entry: dict[str, Any]) -> None:
    try:
        on_call(entry)
    except (Exception, SystemExit) as error:
        warn_once("on_call", "on_call raised an exception. It is still given later calls.", error)


class _UnexportedSpan(trace.NonRecordingSpan):
    """Stands in where no tracer makes spans. OpenTelemetry sees its parent, and only the log sees its ids."""

    def __init__(self, parent: trace.Span, trace_id: int, span_id: int) -> None:
        super().__init__(parent.get_span_context())
        self.ids = trace_id, span_id


def _ids(span: trace.Span) -> tuple[int, int]:
    if isinstance(span, _UnexportedSpan):
        return span.ids
    context = span.get_span_context()
    return context.trace_id, context.span_id


class Recording:
    """One call or session. Each way out is guarded by itself, so that a span processor which raises costs no metrics.

    Times are those of `_clock.now`. The wall clock is read once, so setting or freezing it changes no duration.
    """

    def __init__(
        self,
        exporter: Exporter,
        name: str,
        known: Mapping[str, Any],
        labels: Mapping[str, str],
        at: float,
        call: bool,
        parent: Context | None,
    ) -> None:
        self._exporter, self._options, self._call = exporter, exporter.options, call
        # A relay of `run --proxy` exports such a call. Here it is measured only for the app's sessions and `on_call`.
        is_relayed = f"{known.get(names.HOST)}:{known.get(names.PORT)}" in self._options.run_relays
        if is_relayed:
            self._options = self._options._replace(log_file=None, run_log=None)
        self._attributes = {**labels, **known}
        self._epoch = time.time_ns() - int(now() * 1e9)
        self._started = self._nanoseconds(at)
        self._counted_elsewhere = call and others.inside_foreign_call()

        outer = trace.get_current_span(parent)
        trace_id, self._parent_id = _ids(outer)
        self._tracer = None if is_relayed else exporter.destinations.tracer(self._options)
        span = self._start_span(name, parent)
        if span is None or span.get_span_context().span_id in (0, outer.get_span_context().span_id):
            bits = exporter.pipeline.random.getrandbits
            span = _UnexportedSpan(outer, trace_id or bits(128), bits(64))
        self.span: trace.Span = span

        # After the span has started, which is how an attached SpeedProcessor makes itself known.
        self._recorder = None if is_relayed else exporter.destinations.recorder(self._options)
        self._active = self._recorder.call_started(self._attributes) if call and self._recorder else None

    @property
    def span_id(self) -> str:
        """As the log has it. There is one even where there is no tracer."""
        return f"{_ids(self.span)[1]:016x}"

    def end(
        self, at: float, found: Attributes, events: Iterable[SpanEvent] = (), *, usage_hidden: bool = False
    ) -> "Ended":
        """`usage_hidden`: no other instrumentor can have seen the token counts."""
        options, destinations = self._options, self._exporter.destinations
        if usage_hidden or not self._counted_elsewhere:
            found = found | standard.usage(found)
        if not self._counted_elsewhere:
            found = found | standard.first_chunk(found, self._started, destinations.vendors())
        elif options.standard_metrics and others.record_standard_metrics():
            options = options._replace(standard_metrics=False)
        self._attributes.update(found)
        if recorder := self._recorder:
            recorder.claim(self.span)
            destinations.when_ready(recorder, lambda: recorder.record(self._attributes, self.span, options))
        self._leave_active_calls()
        destinations.when_ready(self._tracer, lambda: self._end_span(at, found, events))
        self._exporter.unsent = True
        ended = Ended(self._attributes, self._started, *_ids(self.span), self._parent_id)
        self._exporter.write(ended, options)
        return ended

    def discard(self) -> None:
        """A span that never ends is never exported."""
        self._leave_active_calls()

    def _leave_active_calls(self) -> None:
        if self._recorder and self._active is not None:
            self._recorder.call_ended(self._active)

    def _nanoseconds(self, at: float) -> int:
        return self._epoch + int(at * 1e9)

    @guarded
    def _start_span(self, name: str, parent: Context | None) -> trace.Span | None:
        if self._tracer is None:
            return None
        kind = trace.SpanKind.CLIENT if self._call else trace.SpanKind.INTERNAL
        # A copy, as some vendors' tracers add to the attributes that they are given.
        attributes = self._attributes | ({} if self._call else {standard.WORKFLOW: name})
        return self._tracer.start_span(name, parent, kind, attributes, start_time=self._started)

    @guarded
    def _end_span(self, at: float, found: Attributes, events: Iterable[SpanEvent]) -> None:
        span = self.span
        if span.is_recording():
            span.set_attributes(found)
            for event in events:
                span.add_event(event.name, event.attributes, self._nanoseconds(event.at))
            if names.ERROR_TYPE in found:
                span.set_status(trace.StatusCode.ERROR)
            span.end(self._nanoseconds(at))


class Ended(NamedTuple):
    """What is left of a call or a session once its span has ended."""

    attributes: Mapping[str, Any]
    started_ns: int
    trace_id: int
    span_id: int
    parent_id: int

    @property
    def started(self) -> datetime:
        return datetime.fromtimestamp(self.started_ns / 1e9, timezone.utc)

    def as_dict(self) -> dict[str, Any]:
        """A new dict, equal to what a reader of the log gets from its line."""
        found = {name: list(value) if isinstance(value, tuple) else value for name, value in self.attributes.items()}
        found |= {names.TRACE_ID: f"{self.trace_id:032x}", names.SPAN_ID: f"{self.span_id:016x}"}
        if self.parent_id:
            found[names.PARENT_SPAN_ID] = f"{self.parent_id:016x}"
        return calllog.entry(found, self.started)
