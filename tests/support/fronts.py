"""What stands between an app and a provider: a forward proxy, a relay that delays, and a TLS front that speaks HTTP/2.

Each runs outside the app's process and reads ahead without limit, so that the provider's record stays the truth.
"""

import asyncio
import contextlib
import functools
import socket
import ssl
import sys
from pathlib import Path
from urllib.parse import urlsplit

import h11

from .commands import running

SLOW_TUNNEL = 0.4


@contextlib.contextmanager
def front(kind, *arguments):
    """Yields the process, with its `port`. It prints a line for each connection that it accepts."""
    with running(sys.executable, "-m", __name__, kind, *arguments, cwd=Path(__file__).parents[1]) as process:
        process.port = int(process.out.next())
        yield process


def issue_keys(folder):
    """Writes the certificate of an authority, and a key and chain for 127.0.0.1. Returns the two paths."""
    import trustme  # Not at the top, as the servers that import this module should start quickly.

    authority, paths = trustme.CA(), (folder / "authority.pem", folder / "server.pem")
    authority.cert_pem.write_to_path(paths[0])
    authority.issue_cert("127.0.0.1", "localhost").private_key_and_cert_chain_pem.write_to_path(paths[1])
    return paths


async def _copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 20):
            writer.write(data)


async def _copy_late(reader, writer, delay):
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 20):
            loop.call_later(delay, writer.write, data)
    loop.call_later(delay, writer.close)


async def relay(port, delay, reader, writer):
    upstream_reader, upstream = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(_copy_late(reader, upstream, delay), _copy_late(upstream_reader, writer, delay))


async def proxy(reader, writer, delay=0):
    head = await reader.readuntil(b"\r\n\r\n")
    method, target, _ = head.decode().split(" ", 2)
    print(method, flush=True)
    port = urlsplit(target if "//" in target else f"//{target}").port
    upstream_reader, upstream = await asyncio.open_connection("127.0.0.1", port)
    if method == "CONNECT":
        await asyncio.sleep(delay)
        writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
    else:
        upstream.write(head)
    await asyncio.gather(_copy(reader, upstream), _copy(upstream_reader, writer))


async def _narrow(port, reader, writer):
    """Takes an upload at 2 MB a second, and so holds its sender up as a long round trip would."""

    async def upload():
        while data := await reader.read(20_000):
            upstream.write(data)
            await asyncio.sleep(len(data) / 2e6)

    upstream_reader, upstream = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(upload(), _copy(upstream_reader, writer))


async def _http2(port, reader, writer):
    from h2 import config, connection, events

    print("h2", flush=True)
    peer = connection.H2Connection(config.H2Configuration(client_side=False))
    peer.initiate_connection()
    requests, tasks = {}, []
    while data := await reader.read(1 << 20):
        for event in peer.receive_data(data):
            if isinstance(event, events.RequestReceived):
                requests[event.stream_id] = dict(event.headers)[b":path"], bytearray()
            elif isinstance(event, events.DataReceived):
                requests[event.stream_id][1].extend(event.data)
            elif isinstance(event, events.StreamEnded):
                forwarding = _forward(port, *requests.pop(event.stream_id), peer, event.stream_id, writer)
                tasks.append(asyncio.create_task(forwarding))
        writer.write(peer.data_to_send())


async def _forward(port, path, body, peer, stream, writer):
    reader, upstream = await asyncio.open_connection("127.0.0.1", port)
    parser = h11.Connection(h11.CLIENT)
    request = h11.Request(method="POST", target=path, headers=[("host", "x"), ("content-length", str(len(body)))])
    upstream.write(parser.send(request) + body)
    while not isinstance(event := parser.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            parser.receive_data(await reader.read(1 << 20))
        elif isinstance(event, h11.Response):
            kept = [header for header in event.headers if header[0] == b"content-type"]
            peer.send_headers(stream, [(":status", str(event.status_code)), *kept])
        else:
            peer.send_data(stream, bytes(event.data))
        writer.write(peer.data_to_send())
    peer.end_stream(stream)
    writer.write(peer.data_to_send())
    upstream.close()


async def _serve(kind, port=None, certificate=None):
    handler, tls = proxy, None
    if kind == "slow proxy":
        handler = functools.partial(proxy, delay=SLOW_TUNNEL)
    elif kind == "narrow":
        handler = functools.partial(_narrow, int(port))
    elif kind == "http2":
        handler, tls = lambda *ends: _http2(int(port), *ends), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
        tls.set_alpn_protocols(["h2"])
    server = await asyncio.start_server(handler, "127.0.0.1", 0, ssl=tls)
    if kind == "narrow":
        server.sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32_768)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
