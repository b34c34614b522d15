"""`tokenpace watch`: a back end that needs no set-up."""

import argparse
import contextlib
import queue
import signal
import sys
import time
from collections.abc import Callable, Iterator

from .. import saving
from ..analysis import goal
from ..errors import say
from . import web
from .otlp import Refusal
from .receiver import Receiver
from .server import NO_PAGE
from .tally import Tally

STANDARD_PORT = 4318


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=_port, default=STANDARD_PORT, help="on 127.0.0.1; 0 takes a free one (default: %(default)s)"
    )
    saving.add_argument(parser)
    goal.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        live = web.live(arguments, "watch")
    except ModuleNotFoundError:
        if goal.from_arguments(arguments):
            raise
        live = None
    tally = Tally(saving.Saver(arguments.save), live)
    receiver = Receiver(arguments.port, live)
    with receiver.serving(), stop_signals() as stopped:
        print(f"Listening for OTLP/HTTP on {receiver.url}. Ctrl-C stops.", file=sys.stderr)
        print(f"Open {receiver.url} for a live page of the calls." if live else NO_PAGE, file=sys.stderr)
        if receiver.port == STANDARD_PORT:
            print("An app that calls tokenpace.instrument() sends here by default.", file=sys.stderr)
        else:
            print(f"Start your app with OTEL_EXPORTER_OTLP_ENDPOINT={receiver.url}", file=sys.stderr)
        for row in follow(receiver, tally, stopped):
            print(row, flush=True)
    if summary := tally.summary():
        print(f"\n{summary}", file=sys.stderr)
    return 0


def follow(receiver: Receiver, tally: Tally, stopped: Callable[[], bool]) -> Iterator[str]:
    """Yields each call's row until stopped, and then those that had been accepted by then."""
    while not stopped():
        yield from _take(receiver, tally)
    for _ in range(receiver.arrivals.qsize()):
        yield from _take(receiver, tally)


def keep_page(url: str) -> None:
    """Waits for Ctrl-C or SIGTERM, as the page would end with the command."""
    with stop_signals() as stopped:
        print(f"The page stays at {url} until Ctrl-C.", file=sys.stderr, flush=True)
        while not stopped():
            time.sleep(0.1)


@contextlib.contextmanager
def stop_signals() -> Iterator[Callable[[], bool]]:
    """Turns the first Ctrl-C or SIGTERM into a flag, so that it cannot fall between taking a record and saving it."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _take(receiver: Receiver, tally: Tally) -> Iterator[str]:
    try:
        arrival = receiver.arrivals.get(timeout=0.1)
    except queue.Empty:
        return
    if isinstance(arrival, Refusal):
        say(f"refused a request: {arrival}")
    elif row := tally.add(arrival):
        yield row


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 65535")
    return int(text)
