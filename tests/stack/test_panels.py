"""Every panel against the app's own log: on classic buckets, and on both kinds of native histogram."""

import bisect
import math
import re
import statistics
import time
from collections import Counter

import pytest
from support.backends import HOUR
from support.commands import eventually

from tokenpace._core import catalog, names

# The alerts in test_webhook.py take minutes to fire, which pass while other tests run.
pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("servers"), pytest.mark.usefixtures("drilled", "incidents")]

MODEL = "gen_ai_request_model"
MODELS, SESSIONS = "Models, worst first", "Sessions, worst first"


def figures(log, figure, model=None):
    return [c[figure.name] for c in log if figure.name in c and model in (None, c.get(names.MODEL))]


def marks(log, limit, wait=catalog.STREAM_WAIT, outcome=names.WAIT_OUTCOME):
    within = {"token": "met", "cancelled": "given up", "error": "missed"}
    return Counter(within[c[outcome]] if c[wait.name] <= limit else "missed" for c in log if outcome in c)


def assert_percentile(shop, found, figure, values, percent):
    """A histogram can only tell the bucket of the sample at that rank, or of the one before it."""
    ordered, rank = sorted(values), len(values) * percent / 100
    low, high = ordered[max(math.ceil(rank - 1e-9) - 1, 0)], ordered[min(math.floor(rank + 1e-9), len(values) - 1)]
    if shop.stack.sdk:
        assert low / 1.1 <= found <= high * 1.1, figure.key
    else:
        edges = (0, *figure.buckets, math.inf)
        assert edges[bisect.bisect_left(edges, low) - 1] <= found <= edges[bisect.bisect_left(edges, high)], figure.key


def test_every_query_returns_numbers_with_the_labels_of_its_legend(shop):
    board, now = shop.stack.board(), time.time()
    for target in board.targets:
        query = board.interpolate(target["expr"], HOUR, service=shop.service)
        rows = shop.stack.prometheus.api("query_range", query=query, start=now - 10, end=now + 0.01, step=10)["result"]
        # The shop has no event loop to block.
        assert bool(rows) == (target["legendFormat"] != "blocked"), query
        for row in rows:
            assert math.isfinite(float(row["values"][-1][1]))
            assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) <= set(row["metric"])


@pytest.mark.parametrize("limit", [1, 2])
def test_the_shares_that_are_served_are_exact(shop, limit):
    """These limits are edges of exponential buckets too."""
    counts, chosen = marks(shop.calls, limit), {"ttft": str(limit)}
    streams = sum(counts.values())
    assert counts["given up"] == 3
    assert shop.panel("Calls") == len(shop.calls)
    assert shop.panel("First token within", **chosen) == pytest.approx(counts["met"] / (streams - 3))
    assert shop.panel("Given up", **chosen) == shop.panel("Not served", "Given", **chosen) == pytest.approx(3 / streams)
    assert shop.panel("Not served", "First token", **chosen) == pytest.approx(counts["missed"] / streams)


def test_a_limit_between_exponential_edges_is_off_by_at_most_the_calls_within_a_tenth_of_it(shop):
    paces = figures(shop.calls, catalog.TIME_PER_OUTPUT_TOKEN)
    doubt = statistics.mean(0.008 / 1.1 < each < 0.008 * 1.1 for each in paces) if shop.stack.sdk else 1e-9
    met = pytest.approx(statistics.mean(each <= 0.008 for each in paces), abs=doubt)
    assert shop.panel("Time per token within", tpot="0.008") == met
    assert 1 - shop.panel("Not served", "Time per token", tpot="0.008") == met


def test_the_table_of_models(shop):
    def column(name):
        return shop.panel(MODELS, name, by=MODEL)

    by_model = {model: marks([c for c in shop.calls if c[names.MODEL] == model], 2) for model in column("Not served")}
    unserved = {model: 1 - counts["met"] / sum(counts.values()) for model, counts in by_model.items()}
    assert set(unserved) == {"main", "long", "flaky", "voice"}
    assert column("Not served") == pytest.approx(unserved)
    assert column("Given up") == pytest.approx({"main": 0, "long": 0, "voice": 0, "flaky": 3 / 9})
    assert column("Failed") == pytest.approx({"flaky": 4 / 9})
    assert column("Calls") == Counter(call[names.MODEL] for call in shop.calls)
    waits = figures(shop.calls, catalog.TIME_TO_FIRST_TOKEN, "main")
    for name, percent in (("First token, median", 50), ("First token, tail", 95)):
        assert set(column(name)) <= {"main", "long"}
        assert_percentile(shop, column(name)["main"], catalog.TIME_TO_FIRST_TOKEN, waits, percent)
    speed = statistics.median(figures(shop.calls, catalog.DECODE_SPEED, "main"))
    assert column("Decode speed")["main"] == pytest.approx(speed, rel=0.1)


