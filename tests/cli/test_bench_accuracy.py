"""bench's figures against a simulated server's own record of what it did.

The record, and not the server's settings, is the truth, since a server that is short of CPU runs late. So a wrong
figure fails at once. Only a figure that was withheld earns another try.
"""

import json
import random
import re
import statistics
from datetime import datetime, timedelta, timezone

import pytest
from support import bench_server, benching, fronts
from support.apps import Withheld, as_promised
from support.nginx import nginx

pytestmark = pytest.mark.clocked


@pytest.fixture
def bench(tmp_path):
    """Runs bench against a new server, and gives the run and the server's record in the order of arrival."""

    def bench(flags, log="calls.jsonl", **settings):
        with bench_server.running(tmp_path / f"{log}.server", **settings) as server:
            run = benching.bench(tmp_path / log, "--base-url", server.url, "--model", "sim", *flags.split())
        assert {call["tokenpace.outcome"] for call in run.log} == {"ok"}, run.out + run.err
        return run, sorted(server.replies(), key=lambda reply: reply.arrived)

    return bench


def check(*pairs):
    """Each figure that was given must equal its truth, before any that is missing may ask for another try."""
    given = [(found, truth) for found, truth in pairs if found is not None]
    assert [found for found, _ in given] == [truth for _, truth in given]
    if len(given) < len(pairs):
        raise Withheld


def close_to(truth):
    return pytest.approx(truth, rel=0.05)


def seconds_for(tokens, speed):
    return speed and tokens / speed


def served(replies, users=None):
    """Requests a second while the load was steady. At a rate, time in the queue is not work."""
    last, ends = replies[-1].arrived, [reply.arrived + reply.last_token for reply in replies]
    begin, end = (replies[users - 1].arrived, min(at for at in ends if at >= last)) if users else (min(ends), last)
    starts = [reply.arrived + (0 if users else reply.first_token) for reply in replies]
    within = (
        max(min(stop, end) - max(start, begin), 0) / (stop - start) for start, stop in zip(starts, ends, strict=True)
    )
    return sum(within) / (end - begin)


def each_calls_speed(run, replies):
    """For a server that tags its replies. Gives how many calls had a speed."""
    truths = {reply.input_tokens: reply for reply in replies}
    calls = [call for call in run.measured if "tokenpace.decode_speed" in call]
    for call in calls:
        truth = truths[call["tokenpace.usage.input_tokens"]]
        assert (truth.tokens - 1) / call["tokenpace.decode_speed"] == as_promised(truth.last_token - truth.first_token)
    return len(calls)


@pytest.mark.parametrize("api", ["openai", "responses", "anthropic", "ollama"])
def test_its_figures_are_those_on_the_servers_own_clock(bench, api):
    # So few and so slow that to count one token too many or too few would show.
    run, (truth,) = bench(f"--api {api} --output-tokens 7 --trials 1 --warmup 0", speed=12, wait=0.1)
    check(
        (run.median("time_to_first_token"), as_promised(truth.first_token)),
        (seconds_for(6, run.cell("decode tok/s")), as_promised(truth.last_token - truth.first_token)),
        (seconds_for(7, run.cell("throughput")), as_promised(truth.last_token)),
    )


def test_prefill_speed_comes_from_a_long_prompt_or_from_the_servers_own_time(bench):
    flags = "--output-tokens 2 --trials 1 --warmup 0"
    told, _ = bench(f"--api ollama --input-tokens 500 {flags}", "told", prefill=25e3, wait=0)
    timed, (truth,) = bench(f"--input-tokens 20k {flags}", "timed", prefill=40e3, wait=0)
    check(
        (told.cell("server's prefill"), 25_000),
        (seconds_for(20_000, timed.cell("prefill tok/s")), as_promised(truth.first_token)),
    )


def test_a_sweep_finds_the_capacity_that_users_share_and_the_highest_load_within_the_limits(bench):
    flags = "--concurrency 2,6 --output-tokens 41 --trials 4 --warmup 0 --tpot 17ms"
    run, replies = bench(flags, speed=100, capacity=330, wait=0, tag=1)
    timed = each_calls_speed(run, replies)
    for users, truths in ((2, replies[:6]), (6, replies[6:])):
        check(
            (run.cell("requests/s", f"{users} users"), close_to(served(truths, users))),
            (run.cell("system tok/s", f"{users} users"), close_to(41 * served(truths, users))),
        )
    if timed < 0.8 * len(replies):
        raise Withheld(run.out)
    assert "for 99% of calls is 2 users." in run.out
    assert "* 2" in run.out


def test_a_replay_that_is_saved_and_reported_matches_the_logs_times_and_lengths(bench, tmp_path):
    chance, began = random.Random(1), datetime(2026, 1, 31, tzinfo=timezone.utc)
    starts = sorted([0, *(chance.uniform(0, 20) for _ in range(59)), 20])
    sizes = {"input_tokens": (300, 900), "output_tokens": (5, 15), "cache_read.input_tokens": (0, 250)}
    log = [
        {"time": (began + timedelta(seconds=start)).isoformat(), "tokenpace.outcome": "ok"}
        | {f"tokenpace.usage.{name}": chance.randint(*bounds) for name, bounds in sizes.items()}
        for start in starts
    ]
    (tmp_path / "production").write_text("\n".join(map(json.dumps, log)))
    run, replies = bench(f"--replay {tmp_path / 'production'} --speedup 10")
    for name in (f"tokenpace.usage.{name}" for name in sizes):
        ran, logged = (statistics.mean(call[name] for call in calls) for calls in (run.measured, log))
        assert ran == pytest.approx(logged, rel=0.01)
    arrivals = [reply.arrived for reply in replies[-len(log) :]]
    offsets = [arrival - start / 10 for arrival, start in zip(arrivals, starts, strict=True)]
    assert statistics.median(offsets) - min(offsets) < 0.1
    assert run.cell("calls/s", "10x") == close_to(60 / (arrivals[-1] - arrivals[0]))
    reported = benching.command("report", tmp_path / "calls.jsonl").cell("requests/s", "10x")
    assert reported == pytest.approx(run.cell("requests/s", "10x"), rel=0.005)


