"""The PromQL that the alert rules and the dashboard share, so that the two cannot disagree.

Every query is built on `Window.growth`, never on `rate`, and needs nothing newer than Prometheus 2.26.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._core import catalog, names
from ..._core.catalog import Figure

MINIMUM_CALLS = 20
"""Fewer calls than this are neither ranked nor alerted on."""

_UNIT_SUFFIXES = {catalog.SECONDS: "_seconds", catalog.SPEED: "_per_second", catalog.RATIO: ""}
_OUTCOMES = {names.OUTCOME, names.WAIT_OUTCOME, names.TEXT_OUTCOME}


def translated(name: str) -> str:
    """An OpenTelemetry name as Prometheus gets it."""
    return name.replace(".", "_")


def histogram(figure: Figure) -> str:
    return translated(figure.name) + _UNIT_SUFFIXES[figure.unit]


CALLS = translated(names.CALLS_COUNTER) + "_total"
TOKENS = translated(names.TOKENS_COUNTER) + "_total"
RETRIES = translated(names.RETRIES_COUNTER) + "_total"
TIME = translated(names.TIME_COUNTER) + "_seconds_total"
ACTIVE_CALLS = translated(names.ACTIVE_CALLS)

PROVIDER = translated(names.PROVIDER)
MODEL = translated(names.MODEL)
SERVER = translated(names.HOST)
SERVED_BY = translated(names.SERVED_BY)
SERVICE_TIER = translated(names.SERVICE_TIER)
SESSION = translated(names.SESSION)
OUTCOME = translated(names.OUTCOME)
WITHHELD = translated(names.WITHHELD)

FAILED = f'{OUTCOME}="error"'
CALLS_ONLY = (PROVIDER, MODEL, SERVER, SERVED_BY, SERVICE_TIER)
"""A session may span providers and models, so its series have none of these labels."""


def of_sessions(figure: Figure) -> bool:
    return figure.key.startswith("session.")


def one_of(label: str, values: Iterable[str]) -> str:
    """A matcher for exactly these values, in ASCII, whatever characters they hold."""
    pattern = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values)
    escaped = re.sub(r'[\\"]', r"\\\g<0>", pattern)
    return f'{label}=~"' + re.sub(r"[^ -~]", lambda match: f"\\U{ord(match[0]):08x}", escaped) + '"'


def selector(metric: str, matchers: Sequence[str]) -> str:
    return f"{metric}{{{', '.join(matchers)}}}" if matchers else metric


def call(function: str, *arguments: str) -> str:
    """A function, an aggregation or (with no name) plain brackets, laid out over lines."""
    return f"{function}(\n" + textwrap.indent(",\n".join(arguments), "  ") + "\n)"


def total(by: Sequence[str], series: str) -> str:
    return call(f"sum by ({', '.join(by)}) " if by else "sum", series)


class Window(NamedTuple):
    """The calls that ended in the last `duration` and satisfy the matchers, grouped by the labels `by`."""

    duration: str
    by: tuple[str, ...] = ()
    matchers: tuple[str, ...] = ()
    """Written only where they decide the result, which keeps a query short."""
    scope: tuple[str, ...] = ()
    """Matchers that are written in every selector, because they spare Prometheus most of its reading."""

    def growth(self, metric: str, *matchers: str) -> str:
        """How much a counter grew."""
        return total(self.by, self._growth_of_each(metric, *matchers))

    def samples(self, figure: Figure) -> str:
        return self.growth(histogram(figure) + "_count")

    def within(self, figure: Figure, edge: str) -> str:
        """The samples up to a bucket's edge. A failure is never within a limit, however soon it came."""
        buckets = histogram(figure) + "_bucket"
        # A whole edge is "2" or "2.0", by the version of Prometheus and the format that it scraped.
        bucket = f'le=~"{edge}([.]0)?"'
        series = self._growth_of_each(buckets, bucket)
        for outcome in _OUTCOMES.intersection(figure.dimensions):
            # Zero rather than left out, so that a group with nothing but failures still has a share.
            failures = selector(buckets, (bucket, f'{translated(outcome)}="error"'))
            series = f"0 * last_over_time({failures}[{self.duration}])\nor {series}"
        return total(self.by, series)

    def quantile(self, figure: Figure, fraction: str) -> str:
        buckets = self._replace(by=(*self.by, "le")).growth(histogram(figure) + "_bucket")
        return call("histogram_quantile", fraction, buckets)

    def trusted_quantile(self, figure: Figure, fraction: str) -> str:
        # `and` pairs the two sides by the labels in `by`, so one side is enough to filter on those.
        counted = self._replace(matchers=tuple(each for each in self.matchers if each.split("=")[0] not in self.by))
        return f"{self.quantile(figure, fraction)}\nand {counted.samples(figure)} >= {MINIMUM_CALLS}"

    def _growth_of_each(self, metric: str, *matchers: str) -> str:
        """Each series' last value, minus its value as the window opened or minus zero if it is new.

        `increase` ignores the value that a series is born with. Each process and model has series of its own, so after
        a deploy or a failover that is most of the traffic. It serves only where subtracting would be wrong:

        - The series restarted.
        - Its process is an old one that was out of sight as the window opened, and would bring its whole past. The
          gauge of calls in flight tells, because a process exports it for life, and it has few series to read.
        """
        window = self.duration
        series = selector(metric, (*self.scope, *matchers))
        chosen = selector(metric, (*self.scope, *self.matchers, *matchers))
        out_of_sight = (
            f"last_over_time({ACTIVE_CALLS}[1d] offset {window}) "
            f"unless on (job, instance) {ACTIVE_CALLS} offset {window}"
        )
        start = (
            f"{series} offset {window}\n"
            f"or 0 * max_over_time({series}[{window}])\n"
            f"unless on (job, instance) ({out_of_sight})"
        )
        return (
            f"max_over_time({chosen}[{window}]) - {call('', start)} >= 0\n"
            f"unless resets({series}[{window}]) > 0\n"
            f"or increase({chosen}[{window}])"
        )
