"""The one shared thread. It keeps the heartbeat for sync callers and ends the calls that the garbage collector drops.

The collector can run while its thread holds a lock of OpenTelemetry's, so it must not end a span. It may only put
work on a SimpleQueue, which is made for that.
"""

import collections
import contextlib
import gc
import queue
import threading
from collections.abc import Callable
from typing import Any

from .._guard import after_fork, guarded
from .pulse import ThreadPulse

Job = Callable[[], object]


class Worker:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._draining = threading.RLock()
        # The collector calls this with its phase, which so becomes the last key. A callback in Python would swallow
        # the exception of any signal that comes during a collection, such as KeyboardInterrupt.
        self._phases = collections.OrderedDict(start=None, stop=None)
        self._note_collection: Any = self._phases.move_to_end
        self.pulse = ThreadPulse(lambda: self._bell.put(True))

    def start(self) -> None:
        gc.callbacks.append(self._note_collection)
        with contextlib.suppress(RuntimeError):  # No thread can start while Python exits. Figures are then withheld.
            threading.Thread(target=self._run, name="tokenpace", daemon=True).start()

    def stop(self) -> None:
        self._bell.put(False)
        self.detach()

    def detach(self) -> None:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(self._note_collection)

    def collecting(self) -> bool:
        """Whether the garbage collector is running. Other threads seldom get a turn then, so it is the caller."""
        return list(self._phases)[-1] == "start"

    def run(self, job: Job) -> None:
        """Does `job` now if that is safe."""
        if self.collecting():
            self.defer(job)
        else:
            job()

    def defer(self, job: Job) -> None:
        self._jobs.put(job)
        self._bell.put(True)

    def drain(self) -> None:
        """Returns once all that was deferred so far is done."""
        with self._draining:
            while not self._jobs.empty():
                guarded(self._jobs.get())()

    def _run(self) -> None:
        step = guarded(self.pulse.step)
        while True:
            with contextlib.suppress(queue.Empty):
                if not self._bell.get(timeout=step()):
                    return
                self.drain()


_shared: list[Worker] = []


def shared() -> Worker:
    if not _shared:
        _shared.append(worker := Worker())
        if _shared[0] is worker:  # Of threads that race here, one wins without a lock.
            worker.start()
    return _shared[0]


def drain() -> None:
    for worker in _shared[:1]:
        worker.drain()


def stop() -> None:
    while _shared:
        _shared.pop().stop()


@after_fork
def _forget() -> None:
    while _shared:
        _shared.pop().detach()
