"""What reading a reply costs, in counts that do not depend on the machine.

The count of sweeps in a long call is in core/test_ledger.py, which needs no real time for it.
"""

import collections
import contextlib
import socket
import sys
import time
from pathlib import Path

import pytest
from support.apps import CHAT, CHAT_PATH, post
from support.provider import chat

import tokenpace
from tokenpace._clock import kernel, now
from tokenpace._clock.link import Link
from tokenpace._clock.sweeper import Sweeper
from tokenpace._clock.watch import watch

SOURCE = str(Path(tokenpace.__file__).parent)
needs_kernel = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts bytes")


@contextlib.contextmanager
def counting_calls():
    """Of tokenpace's Python functions by name, and of the `getsockopt` that they make, on this thread."""
    counts = collections.Counter()

    def note(frame, event, function):
        if frame.f_code.co_filename.startswith(SOURCE):
            counts[frame.f_code.co_name] += event == "call"
            counts["getsockopt"] += event == "c_call" and function.__name__ == "getsockopt"

    sys.setprofile(note)
    try:
        yield counts
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize(
    ("client", "reasoning", "most"),
    [
        ("httpx", 0, 4),
        ("httpx", 0.9, 4),
        ("httpx-async", 0, 4),
        ("httpx2", 0, 4),
        ("aiohttp", 0, 8),
        ("requests", 0, 8),
    ],
)
def test_a_routine_frame_takes_a_few_python_calls(provider, seen, client, reasoning, most):
    """Under aiohttp and http.client, an app that reads by the HTTP chunk also has each one handed on in Python."""

    def calls(frames):
        url = provider.play(chat(0, 0, frames, reasoning=int(frames * reasoning))).url + CHAT_PATH
        with counting_calls() as counts:
            post(client, url, CHAT | {"stream_options": {"include_usage": True}}, lambda index: 0.2 * (index == 0))
        return counts

    short, long = calls(1000), calls(4000)
    assert (long.total() - short.total()) / 3000 <= most, long - short


@needs_kernel
def test_a_sweep_of_a_silent_stream_takes_one_system_call():
    server, sweeper = socket.create_server(("127.0.0.1", 0)), Sweeper()
    sweeper.close()
    with server, socket.create_connection(server.getsockname()) as connection:
        silent = watch(sweeper, Link(connection))
        with counting_calls() as counts:
            silent.sweep(now())
    assert counts.pop("getsockopt") == 1 and counts.total() <= 3


@needs_kernel
def test_few_of_many_lagging_streams_get_a_wide_receive_buffer(provider, seen, monkeypatch):
    httpx, url = pytest.importorskip("httpx"), provider.play(chat(0, 0, 20, text="x" * 2000)).url + CHAT_PATH
    monkeypatch.setattr(kernel, "_widened", {})
    with httpx.Client() as client:
        responses = [client.send(client.build_request("POST", url, json=CHAT), stream=True) for _ in range(24)]
        time.sleep(0.3)
        readers = [response.iter_raw() for response in responses]
        for reader in readers * 3:
            next(reader)
        sockets = [response.extensions["network_stream"].get_extra_info("socket") for response in responses]
        assert sum(each.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) > 1_000_000 for each in sockets) <= 16
