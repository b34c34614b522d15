"""SIGTERM's default action ends a process without running its exit handlers. This sends what is held first.

An app's own handler always stands, so ours is set only in place of the default. It is never set where it would change
what the signal does: PID 1 ignores it by default, and `terminate()` on a pool's busy workers must stop them at once.
"""

import _thread
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable

from . import _threads
from ._guard import guarded

_LONGEST_DELAY = 3.0

Send = Callable[[bool], object]
"""Is told whether the process is about to die."""


class _Handler:
    def __init__(self, send: Send) -> None:
        self._send = guarded(send)

    def __call__(self, *_: object) -> None:
        is_dying = signal.getsignal(signal.SIGTERM) is self  # Or else the app's own handler has chained to this one.
        if is_dying:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A second signal ends the process at once.
            _threads.start(_die_in_time)
        if _thread.start_new_thread is _threads.unpatched("_thread", "start_new_thread"):
            self._finish(is_dying)
        else:  # This may have interrupted gevent's hub, which cannot wait, or the very greenlet that it would wait for.
            _thread.start_new_thread(self._finish, (is_dying,))

    def _finish(self, is_dying: bool) -> None:
        try:
            self._send(is_dying)
        finally:
            if is_dying:
                os.kill(os.getpid(), signal.SIGTERM)


def _die_in_time() -> None:
    """Whatever the flush is stuck on."""
    _threads.unpatched("time", "sleep")(_LONGEST_DELAY)
    os.kill(os.getpid(), signal.SIGTERM)


def install(send: Send) -> None:
    """Does nothing off the main thread, where Python sets no handler."""
    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL and os.getpid() != 1 and not _is_pool_child():
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGTERM, _Handler(send))


def remove() -> None:
    if _is_installed():
        with contextlib.suppress(ValueError):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _is_installed() -> bool:
    return isinstance(signal.getsignal(signal.SIGTERM), _Handler)


def _is_pool_child() -> bool:
    """A spawned child imports the app's module before it knows its parent, and is `_inheriting` meanwhile."""
    process = sys.modules.get("multiprocessing.process")
    return bool(process and (process.parent_process() or hasattr(process.current_process(), "_inheriting")))


# Python forgets a signal that reaches a new child's handler before the child runs again. So the signal is blocked
# during a fork, until the child has its default action back.
_forking = threading.local()


def _before_fork() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]) if _is_installed() else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=remove)
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
