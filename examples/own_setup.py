"""An app that sets OpenTelemetry up by itself. Each call joins the app's trace, and the app's exporters carry it.

    OPENAI_API_KEY=... python examples/own_setup.py

Spans go to OTEL_EXPORTER_OTLP_ENDPOINT, or to `tokenpace watch`. Metrics are printed as the app exits.
"""

import os

from openai import OpenAI
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import tokenpace

resource = Resource.create({"service.name": "summariser"})
tracer_provider = TracerProvider(resource=resource)
tracer_provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(tracer_provider)
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter())], resource))

# It finds the global providers. Others can be passed as tracer_provider= and meter_provider=.
tokenpace.instrument(histograms=["time_to_first_token", "generation_speed"])

with trace.get_tracer("summariser").start_as_current_span("summarise"):
    stream = OpenAI().chat.completions.create(
        model=os.environ.get("MODEL", "gpt-4o-mini"),
        messages=[{"role": "user", "content": "Summarise Hamlet in three sentences."}],
        stream=True,
    )
    print("".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices))
