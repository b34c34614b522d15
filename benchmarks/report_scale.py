"""Times `tokenpace report` on a large simulated log, in every format. For Linux and macOS.

It exits 1 if a million calls take over 6 s, or over 12 s as HTML. With --capped, it then pipes the log in ten times
over, under a cap of 2 GB on the address space (Linux only), which must give a report or a refusal in one line.

python benchmarks/report_scale.py [--calls 1000000] [--keep calls.jsonl] [--capped]
"""

import argparse
import json
import math
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

from tokenpace._core import names
from tokenpace._export import calllog

SECONDS, HTML_SECONDS = 6, 12
CAP, TIMES_OVER = 2 * 10**9, 10
START = datetime(2026, 3, 2, tzinfo=timezone.utc)

# Name, provider, least wait in seconds, prefill and decode speed in tokens per second, reasoning.
MODELS = [
    ("sim-small", "north", 0.16, 42_000, 185, "none"),
    ("sim-large", "north", 0.42, 15_000, 62, "none"),
    ("sim-large", "south", 0.30, 21_000, 88, "none"),
    ("sim-thinker", "south", 1.3, 11_000, 120, "hidden"),
]
RUNS = [
    *(["--format", name] for name in ("table", "markdown", "csv", "json", "html")),
    ["--by", "model,provider,region,feature,prompt-size", "--ttft", "3s", "--tpot", "20ms"],
    ["--on", "session", "--ttft", "3s"],
]


def call(rng, day):
    """The attributes of one call's span. `day` runs from 0 to 1; one provider has a slow afternoon."""
    model, provider, wait, prefill, decode, reasoning = rng.choice(MODELS)
    crowd = 1 + (0.9 if provider == "south" else 0.1) * math.exp(-(((day - 0.62) / 0.07) ** 2))
    attributes = {
        names.OPERATION: "chat",
        names.PROVIDER: provider,
        names.MODEL: model,
        names.STREAM: rng.random() > 0.05,
        names.HOST: f"api.{provider}.example",
        names.PORT: 443,
        names.ATTEMPTS: 1,
        names.NEW_CONNECTION: rng.random() < 0.1,
        "region": rng.choice(["eu-west", "us-east", "ap-south"]),
        "feature": rng.choice(["chat", "search", "summary"]),
        "tokenpace.overhead": (overhead := rng.lognormvariate(-6, 0.5)),
        "tokenpace.retry_time": 0.0,
        names.SPAN_ID: f"{rng.getrandbits(64):016x}",
    }
    if rng.random() < 0.004 * crowd**2:
        waited = dict.fromkeys(("tokenpace.stream_wait", "tokenpace.duration"), overhead + rng.lognormvariate(-1, 1))
        failure = {names.OUTCOME: "error", names.WAIT_OUTCOME: "error", names.ERROR_TYPE: rng.choice(["429", "503"])}
        return attributes | failure | waited

    size = min(int(rng.lognormvariate(8.3, 1.3)) + 20, 200_000)
    cached = int(size * 0.9) if rng.random() < 0.3 else 0
    answer = int(rng.lognormvariate(5.4, 0.8)) + 2
    thought = int(answer * rng.uniform(0.3, 0.9)) if reasoning == "hidden" else 0
    first = (wait * rng.lognormvariate(0, 0.3) + (size - cached) / prefill * rng.lognormvariate(0, 0.12)) * crowd
    speed = decode * rng.lognormvariate(0, 0.11) / crowd**0.7
    generation = (answer - 1) / speed
    usage = {
        names.INPUT_TOKENS: size,
        names.OUTPUT_TOKENS: answer + thought,
        names.CACHED_TOKENS: cached,
        names.REASONING_TOKENS: thought,
    }
    attributes |= usage | {names.STANDARD_USAGE[name]: count for name, count in usage.items()}
    attributes |= {
        names.OUTCOME: "ok",
        names.RESPONSE_MODEL: model,
        names.RESPONSE_ID: f"chatcmpl-{rng.getrandbits(112):028x}",
        names.FINISH_REASONS: ["stop"],
        names.REASONING: reasoning,
        names.CACHE: "hit" if cached else "miss",
        names.PROMPT_SIZE: next(name for name, under in names.PROMPT_SIZES.items() if size < under),
    }
    figures = {"provider_duration": first + generation, "throughput": (answer + thought) / (first + generation)}
    figures["duration"] = overhead + first + generation
    if attributes[names.STREAM]:
        figures |= {
            "stream_wait": first + overhead,
            "wait_outcome": "token",
            "time_to_first_token": first,
            "time_to_first_answer_token": first,
            "perceived_time_to_first_token": first + overhead,
            "generation_time": generation,
            "longest_pause": min(rng.lognormvariate(1, 0.5) / speed, generation),
            "consumer_lag": rng.lognormvariate(-8, 1),
        }
        if size >= 16_000:
            figures["prefill_speed"] = size / first
        if generation >= 0.2:
            figures["generation_speed"] = (answer + thought) / generation
            figures |= {"decode_speed": speed, "time_per_output_token": 1 / speed}
        else:
            attributes[names.WITHHELD] = "short_generation"
    else:
        attributes[names.WITHHELD] = "not_streamed"
    return attributes | {f"tokenpace.{key}": value for key, value in figures.items()}


