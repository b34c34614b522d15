import statistics
from datetime import datetime, timedelta, timezone
from math import inf, nan

import numpy as np
import pytest
from support.call_logs import by_group, call, document, failure, report, session, stream, write

from tokenpace._cli.analysis import prefill
from tokenpace._cli.analysis.columns import CALL_FIGURES
from tokenpace._core import names

POINTS = (1, 5, 10, 25, 50, 75, 90, 95, 99)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


def figures(log, *flags):
    return {name: group["figures"] for name, group in by_group(document(log, *flags)["groups"]).items()}


@pytest.mark.parametrize("size", [2, 101])
def test_every_percentile_of_every_figure_equals_numpys(log, size):
    rng = np.random.default_rng(size)
    keys = [figure.key for figure in CALL_FIGURES if figure is not prefill.SERVER_SPEED]
    truth = {model: {key: rng.lognormal(0, 2, size).tolist() for key in keys} for model in "ab"}
    write(log, (call(m, cache="miss", **{k: truth[m][k][i] for k in keys}) for i in range(size) for m in "ab"))
    found = figures(log, "--by", "model", "--min-calls", 1)
    for model, columns in truth.items():
        for key, values in columns.items():
            reported = [found[model][key][f"p{point:02}"] for point in POINTS]
            assert reported == np.percentile(values, POINTS).tolist()
            second_opinion = statistics.quantiles(values, n=100, method="inclusive")
            assert reported == pytest.approx([second_opinion[point - 1] for point in POINTS])


def test_speeds_rank_from_the_highest_and_times_from_the_lowest(log):
    write(log, [stream(0.2, 50, "quick start"), stream(0.9, 150, "quick flow")] * 20)
    found = figures(log, "--by", "model")
    assert [found["quick start"][key]["rank"] for key in ("time_to_first_token", "decode_speed")] == [1, 2]
    assert [found["quick flow"][key]["rank"] for key in ("time_to_first_token", "decode_speed")] == [2, 1]


def test_equal_medians_share_a_rank(log):
    write(log, [stream(model="a"), stream(model="b"), stream(speed=10, model="c")] * 20)
    assert [found["decode_speed"]["rank"] for found in figures(log).values()] == [1, 1, 3]


def test_a_small_group_has_a_median_and_a_range_but_no_rank(log):
    write(log, [stream(speed=10)] * 20 + [stream(speed=500 + n, model="rare") for n in range(19)])
    rare = figures(log)["rare/north"]["decode_speed"]
    assert (rare["count"], rare["min"], rare["max"], rare["rank"], rare["p50"]) == (19, 500, 518, None, 509)
    assert rare["p95"] is None
    assert "500 to 518" in report(log, "--figure", "decode_speed").out
    assert figures(log, "--min-calls", 19)["rare/north"]["decode_speed"]["rank"] == 1


def test_values_that_are_not_finite_and_positive_are_left_out_and_counted(log):
    write(log, [stream()] * 19 + [call(decode_speed=value) for value in (0, -5.0, inf, nan, 1e308)])
    found = document(log)
    speed = found["groups"][0]["figures"]["decode_speed"]
    assert (speed["count"], speed["rank"], found["calls"]) == (19, None, 24)
    assert found["left_out"]["impossible_values"] == 5


def test_no_retry_counts_as_a_retry_time_of_zero(log):
    write(log, [call(retry_time=0.0)] * 30 + [call(retry_time=4.0)] * 2)
    retry = figures(log)["small/north"]["retry_time"]
    assert (retry["count"], retry["p50"], retry["rank"]) == (32, 0, None)


def test_errors_and_withheld_calls_are_counted_beside_the_figures(log):
    withheld = call(withheld="buffered", time_to_first_token=0.5)
    write(log, [stream()] * 20 + [failure(time_to_first_token=9.0)] * 3 + [withheld] * 2 + [call(outcome="cancelled")])
    (group,) = document(log)["groups"]
    counts = group["calls"], group["errors"], group["withheld"], group["cancelled"]
    assert counts == (26, {"503": 3}, {"buffered": 2}, 1)
    first = group["figures"]["time_to_first_token"]
    assert (first["count"], first["max"], group["figures"]["decode_speed"]["count"]) == (25, 9.0, 20)


def test_prefill_is_ranked_on_cache_misses_only(log):
    speeds = {"miss": 9000.0, "hit": 400_000.0, "unknown": 300_000.0}
    write(log, [call(prefill_speed=speed, cache=cache) for cache, speed in speeds.items()] * 20)
    prefill = figures(log)["small/north"]["prefill_speed"]
    assert (prefill["count"], prefill["max"]) == (20, 9000)
    assert "leaves out 40 calls" in report(log, "--figure", "prefill_speed").out
    ranks = {cache: found["prefill_speed"]["rank"] for cache, found in figures(log, "--by", "cache").items()}
    assert ranks == {"miss": 1, "hit": None, "unknown": None}


