"""The arithmetic and the verdicts of a benchmark, on calls that are made up."""

import csv
import itertools
import json
import re
import statistics

import pytest
from support.bench_runs import call, failure, outcome, reply, run, steady

from tokenpace._cli.bench import failures, formats, terminal
from tokenpace._cli.bench.plan import AS_LOGGED, Load
from tokenpace._cli.bench.runner import arrival_times
from tokenpace._cli.bench.summary import SweepPoint


def result(calls, users=2, ttft=None, tpot=None, **fields):
    return outcome(run(calls, users, **fields), ttft=ttft, tpot=tpot).results[0]


def sweep(*waits):
    return [run([reply(wait)], users) for users, wait in enumerate(waits, 1)]


def verdict(*runs, **settings):
    (found,) = outcome(*runs, **settings).sections[0].verdicts
    return found.passed, found.sentence


@pytest.mark.parametrize("offset", [0, 0.3, 3.9])
def test_users_give_the_same_system_speed_wherever_the_edges_fall_in_their_calls(offset):
    calls = [call(start + late, start + late + 4) for start in (0, 4, 8) for late in (0, offset)]
    assert result(calls).speed == pytest.approx((0.5, 50))


def test_users_who_take_turns_with_other_targets_count_only_their_own_time():
    assert result([call(0, 2), call(7, 9)], users=1).speed == (0.5, 50)


@pytest.mark.parametrize(("service", "behind"), [(1, False), (2, True)])
def test_a_rate_that_the_server_cannot_keep_up_meets_no_limit(service, behind):
    calls = [reply(n * (service - 1) + 0.001, 99 / service, start=n) for n in range(31)]
    found = result(calls, load=Load(rate=1), ttft=99)
    assert found.speed.requests == pytest.approx(1 / service)
    assert (found.fell_behind(), found.meets()) == (behind, not behind)


def test_a_server_that_falls_behind_misses_even_where_no_call_can_be_judged():
    behind = run([call(number, 2 * number + 2) for number in range(31)], load=Load(rate=1))
    (printed,) = json.loads(formats.as_json(outcome(behind, tpot=1)))["results"]
    assert (printed["meets_limits"], printed["within_limits"]) == (False, None)


def test_a_log_that_ends_in_a_burst_does_not_leave_a_server_behind():
    assert not result([call(start, start + 1) for start in (*range(30), *[30] * 20)], load=AS_LOGGED).fell_behind()


def test_failed_calls_add_nothing_to_system_speed():
    assert result([call(), failure(0, 2)]).speed == (0.5, 50)


def test_system_tokens_are_withheld_when_a_call_has_no_count():
    assert result([call(), call(**{"usage.output_tokens": None})]).speed == (1, None)


@pytest.mark.parametrize(("failed", "speed"), [(0, 30), (2, 20), (6, 0)])
def test_shedding_calls_does_not_raise_the_speed_per_user(failed, speed):
    calls = [reply(speed=each) for each in (10, 20, 30, 40, 50)] + [failure()] * failed
    assert result(calls).per_user_speed() == speed


@pytest.mark.parametrize(
    ("claimed", "reasoning", "cause"),
    [(3000, 0, "excess_output"), (60, 0, "excess_output"), (32, 0, None), (930, 900, None)],
)
def test_a_claim_of_far_more_tokens_than_were_asked_for_fails(claimed, reasoning, cause):
    record = reply(tokens=claimed, **{"usage.reasoning.output_tokens": reasoning}).record
    failures.check(record, failures.Expected(0, 30))
    assert (record.get("error.type"), "tokenpace.decode_speed" in record) == (cause, not cause)


@pytest.mark.parametrize(
    ("waits", "highest"),
    [([1, 1, 1], ["3 users"]), ([1, 1, 3], ["2 users"]), ([1, 3, 1], ["1 user"]), ([3, 1, 1], []), ([3, 3], [])],
)
def test_the_highest_load_is_the_last_to_pass_before_any_misses(waits, highest):
    printed = json.loads(formats.as_json(outcome(*sweep(*waits), ttft=2)))
    assert [each["load"] for each in printed["results"] if each["highest_load"]] == highest


@pytest.mark.parametrize(("waits", "passed"), [([1, 3, 1], True), ([3, 3, 1], False)])
def test_the_verdict_says_why_a_higher_load_that_passed_does_not_count(waits, passed):
    found, sentence = verdict(*sweep(*waits), ttft=2)
    assert found is passed
    assert sentence.endswith("The pass at 3 users does not count: above a load that missed, it may be luck.")


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        ([reply(2.5), reply(3.25)], "the first token was over 2s in 2 of 10 calls, by up to 1.25s"),
        ([reply(speed=10)] * 2, "the time per token was over 80ms in 2 of 10 calls, by up to 20.0ms"),
        (
            [failure(), reply(3)],
            "1 of 10 calls failed; the first token was over 2s in 1 of 10 calls, by up to 1.00s",
        ),
    ],
)
def test_a_miss_names_its_limit_and_its_size(bad, why):
    (section,) = outcome(*(run([reply()] * 8 + bad, users) for users in (2, 4)), ttft=2, tpot=0.08).sections
    assert section.verdicts[0].sentence.endswith(f"At 2 users, {why}.")
    assert f"t at 4 users missed the limits: {why}." in section.notes


