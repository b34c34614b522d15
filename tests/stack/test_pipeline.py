"""From an app through the Collector to Prometheus and Jaeger, and what that costs in series."""

import contextlib
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import backends, fleet, grafana
from support.commands import TOKENPACE, eventually, running
from support.fleet import calls
from support.provider import chat, refusal

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("servers")]

ROUTES = ("chat", "search", *(f"page{number}" for number in range(9)))


@pytest.mark.clocked
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_call_reaches_prometheus_and_jaeger(native, jaeger, provider, protocol):
    service, address = f"app-{time.monotonic_ns()}", getattr(native.collector, protocol[:4])
    where = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}"}
    native.send(service, fleet.command(calls(1, provider.play(chat(1, 1, 100)), "m")), 1, **where)
    (span,) = eventually(lambda: jaeger.spans(f"/api/traces?service={service}"))
    tags = {tag["key"]: tag["value"] for tag in span["tags"]}
    events = {field["value"] for log in span["logs"] for field in log["fields"] if field["key"] == "event"}
    assert span["operationName"] == "chat m"
    assert events == {
        f"tokenpace.{name}" for name in ("dispatch", "first_token", "first_answer_token", "last_token", "end")
    }
    assert tags["tokenpace.time_to_first_token"] == pytest.approx(1, rel=0.25)
    assert tags["tokenpace.generation_speed"] == pytest.approx(100, rel=0.25)
    recorded = native.prometheus.total(f'histogram_sum(tokenpace_time_to_first_token_seconds{{job="{service}"}})')
    assert recorded == pytest.approx(tags["tokenpace.time_to_first_token"])


@pytest.mark.parametrize(("form", "most"), [("native", 1000), ("classic", 10_000)])
def test_what_eleven_routes_on_three_workers_cost_in_series(request, web_shop, provider, form, most):
    """Every route on every worker has answered a stream, after a retry. The guide gives upper bounds for this."""
    stack, service = request.getfixturevalue(form), f"eleven-{form}"
    with contextlib.ExitStack() as workers, ThreadPoolExecutor(11) as pool:
        for _ in range(3):
            worker = workers.enter_context(web_shop(**stack.variables(service)))
            paths = [f"/{route}/1?upstream={provider.play(refusal(429), chat(lasting=1)).url}" for route in ROUTES]
            backends.fetch(worker, paths[0])  # An SDK's first call is slowed by its imports, and may have no speed.
            list(pool.map(backends.fetch, [worker] * 11, paths))
    eventually(lambda: stack.panel(service, "Calls") == 36)
    series = stack.prometheus.total(f'count({{job="{service}", instance!=""}})')
    print(f"{series:,.0f} {form} series")
    guide = (grafana.ROOT / "docs/guides/back-ends.md").read_text()
    native, classic = re.search(r"\| 11 routes on 3 workers \| ([\d,]+) \| ([\d,]+) \|", guide).groups()
    assert series <= int((native if stack.native else classic).replace(",", "")) < most


def test_the_demo_fills_the_dashboard(native):
    with running(*TOKENPACE, "demo", "--loop", **native.variables("demo")):
        for title in ("Time to first token", "Generation time", "Generation speed"):
            eventually(lambda title=title: native.panel("demo", title, "P50"))
        assert native.panel("demo", "Calls") > 0


def test_rewritten_rules_are_loaded(files, tmp_path):
    with backends.Prometheus(tmp_path, files, flags=["--config.auto-reload-interval=1s"]) as prometheus:
        prometheus.rules.write_text(grafana.printed("alerts", "--native", "--ttft", "5s"))
        eventually(lambda: "99% of calls, 5s" in str(prometheus.api("rules")))
