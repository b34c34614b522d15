"""Apps that keep a small pool of connections, and end each call in one of the ways in which calls end."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from .apps import CHAT, CHAT_PATH
from .provider import Frame, chat, completion, refusal

PATIENCE, IMPATIENCE = 30, 0.03

OUTCOMES = {
    "read": "ok",
    "not streamed": "ok",
    "refused": "error",
    "reset": "error",
    "cut": "error",
    "timed out": "error",
    "closed": "cancelled",
    "dropped": "cancelled",
    "cancelled": "cancelled",
}


def _stalling():
    reply = chat(0, 0, 3)
    reply.frames[3:] = [Frame(0, b": wait\n\n"), *(frame._replace(at=2) for frame in reply.frames[3:])]
    return reply


def _broken(ending):
    reply = chat(0, 0, 3, ending=ending)
    del reply.frames[3:]
    return reply


def urls(provider):
    replies = {"read": chat(0, 0, 5), "not streamed": completion(0), "refused": refusal(429)}
    replies |= {"reset": _broken("reset"), "cut": _broken("cut")}
    plays = {ending: provider.play(replies.get(ending) or _stalling()) for ending in OUTCOMES}
    return {ending: play.url + CHAT_PATH for ending, play in plays.items()}


def _body(ending):
    return CHAT | {"stream": ending != "not streamed"}


def _timeout(ending):
    return IMPATIENCE if ending == "timed out" else PATIENCE


def _expected(ending, *errors):
    return contextlib.suppress(*errors if OUTCOMES[ending] == "error" else ())


def _read(pieces, ending):
    for _ in pieces:
        if OUTCOMES[ending] == "cancelled":
            break


async def _read_async(pieces, ending):
    async for _ in pieces:
        if ending == "cancelled":
            asyncio.current_task().cancel()
        elif OUTCOMES[ending] == "cancelled":
            break


def _httpx(pool):
    httpx = pytest.importorskip("httpx")
    client = httpx.Client(limits=httpx.Limits(max_connections=pool))

    def call(url, ending):
        timeout = httpx.Timeout(PATIENCE, read=_timeout(ending))
        with _expected(ending, httpx.TransportError):
            response = client.send(client.build_request("POST", url, json=_body(ending), timeout=timeout), stream=True)
            with contextlib.nullcontext() if ending == "dropped" else contextlib.closing(response):
                _read(response.iter_bytes(), ending)

    return client, call


def _requests(pool):
    requests = pytest.importorskip("requests")
    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=pool, pool_block=True))

    def call(url, ending):
        with _expected(ending, requests.RequestException):
            response = session.post(url, json=_body(ending), timeout=(PATIENCE, _timeout(ending)), stream=True)
            with contextlib.nullcontext() if ending == "dropped" else response:
                _read(response.iter_content(None), ending)

    return session, call


def _httpx_async(pool):
    httpx = pytest.importorskip("httpx")
    client = httpx.AsyncClient(limits=httpx.Limits(max_connections=pool))

    async def call(url, ending):
        timeout = httpx.Timeout(PATIENCE, read=_timeout(ending))
        with _expected(ending, httpx.TransportError):
            request = client.build_request("POST", url, json=_body(ending), timeout=timeout)
            response = await client.send(request, stream=True)
            async with contextlib.nullcontext() if ending == "dropped" else contextlib.aclosing(response):
                await _read_async(response.aiter_bytes(), ending)

    return client, call


def _aiohttp(pool):
    aiohttp = pytest.importorskip("aiohttp")
    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=pool))

    async def call(url, ending):
        timeout = aiohttp.ClientTimeout(PATIENCE, sock_read=_timeout(ending))
        with _expected(ending, aiohttp.ClientError, asyncio.TimeoutError):
            response = await session.post(url, json=_body(ending), timeout=timeout)
            async with contextlib.nullcontext() if ending == "dropped" else response:
                await _read_async(response.content.iter_any(), ending)

    return session, call


_SYNC, _ASYNC = {"httpx": _httpx, "requests": _requests}, {"httpx-async": _httpx_async, "aiohttp": _aiohttp}
CLIENTS = [*_SYNC, *_ASYNC]


def make_calls(client, urls, endings, *, pool, callers):
    """One call for each of `endings`."""
    if client in _ASYNC:
        return asyncio.run(_make_calls_async(client, urls, iter(endings), pool, callers))
    session, call = _SYNC[client](pool)
    with session, ThreadPoolExecutor(callers) as threads:
        return list(threads.map(lambda ending: call(urls[ending], ending), endings))


async def _make_calls_async(client, urls, endings, pool, callers):
    async def caller():
        for ending in endings:
            task = asyncio.create_task(call(urls[ending], ending))
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()

    session, call = _ASYNC[client](pool)
    async with session:
        await asyncio.gather(*(caller() for _ in range(callers)))
