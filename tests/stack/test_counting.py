"""The arithmetic under every panel and rule, on series whose every sample is known."""

import functools

import pytest
from support.promtool import Promtool, Traffic, equals

from tokenpace._cli.monitoring import promql
from tokenpace._core import catalog

pytestmark = pytest.mark.stack

CALLS, ALIVE = 'tokenpace_calls_total{job="shop", instance="1"}', 'tokenpace_active_calls{job="shop", instance="1"}'


@pytest.fixture
def check(tmp_path):
    """For the classic form. The native one rests on Prometheus's zero samples, so test_processes.py has a real one."""
    return functools.partial(Promtool(tmp_path, native=False).check, rules=[])


def calls(window):
    return promql.Window(False, window).growth(promql.CALLS)


def test_a_new_series_counts_from_zero_for_one_window(check):
    inputs = {CALLS: "_x10 3 3 3 4 4 4 4 4 4 4", ALIVE: "0x20"}
    expected = {9: None, 10: 3, 13: 4, 14: 4, 15: 1, 19: 0}
    check(inputs, *(equals(calls("5m"), minute, value) for minute, value in expected.items()))


def test_a_process_seen_once_is_counted(check):
    inputs = {CALLS: "_x10 7 stale", ALIVE: "_x10 0 stale"}
    check(inputs, equals(calls("5m"), 10, 7), equals(calls("5m"), 14, 7), equals(calls("5m"), 16, None))


def test_an_old_series_gives_only_its_growth(check):
    inputs = {CALLS: "1000+2x120", ALIVE: "0x120"}
    check(inputs, equals(calls("5m"), 100, 10), equals(calls("1h"), 100, 120))


def test_a_window_of_one_scrape_is_exact(check):
    inputs = {CALLS: "_ 5 6 9 9", ALIVE: "_ 0x3"}
    check(inputs, *(equals(calls("1m"), minute, value) for minute, value in enumerate([None, 5, 1, 3, 0])))


def test_an_expired_process_counts_until_its_calls_leave_the_window(check):
    inputs = {CALLS: "100x20 110 110 110 110 110 stale", ALIVE: "0x25 stale"}
    check(inputs, equals(calls("15m"), 30, 10), equals(calls("15m"), 38, 0), equals(calls("15m"), 45, None))


@pytest.mark.parametrize("gap", [1, 10, 600])
def test_a_process_back_in_sight_does_not_bring_its_past(check, gap):
    """As after a failed scrape, a restart of the Collector, or a night with the laptop shut."""
    inputs = {CALLS: f"5000x20 stale _x{gap} 5000+1x10", ALIVE: f"0x20 stale _x{gap} 0x10"}
    back = 22 + gap
    counted = f"({calls('5m')} or vector(0))"
    estimates = (equals(f"{counted} >= {since} <= bool {since + 1}", back + since, 1) for since in range(5))
    check(inputs, *estimates, *(equals(counted, back + since, 5) for since in range(5, 8)))


def test_a_restart_under_the_same_id_is_counted_on_both_sides(check):
    inputs = {CALLS: "1000+10x20 10+10x20", ALIVE: "0x41"}
    check(inputs, *(equals(calls("5m"), minute, 50) for minute in range(19, 30)))


def test_a_restart_just_as_the_window_opens_is_low_for_one_scrape_at_most(check):
    inputs = {CALLS: "30x10 10+10x10", ALIVE: "0x21"}
    check(inputs, equals(calls("4m59s"), 15, 20), equals(calls("4m59s"), 16, 50))


def test_a_delta_series_that_expired_starts_again_from_zero(check):
    inputs = {CALLS: "3x5 stale _x10 5x5", ALIVE: "0x30"}
    check(inputs, equals(calls("5m"), 18, 5))


def test_a_process_older_than_prometheus_brings_its_past_for_one_window(check):
    """The documented limit: nothing tells it from a new process."""
    inputs = {CALLS: "_x10 5000+1x20", ALIVE: "_x10 0x20"}
    check(inputs, equals(calls("5m"), 14, 5004), equals(calls("5m"), 15, 5))


def test_calls_that_no_export_could_report_count_only_in_windows_that_span_the_silence(tmp_path):
    """Natively, as when the Collector is down for half an hour. Nothing tells when in the silence they were made."""
    traffic = Traffic().streams(range(50)).out_of_sight(range(10, 40))
    short, long = (promql.Window(True, window).growth(promql.CALLS) for window in ("5m", "35m"))
    Promtool(tmp_path, native=True).check(traffic, equals(short, 42, 20), equals(long, 42, 350), rules=[])


def test_buckets_without_the_limit_give_no_share_rather_than_a_share_of_none(check):
    """As when an app's own view replaces the edges."""
    traffic = Traffic().streams([1]).unanswered([1], outcome="error", after=1)
    within = promql.Window(False, "5m").within(catalog.STREAM_WAIT, "2.2", 'tokenpace_wait_outcome="token"')
    check(traffic, equals(within, 2, None))


@pytest.mark.parametrize("edge", ["{:g}".format, str], ids=["2", "2.0"])
def test_every_limit_on_the_dashboard_selects_its_own_bucket(promtool, edge):
    traffic, board, checks = Traffic(edge).streams([1], first=1.9, tpot=0.07), promtool.board(), []
    for name, title, value in (("ttft", "First token within", 1.9), ("tpot", "Time per token within", 0.07)):
        for limit in (option["value"] for option in board.variables[name]["options"]):
            checks.append(equals(board.query(title, **{name: limit}), 2, value <= float(limit)))
    promtool.check(traffic, *checks, rules=[])
