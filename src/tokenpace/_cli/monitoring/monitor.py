"""What `alerts`, `dashboard` and `stack` work from: the objective, in Prometheus's labels and buckets."""

import argparse
import re
from typing import NamedTuple

from ..._core import names
from ..._core.catalog import Figure
from ..analysis import dimensions, objective
from ..analysis.objective import Limits, Objective, format_duration
from ..errors import UsageError
from . import promql
from .promql import Window

_DEFAULTS = Limits(ttft=2.0, tpot=0.08)
_LOOSEST_PERCENT = 50
_KEYS = {"ttft": "first_token", "tpot": "time_per_token", "duration": "duration"}
_SHORT_NAMES = {
    promql.PROVIDER: "provider",
    promql.MODEL: "model",
    promql.SERVER: "server",
    promql.SERVED_BY: "served-by",
    promql.SERVICE_TIER: "service-tier",
    promql.SESSION: "session",
}
_ALWAYS_APART = ("job", promql.PROVIDER, promql.MODEL)
_SET_BY_RULES = ("le", "alertname", "objective", "severity")


class Threshold(NamedTuple):
    """One limit of the objective, and the queries that count calls or sessions against it.

    They give the marks that `report` gives, from one sample of one histogram for each call:

    | How it ended       | Within the limit | Past it    |
    |--------------------|------------------|------------|
    | Answered           | met              | missed     |
    | Failed             | missed           | missed     |
    | Cancelled          | given up         | missed     |
    | An empty reply     | not judged       | missed     |
    | Nobody was waiting | not judged       | not judged |

    That is for the first token. Within a limit on duration, an empty reply meets it and a cancelled one is not judged.
    """

    flag: str
    figure: Figure
    seconds: float
    edge: str
    """The limit as a query has it: a number, or a variable of the dashboard."""

    @property
    def key(self) -> str:
        """What is limited, as the names of rules spell it."""
        return _KEYS[self.flag]

    @property
    def on_sessions(self) -> bool:
        return promql.of_sessions(self.figure)

    @property
    def outcome(self) -> str | None:
        """The label that says how a sample ended, if the histogram has one."""
        found = {names.OUTCOME, names.WAIT_OUTCOME, names.TEXT_OUTCOME}.intersection(self.figure.dimensions)
        return promql.translated(found.pop()) if found else None

    def total(self, window: Window) -> str:
        """All that somebody waited for."""
        return window.samples(self.figure, *self._ended("!=", "interrupted"))

    def met(self, window: Window) -> str:
        answered = (
            self._ended("=", "token") if self.flag == "ttft" else self._ended("!~", "error|interrupted|cancelled")
        )
        return window.within(self.figure, self.edge, *answered)

    def given_up(self, window: Window) -> str:
        return window.within(self.figure, self.edge, *self._ended("=", "cancelled"))

    def failed(self, window: Window) -> str:
        return window.samples(self.figure, *self._ended("=", "error"))

    def not_missed(self, window: Window) -> str:
        return window.within(self.figure, self.edge, *self._ended("!~", "error|interrupted"))

    def served(self, window: Window) -> str:
        """Neither missed nor given up."""
        return window.within(self.figure, self.edge, *self._ended("=~", "token|empty"))

    def judged(self, window: Window) -> str:
        """Met or missed."""
        if not self.outcome:
            return self.total(window)
        others = self._ended("=~", "cancelled|empty") if self.flag == "ttft" else self._ended("=", "cancelled")
        return f"{self.total(window)}\n- {window.within(self.figure, self.edge, *others)}"

    def _ended(self, operator: str, values: str) -> tuple[str, ...]:
        return (f'{self.outcome}{operator}"{values}"',) if self.outcome else ()


class Monitor(NamedTuple):
    objective: Objective
    by: tuple[str, ...]
    """Prometheus's names for the labels to judge apart, besides service, provider and model."""
    native: bool

    @property
    def thresholds(self) -> list[Threshold]:
        """The first is the one on the first token, which every monitor has."""
        figures, limits = objective.FIGURES[self.objective.on], self.objective.limits._asdict()
        return [Threshold(flag, figures[flag], limit, f"{limit:g}") for flag, limit in limits.items() if limit]

    @property
    def label(self) -> str:
        """Keeps apart the series and alerts of several objectives in one Prometheus."""
        parts = [f"{float(self.objective.percent):.10g}% of {self.objective.on}s"]
        parts += [format_duration(each.seconds) + " in all" * (each.flag == "duration") for each in self.thresholds]
        if self.objective.given_up != objective.DEFAULT_GIVEN_UP:
            parts.append(f"{float(self.objective.given_up):.10g}% given up")
        parts += [f"by {short_name(label)}" for label in self.by]
        return ", ".join(parts)

    def split(self, *, sessions: bool = False) -> tuple[str, ...]:
        """The labels that tell one model's or session's series from another's, within a service."""
        if sessions:
            return (promql.SESSION, *(label for label in self.by if label not in promql.CALLS_ONLY))
        return (promql.PROVIDER, promql.MODEL, *self.by)


def short_name(label: str) -> str:
    return _SHORT_NAMES.get(label, label)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--ttft and --tpot default to 2s and 80ms. Each limit must be an edge of its histogram's buckets."
    objective.add_arguments(parser)
    dimensions.add_argument(
        parser, "also split by route, host, served-by, tier or your own labels, with commas between"
    )


def add_native_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--native",
        action="store_true",
        help="write queries for native histograms on Prometheus 3.16 or newer, as in `tokenpace stack` "
        "(default: for a series for each bucket, on any Prometheus)",
    )


def from_arguments(arguments: argparse.Namespace) -> Monitor:
    wanted = objective.from_arguments(arguments, _DEFAULTS)
    assert wanted is not None  # There are defaults.
    if wanted.percent < _LOOSEST_PERCENT:
        raise UsageError(f"--objective must be {_LOOSEST_PERCENT} or more for alerts, such as 99 or 99.9")
    labels = dict.fromkeys(map(_label, dimensions.from_arguments(arguments)))
    monitor = Monitor(wanted, tuple(label for label in labels if label not in _ALWAYS_APART), arguments.native)
    for threshold in monitor.thresholds:
        _require_an_edge(threshold)
    return monitor


def _require_an_edge(threshold: Threshold) -> None:
    """Between two edges, the share of calls within a limit could only be guessed."""
    edges = threshold.figure.buckets
    if threshold.seconds not in edges:
        above = min(max(sum(edge < threshold.seconds for edge in edges), 1), len(edges) - 1)
        low, high = map(format_duration, edges[above - 1 : above + 1])
        raise UsageError(
            f"--{threshold.flag} {format_duration(threshold.seconds)} is not a bucket edge, so calls cannot be counted "
            f"against it: the nearest are {low} and {high}"
        )


def _label(dimension: dimensions.Dimension) -> str:
    """Prometheus's name for a dimension, which every metric must have."""
    label = promql.translated(dimension.key)
    if label in promql.CALLS_ONLY:
        return label
    if label == promql.SESSION:
        cause = "a call's metrics do not name its session, so use --on session"
    elif label in _SET_BY_RULES:
        cause = "Prometheus or the rules set that label themselves"
    elif label.startswith(("tokenpace_", "gen_ai_")) or label in map(promql.translated, (names.ERROR_TYPE, names.PORT)):
        cause = "not every metric has it. Use route, host, served-by, tier or a label of your own"
    elif not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", dimension.key):
        cause = "it is not a label's name, which has letters, digits and underscores"
    else:
        return label
    raise UsageError(f"cannot split by {dimension.name!r}: {cause}")
