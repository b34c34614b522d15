"""Picks the command and turns its failures into one line each."""

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import TextIO

from .._version import VERSION
from .errors import GET_THE_EXTRA, UsageError, say

# Each has a module with `configure(parser)` and `run(arguments) -> int`. Only the chosen one is imported.
COMMANDS = {
    "demo": ("live.demo", "see it work, with no key and no network"),
    "watch": ("live.watch", "receive OTLP and print a row per call"),
    "run": ("live.run", "measure an unchanged program: Python, or any other with --proxy"),
    "proxy": ("live.proxy", "relay calls to one upstream and measure them"),
    "report": ("report", "percentiles, rankings and comparisons from call logs"),
    "bench": ("bench", "benchmark models on the same clock as production"),
    "alerts": ("monitoring.alerts", "print Prometheus alert rules for a latency objective"),
    "dashboard": ("monitoring.dashboard", "print the Grafana dashboard as JSON"),
    "stack": (
        "monitoring.stack",
        "write a local Collector, Prometheus, Grafana and Jaeger into a folder, ready to start",
    ),
}


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return _run(argv)
    except ModuleNotFoundError as error:
        return _refuse(f"this command needs the 'cli' extra ({error.name} is missing). {GET_THE_EXTRA}")
    except UsageError as error:
        return _refuse(str(error))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has left.
        _discard(sys.stdout, sys.stderr)
        return 141
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        # A traceback's status is 1, which CI would take for a regression.
        _discard(sys.stdout)
        return _refuse(f"cannot write the output: {error.strerror}")


def _run(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="tokenpace", description="How fast are your LLM calls?", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"tokenpace {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv and argv[0] == name:
            module = importlib.import_module(f"{__package__}.{module_name}")
            module.configure(command)
            command.set_defaults(handler=module.run)
    arguments = parser.parse_args(argv)
    status: int = arguments.handler(arguments)
    if sys.stdout:
        sys.stdout.flush()
    return status


def _discard(*streams: TextIO) -> None:
    """Or Python would complain again as it flushes them at exit."""
    for stream in streams:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _refuse(message: str) -> int:
    say(message)
    return 2
