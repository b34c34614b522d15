"""App to Collector to Prometheus, Alertmanager and Jaeger: real servers, the shipped files and a real SDK."""

import json
import math
import re
import statistics
import time
from types import SimpleNamespace

import pytest
from support import backends, fleet, grafana
from support.commands import TOKENPACE, eventually, finish, running, saved
from support.fleet import calls
from support.inbox import inbox
from support.provider import chat, completion, refusal, spread

from tokenpace._core import catalog

pytestmark = pytest.mark.stack

HOUR = "1h"  # A window that holds all of these tests, however slow the machine.


class Stack(SimpleNamespace):
    def variables(self, service, **more):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{self.collector.http}", "OTEL_SERVICE_NAME": service, **more}

    def send(self, service, command, count, **variables):
        """Runs an app, and waits until Prometheus has its calls."""
        result = finish(*command, timeout=300, **self.variables(service, **variables))
        assert result.returncode == 0, result.stderr
        eventually(lambda: self.prometheus.total(f'tokenpace_calls_total{{job="{service}"}}') == count)

    def panel(self, service, title, legend=None, by=None, window=HOUR, **choices):
        values = self.prometheus.by(by, grafana.query(title, legend, window=window, service=service, **choices))
        return values if by else values.get(None)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, provider):
    folder = tmp_path_factory.mktemp("stack")
    with (
        inbox() as webhook,
        backends.Jaeger(folder) as jaeger,
        backends.Collector(folder, jaeger) as collector,
        backends.Alertmanager(folder, webhook) as alertmanager,
        backends.Prometheus(folder, collector, alertmanager) as prometheus,
    ):
        stack = Stack(webhook=webhook, jaeger=jaeger, collector=collector, prometheus=prometheus, folder=folder)
        # The alerts hold for two minutes, which pass while the other tests run. The slow reader goes first,
        # so that an alert about it would come first too. It takes 100 ms over each token, and the limit is 80.
        quick = provider.play(chat())
        reading = fleet.command(calls(1, quick, "warm-up"), calls(30, quick, "m", read_delay=0.1))
        stack.send("slow-reader", reading, 31)
        slow = provider.play(chat(first=2.5, lasting=1, tokens=8))
        stack.send("slow-provider", fleet.command(calls(20, quick, "m"), calls(20, slow, "m")), 40)
        yield stack


@pytest.fixture(scope="module")
def shop(stack, provider):
    """Known traffic with something for every panel. Returns the app's own log of its calls."""
    waits, speeds = spread(1, 0.9, 100), spread(100, 95, 100)
    main = provider.play(*(chat(waits[i], 60 / speeds[i * 37 % 100], 60) for i in range(100)))
    long = provider.play(chat(0.9, 1, 30, prompt=70_000, cached=60_000, reasoning=10))
    trouble = [
        *calls(4, provider.play(refusal(429)), "flaky"),
        *calls(1, provider.play(refusal(503, retry_in=1), chat()), "flaky", retries=1),
        *calls(1, provider.play(chat(lasting=3, tokens=2)), "flaky"),
        *calls(3, provider.play(completion()), "batch", stream=False),
    ]
    log = stack.folder / "shop.jsonl"
    phases = trouble, calls(100, main, "main"), calls(11, long, "long", session="checkout")
    stack.send("shop", fleet.command(*phases, log_file=str(log)), 120)
    return [call for call in saved(log) if "tokenpace.outcome" in call]


def latest(metric, service):
    """Unlike a bare selector, this outlasts a scrape that timed out on a busy machine."""
    return f'last_over_time({metric}{{job="{service}"}}[{HOUR}])'


def figures(log, figure, model=None):
    return [c[figure.name] for c in log if figure.name in c and model in (None, c["gen_ai.request.model"])]


def percentile(values, percent):
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]


@pytest.mark.clocked
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_call_reaches_prometheus_and_jaeger(stack, provider, protocol):
    service, address = f"app-{time.monotonic_ns()}", getattr(stack.collector, protocol[:4])
    where = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}"}
    stack.send(service, fleet.command(calls(1, provider.play(chat(1, 1, 100)), "m")), 1, **where)
    (span,) = eventually(lambda: stack.jaeger.spans(f"/api/traces?service={service}"))
    tags = {tag["key"]: tag["value"] for tag in span["tags"]}
    events = {field["value"] for log in span["logs"] for field in log["fields"] if field["key"] == "event"}
    assert span["operationName"] == "chat m"
    assert events == {f"tokenpace.{name}" for name in ("dispatch", "first_token", "first_answer_token", "end")}
    assert tags["tokenpace.time_to_first_token"] == pytest.approx(1, rel=0.25)
    assert tags["tokenpace.generation_speed"] == pytest.approx(100, rel=0.25)
    recorded = stack.prometheus.total(latest("tokenpace_time_to_first_token_seconds_sum", service))
    assert recorded == pytest.approx(tags["tokenpace.time_to_first_token"])


