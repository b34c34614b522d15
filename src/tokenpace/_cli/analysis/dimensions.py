"""What `--by` means, in every command. It imports without the `cli` extra."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

from ..._core import catalog, names
from ..wording import NONE

Key = tuple[str | None, ...]
"""A group's value of each dimension."""

SHORT_NAMES = {
    "model": names.MODEL,
    "provider": names.PROVIDER,
    "tier": names.SERVICE_TIER,
    "host": names.HOST,
    "port": names.PORT,
    "served-by": names.SERVED_BY,
    "prompt-size": names.PROMPT_SIZE,
    "streaming": names.STREAM,
    "cache": names.CACHE,
    "new-connection": names.NEW_CONNECTION,
    "session": names.SESSION,
}
ALIASES = {"server": names.HOST, "service-tier": names.SERVICE_TIER}

FROM_REPLY = frozenset((names.SERVED_BY, names.PROMPT_SIZE, names.CACHE, names.RESPONSE_MODEL, names.REASONING))
"""A call that fails early has none of these, so failures gather in a group of their own."""

_MEASURES = frozenset(
    (names.LOG_FORMAT, names.LOG_TIME, *names.STANDARD_USAGE, *(figure.name for figure in catalog.FIGURES.values()))
)


class Dimension(NamedTuple):
    name: str
    """As the user writes it."""
    key: str
    """The attribute, as spans and the log have it."""


def dimension(name: str) -> Dimension:
    """`label:NAME` is always the user's own label, even where NAME is one of the short names."""
    key = (SHORT_NAMES | ALIASES).get(name.replace("_", "-"), name.removeprefix("label:"))
    if not key or key in _MEASURES or not key.isprintable():
        raise argparse.ArgumentTypeError(f"cannot group by {name!r}: use {', '.join(SHORT_NAMES)} or a label")
    return Dimension(name, key)


USUAL = (dimension("model"), dimension("provider"))
BENCH = (dimension("target"), dimension("workload"), dimension("load"))
SESSION = dimension("session")
ROUTE = dimension(names.ROUTE)
OPERATION = Dimension("operation", names.OPERATION)


def add_argument(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--by", type=_listed, action="extend", metavar="NAMES", help=help)


def from_arguments(arguments: argparse.Namespace) -> tuple[Dimension, ...]:
    return tuple({each.key: each for each in arguments.by or ()}.values())


def _listed(text: str) -> list[Dimension]:
    return [dimension(name.strip()) for name in text.split(",")]


def gathers_failures(by: Sequence[Dimension], key: Key) -> bool:
    return any(each.key in FROM_REPLY and value in (None, "unknown") for each, value in zip(by, key, strict=True))


def cells(key: Key) -> list[str]:
    return [NONE if value is None else value for value in key]


def name(key: Key) -> str:
    """A web request's session is named after its route, which need not be said twice."""
    first, *rest = cells(key)
    return " / ".join([first, *(cell for cell in rest if not first.endswith(f" {cell}"))])
