"""A scripted LLM server on loopback, which keeps its own record of when it sent what.

It runs in a process of its own and never waits for a reader, so nothing that a test's app does moves its times.
"""

import asyncio
import collections
import dataclasses
import itertools
import json
import pickle
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import h11

TICK = 0.01
"""The server's record is known no better than this: the kernel's clock ticks, and a shorter stall goes unnoticed."""


class Frame(NamedTuple):
    at: float
    """Seconds after the request arrived."""
    data: bytes
    kind: str = ""
    """One of "reasoning", "answer", or "usage" for a frame that is sent only to a request that asks for it."""


@dataclasses.dataclass
class Reply:
    frames: list
    status: int = 200
    headers: dict = dataclasses.field(default_factory=dict)
    content_type: str = "text/event-stream"
    headers_at: float = 0.0
    ending: str = "clean"
    """Or "late" (the terminator follows a second later), "reset", "cut" (closed with no terminator) or "hang"."""
    chunked: bool = True
    """If not, the body has a Content-Length."""
    gzip: bool = False
    refuses_usage: int = 0
    """The status with which to answer a request that has `stream_options`."""


@dataclasses.dataclass
class Served:
    """One request. The times are seconds after `arrived`, which is on the `perf_counter` clock."""

    arrived: float
    headers: dict
    body: bytes
    status: int = 0
    first_token: float | None = None
    first_answer: float | None = None
    last_token: float | None = None
    end: float | None = None
    longest_pause: float = 0.0

    @property
    def generation(self):
        return (self.last_token or self.end) - self.first_token


class Provider:
    def __init__(self, certificate=None):
        """`certificate` is the path of a PEM file with key and chain, to serve TLS."""
        start = "import sys; from support.provider import serve; serve(*sys.argv[1:])"
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, *([str(certificate)] if certificate else [])],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self.port = pickle.load(self._process.stdout)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.port}"

    def play(self, *replies):
        """Serves `replies` in turn at every path below the returned play's `url`. The last one repeats."""
        number = next(self._numbers)
        self._ask(number, replies)
        return Play(f"{self.url}/{number}", lambda: self._ask(number, None))

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _ask(self, number, replies):
        with self._lock:
            pickle.dump((number, replies), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)


class Play:
    def __init__(self, url, requests):
        self.url, self.requests = url, requests

    @property
    def last(self):
        return self.requests()[-1]


def event(payload):
    return b"data: %s\n\n" % json.dumps(payload, separators=(",", ":")).encode()


def chunk(delta=None, finish=None, **rest):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    envelope = {"id": "chatcmpl-7", "object": "chat.completion.chunk", "created": 1700000000, "model": "tiny-0125"}
    return event({**envelope, "system_fingerprint": "fp_44709d6fcb", "choices": choices, **rest})


def spread(first, lasting, count):
    return [first + lasting * index / max(count - 1, 1) for index in range(count)]


def chat(first=0.2, lasting=0.4, tokens=20, *, prompt=12, cached=0, reasoning=0, unsent=0, text="ab ", **reply):
    """An OpenAI chat stream of one token per frame. `reasoning` of them come first, and `unsent` more are billed."""
    frames = [Frame(0, chunk({"role": "assistant", "content": ""}))]
    for index, at in enumerate(spread(first, lasting, tokens)):
        kind, field = ("reasoning", "reasoning_content") if index < reasoning else ("answer", "content")
        frames.append(Frame(at, chunk({field: text}), kind))
    usage = {
        "prompt_tokens": prompt,
        "completion_tokens": tokens + unsent,
        "total_tokens": prompt + tokens + unsent,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning + unsent},
    }
    end = first + lasting
    frames += [Frame(end, chunk({}, "stop")), Frame(end, chunk(usage=usage), "usage"), Frame(end, b"data: [DONE]\n\n")]
    return Reply(frames, **reply)


def document(body, after=0.0, **reply):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Reply([Frame(after, body)], content_type="application/json", headers_at=after, chunked=False, **reply)


