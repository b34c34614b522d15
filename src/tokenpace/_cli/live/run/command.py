"""Starts the program, and follows its calls.

Each Python process appends its calls to one temporary log, and this process prints the rows. If they printed their
own, a program that reads its child's stderr would find rows in it.

What needs the `cli` extra is imported only when a flag asks for it.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .... import _options
from ...._core import names
from ...errors import UsageError
from .. import flags
from ..feed import Feed
from .child import Child, signals_held

_STARTUP = Path(__file__).with_name("startup")
_NO_CALLS = """tokenpace: no LLM calls were seen. These are not measured:
  - a program that is not Python, unless you add --proxy
  - gRPC, WebRTC, and models that run in the process (wrap those in tokenpace.measure)
  - HTTP from native code, such as pycurl, and the websocket-client package
  - requests whose body is a file or an iterator, or whose path is not that of a known API
  - a Python that is started with -E, -I or -S, or without this PYTHONPATH"""
_NO_RELAYED_CALLS = """tokenpace: no LLM calls were seen. The program must take its base URL from OPENAI_BASE_URL,
ANTHROPIC_BASE_URL, GOOGLE_GEMINI_BASE_URL or OLLAMA_HOST. If it has a setting of its own, use `tokenpace proxy URL`."""
_DISABLED = "tokenpace: nothing was measured, as TOKENPACE_DISABLED or OTEL_SDK_DISABLED is set."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--proxy] [--web] [--save FILE] [LIMIT ...] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument(
        "--proxy", action="store_true", help="measure a program in any language, by relaying its calls to the vendors"
    )
    flags.add_web(parser)
    flags.add_shared(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="such as: python app.py")


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise UsageError("name a program to run, as in: tokenpace run -- python app.py")
    feed, page = Feed(arguments, _show), None
    with contextlib.ExitStack() as stack:
        if arguments.web:
            with signals_held():
                from ..page_server import PageServer

                page = feed.open_page("run", "Calls show here as the program makes them.")
                server = PageServer(page)
                stack.enter_context(server.serving())
            _show(f"tokenpace: open {server.url} for a live page of the calls.")
        # A program behind --proxy may well take the whole screen, as coding agents do, and nothing tells if it has.
        with _stderr_held() if arguments.proxy and os.isatty(2) else contextlib.nullcontext():
            child = _follow(command, feed, arguments.proxy)
        with signals_held():
            summary = feed.summary()
        _show(f"\n{summary}" if summary else _why_no_calls(arguments.proxy))
        if page and not child.told_to_stop:
            page.end("the program has ended")
            _show(f"tokenpace: the program has ended. The page stays at {server.url} until Ctrl-C.")
            child.wait_for_stop()
    return child.pass_on_status()


def _follow(command: list[str], feed: Feed, proxy: bool) -> Child:
    """Runs the program to its end."""
    with (
        tempfile.TemporaryDirectory(prefix="tokenpace-", ignore_cleanup_errors=True) as folder,
        open(os.path.join(folder, "calls.jsonl"), "x+b") as log,
    ):
        environment = _environment(log.name)
        with contextlib.ExitStack() as relays:
            if proxy:
                with signals_held():
                    from .relays import relaying

                    environment |= relays.enter_context(relaying(log.name))
            child = Child(command, environment)
            while child.outlasts(0.05):
                _read_new_records(log, feed)
        _read_new_records(log, feed)
    return child


@contextlib.contextmanager
def _stderr_held() -> Iterator[None]:
    """This process's rows and messages wait until the block ends. The program's own stderr is left alone."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace") as held:
        try:
            with contextlib.redirect_stderr(held):
                yield
        finally:
            held.seek(0)
            for line in held:
                _show(line.removesuffix("\n"))


def _why_no_calls(proxy: bool) -> str:
    return _DISABLED if _options.disabled() else _NO_RELAYED_CALLS if proxy else _NO_CALLS


def _environment(log: str) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (str(_STARTUP), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": path, _options.RUN_LOG: log}


def _read_new_records(log: BinaryIO, feed: Feed) -> None:
    # Only up to the present end, so that a busy program cannot keep this process from its signals.
    end = os.fstat(log.fileno()).st_size
    while (start := log.tell()) < end:
        line = log.readline()
        if not line.endswith(b"\n"):
            log.seek(start)
            return
        try:
            record = json.loads(line)
        except ValueError:
            # An empty line is two writers each mending the same end.
            if line.strip():
                _show("tokenpace: a call was lost, as its process could not finish writing it")
        else:
            logged_to = record.pop(names.LOGGED_TO, None)
            feed.add(record, logged_to)


def _show(text: str) -> None:
    # The program goes on if whoever read stderr has left, and so must this process.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