def test_calls_can_be_grouped_by_any_key(log):
    table = [
        ("model", names.MODEL, "other", "other"),
        ("server", names.HOST, "gpu", "gpu"),
        ("port", names.PORT, 8000, "8000"),
        ("served-by", names.SERVED_BY, "upstream", "upstream"),
        ("prompt_size", names.PROMPT_SIZE, "64k+", "64k+"),
        ("streaming", names.STREAM, False, "false"),
        ("new-connection", names.NEW_CONNECTION, True, "true"),
        ("session", names.SESSION, "checkout", "checkout"),
        ("label:model", "model", "a label", "a label"),
        (names.FINISH_REASONS, names.FINISH_REASONS, ["stop"], '["stop"]'),
        # Nothing that a label is called, or holds, can clash with the SQL.
        *((name, name, "it's\0", "it's\0") for name in ("wait", "line", "Route", 'it\'s "{odd}"')),
    ]
    write(log, [stream(3.0, more={key: value for _, key, value, _ in table})] * 2 + [stream()] * 3)
    groups = document(log, "--by", ",".join(by for by, *_ in table), "--ttft", "1s")["groups"]
    assert (len(groups), groups[0]["calls"], groups[0]["by"]) == (2, 2, {by: shown for by, _, _, shown in table})


def test_token_counts_are_figures_too(log):
    write(log, [stream(more={names.OUTPUT_TOKENS: tokens}) for tokens in (0, 1500, 2000)])
    assert "small north 3 1,500 0 to 2,000" in " ".join(report(log, "--figure", "output_tokens").out.split())


def test_two_servers_on_one_host_are_two_groups(log):
    servers = [stream(speed=speed, more={names.HOST: "gpu", names.PORT: port}) for port, speed in ((1, 40), (2, 90))]
    found = figures(write(log, servers * 20))
    assert {name: each["decode_speed"]["p50"] for name, each in found.items()} == {
        "small/north/1": 40,
        "small/north/2": 90,
    }


def test_embeddings_are_listed_apart_from_the_ranking_and_the_objective(log):
    embedding = call("vectors", {names.OPERATION: "embeddings"}, duration=9.0)
    found = document(write(log, [stream(duration=1.0), embedding]), "--duration", "2s")
    assert (list(by_group(found["groups"])), found["objective"]["met"]) == (["small/north"], True)
    assert by_group(found["operations"])["embeddings/vectors/north"]["figures"]["duration"]["p50"] == 9


def test_prompt_sizes_are_listed_from_small_to_large(log):
    write(log, [call(prompt_size=size) for size in sorted(names.PROMPT_SIZES)])
    assert list(figures(log, "--by", "prompt-size")) == list(names.PROMPT_SIZES)


def test_a_misspelt_label_is_refused_with_the_choices(log):
    status, _, err = report(write(log, [stream(more={"region": "eu"})]), "--by", "regoin")
    assert status == 2
    assert "--by regoin: no call has that label" in err
    assert "session, region" in err


def test_since_counts_back_from_now(log):
    now = datetime.now(timezone.utc)
    write(log, [stream()] * 3, now - timedelta(hours=25))
    write(log, [stream()] * 2, now - timedelta(hours=23))
    assert document(log, "--since", "24h")["calls"] == 2
    assert report(log, "--since", "1h") == (2, "", f"tokenpace: no calls in {log}: every line is older than --since\n")


def test_warm_up_is_left_out_and_counted(log):
    write(log, [stream(first=30.0, **{"bench.warmup": True})] * 2 + [stream(**{"bench.warmup": False})])
    assert figures(log)["small/north"]["time_to_first_token"]["max"] == 0.5
    assert "Left out: 2 warm-up calls." in report(log).out


def test_sessions_show_model_time_against_other_time_and_are_not_calls(log):
    times = [("eu", 3.0, 0.0), ("eu", 3.0, 2.0), ("us", 1.0, 9.0)]
    write(log, [stream()])
    write(log, [session(more={"region": r}, duration=m + o, model_time=m, other_time=o) for r, m, o in times])
    found = document(log, "--by", "model,region")
    europe = by_group(found["sessions"])["agent/eu"]
    assert (found["calls"], europe["sessions"], europe["mean_model_time"], europe["mean_other_time"]) == (1, 2, 3, 1)
    assert "agent eu 2 4.00s 3.00s 1.00s" in " ".join(report(log, "--by", "region").out.split())


def test_figure_chooses_what_is_shown(log):
    write(log, [stream(overhead=0.002)])
    assert "Overhead" not in report(log).out
    assert "Overhead" in report(log, "--figure", "all").out
    assert list(figures(log, "--figure", "overhead,decode-speed")["small/north"]) == ["overhead", "decode_speed"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--since", "24"], "not a duration"),
        (["--min-calls", "0"], "not a whole number"),
        (["--figure", "speed"], "no such figure"),
        (["--by", "time"], "cannot group by 'time'"),
        (["--by", "model,"], "cannot group by ''"),
        (["--by", "Time"], "cannot be told from the key 'time'"),
        (["--ttft", "1s", "--objective", "101"], "not a percentage"),
        (["--on", "session", "--duration", "1s"], "the log has none"),
        (["--min-system-speed", "100"], "a log from tokenpace bench --save"),
        (["--tolerance", "10"], "needs --baseline"),
        (["--baseline", "absent.jsonl"], "cannot read absent.jsonl"),
    ],
)
def test_a_bad_flag_exits_2_and_names_the_cause(log, flags, cause):
    status, out, err = report(write(log, [stream()]), *flags)
    assert (status, out) == (2, "")
    assert cause in err
