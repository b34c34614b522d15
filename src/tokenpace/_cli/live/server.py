"""HTTP on loopback: the server that the commands build on, and the live page's two routes."""

import contextlib
import errno
import os
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs

from ..errors import UsageError

if TYPE_CHECKING:
    from ..page.live import LivePage

MOST_CONNECTIONS = 16
NO_PAGE = "The page needs the 'cli' extra. In a checkout of tokenpace, run: pip install '.[cli]'"

_GRACE = 1.0
"""Seconds for which a client may keep the server waiting before a newcomer can take its place."""
_OWN_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_PRIVATE = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves from a thread for the length of a `with` block. Port 0 takes a free one."""

    daemon_threads = True
    request_queue_size = 128
    # On Windows the option would let two servers share the port.
    allow_reuse_address = os.name != "nt"

    def __init__(self, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        try:
            super().__init__(("127.0.0.1", port), handler)
        except OSError as error:
            cause = "it is in use, perhaps by a Collector" if error.errno == errno.EADDRINUSE else error.strerror
            raise UsageError(f"cannot listen on port {port}: {cause}. Choose another with --port.") from None
        self.port: int = self.socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()
            self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A client that hangs up is no news.
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)


class PageHandler(BaseHTTPRequestHandler):
    server: "PageServer"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        live = self.server.live
        # Another site may link to the page, which holds no calls, but may not ask for the calls.
        fetched_by = self.headers.get("Sec-Fetch-Site", "none") if path != "/" else "none"
        if not self._own_host() or not self.own_origin() or fetched_by not in ("none", "same-origin"):
            self._say(HTTPStatus.FORBIDDEN, f"This page is only served to itself, at {self.server.url}")
        elif path not in ("/", "/calls"):
            self._say(HTTPStatus.NOT_FOUND, f"The page is at {self.server.url}")
        elif live is None:
            self._say(HTTPStatus.OK if path == "/" else HTTPStatus.NOT_FOUND, NO_PAGE)
        elif path == "/":
            self.reply(HTTPStatus.OK, "text/html; charset=utf-8", [live.html])
        else:
            with self.server.working(self.connection):
                news = live.news(parse_qs(query).get("seen", [""])[0])
            self.reply(HTTPStatus.OK, "application/json", news)

    def _own_host(self) -> bool:
        """A site can point its own name at this machine. Any port will do, as a tunnel may have changed it."""
        host = self.headers.get("Host", "").lower()
        name, _, port = host.rpartition(":")
        return (name if port.isdigit() else host) in _OWN_HOSTS

    def own_origin(self) -> bool:
        """False for a browser that asks on behalf of another site."""
        origin = self.headers.get("Origin")
        return origin is None or (self._own_host() and origin == f"http://{self.headers['Host']}")

    def _say(self, status: HTTPStatus, words: str) -> None:
        self.reply(status, "text/plain; charset=utf-8", [f"{words}\n".encode()])

    def reply(self, status: HTTPStatus, content_type: str, pieces: Sequence[bytes]) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": content_type, "Content-Length": sum(map(len, pieces)), **_PRIVATE}.items():
            self.send_header(name, str(value))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class PageServer(LoopbackServer):
    """Each connection costs a thread, a descriptor and perhaps a body, so their number is capped.

    A cap alone would let stalled clients shut everyone else out. So when it is reached, or descriptors run out, the
    client that has kept the server waiting longest is cut off. Mostly that is an idle one, which just connects again.
    """

    def __init__(self, port: int, live: "LivePage | None", handler: type[PageHandler] = PageHandler) -> None:
        self.live = live
        self._changed = threading.Condition()
        self._waiting_since: dict[socket.socket, float] = {}
        super().__init__(port, handler)

    @contextlib.contextmanager
    def working(self, connection: socket.socket) -> Iterator[None]:
        """While the client waits for the server, and not the other way round, it keeps its place."""
        self._note(connection, float("inf"))
        try:
            yield
        finally:
            self._note(connection, time.monotonic())

    def get_request(self) -> tuple[socket.socket, Any]:
        """An OSError makes the base class look for a stop, and then try again."""
        with self._changed:
            if len(self._waiting_since) >= MOST_CONNECTIONS:
                self._make_room()
                raise BlockingIOError
            try:
                connection, address = super().get_request()
            except OSError:
                self._make_room()
                raise
            self._waiting_since[connection] = time.monotonic()
        return connection, address

    def close_request(self, request: Any) -> None:
        with self._changed:
            super().close_request(request)
            self._waiting_since.pop(request, None)
            self._changed.notify()

    def _note(self, connection: socket.socket, since: float) -> None:
        with self._changed:
            self._waiting_since[connection] = since

    def _make_room(self) -> None:
        stalest = min(self._waiting_since, key=self._waiting_since.__getitem__, default=None)
        if stalest is not None and time.monotonic() - self._waiting_since[stalest] > _GRACE:
            with contextlib.suppress(OSError):
                stalest.shutdown(socket.SHUT_RDWR)
        self._changed.wait(0.1)
