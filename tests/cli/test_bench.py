"""What bench sends, saves and says, against a simulated server."""

import contextlib
import itertools
import json
import os
import re
import shlex
import signal
import subprocess
import time

import aiohttp
import pytest
from support import bench_server, benching, commands
from support.commands import TOKENPACE
from support.guides import code_in

from tokenpace._export import calllog

APIS = ["openai", "responses", "anthropic", "ollama"]
SMALL = ["--input-tokens", "100", "--output-tokens", "3", "--trials", "3"]


@pytest.fixture
def serve(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            bench_server.running(tmp_path / f"requests-{next(numbers)}", **{"wait": 0, "speed": 1e6, **settings})
        )


@pytest.fixture
def bench(tmp_path):
    """The last of a repeated flag wins, so a test can override those of SMALL."""

    def run(url, *flags, **variables):
        return benching.bench(tmp_path / "log", "--base-url", url, "--model", "sim", *SMALL, *flags, **variables)

    return run


@pytest.fixture
def bench_plan(tmp_path):
    def run(*targets, flags=SMALL, **variables):
        tables = ("".join(f"{key} = {json.dumps(value)}\n" for key, value in target.items()) for target in targets)
        (tmp_path / "plan.toml").write_text("".join(f"[[target]]\n{table}" for table in tables))
        return benching.bench(tmp_path / "log", tmp_path / "plan.toml", *flags, **variables)

    return run


def messages(server):
    return [request["body"].get("messages") or request["body"]["input"] for request in server.requests()]


def test_each_call_is_saved_with_its_labels_and_settings_but_no_secret_or_prompt(serve, bench):
    server = serve(key="secret-key")
    flags = ["--key-env", "MY_KEY", "--region", "eu", "--extra", '{"reasoning_effort": "low"}']
    run = bench(f"{server.url}/v1?sig=secret-query", *flags, MY_KEY="secret-key", OTEL_TRACES_SAMPLER="always_off")
    expected = {
        "target": "sim",
        "workload": "100-3out",
        "load": "1 user",
        "region": "eu",
        "tokenpace.log_format": calllog.FORMAT,
        "tokenpace.outcome": "ok",
        "tokenpace.usage.input_tokens": 100,
        "tokenpace.usage.output_tokens": 3,
        "tokenpace.bench.endpoint": f"{server.url}/v1/chat/completions",
        "tokenpace.bench.concurrency": 1,
        "tokenpace.bench.extra.reasoning_effort": "low",
    }
    assert run.status == 0
    assert [{key: call.get(key) for key in expected} for call in run.log] == [expected] * 4
    assert [call.get("tokenpace.bench.warmup") for call in run.log] == [True, None, None, None]
    assert not re.search("secret|story", json.dumps(run))
    assert server.requests()[0]["path"].endswith("?sig=secret-query")


def test_the_plan_comes_first_and_warm_up_is_shown_apart(serve, bench):
    run = bench(serve().url, "--warmup", "2")
    assert re.search(r"Planned: 5 calls with about 550 tokens in.*Warm-up.* 2/2 .* 3/3 ", run.out, re.DOTALL)
    assert [line.endswith("(warm-up)") for line in run.err.splitlines()] == [True, True, False, False, False]


def test_a_providers_usual_key_does_not_go_to_another_host(serve, bench_plan):
    server = serve()
    targets = ({"base_url": server.url, "model": api, "api": api} for api in ("openai", "anthropic"))
    assert bench_plan(*targets, OPENAI_API_KEY="secret", ANTHROPIC_API_KEY="secret").status == 0
    assert "secret" not in server.log.read_text()


