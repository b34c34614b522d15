"""Writes call logs, and runs `tokenpace report` on them."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

from tokenpace._cli.analysis import reader
from tokenpace._cli.main import main
from tokenpace._core import names
from tokenpace._export import calllog

FORMAT_1 = Path(__file__).parents[1] / "cli" / "logs" / "format-1.jsonl"
FORMAT_2 = FORMAT_1.with_name("format-2.jsonl")
START = datetime(2026, 3, 2, 9, tzinfo=timezone.utc)


def call(model="small", more=None, **figures):
    """The attributes of a completed stream. Keywords are the keys under `tokenpace.`, and `more` has any others."""
    usual = {names.MODEL: model, names.PROVIDER: "north", names.STREAM: True, names.OUTCOME: "ok"}
    return usual | {f"tokenpace.{key}": value for key, value in figures.items()} | (more or {})


def stream(first=0.5, speed=100.0, model="small", more=None, **figures):
    return call(
        model,
        more,
        time_to_first_token=first,
        perceived_time_to_first_token=first,
        stream_wait=first,
        wait_outcome="token",
        decode_speed=speed,
        time_per_output_token=1 / speed,
        throughput=200 / (first + 200 / speed),
        **figures,
    )


def failure(model="small", cause="503", **figures):
    return call(model, {names.ERROR_TYPE: cause}, outcome="error", **figures)


def session(name="agent", more=None, **figures):
    """Keywords are the keys under `tokenpace.session.`."""
    return {names.SESSION: name} | {f"tokenpace.session.{key}": value for key, value in figures.items()} | (more or {})


def write(path, records, start=START):
    """Appends them through the library's own writer, one second apart."""
    calllog.append(path, *_entries(records, start))
    return path


def log_of(records, by=()):
    return reader.of_records(_entries(records, START), by)


def _entries(records, start):
    return (calllog.entry(record, start + timedelta(seconds=index)) for index, record in enumerate(records))


class Result(NamedTuple):
    status: int
    out: str
    err: str


def report(*argv):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", newline=""), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        try:
            status = main(["report", *map(str, argv)])
        except SystemExit as stop:
            status = stop.code
    out.flush()
    return Result(status, out.buffer.getvalue().decode(), err.getvalue())


def document(*argv):
    result = report(*argv, "--format", "json")
    assert result.status in (0, 1), result.err
    return json.loads(result.out)


def by_group(groups):
    return {"/".join(map(str, group["by"].values())): group for group in groups}