@pytest.mark.parametrize("panel", grafana.PANELS, ids=lambda panel: panel["title"])
def test_every_query_of_a_panel_returns_numbers(stack, shop, panel):
    for target in panel["targets"]:
        query, now = grafana.interpolate(target["expr"], HOUR), time.time()
        rows = stack.prometheus.api("query_range", query=query, start=now - 60, end=now + 0.01, step=10)["result"]
        assert rows, target["legendFormat"]
        for row in rows:
            assert math.isfinite(float(row["values"][-1][1]))
            assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) <= set(row["metric"])


def test_every_filter_offers_its_values(stack, shop):
    offered = {}
    for name, variable in grafana.VARIABLES.items():
        if variable["type"] == "query":
            query = grafana.interpolate(variable["query"], service="shop")
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
            offered[name] = {labels[label] for labels in stack.prometheus.api("series", **{"match[]": series})}
    assert offered.pop("service") >= {"shop", "slow-reader"}
    providers = {call["gen_ai.provider.name"] for call in shop}
    assert offered == {
        "provider": providers,
        "model": {"main", "long", "flaky", "batch"},
        "prompt_size": {"<1k", "64k+"},
    }


@pytest.mark.parametrize("percent", [5, 50, 95])
def test_percentiles_are_within_a_tenth_of_the_exact_ones(stack, shop, percent):
    """The chosen percentile counts from the fast end, which for a speed is the top."""
    for figure, rank in ((catalog.TIME_TO_FIRST_TOKEN, percent), (catalog.GENERATION_SPEED, 100 - percent)):
        exact = pytest.approx(percentile(figures(shop, figure, "main"), rank), rel=0.1)
        assert stack.panel("shop", f"{figure.title} by model", model="main", percentile=str(percent)) == exact
        if percent != 5:
            assert stack.panel("shop", figure.title, f"P{rank:02}", model="main") == exact


def test_the_objective_panels_are_exact(stack, shop):
    late = sum(wait > 1.5 for wait in figures(shop, catalog.PERCEIVED_TIME_TO_FIRST_TOKEN))
    kept = [each <= 0.008 for each in figures(shop, catalog.TIME_PER_OUTPUT_TOKEN)]
    assert stack.panel("shop", "Calls") == 120
    assert stack.panel("shop", "First token within", ttft="1.5") == pytest.approx(1 - (late + 4) / 120)
    assert stack.panel("shop", "Time per token within", tpot="0.008") == pytest.approx(statistics.mean(kept))


def test_the_counting_panels_are_exact(stack, shop):
    assert stack.panel("shop", "Calls by outcome", by="tokenpace_outcome") == {"ok": 116, "error": 4}
    assert stack.panel("shop", "Errors", by="error_type") == {"429": 4}
    assert stack.panel("shop", "Rates withheld", by="tokenpace_withheld")["not_streamed"] == 3
    assert set(eventually(lambda: stack.panel("shop", "Calls in flight", by="gen_ai_request_model")).values()) == {0}
    tokens = {"input": 110_000, "cached_input": 660_000, "output": 220, "reasoning": 110}
    assert stack.panel("shop", "Tokens", by="tokenpace_token_type", model="long") == tokens


def test_the_panels_that_assign_blame_are_exact(stack, shop):
    phases = {name: sum(figures(shop, figure)) / 120 for name, figure in catalog.PHASES.items()}
    assert stack.panel("shop", "Time per call, by phase", by="tokenpace_phase") == pytest.approx(phases)
    assert stack.panel("shop", "Retry time per call") == pytest.approx(phases["retry"])
    stalled = statistics.mean(pause > 2 for pause in figures(shop, catalog.LONGEST_PAUSE))
    assert stack.panel("shop", "Streams that stalled for over 2 s") == pytest.approx(stalled)
    busy = sum(call.get("tokenpace.withheld") == "busy_process" for call in shop) / 116
    assert stack.panel("shop", "Calls that the app was too busy to time", "busy_process") == pytest.approx(busy)


def test_only_models_with_twenty_calls_are_ranked(stack, shop):
    def column(name):
        return stack.panel("shop", "Models, fastest first", name, by="gen_ai_request_model")

    exact = statistics.median(figures(shop, catalog.DECODE_SPEED, "main"))
    assert column("Calls") == {"main": 100}
    assert column("Decode speed, median") == {"main": pytest.approx(exact, rel=0.1)}


def test_the_prompt_size_filter_narrows_the_first_token_panels(stack, shop):
    sizes = stack.panel("shop", "Time to first token by prompt size", by="tokenpace_prompt_size", prompt_size="64k+")
    assert set(sizes) == {"64k+"}


def test_an_exemplar_leads_to_its_trace(stack, shop):
    query = grafana.query("Time to first token", "P50", service="shop", model="main")
    found = stack.prometheus.api("query_exemplars", query=query, start=time.time() - 3600, end=time.time())
    exemplar = found[0]["exemplars"][0]
    (span,) = eventually(lambda: stack.jaeger.spans(f"/api/traces/{exemplar['labels']['trace_id']}"))
    tags = {tag["key"]: tag["value"] for tag in span["tags"]}
    assert tags["tokenpace.time_to_first_token"] == pytest.approx(float(exemplar["value"]))