def completion(after=0.3, tokens=20):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ab " * tokens}}
    usage = {"prompt_tokens": 12, "completion_tokens": tokens, "total_tokens": 12 + tokens}
    return document({"id": "chatcmpl-7", "model": "tiny-0125", "choices": [choice], "usage": usage}, after)


def refusal(status, after=0.0, retry_in=0.01):
    headers = {"retry-after-ms": str(round(retry_in * 1000))}
    return document({"error": {"message": "Not now.", "type": "refused"}}, after, status=status, headers=headers)


_plays, _served = {}, collections.defaultdict(list)


def serve(certificate=None):
    def answer(value):
        pickle.dump(value, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    tls = None
    if certificate:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(_converse, "127.0.0.1", 0, ssl=tls, backlog=4096))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    answer(server.sockets[0].getsockname()[1])
    while sys.stdin.buffer.peek(1):  # So it ends with the process that started it.
        number, replies = pickle.load(sys.stdin.buffer)
        if replies:
            _plays[number] = replies
        answer(list(_served[number]))


async def _converse(reader, writer):
    try:
        while received := await _receive(reader):
            request, body = received
            number = int(request.target.removeprefix(b"http://").split(b"/")[1])
            replies, history = _plays[number], _served[number]
            reply = replies[min(len(history), len(replies) - 1)]
            headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
            history.append(served := Served(arrival(writer.get_extra_info("socket")), headers, body))
            if reply.refuses_usage and b"stream_options" in body:
                reply = refusal(reply.refuses_usage)
            if not await _send(reply, served, writer):
                break
    except (OSError, h11.ProtocolError):
        pass
    writer.close()


def arrival(connection):
    """When the request reached the kernel, where that tells: this process may have been slow to read it."""
    if sys.platform != "linux":
        return time.perf_counter()
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56)
    return time.perf_counter() - struct.unpack("=52xI", info)[0] / 1000


async def _receive(reader):
    parser, request, body = h11.Connection(h11.SERVER), None, []
    while True:
        match parser.next_event():
            case h11.NEED_DATA:
                parser.receive_data(await reader.read(1 << 20))
            case h11.Request() as request:
                pass
            case h11.Data(data=data):
                body.append(data)
            case h11.EndOfMessage():
                return request, b"".join(body)
            case _:
                return None


async def _send(reply, served, writer):
    """Returns whether the connection may be used again."""

    async def until(at):
        if (wait := served.arrived + at - time.perf_counter()) > 0:
            await asyncio.sleep(wait)

    def write(data):
        writer.write(b"%x\r\n%s\r\n" % (len(data), data) if reply.chunked else data)

    asked = b'"include_usage":true' in served.body.replace(b" ", b"")
    frames = [frame for frame in reply.frames if asked or frame.kind != "usage"]
    headers = {"content-type": reply.content_type, **reply.headers}
    if reply.chunked:
        headers["transfer-encoding"] = "chunked"
    else:
        headers["content-length"] = sum(len(frame.data) for frame in frames)
    packer = zlib.compressobj(wbits=31) if reply.gzip else None
    if packer:
        headers["content-encoding"] = "gzip"
    await until(reply.headers_at)
    served.status = reply.status
    lines = [f"HTTP/1.1 {reply.status} Scripted", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    writer.write("\r\n".join(lines).encode())
    for frame in frames:
        await until(frame.at)
        if writer.is_closing():
            return False
        served.end = time.perf_counter() - served.arrived
        write(packer.compress(frame.data) + packer.flush(zlib.Z_SYNC_FLUSH) if packer else frame.data)
        if frame.kind in ("reasoning", "answer"):
            served.first_token = served.end if served.first_token is None else served.first_token
            served.longest_pause = max(served.longest_pause, served.end - (served.last_token or served.end))
            served.last_token = served.end
        if frame.kind == "answer" and served.first_answer is None:
            served.first_answer = served.end

    if reply.ending != "clean":
        await asyncio.sleep({"late": 1, "hang": 60}.get(reply.ending, 0.1))
    if reply.ending == "reset":
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()
    if reply.ending not in ("clean", "late"):
        return False
    if packer:
        write(packer.flush())
    write(b"")
    return True