@pytest.mark.parametrize("wait", [1, 3])
def test_a_load_that_was_cut_short_neither_meets_nor_misses(wait):
    (section,) = outcome(run([reply()], 1), run([reply(wait)], complete=False), ttft=2).sections
    assert section.verdicts[0].sentence.endswith("is 1 user, the highest judged.")
    assert [row[-1] for row in section.tables[1].rows] == ["met", "not judged"]


@pytest.mark.parametrize(("failed", "percent", "passed"), [(1, 99, True), (2, 99, False), (2, 98, True)])
def test_failed_calls_count_against_the_objective(failed, percent, passed):
    assert verdict(run([reply()] * (100 - failed) + [failure()] * failed), ttft=2, percent=percent)[0] is passed


@pytest.mark.parametrize(("failed", "meets"), [(0, None), (1, None), (8, False)])
def test_a_withheld_figure_does_not_meet_its_limit_or_hide_failures(failed, meets):
    withheld = reply(withheld="no_usage", time_per_output_token=None, decode_speed=None)
    assert result([withheld] * 200 + [failure()] * failed, ttft=2, tpot=0.1).meets() is meets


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
    calls = [reply(n / 1000, n) for n in range(100, 201, step)]
    assert outcome(run(calls)).sections[0].tables[0].rows[0][3:6:2] == cells


def test_a_server_that_words_each_error_differently_does_not_flood_the_notes():
    calls = [failure(problem="busy")] * 5 + [failure(problem=f"request {number} failed") for number in range(9)]
    notes = outcome(run(calls)).sections[0].notes
    assert notes[0] == "t at 2 users: 5 of 14 calls failed (503): busy."
    assert notes[3:] == ["t at 2 users: 7 of 14 calls failed (503): with 7 other messages."]


def test_every_format_has_the_same_figures_and_keeps_a_name_as_text():
    shown = outcome(run([reply(0.25, 99 / 1.75)] * 2, name="=a|b"), ttft=2)
    (record,) = json.loads(formats.as_json(shown))["results"]
    (row,) = csv.DictReader(formats.as_csv(shown).splitlines())
    assert (record["target"], record["system_speed"], record["highest_load"]) == ("=a|b", 100, True)
    assert record["figures"]["time_to_first_token"] == {"unit": "s", "count": 2, "p50": 0.25, "p95": 0.25, "p99": None}
    assert (row["target"], row["system_speed"], row["time_to_first_token.p50"]) == ("'=a|b", "100.0", "0.25")
    assert "| =a\\|b | 2 users | 2/2 | 250ms (250ms) |" in formats.as_markdown(shown)


def test_arrivals_keep_the_rate_and_are_spread_like_poissons():
    gaps = [later - earlier for earlier, later in itertools.pairwise(arrival_times(4, 2000))]
    assert statistics.mean(gaps) == pytest.approx(0.25, rel=0.01)
    assert statistics.stdev(gaps) == pytest.approx(0.25, rel=0.1)


def test_the_chart_puts_each_point_at_its_speeds():
    points = [SweepPoint("1 user", 100, 100, True, False), SweepPoint("8 users", 400, 50, True, True)]
    lines = terminal.chart({"t": points}, joined=False).splitlines()
    top, middle = (next(line for line in lines if line.split()[0] == tick) for tick in ("100", "50"))
    zero, last = lines[-2].index("0"), lines[-2].index("400")
    assert (top.index("o 1"), middle.index("* 8")) == pytest.approx((zero + (last - zero) / 4, last), abs=0.5)
    assert "".join(lines).isascii()


def test_the_star_has_its_own_label_in_a_crowd_and_a_miss_looks_different():
    crowd = [SweepPoint(f"{users} users", 400, 400 / users, users <= 9, users == 9) for users in (4, 8, 9, 10, 11, 32)]
    drawn = terminal.chart({"t": crowd}, joined=True)
    assert re.findall(r"[*ox] \d+", drawn) == ["o 4", "* 9", "x 32"]


def test_a_load_at_which_every_call_failed_is_in_the_chart(capsys):
    terminal.show(outcome(run(steady(2)), run([failure()] * 8, 8)))
    assert re.search(
        r"^ +0 \| x 8$.*every call failed: t at 8 users", capsys.readouterr().out, re.MULTILINE | re.DOTALL
    )
