"""The flags that ask for the live page, and making it. This module loads without the `cli` extra."""

import argparse
from typing import TYPE_CHECKING

from ..analysis import goal
from ..errors import UsageError

if TYPE_CHECKING:
    from ..page.live import LivePage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """For a command whose page is optional."""
    parser.add_argument("--web", action="store_true", help="serve a live page of the calls, on a free port")
    goal.add_arguments(parser)


def if_asked(arguments: argparse.Namespace, command: str) -> "LivePage | None":
    if arguments.web:
        return live(arguments, command)
    if goal.from_arguments(arguments):
        raise UsageError("limits are judged on the page: add --web, or --save the calls for tokenpace report")
    return None


def live(arguments: argparse.Namespace, command: str) -> "LivePage":
    """Raises ModuleNotFoundError without the extra."""
    wanted = goal.from_arguments(arguments)
    from ..page.live import LivePage

    return LivePage(command, wanted)
