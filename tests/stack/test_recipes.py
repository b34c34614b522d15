"""The recipes in docs/guides/back-ends.md. A loopback inbox stands in for each vendor."""

import contextlib
import os
import re
import signal
import socket
import sys
from urllib.parse import urlsplit

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA
from support import backends, fleet
from support.commands import eventually, finish, running
from support.guides import code_in, variables_in
from support.inbox import inbox
from support.provider import chat

pytestmark = pytest.mark.stack

GUIDE = "guides/back-ends.md"
ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
SHOP = """
import os, tokenpace
from wsgiref.simple_server import demo_app as app

tokenpace.instrument()
with tokenpace.measure(str(os.getpid()), provider="local") as call:
    call.token()
"""


def posted(provider, recipe):
    """What a vendor gets of three calls, and then of two more."""
    play = provider.play(chat(0, 0))
    variables = variables_in(GUIDE, recipe)
    with inbox() as vendor:
        variables[ENDPOINT] = vendor.url + urlsplit(variables[ENDPOINT]).path
        command = fleet.command(fleet.calls(3, play, "m"), fleet.calls(2, play, "m"))
        result = finish(*command, **variables, OTEL_METRIC_EXPORT_INTERVAL=600_000)
    assert (result.returncode, result.stderr) == (0, "")
    return vendor.posts


def addressed(posts):
    return {(path, headers["Authorization"]) for path, headers, _ in posts}


def exported(posts, name):
    requests = [ExportMetricsServiceRequest.FromString(body) for path, _, body in posts if path.endswith("metrics")]
    scopes = [
        scope for request in requests for resource in request.resource_metrics for scope in resource.scope_metrics
    ]
    return [metric for scope in scopes for metric in scope.metrics if metric.name == name]


def test_grafana_cloud_gets_both_signals_with_the_header(provider):
    posts = posted(provider, "grafana.net")
    assert addressed(posts) == {(f"/otlp/v1/{signal}", "Basic $CREDENTIALS") for signal in ("traces", "metrics")}
    assert exported(posts, "tokenpace.stream_wait")[-1].exponential_histogram.data_points[0].count == 5


def test_langfuse_gets_traces_alone_with_the_moment_of_each_first_token(provider):
    posts = posted(provider, "langfuse.com")
    assert addressed(posts) == {("/api/public/otel/v1/traces", "Basic $CREDENTIALS")}
    assert sum(body.count(b"langfuse.observation.completion_start_time") for *_, body in posts) == 5


def test_datadogs_deltas_and_exponential_histograms_hold_each_call_once(provider):
    posts = posted(provider, "=delta")
    waits = [metric.exponential_histogram for metric in exported(posts, "tokenpace.stream_wait")]
    calls = [metric.sum for metric in exported(posts, "tokenpace.calls")]
    assert {export.aggregation_temporality for export in waits + calls} == {AGGREGATION_TEMPORALITY_DELTA}
    assert [sum(point.positive.bucket_counts) for export in waits for point in export.data_points] == [3, 2]
    assert [sum(point.as_int for point in export.data_points) for export in calls] == [3, 2]


def test_each_gunicorn_worker_serves_its_metrics_on_a_port_of_its_own(tmp_path):
    """A worker that replaces another takes over its port."""
    (tmp_path / "gunicorn.conf.py").write_text(code_in(GUIDE, "def post_fork"))
    (tmp_path / "shop.py").write_text(SHOP)
    first = two_free_ports()
    variables = variables_in(GUIDE, "EXPORTER=prometheus") | {"OTEL_EXPORTER_PROMETHEUS_PORT": first}

    def worker_on(port):
        with contextlib.suppress(OSError, TypeError):
            return int(re.search(r'gen_ai_request_model="(\d+)"', backends.fetch(f"127.0.0.1:{port}", "/metrics"))[1])

    with running(
        sys.executable, "-m", "gunicorn", "--workers=2", "--bind=127.0.0.1:0", "shop:app", cwd=tmp_path, **variables
    ):
        one, two = (eventually(lambda port=port: worker_on(port)) for port in (first, first + 1))
        assert one != two
        os.kill(one, signal.SIGTERM)
        eventually(lambda: worker_on(first) not in (None, one, two))
        assert worker_on(first + 1) == two


def two_free_ports():
    while True:
        with socket.create_server(("127.0.0.1", 0)) as first, contextlib.suppress(OSError):
            port = first.getsockname()[1]
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port
