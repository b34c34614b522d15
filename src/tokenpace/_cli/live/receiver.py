"""An OTLP/HTTP receiver on loopback, for `watch` and `demo`."""

import queue
import re
import socket
import threading
import time
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from . import otlp
from .server import PageHandler, PageServer

if TYPE_CHECKING:
    from ..page.live import LivePage

_TRACES = "/v1/traces"
_DISCARDED = ("/v1/metrics", "/v1/logs")


class Receiver(PageServer):
    def __init__(self, port: int = 0, live: "LivePage | None" = None) -> None:
        # Bounded, so that a terminal which has stopped reading holds up the senders instead of filling memory.
        self.arrivals: queue.Queue[dict[str, Any] | otlp.Refusal] = queue.Queue(100)
        # A body takes many times its size once decoded, so only one is held in that form.
        self.decoding = threading.Lock()
        super().__init__(port, live, _Handler)


class _Handler(PageHandler):
    server: Receiver

    def do_POST(self) -> None:
        content_type = self.headers.get_content_type()
        try:
            self._receive(self.path.partition("?")[0], content_type)
        except otlp.Refusal as refusal:
            self._refuse(refusal.status, str(refusal))
        else:
            self.reply(HTTPStatus.OK, content_type, [b"{}"] if content_type == otlp.JSON else [])

    def _receive(self, path: str, content_type: str) -> None:
        if path != _TRACES and path not in _DISCARDED:
            raise otlp.Refusal(HTTPStatus.NOT_FOUND, f"its path is not {_TRACES}")
        if not self.own_origin():
            raise otlp.Refusal(HTTPStatus.FORBIDDEN, "it comes from a web page")
        if content_type not in (otlp.PROTOBUF, otlp.JSON):
            raise otlp.Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"it is neither {otlp.PROTOBUF} nor {otlp.JSON}")
        body = self._chunks() if self._header("Transfer-Encoding") == "chunked" else self._sized_body()
        with self.server.working(self.connection), self.server.decoding:
            if path == _TRACES:
                for record in otlp.records(otlp.decompress(body, self._header("Content-Encoding")), content_type):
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

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        # A new exception, as the raised one's traceback would keep the body alive.
        self.server.arrivals.put(otlp.Refusal(status, reason))
        self.close_connection = True
        self.reply(status, "text/plain", [f"tokenpace refused this request: {reason}\n".encode()])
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
