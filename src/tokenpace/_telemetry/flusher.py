"""Runs a flush on a thread of its own, because the SDK's providers do not keep to the timeout that they are given."""

import queue
import threading
from collections.abc import Callable

from .._guard import warn_once

_Job = tuple[Callable[[], bool], "queue.SimpleQueue[bool]", threading.Event]


class Flusher:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] | None = None
        self._lock = threading.Lock()

    def start(self) -> "queue.SimpleQueue[_Job | None]":
        with self._lock:
            if self._jobs is None:
                jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
                threading.Thread(target=_work, args=[jobs], name="tokenpace-flush", daemon=True).start()
                self._jobs = jobs
            return self._jobs

    def stop(self) -> None:
        jobs, self._jobs = self._jobs, None
        if jobs:
            jobs.put(None)

    def run(self, job: Callable[[], bool], timeout: float) -> bool:
        """False if `job` says so, raises, or is not done in time."""
        result: queue.SimpleQueue[bool] = queue.SimpleQueue()
        expired = threading.Event()
        self.start().put((job, result, expired))
        try:
            return result.get(timeout=max(timeout, 0))
        except queue.Empty:
            expired.set()  # Or flushes would pile up behind a collector that is down.
            return False


def _work(jobs: "queue.SimpleQueue[_Job | None]") -> None:
    while item := jobs.get():
        job, result, expired = item
        try:
            result.put(not expired.is_set() and job())
        except Exception as error:
            warn_once("flush", f"a flush failed: {error!r}")
            result.put(False)
