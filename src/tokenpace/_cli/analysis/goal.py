"""An objective as the flags of `report` and of the live page give it: limits, and the share that must keep to them."""

import argparse
import re
from fractions import Fraction
from typing import NamedTuple

from ..errors import UsageError
from . import limits
from .limits import Limits


class Goal(NamedTuple):
    limits: Limits
    percent: Fraction
    on: str
    """What is judged: each "call" or each "session"."""

    def parts(self) -> dict[str, Limits]:
        """Each limit alone, under its flag's name, and last all of them together."""
        parts = {name: Limits(**{name: limit}) for name, limit in self.limits._asdict().items() if limit}
        if len(parts) > 1:
            parts["both" if len(parts) == 2 else "all"] = self.limits
        return parts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    limits.add_arguments(parser)
    limits.add_duration_argument(parser)
    parser.add_argument("--on", choices=("call", "session"), help="what the limits judge (default: call)")
    parser.add_argument(
        "--objective", type=percent, metavar="PERCENT", help="the share that must be within the limits (default: 99)"
    )


def from_arguments(arguments: argparse.Namespace) -> Goal | None:
    bounds = Limits.from_arguments(arguments)
    if arguments.on == "session":
        if arguments.tpot:
            raise UsageError("--tpot is a limit on calls, so it cannot go with --on session")
        bounds = bounds._replace(tpot=None)
    if not bounds:
        for flag in ("objective", "on"):
            if getattr(arguments, flag) is not None:
                raise UsageError(f"--{flag} needs a limit: add --ttft, --tpot, --duration or --preset")
        return None
    if arguments.objective is not None and arguments.objective <= 1:
        raise UsageError("--objective is a percentage, and must be over 1: write 99 for 99%")
    return Goal(bounds, arguments.objective or Fraction(99), arguments.on or "call")


def percent(value: str) -> Fraction:
    """An argparse `type`. Exact, so that 999 calls of 1,000 meet 99.9."""
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,12})?)%?", value)
    if match is None or Fraction(match[1]) > 100:
        raise argparse.ArgumentTypeError(f"{value!r} is not a percentage from 0 to 100")
    return Fraction(match[1])
