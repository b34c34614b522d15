"""How the commands say what is wrong."""

import sys

from .._export.rows import printable

GET_THE_EXTRA = "In a checkout of tokenpace, run: pip install '.[cli]'"


class UsageError(Exception):
    """Bad input. `main` prints the message as one line and exits with status 2."""


def say(message: str) -> None:
    print(f"tokenpace: {printable(message)}", file=sys.stderr)
