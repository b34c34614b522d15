import sys

import pytest

_LOOPBACK = ("127.0.0.1", "localhost", "::1", b"127.0.0.1", b"localhost")
_refused: list | None = None


def _keep_to_loopback(event, arguments):
    if _refused is None:
        return
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in _LOOPBACK:
        _refused.append(host)
        raise OSError(f"a test tried to reach {host}")


sys.addaudithook(_keep_to_loopback)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Stops an SDK or a leaky mock before it looks up or connects to another host, and fails the test."""
    global _refused
    monkeypatch.setenv("no_proxy", "*")  # A proxy on loopback would be a way out.
    monkeypatch.setenv("NO_PROXY", "*")
    _refused = refused = []
    yield
    _refused = None
    assert not refused


@pytest.fixture
def seen(backend):
    """tokenpace as it comes, which asks for usage only where it has reason to."""
    return backend.instrument(request_usage="auto")


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param
