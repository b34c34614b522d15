"""The arithmetic of a benchmark, on calls that are made up."""

import csv
import itertools
import json
import random
import re
import statistics
from datetime import datetime, timezone

import pytest

from tokenpace._cli.analysis.limits import Limits
from tokenpace._cli.bench import chart, failures, formats, results, summary, winners
from tokenpace._cli.bench.caller import MeasuredCall
from tokenpace._cli.bench.plan import AS_LOGGED, Load, Plan, Target, Workload
from tokenpace._cli.bench.runner import arrival_times
from tokenpace._cli.bench.summary import Point
from tokenpace._cli.page import benchmark as webpage

WORKLOAD = Workload("w", output_tokens=100)


def target(name):
    return Target(name, "openai", "http://127.0.0.1/v1/chat/completions", "m", local=True)


TARGET = target("t")


def call(start=0, end=2, **figures):
    figures = {"outcome": "ok", "usage.output_tokens": 100, **figures}
    record = {f"tokenpace.{key}": value for key, value in figures.items() if value is not None}
    return MeasuredCall(record if figures["outcome"] == "ok" else {**record, "error.type": "500"}, start, end)


def result(calls, users=2, *, load=None, target=TARGET, complete=True, **fields):
    return results.Result(target, WORKLOAD, load or Load(users=users), list(calls), complete, **fields)


def outcome(done, **settings):
    plan = Plan(tuple(dict.fromkeys(each.target for each in done)), (WORKLOAD,), **settings)
    started = datetime(2026, 1, 31, 9, 30, tzinfo=timezone.utc)
    return summary.Outcome(plan, started, done, None, list(summary.sections(plan, done)), [])


def sweep(*waits):
    return [result([call(perceived_time_to_first_token=wait)], users=n) for n, wait in enumerate(waits, 1)]


@pytest.mark.parametrize("offset", [0, 0.3, 2, 3.9])
def test_users_give_the_same_system_speed_wherever_the_edges_fall_in_their_calls(offset):
    calls = [call(start + late, start + late + 4) for start in (0, 4, 8) for late in (0, offset)]
    assert result(calls).system_speed() == pytest.approx((0.5, 50))


def test_users_who_take_turns_with_other_targets_count_only_their_own_time():
    assert result([call(0, 2), call(7, 9)], users=1).system_speed() == (0.5, 50)


@pytest.mark.parametrize(("service", "behind"), [(1, False), (2, True)])
def test_a_rate_that_the_server_cannot_keep_up_meets_no_limit(service, behind):
    calls = [call(n, (n + 1) * service, perceived_time_to_first_token=n * (service - 1)) for n in range(31)]
    found = result(calls, load=Load(rate=1))
    assert found.system_speed().requests == pytest.approx(1 / service)
    assert (found.fell_behind(), found.meets(Limits(ttft=99))) == (behind, not behind)


def test_a_log_that_ends_in_a_burst_does_not_leave_a_server_behind():
    assert not result([call(start, start + 1) for start in (*range(30), *[30] * 20)], load=AS_LOGGED).fell_behind()


def test_failed_calls_add_nothing_to_system_speed():
    assert result([call(), call(outcome="error")]).system_speed() == (0.5, 50)


def test_system_tokens_are_withheld_when_a_call_has_no_count():
    assert result([call(), call(**{"usage.output_tokens": None})]).system_speed() == (1, None)


@pytest.mark.parametrize(
    ("claimed", "reasoning", "cause"),
    [(3000, 0, "excess_output"), (60, 0, "excess_output"), (32, 0, None), (930, 900, None)],
)
def test_a_claim_of_far_more_tokens_than_were_asked_for_fails(claimed, reasoning, cause):
    record = call(
        decode_speed=5167, **{"usage.output_tokens": claimed, "usage.reasoning.output_tokens": reasoning}
    ).record
    failures.check(record, failures.Expected(0, 30))
    assert (record.get("error.type"), "tokenpace.decode_speed" in record) == (cause, not cause)


@pytest.mark.parametrize(
    ("waits", "users"), [([1, 1, 1], 3), ([1, 1, 3], 2), ([1, 3, 1], 1), ([3, 1, 1], 3), ([3, 3, 3], None)]
)
def test_the_highest_load_is_the_last_to_pass_before_one_fails(waits, users):
    best = results.highest_load(sweep(*waits), Limits(ttft=2))
    assert (best and best.load.users) == users


def test_the_verdict_says_why_a_higher_load_that_passed_does_not_count():
    ((sentence, _),) = outcome(sweep(1, 3, 1), limits=Limits(ttft=2)).sections[0].verdicts
    assert sentence.endswith("is 1 user. The pass at 3 users does not count: 2 users missed them, so it may be luck.")


@pytest.mark.parametrize("wait", [1, 3])
def test_a_load_that_was_cut_short_neither_meets_nor_misses(wait):
    done = sweep(1, wait)
    done[1].complete = False
    (section,) = outcome(done, limits=Limits(ttft=2)).sections
    assert section.verdicts[0].sentence.endswith("is 1 user, the highest judged.")
    assert [row[-1] for row in section.tables[1].rows] == ["met", "not judged"]


@pytest.mark.parametrize(("failed", "meets"), [(1, True), (2, False)])
def test_failed_calls_count_against_the_limits(failed, meets):
    calls = [call(perceived_time_to_first_token=1)] * (100 - failed) + [call(outcome="error")] * failed
    assert result(calls).meets(Limits(ttft=2)) is meets


def test_a_withheld_figure_does_not_meet_its_limit():
    assert not result([call(perceived_time_to_first_token=1, withheld="no_usage")]).meets(Limits(2, 0.1))


