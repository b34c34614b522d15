"""One line in a real process: where the data goes, and what happens when nobody is there."""

import json
import os
import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_service
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from support.apps import CHAT, CHAT_PATH
from support.commands import finish, running
from support.inbox import inbox
from support.provider import chat

APP = """
import os, sys, time, tokenpace
def call():
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.token()
"""
LINE = "tokenpace.instrument()\n"
OWN_TRACES = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
"""


def run(code, endpoint, **variables):
    done = finish(sys.executable, "-c", APP + code, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, **variables)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def collector():
    with inbox() as server:
        yield server


def spans(collector):
    parse = trace_service.ExportTraceServiceRequest.FromString
    resources = [each for path, _, body in collector.posts if "traces" in path for each in parse(body).resource_spans]
    return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]


def first_tokens(collector):
    """The latest first-token metric of each process, by its instance id."""
    parse = metrics_service.ExportMetricsServiceRequest.FromString
    return {
        next(
            item.value.string_value for item in resource.resource.attributes if item.key == "service.instance.id"
        ): each
        for path, _, body in collector.posts
        if "metrics" in path
        for resource in parse(body).resource_metrics
        for scope in resource.scope_metrics
        for each in scope.metrics
        if each.name == "tokenpace.time_to_first_token"
    }


def counts(collector):
    return sorted(metric.histogram.data_points[0].count for metric in first_tokens(collector).values())


def test_spans_and_metrics_are_sent_at_exit_and_no_global_is_set(collector):
    check = "from opentelemetry import trace; assert type(trace.get_tracer_provider()) is trace.ProxyTracerProvider"
    done = run(f"{LINE}call(); {check}", collector.url, OTEL_EXPORTER_OTLP_HEADERS="x-key=7")
    assert (done.stdout, done.stderr, len(spans(collector)), counts(collector)) == ("", "", 1, [1])
    assert {headers["x-key"] for _, headers, _ in collector.posts} == {"7"}


def test_a_call_still_open_at_exit_is_recorded(collector):
    run(LINE + "(measured := tokenpace.measure('tiny', provider='local').__enter__()).token()", collector.url)
    assert counts(collector) == [1]


def test_flush_sends_at_once(collector):
    run(LINE + "call(); assert tokenpace.flush(30); os._exit(0)", collector.url)
    assert (len(spans(collector)), counts(collector)) == (1, [1])


def test_each_signal_prefers_the_apps_provider_even_one_set_later(collector):
    done = run(f"{LINE}call(){OWN_TRACES}call()", collector.url)
    assert json.loads(done.stdout)["name"] == "chat tiny" and (len(spans(collector)), counts(collector)) == (1, [2])


def test_a_signal_can_be_switched_off(collector):
    run(LINE + "call()", collector.url, OTEL_TRACES_EXPORTER="none")
    assert (spans(collector), counts(collector)) == ([], [1])


def test_delta_temporality_and_exponential_histograms(collector):
    variables = {
        "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta",
        "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": "base2_exponential_bucket_histogram",
    }
    run(LINE + "call()", collector.url, **variables)
    (metric,) = first_tokens(collector).values()
    assert metric.exponential_histogram.aggregation_temporality == 1


def test_grpc():
    grpc, received = pytest.importorskip("grpc"), []

    class Metrics(metrics_grpc.MetricsServiceServicer):
        def Export(self, request, context):
            received.append(request)
            return metrics_service.ExportMetricsServiceResponse()

    server = grpc.server(ThreadPoolExecutor())
    metrics_grpc.add_MetricsServiceServicer_to_server(Metrics(), server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        done = run(LINE + "call()", endpoint, OTEL_EXPORTER_OTLP_PROTOCOL="grpc", OTEL_TRACES_EXPORTER="none")
    finally:
        server.stop(None).wait()
    assert done.stderr == "" and "tokenpace.time_to_first_token" in str(received)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("attributes", ["", "service.instance.id=web"])
def test_a_forked_child_counts_under_its_own_id(collector, attributes):
    fork = "call()\nif not os.fork():\n    call(); call(); sys.exit()\nos.wait()"
    run(LINE + fork, collector.url, OTEL_RESOURCE_ATTRIBUTES=attributes)
    assert (len(spans(collector)), counts(collector)) == (3, [1, 2])
    assert ("web" in first_tokens(collector)) == bool(attributes)


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_with_no_collector_flush_says_so_and_there_is_one_warning(listening):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        if listening:
            nobody.listen()
        address = f"127.0.0.1:{nobody.getsockname()[1]}"
        # The exporters are told to wait for longer than the test does, so only our own limits can end this.
        done = run(LINE + "call(); print(tokenpace.flush(0.2))", f"http://{address}", OTEL_EXPORTER_OTLP_TIMEOUT=600)
    (warning,) = done.stderr.splitlines()
    assert done.stdout == "False\n" and address in warning and "tokenpace watch" in warning


def test_a_bad_variable_costs_one_warning(collector):
    done = run(LINE + "call(); call()", collector.url, OTEL_EXPORTER_OTLP_PROTOCOL="pigeon")
    (warning,) = done.stderr.splitlines()
    assert "'pigeon'" in warning


def test_the_exporter_variables_name_entry_points(collector):
    done = run(LINE + "call()", collector.url, OTEL_TRACES_EXPORTER="console", OTEL_METRICS_EXPORTER="otlp, console")
    assert '"name": "chat tiny"' in done.stdout and '"name": "tokenpace.calls"' in done.stdout
    assert (done.stderr, spans(collector), counts(collector)) == ("", [], [1])


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("OTEL_TRACES_EXPORTER", "pigeon", "'pigeon'"),
        ("OTEL_TRACES_EXPORTER", "otlp,pigeon", "'pigeon'"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "many", "OTEL_"),  # Old SDKs fail to word their own error.
        ("OTEL_CONFIG_FILE", "otel.yaml", "OTEL_CONFIG_FILE"),
    ],
)
def test_what_cannot_be_followed_gets_one_warning_and_no_export(collector, variable, value, named):
    (warning,) = run(LINE + "call(); call()", collector.url, **{variable: value}).stderr.splitlines()
    assert named in warning and not spans(collector)


def test_variables_that_the_app_loads_after_the_line_are_followed(collector):
    load = f"os.environ.update(OTEL_EXPORTER_OTLP_ENDPOINT={collector.url!r}, OTEL_SERVICE_NAME='shop')\n"
    run(LINE + load + "call()", "")
    assert counts(collector) == [1] and all(b"shop" in body for _, _, body in collector.posts)


def test_prometheus_scrapes_the_app_and_a_second_worker_says_that_the_port_is_taken(tmp_path):
    pytest.importorskip("opentelemetry.exporter.prometheus")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"OTEL_METRICS_EXPORTER": "prometheus", "OTEL_TRACES_EXPORTER": "none"}
    variables |= {"OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1", "OTEL_EXPORTER_PROMETHEUS_PORT": port}
    code = """
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)
call(); print(tokenpace.flush(60), flush=True); time.sleep(90)
"""

    def scrape():
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return page.read().decode()

    with running(sys.executable, "-c", APP + LINE + code, cwd=tmp_path, **variables) as app:
        assert app.out.next() == "ready" and "tokenpace" not in scrape()
        (tmp_path / "go").touch()
        assert app.out.next() == "True" and "tokenpace_time_to_first_token_seconds_bucket{" in scrape()
        (warning,) = run(LINE + "call()", "", **variables).stderr.splitlines()
    assert "prometheus" in warning and "in use" in warning


@pytest.mark.parametrize("option", ["console=True", "on_call=lambda call: print(call, file=sys.stderr)"])
def test_with_an_output_of_its_own_and_no_endpoint_there_is_no_pipeline(option):
    guard = "tokenpace._export.pipeline.Pipeline.provider = None\n"  # An attempt to build it would be logged.
    (row,) = run(guard + f"tokenpace.instrument({option}); call()", "").stderr.splitlines()
    assert "tiny" in row


def test_the_line_imports_no_client_and_leaves_no_thread(collector):
    code = LINE + "import threading; print(threading.active_count(), *sys.modules)"
    threads, *loaded = run(code, collector.url).stdout.split()
    assert threads == "1" and not {"httpx", "httpx2", "urllib3", "aiohttp", "openai", "grpc"} & set(loaded)


def test_the_first_call_imports_nothing_on_the_apps_thread(provider, collector):
    pytest.importorskip("httpx")
    code = f"""
