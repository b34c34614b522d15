"""OTLP trace exports, encoded by the OpenTelemetry exporter's own code."""

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

CALL = {
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt",
    "tokenpace.outcome": "ok",
    "tokenpace.usage.input_tokens": 1200,
    "tokenpace.usage.output_tokens": 1000,
    "tokenpace.time_to_first_token": 4.3,
    "tokenpace.generation_speed": 125.0,
}
SESSION = {"tokenpace.session.name": "checkout", "tokenpace.session.calls": 2, "tokenpace.session.duration": 3.0}
STARTED = "2026-01-01T00:00:00.250Z"


def span(attributes):
    start = 1_767_225_600_250_000_000
    return ReadableSpan("chat", SpanContext(1, 2, False), attributes=attributes, start_time=start, end_time=start + 1)


def export(*attribute_sets):
    return encode_spans([span(attributes) for attributes in attribute_sets]).SerializeToString()


def call_to(model):
    return {**CALL, "gen_ai.request.model": model}
