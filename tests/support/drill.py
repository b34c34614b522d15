"""An incident drill: a web app with a route for each common way to keep users waiting, and visitors who time it.

From tests/, serve it with `uvicorn --factory support.drill:app`. It starts a scripted provider of its own. Each route
answers within a fraction of a second under `?healthy=1`, and misses an objective of `LIMIT` seconds without that.
"""

import asyncio
import contextlib
import sys
import time
from pathlib import Path
from typing import NamedTuple

from .commands import PATIENCE, running
from .provider import Frame, Provider, Reply, chat, chunk, refusal

LIMIT, DEADLINE, DELAY = 2.0, 1.5, 2.5
TOOL = "look_up_order"
CAUSES = {
    "/healthy": None,
    "/slow-provider": "first token",
    "/throttled": "retries",
    "/failover": "retries",
    "/deadline": "first token",
    "/slow-tool": TOOL,
    "/blocked-loop": "blocked loop",
    "/rewrite": "generation",
    "/guardrail": "overhead",
}
"""Each route, and the cause that is planted in it, as `report` names it. A blocked loop holds up all routes."""

_ANSWER = "event: answer"


def _asking_for_the_tool():
    call = {"index": 0, "id": "t1", "type": "function", "function": {"name": TOOL, "arguments": "{}"}}
    pieces = chunk({"role": "assistant", "tool_calls": [call]}), chunk({}, "tool_calls"), b"data: [DONE]\n\n"
    return Reply([Frame(0.05, piece) for piece in pieces])


def app():
    import fastapi
    import openai

    import tokenpace

    tokenpace.instrument(request_usage=True)
    provider, urls, quick = Provider(), {}, chat(0.1, 0.3, tokens=5)
    client = openai.AsyncOpenAI(base_url=provider.url, api_key="unused")

    async def ask(*replies, model="main", retries=2):
        script = repr(replies)
        if len(replies) > 1 or script not in urls:  # A play of several replies serves them once only.
            urls[script] = (await asyncio.to_thread(provider.play, *replies)).url
        api = client.with_options(base_url=f"{urls[script]}/v1", max_retries=retries)
        async with await api.chat.completions.create(model=model, messages=[], stream=True) as stream:
            async for piece in stream:
                if piece.choices and (text := piece.choices[0].delta.content):
                    yield f"{_ANSWER}\ndata: {text}\n\n"

    async def whole(pieces):
        return "".join([piece async for piece in pieces])

    def healthy(delay):
        return ask(quick)

    def slow_provider(delay):
        return ask(chat(0.1 + delay, 0.3, tokens=5))

    def throttled(delay):
        return ask(*[refusal(429, retry_in=delay / 2)] * (2 if delay else 0), quick)

    async def failover(delay):
        try:
            async for piece in ask(refusal(503, after=delay) if delay else quick, retries=0):
                yield piece
        except openai.APIError:
            async for piece in ask(quick, model="spare"):
                yield piece

    async def deadline(delay):
        pieces = ask(chat(0.1 + 10 * delay, 0.3, tokens=5))
        try:
            yield await asyncio.wait_for(anext(pieces), DEADLINE)
        except asyncio.TimeoutError:
            yield "event: error\ndata: Please try again.\n\n"
        async for piece in pieces:
            yield piece

    async def slow_tool(delay):
        await whole(ask(_asking_for_the_tool()))
        yield "event: status\ndata: Looking your order up\n\n"
        await asyncio.sleep(delay)
        async for piece in ask(quick):
            yield piece

    async def blocked_loop(delay):
        time.sleep(delay)
        async for piece in ask(quick):
            yield piece

    async def rewrite(delay):
        await whole(ask(chat(0.05, delay, tokens=5), model="rewriter"))
        yield "event: status\ndata: Searching\n\n"
        async for piece in ask(quick):
            yield piece

    async def guardrail(delay):
        held = await whole(ask(quick))
        yield ": checking\n\n"
        await asyncio.sleep(delay)
        yield held

    def route(body):
        async def stamped(pieces, start):
            async for piece in pieces:
                yield piece if piece.startswith(":") else f"id: {time.perf_counter() - start}\n{piece}"

        async def respond(healthy: bool = False):
            pieces = stamped(body(0 if healthy else DELAY), time.perf_counter())
            return fastapi.responses.StreamingResponse(pieces, media_type="text/event-stream")

        return respond

    @contextlib.asynccontextmanager
    async def lifespan(_):
        # A process's first call loads much of the SDK and the exporters, which is none of the planted causes.
        await whole(ask(chat(0, 0, tokens=1), model="warm-up"))
        yield
        provider.close()

    web = fastapi.FastAPI(lifespan=lifespan)
    web.add_middleware(tokenpace.ASGIMiddleware)
    for body in (healthy, slow_provider, throttled, failover, deadline, slow_tool, blocked_loop, rewrite, guardrail):
        web.get(f"/{body.__name__.replace('_', '-')}")(route(body))
    return web


@contextlib.contextmanager
def serving(**variables):
    """Runs the app under uvicorn with these environment variables, and gives its URL."""
    command = sys.executable, "-m", "uvicorn", "--port", "0", "--no-access-log", "--factory", "support.drill:app"
    with running(*command, cwd=Path(__file__).parents[1], **variables) as server:
        yield server.err.find(r"http://127.0.0.1:\d+")[0]


class Visit(NamedTuple):
    route: str
    wait: float
    """From sending the request until the first piece of the answer, or else until the end of the response."""
    answered: bool
    in_the_app: float
    """The part of the wait that passed inside the route. The rest is the way there and back."""


def visit(url, routes, *, healthy=False, apart=0.1):
    """Requests each of `routes`, starting one every `apart` seconds, and returns their visits in that order."""
    import httpx

    async def one(http, route, after):
        await asyncio.sleep(after)
        start, wait, stamp = time.perf_counter(), None, 0.0
        async with http.stream("GET", route, params={"healthy": healthy}) as response:
            async for line in response.raise_for_status().aiter_lines():
                if wait is None and line.startswith("id: "):
                    stamp = float(line.removeprefix("id: "))
                elif wait is None and line == _ANSWER:
                    wait = time.perf_counter() - start
        return Visit(route, wait or time.perf_counter() - start, wait is not None, stamp)

    async def crowd():
        # The server may close an idle connection just as it is being reused.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        async with httpx.AsyncClient(base_url=url, limits=limits, timeout=PATIENCE, trust_env=False) as http:
            await http.get("/")  # So that no visit's time includes loading the client.
            return await asyncio.gather(*(one(http, route, index * apart) for index, route in enumerate(routes)))

    return asyncio.run(crowd())
