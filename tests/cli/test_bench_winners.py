"""Who wins a benchmark, and who may not."""

import dataclasses
import random

import numpy as np
import pytest
from support.bench_runs import failure, outcome, reply, run

from tokenpace._cli.bench import winners
from tokenpace._cli.bench.plan import Load

FIGURES = ["time_to_first_token", "duration", "decode_speed", "throughput"]


def replies(slowness, count=20, noise=0.02, **figures):
    chance = random.Random(slowness)
    factors = (slowness * chance.lognormvariate(0, noise) for _ in range(count))
    return [reply(factor / 2, 100 / factor, **figures) for factor in factors]


def contests(users=1, **targets):
    """Each target's calls, or its calls and more of its run's fields."""
    runs = [(calls, {}) if isinstance(calls, list) else calls for calls in targets.values()]
    found = outcome(*(run(calls, users, name=name, **more) for name, (calls, more) in zip(targets, runs, strict=True)))
    return {contest.figure.key: contest for contest in found.contests}


def winning(found):
    return [found[figure].winner for figure in FIGURES]


def test_the_winner_has_the_least_time_and_the_most_speed_and_the_interval_holds_the_truth():
    found = contests(a=replies(2, noise=0.1), b=replies(1, noise=0.1), c=replies(1.5, noise=0.1))
    wait, speed = found["time_to_first_token"], found["decode_speed"]
    assert [(contest.winner, contest.second) for contest in found.values()] == [("b", "c")] * 4
    assert wait.lead.low < -1 / 3 < wait.lead.high < 0 < speed.lead.low < 0.5 < speed.lead.high


@pytest.mark.parametrize("failed", [3, 4, 8])
def test_a_quicker_target_that_hangs_wins_nothing(failed):
    found = contests(steady=replies(1), erratic=replies(0.5, 20 - failed) + [failure(0, 9, "timeout")] * failed)
    assert winning(found) == [None] * 4
    assert found["duration"].reasons == [f"erratic failed {failed} of 20 calls"]


def test_a_reply_that_breaks_off_counts_for_its_wait_and_is_the_slowest_at_the_rest():
    broken = failure(0, 1, wait_outcome="token", stream_wait=0.25, time_to_first_token=0.25)
    assert winning(contests(a=replies(1), b=replies(0.5, 16) + [broken] * 4)) == ["b", None, None, None]


def test_one_failure_does_not_cost_a_far_quicker_target_its_win():
    assert winning(contests(a=replies(1), b=[*replies(0.5, 19), failure()])) == ["b"] * 4


@pytest.mark.parametrize("failed", [2, 6, 9])
def test_failing_does_not_save_a_slower_target_from_losing(failed):
    assert winning(contests(a=replies(1), b=replies(1.2, 20 - failed) + [failure()] * failed)) == ["a"] * 4


@pytest.mark.parametrize(
    "collapse",
    [[failure()] * 20, replies(0.1, 5) + [failure()] * 15, ([failure()] * 2, {"complete": False, "abandoned": True})],
)
def test_a_load_at_which_one_target_collapsed_is_a_win_for_the_other(collapse):
    found = contests(8, a=replies(1), b=collapse)
    assert winning(found) == ["a"] * 4
    assert found["duration"].reasons[0].startswith("b failed")


def test_nobody_wins_where_all_collapsed():
    assert winning(contests(a=replies(1, 9) + [failure()] * 11, b=[failure()] * 20)) == [None] * 4


@pytest.mark.parametrize("lacking", [5, 20])
def test_nobody_wins_a_figure_that_was_withheld_from_a_rival(lacking):
    withheld = replies(0.2, lacking, withheld="buffered", decode_speed=None)
    speed = contests(a=replies(1), b=replies(2), c=withheld + replies(3, 20 - lacking))["decode_speed"]
    assert (speed.winner, speed.leader, speed.absent) == (None, "a", ["c"])
    assert speed.reasons == [f"c lacks the figure for {lacking} of 20 calls"]


def test_a_lead_that_the_withheld_calls_could_undo_is_no_win():
    rival = [reply(speed=speed) for speed in (*[90] * 13, 130, 140, 150)]
    withheld = replies(1, 4, withheld="short_generation", decode_speed=None)
    assert contests(a=replies(1), b=rival)["decode_speed"].winner == "a"
    speed = contests(a=replies(1), b=rival + withheld)["decode_speed"]
    assert (speed.winner, speed.reasons) == (None, ["b lacks the figure for 4 of 20 calls"])


def test_nobody_wins_against_a_rival_whose_load_was_cut_short():
    found = contests(a=replies(1), b=(replies(2), {"complete": False}))
    assert (winning(found), found["duration"].reasons) == ([None] * 4, ["the load on b was cut short"])


@pytest.mark.parametrize(("users", "first_token"), [(1, "brief"), (8, None)])
def test_stopping_early_wins_nothing_that_it_helps(users, first_token):
    found = contests(users, full=replies(1), brief=replies(0.9, tokens=30))
    assert winning(found)[:2] == [first_token, None]
    assert found["duration"].reasons == ["brief stopped early, at 30 tokens against 100"]


def test_slightly_shorter_replies_do_not_undo_a_large_lead():
    assert contests(a=replies(1), b=replies(0.5, tokens=90))["duration"].winner == "b"


def test_the_ranking_goes_by_the_time_for_a_reply_of_the_same_length():
    targets = {
        "late but fast": [reply(2.3, 400)] * 20,
        "brief": [reply(0.2, 50, tokens=10)] * 20,
        "prompt": [reply(0.1, 150)] * 20,
        "erratic": [reply(0.05, 500)] * 16 + [failure()] * 4,
    }
    ranking = outcome(*(run(calls, 1, name=name) for name, calls in targets.items())).sections[0].ranking
    assert [row[1:4] for row in ranking.rows[:3]] == [
        ["1", "prompt", "767ms"],
        ["2", "brief", "2.20s"],
        ["3", "late but fast", "2.55s"],
    ]


def false_winners(targets, loads, tables, seed=0):
    """The share of tables that name any winner among identical targets, whose figures vary independently."""
    chance = np.random.default_rng(seed)
    alike = outcome(*(run(replies(1), name=str(name)) for name in range(targets))).results

    def drawn(result, users):
        samples = {figure: chance.lognormal(0, 0.2, len(sample)) for figure, sample in result.samples.items()}
        return dataclasses.replace(result, load=Load(users=users), samples=samples)

    drawings = ([drawn(result, users + 1) for users in range(loads) for result in alike] for _ in range(tables))
    return sum(any(contest.winner for contest in winners.contests(each)) for each in drawings) / tables


@pytest.mark.parametrize(("targets", "loads"), [(2, 3), (2, 6), (4, 1)])
def test_identical_targets_seldom_have_a_winner_anywhere_in_the_table(targets, loads):
    assert false_winners(targets, loads, 60) <= 0.05


@pytest.mark.soak
@pytest.mark.parametrize(("targets", "loads"), [(2, 1), (2, 3), (2, 6), (3, 6)])
def test_the_rate_of_false_winners(targets, loads):
    rate = false_winners(targets, loads, 2000)
    print(f"{targets} targets at {loads} loads: {rate:.1%}")
    assert rate <= 0.05
