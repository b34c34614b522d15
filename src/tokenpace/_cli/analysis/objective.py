"""The objective that every command takes, and its flags. It imports without the `cli` extra, as `run` must."""

import argparse
import re
from enum import Enum
from fractions import Fraction
from typing import NamedTuple

from ..._core import catalog
from ..errors import UsageError

DEFAULT_PERCENT = Fraction(99)
DEFAULT_GIVEN_UP = Fraction(10)
MIN_CALLS = 20
"""The fewest calls with which a group is ranked, or judged alone, unless the user says otherwise."""
GIVEN_UP_FROM_STREAMS, GIVEN_UP_FROM = 20, 3
"""The limit on giving up applies from this many streams, of which this many were given up."""
BLOCKING = 0.75
"""Time in the app or in timeouts is put down to a blocked loop if the loop was blocked for this share of it."""

FIGURES = {
    "call": {"ttft": catalog.STREAM_WAIT, "tpot": catalog.TIME_PER_OUTPUT_TOKEN, "duration": catalog.DURATION},
    "session": {
        "ttft": catalog.SESSION_TEXT_WAIT,
        "tpot": catalog.TIME_PER_OUTPUT_TOKEN,
        "duration": catalog.SESSION_DURATION,
    },
}
"""For each choice of `--on`, the figure that each limit is set on."""

_MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})\s*([a-z]+)")


class Mark(str, Enum):
    """What an objective makes of one call or session."""

    MET = "met"
    MISSED = "missed"
    GIVEN_UP = "given up"
    NOT_JUDGED = "not judged"


class Limits(NamedTuple):
    """In seconds; None where there is no limit."""

    ttft: float | None = None
    """On the app's wait, which holds retries and is never withheld."""
    tpot: float | None = None
    duration: float | None = None
    """On the whole call or session as the app saw it, so that one that does not stream has an objective too."""

    def __bool__(self) -> bool:
        return any(limit is not None for limit in self)

    def __str__(self) -> str:
        limits = (("first token", self.ttft), ("time per token", self.tpot), ("duration", self.duration))
        return " and ".join(f"{what} within {format_duration(limit)}" for what, limit in limits if limit is not None)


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


class Objective(NamedTuple):
    limits: Limits
    percent: Fraction = DEFAULT_PERCENT
    """The share of the judged calls that must keep to the limits."""
    on: str = "call"
    """What is judged: each "call" or each "session"."""
    given_up: Fraction = DEFAULT_GIVEN_UP
    """The percentage of streams that the app may give up before `limits.ttft`.

    An app's own deadline is normally under its objective, so without this a provider that never answers misses nothing.
    """

    def parts(self) -> dict[str, Limits]:
        """Each limit alone, under its flag's name, and last all of them together."""
        parts = {name: Limits(**{name: limit}) for name, limit in self.limits._asdict().items() if limit}
        if len(parts) > 1:
            parts["both" if len(parts) == 2 else "all"] = self.limits
        return parts

    def in_words(self, part: str) -> str:
        words = str(self.parts()[part])
        return words.replace("first token", "first text") if self.on == "session" else words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the objective").add_argument
    add("--ttft", type=duration_argument, metavar="TIME", help="limit on the wait for the first token, such as 2s")
    add("--tpot", type=duration_argument, metavar="TIME", help="limit on the time per output token, such as 80ms")
    add("--preset", choices=PRESETS, metavar="NAME", help=f"both limits from MLPerf Inference: {', '.join(PRESETS)}")
    add("--duration", type=duration_argument, metavar="TIME", help="limit on a whole call or session, such as 10s")
    add(
        "--on",
        choices=FIGURES,
        help="what --ttft and --duration judge: each call, or each session and its wait for text (default: call)",
    )
    add(
        "--objective",
        type=percent_argument,
        metavar="PERCENT",
        help=f"the share that must be within the limits (default: {DEFAULT_PERCENT})",
    )
    add(
        "--given-up",
        type=percent_argument,
        metavar="PERCENT",
        help=f"the share of streams that the app may give up before --ttft has passed (default: {DEFAULT_GIVEN_UP})",
    )


def from_arguments(arguments: argparse.Namespace, defaults: Limits | None = None) -> Objective | None:
    """A flag wins over the preset, and the preset over `defaults`. None where no limit is set."""
    preset = PRESETS[arguments.preset] if arguments.preset else defaults or Limits()
    limits = Limits(arguments.ttft or preset.ttft, arguments.tpot or preset.tpot, arguments.duration)
    # The alert rules, which have defaults, go on watching the calls' time per token beside the sessions.
    if arguments.on == "session" and not defaults:
        if arguments.tpot:
            raise UsageError("--tpot is a limit on calls, so it cannot go with --on session")
        limits = limits._replace(tpot=None)
    if arguments.given_up is not None and not limits.ttft:
        raise UsageError("--given-up needs a limit on the first token: add --ttft or --preset")
    if not limits:
        for flag in ("objective", "on"):
            if getattr(arguments, flag) is not None:
                raise UsageError(f"--{flag} needs a limit: add --ttft, --tpot, --duration or --preset")
        return None
    if arguments.objective is not None and arguments.objective <= 1:
        raise UsageError("--objective is a percentage, and must be over 1: write 99 for 99%")
    given_up = DEFAULT_GIVEN_UP if arguments.given_up is None else arguments.given_up
    return Objective(limits, arguments.objective or DEFAULT_PERCENT, arguments.on or "call", given_up)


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


def duration_argument(text: str) -> float:
    """An argparse `type`, so that the error names the flag."""
    try:
        return parse_duration(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def percent_argument(text: str) -> Fraction:
    """An argparse `type`. Exact, so that 999 calls of 1,000 meet 99.9."""
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,12})?)%?", text.strip())
    if match is None or Fraction(match[1]) > 100:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 0 to 100")
    return Fraction(match[1])
