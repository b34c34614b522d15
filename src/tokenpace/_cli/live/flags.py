"""The flags that the live commands share."""

import argparse

from .. import saving
from ..analysis import objective


def add_shared(parser: argparse.ArgumentParser) -> None:
    saving.add_argument(parser)
    objective.add_arguments(parser)


def add_web(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--web", action="store_true", help="serve a live page of the calls, on a free port")


def add_port(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--port", type=_port, default=default, help="on 127.0.0.1; 0 takes a free one (default: %(default)s)"
    )


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 65535")
    return int(text)
