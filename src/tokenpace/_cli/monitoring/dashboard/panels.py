"""What the dashboard asks, top to bottom. `grafana` turns this into Grafana's JSON."""

from typing import Literal, NamedTuple

from ...._core import catalog, names
from ...._core.catalog import Figure
from .. import promql
from ..alerts.objective import Goal, Objective
from ..promql import MINIMUM_CALLS, MODEL, PROVIDER, WITHHELD, Window, translated

PROMPT_SIZE = translated(names.PROMPT_SIZE)
SHARE, COUNT = "percentunit", "locale"
_UNITS = {catalog.SECONDS: "s", catalog.SPEED: "suffix:tok/s", catalog.RATIO: "suffix:x"}
_ERROR_TYPE, _PHASE, _OPERATION = map(translated, (names.ERROR_TYPE, names.PHASE, names.OPERATION))
_STALL = 2
"""A pause of more seconds than this is a stall."""

# Grafana's names for the whole time range, a window that moves along it, and the width of one bar.
_RANGE, _MOVING, _BAR = "$__range", "$__rate_interval", "$__interval"

_KEPT = {
    "first_token": "Streams that did not fail before their first token, and waited no longer than the limit for it or "
    "for their end, divided by all streams. The wait includes retries.",
    "first_text": "Sessions that did not fail before their first text, and waited no longer than the limit for it or "
    "for their end, divided by all sessions.",
    "time_per_token": "Calls whose time per output token kept to the limit, divided by calls that have one.",
    "duration": "Those that ended within the limit, retries included, divided by all. A call that failed is a miss.",
}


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


