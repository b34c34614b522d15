"""The app under measurement. It runs in a contender's environment, and takes pickled orders on stdin."""

import asyncio
import gc
import importlib.metadata
import pickle
import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import openai

from .backend import Backend
from .contenders import BARE, TOKENPACE, Contender, by_name
from .switch import Switch
from .workload import ANSWER, QUESTION, Script, Workload

_SHORT = Script(20)
_SETTLE = 0.05  # Long enough for a timer that a call has left behind to fire, and be paid for.


class App:
    def __init__(self, contender: Contender, url: str) -> None:
        self._contender, self._url, self._backend = contender, url, Backend()
        self._client = openai.OpenAI(base_url=f"{url}/v1", api_key=contender.name, max_retries=0)
        self._async_client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=contender.name, max_retries=0)
        self._http = openai.DefaultHttpxClient()
        self._loop = asyncio.new_event_loop()
        self._warm_up()
        self._switch = Switch(lambda: (contender.instrument(), self._warm_up()))
        if contender is not BARE:
            span = self._backend.last.to_json()
            _check(QUESTION not in span and ANSWER not in span, "it captures content")
        _check(bool(self._backend.histogram_sums()) == contender.has_metrics, "its metrics are not as expected")

    def versions(self) -> dict[str, str]:
        packages = filter(None, ("openai", "opentelemetry-sdk", self._contender.package))
        return {package: importlib.metadata.version(package) for package in packages}

    def cpu(self, work: Workload, on: bool) -> float:
        """Seconds per call, user and system, over all threads of the process."""

        def measure() -> float:
            start = time.process_time()
            self._run(work)
            return (time.process_time() - start) / work.calls / max(work.streams, 1)

        return self._checked(work, on, measure)

    def memory(self, work: Workload, on: bool) -> float:
        """The peak of the bytes that Python has allocated since the call began."""

        def measure() -> float:
            gc.collect()
            tracemalloc.start()
            self._run(work)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return peak

        return self._checked(work, on, measure)

    def timings(self, work: Workload) -> dict[str, float | None]:
        def measure() -> dict[str, float | None]:
            sums = self._backend.histogram_sums()
            self._run(work)
            return self._backend.timings(self._contender.name, sums)

        return self._checked(work, True, measure)

    def _checked(self, work: Workload, on: bool, measure: Callable[[], Any]) -> Any:
        backend = self._backend
        self._switch.set(on)
        backend.encodes = work.encodes
        # Opens the connections, and lets the interpreter specialise again for the classes that have just changed.
        self._run(work._replace(script=work.script and _SHORT, calls=2, dawdles=0.0))
        before = backend.spans
        result = measure()
        recording = on and work.script and self._contender is not BARE
        expected = work.calls * max(work.streams, 1) if recording else 0
        _check(backend.spans - before == expected, f"it made {backend.spans - before} spans, not {expected}")
        if recording and (work.asks_usage or self._contender is TOKENPACE):
            _check(backend.output_tokens() == work.script.frames, "its span lacks the right token count")
        return result

    def _warm_up(self) -> None:
        for work in (Workload(_SHORT, calls=10), Workload(_SHORT, calls=5, streams=2), Workload(None, calls=10)):
            self._run(work)

    def _run(self, work: Workload) -> None:
        if work.streams:
            self._loop.run_until_complete(self._run_async(work))
            return
        for _ in range(work.calls):
            if work.script is None:
                self._http.post(f"{self._url}/api/orders", json={"item": 7}).raise_for_status()
                continue
            for _ in self._client.chat.completions.create(**work.request()):
                if work.dawdles:
                    time.sleep(work.dawdles)
        if work.script and work.script.gap:
            time.sleep(_SETTLE)

    async def _run_async(self, work: Workload) -> None:
        async def stream() -> None:
            for _ in range(work.calls):
                async for _ in await self._async_client.chat.completions.create(**work.request()):
                    pass

        await asyncio.gather(*(stream() for _ in range(work.streams)))
        await asyncio.sleep(_SETTLE)


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        sys.exit(f"{sys.argv[1]} cannot be compared, as {otherwise}.")


def main() -> None:
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    app = App(by_name(sys.argv[1]), sys.argv[2])
    while sys.stdin.buffer.peek(1):
        method, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(getattr(app, method)(*arguments), answers)
        answers.flush()


if __name__ == "__main__":
    main()
