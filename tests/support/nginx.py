"""A real nginx with TLS in front of a server on loopback."""

import contextlib
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from .commands import eventually, running

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    %(folders)s
    ssl_certificate %(certificate)s;
    ssl_certificate_key %(certificate)s;
    server {
        listen 127.0.0.1:%(port)d ssl;
        %(locations)s
    }
}
"""
_ROUTES = {
    "stock": "",
    "unbuffered": "proxy_buffering off;",
    "gzip": "gzip on; gzip_types text/event-stream;",
}


@contextlib.contextmanager
def nginx(upstream_port, certificate):
    """Yields its URL. Below that, /stock, /unbuffered and /gzip each lead to the upstream's root."""
    if not (program := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("nginx is not installed")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    upstream = f"proxy_pass http://127.0.0.1:{upstream_port}/; proxy_http_version 1.1;"
    settings = {
        "port": port,
        "certificate": certificate,
        "folders": " ".join(
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        ),
        "locations": " ".join(f"location /{name}/ {{ {upstream} {more} }}" for name, more in _ROUTES.items()),
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(_CONFIGURATION % settings)
        with running(program, "-p", folder, "-c", "nginx.conf", "-e", "stderr") as process:
            # It writes the file once it is listening.
            eventually(lambda: Path(folder, "nginx.pid").exists() or process.poll() is not None)
            assert process.poll() is None, process.err.rest()
            yield f"https://127.0.0.1:{port}"