@pytest.mark.parametrize(
    ("rate", "settings"), [(40, {"slots": 6}), pytest.param(20, {"capacity": 250}, marks=pytest.mark.soak)]
)
def test_a_rate_beyond_the_servers_capacity_finds_that_capacity(bench, rate, settings):
    run, replies = bench(
        f"--rate {rate} --input-tokens 20 --output-tokens 26 --trials 60 --warmup 0", wait=0, **settings
    )
    assert run.cell("requests/s", f"{rate}/s") == close_to(served(replies))
    if "the server fell behind" not in run.out:
        assert "this client may be the bottleneck" in run.out
        raise Withheld(run.out)  # The machine was too busy to offer the rate, and bench said so.


def test_a_route_behind_a_buffering_proxy_wins_no_speed(tmp_path):
    pytest.importorskip("trustme")
    authority, certificate = fronts.issue_keys(tmp_path)
    with (
        bench_server.running(tmp_path / "server", speed=1000, wait=0, tag=1) as server,
        nginx(int(server.url.rpartition(":")[2]), certificate) as url,
    ):
        routes = (f'[[target]]\nbase_url = "{url}/{name}/v1"\nmodel = "{name}"\n' for name in ("stock", "unbuffered"))
        (tmp_path / "plan.toml").write_text("".join(routes))
        flags = ["--input-tokens", "20", "--output-tokens", "400", "--trials", "3", "--warmup", "0"]
        run, printed = benching.bench_json(tmp_path / "log", tmp_path / "plan.toml", *flags, SSL_CERT_FILE=authority)
    assert run.status == 0, run.err
    # nginx holds the first 120 tokens or so back, and then the rest seems to come in less time than it took.
    timed = each_calls_speed(run, server.replies())
    assert "stock" not in [contest["winner"] for contest in printed["winners"] if contest["figure"] == "decode_speed"]
    if not timed:
        raise Withheld(run.out)


def test_a_baseline_flags_a_slowdown_of_15_percent(bench, tmp_path):
    flags, medians = "--input-tokens 20 --output-tokens 41 --concurrency 10 --warmup 0", []
    for name, speed in {"old": 100, "slower": 85}.items():
        run, replies = bench(flags, log=name, speed=speed, tag=1)
        if each_calls_speed(run, replies) < 0.8 * len(replies):
            raise Withheld(run.out)
        medians.append(statistics.median(reply.speed for reply in replies))
    slower = benching.command("report", tmp_path / "slower", "--baseline", tmp_path / "old")
    found = re.search(r"Worse than the baseline: .*decode speed (-[\d.]+)", slower.out)
    assert (slower.status, bool(found)) == (1, True), slower.out + slower.err
    assert float(found[1]) == pytest.approx(100 * (medians[1] / medians[0] - 1), abs=3)


@pytest.mark.soak
def test_each_step_of_a_search_is_judged_as_the_servers_record_has_it(bench):
    # 2,000 tok/s shared among 41 users is 20.5 ms a token.
    flags = "--find --concurrency 25 --tpot 20.5ms --input-tokens 20 --output-tokens 51 --warmup 0"
    run, replies = bench(flags, capacity=2000, wait=0, tag=1)
    paces = {reply.input_tokens: 1 / reply.speed for reply in replies}
    steps = re.findall(r"^Search: sim at (\d+ users): (met|missed)", run.err, re.MULTILINE)
    for load, verdict in steps:
        truths = sorted(paces[call["tokenpace.usage.input_tokens"]] for call in run.log if call["load"] == load)
        slowest = truths[-1 - len(truths) // 100]
        assert slowest < 0.0205 * 1.05 if verdict == "met" else slowest > 0.0205 / 1.05
    assert {verdict for _, verdict in steps} == {"met", "missed"}


@pytest.mark.soak
def test_it_finds_the_capacity_of_a_server_that_queues(bench):
    run, replies = bench("--concurrency 5 --output-tokens 41 --trials 17 --warmup 0", speed=100, slots=3, wait=0.1)
    check(
        (run.cell("system tok/s", "5 users"), close_to(41 * served(replies, 5))),
        (run.cell("per-user tok/s", "5 users"), close_to(statistics.median(reply.speed for reply in replies))),
    )


@pytest.mark.soak
def test_one_process_drives_500_users(bench):
    flags = "--concurrency 500 --input-tokens 200 --output-tokens 200 --token-cap 20M"
    run, replies = bench(flags, speed=50, wait=0.2, tag=1)
    timed = each_calls_speed(run, replies)
    measured = {call["tokenpace.usage.input_tokens"] for call in run.measured}
    truths = [reply for reply in replies if reply.input_tokens in measured]
    check((run.cell("system tok/s", "500 users"), close_to(200 * served(truths, 500))))
    if timed < 0.97 * len(truths):
        raise Withheld(run.out)
