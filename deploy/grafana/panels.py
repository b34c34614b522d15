"""What the dashboard asks, top to bottom. generate.py turns this into Grafana's JSON."""

from typing import NamedTuple

from tokenpace._cli import promql
from tokenpace._cli.promql import MINIMUM_CALLS, MODEL, PROVIDER, SESSION, WITHHELD, Window
from tokenpace._core import catalog, names
from tokenpace._core.catalog import Figure

PROMPT_SIZE = promql.translated(names.PROMPT_SIZE)
FILTERS = {"service": "job", "provider": PROVIDER, "model": MODEL, "prompt_size": PROMPT_SIZE}
"""Each variable, and the label that it filters."""
UNITS = {catalog.SECONDS: "s", catalog.SPEED: "suffix: tok/s"}
SHARE, COUNT = "percentunit", "short"
PAUSE = 2

SERVICE, *_OF_MODELS, SIZE = (f'{label}=~"${variable}"' for variable, label in FILTERS.items())
RANGE = Window("$__range", (SERVICE, *_OF_MODELS))
MOVING = RANGE._replace(duration="$__rate_interval")
BAR = RANGE._replace(duration="$__interval")
BY_MODEL = (PROVIDER, MODEL)


class Query(NamedTuple):
    legend: str
    expression: str
    exemplars: bool = False
    unit: str = ""
    """For a table's column."""


class Panel(NamedTuple):
    kind: str
    """`stat` and `table` cover the whole time range; `lines` and `bars` follow it."""
    title: str
    description: str
    unit: str
    queries: list[Query]
    width: int = 8


