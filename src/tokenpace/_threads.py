"""The operating system's own threads, even where gevent or eventlet has put greenlets in their place."""

import _thread
import sys
from collections.abc import Callable
from typing import Any


def unpatched(module: str, name: str) -> Any:
    """A name from a standard module that is already imported, as it was before any monkey-patching."""
    if patcher := sys.modules.get("eventlet.patcher"):
        return getattr(patcher.original(module), name)
    if monkey := sys.modules.get("gevent.monkey"):
        return monkey.get_original(module, name)
    return getattr(sys.modules[module], name)


def start(target: Callable[[], object]) -> bool:
    """Runs `target` on a thread that does not hold up the exit. False if Python is exiting, and starts no more."""
    try:
        unpatched(_thread.__name__, "start_new_thread")(target, ())
    except RuntimeError:
        return False
    return True
