"""The objective that `alerts`, `dashboard` and `stack` work from, and its flags."""

import argparse
import re
from typing import NamedTuple

from ...._core import catalog, names
from ...._core.catalog import Figure
from ...analysis import limits
from ...analysis.limits import format_duration
from ...errors import UsageError, say
from .. import promql

_DEFAULTS = limits.Limits(ttft=2.0, tpot=0.08)

# For each choice of `--on`: what `--ttft` limits, the histogram that holds it, and the one for `--duration`.
_SUBJECTS = {
    "call": ("first_token", catalog.STREAM_WAIT, catalog.DURATION),
    "session": ("first_token", catalog.SESSION_STREAM_WAIT, catalog.SESSION_DURATION),
    "text": ("first_text", catalog.SESSION_TEXT_WAIT, catalog.SESSION_DURATION),
}

SHORT_NAMES = {
    "provider": promql.PROVIDER,
    "model": promql.MODEL,
    "server": promql.SERVER,
    "served-by": promql.SERVED_BY,
    "service-tier": promql.SERVICE_TIER,
    "host": promql.SERVER,
    "tier": promql.SERVICE_TIER,
}
"""What `--by` calls tokenpace's own dimensions, with `report`'s names too. `label:NAME` is always the user's own."""
_ALWAYS_APART = ("job", promql.PROVIDER, promql.MODEL)
_SET_BY_RULES = ("le", "alertname", "objective", "severity")


class Goal(NamedTuple):
    """One limit. The share that keeps to it is one bucket of the figure's histogram, divided by its count."""

    key: str
    """What is limited, as the names of rules spell it."""
    flag: str
    figure: Figure
    limit: float


class Objective(NamedTuple):
    goals: tuple[Goal, ...]
    percent: float
    on: str
    by: tuple[str, ...]
    """Prometheus's names for the labels to judge apart, besides service, provider and model."""

    @property
    def label(self) -> str:
        """Keeps apart the series and alerts of several objectives in one Prometheus."""
        suffixes = {"first_text": " to text", "duration": " in all"}
        parts = [f"{self.percent:.10g}% of {'calls' if self.on == 'call' else 'sessions'}"]
        parts += [format_duration(goal.limit) + suffixes.get(goal.key, "") for goal in self.goals]
        parts += [f"by {short_name(label)}" for label in self.by]
        return ", ".join(parts)

    def split(self, *, sessions: bool = False) -> tuple[str, ...]:
        """The labels that tell one model's or session's series from another's, within a service."""
        if sessions:
            return (promql.SESSION, *(label for label in self.by if label not in promql.CALLS_ONLY))
        return (promql.PROVIDER, promql.MODEL, *self.by)


def short_name(label: str) -> str:
    return next((name for name, known in SHORT_NAMES.items() if known == label), label)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--ttft and --tpot default to 2s and 80ms. Each limit must be an edge of its histogram's buckets."
    limits.add_arguments(parser)
    limits.add_duration_argument(parser)
    parser.add_argument(
        "--objective",
        type=_percent,
        default=99.0,
        metavar="PERCENT",
        help="the share that must keep to each limit (default: 99)",
    )
    parser.add_argument(
        "--on",
        choices=_SUBJECTS,
        default="call",
        help="what --ttft and --duration judge: each call, each session, or each session with --ttft on its first text "
        "(default: call)",
    )
    parser.add_argument(
        "--by",
        type=_labels,
        action="extend",
        metavar="LABEL",
        help=f"also split by {names.ROUTE}, server, served-by, service-tier or your own labels, with commas between",
    )


def from_arguments(arguments: argparse.Namespace) -> Objective:
    given = limits.Limits.from_arguments(arguments)
    first, wait, whole = _SUBJECTS[arguments.on]
    wanted = (
        (first, "ttft", wait, given.ttft or _DEFAULTS.ttft),
        ("time_per_token", "tpot", catalog.TIME_PER_OUTPUT_TOKEN, given.tpot or _DEFAULTS.tpot),
        ("duration", "duration", whole, given.duration),
    )
    goals = tuple(_on_an_edge(Goal(key, flag, figure, limit)) for key, flag, figure, limit in wanted if limit)
    by = tuple(label for label in dict.fromkeys(arguments.by or ()) if label not in _ALWAYS_APART)
    return Objective(goals, arguments.objective, arguments.on, by)


def _on_an_edge(goal: Goal) -> Goal:
    """Between two edges, the share of calls within a limit could only be guessed."""
    edges = goal.figure.buckets
    if goal.limit in edges:
        return goal
    above = min(max(sum(edge < goal.limit for edge in edges), 1), len(edges) - 1)
    low, high = map(format_duration, edges[above - 1 : above + 1])
    raise UsageError(
        f"--{goal.flag} {format_duration(goal.limit)} is not a bucket edge, so calls cannot be counted against it: "
        f"the nearest are {low} and {high}"
    )


def _percent(text: str) -> float:
    number = text.strip().removesuffix("%")
    if not re.fullmatch(r"[5-9][0-9](\.[0-9]{1,6})?", number):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 50 to under 100, such as 99 or 99.9")
    return float(number)


def _labels(text: str) -> list[str]:
    return [_label(name.strip()) for name in text.split(",")]


def _label(name: str) -> str:
    if (short := name.replace("_", "-")) in SHORT_NAMES:
        if short == "tier":
            say("--by tier is the provider's service tier; for a label of your own, write --by label:tier")
        return SHORT_NAMES[short]
    if promql.translated(name) in SHORT_NAMES.values():
        return promql.translated(name)
    if name == "session":
        raise argparse.ArgumentTypeError("a call's metrics do not name its session: use --on session")
    name = name.removeprefix("label:")
    if name in _SET_BY_RULES:
        raise argparse.ArgumentTypeError(f"Prometheus or the rules set the label {name!r} themselves")
    if name.startswith(("tokenpace_", "gen_ai_")) or name == promql.translated(names.ERROR_TYPE):
        raise argparse.ArgumentTypeError(f"only some metrics have the label {name!r}")
    if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
        raise argparse.ArgumentTypeError(
            f"{name!r} is not a label's name (letters, digits and underscores), nor one of {', '.join(SHORT_NAMES)}"
        )
    return name
