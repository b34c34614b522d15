"""Starts the program, and follows its calls.

Each Python process appends its calls to one temporary log, and this process prints the rows. If they printed their
own, a program that reads its child's stderr would find rows in it.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from .... import _options
from ...._core import names
from ... import saving
from ...errors import UsageError
from .. import web
from ..server import PageServer
from ..tally import Tally
from .child import Child, signals_held

_STARTUP = Path(__file__).with_name("startup")
_NO_CALLS = """tokenpace: no LLM calls were seen. These are not measured:
  - gRPC, WebRTC, and models that run in the process (wrap those in tokenpace.measure)
  - HTTP from native code, such as pycurl, and the websocket-client package
  - requests whose body is a file or an iterator, or whose path is not that of a known API
  - a Python that is started with -E, -I or -S, or without this PYTHONPATH"""
_DISABLED = "tokenpace: nothing was measured, as TOKENPACE_DISABLED or OTEL_SDK_DISABLED is set."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--save FILE] [--web [LIMIT ...]] -- PROGRAM [ARGUMENT ...]"
    saving.add_argument(parser)
    web.add_arguments(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="such as: python app.py")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise UsageError("name a program to run, as in: tokenpace run -- python app.py")
    saver = saving.Saver(arguments.save)
    with contextlib.ExitStack() as stack:
        with signals_held():
            live = web.if_asked(arguments, "run")
            if server := live and PageServer(0, live):
                stack.enter_context(server.serving())
                _show(f"tokenpace: open {server.url} for a live page of the calls.")
        child = _follow(command, Tally(saver, live))
        if server and not child.told_to_stop:
            _show(f"tokenpace: the program has ended. The page stays at {server.url} until Ctrl-C.")
            child.wait_for_stop()
    return child.pass_on_status()


def _follow(command: list[str], tally: Tally) -> Child:
    """Runs the program to its end."""
    with tempfile.TemporaryDirectory(prefix="tokenpace-", ignore_cleanup_errors=True) as folder:
        path = os.path.join(folder, "calls.jsonl")
        with open(path, "x+b") as log:
            child = Child(command, _environment(path))
            running = True
            while running:
                running = child.outlasts(0.05)
                for record in _new_records(log):
                    logged_to = record.pop(names.LOGGED_TO, None)
                    if row := tally.add(record, logged_to):
                        _show(row)
    if summary := tally.summary():
        _show(f"\n{summary}")
    else:
        _show(_DISABLED if _options.disabled() else _NO_CALLS)
    return child


def _environment(log: str) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": path, _options.RUN_LOG: log}


def _new_records(log: BinaryIO) -> Iterator[dict[str, Any]]:
    # Only up to the present end, so that a busy program cannot keep this process from its signals.
    end = os.fstat(log.fileno()).st_size
    while (start := log.tell()) < end:
        line = log.readline()
        if not line.endswith(b"\n"):
            log.seek(start)
            return
        try:
            yield json.loads(line)
        except ValueError:
            # An empty line is two writers each mending the same end.
            if line.strip():
                _show("tokenpace: a call was lost, as its process could not finish writing it")


def _show(text: str) -> None:
    # The program goes on if whoever read stderr has left, and so must this process.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