def test_the_panels_of_sessions(shop):
    counts = marks(shop.sessions, 2, catalog.SESSION_TEXT_WAIT, names.TEXT_OUTCOME)
    assert shop.panel(SESSIONS, "Sessions") == len(shop.sessions) == 24
    assert shop.panel(SESSIONS, "Not served") == pytest.approx(1 - counts["met"] / 24)
    assert shop.panel(SESSIONS, "Given up") == pytest.approx(3 / 24)
    wait, whole = catalog.SESSION_TEXT_WAIT, catalog.SESSION_DURATION
    for name, figure, percent in (("Wait, median", wait, 50), ("Wait, tail", wait, 95), ("Duration", whole, 50)):
        assert_percentile(shop, shop.panel(SESSIONS, name), figure, figures(shop.sessions, figure), percent)
    parts = catalog.SESSION_MODEL_TIME, catalog.SESSION_RETRY_TIME, catalog.SESSION_OTHER_TIME
    model, retry, other = (sum(figures(shop.sessions, figure)) / 24 for figure in parts)
    phases = {"model": model, "retry": retry, "other": other - retry}
    found = shop.panel("Time per session, by phase", by="tokenpace_phase")
    assert dict.fromkeys(phases, 0) | found == pytest.approx(phases)


def test_the_time_in_each_phase_of_a_call(shop):
    phases = {name: sum(figures(shop.calls, figure, "main")) / 100 for name, figure in catalog.PHASES.items()}
    phases["first_token"] -= phases["connect"]
    found = shop.panel("Time per call, by phase", by="tokenpace_phase", model="main")
    assert dict.fromkeys(phases, 0) | found == pytest.approx(phases, abs=0.01)
    retries = sum(figures(shop.calls, catalog.RETRY_TIME, "flaky")) / 9
    found = shop.panel("Time per call, by phase", by="tokenpace_phase", model="flaky")
    assert found.get("retry", 0) == pytest.approx(retries)


def test_every_graph_of_percentiles(shop):
    """The chosen percentile counts from the fast end, which for a speed is the top."""
    for figure in (catalog.TIME_TO_FIRST_TOKEN, catalog.GENERATION_TIME, catalog.GENERATION_SPEED):
        for percent in (50, 95, 99) if figure.unit == catalog.SECONDS else (50, 5, 1):
            found = shop.panel(figure.title, f"P{percent:02}")
            assert_percentile(shop, found, figure, figures(shop.calls, figure), percent)
    for figure, by, model, rank in (
        (catalog.TIME_TO_FIRST_TOKEN, "prompt size", "long", 95),
        (catalog.PREFILL_SPEED, "model and cache", "long", 5),
        (catalog.DURATION, "model", "main", 95),
        (catalog.THROUGHPUT, "model", "main", 5),
        (catalog.TIME_TO_FIRST_AUDIO, "model", "voice", 95),
        (catalog.AUDIO_SPEED, "model", "voice", 5),
    ):
        found = shop.panel(f"{figure.title} by {by}", model=model)
        assert_percentile(shop, found, figure, figures(shop.calls, figure, model), rank)
    durations = figures(shop.operations, catalog.OPERATION_DURATION)
    assert_percentile(shop, shop.panel("Operation duration by model"), catalog.OPERATION_DURATION, durations, 95)


def test_the_counting_panels_are_exact(shop):
    assert shop.panel("Errors and retries", "failed", by="error_type") == {"429": 4}
    assert shop.panel("Errors and retries", "retried", by="error_type") == {"503": 1}
    operation = "{{gen_ai_operation_name}}"
    assert shop.panel("Operations", operation, by="gen_ai_operation_name") == {"embeddings": 2}
    assert shop.panel("Operations", operation + " failed", by="error_type") == {"400": 1}
    withheld = Counter(call[names.WITHHELD] for call in shop.calls if names.WITHHELD in call)
    assert shop.panel("Speeds withheld", by="tokenpace_withheld") == withheld
    assert set(shop.panel("Calls in flight", by=MODEL).values()) == {0}
    tokens = {"input": 200_000, "cached_input": 1_200_000, "output": 400, "reasoning": 200}
    assert shop.panel("Tokens", by="tokenpace_token_type", model="long") == tokens


def test_an_exemplar_leads_to_its_trace(shop, jaeger):
    query = shop.stack.board().query("Time to first token", "P50", service=shop.service, model="main")
    found = shop.stack.prometheus.api("query_exemplars", query=query, start=time.time() - 3600, end=time.time())
    exemplar = found[0]["exemplars"][0]
    trace, span_id = f"/api/traces/{exemplar['labels']['trace_id']}", exemplar["labels"]["span_id"]
    (span,) = eventually(lambda: [span for span in jaeger.spans(trace) or () if span["spanID"] == span_id])
    tags = {tag["key"]: tag["value"] for tag in span["tags"]}
    assert tags["tokenpace.time_to_first_token"] == pytest.approx(float(exemplar["value"]))


def test_every_rule_runs_and_the_recorded_counts_are_exact(shop):
    prometheus, counts = shop.stack.prometheus, marks(shop.calls, 2)
    for part, count in (("missed", counts["missed"]), ("judged", counts["met"] + counts["missed"])):
        name = f'tokenpace:first_token_{part}:increase1h{{job="{shop.service}"}}'
        eventually(lambda name=name, count=count: prometheus.total(name) == count)
    assert {rule["health"] for group in prometheus.api("rules")["groups"] for rule in group["rules"]} == {"ok"}
