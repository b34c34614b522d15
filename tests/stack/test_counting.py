"""The arithmetic under every panel and rule, on series whose every sample is known."""

import itertools

import pytest
from support import grafana
from support.promtool import Traffic, check, equals

from tokenpace._cli import promql

pytestmark = pytest.mark.stack

CALLS, ALIVE = 'tokenpace_calls_total{job="shop", instance="1"}', 'tokenpace_active_calls{job="shop", instance="1"}'


def calls(window):
    return promql.Window(window).growth(promql.CALLS)


def test_a_new_series_counts_from_zero_for_one_window(tmp_path):
    inputs = {CALLS: "_x10 3 3 3 4 4 4 4 4 4 4", ALIVE: "0x20"}
    expected = {9: None, 10: 3, 13: 4, 14: 4, 15: 1, 19: 0}
    check(tmp_path, inputs, *(equals(calls("5m"), minute, value) for minute, value in expected.items()))


def test_a_process_seen_once_is_counted(tmp_path):
    inputs = {CALLS: "_x10 7 stale", ALIVE: "_x10 0 stale"}
    check(tmp_path, inputs, equals(calls("5m"), 10, 7), equals(calls("5m"), 14, 7), equals(calls("5m"), 16, None))


def test_an_old_series_gives_only_its_growth(tmp_path):
    inputs = {CALLS: "1000+2x120", ALIVE: "0x120"}
    check(tmp_path, inputs, equals(calls("5m"), 100, 10), equals(calls("1h"), 100, 120))


def test_a_window_of_one_scrape_is_exact(tmp_path):
    inputs = {CALLS: "_ 5 6 9 9", ALIVE: "_ 0x3"}
    check(tmp_path, inputs, *(equals(calls("1m"), minute, value) for minute, value in enumerate([None, 5, 1, 3, 0])))


def test_an_expired_process_counts_until_its_calls_leave_the_window(tmp_path):
    inputs = {CALLS: "100x20 110 110 110 110 110 stale", ALIVE: "0x25 stale"}
    check(tmp_path, inputs, equals(calls("15m"), 30, 10), equals(calls("15m"), 38, 0), equals(calls("15m"), 45, None))


@pytest.mark.parametrize("gap", [1, 10, 600])
def test_a_process_back_in_sight_does_not_bring_its_past(tmp_path, gap):
    """As after a failed scrape, a restart of the Collector, or a night with the laptop shut."""
    inputs = {CALLS: f"5000x20 stale _x{gap} 5000+1x10", ALIVE: f"0x20 stale _x{gap} 0x10"}
    back = 22 + gap
    check(tmp_path, inputs, *(equals(calls("5m"), back + since, min(since, 5)) for since in range(8)))


def test_a_restart_under_the_same_id_is_counted_on_both_sides(tmp_path):
    inputs = {CALLS: "1000+10x20 10+10x20", ALIVE: "0x41"}
    check(tmp_path, inputs, *(equals(calls("5m"), minute, 50) for minute in range(19, 30)))


def test_a_restart_just_as_the_window_opens_is_seen_though_the_count_catches_up(tmp_path):
    inputs = {CALLS: "30x10 10+10x10", ALIVE: "0x21"}
    check(tmp_path, inputs, equals(calls("4m59s"), 15, 50))


def test_a_delta_series_that_expired_starts_again_from_zero(tmp_path):
    inputs = {CALLS: "3x5 stale _x10 5x5", ALIVE: "0x30"}
    check(tmp_path, inputs, equals(calls("5m"), 18, 5))


def test_a_process_older_than_prometheus_brings_its_past_for_one_window(tmp_path):
    """The documented limit: nothing tells it from a new process."""
    inputs = {CALLS: "_x10 5000+1x20", ALIVE: "_x10 0x20"}
    check(tmp_path, inputs, equals(calls("5m"), 14, 5004), equals(calls("5m"), 15, 5))


# Each kind of call: whether it misses a limit of 2 s, and what it records.
KINDS = {
    "prompt": (False, {"perceived_time_to_first_token": 2}),
    "not streamed": (False, {"withheld": "not_streamed"}),
    "empty": (False, {"withheld": "no_output"}),
    "stopped early": (False, {"outcome": "cancelled", "unanswered_wait": 1}),
    "stopped midway": (False, {"outcome": "cancelled", "perceived_time_to_first_token": 1}),
    "late": (True, {"perceived_time_to_first_token": 3}),
    "late, rate withheld": (True, {"withheld": "busy_process", "perceived_time_to_first_token": 3}),
    "refused": (True, {"outcome": "error", "unanswered_wait": 0.1}),
    "timed out": (True, {"outcome": "error", "unanswered_wait": 60}),
    "broke midway": (True, {"outcome": "error", "perceived_time_to_first_token": 1}),
    "late, then broke": (True, {"outcome": "error", "perceived_time_to_first_token": 3}),
    "failed unstreamed": (True, {"outcome": "error"}),
    "given up": (True, {"outcome": "cancelled", "unanswered_wait": 5}),
    "late, then stopped": (True, {"outcome": "cancelled", "perceived_time_to_first_token": 3}),
}


def missed(model):
    return promql.first_token(promql.Window("5m", (promql.one_of(promql.MODEL, [model]),)), "2").missed


@pytest.mark.parametrize("edge", ["{:g}".format, str], ids=["2", "2.0"])
def test_each_kind_of_call_misses_once_or_not_at_all(tmp_path, edge):
    traffic = Traffic(edge)
    for kind, (_, records) in KINDS.items():
        traffic.streams([1], 50, model=kind).calls([2], 7, model=kind, **records)
    check(tmp_path, traffic, *(equals(missed(kind), 3, 7 * misses) for kind, (misses, _) in KINDS.items()))


def test_failures_of_every_kind_add_up_with_late_calls(tmp_path):
    traffic = Traffic()
    for _, records in KINDS.values():
        if records.get("outcome") != "cancelled" and records != KINDS["broke midway"][1]:
            traffic.calls([1], 1, **records)
    check(tmp_path, traffic, equals(missed("gpt"), 2, 6))


def test_a_mix_of_misses_is_never_overcounted_nor_under_half(tmp_path):
    traffic, checks = Traffic(), []
    for pair in itertools.combinations(KINDS, 2):
        model = " + ".join(pair)
        for kind in pair:
            traffic.calls([1], 4, model=model, **KINDS[kind][1])
        truth = sum(4 * KINDS[kind][0] for kind in pair)
        checks.append(equals(f"({missed(model)} or vector(0)) <= {truth} >= bool {truth / 2}", 2, 1))
    check(tmp_path, traffic, *checks)


def test_without_the_histograms_only_failures_miss(tmp_path):
    traffic = Traffic().calls([1], 50).calls([1], 2, outcome="error")
    check(tmp_path, traffic, equals(missed("gpt"), 2, 2))


@pytest.mark.parametrize("edge", ["{:g}".format, str], ids=["2", "2.0"])
def test_every_limit_on_the_dashboard_selects_its_own_bucket(tmp_path, edge):
    traffic, checks = Traffic(edge).streams([1], first=1.9, tpot=0.07), []
    for name, title, value in (("ttft", "First token within", 1.9), ("tpot", "Time per token within", 0.07)):
        for limit in (option["value"] for option in grafana.VARIABLES[name]["options"]):
            checks.append(equals(grafana.query(title, **{name: limit}), 2, value <= float(limit)))
    check(tmp_path, traffic, *checks)
