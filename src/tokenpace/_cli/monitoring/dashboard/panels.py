"""What the dashboard asks, top to bottom. `grafana` turns this into Grafana's JSON.

It reads only the metrics that an app sends by default.
"""

from typing import Literal, NamedTuple

from ...._core import catalog, names
from ...._core.catalog import Figure
from ...analysis.objective import FIGURES, MIN_CALLS
from .. import promql
from ..monitor import Monitor, Threshold
from ..promql import MODEL, PHASE, PROVIDER, Window, translated

SHARE, COUNT = "percentunit", "locale"
_UNITS = {catalog.SECONDS: "s", catalog.SPEED: "suffix:tok/s", catalog.RATIO: "suffix:x"}
_ERROR_TYPE, _OPERATION, _WITHHELD = map(translated, (names.ERROR_TYPE, names.OPERATION, names.WITHHELD))

# Grafana's names for the whole time range, a window that moves along it, and the width of one bar.
_RANGE, _MOVING, _BAR = "$__range", "$__rate_interval", "$__interval"

_TITLES = {
    catalog.STREAM_WAIT: "First token",
    catalog.SESSION_TEXT_WAIT: "First text",
    catalog.TIME_PER_OUTPUT_TOKEN: "Time per token",
    catalog.DURATION: "Duration",
    catalog.SESSION_DURATION: "Session duration",
}
_GIVEN_UP = "Those that the app gave up before the limit with no answer, divided by all that somebody waited for."


class Query(NamedTuple):
    legend: str
    expression: str
    exemplars: bool = False
    unit: str = ""
    """For a table's column."""


class Panel(NamedTuple):
    kind: Literal["stat", "table", "lines", "bars"]
    """`stat` and `table` cover the whole time range; `lines` and `bars` follow it."""
    title: str
    description: str
    unit: str
    queries: list[Query]
    width: int = 8
    colors: tuple[tuple[float | None, str], ...] = ((None, "text"),)
    """For a `stat`: each colour, after the value from which it applies."""
    columns: tuple[str, ...] = ()
    """For a `table`: the labels that name its rows."""


class PanelRow(NamedTuple):
    title: str
    panels: list[Panel]
    collapsed: bool = True
    height: int = 8


