"""How a command that runs until Ctrl-C waits for it."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def signals() -> Iterator[Callable[..., None]]:
    """Turns the first Ctrl-C or SIGTERM into an orderly end, in which calls are still saved. A second one interrupts.

    Gives a function that waits for that signal, and meanwhile calls its argument, which may raise or end the wait.
    """
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    def wait(until: Callable[[], object] = lambda: False) -> None:
        while not received and not until():
            time.sleep(0.1)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield wait
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
