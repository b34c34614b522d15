"""Made-up prompts, replayed logs and the search for the highest load. Nothing here makes a call."""

import gzip
import json
import math
import statistics

import pytest
from support.bench_server import shared_words

from tokenpace._cli.bench import prompts, replay, runner
from tokenpace._cli.bench.plan import AS_LOGGED, Load, LoggedTraffic, Plan, Shape, Workload
from tokenpace._cli.errors import UsageError


def line(second=0, tokens=(100, 10), **more):
    record = {"time": f"2026-01-31T09:30:{second:02}Z", "tokenpace.outcome": "ok"}
    names = ("input_tokens", "output_tokens", "cache_read.input_tokens")
    record |= {f"tokenpace.usage.{name}": count for name, count in zip(names, tokens, strict=False)}
    return json.dumps(record | more)


def words(writer, workload, trial):
    return writer.to_send(writer.opening(trial, prompts.shape_of(workload, trial))).messages[0]["content"].split()


@pytest.mark.parametrize("size", [6, 30, 100, 1000, 100_000])
def test_a_made_up_prompt_has_as_many_words_as_tokens_were_asked_for(size):
    workload = Workload("w", size)
    assert len(words(prompts.PromptWriter(workload), workload, 0)) == size


def test_text_without_spaces_still_has_a_least_size():
    assert prompts.fewest_tokens([{"role": "user", "content": "你好" * 2000}]) == 1000


def test_prompts_share_their_prefix_and_no_more():
    workload = Workload("w", 1000, shared_prefix=0.6, spread=0.5)
    writer = prompts.PromptWriter(workload)
    assert shared_words([words(writer, workload, trial) for trial in range(20)]) == 600


def test_lengths_cover_their_spread_and_keep_their_mean_in_twenty_trials():
    shapes = [prompts.shape_of(Workload("w", 1000, 200, spread=0.5), trial) for trial in range(20)]
    for lengths, mean in zip(zip(*shapes, strict=True), (1000, 200), strict=False):
        assert 0.5 * mean <= min(lengths) < 0.6 * mean < 1.4 * mean < max(lengths) <= 1.5 * mean
        assert statistics.mean(lengths) == pytest.approx(mean, rel=0.001)


def test_a_replay_leaves_room_for_the_targets_chat_template():
    workload = Workload("w", replay=LoggedTraffic([0], [Shape(300, 10, 200)], [], []))
    writer = prompts.PromptWriter(workload)
    probe = writer.opening(0, prompts.warmup_shape(workload, 0))
    writer.calibrate(probe, prompts.fewest_tokens(probe.messages) + 30)
    sent = [words(writer, workload, 0) for _ in range(20)]
    assert (len(sent[0]), shared_words(sent)) == (270, 170)


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode())]
)
def test_a_log_is_played_in_the_order_in_which_its_calls_started(tmp_path, save):
    lines = [line(9, (300, 30, 200)), "", line(5, ("100", 10.0, None)), line(6, **{"tokenpace.outcome": "cancelled"})]
    (tmp_path / "log").write_bytes(save("\r\n".join(lines)))
    assert replay.read(tmp_path / "log")[:2] == ([0, 1, 4], [(100, 10, 0), (100, 10, 0), (300, 30, 200)])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (line()[:-9], "that are damaged"),
        ("[1]", "that are damaged"),
        (line(time="noon"), "that are damaged"),
        (line(tokens=(-1, 5)), "with impossible token counts"),
        (line(tokens=()), "without token counts"),
        (line(tokens=(10**12, 5)), "with impossible token counts"),
        (line(tokens=(10, 5, 11)), "with impossible token counts"),
        (line(**{"tokenpace.outcome": "error"}), "for failed calls"),
        (line(**{"tokenpace.outcome": None, "tokenpace.session.duration": 1}), "for sessions"),
        (line(**{"gen_ai.operation.name": "embeddings"}), "for embeddings"),
        (line(**{"tokenpace.bench.warmup": True}), "for a benchmark's warm-up"),
        (line(**{"tokenpace.log_format": 99}), "from a later tokenpace"),
    ],
)
def test_lines_that_cannot_be_replayed_are_counted_and_named(tmp_path, text, reason):
    (tmp_path / "log").write_text("\n".join([line(), *[text] * 7]))
    (sentence,) = replay.read(tmp_path / "log").left_out
    assert sentence.startswith(f"lines {reason}")
    assert sentence.endswith(": 7 (line 2, 3, 4, 5, 6 and 2 more)")


def test_a_log_with_nothing_to_replay_is_refused_with_the_reasons(tmp_path):
    (tmp_path / "log").write_text(line(tokens=()))
    with pytest.raises(UsageError, match=r"has no call to replay; lines without token counts: 1 \(line 1\)"):
        replay.read(tmp_path / "log")


@pytest.mark.parametrize(
    ("length", "load", "trials"),
    [({}, AS_LOGGED, 60), ({"trials": 7}, AS_LOGGED, 7), ({"duration": 10}, Load(speedup=2), 21)],
)
def test_a_replay_can_be_cut_by_calls_or_by_time(length, load, trials):
    workload = Workload("w", replay=LoggedTraffic(list(range(60)), [Shape(9, 9)] * 60, [], []))
    plan = Plan((), (workload,), **length)
    assert (plan.trials_at(workload, load), plan.rate_at(workload, load)) == (trials, load.speedup)


def searched(start, limit):
    tried, load = {}, start
    while load:
        tried[load] = load.size <= limit
        load = runner.next_load(tried)
    return tried


@pytest.mark.parametrize("start", [Load(users=1), Load(users=300), Load(rate=10), Load(rate=5000), AS_LOGGED])
def test_a_search_ends_within_5_percent_of_any_limit(start):
    for limit in (*range(1, 70), 333, 1000, 9999):
        tried = searched(start, limit)
        assert limit / 1.05 <= max(load.size for load in tried if tried[load]) <= limit
        assert len(tried) <= abs(math.log2(limit / start.size)) + 7


@pytest.mark.parametrize(("start", "limit"), [(Load(users=8), 0), (Load(rate=1), 0), (Load(users=1), math.inf)])
def test_a_search_ends_where_no_load_or_every_load_meets_the_limits(start, limit):
    assert len(searched(start, limit)) <= 15
