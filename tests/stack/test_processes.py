"""Each call is counted once, however processes and servers come, go and fall silent."""

import signal
import time

import pytest
from support import backends, fleet
from support.commands import eventually, running
from support.fleet import calls
from support.provider import chat

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("servers")]


@pytest.fixture(params=["classic", "native"])
def stack(request):
    return request.getfixturevalue(request.param)


def since(moment):
    return f"{round((time.time() - moment) * 1000)}ms"


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_four_workers_add_up_exactly(stack, provider, temporality):
    batch, service = calls(5, provider.play(chat()), "m"), f"four-{temporality}"
    preference = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality}
    stack.send(service, fleet.command(batch, batch, processes=4, pause=1), 40, **preference)
    workers = stack.prometheus.by("instance", f'sum by (instance) (tokenpace_calls_total{{job="{service}"}})')
    assert list(workers.values()) == [10] * 4
    assert stack.panel(service, "Tokens", by="tokenpace_token_type") == {"input": 480, "output": 800}


def test_a_failover_by_twenty_short_lived_processes_is_seen_whole(stack, provider):
    usual, spare = calls(1, provider.play(chat()), "usual"), calls(5, provider.play(chat(first=2.1)), "spare")
    stack.send("failover", fleet.command(usual, spare, processes=20, histograms=["stream_wait"]), 120)
    assert stack.panel("failover", "Calls", window="5m", model="spare") == 100
    assert stack.panel("failover", "First token within", window="5m", model="spare") == 0
    assert stack.panel("failover", "First token within", window="5m", model="spare", ttft="600") == 1
    total, late = stack.prometheus.total, '{gen_ai_request_model="spare"}'
    eventually(lambda: total(f"tokenpace:first_token_missed:increase5m{late}") == 100)
    eventually(lambda: total(f"ALERTS{late}"))


def test_a_restart_under_the_same_id_is_exact_even_where_the_count_never_falls(native, provider):
    play, same = provider.play(chat()), {"OTEL_RESOURCE_ATTRIBUTES": "service.instance.id=one"}
    for count, total in ((3, 3), (5, 8)):
        native.send("restarted", fleet.command(calls(count, play, "m")), total, **same)
    assert (
        native.prometheus.total(
            'histogram_count(increase(tokenpace_stream_wait_seconds{job="restarted"}[1h] anchored))'
        )
        == 8
    )


@pytest.mark.parametrize("minutes", [11, 40, 3000])
def test_an_old_process_does_not_bring_its_past(native, minutes):
    """Two exports of a process that made 5,000 calls before Prometheus met it, and 7 since."""
    now, service = time.time(), f"old-{minutes}"
    points = [
        {"startTimeUnixNano": int((now - 60 * minutes) * 1e9), "timeUnixNano": int((now - ago) * 1e9), "asInt": count}
        for ago, count in ((60, 5000), (0, 5007))
    ]
    metric = {
        "name": "tokenpace.calls",
        "sum": {"aggregationTemporality": 2, "isMonotonic": True, "dataPoints": points},
    }
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": service}}]}
    export = {"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [metric]}]}]}
    backends.fetch(native.collector.http, "/v1/metrics", export)
    eventually(lambda: native.prometheus.total(f'tokenpace_calls_total{{job="{service}"}}') == 5007)
    assert native.panel(service, "Calls", window="5m") == 7


def test_a_process_that_was_frozen_for_longer_than_prometheus_looks_back_loses_no_call(
    files, jaeger, provider, tmp_path
):
    """Its export is overdue as it wakes, so Prometheus gets a sample to count from before the first call ends."""
    play, lookback, interval = provider.play(chat(first=2)), 1, 5
    command = fleet.command(calls(3, play, "m"), calls(2, play, "m"), freeze=True)
    with (
        backends.pushing(tmp_path, files, jaeger, flags=[f"--query.lookback-delta={lookback}s"]) as stack,
        running(*command, **stack.variables("frozen", OTEL_METRIC_EXPORT_INTERVAL=1000 * interval)) as app,
    ):
        eventually(lambda: stack.panel("frozen", "Calls") == 3)
        time.sleep(interval + lookback)
        woken = time.time() - lookback
        app.send_signal(signal.SIGCONT)
        eventually(lambda: stack.panel("frozen", "Calls") == 5)
        assert stack.panel("frozen", "Calls", window=since(woken)) == 2


def test_calls_made_while_prometheus_is_down_arrive_with_their_times(files, jaeger, provider, tmp_path):
    with backends.pushing(tmp_path, files, jaeger) as stack:
        stack.prometheus.stop()
        with running(*fleet.command(calls(4, provider.play(chat()), "m")), **stack.variables("unheard")) as app:
            assert app.wait() == 0
        back = time.time()
        stack.prometheus.start()
        eventually(lambda: stack.panel("unheard", "Calls") == 4)
        assert not stack.panel("unheard", "Calls", window=since(back))


def test_a_restart_of_a_scraped_collector_counts_no_call_again(files, jaeger, provider, tmp_path):
    with (
        backends.Collector(tmp_path, files, jaeger) as collector,
        backends.Prometheus(tmp_path, files, None, "", backends.scraping("collector", collector.address)) as prometheus,
    ):
        own, app = backends.Stack(collector, prometheus, native=False), calls(10, provider.play(chat()), "m")
        with running(*fleet.command(app, pause=600), **own.variables("old", OTEL_METRIC_EXPORT_INTERVAL=1000)):
            eventually(lambda: own.panel("old", "Calls") == 10)
            collector.stop()
            eventually(lambda: prometheus.total("tokenpace_calls_total") is None)
            gone = time.time()
            collector.start()
            eventually(lambda: prometheus.total("tokenpace_calls_total") == 10)
            assert not own.panel("old", "Calls", window=since(gone))
            assert own.panel("old", "Calls") == 10
