"""What watching costs while no frame is being read: wake-ups in a long call, and CPU for silent streams. For Linux.

Prints the table of that name in docs/overhead.md, in about 30 seconds. It needs the `test` dependency group.
"""

import asyncio
import json
import multiprocessing
import resource
import time

import aiohttp
import openai
from comparison.server import Server
from comparison.workload import SCRIPT_HEADER, Script, Workload
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider

import tokenpace

SILENT_STREAMS = 400


def wake_ups(url: str, rate: int) -> int:
    """Of the threads other than the app's, during a call of ten seconds."""

    def of_others() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw

    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused") as client:
        before = of_others()
        list(client.chat.completions.create(**Workload(Script(10 * rate, wait=0.3, gap=1 / rate)).request()))
        return of_others() - before


async def share_of_a_core(url: str) -> float:
    """From one to four seconds into their wait for a first token."""
    request, headers = (
        Workload(script := Script(1, wait=60, gap=1)).request(),
        {SCRIPT_HEADER: json.dumps(script), "authorization": "Bearer unused"},
    )
    del request["extra_headers"]
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers) as session:
        responses = [await session.post(f"{url}/v1/chat/completions", json=request) for _ in range(SILENT_STREAMS)]
        await asyncio.sleep(1)
        before = time.process_time()
        await asyncio.sleep(3)
        spent = time.process_time() - before
        for response in responses:
            response.close()
    return spent / 3


def measure(url: str) -> None:
    tokenpace.instrument(tracer_provider=TracerProvider(), meter_provider=MeterProvider())
    print("| Watching | Measured | Limit |\n|--|--:|--:|")
    print(f"| Wake-ups in a 10 s call at 25 tok/s | {wake_ups(url, 25)} | 200 |")
    print(f"| The same at 100 tok/s | {wake_ups(url, 100)} | |")
    print(f"| Share of a core for {SILENT_STREAMS} silent streams | {asyncio.run(share_of_a_core(url)):.1%} | 8% |")


if __name__ == "__main__":
    # The server runs in this process, so the app gets one of its own.
    app = multiprocessing.get_context("spawn").Process(target=measure, args=[Server().url])
    app.start()
    app.join()
