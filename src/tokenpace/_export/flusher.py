"""Runs flushes on threads of their own, because the SDK's providers do not keep to the timeout that they are given."""

import queue
import threading
from collections.abc import Callable, Sequence

from .._clock import now
from .._guard import warn_once

Job = Callable[[], object]
_THREADS = 2  # So that a dead endpoint for one signal does not cost the other.


class Flusher:
    def __init__(self) -> None:
        self._orders: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._threads = 0
        self._lock = threading.RLock()  # A signal handler may flush while its thread holds this.

    def start(self) -> None:
        with self._lock:
            try:
                while self._threads < _THREADS:
                    threading.Thread(target=self._work, name="tokenpace-flush", daemon=True).start()
                    self._threads += 1
            except RuntimeError:  # Python is exiting.
                pass

    def stop(self) -> None:
        with self._lock:
            threads, self._threads = self._threads, 0
        for _ in range(threads):
            self._orders.put(None)

    def run(self, jobs: Sequence[Job], timeout: float) -> bool:
        """False if a job returns False, raises, or is not done in time."""
        deadline = now() + timeout
        results: queue.SimpleQueue[bool] = queue.SimpleQueue()

        def order(job: Job) -> Job:
            # A job that is already late is skipped, or they would pile up behind a collector that is down.
            return lambda: results.put(now() < deadline and _succeeds(job))

        self.start()
        for job in jobs:
            if self._threads:
                self._orders.put(order(job))
            else:
                order(job)()
        try:
            return False not in [results.get(timeout=max(deadline - now(), 0)) for _ in jobs]
        except queue.Empty:
            return False

    def _work(self) -> None:
        while order := self._orders.get():
            order()


def _succeeds(job: Job) -> bool:
    try:
        return job() is not False
    except Exception as error:
        warn_once("flush", f"a flush failed: {error!r}")
        return False
