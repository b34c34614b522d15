from datetime import datetime, timezone

import numpy as np
import pytest
from support import cases
from support.call_logs import call, document, failure, report, session, stream, write

from tokenpace._cli.analysis import intervals
from tokenpace._core import names


def run(seed, calls=20, *, slower=1.0, noise=0.05, **more):
    rng = np.random.default_rng(seed)
    jitter = rng.lognormal(0, noise, (calls, 2)).tolist()
    return [stream(0.5 * slower * first, 100 / slower * speed, **more) for first, speed in jitter]


@pytest.fixture
def logs(tmp_path_factory):
    def logs(old, new):
        folder = tmp_path_factory.mktemp("runs")
        return write(folder / "new.jsonl", new), "--baseline", write(folder / "old.jsonl", old)

    return logs


def verdicts(*argv):
    changes = document(*argv)["baseline"]["changes"]
    return {(change["figure"], change["statistic"]): change["verdict"] for change in changes}


@pytest.mark.parametrize("seed", range(2))
def test_a_15_percent_slowdown_is_flagged_but_not_a_rerun(logs, seed):
    assert report(*logs(run(seed), run(seed + 100, slower=1.15))).status == 1
    assert report(*logs(run(seed), run(seed + 100))).status == 0


def test_the_interval_holds_the_true_change(logs):
    changes = document(*logs(run(1, 100), run(2, 100, slower=1.15)))["baseline"]["changes"]
    first = next(change for change in changes if change["figure"] == "time_to_first_token")
    assert 0.1 < first["low"] < 0.15 < first["high"] < 0.2


def test_a_stalled_call_neither_hides_a_slowdown_nor_makes_one(logs):
    stall = [stream(first=20.0, speed=3.0)] * 2
    assert report(*logs(run(1) + stall, run(2, slower=1.15))).status == 1
    assert report(*logs(run(1), run(2) + stall)).status == 0


def test_a_slowdown_by_retries_alone_is_flagged_in_plain_words(logs):
    retried = [each | {"tokenpace.perceived_time_to_first_token": 5.0} for each in [stream()] * 600]
    status, out, _ = report(*logs([stream()] * 600, retried))
    assert (status, out.splitlines()[0]) == (
        1,
        "Worse than the baseline: small / north, typical perceived time to first token +900.0%; "
        "small / north, P95 perceived time to first token +900.0%.",
    )


def test_unstreamed_calls_are_compared_on_their_duration(logs):
    old, new = ([call(more={names.STREAM: False}, throughput=50.0, duration=each)] * 20 for each in (1.0, 10.0))
    assert verdicts(*logs(old, new)) == {("throughput", "typical"): "no clear change", ("duration", "typical"): "worse"}


def test_slower_sessions_are_flagged_though_their_calls_are_the_same(logs):
    argv = logs(run(1) + [session(duration=2.0)] * 20, run(2) + [session(duration=3.0)] * 20)
    assert [what for what, verdict in verdicts(*argv).items() if verdict == "worse"] == [
        ("session.duration", "typical")
    ]


def test_a_server_that_took_another_port_is_still_compared(logs):
    assert report(*logs(run(1, more={names.PORT: 1}), run(2, slower=1.15, more={names.PORT: 2}))).status == 1


def test_a_faster_run_passes(logs):
    argv = logs(run(1), run(2, slower=0.8))
    assert (report(*argv).status, set(verdicts(*argv).values())) == (0, {"better"})


def test_a_rerun_of_many_noisy_groups_raises_no_alarm(logs):
    old, new = ([each for n in range(80) for each in run(n + seed, noise=0.4, model=f"m{n}")] for seed in (0, 1000))
    assert report(*logs(old, new)).status == 0


def test_one_slow_group_is_found_among_many(logs):
    old = [each for n in range(30) for each in run(n, model=f"m{n}")]
    new = [each for n in range(30) for each in run(n + 100, slower=1.15 if n == 7 else 1, model=f"m{n}")]
    changes = document(*logs(old, new))["baseline"]["changes"]
    assert {change["by"]["model"] for change in changes if change["verdict"] == "worse"} == {"m7"}


def test_a_sure_change_under_the_tolerance_is_ignored(logs):
    argv = logs(run(1, noise=0.001), run(2, noise=0.001, slower=1.03))
    assert (report(*argv).status, report(*argv, "--tolerance", 2).status) == (0, 1)


def test_a_few_milliseconds_more_to_the_first_token_are_ignored(logs):
    assert report(*logs([stream(first=0.01)] * 20, [stream(first=0.015)] * 20)).status == 0


