"""HTTP on loopback, with aiohttp: what `watch`, the live page, the proxy and the demo's providers are served by."""

import asyncio
import contextlib
import errno
import logging
import socket
import threading
from collections.abc import Iterator
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ..errors import UsageError, say

LONGEST_HEADER = 64 << 10
_OWN_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_HTTP_2 = "PRI"
"""The method with which a connection of HTTP/2 opens."""
_LAST_REQUESTS_TIMEOUT = 0.5
"""Seconds that open requests get at the end. aiohttp waits this long twice, and then cancels them."""


class Server:
    """Holds its port from the start, and serves `app` for the length of a `serving` block. Port 0 takes a free one."""

    most_connections = 128
    """One more closes the oldest. To refuse the newcomer would let stalled clients shut everyone else out."""

    def __init__(self, port: int = 0) -> None:
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            cause = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
            raise UsageError(f"cannot listen on port {port}: {cause}. Choose another with --port.") from None
        self.port: int = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.app = web.Application()

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """The event loop runs in a thread, which leaves the main one free for signals and for a child process."""
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda _, context: _report(context.get("exception")))
        thread = threading.Thread(target=loop.run_forever, daemon=True)
        thread.start()
        try:
            runner, listener = asyncio.run_coroutine_threadsafe(self._start(), loop).result()
            try:
                yield
            finally:
                loop.call_soon_threadsafe(listener.close)
                asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _start(self) -> tuple[web.AppRunner, asyncio.AbstractServer]:
        log = logging.Logger("tokenpace.server")
        log.addHandler(_OneLineErrors())
        runner = web.AppRunner(
            self.app,
            access_log=None,
            logger=log,
            auto_decompress=False,
            handler_cancellation=True,
            max_line_size=LONGEST_HEADER,
            max_field_size=LONGEST_HEADER,
            read_bufsize=64 << 10,
            shutdown_timeout=_LAST_REQUESTS_TIMEOUT,
        )
        await runner.setup()
        server = runner.server
        assert server

        def connection() -> Any:
            still_open = [each for each in server.connections if each.transport]
            for oldest in still_open[: max(0, len(still_open) + 1 - self.most_connections)]:
                oldest.force_close()
            return server()

        return runner, await asyncio.get_running_loop().create_server(connection, sock=self._socket, backlog=1024)


class _OneLineErrors(logging.Handler):
    """aiohttp's own messages quote the request, which may hold a key or a prompt."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            _report(record.exc_info[1])


def _report(error: BaseException | None) -> None:
    if isinstance(error, HttpProcessingError):
        hint = ". For gRPC's OTLP, set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf" if _HTTP_2 in str(error) else ""
        say(f"refused a request: it is not valid HTTP/1.1{hint}")
    elif error and not isinstance(error, ConnectionError):  # A client that hangs up is no news.
        say(f"could not serve a request: {getattr(error, 'strerror', None) or type(error).__name__}")


def has_own_host(request: web.Request) -> bool:
    """A site can point its own name at this machine. Any port will do, as a tunnel may have changed it."""
    host = request.host.lower()
    name, _, port = host.rpartition(":")
    return (name if port.isdigit() else host) in _OWN_HOSTS


def is_cross_site(request: web.Request) -> bool:
    """Whether a browser asks on behalf of another site."""
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return True
    origin = request.headers.get("Origin")
    return origin is not None and not (has_own_host(request) and origin == f"http://{request.host}")
