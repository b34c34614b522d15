"""The flags, and one run from the planned tokens to the exit status."""

import argparse
import asyncio
import contextlib
import signal
import sys
from datetime import datetime
from typing import Any, TextIO

from ..._export.rows import printable
from .. import saving
from ..analysis.objective import DEFAULT_PERCENT, PRESETS, format_duration
from ..errors import UsageError, say
from ..page import benchmark
from . import formats, planfile, prompts, results, schema, summary, terminal
from .caller import MeasuredCall
from .plan import DEFAULT_TRIALS, Load, Plan, Workload
from .runner import Runner

_SIGPIPE = 13  # Windows has no such name.

# Values stay as they were typed until `planfile` checks them, so that a flag and a plan's key follow one rule.
_FLAGS = {
    "one server, instead of a plan": (
        ("--base-url", "URL", "such as http://localhost:8080/v1"),
        ("--model", "NAME", "the model to ask for; repeat it to compare several"),
        ("--api", "NAME", "openai, responses, anthropic or ollama (default: from the URL, else openai)"),
        ("--key-env", "NAME", "the environment variable that holds the key"),
        ("--header", "'NAME: VALUE'", "one more header, with ${VARIABLE} from the environment; may be repeated"),
        ("--extra", "JSON", "more fields for each request"),
    ),
    "workload": (
        ("--input-tokens", "N,...", "sizes of made-up prompts, such as 1k,10k,100k (default: 1k)"),
        ("--prompts", "FILE", "your own prompts: one on each line, or JSON Lines"),
        ("--replay", "LOG", "made-up prompts with the start times, sizes and cached shares of a call log"),
        ("--output-tokens", "N", f"the most in a reply (default: {Workload.output_tokens})"),
        ("--shared-prefix", "SHARE", "how much of each prompt's start is the same in all, such as 60%%"),
        ("--spread", "SHARE", "how far lengths vary either way, such as 50%%"),
        ("--turns", "N", "make each trial a conversation of N calls"),
        ("--warm-cache", None, "repeat prompts, instead of starting each one differently"),
    ),
    "run": (
        ("--concurrency", "N,...", "numbers of users to sweep, such as 1,2,4,8 (default: 1)"),
        ("--rate", "N,...", "trials a second to sweep, arriving at random"),
        ("--speedup", "N,...", "how many times as fast as it was logged to play a replay (default: 1)"),
        ("--find", None, "search for the highest load that meets the limits"),
        ("--trials", "N", f"measured trials at each load (default: {DEFAULT_TRIALS}, more under load)"),
        ("--duration", "TIME", "how long each load runs, in place of --trials"),
        ("--workers", "N", "processes to make the calls from (default: 1)"),
        ("--warmup", "N", f"trials before the measured ones, reported apart (default: {Plan.warmup})"),
        ("--token-cap", "N", f"the most tokens to spend (default: {schema.short(Plan.token_cap)})"),
        ("--timeout", "TIME", "the longest that a call may take (default: 10m)"),
        ("--region", "NAME", "where this client runs; saved with the results"),
    ),
    "the objective": (
        ("--ttft", "TIME", "on the wait for the first token, such as 2s"),
        ("--tpot", "TIME", "on the time per output token, such as 80ms"),
        ("--preset", "NAME", f"both from MLPerf Inference: {', '.join(PRESETS)}"),
        ("--objective", "PERCENT", f"the share that must be within the limits (default: {DEFAULT_PERCENT})"),
    ),
}
_REPEATED: dict[str, dict[str, Any]] = {
    "--base-url": {"action": "append"},  # Only to refuse a second, which would pass for a comparison.
    "--model": {"action": "append"},
    "--header": {"action": "append", "dest": "headers"},
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("plan", nargs="?", metavar="PLAN", help="a TOML file of targets and workloads")
    for title, flags in _FLAGS.items():
        group = parser.add_argument_group(title)
        for flag, metavar, meaning in flags:
            if metavar:
                group.add_argument(flag, metavar=metavar, help=meaning, **_REPEATED.get(flag, {}))
            else:
                group.add_argument(flag, action="store_true", default=None, help=meaning)
    saving.add_argument(parser)
    parser.add_argument(
        "--format", choices=["table", *formats.RENDERERS], default="table", help="what to write to stdout"
    )
    parser.add_argument("--html", metavar="FILE", help="also write the results and plots as a page")
    parser.add_argument("--dry-run", action="store_true", help="show what is planned, and call nothing")


def run(arguments: argparse.Namespace) -> int:
    flags = {key: value for key, value in vars(arguments).items() if value is not None}
    plan = planfile.load(arguments.plan, flags)
    render = formats.RENDERERS.get(arguments.format)
    calls = _announce(plan, sys.stderr if render else sys.stdout)
    if arguments.dry_run:
        return 0
    saver = saving.Saver(arguments.save)
    if arguments.html:
        benchmark.check(arguments.html)
    feed = terminal.ProgressFeed(calls)

    def finished(call: MeasuredCall) -> None:
        saver.save(call.record)
        feed.add(call)

    runner = Runner(plan, finished, lambda result: feed.add(summary.step(result)))
    started = datetime.now().astimezone()
    try:
        stopped_by = asyncio.run(_until_stopped(runner, feed))
    except KeyboardInterrupt:  # Where the loop takes no signal handlers, as on Windows.
        stopped_by = signal.SIGINT

    endings = _endings(runner, interrupted=bool(stopped_by))
    if saver.lost:
        endings.append(f"{saver.lost:,} calls could not be saved to {saver.path}")
    outcome = summary.Outcome.of(plan, started, runner.pairings, endings)
    if arguments.html and (outcome.sections or runner.unusable or outcome.warmup):
        try:
            benchmark.write(arguments.html, outcome)
        except OSError as error:
            endings.append(f"cannot write {arguments.html}: {error.strerror or error}")
    if render:
        print(render(outcome))
    else:
        terminal.show(outcome)
    for line in endings:
        say(line)
    if stopped_by:
        return 128 + stopped_by
    return 2 if runner.unusable else int(bool(endings) or not _all_well(outcome))


def _announce(plan: Plan, stream: TextIO) -> int | None:
    """Says what the run will cost, refuses it if that is over the cap, and gives the number of calls if it is known."""
    calls = tokens_in = tokens_out = 0
    open_ended = plan.find
    for workload in plan.workloads:
        batches = [plan.warmups(workload)]
        for load in plan.loads_of(workload):
            trials = plan.trials_at(workload, load)
            open_ended |= trials is None
            batches += [plan.ramp(load), trials or load.users, max(plan.ramp(load) - 1, 0)]
        for trials in batches:
            sent, received = prompts.planned_tokens(workload, trials)
            calls += trials * workload.turns * len(plan.targets)
            tokens_in += sent * len(plan.targets)
            tokens_out += received * len(plan.targets)
    planned = f"{calls:,} calls with about {tokens_in:,} tokens in and up to {tokens_out:,} out"
    if tokens_in + tokens_out > plan.token_cap:
        enough = schema.short(-(-(tokens_in + tokens_out) * 11 // 1_000_000) * 100_000)
        remedy = f"plan less, or give --token-cap {enough}{' or more' * open_ended}"
        raise UsageError(f"{planned} would pass the cap of {plan.token_cap:,}: {remedy}")

    lines = []
    for target in plan.targets:
        facts = [target.api, "local" if target.local else "remote"]
        facts += [f"key from {target.key_env}"] if target.key_env else []
        facts += [f"with {', '.join(target.headers)}"] if target.headers else []
        lines.append(f"Target {target.name}: {target.endpoint} ({', '.join(facts)})")
    for workload in plan.workloads:
        own = f" ({len(workload.prompts):,} prompts)" if workload.prompts else ""
        loads = ", ".join(_planned_load(plan, workload, load) for load in plan.loads_of(workload))
        lines.append(f"Workload {workload.name}{own} {'searching from' if plan.find else 'at'} {loads}")
        lines += [f"  Not replayed: {sentence}" for sentence in (workload.replay.left_out if workload.replay else ())]
    more = " at first, and more until it is done or meets the cap" * open_ended
    lines.append(f"Planned: {planned}{more} (cap {plan.token_cap:,})")
    print(*map(printable, lines), sep="\n", file=stream, flush=True)
    return None if open_ended else calls


def _planned_load(plan: Plan, workload: Workload, load: Load) -> str:
    if not (load.speedup and workload.replay):
        return str(load)
    calls = plan.trials_at(workload, load) or 1
    seconds = workload.replay.starts[calls - 1] / load.speedup
    return f"{load} ({calls:,} of {len(workload.replay.starts):,} calls, over {format_duration(round(seconds, 1))})"


async def _until_stopped(runner: Runner, feed: terminal.ProgressFeed) -> int:
    """Gives the signal that ended the run early, or 0."""
    showing, work = asyncio.create_task(feed.show()), asyncio.create_task(runner.run())
    received: list[int] = []

    def stop(number: int) -> None:
        received.append(number)
        runner.stopping = True  # Before Python 3.12, a cancellation is lost if a call ends at the same moment.
        work.cancel()

    def stop_if_unread(_: object) -> None:
        if not showing.cancelled() and isinstance(showing.exception(), BrokenPipeError):
            stop(_SIGPIPE)

    showing.add_done_callback(stop_if_unread)
    for number in (signal.SIGINT, signal.SIGTERM):
        with contextlib.suppress(NotImplementedError):
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        await work
    except asyncio.CancelledError:
        if not received:
            raise
    finally:
        showing.cancel()
        await asyncio.gather(showing, return_exceptions=True)
    return received[0] if received else 0


def _endings(runner: Runner, *, interrupted: bool) -> list[str]:
    """Why any part of the plan was not carried out."""
    lines = [f"{target.name}: {problem}" for target, problem in runner.unusable.items()]
    for pairing in runner.pairings:
        if pairing.hopeless:
            measured = (call for each in pairing.runs for call in each.calls)
            problem = next(call.problem for call in (*pairing.warmups, *measured) if not call.ok)
            lines.append(f"{pairing.target.name}: gave up on workload {pairing.workload.name}: {problem}")
    if runner.capped:
        lines.append(f"stopped at the token cap: the servers have counted {runner.tokens:,} tokens")
    if interrupted:
        lines.append("interrupted: the results are those of the calls that had ended")
    return lines


def _all_well(outcome: summary.Outcome) -> bool:
    plan, done = outcome.plan, outcome.results
    within = not plan.objective.limits or all(map(results.highest_load, results.sweeps(done)))
    # A search goes past the limits on purpose, and a server there may well refuse calls.
    return within and (plan.find or not any(result.group.errors for result in done))
