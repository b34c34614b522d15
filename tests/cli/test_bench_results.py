"""The arithmetic of a benchmark, on calls that are made up."""

import itertools
import statistics

import pytest

from tokenpace._cli.bench import chart, prompts, results, summary
from tokenpace._cli.bench.caller import Call
from tokenpace._cli.bench.plan import Load, Plan, Target, Workload
from tokenpace._cli.bench.runner import arrival_times
from tokenpace._cli.limits import Limits

TARGET = Target("t", "openai", "http://127.0.0.1/v1/chat/completions", "m", local=True)
WORKLOAD = Workload("w", output_tokens=100)


def call(start=0, first=1, end=2, **figures):
    record = {"outcome": "ok", "usage.output_tokens": 100, **figures}
    return Call({f"tokenpace.{key}": value for key, value in record.items() if value is not None}, start, first, end)


def result(calls, users=2, **fields):
    return results.Result(TARGET, WORKLOAD, Load(users=users), list(calls), **fields)


@pytest.mark.parametrize("offset", [0, 0.3, 2, 3.9])
def test_users_give_the_same_system_speed_wherever_the_edges_fall_in_their_calls(offset):
    calls = [call(start + late, start + late + 3, start + late + 4) for start in (0, 4, 8) for late in (0, offset)]
    assert result(calls, steady=[(offset, 12)]).system_speed() == pytest.approx((0.5, 50))


def test_a_reply_that_speeds_up_after_the_steady_time_counts_for_what_had_come():
    slow_then_fast = call(0, 0, 4)
    slow_then_fast.progress = [(0, 1), (2, 11), (4, 101)]
    assert result([call(0, 0, 2), slow_then_fast], steady=[(0, 2)]).system_speed() == pytest.approx((0.55, 55))


def test_users_who_take_turns_with_other_targets_count_only_their_own_time():
    assert result([call(0, 1, 2), call(7, 8, 9)], steady=[(0, 2), (7, 9)]).system_speed() == (0.5, 50)


@pytest.mark.parametrize(("service", "behind"), [(1, False), (2, True)])
def test_a_rate_that_the_server_cannot_keep_up_meets_no_limit(service, behind):
    calls = [call(n, n * service, (n + 1) * service, perceived_time_to_first_token=1) for n in range(31)]
    found = results.Result(TARGET, WORKLOAD, Load(rate=1), calls, [(service, 30)])
    assert found.system_speed().requests == pytest.approx(1 / service)
    assert (found.fell_behind(), found.meets(Limits(ttft=2))) == (behind, not behind)


def test_failed_calls_add_nothing_to_system_speed():
    assert result([call(), call(outcome="error")], steady=[(0, 2)]).system_speed() == (0.5, 50)


def test_system_tokens_are_withheld_when_a_call_has_no_count():
    assert result([call(), call(**{"usage.output_tokens": None})], steady=[(0, 2)]).system_speed() == (1, None)


@pytest.mark.parametrize("steady", [[], [(2, 1)], [(1, 2)]])
def test_system_speed_is_withheld_when_the_load_was_hardly_steady(steady):
    assert result([call()], steady=steady).system_speed() is None


@pytest.mark.parametrize(
    ("record", "warm_cache", "speed"),
    [
        ({"server.prefill_time": 0.5}, False, 200),
        ({"server.prefill_time": 0.5, "usage.cache_read.input_tokens": 20, "cache": "miss"}, True, 160),
        ({"server.prefill_time": 0.5, "prefill_speed": 150}, False, 200),
        ({"prefill_speed": 150}, False, 150),
        ({"prefill_speed": 150, "cache": "hit"}, False, None),
        ({"server.prefill_time": 0.001}, True, None),
        ({"server.prefill_time": 0}, False, None),
    ],
)
def test_prefill_counts_only_tokens_known_to_have_been_read(record, warm_cache, speed):
    assert results.prefill_speed(call(**{"usage.input_tokens": 100, **record}).record, warm_cache) == speed


@pytest.mark.parametrize(
    ("waits", "users"), [([1, 1, 1], 3), ([1, 1, 3], 2), ([1, 3, 1], 1), ([3, 1, 1], 3), ([3, 3, 3], None)]
)
def test_the_highest_load_is_the_last_to_pass_before_one_fails(waits, users):
    sweep = [result([call(perceived_time_to_first_token=wait)], users=n) for n, wait in enumerate(waits, 1)]
    best = results.highest_load(sweep, Limits(ttft=2))
    assert (best and best.load.users) == users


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


def test_the_tail_is_the_slow_end_of_each_figure():
    calls = [call(time_to_first_token=n / 1000, decode_speed=n) for n in range(100, 201)]
    (section,) = summary.sections(Plan((TARGET,), (WORKLOAD,)), [result(calls)])
    assert section.tables[0].rows[0][3:6] == ["150ms (195ms)", summary.DASH, "150 (105)"]


def test_arrivals_keep_the_rate_and_are_spread_like_poissons():
    gaps = [later - earlier for earlier, later in itertools.pairwise(arrival_times(4, 2000))]
    assert statistics.mean(gaps) == pytest.approx(0.25, rel=0.01)
    assert statistics.stdev(gaps) == pytest.approx(0.25, rel=0.1)


@pytest.mark.parametrize("size", [100, 1000, 100_000])
def test_a_made_up_prompt_has_as_many_words_as_tokens_were_asked_for(size):
    script = prompts.Script(Workload("w", size))
    assert prompts.fewest_tokens(script.to_send(script.opening(0))) == size


def test_text_without_spaces_still_has_a_least_size():
    assert prompts.fewest_tokens([{"role": "user", "content": "你好" * 2000}]) == 1000


def test_the_chart_puts_each_point_at_its_speeds():
    points = [summary.Point("1 user", 100, 100, False), summary.Point("8 users", 400, 50, True)]
    lines = chart.draw({"t": points}, 80)
    ticks = next(line for line in lines if " 400" in line)
    top, middle = (next(line for line in lines if line.split()[0] == tick) for tick in ("100", "50"))
    assert (top.index("o 1"), middle.index("* 8")) == (ticks.index("100"), ticks.index("400"))
    assert max(map(len, lines)) <= 80
