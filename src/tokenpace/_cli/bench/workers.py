"""`--workers`: spreads the calls over processes.

Only the making of a call moves. The parent still decides which call is made when and gets every record back, so there
is one schedule, one token cap and one log. Requests travel down a pipe, as they hold keys.
"""

import asyncio
import contextlib
import itertools
import os
import pickle
import signal
import sys
import time
from typing import Any

from ..errors import UsageError
from .caller import Caller, CallOrder, MeasuredCall

_SIZE_BYTES = 4
_READY = 0
"""The number of the answer that a worker gives unasked, once it can make calls."""


def _packed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(_SIZE_BYTES, "big") + data


class _WorkerProcess:
    """The parent's side of one process."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.cpu_time = 0.0
        self.waiting: dict[int, asyncio.Future[Any]] = {}
        self._numbers = itertools.count(_READY + 1)
        self.ready = self._answer(_READY)
        self._listening = asyncio.create_task(self._listen())

    async def call(self, request: CallOrder) -> MeasuredCall:
        assert self.process.stdin
        if self._listening.done():
            raise self._lost()
        number = next(self._numbers)
        self.process.stdin.write(_packed((number, request)))
        call: MeasuredCall = await self._answer(number)
        return call

    def _answer(self, number: int) -> "asyncio.Future[Any]":
        future = self.waiting[number] = asyncio.get_running_loop().create_future()
        return future

    async def _listen(self) -> None:
        assert self.process.stdout
        with contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                size = int.from_bytes(await self.process.stdout.readexactly(_SIZE_BYTES), "big")
                number, answer, self.cpu_time = pickle.loads(await self.process.stdout.readexactly(size))
                self._settle(number, answer)
        for number in list(self.waiting):
            self._settle(number, self._lost())

    def _settle(self, number: int, answer: object) -> None:
        future = self.waiting.pop(number)
        if future.cancelled():
            return
        if isinstance(answer, Exception):
            future.set_exception(answer)
        else:
            future.set_result(answer)

    def _lost(self) -> UsageError:
        return UsageError(f"worker process {self.process.pid} ended in mid-run; the system may be out of memory")

    async def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        await self._listening
        await self.process.wait()


class Pool:
    """Stands in for a `Caller`."""

    def __init__(self, size: int, timeout: float) -> None:
        self._size, self._timeout = size, timeout
        self._workers: list[_WorkerProcess] = []

    async def __aenter__(self) -> "Pool":
        # Not `-m`, which would import modules from the user's folder in place of ours.
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import main; main({float(self._timeout)})"
        pipe = asyncio.subprocess.PIPE
        try:
            for _ in range(self._size):
                # In a session of its own, so that Ctrl-C goes to the parent alone.
                process = await asyncio.create_subprocess_exec(
                    sys.executable, "-c", program, stdin=pipe, stdout=pipe, start_new_session=True
                )
                self._workers.append(_WorkerProcess(process))
            await asyncio.gather(*(worker.ready for worker in self._workers))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(worker.close() for worker in self._workers))

    def cpu_times(self) -> dict[int, float]:
        return {os.getpid(): time.process_time(), **{worker.process.pid: worker.cpu_time for worker in self._workers}}

    async def call(self, request: CallOrder) -> MeasuredCall:
        return await min(self._workers, key=lambda worker: len(worker.waiting)).call(request)


def main(timeout: float) -> None:
    """A worker's whole life, which ends when its parent closes the pipe or dies."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions.
    try:
        asyncio.run(_serve(timeout))
    except UsageError as error:
        _reply(_READY, error)


async def _serve(timeout: float) -> None:
    async def answer(number: int, request: CallOrder) -> None:
        try:
            _reply(number, await caller.call(request))
        except Exception as error:  # The parent is waiting, and raises it.
            _reply(number, error)

    tasks: set[asyncio.Task[None]] = set()
    async with Caller(timeout) as caller:
        _reply(_READY, None)
        # In a thread, since not every system's event loop can wait on standard input.
        while message := await asyncio.to_thread(_next_request):
            task = asyncio.create_task(answer(*message))
            tasks.add(task)
            task.add_done_callback(tasks.discard)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _next_request() -> tuple[int, CallOrder] | None:
    size = int.from_bytes(sys.stdin.buffer.read(_SIZE_BYTES), "big")
    data = sys.stdin.buffer.read(size)
    return pickle.loads(data) if size and len(data) == size else None


def _reply(number: int, answer: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        sys.stdout.buffer.write(_packed((number, answer, time.process_time())))
        sys.stdout.buffer.flush()
