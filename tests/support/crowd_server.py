"""A chat server for hundreds of streams at once, which dates each request by the kernel's stamp. Linux only.

A server that is busy notices a request late. That wait is the provider's, so it must be part of the true figure.
"""

import asyncio
import contextlib
import json
import re
import socket
import struct
import sys
import urllib.request
from pathlib import Path
from time import perf_counter

from .commands import running
from .provider import chat


class Crowd:
    def __init__(self, port):
        self._url = f"http://127.0.0.1:{port}"

    def url(self, number, first, lasting, tokens):
        """The reply gives `number` as its count of input tokens."""
        return f"{self._url}/{number}/{first:.3f}/{lasting:.3f}/{tokens}/v1/chat/completions"

    def record(self):
        """For each call's number: when its request arrived, and then when each token was sent."""
        with urllib.request.urlopen(self._url) as response:
            return {int(number): times for number, times in json.load(response).items()}


@contextlib.contextmanager
def crowd():
    with running(sys.executable, "-m", __name__, cwd=Path(__file__).parents[1]) as process:
        yield Crowd(int(process.out.next()))


_record = {}


async def _converse(reader, writer):
    with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
        while (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"POST"):
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await _stream(writer, *head.split(b"/")[1:5])
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps(_record).encode())


async def _stream(writer, number, first, lasting, tokens):
    info = writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56)
    arrived = perf_counter() - struct.unpack("=52xI", info)[0] / 1000
    times = _record[int(number)] = [arrived]
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    for at, data, kind in chat(float(first), float(lasting), int(tokens), prompt=int(number)).frames:
        if (wait := arrived + at - perf_counter()) > 0:
            await asyncio.sleep(wait)
        if kind == "answer":
            times.append(perf_counter())
        writer.write(b"%x\r\n%s\r\n" % (len(data), data))
    writer.write(b"0\r\n\r\n")


async def _serve():
    server = await asyncio.start_server(_converse, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve())
