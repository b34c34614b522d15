"""Apps that make many calls at once under some strain, and an audit of their figures against the server's record."""

import asyncio
import collections
import contextlib
import dataclasses
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokenpace

from .apps import CHAT, as_promised
from .crowd_server import crowd

TEAMS = 10
TICK = 0.01
"""The server dates a request by the kernel's clock, so the truth is known no better than this."""


@dataclasses.dataclass
class Load:
    callers: int
    rounds: int = 1
    lasting: float = 1.0
    """Of each stream."""
    tokens: int = 20
    ramp: float = 0.5
    """The callers start within this time."""

    def script(self, server, caller):
        """The caller's delay, and the number and URL of each of its calls."""
        dice = random.Random(caller)
        numbers = range(caller + 1, self.callers * self.rounds + 1, self.callers)
        urls = [server.url(number, dice.uniform(0.15, 0.6), self.lasting, self.tokens) for number in numbers]
        return dice.uniform(0, self.ramp), zip(numbers, urls, strict=True)


def _labelled(number):
    return tokenpace.labels(team=number % TEAMS)


def _spin(seconds):
    until = time.perf_counter() + seconds
    while time.perf_counter() < until:
        pass


async def _block_now_and_then():
    dice = random.Random(1)
    while True:
        await asyncio.sleep(dice.uniform(0.1, 0.6))
        time.sleep(dice.uniform(0.03, 0.3))


async def _saturate():
    """Many short turns, so that none looks like a stall."""

    async def work():
        while True:
            _spin(0.002)
            await asyncio.sleep(0)

    await asyncio.gather(*(work() for _ in range(12)))


def _hog(stop):
    while not stop.is_set():
        _spin(0.01)


def _hold(stop):
    """Holds the GIL for long stretches, as an extension that does not release it would."""
    dice = random.Random(2)
    while not stop.wait(dice.uniform(0.1, 0.6)):
        sum(range(dice.randrange(3_000_000, 20_000_000)))


_ON_THE_LOOP = {"loop blocked": _block_now_and_then, "loop saturated": _saturate}
_IN_THREADS = {"GIL contended": [_hog] * 2, "GIL held": [_hold]}


@contextlib.contextmanager
def _threads_under(strain):
    stop = threading.Event()
    threads = [threading.Thread(target=work, args=[stop]) for work in _IN_THREADS.get(strain, [])]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


@contextlib.asynccontextmanager
async def _aiohttp():
    aiohttp = pytest.importorskip("aiohttp")

    async def call(url):
        async with session.post(url, json=CHAT) as response:
            async for _ in response.content.iter_any():
                pass

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield call


@contextlib.asynccontextmanager
async def _httpx_async():
    httpx = pytest.importorskip("httpx")

    async def call(url):
        async with clients[asyncio.current_task()].stream("POST", url, json=CHAT) as response:
            async for _ in response.aiter_bytes():
                pass

    context = httpx.create_ssl_context()
    # A client for each caller, as the work of httpx's pool grows with the square of its size.
    clients = collections.defaultdict(lambda: httpx.AsyncClient(verify=context, timeout=120, trust_env=False))
    yield call
    for client in clients.values():
        await client.aclose()


@contextlib.contextmanager
def _httpx():
    httpx = pytest.importorskip("httpx")

    def call(url):
        with client.stream("POST", url, json=CHAT) as response:
            collections.deque(response.iter_bytes(), 0)

    with httpx.Client(timeout=120, limits=httpx.Limits(keepalive_expiry=None)) as client:
        yield call


@contextlib.contextmanager
def _requests():
    requests = pytest.importorskip("requests")

    def call(url):
        with session.post(url, json=CHAT, stream=True) as response:
            collections.deque(response.iter_content(None), 0)

    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1000))
        yield call


_ASYNC, _SYNC = {"aiohttp": _aiohttp, "httpx-async": _httpx_async}, {"httpx": _httpx, "requests": _requests}


async def _in_tasks(server, client, load, strain):
    async def caller(delay, calls):
        await asyncio.sleep(delay)
        for number, url in calls:
            with _labelled(number):
                await call(url)

    async with _ASYNC[client]() as call:
        trouble = asyncio.create_task(_ON_THE_LOOP.get(strain, asyncio.Event().wait)())
        await asyncio.gather(*(caller(*load.script(server, each)) for each in range(load.callers)))
        trouble.cancel()


def _in_threads(server, client, load):
    def caller(each):
        delay, calls = load.script(server, each)
        time.sleep(delay)
        for number, url in calls:
            with _labelled(number):
                call(url)

    with _SYNC[client]() as call, ThreadPoolExecutor(load.callers) as threads:
        list(threads.map(caller, range(load.callers)))


@dataclasses.dataclass
class Audit:
    calls: int
    most_at_once: int
    figures: int = 0
    wrong: list = dataclasses.field(default_factory=list)
    withheld: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    def __str__(self):
        reasons = ", ".join(f"{count} {reason}" for reason, count in self.withheld.most_common()) or "none"
        return (
            f"{self.calls} calls, {self.most_at_once} at once; "
            f"{len(self.wrong)} of {self.figures} figures wrong; withheld: {reasons}"
        )


def audit(seen, client, load, strain="healthy", run=asyncio.run):
    """Makes the calls, checks that each was recorded once and under its own label, and judges its figures."""
    with crowd() as server:
        with _threads_under(strain):
            run(_in_tasks(server, client, load, strain)) if client in _ASYNC else _in_threads(server, client, load)
        record = server.record()

    calls = {call["usage.input_tokens"]: call for call in seen.calls(load.callers * load.rounds)}
    assert {number: call["team"] for number, call in calls.items()} == {each: str(each % TEAMS) for each in record}
    inputs = [point for point in seen.points("tokens") if point.attributes["tokenpace.token_type"] == "input"]
    by_team = {str(team): sum(number for number in record if number % TEAMS == team) for team in range(TEAMS)}
    assert {point.attributes["team"]: point.value for point in inputs} == by_team
    assert (seen.total("calls"), seen.total("active_calls")) == (len(record), 0)

    changes = sorted(change for times in record.values() for change in ((times[0], 1), (times[-1], -1)))
    found = Audit(len(calls), max(itertools.accumulate(step for _, step in changes)))
    for number, (arrived, *tokens) in record.items():
        _judge(found, calls[number], arrived, tokens)
    return found


def _judge(found, call, arrived, tokens):
    truth = {
        "time_to_first_token": tokens[0] - arrived,
        "generation_time": tokens[-1] - tokens[0],
        "provider_duration": tokens[-1] - arrived,
        "longest_pause": max(later - earlier for earlier, later in itertools.pairwise(tokens)),
    }
    assert call["outcome"] == "ok" and ("generation_speed" in call) != ("withheld" in call)
    if "withheld" in call:
        found.withheld[call["withheld"]] += 1
    for name in truth.keys() & call.keys():
        found.figures += 1
        if all(call[name] != as_promised(truth[name] + error) for error in (-TICK, TICK)):
            found.wrong.append(f"{name} {call[name]:.3f}, in truth {truth[name]:.3f}")
