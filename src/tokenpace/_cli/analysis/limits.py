"""Latency limits: the `--ttft`, `--tpot`, `--preset` and `--duration` flags, and whether a call kept to them."""

import argparse
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from ..._core import catalog, names
from ..errors import UsageError

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})\s*([a-z]+)")


def parse_duration(text: str) -> float:
    """Seconds. A bare number is refused: `--tpot 80` could mean either unit, and the wrong one passes every call."""
    match = _DURATION.fullmatch(text.strip())
    if match is None or match[2] not in _MILLISECONDS:
        raise UsageError(f"{text!r} is not a duration: write a number and a unit, such as 80ms, 1.5s, 10m, 24h or 7d")
    # Exact arithmetic, so that 175ms is the same float as 0.175 and as the histogram's bucket edge.
    seconds = float(Fraction(match[1]) * _MILLISECONDS[match[2]] / 1000)
    if not seconds:
        raise UsageError(f"{text!r} is too short: a duration must be more than zero")
    return seconds


def format_duration(seconds: float) -> str:
    """A limit as its user would have written it."""
    return f"{seconds * 1000:g}ms" if seconds < 1 else f"{seconds:g}s"


class Limits(NamedTuple):
    """In seconds; None where there is no limit."""

    ttft: float | None = None
    """On the perceived time to first token, which holds retries and is never withheld."""
    tpot: float | None = None
    duration: float | None = None
    """On the whole call or session as the app saw it, so that one that does not stream has an objective too."""

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> "Limits":
        """A flag wins over the preset."""
        preset = PRESETS[arguments.preset] if arguments.preset else cls()
        return cls(arguments.ttft or preset.ttft, arguments.tpot or preset.tpot, getattr(arguments, "duration", None))

    def __bool__(self) -> bool:
        return any(limit is not None for limit in self)

    def __str__(self) -> str:
        limits = (("first token", self.ttft), ("time per token", self.tpot), ("duration", self.duration))
        return " and ".join(f"{what} within {format_duration(limit)}" for what, limit in limits if limit is not None)

    def met_by(self, call: Mapping[str, Any]) -> bool | None:
        """Judges a call on the figures that it has, and gives None if it has none that a limit applies to.

        A failed call is a miss. So is one given up past the first-token limit with no token, or past the duration.
        """
        if not self:
            return None
        if call.get(names.OUTCOME) == "error":
            return False
        verdicts = []
        if self.ttft is not None:
            if (first := call.get(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name)) is not None:
                verdicts.append(first <= self.ttft)
            elif call.get(catalog.UNANSWERED_WAIT.name, 0) > self.ttft:
                verdicts.append(False)
        if self.tpot is not None and (each := call.get(catalog.TIME_PER_OUTPUT_TOKEN.name)) is not None:
            verdicts.append(each <= self.tpot)
        if self.duration is not None and (whole := call.get(catalog.DURATION.name)) is not None:
            if whole > self.duration:
                verdicts.append(False)
            elif call.get(names.OUTCOME) != "cancelled":
                verdicts.append(True)
        return all(verdicts) if verdicts else None

    def met_by_session(self, session: Mapping[str, Any]) -> bool | None:
        """Judges a session's first token and its duration. Time per token belongs to calls."""
        as_call = {
            catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name: session.get(catalog.SESSION_TIME_TO_FIRST_TOKEN.name),
            catalog.UNANSWERED_WAIT.name: session.get(catalog.SESSION_UNANSWERED_WAIT.name, 0),
            catalog.DURATION.name: session.get(catalog.SESSION_DURATION.name),
        }
        return self.met_by(as_call)


PRESETS = {
    "llama3.1-8b": Limits(2.0, 0.1),
    "llama3.1-8b-interactive": Limits(0.5, 0.03),
    "llama2-70b": Limits(2.0, 0.2),
    "llama2-70b-interactive": Limits(0.45, 0.04),
    "llama3.1-405b": Limits(6.0, 0.175),
    "llama3.1-405b-interactive": Limits(4.5, 0.08),
    "deepseek-r1": Limits(2.0, 0.08),
    "deepseek-r1-interactive": Limits(1.5, 0.015),
    "gpt-oss-120b": Limits(3.0, 0.08),
    "gpt-oss-120b-interactive": Limits(2.0, 0.02),
}
"""MLPerf Inference's limits at the 99th percentile, for its server and interactive scenarios."""


def duration_argument(text: str) -> float:
    """An argparse `type`, so that the error names the flag."""
    try:
        return parse_duration(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--ttft", type=duration_argument, metavar="TIME", help="limit on the wait for the first token, such as 2s"
    )
    parser.add_argument(
        "--tpot", type=duration_argument, metavar="TIME", help="limit on the time per output token, such as 80ms"
    )
    parser.add_argument(
        "--preset", choices=PRESETS, metavar="NAME", help=f"both limits from MLPerf Inference: {', '.join(PRESETS)}"
    )


def add_duration_argument(parser: argparse.ArgumentParser) -> None:
    """Apart from the rest, as `bench` has no use for it: there the length of a reply is a setting."""
    parser.add_argument(
        "--duration", type=duration_argument, metavar="TIME", help="limit on a whole call or session, such as 10s"
    )