import threading, httpx
post = lambda: httpx.post({provider.play(chat(0, 0)).url + CHAT_PATH!r}, json={CHAT!r}, verify=False)
post()
tokenpace.instrument()
ours = lambda: threading.current_thread() is threading.main_thread()
sys.addaudithook(lambda event, arguments: event == "import" and ours() and print(arguments[0]))
post()
ours = lambda: False
"""
    assert (run(code, collector.url).stdout, counts(collector)) == ("", [1])


SET_UP = """
def is_set_up(within):
    deadline = time.monotonic() + within
    while "opentelemetry.exporter" not in sys.modules and time.monotonic() < deadline:
        time.sleep(0.01)
    return "opentelemetry.exporter" in sys.modules
"""


@pytest.mark.parametrize(
    "then",
    ["measured.token(); print(is_set_up(1.5))", "print(tokenpace.flush(2))", "print(is_set_up(10))"],
    ids=["the token", "a flush", "a hang"],
)
def test_the_exporters_are_not_imported_until_the_first_token_or_the_need(collector, then):
    code = f"""
with tokenpace.measure("tiny", provider="local") as measured:
    print(is_set_up(0.5))
    {then}
    measured.token()
"""
    assert (run(SET_UP + LINE + code, collector.url).stdout.split(), counts(collector)[-1]) == (["False", "True"], 1)


def test_an_import_that_never_ends_holds_neither_the_exit_nor_the_log(collector, tmp_path):
    code = f"""
import _imp
from tokenpace._export import destinations, exporter
destinations.SET_UP_TIMEOUT = exporter.SET_UP_TIMEOUT = 0.2
tokenpace.instrument(log_file={str(log := tmp_path / "calls.jsonl")!r})
_imp.acquire_lock()
call()
"""
    run(code, collector.url)
    assert (len(log.read_text().splitlines()), counts(collector)) == (1, [])


@pytest.mark.parametrize("name", ["httpx", "httpx2", "requests"])
def test_a_client_imported_after_the_line_is_tapped(provider, collector, name):
    pytest.importorskip(name)
    url = provider.play(chat(0, 0)).url + CHAT_PATH
    run(f"{LINE}import {name}; {name}.post({url!r}, json={CHAT!r})", collector.url)
    assert [span.name for span in spans(collector)] == ["chat tiny"]


def test_a_dead_endpoint_for_traces_does_not_cost_the_metrics(collector):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        dead = f"http://127.0.0.1:{silent.getsockname()[1]}/v1/traces"
        run(LINE + "call()", collector.url, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=dead)
    assert counts(collector) == [1]


@pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="these start no thread once the main one has ended"
)
def test_a_first_call_after_the_main_thread_has_ended(collector):
    late = "import threading; threading.Thread(target=lambda: (threading.main_thread().join(), call())).start()"
    assert (run(LINE + late, collector.url).stderr, counts(collector)) == ("", [1])
