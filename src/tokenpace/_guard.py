"""The one guard round tokenpace's own code: a fault in it is logged once, and the app goes on."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

strict = False
"""The project's tests switch this on, to have faults raised."""

_said: set[str] = set()


def warn_once(topic: str, message: str, error: BaseException | None = None) -> None:
    if topic not in _said:
        _said.add(topic)
        import logging  # Not before it is needed: it would double the time that `import tokenpace` takes.

        logging.getLogger("tokenpace").warning("tokenpace: %s", message, exc_info=error)


def forget_warnings() -> None:
    _said.clear()


def contain(error: Exception) -> None:
    if strict:
        raise error
    warn_once("fault", "an internal error was contained. The app is not affected, but figures may be missing.", error)


def guarded(function: Callable[P, T]) -> Callable[P, T | None]:
    """Makes `function` return None where it would raise."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            contain(error)
            return None

    return call


def after_fork(function: Callable[[], None]) -> Callable[[], None]:
    """Has a forked child call `function`: it inherits no threads, and locks in any state."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)
    return function
