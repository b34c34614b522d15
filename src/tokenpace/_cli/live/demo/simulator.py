"""The demo's providers: an OpenAI-style server on loopback that plays the script which each request brings."""

import asyncio
import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from aiohttp import web

from ..server import Server


class Script(NamedTuple):
    wait: float
    """Seconds to the first token."""
    speed: float
    """Tokens per second from then on."""
    input: int
    output: int
    cached: int = 0
    reasoning: int = 0
    """How many of the output tokens are reasoning."""
    hides_reasoning: bool = False
    """It is counted but not sent, and falls within the wait."""
    pause: float = 0
    """Seconds of silence halfway."""
    served_by: str | None = None
    refusals: int = 0
    """How many attempts get a 429."""
    error: str | None = None
    """A code to fail with halfway."""


class Simulator(Server):
    def __init__(self) -> None:
        super().__init__()
        self.app.router.add_post("/v1/chat/completions", _complete)


def _frames(script: Script) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each with the seconds from the request at which it is due."""

    def choice(delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield 0, choice({"role": "assistant"})
    tokens = range(script.reasoning if script.hides_reasoning else 0, script.output)
    due = script.wait
    for sent, token in enumerate(tokens):
        due = script.wait + sent / script.speed + (script.pause if sent >= len(tokens) // 2 else 0)
        if script.error and sent == len(tokens) // 2:
            yield due, {"error": {"code": script.error, "message": "a simulated failure"}}
            return
        yield due, choice({"reasoning_content" if token < script.reasoning else "content": "la "})
    yield due, choice({}, "stop")
    yield due, {"choices": [], "usage": _usage(script)}


def _usage(script: Script) -> dict[str, Any]:
    return {
        "prompt_tokens": script.input,
        "completion_tokens": script.output,
        "total_tokens": script.input + script.output,
        "prompt_tokens_details": {"cached_tokens": script.cached},
        "completion_tokens_details": {"reasoning_tokens": script.reasoning},
    }


async def _complete(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    script = Script(**body["script"])
    identity = {"id": "simulated", "created": int(time.time()), "model": body["model"]}
    if script.served_by:
        identity["provider"] = script.served_by
    if int(request.headers.get("X-Stainless-Retry-Count", 0)) < script.refusals:
        error = {"code": "rate_limit_exceeded", "message": "a simulated limit"}
        return web.json_response({"error": error}, status=429, headers={"Retry-After-Ms": "500"})
    if body.get("stream"):
        return await _stream(request, script, {**identity, "object": "chat.completion.chunk"})
    await asyncio.sleep(script.wait + script.output / script.speed)
    choice = {"index": 0, "message": {"role": "assistant", "content": "la"}, "finish_reason": "stop"}
    return web.json_response({**identity, "object": "chat.completion", "choices": [choice], "usage": _usage(script)})


async def _stream(request: web.Request, script: Script, identity: dict[str, Any]) -> web.StreamResponse:
    started = time.monotonic()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    # Frames due together leave in one write, and lateness is made up, so the script holds on a busy machine.
    pending = ""
    for due, frame in _frames(script):
        if started + due > time.monotonic():
            await response.write(pending.encode())
            pending = ""
            await asyncio.sleep(started + due - time.monotonic())
        pending += f"data: {json.dumps({**identity, **frame})}\n\n"
    await response.write_eof(f"{pending}data: [DONE]\n\n".encode())
    return response
