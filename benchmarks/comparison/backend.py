"""The OpenTelemetry SDK as every contender gets it, and how to read each one's timings back out of it."""

from collections.abc import Sequence
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult


class Backend(SpanExporter):
    """Samples every span and aggregates every metric, but sends nothing anywhere."""

    last: Any = None
    spans = 0
    encodes = False

    def __init__(self) -> None:
        self._reader = InMemoryMetricReader()
        tracers = TracerProvider()
        tracers.add_span_processor(SimpleSpanProcessor(self))
        trace.set_tracer_provider(tracers)
        metrics.set_meter_provider(MeterProvider([self._reader]))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.spans += len(spans)
        self.last = spans[-1]
        if self.encodes:
            # Only here, to keep protobuf out of the start-up rows.
            from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

            encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS

    def histogram_sums(self) -> dict[str, float]:
        data = self._reader.get_metrics_data()
        return {
            metric.name: sum(point.sum for point in metric.data.data_points)
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if hasattr(metric.data.data_points[0], "sum") and not metric.name.startswith("otel.sdk.")
        }

    def output_tokens(self) -> int | None:
        found = self.last.attributes
        return found.get("gen_ai.usage.output_tokens", found.get("llm.token_count.completion"))

    def timings(self, contender: str, sums_before: dict[str, float]) -> dict[str, float | None]:
        """The last call's time to first token and generation time, or the nearest that the contender records."""
        span = self.last
        duration = (span.end_time - span.start_time) / 1e9
        if contender == "tokenpace":
            first = span.attributes.get("tokenpace.time_to_first_token")
            generation = span.attributes.get("tokenpace.generation_time")
        elif contender == "OpenTelemetry":
            first = span.attributes["gen_ai.response.time_to_first_chunk"]
            generation = duration - first
        elif contender == "OpenInference":
            event = next(event for event in span.events if event.name == "First Token Stream Event")
            first = (event.timestamp - span.start_time) / 1e9
            generation = duration - first
        else:
            grown = {name: total - sums_before.get(name, 0) for name, total in self.histogram_sums().items()}
            first = grown["gen_ai.server.time_to_first_token"]
            generation = grown["llm.chat_completions.streaming_time_to_generate"]
        return {"first_token": first, "generation": generation}
