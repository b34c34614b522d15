"""The PromQL that the alert rules and the dashboard share, so that the two cannot disagree.

Every query is built on `growth`, never on `rate`, and needs nothing newer than Prometheus 2.26.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core import catalog, names
from .._core.catalog import Figure

MINIMUM_CALLS = 20
"""Fewer calls than this are neither ranked nor alerted on."""

_UNIT_SUFFIXES = {catalog.SECONDS: "_seconds", catalog.SPEED: "_per_second"}


def translated(name: str) -> str:
    """An OpenTelemetry name as the Collector hands it to Prometheus."""
    return name.replace(".", "_")


def histogram(figure: Figure) -> str:
    return translated(figure.name) + _UNIT_SUFFIXES[figure.unit]


CALLS = translated(names.CALLS_COUNTER) + "_total"
TOKENS = translated(names.TOKENS_COUNTER) + "_total"
TIME = translated(names.TIME_COUNTER) + "_seconds_total"
ACTIVE_CALLS = translated(names.ACTIVE_CALLS)

PROVIDER = translated(names.PROVIDER)
MODEL = translated(names.MODEL)
SESSION = translated(names.SESSION)
OUTCOME = translated(names.OUTCOME)
WITHHELD = translated(names.WITHHELD)

FAILED = f'{OUTCOME}="error"'
PER_MODEL = ("job", PROVIDER, MODEL)
PER_PROCESS = ("instance", *PER_MODEL)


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


def aggregate(operator: str, by: Sequence[str], *terms: str) -> str:
    """Over several terms, any of which may be absent. `a + b` would be empty where either is."""
    if len(terms) > 1:
        terms = tuple(call("label_replace", term, f'"term", "{index}", "", ""') for index, term in enumerate(terms))
    return call(f"{operator} by ({', '.join(by)}) " if by else operator, "\nor ".join(terms))


class Window(NamedTuple):
    """The calls that ended in the last `duration` and satisfy `matchers`, grouped by the labels `by`."""

    duration: str
    matchers: tuple[str, ...] = ()
    by: tuple[str, ...] = ()

    def growth(self, metric: str, *matchers: str) -> str:
        """How much a counter grew.

        `increase` ignores the value that a series is born with. Each process and model has series of its own, so after
        a deploy or a failover that is most of the traffic. Here a series gives the first of these that applies:

        1. If it restarted inside the window, `increase`.
        2. Its last value minus its value as the window opened.
        3. If its process is an old one that was out of sight as the window opened, its last value minus its first.
           The gauge of calls in flight tells, because a process exports it for life, and it has few series to read.
        4. Its last value: it is new, and began at zero.
        """
        series, window = selector(metric, (*self.matchers, *matchers)), self.duration
        first, last = f"min_over_time({series}[{window}])", f"max_over_time({series}[{window}])"
        out_of_sight = (
            f"last_over_time({ACTIVE_CALLS}[1d] offset {window}) "
            f"unless on (job, instance) {ACTIVE_CALLS} offset {window}"
        )
        start = f"{series} offset {window} <= {first}\nor {first} and on (job, instance) ({out_of_sight})"
        restarted = f"increase({series}[{window}]) and resets({series}[{window}]) > 0"
        return aggregate("sum", self.by, f"{restarted}\nor {last} - {call('', start)}\nor {last}")

    def samples(self, figure: Figure) -> str:
        return self.growth(histogram(figure) + "_count")

    def within(self, figure: Figure, edge: str) -> str:
        # A whole edge is "2" or "2.0", by the version of Prometheus and the format that it scraped.
        return self.growth(histogram(figure) + "_bucket", f'le=~"{edge}([.]0)?"')

    def beyond(self, figure: Figure, edge: str) -> str:
        return f"{self.samples(figure)}\n- {self.within(figure, edge)}"

    def quantile(self, figure: Figure, fraction: str) -> str:
        buckets = self._replace(by=(*self.by, "le")).growth(histogram(figure) + "_bucket")
        return call("histogram_quantile", fraction, buckets)

    def trusted_quantile(self, figure: Figure, fraction: str) -> str:
        return f"{self.quantile(figure, fraction)}\nand {self.samples(figure)} >= {MINIMUM_CALLS}"


class Indicator(NamedTuple):
    """An objective is a limit on `missed` divided by `total`."""

    missed: str
    total: str


def first_token(window: Window, edge: str) -> Indicator:
    """A call misses if it failed, if its first token came late, or if it was given up late with none.

    The histograms do not say how a call ended, so adding failures to late calls would count a late failure twice.
    Each term below counts a call once at most and covers two kinds of miss, or all of one. The largest, taken for each
    process and model, is never over the truth nor under half of it.
    """
    each = window._replace(by=PER_PROCESS)
    perceived, unanswered = catalog.PERCEIVED_TIME_TO_FIRST_TOKEN, catalog.UNANSWERED_WAIT
    due_a_token = each.growth(CALLS, f'{OUTCOME}!="cancelled"', f'{WITHHELD}!~"not_streamed|unreadable|no_output"')
    terms = (
        each.growth(CALLS, FAILED),
        f"{due_a_token}\n- {each.within(perceived, edge)}",
        aggregate("sum", each.by, each.beyond(perceived, edge), each.beyond(unanswered, edge)),
    )
    return Indicator(aggregate("sum", window.by, aggregate("max", each.by, *terms)), window.growth(CALLS))


def session_first_token(window: Window, edge: str) -> Indicator:
    """A session has no outcome to tell a quick failure from a user who left, so every one with no token misses."""
    answered, unanswered = catalog.SESSION_TIME_TO_FIRST_TOKEN, window.samples(catalog.SESSION_UNANSWERED_WAIT)
    return Indicator(
        aggregate("sum", window.by, window.beyond(answered, edge), unanswered),
        aggregate("sum", window.by, window.samples(answered), unanswered),
    )


def time_per_token(window: Window, edge: str) -> Indicator:
    """Failures are left to `first_token`, so that each spends one budget."""
    figure = catalog.TIME_PER_OUTPUT_TOKEN
    return Indicator(window.beyond(figure, edge), window.samples(figure))


def errors(window: Window) -> Indicator:
    return Indicator(window.growth(CALLS, FAILED), window.growth(CALLS))
