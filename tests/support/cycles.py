"""An app that drops its streams in reference cycles, and has them collected while telemetry's locks are held.

It runs in a process of its own, which prints every thread's stack and exits if it deadlocks.
"""

import asyncio
import contextvars
import faulthandler
import gc
import sys
import threading

from opentelemetry.metrics import Observation

import tokenpace
from tokenpace import _guard

from .apps import CHAT
from .leaks import Forgetful

PATIENCE = 60


class Hostile(Forgetful):
    def on_end(self, span):
        with self._lock:
            self.ended += 1
            gc.collect(1)


def _drop(*things):
    cycle = [things]
    cycle.append(cycle)
    faulthandler.dump_traceback_later(PATIENCE, exit=True)


def _in_session(pieces):
    """The session's block is in a generator, so it is the collector that leaves it."""
    with tokenpace.session("chat"):
        yield from pieces()


def _sync(client, url, count):
    if client == "httpx":
        import httpx

        session = httpx.Client(timeout=PATIENCE, limits=httpx.Limits(max_connections=None))

        def pieces():
            return session.send(session.build_request("POST", url, json=CHAT), stream=True).iter_bytes()
    else:
        import requests

        def pieces():
            return requests.post(url, json=CHAT, stream=True).iter_content(None)

    for _ in range(count):
        stream = _in_session(pieces)
        contextvars.copy_context().run(next, stream)
        _drop(stream)


async def _async(client, url, count):
    if client == "aiohttp":
        import aiohttp

        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

        async def start():
            response = await session.post(url, json=CHAT)
            return response, response.content.iter_any()
    else:
        import httpx

        session = httpx.AsyncClient(timeout=PATIENCE, limits=httpx.Limits(max_connections=None))

        async def start():
            response = await session.send(session.build_request("POST", url, json=CHAT), stream=True)
            return response, response.aiter_bytes()

    async with session:
        for _ in range(count):
            with tokenpace.session("chat"):
                response, pieces = await start()
                await anext(pieces)
            _drop(response, pieces)


def main(client, url, count):
    def observe(options):
        gc.collect(1)
        yield Observation(1)

    def export():
        while not done.wait(0.002):
            seen.metrics()

    _guard.strict = True
    seen, done = Hostile().instrument(), threading.Event()
    seen.meter_provider.get_meter("app").create_observable_gauge("collects", [observe])
    (exporter := threading.Thread(target=export, daemon=True)).start()
    gc.set_threshold(20, 2, 2)
    if client in ("httpx", "requests"):
        _sync(client, url, int(count))
    else:
        asyncio.run(_async(client, url, int(count)))
    done.set()
    exporter.join()
    gc.collect()
    tokenpace.flush(PATIENCE)
    print(
        f"{seen.total('calls')} calls, {seen.total('session.duration')} sessions, {seen.total('active_calls')} active"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
