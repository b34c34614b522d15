"""Finds the functions of tokenpace that an app's call runs, and makes each of them raise in turn."""

import collections
import contextlib
import contextvars
import inspect
import sys
import zlib
from pathlib import Path

import tokenpace

from .apps import CHAT, CHAT_PATH, post
from .provider import Frame, chat, completion, refusal

_ROOT = str(Path(tokenpace.__file__).parent)
_RESUMED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# Something has to stand outside the guard: the wrappers that call the client, and the guard's own equals.
_SHELLS = {"httpx", "httpx_body", "httpcore", "urllib3", "http_client", "http_client_body", "aiohttp_body", "aiohttp"}
_SHELLS |= {"sdks", "scope", "patch", "patching", "blocks", "connecting"}
_ENTRANCES = {"watch.counted", "target.find_route", "target.unchanged", "heartbeat._take_turn"}
_ENTRANCES |= {f"body.{name}" for name in ("feed", "exhausted", "closed", "dropped", "ending_by", "_decompress")}
_ENTRANCES |= {"body._ignore"}

# These take the frame with the token counts out again. If they fail it gets through, whole, and nothing is lost.
_EDITORS = {"usage", "compression", "fields.parse", "fields.mapping", "fields.mappings", *_SHELLS}
_EDITORS |= {"attempt.responded", "attempt._is_compressed", "body.__init__"}


class Fault(Exception):
    pass


def _name(code):
    return f"{Path(code.co_filename).stem}.{code.co_name}"


def _is_hook(frame):
    code = frame.f_code
    if not code.co_filename.startswith(_ROOT) or code.co_flags & _RESUMED or code.co_filename.endswith("_guard.py"):
        return False
    if code.co_name == "readable":  # A constant, which `io` asks for.
        return False
    is_plumbing = Path(code.co_filename).stem in _SHELLS or _name(code) in _ENTRANCES
    return not is_plumbing or any(each.f_code.co_filename.endswith("_guard.py") for each in _callers(frame))


def _callers(frame):
    while frame := frame.f_back:
        yield frame


@contextlib.contextmanager
def _tracing(victim=None):
    """Counts the calls of each function. `victim` is a function's code, and the number of the call that fails."""
    counts = collections.Counter()

    def trace(frame, event, argument):
        if _is_hook(frame):
            counts[frame.f_code] += 1
            if (frame.f_code, counts[frame.f_code]) == victim:
                raise Fault

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield counts
    finally:
        sys.settrace(before)


def _in_halves(reply):
    """So that a fault can strike while half a frame is held back."""
    reply.frames = [Frame(at, half, kind) for at, data, kind in reply.frames for half in (data[:40], data[40:]) if half]
    return reply


SCENES = {
    "stream": (_in_halves(chat(0, 0, 4)), CHAT),
    "compressed": (chat(0, 0, 4, gzip=True), CHAT),
    "not streamed": (completion(0), CHAT | {"stream": False}),
    "rate limited": (refusal(429), CHAT),
}


def sabotage(provider, backend, client, scene, which, *, request_usage, share=(0, 1)):
    """Returns how many faults struck, and what the app got wherever that was not what it gets without tokenpace.

    `which` takes the number of times that a function runs, and returns the runs to fail. With a `share` of
    (i, n), only every n-th of the functions that all clients have in common is tried, from the i-th.
    """
    reply, body = SCENES[scene]
    url = provider.play(reply).url + CHAT_PATH

    def app():
        try:
            with tokenpace.labels(feature="search"), tokenpace.session("checkout"):
                return post(client, url, body)
        except Exception as error:
            return error

    def run(victim=None):
        backend.instrument(request_usage=request_usage)
        with _tracing(victim) as counts:
            got = contextvars.copy_context().run(app)  # A fault may leave its session open.
        tokenpace.uninstrument()  # Or what it learned of the server would change the next run's path.
        return counts, got

    expected = app()
    at_worst = b"".join(frame.data for frame in reply.frames) if request_usage else expected
    assert run()[1] == expected
    struck, harm = 0, {}
    for code, count in run()[0].items():
        is_common = Path(code.co_filename).stem not in _SHELLS
        if is_common and zlib.crc32(_name(code).encode()) % share[1] != share[0]:
            continue
        for number in which(count):
            counts, got = run((code, number))
            struck += counts[code] >= number
            is_editor = {_name(code), Path(code.co_filename).stem} & _EDITORS
            if got != expected and not (is_editor and got == at_worst):
                harm[f"{_name(code)}, call {number}"] = _difference(got, expected)
    return struck, harm


def _difference(got, expected):
    return repr(got) if isinstance(got, Exception) else f"{len(got) - len(expected):+} bytes"