class Board(NamedTuple):
    monitor: Monitor

    @property
    def filters(self) -> dict[str, str]:
        """Each label that can be filtered, and its variable. A user's label could have any other variable's name."""
        further = {label: f"by{number}" for number, label in enumerate(self.monitor.by, 1)}
        return {"job": "service", PROVIDER: "provider", MODEL: "model", **further}

    def matcher(self, label: str) -> str:
        return f'{label}=~"${self.filters[label]}"'

    def rows(self) -> list[PanelRow]:
        """The first two fill the first screen. The second is about what the objective judges: calls or sessions."""
        calls, sessions = self._of_calls(), self._of_sessions()
        judged, other = (calls, sessions) if self.monitor.objective.on == "call" else (sessions, calls)
        speeds = (catalog.TIME_TO_FIRST_TOKEN, catalog.GENERATION_TIME, catalog.GENERATION_SPEED)
        return [
            PanelRow("Are users served?", self._served(), collapsed=False, height=6),
            PanelRow("Who is not, and why?", judged, collapsed=False, height=10),
            PanelRow("How fast are the replies?", [self._spread(figure) for figure in speeds], collapsed=False),
            PanelRow("Requests and agents" if other is sessions else "Models", other),
            PanelRow("Errors, retries and missing figures", self._trouble()),
            PanelRow("Long prompts", self._prompts()),
            PanelRow("Whole calls, streamed or not", self._pair(catalog.DURATION, catalog.THROUGHPUT)),
            PanelRow("Voice", self._pair(catalog.TIME_TO_FIRST_AUDIO, catalog.AUDIO_SPEED)),
            PanelRow("Embeddings, reranking, speech and transcription", self._other_operations()),
        ]

    def _window(self, duration: str, *by: str, sessions: bool = False) -> Window:
        """With only the filters that the series of calls, or of sessions, can satisfy."""
        labels = [label for label in self.monitor.split(sessions=sessions) if label in self.filters]
        return Window(self.monitor.native, duration, by, tuple(map(self.matcher, labels)), (self.matcher("job"),))

    def _wait(self, on: str) -> Threshold:
        return self._thresholds()[0]._replace(figure=FIGURES[on]["ttft"])

    def _thresholds(self) -> list[Threshold]:
        """Their limits follow the dashboard's variables."""
        return [each._replace(edge=f"${each.flag}") for each in self.monitor.thresholds]

    def _served(self) -> list[Panel]:
        objective, wait = self.monitor.objective, self._wait(self.monitor.objective.on)
        tiles, lines = [], []
        for each in self._thresholds():
            title = _TITLES[each.figure]
            window = self._window(_RANGE, sessions=each.on_sessions)
            share = Query("share", _ratio(each.met(window), each.judged(window)))
            description = (
                f"{each.figure.formula}. Those that met the limit, divided by those that met or missed it, "
                "as the alerts count them."
            )
            colors = ((None, "red"), (float(objective.percent / 100), "green"))
            tiles.append(Panel("stat", f"{title} within ${each.flag}", description, SHARE, [share], 4, colors))
            window = window._replace(duration=_MOVING)
            lines.append(Query(f"{title} missed", f"1 - {_ratio(each.not_missed(window), each.total(window))}"))

        def given_up(duration: str) -> Query:
            window = self._window(duration, sessions=wait.on_sessions)
            return Query("Given up", _ratio(wait.given_up(window), wait.total(window)))

        # A share that is exactly at its limit passes.
        colors = ((None, "green"), (round(float(objective.given_up / 100) + 1e-9, 12), "red"))
        tiles.insert(1, Panel("stat", "Given up", _GIVEN_UP, SHARE, [given_up(_RANGE)], 4, colors))
        ended = Query("calls", self._window(_RANGE).growth(promql.CALLS))
        tiles.append(Panel("stat", "Calls", "Calls that ended, whatever their outcome.", COUNT, [ended], 3))
        description = "Those that missed each limit, and those given up, divided by all that somebody waited for."
        width = 24 - sum(tile.width for tile in tiles)
        return [*tiles, Panel("lines", "Not served", description, SHARE, [*lines, given_up(_MOVING)], width)]

    def _of_calls(self) -> list[Panel]:
        window = self._window(_RANGE, *self.monitor.split())
        first, each = catalog.TIME_TO_FIRST_TOKEN, catalog.TIME_PER_OUTPUT_TOKEN
        calls = window.growth(promql.CALLS)
        columns = [
            Query("Failed", _ratio(window.growth(promql.CALLS, promql.FAILED), calls), unit=SHARE),
            Query("First token, median", window.trusted_quantile(first, "0.5", MIN_CALLS), unit="s"),
            Query("First token, tail", window.trusted_quantile(first, _chosen(first), MIN_CALLS), unit="s"),
            Query("Decode speed", f"1 / {window.trusted_quantile(each, '0.5', MIN_CALLS)}", unit=_UNITS[catalog.SPEED]),
            Query("Calls", calls, unit=COUNT),
        ]
        notes = f"Failed: also after a token. First token: {first.formula}. Decode speed: the median. "
        moving = self._window(_MOVING)
        phases = _ratio(moving.split(PHASE).growth(promql.TIME), moving.growth(promql.CALLS), shared=True)
        formulas = " ".join(f"{name}: {figure.formula}." for name, figure in catalog.PHASES.items())
        description = (
            "Seconds in each phase divided by calls. first_token leaves out connect, and also holds the wait of a call "
            f"that had no token or was not streamed. {formulas}"
        )
        return [
            self._table("Models", self._wait("call"), window, columns, notes),
            Panel("lines", "Time per call, by phase", description, "s", [Query(_legend(PHASE), phases)]),
        ]

    def _of_sessions(self) -> list[Panel]:
        window = self._window(_RANGE, *self.monitor.split(sessions=True), sessions=True)
        wait, whole = catalog.SESSION_TEXT_WAIT, catalog.SESSION_DURATION
        columns = [
            Query("Wait, median", window.trusted_quantile(wait, "0.5", MIN_CALLS), unit="s"),
            Query("Wait, tail", window.trusted_quantile(wait, _chosen(wait), MIN_CALLS), unit="s"),
            Query("Duration, median", window.trusted_quantile(whole, "0.5", MIN_CALLS), unit="s"),
            Query("Sessions", window.samples(whole), unit=COUNT),
        ]
        moving = self._window(_MOVING, sessions=True)
        sessions = moving.samples(whole)
        phases = [
            Query(_legend(PHASE), _ratio(moving.split(PHASE).growth(promql.SESSION_TIME), sessions, shared=True)),
            Query("blocked", _ratio(moving.growth(promql.SESSION_BLOCKED), sessions)),
        ]
        description = (
            "Seconds in each phase divided by sessions. model: with a provider. retry: in calls that failed or were "
            "given up. other: tools and the app's own work. blocked: a stalled event loop, which overlaps the others."
        )
        return [
            self._table("Sessions", self._wait("session"), window, columns, f"Wait: {wait.formula}. "),
            Panel("lines", "Time per session, by phase", description, "s", phases),
        ]

    def _table(self, rows: str, wait: Threshold, window: Window, columns: list[Query], notes: str) -> Panel:
        shares = [
            Query("Not served", f"1 - {_ratio(wait.served(window), wait.total(window))}", unit=SHARE),
            Query("Given up", _ratio(wait.given_up(window), wait.total(window)), unit=SHARE),
        ]
        description = (
            f"Not served: missed the limit on the first token, or given up. Given up: {_GIVEN_UP} {notes}"
            f"The tail is the chosen percentile. A percentile needs {MIN_CALLS} samples."
        )
        return Panel("table", f"{rows}, worst first", description, "", [*shares, *columns], 16, columns=window.by)

    def _spread(self, figure: Figure) -> Panel:
        percents, tail = ((50, 95, 99), "high") if figure.unit == catalog.SECONDS else ((50, 5, 1), "low")
        window = self._window(_MOVING)
        queries = [Query(f"P{p:02}", window.quantile(figure, f"{p / 100}"), exemplars=p == 50) for p in percents]
        description = f"{figure.formula}. The slow tail is the {tail} percentiles. Dots link to traces."
        return Panel("lines", figure.title, description, _UNITS[figure.unit], queries)

    def _split(self, figure: Figure, what: str, *by: str) -> Panel:
        query = Query(_legend(*by), self._window(_MOVING, *by).quantile(figure, _chosen(figure)))
        # In a title, a variable stands for its text ("P95") unless its value is asked for.
        title = f"{figure.title} by {what} (${{percentile:raw}}% are faster)"
        description = f"{figure.formula}. The chosen share was faster than this line."
        if figure.unit != catalog.SECONDS:
            description += " For a speed that is percentile 100 minus the chosen one."
        return Panel("lines", title, description, _UNITS[figure.unit], [query])

    def _pair(self, *figures: Figure) -> list[Panel]:
        return [self._split(figure, "model", *self.monitor.split())._replace(width=12) for figure in figures]

    def _bars(self, by: tuple[str, ...], counter: str, *matchers: str, prefix: str = "") -> Query:
        return Query(prefix + _legend(*by), self._window(_BAR, *by).growth(counter, *matchers))

    def _trouble(self) -> list[Panel]:
        causes = (MODEL, *self.monitor.by, _ERROR_TYPE)
        errors = [
            self._bars(causes, promql.CALLS, promql.FAILED, prefix="failed: "),
            self._bars(causes, promql.RETRIES, prefix="retried: "),
        ]
        # A call in flight has no service tier or upstream yet.
        known = [self.matcher(label) for label in ("job", PROVIDER, MODEL)]
        in_flight = promql.total((PROVIDER, MODEL), promql.selector(promql.ACTIVE_CALLS, known))
        reasons = " ".join(f"{reason}: {words}." for reason, words in names.WITHHELD_REASONS.items())
        return [
            Panel("bars", "Errors and retries",
                  "Calls in each bar that failed after the SDK's retries, and attempts that were tried again.",
                  COUNT, errors),
            Panel("lines", "Calls in flight",
                  "Calls begun minus calls ended, as each process last reported. Only the service, provider and model "
                  "filter it.", COUNT, [Query(_legend(PROVIDER, MODEL), in_flight)]),
            Panel("bars", "Speeds withheld", f"Calls in each bar that ended well but have no speed. {reasons}",
                  COUNT, [self._bars((_WITHHELD,), promql.CALLS, f'{_WITHHELD}!=""')]),
        ]  # fmt: skip

    def _prompts(self) -> list[Panel]:
        description = "The provider's counts for the calls that ended in each bar. The four kinds do not overlap."
        return [
            self._split(catalog.TIME_TO_FIRST_TOKEN, "prompt size", translated(names.PROMPT_SIZE)),
            self._split(catalog.PREFILL_SPEED, "model and cache", MODEL, translated(names.CACHE)),
            Panel("bars", "Tokens", description, COUNT, [self._bars((translated(names.TOKEN_TYPE),), promql.TOKENS)]),
        ]

    def _other_operations(self) -> list[Panel]:
        figure, window = catalog.OPERATION_DURATION, self._window(_BAR, _OPERATION, _ERROR_TYPE)
        queries = [
            Query(_legend(_OPERATION), window.samples(figure, f'{_ERROR_TYPE}=""')),
            Query(
                f"{_legend(_OPERATION)} failed: {_legend(_ERROR_TYPE)}", window.samples(figure, f'{_ERROR_TYPE}!=""')
            ),
        ]
        ended = Panel("bars", "Operations", "Those that ended in each bar, with failures apart.", COUNT, queries)
        duration = self._split(figure, "model", _OPERATION, *self.monitor.split())
        return [panel._replace(width=12) for panel in (duration, ended)]


def _legend(*labels: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def _ratio(part: str, whole: str, *, shared: bool = False) -> str:
    """Empty where nothing happened. A `shared` whole is one number for all the parts."""
    return f"{part}\n/ {'on () group_left () ' * shared}({whole} > 0)"


def _chosen(figure: Figure) -> str:
    """The chosen percentile counts from the fast end, so that one choice shows the slow tail of every figure."""
    return "$percentile / 100" if figure.unit == catalog.SECONDS else "(100 - $percentile) / 100"
