"""The private pipeline, for apps with no OpenTelemetry set-up of their own. It follows the `OTEL_*` variables.

`provider` is slow, as it imports the exporters and starts their threads. `tracer_provider` is quick after `prepare`.
The SDK is imported only where it is used. An app may need none of it, and its metrics bring in `ssl`, which gevent
wants to patch first.
"""

import contextlib
import functools
import importlib.metadata
import logging
import math
import os
import pkgutil
import random
import threading
import uuid
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from .._guard import warn_once
from .flusher import Flusher

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.id_generator import IdGenerator

_INSTANCE = "service.instance.id"
_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_OTLP_ADDRESSES = {"otlp_proto_http": "localhost:4318", "otlp_proto_grpc": "localhost:4317"}
_RESULTS = {
    "traces": "opentelemetry.sdk.trace.export:SpanExportResult",
    "metrics": "opentelemetry.sdk.metrics.export:MetricExportResult",
}
_SPAN_DELAY_MS = 1000  # The SDK's five seconds feel broken to someone watching rows come in.


class Pipeline:
    def __init__(self) -> None:
        self.failures = 0
        self._forked = False
        self._lock = threading.RLock()
        self._detected: Resource | None = None
        self._tracer_provider: TracerProvider | None = None
        self._providers: dict[str, Any] = {}
        self._addresses: list[str] = []
        self._given_up = False

    @functools.cached_property
    def random(self) -> random.Random:
        """For ids. It is not the module's generator, which the app may have seeded.

        It is made at first use, as all the instances that start from one snapshot would otherwise share its state.
        """
        return random.Random()

    @functools.cached_property
    def _instance(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def for_child(self) -> "Pipeline":
        child = Pipeline()
        child._forked, child._detected = True, self._detected
        return child

    def prepare(self, signal: str) -> None:
        with contextlib.suppress(ValueError):  # A bad variable, which is reported if the pipeline proves to be needed.
            self._detect()
            importlib.import_module("opentelemetry.sdk.trace")
        if signal == "metrics" and "prometheus" in exporter_names(signal):
            self.provider(signal)  # Prometheus must find the port open before the first call.

    def tracer_provider(self) -> "TracerProvider | None":
        """Its spans can start at once, but are exported only if they end after `provider("traces")` has returned."""
        if self._tracer_provider is None:
            try:
                from opentelemetry.sdk.trace import TracerProvider

                self._tracer_provider = TracerProvider(
                    resource=self._resource(), shutdown_on_exit=False, id_generator=self._id_generator()
                )
            except ValueError as error:  # A limit on spans that is no number.
                _cannot_follow("traces", error)
        return self._tracer_provider

    def provider(self, signal: str) -> Any:
        """For "traces" or "metrics". None if that signal is switched off or cannot be set up."""
        with self._lock:
            if signal not in self._providers:
                self._providers[signal] = None
                try:
                    if "none" not in (chosen := exporter_names(signal)):
                        exporters = [self._exporter(signal, name) for name in chosen or ["otlp"]]
                        build = self._traces if signal == "traces" else self._metrics
                        self._providers[signal] = build(exporters)
                except Exception as error:
                    _cannot_follow(signal, error)
            return self._providers[signal]

    def in_use(self) -> list[Any]:
        return [provider for provider in list(self._providers.values()) if provider]

    def close(self, flusher: Flusher, timeout: float) -> None:
        jobs = [provider.shutdown for provider in self.in_use()]
        self._providers = dict.fromkeys(self._providers)
        if jobs and not flusher.run(jobs, timeout):
            self._given_up = True
            self._warn(" or ".join(dict.fromkeys(self._addresses)), "no answer")

    def _traces(self, exporters: list[Any]) -> "TracerProvider | None":
        if (provider := self.tracer_provider()) is None:
            return None
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor

        delay = None if os.environ.get("OTEL_BSP_SCHEDULE_DELAY") else _SPAN_DELAY_MS
        for exporter in exporters:
            try:
                provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=delay))
            except RuntimeError:  # Python is exiting, and starts no thread.
                provider.add_span_processor(SimpleSpanProcessor(exporter))
        return provider

    def _metrics(self, exporters: list[Any]) -> Any:
        from opentelemetry.sdk.metrics import MeterProvider, export

        class ReaderWithoutThread(export.PeriodicExportingMetricReader):
            def shutdown(self, timeout_millis: float = 30_000, **options: Any) -> None:
                self.force_flush(timeout_millis)

        def reader(exporter: Any) -> export.MetricReader:
            if isinstance(exporter, export.MetricReader):
                return exporter
            try:
                return export.PeriodicExportingMetricReader(exporter)
            except RuntimeError:  # Python is exiting, and starts no thread.
                return ReaderWithoutThread(exporter, export_interval_millis=math.inf)

        return MeterProvider(list(map(reader, exporters)), self._resource(), shutdown_on_exit=False)

    def _exporter(self, signal: str, name: str) -> Any:
        """What OpenTelemetry's entry point of that name makes: an exporter, or a reader that is scraped."""
        for variable in filter(os.environ.get, ("OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE")):
            raise ValueError(f"tokenpace does not read {variable}, so start the app with opentelemetry-instrument")
        if name == "otlp":
            protocol = otlp_setting(signal, "PROTOCOL") or "http/protobuf"
            if protocol not in _PROTOCOLS:
                raise ValueError(f"the OTLP protocol must be {' or '.join(_PROTOCOLS)}, not {protocol!r}")
            name = _PROTOCOLS[protocol]
        installed = importlib.metadata.entry_points(group=f"opentelemetry_{signal}_exporter")
        if name not in installed.names:
            hint = f"choose from {', '.join(sorted({*installed.names, 'none'}))}"
            if (signal, name) == ("metrics", "prometheus"):
                hint = "pip install opentelemetry-exporter-prometheus"
            raise ValueError(f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed; {hint}")
        try:
            exporter = installed[name].load()()
        except OSError as error:  # Such as Prometheus's port, where another worker has it.
            raise ValueError(f"the {name} exporter could not start ({error})") from error
        if hasattr(exporter, "export"):
            self._watch(exporter, signal, name)
        return exporter

    def _id_generator(self) -> "IdGenerator":
        from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

        bits = self.random.getrandbits

        class OwnIds(RandomIdGenerator):
            def generate_span_id(self) -> int:
                return bits(64) or 1  # Zero means no span.

            def generate_trace_id(self) -> int:
                return bits(128) or 1

        return OwnIds()

    def _detect(self) -> "Resource":
        from opentelemetry.sdk.resources import Resource

        if self._detected is None:
            try:
                self._detected = Resource.create()
            except RuntimeError:  # It needs a thread pool, and there is none once the main thread has ended.
                self._detected = Resource({"service.name": "unknown_service"})
        return self._detected

    def _resource(self) -> "Resource":
        """Processes that share an instance id overwrite each other's cumulative series."""
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource

        given = OTELResourceDetector().detect().attributes  # Again, as the app may have loaded a `.env` since.
        instance = self._instance
        if _INSTANCE in given:
            instance = str(given[_INSTANCE]) + (f"-{os.getpid()}" if self._forked else "")
        return self._detect().merge(Resource({**given, _INSTANCE: instance}))

    def _watch(self, exporter: Any, signal: str, name: str) -> None:
        """Has `exporter` count its failures, and report them in one warning."""
        results = pkgutil.resolve_name(_RESULTS[signal])
        address = name
        if name in _OTLP_ADDRESSES:
            address = _without_secrets(otlp_setting(signal, "ENDPOINT") or _OTLP_ADDRESSES[name])
        self._addresses.append(address)
        export, process = exporter.export, os.getpid()
        _exporter_log.attach()

        def export_quietly(*args: Any, **kwargs: Any) -> Any:
            # In a forked child the SDK restarts this pipeline's threads, and would send the parent's counts again.
            if self._given_up or os.getpid() != process:
                return results.SUCCESS
            _exporter_log.messages = messages = []
            try:
                result = export(*args, **kwargs)
            except Exception as error:
                result = results.FAILURE
                messages.append(type(error).__name__)
            finally:
                _exporter_log.messages = None
            if result is results.FAILURE:
                self.failures += 1
                self._warn(address, messages[0] if messages else "the export failed")
            return result

        exporter.export = export_quietly

    def _warn(self, address: str, cause: str) -> None:
        warn_once(
            "collector",
            f"could not send to {address} ({' '.join(cause.split())[:200]}). Start `tokenpace watch` or a collector "
            "there, set OTEL_EXPORTER_OTLP_ENDPOINT, or use instrument(console=True).",
        )


class _ExporterLogFilter(threading.local):
    """Keeps back what the OTLP exporters log during our own exports, several lines a batch, for the one warning."""

    messages: list[str] | None = None

    def attach(self) -> None:
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("opentelemetry.exporter.otlp."):
                logging.getLogger(name).addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if self.messages is None or record.levelno < logging.WARNING:
            return True
        message = record.getMessage()
        self.messages.append("connection refused" if "refused" in message else message)
        return False


_exporter_log = _ExporterLogFilter()


def otlp_setting(signal: str, name: str) -> str:
    variables = (f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}")
    return next(filter(None, (os.environ.get(variable, "").strip() for variable in variables)), "")


def exporter_names(signal: str) -> list[str]:
    chosen = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", "").lower().split(",")
    return list(dict.fromkeys(name.strip() for name in chosen if name.strip()))


def _cannot_follow(signal: str, error: Exception) -> None:
    """A variable that both signals share gets one warning."""
    warn_once(f"pipeline {error}", f"no {signal} are sent; check the OTEL_* variables: {error}")


def _without_secrets(endpoint: str) -> str:
    return urlsplit(endpoint if "//" in endpoint else f"//{endpoint}").netloc.rpartition("@")[2]
