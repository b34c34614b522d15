"""Benchmarks whose calls are made up, so that a test needs no server and no time."""

from datetime import datetime, timedelta, timezone

from tokenpace._cli.analysis.objective import Limits, Objective
from tokenpace._cli.bench.caller import MeasuredCall
from tokenpace._cli.bench.plan import Load, Plan, Target, Workload
from tokenpace._cli.bench.results import LoadRun
from tokenpace._cli.bench.runner import Pairing
from tokenpace._cli.bench.summary import Outcome
from tokenpace._export import calllog

START = datetime(2026, 1, 31, 9, 30, tzinfo=timezone.utc)
WORKLOAD = Workload("w", output_tokens=100)


def call(start=0, end=2, **figures):
    """Keywords are the keys under `tokenpace.`, and None leaves one out."""
    figures = {"outcome": "ok", "duration": end - start, "usage.output_tokens": 100, **figures}
    attributes = {f"tokenpace.{key}": value for key, value in figures.items() if value is not None}
    return MeasuredCall(calllog.entry(attributes, START + timedelta(seconds=start)), start, end)


def reply(wait=0.5, speed=100, tokens=100, start=0, **figures):
    duration = wait + (tokens - 1) / speed
    usual = dict.fromkeys(("time_to_first_token", "perceived_time_to_first_token", "stream_wait"), wait)
    usual |= {"decode_speed": speed, "time_per_output_token": 1 / speed, "throughput": tokens / duration}
    return call(start, start + duration, **{**usual, "wait_outcome": "token", "usage.output_tokens": tokens, **figures})


def failure(start=0, end=0.01, cause="503", problem="no", **figures):
    failed = call(start, end, **{"outcome": "error", "wait_outcome": "error", "stream_wait": end - start, **figures})
    failed.record["error.type"], failed.problem = cause, problem
    del failed.record["tokenpace.usage.output_tokens"]
    return failed


def steady(users, wait=0.5, speed=100):
    """Three calls of each user, one after another."""
    return [reply(wait, speed, start=turn * (wait + 99 / speed)) for turn in range(3) for _ in range(users)]


def run(calls, users=2, *, load=None, name="t", complete=True, **fields):
    """Stands for a `LoadRun` until `outcome` gives it its target and workload."""
    return name, load or Load(users=users), list(calls), complete, fields


def outcome(*runs, workload=WORKLOAD, warmups=(), extra=None, percent=99, ttft=None, tpot=None, **settings):
    pairings = {}
    for name, load, calls, complete, fields in runs:
        target = Target(name, "openai", "http://127.0.0.1/v1/chat/completions", "m", True, extra=extra or {})
        pairing = pairings.setdefault(name, Pairing(target, workload, None, warmups=list(warmups)))
        pairing.runs.append(LoadRun(pairing.target, workload, load, calls, complete, **fields))
    targets = tuple(pairing.target for pairing in pairings.values())
    plan = Plan(targets, (workload,), objective=Objective(Limits(ttft, tpot), percent), **settings)
    return Outcome.of(plan, START, list(pairings.values()), [])
