"""An OTLP collector on loopback that can be down, slow, or restarted with all that it knew forgotten."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tokenpace._cli.live import otlp


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        collector, body = self.server.collector, self.rfile.read(int(self.headers["Content-Length"]))
        collector.asked.set()
        collector.answering.wait()
        collector.posts.append((self.path, body))
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


class Collector:
    def __init__(self):
        self.asked, self.answering = threading.Event(), threading.Event()
        self.answering.set()
        self._bind(0)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def _bind(self, port):
        """Keeps the port, and refuses connections until `start`."""
        self._server, self._serving = ThreadingHTTPServer(("127.0.0.1", port), _Handler, False), False
        self._server.collector, self._server.request_queue_size, self.posts = self, 128, []
        self._server.server_bind()

    def start(self):
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        self._serving = True

    def stop(self):
        self.close()
        self._bind(self._server.server_port)

    def close(self):
        self.answering.set()
        if self._serving:
            self._server.shutdown()
        self._server.server_close()

    def calls(self):
        """Each call's span, as `Backend.calls` shows it."""
        records = [each for path, body in self.posts if "traces" in path for each in otlp.records(body, otlp.PROTOBUF)]
        return [{name.removeprefix("tokenpace."): value for name, value in record.items()} for record in records]

    def counts(self):
        """The count of calls that each process has reached, by its instance id."""
        counts = {}
        exports = [ExportMetricsServiceRequest.FromString(body) for path, body in self.posts if "metrics" in path]
        for process in (each for export in exports for each in export.resource_metrics):
            (name,) = (each.value.string_value for each in process.resource.attributes if each.key == _INSTANCE)
            metrics = [each for scope in process.scope_metrics for each in scope.metrics if each.name == _CALLS]
            total = sum(point.as_int for metric in metrics for point in metric.sum.data_points)
            counts[name] = max(total, counts.get(name, 0))
        return counts


_INSTANCE, _CALLS = "service.instance.id", "tokenpace.calls"


@contextlib.contextmanager
def collecting():
    with contextlib.closing(Collector()) as collector:
        collector.start()
        yield collector
