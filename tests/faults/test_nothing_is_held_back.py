"""A server that sends each frame only once the app has confirmed the one before. Any buffering would hang the two."""

import asyncio
import contextlib
import socket
import threading

import pytest
from support.apps import CHAT, CHAT_PATH
from support.provider import chat

PATIENCE = 5
SCRIPT = chat(tokens=3).frames


def in_chunks(frames):
    return b"transfer-encoding: chunked", [b"%x\r\n%s\r\n" % (len(frame), frame) for frame in frames], b"0\r\n\r\n"


def in_one_chunk(frames):
    """As from a proxy that announces what it has and then is slow to send it."""
    first = b"%x\r\n%s" % (sum(map(len, frames)), frames[0])
    return b"transfer-encoding: chunked", [first, *frames[1:-1], frames[-1] + b"\r\n"], b"0\r\n\r\n"


def with_a_length(frames):
    return b"content-length: %d" % sum(map(len, frames)), frames, b""


def until_closed(frames):
    return b"connection: close", frames, b""


class Lockstep:
    def __init__(self, listener, framing, line_end):
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}{CHAT_PATH}"
        self.frames = [(frame.data.replace(b"\n", line_end), frame.kind) for frame in SCRIPT]
        self.asked = self.stuck = False
        self._listener, self._framing = listener, framing
        self.received, self._progress = b"", threading.Condition()

    def confirm(self, data):
        with self._progress:
            self.received += data
            self._progress.notify()

    def serve(self):
        with self._listener.accept()[0] as connection:
            request = b""
            while not (request.endswith(b"}") and request.count(b"{") == request.count(b"}")):
                request += connection.recv(65536)
            self.asked = b"include_usage" in request
            frames = [frame for frame in self.frames if self.asked or frame[1] != "usage"]
            header, pieces, ending = self._framing([data for data, _ in frames])
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n%s\r\n\r\n" % header)
            due = 0
            for piece, (data, kind) in zip(pieces, frames, strict=True):
                connection.sendall(piece)
                due += len(data) * (kind != "usage")
                self.stuck = self.stuck or not self._reaches(due)
            connection.sendall(ending)

    def _reaches(self, size):
        with self._progress:
            return self._progress.wait_for(lambda: len(self.received) >= size, PATIENCE)


@contextlib.contextmanager
def lockstep(framing, line_end):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Lockstep(listener, framing, line_end)
        thread = threading.Thread(target=server.serve, daemon=True)
        thread.start()
        yield server
        thread.join()


def with_httpx(server):
    with pytest.importorskip("httpx").stream("POST", server.url, json=CHAT, verify=False, timeout=None) as response:
        for data in response.iter_bytes():
            server.confirm(data)


async def with_httpx_async(server):
    client = pytest.importorskip("httpx").AsyncClient(verify=False, timeout=None)
    async with client, client.stream("POST", server.url, json=CHAT) as response:
        async for data in response.aiter_bytes():
            server.confirm(data)


async def with_aiohttp(server):
    async with pytest.importorskip("aiohttp").ClientSession() as session, session.post(server.url, json=CHAT) as reply:
        async for data in reply.content.iter_any():
            server.confirm(data)


def with_requests(server):
    with pytest.importorskip("requests").post(server.url, json=CHAT, stream=True) as response:
        for data in response.iter_content(1):  # With any other size it is urllib3 that waits for more.
            server.confirm(data)


@pytest.mark.parametrize("app", [with_httpx, with_httpx_async, with_aiohttp, with_requests])
@pytest.mark.parametrize("asking", [False, True], ids=["as it is", "asking for usage"])
@pytest.mark.parametrize("framing", [in_chunks, in_one_chunk, with_a_length, until_closed])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"], ids=["LF", "CRLF"])
def test_each_frame_reaches_the_app_before_the_next_is_sent(backend, app, asking, framing, line_end):
    backend.instrument(request_usage=asking)
    with lockstep(framing, line_end) as server:
        if coroutine := app(server):
            asyncio.run(coroutine)
    assert (server.stuck, server.asked, backend.call()["outcome"]) == (False, asking, "ok")
    assert server.received.split() == b"".join(data for data, kind in server.frames if kind != "usage").split()
