"""Wraps methods of HTTP clients and SDKs once the app has imported them, and never imports one itself."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import wrapt

from .. import _runtime
from .._guard import guarded, warn_once
from . import connecting, http_client, httpcore, httpx, pools, sdks, urllib3, urllib3_future, websockets, workers
from .patch import MARK, Patch

_ADAPTERS = (httpx, httpcore, urllib3, urllib3_future, http_client, connecting, websockets, sdks, pools, workers)
_MODULES = sorted({"aiohttp", *(name for adapter in _ADAPTERS for name in adapter.PATCHES)})

# These belong to the process and not to a runtime: a hook cannot be withdrawn, nor a wrapper that has been wrapped.
_hooked: set[str] = set()
_applied: dict[tuple[Any, str, Callable[..., Any]], tuple[Any, Any]] = {}  # What the owner had, and our wrapper.


def install() -> None:
    for name in _MODULES:
        if name not in _hooked:
            _hooked.add(name)
            wrapt.register_post_import_hook(functools.partial(_patch, name), name)  # At once, if it is imported.
        elif module := sys.modules.get(name):
            _patch(name, module)


def remove() -> None:
    """A wrapper that someone else has wrapped since must stay. It passes all through while tokenpace is off."""
    for key, (original, ours) in reversed(list(_applied.items())):
        owner, method, _ = key
        if vars(owner).get(method) is ours:
            del _applied[key]
            if original is None:
                delattr(owner, method)
            else:
                setattr(owner, method, original)


def adapters(name: str) -> list[tuple[Patch, ...]]:
    """For a module that is imported, the patches of each adapter. These are applied all or not at all."""
    found = [adapter.PATCHES[name] for adapter in _ADAPTERS if name in adapter.PATCHES]
    if name == "aiohttp":  # That adapter derives from aiohttp's classes, so it cannot be imported sooner.
        found.append(importlib.import_module(f"{__package__}.aiohttp").PATCHES[name])
    return found


@guarded
def _patch(name: str, module: Any) -> None:
    if _runtime.current is None:
        return
    for every in adapters(name):
        patches = [patch for patch in every if not (patch.optional and _missing(module, patch))]
        if missing := next(filter(None, (_missing(module, patch) for patch in patches)), None):
            warn_once(
                missing, f"this version has no {name}.{missing}, so calls through it may be missed or less exact."
            )
            continue
        for patch in patches:
            owner = _owner(module, patch)
            children = owner.__subclasses__() if patch.subclasses else ()
            for each in (owner, *(child for child in children if patch.method in vars(child))):
                _wrap(each, patch)


def _owner(module: Any, patch: Patch) -> Any:
    return functools.reduce(
        lambda outer, name: getattr(outer, name, None), filter(None, patch.owner.split(".")), module
    )


def _missing(module: Any, patch: Patch) -> str | None:
    owner = _owner(module, patch)
    if not hasattr(owner, patch.method):
        return f"{patch.owner}.{patch.method}"
    # An instance's attributes show among the names that its class's `__init__` uses.
    initialisers = (inspect.unwrap(vars(base).get("__init__", object)) for base in getattr(owner, "__mro__", ()))
    known = {name for each in initialisers for name in getattr(getattr(each, "__code__", None), "co_names", ())}
    return next(
        (f"{patch.owner}.{name}" for name in patch.needs if name not in known and not hasattr(owner, name)), None
    )


def _wrap(owner: Any, patch: Patch) -> None:
    key, own = (owner, patch.method, patch.wrapper), vars(owner).get(patch.method)
    # One class can have two names, as httpx2 can stand in for httpx.
    if key in _applied and not _was_undone(owner, own, _applied[key][1]):
        return
    # An OpenTelemetry instrumentor that is switched off strips the outermost wrapper, so ours goes beneath theirs.
    outer = None
    while isinstance(own, wrapt.FunctionWrapper):
        outer, own = own, own.__wrapped__
    ours = _function(own or inspect.getattr_static(owner, patch.method), patch.wrapper, isinstance(owner, type))
    if outer is None:
        setattr(owner, patch.method, ours)
    else:
        outer.__wrapped__ = ours
    _applied[key] = own, ours


def _function(original: Any, wrapper: Callable[..., Any], is_method: bool) -> Callable[..., Any]:
    """A plain function, so that its bound methods can be pickled and copied. wrapt's proxies cannot."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, None, args, kwargs)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(bind(self), self, args, kwargs)

    async def coroutine_method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return await wrapper(bind(self), self, args, kwargs)

    bind = getattr(original, "__get__", lambda instance: original)  # A mock does not bind.
    chosen = function if not is_method else coroutine_method if inspect.iscoroutinefunction(original) else method
    ours = functools.wraps(original)(chosen)
    setattr(ours, MARK, True)
    return ours


def _was_undone(owner: Any, own: Any, ours: Any) -> bool:
    """A mock that ends puts back what it found, and need not have shown what that was.

    Anything else that stands in our wrapper's place may be calling it.
    """
    home = owner.__module__ if isinstance(owner, type) else owner.__name__
    if type(own) is FunctionType and _package(own.__globals__.get("__name__", "")) == _package(home):
        return True
    return any(own is inner for inner in _beneath(ours))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _beneath(function: Any) -> Iterator[Any]:
    while (function := getattr(function, "__wrapped__", None)) is not None:
        yield function