@pytest.mark.parametrize(("key", "status"), [("secret-token", 0), ("another", 2)])
def test_headers_are_sent_but_never_saved_or_shown_even_if_the_server_repeats_them(serve, bench, tmp_path, key, status):
    server = serve(key=key)
    flags = ["--header", "Authorization: Bearer ${TOKEN}", "--header", "X-Team: secret-team"]
    run = bench(server.url, *flags, "--html", tmp_path / "page.html", TOKEN="secret-token")
    assert (run.status, server.requests()[0]["headers"]["x-team"]) == (status, "secret-team")
    assert "secret-" not in json.dumps(run) + (tmp_path / "page.html").read_text("utf-8")


def test_the_guides_commands_compare_models_plan_a_search_and_replay_a_log(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server = serve()

    def follow(containing, *more):
        line = code_in("guides/choosing-a-model.md", containing, "sh").replace("http://localhost:8080", server.url)
        run = benching.command(*shlex.split(line)[1:], *more)
        assert run.status == 0, run.err
        return run.out

    assert "Winners" in follow("--save")
    assert [request["body"]["model"] for request in server.requests()] == ["small"] * 21 + ["large"] * 21
    assert "searching from 1 user" in follow("--find", "--dry-run")
    (tmp_path / "today.jsonl").rename("calls.jsonl")
    assert "The replay beside the log" in follow("--replay", "--trials", "3")


def test_workers_share_one_schedule_and_one_log(serve, bench):
    server = serve(key="k")
    run = bench(server.url, "--workers", "2", "--concurrency", "4", "--turns", "2", "--header", "X-Api-Key: k")
    assert (run.status, len(run.measured), len(run.log)) == (0, 24, len(server.requests()))
    assert " 24/24 " in run.out


def test_a_search_shows_its_steps_and_ends_where_the_server_starts_to_refuse(serve, bench):
    run = bench(serve(refuse_over=3, wait=0.3).url, "--find", "--ttft", "1m", "--concurrency", "2", "--warmup", "0")
    steps = re.findall(r"^Search: sim at (\d) users: (\w+)", run.err, re.MULTILINE)
    assert (run.status, steps) == (0, [("2", "met"), ("4", "missed"), ("3", "met")])
    assert "for 99% of calls is 3 users." in run.out


def test_a_search_that_starts_where_every_call_times_out_halves(serve, bench):
    flags = ["--find", "--ttft", "1m", "--concurrency", "4", "--warmup", "0", "--timeout", "150ms"]
    run = bench(serve(wait=600).url, *flags)
    assert re.findall(r"^Search: sim at (\d) users?: missed", run.err, re.MULTILINE) == ["4", "2", "1"]
    assert (run.status, run.err.count("gave up")) == (1, 1)


def test_a_search_gives_up_at_once_on_a_request_that_is_refused_at_any_load(serve, bench):
    run = bench(serve(fail_every=1, status=400).url, "--find", "--ttft", "1m", "--concurrency", "4")
    assert (run.status, "2 users" in run.err, "gave up" in run.err) == (1, False, True)


@pytest.mark.parametrize("users", ["1", "3"])
def test_a_duration_takes_the_place_of_trials(serve, tmp_path, users):
    flags = ["--model", "sim", *SMALL[:4], "--concurrency", users, "--duration", "500ms"]
    run, printed = benching.bench_json(tmp_path / "log", "--base-url", serve(wait=0.1).url, *flags)
    assert (run.status, printed["results"][0]["complete"]) == (0, True)
    assert sum(call["tokenpace.duration"] for call in run.measured) >= 0.49


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_shared_prefix_is_in_the_cache_from_the_first_trial_on(serve, bench, api):
    run = bench(serve().url, "--api", api, "--shared-prefix", "60%", "--warmup", "0")
    assert all(60 <= call["tokenpace.usage.cache_read.input_tokens"] <= 64 for call in run.measured)
    assert "3 of 3 calls took half or more of their input from a cache" in run.out


def test_a_shared_prefix_gives_no_prefill_speed_on_a_server_that_is_silent_about_its_cache(serve, bench):
    run = bench(serve().url, "--api", "ollama", "--shared-prefix", "60%")
    assert "server's prefill" not in run.out.partition("Prefill speed needs")[0]
    assert "the server reports no cache use" in run.out


def test_extra_fields_are_merged_into_the_request(serve, bench):
    server = serve()
    bench(server.url, "--api", "ollama", "--extra", '{"options": {"num_ctx": 99}, "think": false}')
    body = server.requests()[0]["body"]
    assert (body["options"], body["think"]) == ({"num_predict": 3, "num_ctx": 99}, False)


def test_no_two_calls_start_alike_even_with_ones_own_prompts_in_two_runs(serve, tmp_path):
    server = serve()
    (tmp_path / "own.txt").write_text("First question\nSecond question\n")
    for _ in range(2):
        flags = ["--prompts", tmp_path / "own.txt", *SMALL[2:]]
        benching.bench(tmp_path / "log", "--base-url", server.url, "--model", "sim", *flags)
    prefixes, prompts = zip(*(sent[0]["content"].split("\n") for sent in messages(server)), strict=True)
    assert len(set(prefixes)) == 8
    assert prompts[1:4] == ("First question", "Second question", "First question")


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_warm_cache_is_filled_before_the_first_trial(serve, bench, api):
    run = bench(serve().url, "--api", api, "--warm-cache", "--warmup", "0")
    assert [call["tokenpace.cache"] for call in run.log] == ["miss", "hit", "hit", "hit"]


@pytest.mark.parametrize("api", APIS)
def test_a_conversation_carries_the_models_own_replies(serve, bench, api):
    server = serve(key="k" * (api != "ollama"))
    run = bench(server.url, "--api", api, "--turns", "3", "--trials", "1", "--warmup", "0", "--key-env", "K", K="k")
    assert [call["tokenpace.bench.turn"] for call in run.log] == [1, 2, 3]
    assert [message["content"] for message in messages(server)[2][1::2]] == ["word0 word1 word2"] * 2
    assert len({sent[0]["content"] for sent in messages(server)}) == 3


@pytest.mark.parametrize(("local", "order"), [(False, "abababab" * 2), (True, "a" * 8 + "b" * 8)])
def test_remote_targets_take_turns_and_local_ones_run_in_blocks(serve, bench_plan, local, order):
    server = serve()
    targets = ({"base_url": server.url, "model": model, "local": local} for model in "ab")
    bench_plan(*targets, flags=[*SMALL, "--input-tokens", "100,200"])
    assert "".join(request["body"]["model"] for request in server.requests()) == order


def test_a_failed_call_is_counted_and_not_tried_again(serve, bench):
    server = serve(fail_every=3)
    run = bench(server.url)
    assert (run.status, len(server.requests())) == (1, 4)
    assert [call.get("error.type") for call in run.measured] == [None, "429", None]
    assert "1 of 3 calls failed (429)" in run.out


def test_errors_that_share_a_status_keep_their_own_messages_in_warm_up_too(serve, bench):
    run = bench(serve(fail_every=1).url)
    notes = re.findall(r'(warm-up|1 user).*: (\d) of \d calls failed \(429\).*"(.*)"', run.out)
    assert notes == [("warm-up", "1", "not now"), ("1 user", "2", "out of memory"), ("1 user", "1", "not now")]


@pytest.mark.parametrize("api", APIS)
def test_an_error_late_in_a_stream_is_quoted(serve, bench, api):
    run = bench(serve(break_after=1000).url, "--api", api, "--warmup", "0", "--trials", "1")
    assert 'the server reported an error in its reply: "the GPU fell over"' in run.out


def test_a_server_that_closes_kept_connections_fails_no_call(serve, bench):
    server = serve(hang_up=1)
    run = bench(server.url)
    assert (run.status, len(run.log), len(server.requests())) == (0, 4, 4)


def test_a_prompt_that_the_server_cut_short_fails_and_only_that_workload_is_given_up(serve, bench):
    run = bench(serve(context=2048).url, "--api", "ollama", "--input-tokens", "10k,1k", "--trials", "5")
    cut = [call for call in run.log if call["workload"].startswith("10k")]
    assert [(call["tokenpace.outcome"], call["error.type"]) for call in cut] == [("error", "truncated_input")] * 3
    assert not re.search("_speed|throughput|time_to_first|time_per|prefill_time", json.dumps(cut))
    assert re.search(r"counted 2,048 input tokens of 10,000.*num_ctx", run.err)
    assert (run.status, len(run.log)) == (1, 3 + 6)


def test_a_server_that_claims_far_more_tokens_than_were_asked_for_fails(serve, bench):
    run = bench(serve(claim=100).url, "--output-tokens", "30")
    assert (run.status, [call["error.type"] for call in run.log]) == (1, ["excess_output"] * 3)
    assert "claimed 3,000 output tokens where at most 30 were asked for" in run.out
    assert "tok/s" not in run.err


def test_a_server_without_counts_gets_no_speed(serve, bench):
    run = bench(serve(usage=0, speed=100).url, "--output-tokens", "30", "--concurrency", "2", "--warmup", "0")
    assert (run.cell("decode tok/s", "2 users"), run.cell("system tok/s", "2 users")) == (None, None)
    assert "no token counts came" in run.out


def test_a_call_that_hangs_times_out(serve, bench):
    run = bench(serve(wait=600).url, "--timeout", "100ms")
    assert (run.status, [call["error.type"] for call in run.log]) == (1, ["timeout"] * 3)
    assert all(call["tokenpace.wait_outcome"] == "error" and call["tokenpace.stream_wait"] > 0 for call in run.log)


@pytest.mark.parametrize(
    ("path", "settings", "flags", "line"),
    [
        ("", {"key": "right"}, ["--key-env", "MY_KEY"], 'answered 401 "Incorrect key: ***"; check the key in MY_KEY'),
        ("", {"key": "right"}, [], "no key was sent"),
        ("/v2", {}, ["--concurrency", "8", "--warmup", "0"], 'answered 404 "no such route"; check the base URL'),
        ("/reset", {}, [], "broke (ServerDisconnectedError)"),
        ("/site", {}, [], "is not a whole stream of the openai API"),
        ("", {"fail_every": 1, "status": 308}, [], "redirects are not followed"),
    ],
)
def test_a_bad_key_or_url_gets_one_line(serve, bench, path, settings, flags, line):
    run = bench(serve(**settings).url + path, *flags, MY_KEY="wrong")
    assert (run.status, run.log, run.err.count("\n")) == (2, [], 1)
    assert line in run.err


def test_a_target_that_is_down_gets_one_line_and_the_others_go_on(serve, bench_plan):
    with commands.dead_url() as closed_url:
        run = bench_plan({"base_url": closed_url, "model": "down"}, {"base_url": serve().url, "model": "up"})
    assert (run.status, [call["target"] for call in run.log]) == (2, ["up"] * 4)
    line = f"tokenpace: down: cannot connect to {closed_url}/v1/chat/completions: Connection refused"
    assert [each for each in run.err.splitlines() if "down" in each] == [line]


@pytest.mark.parametrize(
    ("flags", "variables", "line"),
    [
        (["--input-tokens", "100k", "--trials", "20"], {}, "would pass the cap of 1,000,000"),
        (["--html", "plan.toml"], {}, "must end in .html"),
        (["--html", "no/such/folder.html"], {}, "cannot write"),
        ([], {"TOKENPACE_DISABLED": "true"}, "TOKENPACE_DISABLED"),
        ([], {"OTEL_SDK_DISABLED": "true"}, "OTEL_SDK_DISABLED"),
    ],
)
def test_a_run_that_should_not_be_paid_for_sends_nothing(serve, bench, flags, variables, line):
    server = serve()
    run = bench(server.url, *flags, **variables)
    assert (run.status, server.requests(), run.err.count("\n")) == (2, [], 1)
    assert line in run.err


def test_the_cap_also_holds_against_the_servers_counts(serve, bench):
    run = bench(serve().url, "--extra", '{"max_completion_tokens": 200}', "--token-cap", "500")
    assert (run.status, len(run.log)) == (1, 2)
    assert "stopped at the token cap: the servers have counted 600 tokens" in run.err


@pytest.mark.parametrize(
    ("load", "number"),
    [
        ("--concurrency=4 --workers=2", signal.SIGINT),
        ("--rate=50", signal.SIGTERM),
    ],
)
def test_an_interrupted_run_keeps_and_shows_what_is_done(serve, tmp_path, load, number):
    flags = ["--model", "sim", *SMALL, "--trials", "2000", *load.split(), "--ttft", "1m", "--save", tmp_path / "log"]
    with commands.running(*TOKENPACE, "bench", "--base-url", serve(wait=0.02).url, *flags) as process:
        commands.eventually(lambda: len(commands.saved(tmp_path / "log")) >= 12)
        process.send_signal(number)
        assert process.wait(commands.PATIENCE) == 128 + number
        run = benching.Run(0, "\n".join(process.out.rest()), process.err.rest()[-1], commands.saved(tmp_path / "log"))
    assert f" {len(run.measured)}/{len(run.measured)} " in run.out
    assert "no load ran to its end, so none is judged" in run.out
    assert "interrupted" in run.err


def test_a_client_that_cannot_keep_up_says_so(serve, bench, monkeypatch):
    read = aiohttp.StreamReader.readany

    async def read_slowly(stream):
        time.sleep(0.05)  # As in a process with far too much else to do.
        return await read(stream)

    monkeypatch.setattr(aiohttp.StreamReader, "readany", read_slowly)
    assert "this client may be the bottleneck" in bench(serve().url, "--concurrency", "2", "--warmup", "0").out


def test_a_terminal_gets_a_progress_bar(serve):
    ours, theirs = os.openpty()
    command = [*TOKENPACE, "bench", "--base-url", serve().url, "--model", "sim", *SMALL]
    environment = commands.environment(TERM="xterm")
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment),
        open(ours, "rb", 0) as pty,
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # How Linux tells that the other end has closed.
            while chunk := pty.read(4096):
                shown += chunk
    assert re.search("━.*4/4", shown.decode())