def session(rng, call):
    """Puts the call in a session, which answers once the tool that the call asks for is done."""
    name, span = rng.choice(["checkout", "research"]), f"{rng.getrandbits(64):016x}"
    call |= {names.SESSION: name, names.SESSION_SPAN_ID: span, names.TOOL_CALLS: [rng.choice(["search", "quote"])]}
    model, other = call["tokenpace.duration"], rng.lognormvariate(0, 0.8)
    figures = dict.fromkeys(("duration", "text_wait", "time_to_first_text"), model + other)
    figures |= {"calls": 1, "model_time": model, "other_time": other, "retry_time": 0.0}
    known = {names.SESSION: name, names.SPAN_ID: span, names.TEXT_OUTCOME: "token", "region": call["region"]}
    return known | {f"tokenpace.session.{key}": value for key, value in figures.items()}


def write_log(path, calls):
    rng = random.Random(1)
    with open(path, "w") as file:
        for index in range(calls):
            records = [call(rng, index / calls)]
            if index % 20 == 0:
                records.append(session(rng, records[0]))
            for record in records:
                entry = calllog.entry(record, START + timedelta(days=index / calls))
                file.write(json.dumps(entry, separators=(",", ":")) + "\n")


def measure(log, flags, output, **options):
    """Prints the figures of one report. Returns its seconds on the clock, and its exit status."""
    started = time.perf_counter()
    with open(output, "wb") as file:
        process = subprocess.Popen([sys.executable, "-m", "tokenpace", "report", log, *flags], stdout=file, **options)
        _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{seconds:5.1f} s  {cpu:5.1f} s CPU  {peak / 1e6:4.0f} MB  {output.stat().st_size / 1e6:5.2f} MB out  "
        f"status {process.returncode}  {' '.join(flags)}"
    )
    return seconds, process.returncode


def capped(log, output):
    """Whether the log, ten times over, is reported on or refused."""
    print(f"{TIMES_OVER} times over, through a pipe, in {CAP / 1e9:g} GB:")
    with subprocess.Popen(["cat", *[log] * TIMES_OVER], stdout=subprocess.PIPE) as source:
        cap = {"stdin": source.stdout, "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))}
        return measure("/dev/stdin", [], output, **cap)[1] in (0, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="keep the log here, and use it as it is if it exists")
    parser.add_argument("--capped", action="store_true", help="also try the log ten times over, in 2 GB")
    arguments = parser.parse_args()
    within = True
    with tempfile.TemporaryDirectory() as folder:
        log, output = arguments.keep or Path(folder, "calls.jsonl"), Path(folder, "report")
        if not log.exists():
            write_log(log, arguments.calls)
        print(f"log: {log.stat().st_size / 1e6:,.0f} MB")
        for flags in RUNS:
            seconds, status = measure(log, flags, output)
            # The limits are tight enough to be missed, so that the causes are worked out too.
            within &= status == ("--ttft" in flags) and seconds < (HTML_SECONDS if "html" in flags else SECONDS)
        if arguments.capped:
            within &= capped(log, output)
    return 0 if within else 1


if __name__ == "__main__":
    sys.exit(main())
