"""An upstream for the proxy that notes each request as it came, and answers with whatever bytes a test gives it."""

import contextlib
import queue
import socketserver
import threading

import h11

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        upstream, parser = self.server, h11.Connection(h11.SERVER)
        while True:
            match parser.next_event():
                case h11.NEED_DATA:
                    parser.receive_data(self.request.recv(1 << 20))
                case h11.Request() as request:
                    body = bytearray()
                case h11.Data(data=data):
                    body += data
                    upstream.body_began.set()
                case h11.EndOfMessage():
                    headers = [(name.decode(), value) for name, value in request.headers]
                    reply, hangs, left = upstream.reply, upstream.hangs, upstream.left  # The next test replaces them.
                    upstream.requests.append((request.method.decode(), request.target.decode(), headers, bytes(body)))
                    upstream.connection = self.request
                    self.request.sendall(reply)
                    if hangs:
                        left.put(self.request.recv(1))
                    return
                case _:
                    return


class Upstream(socketserver.ThreadingTCPServer):
    """It closes each connection after its reply, unless it `hangs`."""

    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.answer(OK)

    def answer(self, reply, hangs=False):
        """Also forgets what it has seen."""
        self.reply, self.hangs = reply.replace(b"\r\n", b"\r\nConnection: close\r\n", 1), hangs
        self.requests, self.left, self.body_began = [], queue.Queue(), threading.Event()

    def shutdown_request(self, request):
        """With no `shutdown` first, which would send a clean end before a reset."""
        request.close()

    def handle_error(self, request, client_address):
        pass


@contextlib.contextmanager
def serving(tls=None):
    with Upstream(tls) as upstream:
        threading.Thread(target=upstream.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield upstream
        finally:
            upstream.shutdown()
