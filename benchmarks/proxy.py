"""What `tokenpace proxy` adds to a first token, and its figures for 200 paced streams on one core. Linux only.

The upstream is simulated, and keeps its own record of when it sent each token. Exits 1 if a target is missed.
"""

import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.commands import interrupt, proxying, saved
from support.provider import Provider, chat

MOST_ADDED = 0.002
PAIRS = 300
STREAMS, FIRST, LASTING, TOKENS = 200, 0.5, 6.0, 300


def call(client, url, model):
    messages = [{"role": "user", "content": "word " * 400}]
    body = {"model": model, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    return client.post(f"{url}/v1/chat/completions", json=body)


async def first_token(client, url):
    start = time.perf_counter()
    async with call(client, url, "m") as response:
        times = [time.perf_counter() async for data in response.content.iter_any() if b'"ab "' in data]
    return times[0] - start


async def added_times(provider, proxy):
    """Each call through the proxy, less a direct one just before it. Both keep their connections open."""
    direct = provider.play(chat(0.02, 0.01, 3)).url
    relayed, added = direct.replace(provider.url, proxy.url), []
    async with aiohttp.ClientSession() as client:
        for _ in range(PAIRS):
            without = await first_token(client, direct)
            added.append(await first_token(client, relayed) - without)
    return added


async def paced_streams(provider, proxy):
    """The streams start over one second. Returns the upstream's record of each."""
    plays = [provider.play(chat(FIRST, LASTING, TOKENS)) for _ in range(STREAMS)]

    async def read(number, client):
        await asyncio.sleep(number / STREAMS)
        async with call(client, plays[number].url.replace(provider.url, proxy.url), str(number)) as response:
            assert (await response.read()).count(b'"ab "') == TOKENS

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        await asyncio.gather(*(read(number, client) for number in range(STREAMS)))
    return [play.last for play in plays]


def judged(call, truth):
    figures = [call.get(f"tokenpace.{name}") for name in ("time_to_first_token", "generation_time")]
    pairs = zip(figures, (truth.first_token, truth.generation), strict=True)
    if any(figure is not None and abs(figure - true) > max(0.05 * true, 0.05) for figure, true in pairs):
        return "wrong"
    return "withheld" if None in figures else "right"


def main():
    *others, core = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        os.sched_setaffinity(0, others or [core])
        provider = stack.enter_context(contextlib.closing(Provider()))
        os.sched_setaffinity(0, [core])
        proxy = stack.enter_context(proxying(provider.url, "--save", log := Path(folder, "calls.jsonl")))
        os.sched_setaffinity(0, others or [core])
        added = asyncio.run(added_times(provider, proxy))
        process = psutil.Process(proxy.pid)
        process.cpu_percent()
        served = asyncio.run(paced_streams(provider, proxy))
        cpu = process.cpu_percent()
        interrupt(proxy)
        calls = {each["gen_ai.request.model"]: each for each in saved(log)}

    found = Counter(judged(calls[str(number)], truth) for number, truth in enumerate(served))
    median, p90 = statistics.median(added), statistics.quantiles(added, n=10)[-1]
    print(f"added to a first token: median {median * 1000:.2f} ms, p90 {p90 * 1000:.2f} ms, of {PAIRS} calls")
    print(f"{STREAMS} streams of {TOKENS / LASTING:.0f} tok/s: {dict(found)}, where right is within 5% or 50 ms")
    print(f"the proxy used {cpu:.0f}% of its core")
    return int(median > MOST_ADDED or found["right"] < STREAMS)


if __name__ == "__main__":
    sys.exit(main())
