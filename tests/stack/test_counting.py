"""The arithmetic under every panel and rule, on series whose every sample is known."""

import itertools
import random

import pytest
from support import grafana
from support.promtool import Traffic, check, equals

from tokenpace._cli.monitoring import promql
from tokenpace._core import catalog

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
    counted = f"({calls('5m')} or vector(0))"
    estimates = (equals(f"{counted} >= {since} <= bool {since + 1}", back + since, 1) for since in range(5))
    check(tmp_path, inputs, *estimates, *(equals(counted, back + since, 5) for since in range(5, 8)))


def test_a_restart_under_the_same_id_is_counted_on_both_sides(tmp_path):
    inputs = {CALLS: "1000+10x20 10+10x20", ALIVE: "0x41"}
    check(tmp_path, inputs, *(equals(calls("5m"), minute, 50) for minute in range(19, 30)))


def test_a_restart_just_as_the_window_opens_is_low_for_one_scrape_at_most(tmp_path):
    inputs = {CALLS: "30x10 10+10x10", ALIVE: "0x21"}
    check(tmp_path, inputs, equals(calls("4m59s"), 15, 20), equals(calls("4m59s"), 16, 50))


def test_a_delta_series_that_expired_starts_again_from_zero(tmp_path):
    inputs = {CALLS: "3x5 stale _x10 5x5", ALIVE: "0x30"}
    check(tmp_path, inputs, equals(calls("5m"), 18, 5))


def test_a_process_older_than_prometheus_brings_its_past_for_one_window(tmp_path):
    """The documented limit: nothing tells it from a new process."""
    inputs = {CALLS: "_x10 5000+1x20", ALIVE: "_x10 0x20"}
    check(tmp_path, inputs, equals(calls("5m"), 14, 5004), equals(calls("5m"), 15, 5))


# Each kind of stream: whether it misses a limit of 2 s, and what it records.
KINDS = {
    "prompt": (False, {"stream_wait": 2}),
    "empty": (False, {"ended": "empty", "stream_wait": 1}),
    "stopped early": (False, {"outcome": "cancelled", "ended": "cancelled", "stream_wait": 1}),
    "stopped midway": (False, {"outcome": "cancelled", "stream_wait": 1}),
    "broke midway": (False, {"outcome": "error", "stream_wait": 1}),
    "late": (True, {"stream_wait": 3}),
    "late and empty": (True, {"ended": "empty", "stream_wait": 3}),
    "refused": (True, {"outcome": "error", "ended": "error", "stream_wait": 0.1}),
    "timed out": (True, {"outcome": "error", "ended": "error", "stream_wait": 60}),
    "late, then broke": (True, {"outcome": "error", "stream_wait": 3}),
    "given up": (True, {"outcome": "cancelled", "ended": "cancelled", "stream_wait": 5}),
    "late, then stopped": (True, {"outcome": "cancelled", "stream_wait": 3}),
}


def check_mixes(folder, mixes, traffic):
    """Each mix is a count for each kind, and goes to a model of its own, beside calls that do not stream."""
    checks = []
    for model, mix in enumerate(mixes):
        traffic.calls([1], 9, model=str(model)).calls([1], 2, model=str(model), outcome="error")
        for kind, count in mix.items():
            traffic.calls([1, 2], count, model=str(model), **KINDS[kind][1])
        total, missed = 2 * sum(mix.values()), 2 * sum(count * KINDS[kind][0] for kind, count in mix.items())
        for part, truth in (("missed", missed), ("total", total)):
            checks.append(
                equals(f'tokenpace:first_token_{part}:increase5m{{gen_ai_request_model="{model}"}}', 3, truth)
            )
        checks.append(equals(grafana.query("First token within", model=str(model)), 3, 1 - missed / total))
    check(folder, traffic, *checks, rules=[grafana.ROOT / "deploy/rules.yml"])


@pytest.mark.parametrize("edge", ["{:g}".format, str], ids=["2", "2.0"])
def test_each_kind_of_stream_misses_once_or_not_at_all(tmp_path, edge):
    check_mixes(tmp_path, [{kind: 7} for kind in KINDS], Traffic(edge))


def test_misses_are_exact_for_every_pair_of_kinds_and_for_larger_mixes(tmp_path):
    chance = random.Random(1)
    mixes = [
        *itertools.combinations(KINDS, 2),
        *(chance.sample(list(KINDS), size) for size in range(3, len(KINDS) + 1)),
    ]
    check_mixes(tmp_path, [{kind: chance.randint(1, 9) for kind in mix} for mix in mixes], Traffic())


def test_buckets_without_the_limit_give_no_share_rather_than_a_share_of_none(tmp_path):
    """As when an app's own view replaces the edges."""
    traffic = Traffic().streams([1]).unanswered([1], outcome="error", after=1)
    check(tmp_path, traffic, equals(promql.Window("5m").within(catalog.STREAM_WAIT, "2.2"), 2, None))


@pytest.mark.parametrize("edge", ["{:g}".format, str], ids=["2", "2.0"])
def test_every_limit_on_the_dashboard_selects_its_own_bucket(tmp_path, edge):
    traffic, checks = Traffic(edge).streams([1], first=1.9, tpot=0.07), []
    for name, title, value in (("ttft", "First token within", 1.9), ("tpot", "Time per token within", 0.07)):
        for limit in (option["value"] for option in grafana.VARIABLES[name]["options"]):
            checks.append(equals(grafana.query(title, **{name: limit}), 2, value <= float(limit)))
    check(tmp_path, traffic, *checks)
