"""The one shared thread. It keeps the heartbeat for sync callers and ends the calls that the garbage collector drops.

The collector can run while its thread holds a lock of OpenTelemetry's, so it must not end a span. It may only put
work on a SimpleQueue, which is made for that.
"""

import contextlib
import gc
import queue
import threading
from collections.abc import Callable

from .._guard import after_fork, guarded
from .pulse import ThreadPulse

Job = Callable[[], object]


class Worker:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._draining = threading.RLock()
        self._collecting: int | None = None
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
        """Whether the caller is running inside the garbage collector."""
        return self._collecting == threading.get_ident()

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

    def _note_collection(self, phase: str, info: dict[str, int]) -> None:
        self._collecting = threading.get_ident() if phase == "start" else None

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
