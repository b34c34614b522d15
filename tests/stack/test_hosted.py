"""A hosted back end, set up by variables alone. A loopback inbox stands in for it."""

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA
from support import fleet
from support.commands import finish
from support.inbox import inbox
from support.provider import chat

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def posts(provider):
    play = provider.play(chat())
    with inbox() as vendor:
        result = finish(
            *fleet.command(fleet.calls(3, play, "m"), fleet.calls(2, play, "m")),
            OTEL_EXPORTER_OTLP_ENDPOINT=f"{vendor.url}/otlp",
            OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20made-up",
            OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="delta",
            OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION="base2_exponential_bucket_histogram",
            OTEL_METRIC_EXPORT_INTERVAL=600_000,
        )
    assert (result.returncode, result.stderr) == (0, "")
    return vendor.posts


def exported(posts, name):
    requests = [ExportMetricsServiceRequest.FromString(body) for path, _, body in posts if path.endswith("metrics")]
    scopes = [
        scope for request in requests for resource in request.resource_metrics for scope in resource.scope_metrics
    ]
    return [metric for scope in scopes for metric in scope.metrics if metric.name == name]


def test_both_signals_arrive_with_the_header(posts):
    assert {(path, headers["authorization"]) for path, headers, _ in posts} == {
        ("/otlp/v1/traces", "Bearer made-up"),
        ("/otlp/v1/metrics", "Bearer made-up"),
    }


def test_histograms_are_exponential_and_hold_each_call_once(posts):
    exports = [metric.exponential_histogram for metric in exported(posts, "tokenpace.perceived_time_to_first_token")]
    assert {export.aggregation_temporality for export in exports} == {AGGREGATION_TEMPORALITY_DELTA}
    assert [sum(point.positive.bucket_counts) for export in exports for point in export.data_points] == [3, 2]


def test_counters_are_deltas(posts):
    exports = [metric.sum for metric in exported(posts, "tokenpace.calls")]
    assert {export.aggregation_temporality for export in exports} == {AGGREGATION_TEMPORALITY_DELTA}
    assert [sum(point.as_int for point in export.data_points) for export in exports] == [3, 2]
