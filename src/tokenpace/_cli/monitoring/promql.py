"""The PromQL that the alert rules and the dashboard share, so that the two cannot disagree.

Each query comes in two forms, and only this module knows how they differ:

- Native, for Prometheus 3.16 or newer that keeps a histogram as one series and puts a zero before each series' first
  sample. It reads histograms with our edges and exponential ones alike.
- Classic, for a series for each bucket. It needs nothing newer than Prometheus 2.26.

Neither uses plain `rate` or `increase`, which ignore the value that a series is born with. Each process and model has
series of its own, so after a deploy or a failover that is most of the traffic.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..._core import catalog, names
from ..._core.catalog import Figure

_UNIT_SUFFIXES = {catalog.SECONDS: "_seconds", catalog.SPEED: "_per_second", catalog.RATIO: ""}


def translated(name: str) -> str:
    """An OpenTelemetry name as Prometheus gets it."""
    return name.replace(".", "_")


def histogram(figure: Figure) -> str:
    return translated(figure.name) + _UNIT_SUFFIXES[figure.unit]


def counted(figure: Figure, native: bool) -> str:
    """The name of the series that hold a histogram's count."""
    return histogram(figure) + ("" if native else "_count")


CALLS = translated(names.CALLS_COUNTER) + "_total"
TOKENS = translated(names.TOKENS_COUNTER) + "_total"
RETRIES = translated(names.RETRIES_COUNTER) + "_total"
TIME = translated(names.TIME_COUNTER) + "_seconds_total"
SESSION_TIME = translated(names.SESSION_TIME_COUNTER) + "_seconds_total"
SESSION_BLOCKED = translated(names.SESSION_BLOCKED_COUNTER) + "_seconds_total"
ACTIVE_CALLS = translated(names.ACTIVE_CALLS)

PROVIDER = translated(names.PROVIDER)
MODEL = translated(names.MODEL)
SERVER = translated(names.HOST)
SERVED_BY = translated(names.SERVED_BY)
SERVICE_TIER = translated(names.SERVICE_TIER)
SESSION = translated(names.SESSION)
OUTCOME = translated(names.OUTCOME)
PHASE = translated(names.PHASE)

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


def recorded(name: str, objective: str, *matchers: str) -> str:
    """A series that the rules record. Each carries the label of its objective."""
    return selector(name, (f'objective="{objective}"', *matchers))


def call(function: str, *arguments: str) -> str:
    """A function, an aggregation or (with no name) plain brackets, laid out over lines."""
    return f"{function}(\n" + textwrap.indent(",\n".join(arguments), "  ") + "\n)"


def total(by: Sequence[str], series: str) -> str:
    return call(f"sum by ({', '.join(by)}) " if by else "sum", series)


class Window(NamedTuple):
    """The calls that ended in the last `duration` and satisfy the matchers, grouped by the labels `by`."""

    native: bool
    duration: str
    by: tuple[str, ...] = ()
    matchers: tuple[str, ...] = ()
    """Written only where they decide the result, which keeps a query short."""
    scope: tuple[str, ...] = ()
    """Matchers that are written in every selector, because they spare Prometheus most of its reading."""

    def split(self, *labels: str) -> "Window":
        return self._replace(by=(*self.by, *labels))

    def growth(self, counter: str, *matchers: str) -> str:
        return total(self.by, self._growth_of_each(counter, *matchers))

    def samples(self, figure: Figure, *matchers: str) -> str:
        """How many samples a histogram took."""
        series = self._growth_of_each(counted(figure, self.native), *matchers)
        return total(self.by, f"histogram_count({series})" if self.native else series)

    def within(self, figure: Figure, edge: str, *matchers: str) -> str:
        """How many samples satisfy the matchers and are at most `edge`. A group that has only others gets a zero."""
        if self.native:
            every = selector(histogram(figure), self.scope)
            series = f"histogram_count({self._growth_of_each(histogram(figure), *matchers)} </ {edge})"
        else:
            # A whole edge is "2" or "2.0", by the version of Prometheus and the format that it scraped.
            buckets, bucket = histogram(figure) + "_bucket", f'le=~"{edge}([.]0)?"'
            every = selector(buckets, (*self.scope, bucket))
            series = self._growth_of_each(buckets, bucket, *matchers)
        return total(self.by, f"{series}\nor 0 * count_over_time({every}[{self.duration}])" if matchers else series)

    def quantile(self, figure: Figure, fraction: str) -> str:
        if self.native:
            return call("histogram_quantile", fraction, self.growth(histogram(figure)))
        return call("histogram_quantile", fraction, self.split("le").growth(histogram(figure) + "_bucket"))

    def trusted_quantile(self, figure: Figure, fraction: str, least: int) -> str:
        """Only for the groups that have `least` samples or more."""
        # `and` pairs the two sides by the labels in `by`, so one side is enough to filter on those.
        others = tuple(each for each in self.matchers if each.split("=")[0] not in self.by)
        return f"{self.quantile(figure, fraction)}\nand {self._replace(matchers=others).samples(figure)} >= {least}"

    def _growth_of_each(self, metric: str, *matchers: str) -> str:
        """Each series' last value, minus its value as the window opened or minus zero if it is new.

        The native form has that built in. The classic form subtracts, and falls back on the estimate of `increase`
        where subtracting would be wrong:

        - The series restarted.
        - Its process is an old one that was out of sight as the window opened, and would bring its whole past. The
          gauge of calls in flight tells, because a process exports it for life, and it has few series to read.
        """
        window = self.duration
        chosen = selector(metric, (*self.scope, *self.matchers, *matchers))
        if self.native:
            return f"increase({chosen}[{window}] anchored)"
        series = selector(metric, (*self.scope, *matchers))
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
