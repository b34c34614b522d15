"""Work that is submitted to a `ThreadPoolExecutor`, as by `run_in_executor`, keeps its labels and sessions.

Only tokenpace's own context variable is handed on. To copy the whole context would change what the app's code sees.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import _context, _runtime
from .._guard import guarded
from .patch import Args, Keywords, Patch


def _submit(wrapped: Callable[..., Any], pool: Any, args: Args, kwargs: Keywords) -> Any:
    if not (args and (blocks := _blocks_for(pool))):
        return wrapped(*args, **kwargs)
    # `submit` may start a thread. Where threads inherit their context, that one would keep the blocks for good.
    token = _context.entered.set(())
    try:
        return wrapped(functools.partial(_run_inside, blocks, args[0]), *args[1:], **kwargs)
    finally:
        _context.entered.reset(token)


@guarded
def _blocks_for(pool: Any) -> tuple[_context.Entry, ...]:
    """A pool of interpreters derives from the pool of threads, but pickles its work."""
    interpreters = getattr(sys.modules.get("concurrent.futures.interpreter"), "InterpreterPoolExecutor", ())
    return _context.entries() if _runtime.current and not isinstance(pool, interpreters) else ()


def _run_inside(blocks: tuple[_context.Entry, ...], work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _context.entered.set(blocks)
    try:
        return work(*args, **kwargs)
    finally:
        _context.entered.reset(token)


PATCHES = {"concurrent.futures.thread": (Patch("ThreadPoolExecutor", "submit", _submit),)}
