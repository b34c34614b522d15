"""A thread that does jobs in order, for work that must not be done where it arises."""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable

from .._guard import guarded

Job = Callable[[], object]


class Worker:
    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: collections.deque[Job] = collections.deque()
        self._wake: queue.SimpleQueue[bool] | None = None
        self._draining = threading.RLock()

    @property
    def backlog(self) -> int:
        return len(self._jobs)

    def start(self) -> None:
        if self._wake is None:
            # Made now and not before, so that they are of the thread's kind if gevent has patched meanwhile.
            self._draining, self._wake = threading.RLock(), queue.SimpleQueue()
            with contextlib.suppress(RuntimeError):  # No thread can start while Python exits. `drain` still works.
                threading.Thread(target=self._run, args=[self._wake], name=self._name, daemon=True).start()

    def stop(self) -> None:
        if self._wake:
            self._wake.put(False)

    def put(self, job: Job) -> None:
        """Takes no lock that its caller could be holding, so it is safe in a finalizer."""
        self._jobs.append(job)
        if self._wake:
            self._wake.put(True)

    def drain(self, patience: float = -1) -> None:
        """Returns once all that was put so far is done, or another thread has been at it for `patience` seconds."""
        if not (draining := self._draining).acquire(timeout=patience):
            return
        try:
            for _ in range(len(self._jobs)):
                if self._jobs:  # A job may itself drain.
                    guarded(self._jobs.popleft())()
        finally:
            draining.release()

    def _run(self, wake: "queue.SimpleQueue[bool]") -> None:
        self.drain()
        while wake.get():
            self.drain()