@pytest.mark.clocked
def test_a_narrow_terminal_breaks_no_cell(serve, bench):
    run = bench(serve().url, FORCE_COLOR="1", TERM="xterm", COLUMNS="40")
    uncoloured = re.sub(r"\x1b\[\d+m", "", run.out)
    assert re.search(r"^ +sim +1 user +3/3 +\S+s \(\S+s\) ", uncoloured, re.MULTILINE), run.out


def test_the_apps_own_log_gets_no_call(serve, bench, tmp_path):
    assert len(bench(serve().url, TOKENPACE_LOG_FILE=tmp_path / "log").log) == 4


@pytest.mark.parametrize(("closed", "trials"), [("stdout", "3"), ("stderr", "5000")])
def test_a_reader_that_leaves_ends_the_run_and_does_not_pass_for_a_miss(serve, closed, trials):
    command = [*TOKENPACE, "bench", "--base-url", serve(wait=0.2).url, "--model", "sim", *SMALL, "--trials", trials]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=commands.environment(), **pipes) as process:
        try:
            assert any(line.startswith(b"Planned") for line in process.stdout)
            getattr(process, closed).close()
            assert process.wait(commands.PATIENCE) == 141
        finally:
            commands.stop(process)


def test_a_name_stays_text_in_the_terminal_and_the_page(serve, bench_plan, tmp_path):
    name = "[red]<img src=x>:smile:"
    flags = [*SMALL, "--concurrency", "2", "--warmup", "0", "--html", tmp_path / "page.html"]
    run = bench_plan({"base_url": serve().url, "model": "sim", "name": name}, flags=flags)
    assert f"{name}  2 users" in run.out
    assert name in run.err
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page