def test_a_slower_tail_is_flagged_though_the_typical_call_is_the_same(logs):
    found = verdicts(*logs(run(1, 600), run(2, 510) + run(3, 90, slower=3)))
    assert found["time_to_first_token", "typical"] == "no clear change"
    assert found["time_to_first_token", "p95"] == found["decode_speed", "p05"] == "worse"


@pytest.mark.parametrize(("good", "failed", "status"), [(0, 5, 1), (70, 30, 1), (99, 1, 0)])
def test_clearly_more_failures_are_a_regression(logs, good, failed, status):
    assert report(*logs(run(1, good + failed), run(2, good) + [failure()] * failed)).status == status


@pytest.mark.parametrize(
    ("on", "ended_by", "worse"),
    [
        ("call", "cancelled", {"given_up"}),
        ("session", "cancelled", {"given_up"}),
        ("call", "empty", {"empty"}),
        ("call", "interrupted", set()),
    ],
)
def test_clearly_more_calls_with_no_answer_are_a_regression(logs, on, ended_by, worse):
    make = getattr(cases, on)
    found = verdicts(*logs([make(0.5, "token")] * 50, [make(0.5, "token")] * 30 + [make(1.5, ended_by)] * 20))
    assert {figure for (figure, _), verdict in found.items() if verdict == "worse"} == worse


def test_giving_up_that_is_spread_over_small_groups_is_a_regression(logs):
    def groups(given_up):
        calls = [cases.call(0.5, "token")] * (30 - given_up) + [cases.call(1.5, "cancelled")] * given_up
        return [each | {names.MODEL: f"model {number}"} for number in range(8) for each in calls]

    status, out, _ = report(*logs(groups(0), groups(6)))
    assert (status, out.splitlines()[0]) == (1, "Worse than the baseline: all calls, share given up +20.0 points.")


def test_more_traffic_to_a_group_that_fails_as_often_as_before_is_no_regression(logs):
    flaky, steady = [stream(model="flaky"), failure("flaky")], [stream()] * 49 + [failure()]
    assert report(*logs(flaky * 10 + steady * 4, flaky * 100 + steady)).status == 0


def test_failures_are_seen_when_the_groups_come_from_the_reply(logs):
    argv = logs(run(1, 100, prompt_size="<1k"), run(2, 70, prompt_size="<1k") + [failure()] * 30)
    assert verdicts(*argv, "--by", "prompt-size")["errors", "share"] == "worse"


def test_benchmarks_are_compared_like_with_like(logs):
    def trials(seed, light, heavy):
        labels = {"target": "local", "workload": "1k"}
        alone = run(seed, light, more=labels | {"load": "1 user"})
        return alone + run(seed + 1, heavy, slower=3, more=labels | {"load": "8 users"})

    argv = logs(trials(1, 100, 20), trials(3, 20, 100))
    assert list(document(*argv)["baseline"]["changes"][0]["by"]) == ["target", "workload", "load"]
    assert (report(*argv).status, report(*argv, "--by", "model").status) == (0, 1)


def test_what_only_one_run_has_is_listed(logs):
    out = report(*logs(run(1) + run(2, model="gone"), run(3) + run(4, model="fresh"))).out
    assert "2 comparisons could not be made: 1 not in the baseline; 1 only in the baseline." in out
    assert "gone north everything only in the baseline" in " ".join(out.split())


@pytest.mark.parametrize(
    ("new", "cause"), [(run(2, model="other"), "no model, provider in common"), ([call()] * 9, "nothing to compare")]
)
def test_runs_that_cannot_be_compared_do_not_pass(logs, new, cause):
    status, _, err = report(*logs(run(1), new))
    assert status == 2
    assert cause in err


def test_since_leaves_the_baseline_whole(logs):
    new, flag, old = logs(run(1), run(2))
    write(new, run(3, slower=1.15), datetime.now(timezone.utc))
    assert report(new, flag, old, "--since", "1h").status == 1


@pytest.mark.parametrize(
    ("risk", "freedom", "value"),
    [(0.025, 1, 12.706), (0.025, 2, 4.303), (0.005, 5, 4.032), (0.001, 10, 4.144), (0.0005, 120, 3.373)],
)
def test_students_t_agrees_with_the_tables(risk, freedom, value):
    assert intervals.student(risk, freedom) == pytest.approx(value, abs=0.001)


@pytest.mark.parametrize("sizes", [(5, 5), (20, 20), (10, 200)])
def test_the_interval_for_a_long_tailed_rerun_is_above_zero_no_more_than_it_may_be(sizes):
    rng = np.random.default_rng(1)
    samples = ([0.2 + rng.lognormal(-1, 1, size) for size in sizes] for _ in range(2000))
    assert sum(intervals.typical(old, new, 0.01).low > 0 for old, new in samples) <= 20
