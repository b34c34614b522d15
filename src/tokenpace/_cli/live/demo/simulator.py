"""The demo's providers: an OpenAI-style server on loopback that plays the script which each request brings."""

import json
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from ..server import LoopbackServer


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


class Simulator(LoopbackServer):
    def __init__(self) -> None:
        super().__init__(0, _Handler)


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


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script = Script(**request["script"])
        identity = {"id": "simulated", "created": int(time.time()), "model": request["model"]}
        if script.served_by:
            identity["provider"] = script.served_by
        if int(self.headers.get("X-Stainless-Retry-Count", 0)) < script.refusals:
            self._send_json(429, {"error": {"code": "rate_limit_exceeded", "message": "a simulated limit"}})
        elif request.get("stream"):
            self._stream(script, {**identity, "object": "chat.completion.chunk"})
        else:
            time.sleep(script.wait + script.output / script.speed)
            choice = {"index": 0, "message": {"role": "assistant", "content": "la"}, "finish_reason": "stop"}
            self._send_json(
                200, {**identity, "object": "chat.completion", "choices": [choice], "usage": _usage(script)}
            )

    def _stream(self, script: Script, identity: dict[str, Any]) -> None:
        started = time.monotonic()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        # Frames due together leave in one write, and lateness is made up, so the script holds on a busy machine.
        pending = ""
        for due, frame in _frames(script):
            if started + due > time.monotonic():
                self.wfile.write(_chunk(pending))
                pending = ""
                time.sleep(max(0, started + due - time.monotonic()))
            pending += f"data: {json.dumps({**identity, **frame})}\n\n"
        self.wfile.write(_chunk(f"{pending}data: [DONE]\n\n") + b"0\r\n\r\n")

    def _send_json(self, status: int, document: dict[str, Any]) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if status == 429:
            self.send_header("Retry-After-Ms", "500")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _chunk(text: str) -> bytes:
    return b"%x\r\n%b\r\n" % (len(text), text.encode()) if text else b""
