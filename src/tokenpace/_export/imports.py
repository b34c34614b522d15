"""Lets a forked child import what one of our threads was importing at the moment of the fork.

That thread does not exist in the child. But its half-made modules do, and so do their locks, for which any import of
them would wait for ever. Holding the fork until the imports were done would cost a busy app seconds.
"""

import importlib
import sys


def undo_those_of(thread: int) -> None:
    locks = importlib._bootstrap._module_locks  # type: ignore[attr-defined]
    for name in [name for name, lock in list(locks.items()) if getattr(lock(), "owner", None) == thread]:
        del locks[name]
        # A package's finished submodules go too, as only importing them again binds them to the new package.
        for module in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
            del sys.modules[module]