def test_every_rule_runs_and_every_recorded_series_has_data(stack, shop):
    rules = [rule for group in stack.prometheus.api("rules")["groups"] for rule in group["rules"]]
    assert {rule["health"] for rule in rules} == {"ok"}
    for rule in (rule for rule in rules if rule["type"] == "recording"):
        eventually(lambda name=rule["name"]: stack.prometheus.total(latest(name, "shop")) is not None)


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_four_workers_add_up_exactly(stack, provider, temporality):
    batch, service = calls(5, provider.play(chat()), "m"), f"four-{temporality}"
    preference = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": temporality}
    stack.send(service, fleet.command(batch, batch, processes=4, pause=3), 40, **preference)
    workers = stack.prometheus.by("instance", f"sum by (instance) ({latest('tokenpace_calls_total', service)})")
    assert list(workers.values()) == [10] * 4
    assert stack.panel(service, "Calls") == 40
    assert stack.panel(service, "Tokens", by="tokenpace_token_type") == {"input": 480, "output": 800}


def test_a_failover_by_thirty_processes_is_seen_whole(stack, provider):
    usual, spare = calls(1, provider.play(chat()), "usual"), calls(5, provider.play(chat(first=2.1)), "spare")
    # One histogram, or the scrapes of sixty kinds of call would slow every later test.
    app = fleet.command(usual, spare, processes=30, pause=3, histograms=["perceived_time_to_first_token"])
    stack.send("failover", app, 180)
    total, late = stack.prometheus.total, '{gen_ai_request_model="spare"}'
    assert (total(f"increase(tokenpace_calls_total{late}[5m])") or 0) < 150
    assert stack.panel("failover", "Calls", window="5m", model="spare") == 150
    quantile = grafana.query("Perceived time to first token", "P50", service="failover", model="spare")
    buckets = stack.prometheus.by("le", re.fullmatch(r"histogram_quantile\(\s*0.5,(.*)\)", quantile, re.DOTALL)[1])
    within = {float(edge): count for edge, count in buckets.items()}
    assert (within[2], within[600]) == (0, 150)
    for part in ("missed", "total"):
        eventually(lambda part=part: total(f"tokenpace:first_token_{part}:increase5m{late}") == 150)
    eventually(lambda: total(f"ALERTS{late}"))


def test_a_kind_of_call_costs_under_300_series_and_fewer_with_fewer_histograms(stack, provider):
    def series(service, **options):
        stack.send(service, fleet.command(calls(1, provider.play(chat(prompt=20_000)), "m"), **options), 1)
        counts = stack.prometheus.by("__name__", f"count by (__name__) ({latest('', service)})")
        return {name: count for name, count in counts.items() if name.startswith("tokenpace_")}

    assert sum(series("everything").values()) < 300
    few = series("few", histograms=["perceived_time_to_first_token"])
    edges = len(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.buckets)
    assert [count for name, count in few.items() if name.endswith("_bucket")] == [edges + 1]


def test_the_demo_fills_the_dashboard(stack):
    with running(*TOKENPACE, "demo", "--loop", **stack.variables("demo")):
        for title in ("Time to first token", "Generation speed", "Time per output token"):
            eventually(lambda title=title: stack.panel("demo", title, "P50"))
        assert stack.panel("demo", "Calls") > 0


def test_a_restart_of_the_collector_counts_no_call_again(stack, provider, tmp_path):
    with (
        backends.Collector(tmp_path, stack.jaeger) as collector,
        backends.Prometheus(tmp_path, collector) as prometheus,
    ):
        own, app = Stack(collector=collector, prometheus=prometheus), calls(10, provider.play(chat()), "m")
        with running(*fleet.command(app, pause=600), **own.variables("old", OTEL_METRIC_EXPORT_INTERVAL=1000)):
            eventually(lambda: own.panel("old", "Calls") == 10)
            collector.stop()
            eventually(lambda: prometheus.total("tokenpace_calls_total") is None)
            gone = time.time()
            collector.start()
            eventually(lambda: prometheus.total("tokenpace_calls_total") == 10)
            since = f"{round((time.time() - gone) * 1000)}ms"
            assert not own.panel("old", "Calls", window=since)
            assert own.panel("old", "Calls") == 10


def test_a_slow_provider_reaches_the_webhook_and_a_slow_reader_does_not(stack):
    def delivered(service):
        alerts = [alert for *_, body in list(stack.webhook.posts) for alert in json.loads(body)["alerts"]]
        return {alert["labels"]["alertname"] for alert in alerts if alert["labels"]["job"] == service}

    expected, deadline = {"TokenpaceFirstTokenBudgetBurn", "TokenpaceTimePerTokenBudgetBurn"}, time.monotonic() + 300
    while delivered("slow-provider") != expected and time.monotonic() < deadline:
        time.sleep(0.5)
    assert delivered("slow-provider") == expected
    assert not delivered("slow-reader")
    total = stack.prometheus.total
    assert total(latest("tokenpace:first_token_total:increase1h", "slow-reader")) == 31
    assert total('count_over_time(ALERTS{job="slow-reader"}[1h])') is None
