"""The guard keeps tokenpace's own faults from the app, and never the app's own exceptions."""

import functools
import signal
import socket
import sys
import types

import pytest

import tokenpace
from tokenpace import _guard, _options
from tokenpace._clock import kernel
from tokenpace._export import calllog


class Limit(Exception):
    pass


def plain(number, frame):
    raise Limit


def starred(*_):
    raise Limit


def uninstalls_itself(number, frame):
    signal.signal(number, signal.SIG_IGN)
    starred()


class Penalty:
    def __call__(self, number, frame, error=Limit):
        raise error


@pytest.fixture
def handle(monkeypatch):
    monkeypatch.setattr(_guard, "strict", False)
    before = signal.getsignal(signal.SIGINT)
    yield functools.partial(signal.signal, signal.SIGINT)
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("handler", [plain, starred, uninstalls_itself, Penalty(), functools.partial(starred, "job")])
def test_what_a_signal_handler_raises_passes_every_guard(handle, handler, caplog):
    handle(handler)
    inner = _guard.guarded(lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(Limit):
        _guard.guarded(inner)()
    assert not caplog.records


def test_a_time_limit_is_not_taken_for_a_closed_socket(handle):
    handle(functools.partial(Penalty(), error=TimeoutError))
    with socket.socket() as real:
        counters = kernel.Counters(real)
    assert counters.read() is None
    counters._socket = types.SimpleNamespace(getsockopt=lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(TimeoutError):
        counters.read()


def test_a_time_limit_is_not_taken_for_a_full_disk(handle, backend, tmp_path, monkeypatch):
    handle(functools.partial(Penalty(), error=TimeoutError))
    monkeypatch.setenv(_options.RUN_LOG, str(tmp_path / "log"))
    backend.instrument()
    monkeypatch.setattr(calllog, "append", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(TimeoutError), tokenpace.measure("tiny", provider="local"):
        pass


@pytest.mark.parametrize("fault", [lambda: starred(2, None), lambda: starred(sys._getframe())])
def test_other_exceptions_are_contained_with_one_warning(handle, caplog, fault):
    handle(starred)
    assert [_guard.guarded(fault)(), _guard.guarded(fault)()] == [None, None] and len(caplog.records) == 1
