"""Our figures again, under the names that other back ends read."""

from collections.abc import Container, Mapping
from datetime import datetime, timezone
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram, Meter

from .._core import catalog, names
from .._core.figures import Attributes

TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
FIRST_CHUNK_METRIC = "gen_ai.client.operation.time_to_first_chunk"
COMPLETION_START_TIME = "langfuse.observation.completion_start_time"
WORKFLOW = "gen_ai.workflow.name"
"""A session's name. Langfuse exports only spans with a `gen_ai.*` attribute, and would leave its calls no parent."""
LANGFUSE, LOGFIRE = "langfuse", "logfire"

# The edges that the semantic conventions advise.
_SECONDS = tuple(0.01 * 2**power for power in range(14))
_TOKENS = tuple(4.0**power for power in range(14))


def usage(call: Mapping[str, Any]) -> Attributes:
    return {twin: call[name] for name, twin in names.STANDARD_USAGE.items() if name in call}


def first_chunk(call: Mapping[str, Any], started_ns: int, vendors: Container[str]) -> Attributes:
    if (wait := call.get(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name)) is None:
        return {}
    found = {TIME_TO_FIRST_CHUNK: wait}
    if LOGFIRE in vendors:  # Its dashboards look for the metric's name on the span.
        found[FIRST_CHUNK_METRIC] = wait
    if LANGFUSE in vendors:
        found[COMPLETION_START_TIME] = datetime.fromtimestamp(started_ns / 1e9 + wait, timezone.utc).isoformat()
    return found


class StandardMetrics:
    """The `gen_ai.client.*` histograms of OpenTelemetry's own instrumentor, but for the one with a sample per chunk."""

    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, description: str, edges: tuple[float, ...]) -> Histogram:
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=edges)

        self._duration = histogram("gen_ai.client.operation.duration", "s", "Duration of a call", _SECONDS)
        self._first_chunk = histogram(FIRST_CHUNK_METRIC, "s", "The app's wait for the first token", _SECONDS)
        self._tokens = histogram("gen_ai.client.token.usage", "{token}", "Tokens of a call", _TOKENS)

    def record(self, call: Mapping[str, Any], dimensions: Mapping[str, Any], exemplar: Context) -> None:
        for histogram, name, further in (
            (self._duration, catalog.DURATION.name, {}),
            (self._first_chunk, catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name, {}),
            (self._tokens, names.INPUT_TOKENS, {"gen_ai.token.type": "input"}),
            (self._tokens, names.OUTPUT_TOKENS, {"gen_ai.token.type": "output"}),
        ):
            if name in call:
                histogram.record(call[name], {**dimensions, **further}, exemplar)
