"""Wraps methods of HTTP clients and SDKs once the app has imported them, and never imports one itself."""

import importlib
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from .. import _options
from .._guard import guarded, warn_once


class Patch(NamedTuple):
    owner: str
    method: str
    wrapper: str
    """A wrapt wrapper in this package, as `module.function`."""


_HTTPX = (
    Patch("Client", "send", "httpx.send"),
    Patch("Client", "_send_single_request", "httpx.send_one"),
    Patch("AsyncClient", "send", "httpx.send_async"),
    Patch("AsyncClient", "_send_single_request", "httpx.send_one_async"),
)
_STAINLESS_LOOPS = (
    Patch("SyncAPIClient", "request", "loops.stainless"),
    Patch("AsyncAPIClient", "request", "loops.stainless_async"),
)
_STAINLESS = (*_STAINLESS_LOOPS, Patch("BaseClient", "_build_request", "loops.stainless_build"))
PATCHES = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "aiohttp": (
        Patch("ClientSession", "_request", "aiohttp.request"),
        Patch("BaseConnector", "connect", "aiohttp.get_connection"),
        Patch("TCPConnector", "_create_connection", "aiohttp.connect"),
        Patch("ClientResponse", "start", "aiohttp.start"),
    ),
    "urllib3.connectionpool": (
        Patch("HTTPConnectionPool", "urlopen", "urllib3.urlopen"),
        Patch("HTTPConnectionPool", "_get_conn", "urllib3.get_connection"),
    ),
    "urllib3.connection": (Patch("HTTPConnection", "getresponse", "urllib3.get_response"),),
    "openai._base_client": _STAINLESS,
    "anthropic._base_client": _STAINLESS,
    "groq._base_client": _STAINLESS,
    "botocore.endpoint": (Patch("Endpoint", "make_request", "loops.botocore"),),
    "requests.sessions": (Patch("Session", "send", "loops.requests"),),
    "uvicorn.server": (Patch("Server", "shutdown", "uvicorn.shutdown"),),
}

incomplete: set[str] = set()
"""The taps that lack one of their hooks."""
_applied: dict[tuple[type, str], tuple[Any, Any]] = {}  # What each class had of its own, and what it has now.


def install() -> None:
    if not _sentry.awake and _sentry not in sys.meta_path:
        sys.meta_path.insert(0, _sentry)
    loaded = [name for name in PATCHES if sys.modules.get(name)]
    if loaded and not _sentry.awake:
        _sentry.wake()
    else:
        for name in loaded:
            _patch(name)


def remove() -> None:
    """A wrapper that someone else has wrapped since must stay. It passes all through while tokenpace is off."""
    incomplete.clear()
    for (owner, method), (original, wrapper) in list(_applied.items()):
        if vars(owner).get(method) is wrapper:
            del _applied[owner, method]
            if original is None:
                delattr(owner, method)
            else:
                setattr(owner, method, original)


class _Sentry:
    """Hands over to wrapt's post-import hooks when a client is first imported. wrapt itself is slow to import."""

    awake = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if self.awake or name not in PATCHES:
            return None
        self.wake()
        # The import system has passed the front of its list of finders, where wrapt's now stands.
        return importlib.import_module("importlib.util").find_spec(name)

    @guarded
    def wake(self) -> None:
        self.awake = True
        import wrapt

        for name in PATCHES:
            wrapt.register_post_import_hook(_hook(name), name)


_sentry = _Sentry()


def _hook(name: str) -> Callable[[Any], Any]:
    return lambda module: _patch(name)


@guarded
def _patch(name: str) -> None:
    if _options.current is None:
        return
    for patch in PATCHES[name]:
        owner: Any = getattr(sys.modules.get(name), patch.owner, None)
        if not hasattr(owner, patch.method):
            incomplete.add(patch.wrapper.partition(".")[0])
            target = f"{name}.{patch.owner}.{patch.method}"
            warn_once(target, f"this version has no {target}, so calls through it may be missed or less exact.")
            continue
        module, function = patch.wrapper.split(".")
        wrapper = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        _wrap(owner, patch.method, wrapper)
        if patch in _STAINLESS_LOOPS:  # OpenInference copies the method to a subclass, where ours would be passed by.
            for child in owner.__subclasses__():
                if patch.method in vars(child):
                    _wrap(child, patch.method, wrapper)


def _wrap(owner: type, method: str, wrapper: Callable[..., Any]) -> None:
    import wrapt

    own: Any = vars(owner).get(method)
    # One class can have two names, as httpx2 can stand in for httpx.
    if (applied := _applied.get((owner, method))) and not _was_undone(owner, own, applied[1]):
        return
    # An OpenTelemetry instrumentor that is switched off strips the outermost wrapper, so ours goes beneath theirs.
    outer = None
    while isinstance(own, wrapt.FunctionWrapper):
        outer, own = own, own.__wrapped__
    if outer is None:
        ours = wrapt.wrap_function_wrapper(owner, method, wrapper)
    else:
        ours = outer.__wrapped__ = wrapt.FunctionWrapper(own, wrapper)
    _applied[owner, method] = own, ours


def _was_undone(owner: type, own: Any, ours: Any) -> bool:
    """A mock that ends puts back what it found, and need not have shown what that was.

    Anything else that stands in our wrapper's place may be calling it.
    """
    if type(own) is FunctionType and _package(own.__globals__.get("__name__", "")) == _package(owner.__module__):
        return True
    return any(own is inner for inner in _beneath(ours))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _beneath(function: Any) -> Iterator[Any]:
    while (function := getattr(function, "__wrapped__", None)) is not None:
        yield function
