"""What an adapter says about a method that it wraps."""

from collections.abc import Callable
from typing import Any, NamedTuple

Args = tuple[Any, ...]
Keywords = dict[str, Any]

MARK = "_tokenpace_wrapper"


class Patch(NamedTuple):
    owner: str
    """The name of a class in the patched module, or "" for the module itself."""
    method: str
    wrapper: Callable[..., Any]
    """Takes the original, the instance, and the call's `args` and `kwargs`, as wrapt's wrappers do."""
    needs: tuple[str, ...] = ()
    """The private attributes of that class, or of its instances, that the adapter relies on."""
    subclasses: bool = False
    """Also wraps the method in those direct subclasses that have their own."""
    optional: bool = False
    """Older versions lack the method, and lose nothing by it."""


def is_patched(function: object) -> bool:
    return getattr(function, MARK, False) is True


def argument(args: Args, kwargs: Keywords, position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)
