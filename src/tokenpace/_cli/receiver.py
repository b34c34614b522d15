"""An OTLP/HTTP receiver on loopback, for `watch` and `demo`."""

import contextlib
import errno
import os
import queue
import re
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from . import otlp
from .errors import UsageError

_TRACES = "/v1/traces"
_DISCARDED = ("/v1/metrics", "/v1/logs")


class LoopbackServer(socketserver.ThreadingTCPServer):
    """Serves from a thread for the length of a `with` block. Port 0 takes a free one."""

    daemon_threads = True
    request_queue_size = 128
    # On Windows the option would let two servers share the port.
    allow_reuse_address = os.name != "nt"

    def __init__(self, port: int, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", port), handler)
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


class Receiver(LoopbackServer):
    def __init__(self, port: int = 0) -> None:
        # Bounded, so that a terminal which has stopped reading holds up the senders instead of filling memory.
        self.arrivals: queue.Queue[dict[str, Any] | otlp.Refusal] = queue.Queue(10_000)
        # A body takes many times its size once decoded, so one is decoded at a time.
        self.decoding = threading.Lock()
        try:
            super().__init__(port, _Handler)
        except OSError as error:
            cause = "it is in use, perhaps by a Collector" if error.errno == errno.EADDRINUSE else error.strerror
            raise UsageError(f"cannot listen on port {port}: {cause}. Choose another with --port.") from None


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120

    def do_POST(self) -> None:
        content_type = self.headers.get_content_type()
        try:
            self._receive(self.path.partition("?")[0], content_type)
        except otlp.Refusal as refusal:
            self._refuse(refusal.status, str(refusal))
        else:
            self._reply(HTTPStatus.OK, content_type, b"{}" if content_type == otlp.JSON else b"")

    def _receive(self, path: str, content_type: str) -> None:
        if path != _TRACES and path not in _DISCARDED:
            raise otlp.Refusal(HTTPStatus.NOT_FOUND, f"its path is not {_TRACES}")
        # This also keeps web pages out: a browser sends neither type to another origin without asking first.
        if content_type not in (otlp.PROTOBUF, otlp.JSON):
            raise otlp.Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"it is neither {otlp.PROTOBUF} nor {otlp.JSON}")
        body = self._chunks() if self._header("Transfer-Encoding") == "chunked" else self._sized_body()
        if path == _TRACES:
            with self.server.decoding:
                records = otlp.records(otlp.decompress(body, self._header("Content-Encoding")), content_type)
            for record in records:
                self.server.arrivals.put(record)

    def _header(self, name: str) -> str:
        return str(self.headers.get(name, "")).strip().lower()

    def _sized_body(self) -> bytes:
        length = self._header("Content-Length")
        if not re.fullmatch(r"[0-9]{1,20}", length):
            raise otlp.malformed("it has no valid Content-Length")
        otlp.check_size(int(length))
        return self._exactly(int(length))

    def _chunks(self) -> bytes:
        body, on_wire = bytearray(), 0
        while True:
            line = re.fullmatch(rb"([0-9a-fA-F]{1,16})(;.*)?\r\n", self.rfile.readline(256))
            if line is None:
                raise otlp.malformed("a chunk of its body has no valid size")
            size = int(line[1], 16)
            on_wire += len(line[0]) + size + 2
            otlp.check_size(on_wire)
            body += self._exactly(size)
            if self._exactly(2) != b"\r\n":
                raise otlp.malformed("a chunk of its body is longer than it says")
            if size == 0:
                return bytes(body)

    def _exactly(self, size: int) -> bytes:
        data = self.rfile.read(size)
        if len(data) < size:
            raise otlp.malformed("its body was cut short")
        return data

    def _reply(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        # A new exception, as the raised one's traceback would keep the body alive.
        self.server.arrivals.put(otlp.Refusal(status, reason))
        self.close_connection = True
        self._reply(status, "text/plain", f"tokenpace refused this request: {reason}\n".encode())
        # To close with data unread would reset the connection, and the sender would retry without seeing the reply.
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(2)
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline and self.connection.recv(1 << 16):
            pass

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """For what the base class cannot parse or has no method for. Its own message would echo the request."""
        reason = "it is not an OTLP/HTTP export"
        if code == HTTPStatus.HTTP_VERSION_NOT_SUPPORTED:
            reason = "it looks like gRPC; set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf"
        self._refuse(HTTPStatus(code), reason)

    def log_message(self, format: str, *args: Any) -> None:
        pass