class Board(NamedTuple):
    objective: Objective

    @property
    def filters(self) -> dict[str, str]:
        """Each label that can be filtered, and its variable. A user's label could have any other variable's name."""
        further = {label: f"by{number}" for number, label in enumerate(self.objective.by, 1)}
        return {"job": "service", PROVIDER: "provider", MODEL: "model", **further, PROMPT_SIZE: "prompt_size"}

    def matcher(self, label: str) -> str:
        return f'{label}=~"${self.filters[label]}"'

    def rows(self) -> dict[str, list[Panel]]:
        """The first two fill the first screen."""
        return {
            "Are we within the objective?": self._objective(),
            "Who is slow?": [self._ranking()],
            "How long until the first token, and how fast after it?": [
                self._spread(catalog.TIME_TO_FIRST_TOKEN),
                self._spread(catalog.GENERATION_SPEED),
                self._spread(catalog.TIME_PER_OUTPUT_TOKEN),
                self._by_model(catalog.TIME_TO_FIRST_TOKEN),
                self._by_model(catalog.GENERATION_SPEED, translated(names.REASONING)),
                self._by_model(catalog.TIME_TO_FIRST_ANSWER_TOKEN),
            ],
            "What do long prompts cost?": [
                self._split(catalog.TIME_TO_FIRST_TOKEN, "prompt size", PROMPT_SIZE),
                self._split(catalog.PREFILL_SPEED, "model and cache", MODEL, translated(names.CACHE)),
                self._tokens(),
            ],
            "Is it the provider or us?": self._blame(),
            "What goes wrong?": self._trouble(),
            "Whole calls, streamed or not": [
                self._by_model(catalog.DURATION),
                self._by_model(catalog.PROVIDER_DURATION),
                self._by_model(catalog.THROUGHPUT),
            ],
            "Requests and agents": [
                self._by_session(catalog.SESSION_TIME_TO_FIRST_TOKEN)._replace(width=12),
                self._by_session(catalog.SESSION_TIME_TO_FIRST_TEXT)._replace(width=12),
                self._by_session(catalog.SESSION_DURATION),
                self._by_session(catalog.SESSION_MODEL_TIME),
                self._by_session(catalog.SESSION_OTHER_TIME),
            ],
            "Embeddings, reranking, speech and transcription": self._other_operations(),
            "Voice": self._voice(),
        }

    def _window(self, duration: str, *by: str, of: Figure | None = None) -> Window:
        """With only the filters that the series of a figure, or else of a call's counters, can satisfy."""
        labels = [PROVIDER, MODEL, *self.objective.by]
        if of and promql.of_sessions(of):
            labels = [label for label in labels if label not in promql.CALLS_ONLY]
        if of and names.PROMPT_SIZE in of.dimensions:
            labels.append(PROMPT_SIZE)
        return Window(duration, by, tuple(map(self.matcher, labels)), (self.matcher("job"),))

    def _objective(self) -> list[Panel]:
        goals = self.objective.goals
        tiles = [
            Panel("stat", f"{_title(goal)} within ${goal.flag}", _KEPT[goal.key], SHARE,
                  [Query("share", self._kept(goal, _RANGE))], 4)
            for goal in goals
        ]  # fmt: skip
        ended = Query("calls", self._window(_RANGE).growth(promql.CALLS))
        tiles.append(Panel("stat", "Calls", "Calls that ended, whatever their outcome.", COUNT, [ended], 4))
        lines = []
        for goal in goals:
            known = self.objective.split(sessions=promql.of_sessions(goal.figure))
            by = [label for label in self.objective.by if label in known]
            lines.append(Query(f"{_title(goal)} {_legend(*by)}".strip(), self._kept(goal, _MOVING, *by)))
        description = " ".join(f"{_title(goal)}: {_KEPT[goal.key]}" for goal in goals)
        return [*tiles, Panel("lines", "Within the limits", description, SHARE, lines, 24 - 4 * len(tiles))]

    def _kept(self, goal: Goal, duration: str, *by: str) -> str:
        window = self._window(duration, *by, of=goal.figure)
        return _ratio(window.within(goal.figure, f"${goal.flag}"), window.samples(goal.figure))

    def _ranking(self) -> Panel:
        first, each, speed = catalog.TIME_TO_FIRST_TOKEN, catalog.TIME_PER_OUTPUT_TOKEN, catalog.GENERATION_SPEED
        by = self.objective.split()

        def at(figure: Figure, fraction: str) -> str:
            return self._window(_RANGE, *by, of=figure).trusted_quantile(figure, fraction)

        queries = [
            Query("Decode speed, median", f"1 / {at(each, '0.5')}", unit=_UNITS[speed.unit]),
            Query("Decode speed, chosen tail", f"1 / {at(each, _chosen(each))}", unit=_UNITS[speed.unit]),
            Query("Generation speed, median", at(speed, "0.5"), unit=_UNITS[speed.unit]),
            Query("First token, median", at(first, "0.5"), unit=_UNITS[first.unit]),
            Query("First token, chosen tail", at(first, _chosen(first)), unit=_UNITS[first.unit]),
            Query("Calls", f"{self._window(_RANGE, *by).growth(promql.CALLS)} >= {MINIMUM_CALLS}", unit=COUNT),
        ]
        description = (
            f"Each cell rests on {MINIMUM_CALLS} calls or more. Decode speed: {catalog.DECODE_SPEED.formula}. "
            "It ranks the rows, as hidden reasoning does not raise it. "
            f"Generation speed: {speed.formula}. First token: {first.formula}."
        )
        return Panel("table", "Models, slowest first", description, "", queries, 24)

    def _spread(self, figure: Figure) -> Panel:
        percents, tail = ((50, 95, 99), "high") if figure.unit == catalog.SECONDS else ((50, 5, 1), "low")
        window = self._window(_MOVING, of=figure)
        queries = [Query(f"P{p:02}", window.quantile(figure, f"{p / 100}"), exemplars=p == 50) for p in percents]
        description = f"{figure.formula}. The slow tail is the {tail} percentiles. Dots link to traces."
        return Panel("lines", figure.title, description, _UNITS[figure.unit], queries)

    def _split(self, figure: Figure, what: str, *by: str) -> Panel:
        query = Query(_legend(*by), self._window(_MOVING, *by, of=figure).quantile(figure, _chosen(figure)))
        # In a title, a variable stands for its text ("P95") unless its value is asked for.
        title = f"{figure.title} by {what} (${{percentile:raw}}% are faster)"
        description = f"{figure.formula}. The chosen share was faster than this line."
        if figure.unit != catalog.SECONDS:
            description += " For a speed that is percentile 100 minus the chosen one."
        return Panel("lines", title, description, _UNITS[figure.unit], [query])

    def _by_model(self, figure: Figure, *further: str) -> Panel:
        return self._split(figure, "model", *self.objective.split(), *further)

    def _by_session(self, figure: Figure) -> Panel:
        return self._split(figure, "session", *self.objective.split(sessions=True))

    def _bars(self, title: str, description: str, by: tuple[str, ...], counter: str, *matchers: str) -> Panel:
        query = Query(_legend(*by), self._window(_BAR, *by).growth(counter, *matchers))
        return Panel("bars", title, description, COUNT, [query])

    def _tokens(self) -> Panel:
        description = "The provider's counts for the calls that ended in each bar. The four kinds do not overlap."
        return self._bars("Tokens", description, (translated(names.TOKEN_TYPE),), promql.TOKENS)

    def _phase(self, phase: str) -> Panel:
        figure, window = catalog.PHASES[phase], self._window(_MOVING, *self.objective.split())
        mean = _ratio(window.growth(promql.TIME, f'{_PHASE}="{phase}"'), window.growth(promql.CALLS))
        description = f"{figure.formula}. Its sum, divided by all calls."
        return Panel("lines", f"{figure.title} per call", description, "s", [Query(_legend(*window.by), mean)])

    def _blame(self) -> list[Panel]:
        window = self._window(_MOVING)
        phases = _ratio(window._replace(by=(_PHASE,)).growth(promql.TIME), window.growth(promql.CALLS), shared=True)
        formulas = " ".join(f"{name}: {figure.formula}." for name, figure in catalog.PHASES.items())
        finished = window.growth(promql.CALLS, f'{promql.OUTCOME}="ok"')
        untimed = {
            reason: window.growth(promql.CALLS, f'{WITHHELD}="{reason}"')
            for reason in ("busy_process", "slow_consumer")
        }
        return [
            Panel("bars", "Time per call, by phase",
                  "Seconds in each phase divided by calls. first_token, here without connect, and generation are the "
                  f"provider's. {formulas}", "s", [Query(_legend(_PHASE), phases)], 12),
            self._spread(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN)._replace(width=12),
            self._phase("connect"),
            self._phase("retry"),
            Panel("lines", "Calls that the app was too busy to time",
                  "Calls withheld for each reason, divided by calls that ended well. A blocked event loop, a held GIL "
                  "or a slow reader delays users too.", SHARE,
                  [Query(reason, _ratio(f"({calls} or vector(0))", finished)) for reason, calls in untimed.items()]),
        ]  # fmt: skip

    def _trouble(self) -> list[Panel]:
        pause, window = catalog.LONGEST_PAUSE, self._window(_MOVING)
        stalled = f"1 - {_ratio(window.within(pause, str(_STALL)), window.samples(pause))}"
        # A call in flight has no service tier or upstream yet.
        known = [self.matcher(label) for label in ("job", PROVIDER, MODEL)]
        in_flight = promql.total((PROVIDER, MODEL), promql.selector(promql.ACTIVE_CALLS, known))
        reasons = " ".join(f"{reason}: {words}." for reason, words in names.WITHHELD_REASONS.items())
        causes = (MODEL, *self.objective.by, _ERROR_TYPE)
        return [
            self._bars("Calls by outcome", "Calls that ended in each bar.", (promql.OUTCOME,), promql.CALLS),
            self._bars("Errors", "Calls that failed in each bar, after the SDK's retries.",
                       causes, promql.CALLS, promql.FAILED),
            self._bars("Retries by cause", "Attempts in each bar that failed and were tried again.",
                       causes, promql.RETRIES),
            Panel("lines", f"Streams that stalled for over {_STALL} s",
                  f"Streams whose longest pause is over {_STALL} s, divided by those that have one. {pause.formula}.",
                  SHARE, [Query("stalled", stalled)]),
            self._spread(pause),
            self._spread(catalog.UNANSWERED_WAIT),
            Panel("lines", "Calls in flight",
                  "Calls begun minus calls ended, as each process last reported. Only the service, provider and model "
                  "filter it.", COUNT, [Query(_legend(PROVIDER, MODEL), in_flight)], 12),
            self._bars("Rates withheld", f"Calls in each bar that ended well but have no speed. {reasons}",
                       (WITHHELD,), promql.CALLS, f'{WITHHELD}!=""')._replace(width=12),
        ]  # fmt: skip

    def _other_operations(self) -> list[Panel]:
        figure = catalog.OPERATION_DURATION
        count, window = promql.histogram(figure) + "_count", self._window(_BAR, _OPERATION, _ERROR_TYPE)
        queries = [
            Query(_legend(_OPERATION), window.growth(count, f'{_ERROR_TYPE}=""')),
            Query(f"{_legend(_OPERATION)} failed: {_legend(_ERROR_TYPE)}", window.growth(count, f'{_ERROR_TYPE}!=""')),
        ]
        ended = Panel("bars", "Operations", "Those that ended in each bar, with failures apart.", COUNT, queries)
        duration = self._split(figure, "model", _OPERATION, *self.objective.split())
        return [panel._replace(width=12) for panel in (duration, ended)]

    def _voice(self) -> list[Panel]:
        first, speed = self._by_model(catalog.TIME_TO_FIRST_AUDIO), self._by_model(catalog.AUDIO_SPEED)
        speed = speed._replace(description=f"{speed.description} Under 1, the listener runs out of audio.")
        return [panel._replace(width=12) for panel in (first, speed)]


def _title(goal: Goal) -> str:
    words = goal.key.replace("_", " ")
    return (f"session {words}" if promql.of_sessions(goal.figure) else words).capitalize()


def _legend(*labels: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def _ratio(part: str, whole: str, *, shared: bool = False) -> str:
    """Empty where nothing happened. A `shared` whole is one number for all the parts."""
    return f"{part}\n/ {'on () group_left () ' * shared}({whole} > 0)"


def _chosen(figure: Figure) -> str:
    """The chosen percentile counts from the fast end, so that one choice shows the slow tail of every figure."""
    return "$percentile / 100" if figure.unit == catalog.SECONDS else "(100 - $percentile) / 100"
