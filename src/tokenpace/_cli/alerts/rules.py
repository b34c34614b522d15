"""The Prometheus rules for an objective, as plain data. docs/alerts.md explains each and holds its runbook."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..._core import catalog
from .. import promql
from ..limits import format_duration
from ..promql import MINIMUM_CALLS, Indicator, Window

Rule = dict[str, Any]


class Burn(NamedTuple):
    """Fires while both windows spend the budget `factor` times too fast. The short one lets it resolve soon."""

    long: str
    short: str
    factor: float
    ceiling: float
    """The share of misses that is always enough: for an objective of 90%, 14.4 times the budget is over 100%."""
    hold: str
    severity: str


# 2% of a 30-day budget in an hour, and 5% in six hours.
BURNS = (Burn("1h", "5m", 14.4, 0.75, "2m", "critical"), Burn("6h", "30m", 6, 0.6, "15m", "warning"))
MINIMUM_MISSES = 3
"""With a strict objective, one unlucky call in twenty would otherwise page."""
ERROR_SHARE = 0.05

_MODEL = f"{{{{ $labels.{promql.MODEL} }}}} at {{{{ $labels.{promql.PROVIDER} }}}} in {{{{ $labels.job }}}}"
_SESSION = f"{{{{ $labels.{promql.SESSION} }}}} in {{{{ $labels.job }}}}"
_SHARE = "{{ $value | humanizePercentage }}"

_LATE_FIRST_TOKEN = (
    "If the provider's time to first token is up and time per token is flat: queueing, or longer prompts. "
    "If only the perceived time is up: retries, or the app itself. Failures count too, so look at the errors."
)
_SLOW_TOKENS = "The provider decodes slowly, most likely in a crowded batch. A slow reader cannot cause this."


class Objective(NamedTuple):
    ttft: float
    tpot: float
    percent: float
    on_sessions: bool
    models: tuple[str, ...]
    """Empty for all."""
    runbook: str

    @property
    def label(self) -> str:
        """Keeps apart the series and alerts of several objectives in one Prometheus."""
        subject = "sessions" if self.on_sessions else "calls"
        return f"{self.percent:.10g}% of {subject}, {format_duration(self.ttft)}, {format_duration(self.tpot)}"

    @property
    def matchers(self) -> tuple[str, ...]:
        return (promql.one_of(promql.MODEL, self.models),) if self.models else ()

    def record(self, name: str, expression: str) -> Rule:
        return {"record": name, "expr": expression, "labels": {"objective": self.label}}

    def recorded(self, name: str, matchers: tuple[str, ...]) -> str:
        return promql.selector(name, (f'objective="{self.label}"', *matchers))

    def alert(self, name: str, expression: str, hold: str, severity: str, summary: str, meaning: str) -> Rule:
        name = f"Tokenpace{name}"
        link = f"{self.runbook}#{name.lower()}"
        return {
            "alert": name,
            "expr": expression,
            "for": hold,
            "labels": {"severity": severity, "objective": self.label},
            "annotations": {"summary": summary, "description": meaning, "runbook_url": link},
        }


def groups(objective: Objective) -> list[dict[str, Any]]:
    parts = {
        "first-token": _first_token(objective),
        "time-per-token": _time_per_token(objective),
        "health": _health(objective),
    }
    return [{"name": f"tokenpace-{name}", "rules": list(rules)} for name, rules in parts.items()]


def _first_token(objective: Objective) -> Iterator[Rule]:
    edge, limit = f"{objective.ttft:g}", format_duration(objective.ttft)
    if objective.on_sessions:
        # A session may span models, so its series have none to filter by.
        scope, indicator = Window("", by=("job", promql.SESSION)), promql.session_first_token
        summary = f"{_SHARE} of sessions {_SESSION} had no token within {limit}"
    else:
        scope, indicator = Window("", objective.matchers, promql.PER_MODEL), promql.first_token
        summary = f"{_SHARE} of calls to {_MODEL} failed or had no token within {limit}"
    yield from _burn(objective, "first_token", scope, lambda w: indicator(w, edge), summary, _LATE_FIRST_TOKEN)


def _time_per_token(objective: Objective) -> Iterator[Rule]:
    edge, scope = f"{objective.tpot:g}", Window("", objective.matchers, promql.PER_MODEL)
    summary = f"{_SHARE} of calls to {_MODEL} took over {format_duration(objective.tpot)} per token"
    yield from _burn(
        objective, "time_per_token", scope, lambda w: promql.time_per_token(w, edge), summary, _SLOW_TOKENS
    )


def _burn(
    objective: Objective, key: str, scope: Window, indicator: Callable[[Window], Indicator], summary: str, meaning: str
) -> Iterator[Rule]:
    recorded = {}
    for duration in (duration for burn in BURNS for duration in (burn.short, burn.long)):
        series = [f"tokenpace:{key}_{part}:increase{duration}" for part in Indicator._fields]
        yield from map(objective.record, series, indicator(scope._replace(duration=duration)))
        recorded[duration] = Indicator(*(objective.recorded(name, scope.matchers) for name in series))
    for burn in BURNS:
        share = min(burn.factor * (100 - objective.percent) / 100, burn.ceiling)
        long, short = recorded[burn.long], recorded[burn.short]
        expression = (
            f"{long.missed} / {long.total} > {share:g}\n"
            f"and {short.missed} / {short.total} > {share:g}\n"
            f"and {long.total} >= {MINIMUM_CALLS}\n"
            f"and {long.missed} >= {MINIMUM_MISSES}"
        )
        name = _camel(key) + "BudgetBurn"
        yield objective.alert(name, expression, burn.hold, burn.severity, f"{summary} in the last {burn.long}", meaning)


def _health(objective: Objective) -> Iterator[Rule]:
    failed, total = promql.errors(Window("10m", objective.matchers, promql.PER_MODEL))
    yield objective.alert(
        "ErrorRate",
        f"({failed} >= {MINIMUM_MISSES})\n/ ({total} >= {MINIMUM_CALLS})\n> {ERROR_SHARE}",
        "5m",
        "warning",
        f"{_SHARE} of calls to {_MODEL} failed in the last 10m",
        "The SDK's retries did not help. 429 is a quota, 5xx or a broken stream is the provider, "
        "and another 4xx is the app's request or key.",
    )

    longer_prompts = "If time per token is flat: queueing, or longer prompts. If it is up too: an overloaded provider."
    yield from _slower(objective, "first_token", catalog.TIME_TO_FIRST_TOKEN, 2, longer_prompts)
    yield from _slower(objective, "time_per_token", catalog.TIME_PER_OUTPUT_TOKEN, 1.5, _SLOW_TOKENS)

    # By process, so that healthy workers do not hide a stuck one. The hold outlasts the five minutes for which
    # the Collector repeats the last values of a process that was killed.
    active = promql.aggregate("sum", promql.PER_PROCESS, promql.selector(promql.ACTIVE_CALLS, objective.matchers))
    ended = Window("2m", objective.matchers, promql.PER_PROCESS).growth(promql.CALLS)
    yield objective.alert(
        "CallsStuck",
        f"{active} > 0\nunless {ended} > 0",
        "10m",
        "warning",
        f"{{{{ $value }}}} calls to {_MODEL} are in flight, and none has ended for 10m",
        "Streams hang with no read timeout, or the app holds them without reading or closing them. "
        "No latency figure shows a call until it ends.",
    )


def _slower(objective: Objective, key: str, figure: catalog.Figure, factor: float, meaning: str) -> Iterator[Rule]:
    """The usual value is a median of recorded medians, which spares reading a day of every bucket each time."""
    name = f"tokenpace:{key}:median15m"
    yield objective.record(name, Window("15m", objective.matchers, promql.PER_MODEL).trusted_quantile(figure, "0.5"))
    now = objective.recorded(name, objective.matchers)
    day = f"{now}[1d:5m] offset 30m"
    yield objective.alert(
        _camel(key) + "SlowerThanUsual",
        # 24 steps of five minutes: two hours of history at least.
        f"{now} / quantile_over_time(0.5, {day}) > {factor}\nand count_over_time({day}) >= 24",
        "15m",
        "warning",
        f'The median {figure.title.lower()} of {_MODEL} is {{{{ $value | printf "%.1f" }}}} times that of its last day',
        meaning,
    )


def _camel(key: str) -> str:
    return key.title().replace("_", "")