@pytest.mark.parametrize(
    ("figures", "fields", "sign"),
    [
        ({}, {"cpu_share": 0.95}, "it used 95% of a core"),
        ({}, {"late_starts": 2}, "it started 2 trials late"),
        ({"withheld": "busy_process"}, {}, "it was too busy to time every call"),
        ({"provider_duration": 1, "overhead": 0.1, "consumer_lag": 0.1}, {}, "it added 20% to the time of the calls"),
        ({"provider_duration": 1, "overhead": 0.001, "withheld": "no_usage"}, {"cpu_share": 0.3}, None),
    ],
)
def test_the_signs_of_an_overloaded_client(figures, fields, sign):
    assert result([call(**figures)] * 2, **fields).client_trouble() == sign


@pytest.mark.parametrize(
    ("step", "cells"), [(1, ["150ms (195ms; 199ms)", "150 (105; 101)"]), (5, ["150ms (195ms)", "150 (105)"])]
)
def test_the_tail_is_the_slow_end_of_each_figure_and_goes_to_1_percent_with_calls_enough(step, cells):
    calls = [call(time_to_first_token=n / 1000, decode_speed=n) for n in range(100, 201, step)]
    assert outcome([result(calls)]).sections[0].tables[0].rows[0][3:6:2] == cells


def field(chance, *factors, calls=20):
    def one(factor):
        slowness = factor * chance.lognormvariate(0, 0.2)
        return call(time_to_first_token=slowness, decode_speed=100 / slowness)

    return [result([one(f) for _ in range(calls)], target=target(str(n))) for n, f in enumerate(factors)]


def test_the_winner_has_the_least_time_and_the_most_speed_and_the_interval_holds_the_truth():
    wait, speed = winners.contests(field(random.Random(1), 2, 1, 1.5))
    assert [(contest.leader, contest.second, contest.clear) for contest in (wait, speed)] == [("1", "2", True)] * 2
    assert wait.lead.low < -1 / 3 < wait.lead.high < 0 < speed.lead.low < 0.5 < speed.lead.high


@pytest.mark.parametrize("targets", [2, 4])
def test_equal_targets_seldom_have_a_winner(targets):
    chance = random.Random(2)
    assert sum(next(winners.contests(field(chance, *[1] * targets))).clear for _ in range(200)) <= 10


def test_a_target_whose_calls_mostly_fail_does_not_win_on_the_rest():
    done = field(random.Random(3), 0.1, 1, 2)
    done[0].calls += [call(outcome="error")] * 20
    assert {(contest.leader, *contest.absent) for contest in winners.contests(done)} == {("1", "0")}


def test_every_format_has_the_same_figures_and_keeps_a_name_as_text():
    calls = [call(time_to_first_token=0.25, perceived_time_to_first_token=0.25)] * 2
    shown = outcome([result(calls, target=target("=a|b"))], limits=Limits(ttft=2))
    (record,) = json.loads(formats.as_json(shown))["results"]
    (row,) = csv.DictReader(formats.as_csv(shown).splitlines())
    assert (record["target"], record["system_speed"], record["highest_load"]) == ("=a|b", 100, True)
    assert record["figures"]["time_to_first_token"] == {"unit": "s", "count": 2, "p50": 0.25, "p95": 0.25, "p99": None}
    assert (row["target"], row["system_speed"], row["time_to_first_token.p50"]) == ("'=a|b", "100.0", "0.25")
    assert "| =a\\|b | 2 users | 2/2 | 250ms (250ms) |" in formats.as_markdown(shown)


def test_the_page_has_its_date_and_shows_failures_as_failures(tmp_path):
    webpage.write(tmp_path / "page.html", outcome([result([call(), call(outcome="error")])]))
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "2026-01-31 09:30 UTC" in page
    assert re.search(r'class="verdict bad">(<[^>]+>)*1 of 2 calls failed', page)


def test_arrivals_keep_the_rate_and_are_spread_like_poissons():
    gaps = [later - earlier for earlier, later in itertools.pairwise(arrival_times(4, 2000))]
    assert statistics.mean(gaps) == pytest.approx(0.25, rel=0.01)
    assert statistics.stdev(gaps) == pytest.approx(0.25, rel=0.1)


def test_the_chart_puts_each_point_at_its_speeds():
    points = [Point("1 user", 100, 100, True, False), Point("8 users", 400, 50, True, True)]
    lines = chart.draw({"t": points}, 80)
    ticks = next(line for line in lines if " 400" in line)
    top, middle = (next(line for line in lines if line.split()[0] == tick) for tick in ("100", "50"))
    assert (top.index("o 1"), middle.index("* 8")) == (ticks.index("100"), ticks.index("400"))
    assert max(map(len, lines)) <= 80


CROWDED = [Point(f"{users} users", 400, 400 / users, users <= 9, users == 9) for users in (4, 8, 9, 10, 11, 32)]


def test_the_star_has_its_own_label_in_a_crowd_and_a_miss_looks_different():
    drawn = "\n".join(chart.draw({"t": CROWDED}, 80))
    assert re.search(r"\* 9$", drawn, re.MULTILINE)
    assert "o 4" in drawn
    assert "x 32" in drawn


def test_labels_that_would_overprint_are_left_to_the_pointer_but_never_the_stars():
    pile = [Point(f"{users} users", 400, 50, True, users == 9) for users in range(1, 10)]
    sides = webpage.label_sides(pile, 460, 115)
    assert pile[-1] in sides
    assert len(set(sides.values())) == len(sides) < len(pile)