def legend(*labels: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def ratio(part: str, whole: str) -> str:
    """Zero where the part has no series yet, and empty where nothing happened at all."""
    return f"({part} or vector(0))\n/ ({whole} > 0)"


def scope(window: Window, figure: Figure, *by: str) -> Window:
    """Only the filters that the figure's series can satisfy."""
    if figure.key.startswith("session."):
        return window._replace(matchers=(SERVICE,), by=by)
    sized = names.PROMPT_SIZE in figure.dimensions
    return window._replace(matchers=(*window.matchers, SIZE) if sized else window.matchers, by=by)


def spread(figure: Figure) -> Panel:
    speed = figure.unit == catalog.SPEED
    window = scope(MOVING, figure)
    queries = [
        Query(f"P{percent:02}", window.quantile(figure, f"{percent / 100}"), exemplars=percent == 50)
        for percent in ((50, 5, 1) if speed else (50, 95, 99))
    ]
    tail = "The slow tail is the low percentiles." if speed else "The slow tail is the high percentiles."
    return Panel("lines", figure.title, f"{figure.formula}. {tail} Dots link to traces.", UNITS[figure.unit], queries)


def chosen(figure: Figure) -> str:
    """The chosen percentile counts from the fast end, so that one choice shows the slow tail of every figure."""
    return "(100 - $percentile) / 100" if figure.unit == catalog.SPEED else "$percentile / 100"


def split(figure: Figure, what: str, *by: str) -> Panel:
    by = tuple(map(promql.translated, by))
    query = Query(legend(*by), scope(MOVING, figure, *by).quantile(figure, chosen(figure)))
    title = f"{figure.title} by {what} (${{percentile}}% are faster)"
    mirror = " For a speed that is percentile 100 minus the chosen one." if figure.unit == catalog.SPEED else ""
    description = f"{figure.formula}. The chosen share was faster than this line.{mirror}"
    return Panel("lines", title, description, UNITS[figure.unit], [query])


def objective() -> list[Panel]:
    def kept(indicator: promql.Indicator) -> str:
        return f"1 - {ratio(*indicator)}"

    first = (
        "One minus the share of calls that failed, showed their first token after the limit, or were given up after "
        f"it with none. Perceived time to first token: {catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.formula}."
    )
    each = (
        "Calls whose time per output token kept to the limit, divided by calls that have one. "
        f"{catalog.TIME_PER_OUTPUT_TOKEN.formula}. Decode speed: {catalog.DECODE_SPEED.formula}."
    )
    return [
        Panel("stat", "First token within ${ttft}s", first, SHARE,
              [Query("calls", kept(promql.first_token(RANGE, "${ttft}")))], 4),
        Panel("stat", "Time per token within ${tpot}s", each, SHARE,
              [Query("calls", kept(promql.time_per_token(RANGE, "${tpot}")))], 4),
        Panel("stat", "Calls", "Calls that ended in the time range, whatever their outcome.", COUNT,
              [Query("calls", RANGE.growth(promql.CALLS))], 4),
        Panel("lines", "Within the limits", f"First token: {first} Time per token: {each}", SHARE,
              [Query("first token", kept(promql.first_token(MOVING, "${ttft}"))),
               Query("time per token", kept(promql.time_per_token(MOVING, "${tpot}")))], 12),
    ]  # fmt: skip


def ranking() -> Panel:
    first, each, speed = catalog.TIME_TO_FIRST_TOKEN, catalog.TIME_PER_OUTPUT_TOKEN, catalog.GENERATION_SPEED

    def at(figure: Figure, fraction: str) -> str:
        return scope(RANGE, figure, *BY_MODEL).trusted_quantile(figure, fraction)

    queries = [
        Query("Decode speed, median", f"1 / {at(each, '0.5')}", unit=UNITS[speed.unit]),
        Query("Decode speed, chosen tail", f"1 / {at(each, chosen(each))}", unit=UNITS[speed.unit]),
        Query("Generation speed, median", at(speed, "0.5"), unit=UNITS[speed.unit]),
        Query("First token, median", at(first, "0.5"), unit=UNITS[first.unit]),
        Query("First token, chosen tail", at(first, chosen(first)), unit=UNITS[first.unit]),
        Query("Calls", f"{RANGE._replace(by=BY_MODEL).growth(promql.CALLS)} >= {MINIMUM_CALLS}", unit=COUNT),
    ]
    description = (
        f"Each cell rests on {MINIMUM_CALLS} calls or more. Decode speed: {catalog.DECODE_SPEED.formula}. It ranks the "
        f"rows, as hidden reasoning does not raise it. Generation speed: {speed.formula}. First token: {first.formula}."
    )
    return Panel("table", "Models, fastest first", description, "", queries, 24)


def per_call(phases: str, *by: str) -> str:
    time = MOVING._replace(by=by).growth(promql.TIME, f'{promql.translated(names.PHASE)}=~"{phases}"')
    return f"{time}\n/ on () group_left () ({MOVING.growth(promql.CALLS)} > 0)"


def blame() -> list[Panel]:
    phase = promql.translated(names.PHASE)
    formulas = " ".join(f"{name}: {figure.formula}." for name, figure in catalog.PHASES.items())
    finished = MOVING.growth(promql.CALLS, f'{promql.OUTCOME}="ok"')
    shares = [
        Query(reason, ratio(MOVING.growth(promql.CALLS, f'{WITHHELD}="{reason}"'), finished))
        for reason in ("busy_process", "slow_consumer")
    ]
    return [
        Panel("bars", "Time per call, by phase",
              f"Seconds in each phase divided by calls. first_token and generation are the provider's. {formulas}",
              "s", [Query(legend(phase), per_call(".+", phase))]),
        spread(catalog.PERCEIVED_TIME_TO_FIRST_TOKEN),
        Panel("lines", "Calls that the app was too busy to time",
              "Calls withheld for each reason, divided by calls that ended well. A blocked event loop, a held GIL or a "
              "slow reader delays users too.", SHARE, shares),
    ]  # fmt: skip


def trouble() -> list[Panel]:
    pause, error = catalog.LONGEST_PAUSE, promql.translated(names.ERROR_TYPE)
    in_flight = promql.aggregate("sum", BY_MODEL, promql.selector(promql.ACTIVE_CALLS, RANGE.matchers))
    reasons = " ".join(f"{reason}: {words}." for reason, words in names.WITHHELD_REASONS.items())
    return [
        Panel("lines", f"Streams that stalled for over {PAUSE} s",
              f"Streams whose longest pause is over {PAUSE} s, divided by those that have one. {pause.formula}.", SHARE,
              [Query("stalled", ratio(f"({MOVING.beyond(pause, str(PAUSE))})", MOVING.samples(pause)))]),
        spread(pause),
        spread(catalog.UNANSWERED_WAIT),
        Panel("bars", "Calls by outcome", "Calls that ended in each bar.", COUNT,
              [Query(legend(promql.OUTCOME), BAR._replace(by=(promql.OUTCOME,)).growth(promql.CALLS))]),
        Panel("bars", "Errors", "Calls that failed in each bar, after the SDK's retries.", COUNT,
              [Query(legend(MODEL, error), BAR._replace(by=(MODEL, error)).growth(promql.CALLS, promql.FAILED))]),
        Panel("lines", "Retry time per call", f"{catalog.RETRY_TIME.formula}. Its sum, divided by all calls.", "s",
              [Query("retry", per_call("retry"))]),
        Panel("lines", "Calls in flight", "Calls begun minus calls ended, as each process last reported.", COUNT,
              [Query(legend(*BY_MODEL), in_flight)], 12),
        Panel("bars", "Rates withheld", f"Calls in each bar that ended well but have no speed. {reasons}", COUNT,
              [Query(legend(WITHHELD), BAR._replace(by=(WITHHELD,)).growth(promql.CALLS, f'{WITHHELD}!=""'))], 12),
    ]  # fmt: skip


def tokens() -> Panel:
    kind = promql.translated(names.TOKEN_TYPE)
    description = "The provider's counts for the calls that ended in each bar. The four kinds do not overlap."
    return Panel(
        "bars", "Tokens", description, COUNT, [Query(legend(kind), BAR._replace(by=(kind,)).growth(promql.TOKENS))]
    )


ROWS = {
    "Are we within the objective?": objective(),
    "How long until the first token, and how fast after it?": [
        spread(catalog.TIME_TO_FIRST_TOKEN),
        spread(catalog.GENERATION_SPEED),
        spread(catalog.TIME_PER_OUTPUT_TOKEN),
        split(catalog.TIME_TO_FIRST_TOKEN, "model", *BY_MODEL),
        split(catalog.GENERATION_SPEED, "model", *BY_MODEL, names.REASONING),
        split(catalog.TIME_TO_FIRST_ANSWER_TOKEN, "model", *BY_MODEL),
    ],
    "Which model and provider is fastest?": [ranking()],
    "What do long prompts cost?": [
        split(catalog.TIME_TO_FIRST_TOKEN, "prompt size", names.PROMPT_SIZE),
        split(catalog.PREFILL_SPEED, "model and cache", MODEL, names.CACHE),
        tokens(),
    ],
    "Is it the provider or us?": blame(),
    "What goes wrong?": trouble(),
    "Whole calls, streamed or not, and sessions": [
        split(catalog.PROVIDER_DURATION, "model", *BY_MODEL),
        split(catalog.THROUGHPUT, "model", *BY_MODEL),
        split(catalog.SESSION_TIME_TO_FIRST_TOKEN, "session", SESSION),
        split(catalog.SESSION_DURATION, "session", SESSION),
        split(catalog.SESSION_MODEL_TIME, "session", SESSION),
        split(catalog.SESSION_OTHER_TIME, "session", SESSION),
    ],
}
