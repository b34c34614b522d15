"""The Prometheus rules for an objective, as plain data. Each alert has a section in stack/files/runbook.md."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...._core import catalog
from ...analysis.limits import format_duration
from .. import promql
from ..promql import MINIMUM_CALLS, Window
from .objective import Goal, Objective, short_name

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

_SHARE = "{{ $value | humanizePercentage }}"

# For each goal: what a miss is, and what to do about many.
_MISSES = {
    "first_token": (
        "waited over {limit} for a first token, or failed before one",
        "Check errors and retries first, and raise the quota or fail over. If the provider's time to first token is "
        "up, it queues or prompts have grown: move traffic, or undo the last change to prompts. If not, the app is "
        "busy: add workers or connections.",
    ),
    "first_text": (
        "waited over {limit} for their first text, or failed before any",
        "If first tokens are late too, move traffic to another provider or region. If not, the wait is reasoning, "
        "tools or retrieval: open a slow trace and shorten its longest step.",
    ),
    "time_per_token": (
        "took over {limit} per token",
        "The provider decodes slowly, most likely in a crowded batch. A slow reader cannot cause this. On your own "
        "server, cap the batch size or add replicas. On a hosted one, move traffic.",
    ),
    "duration": (
        "missed the limit of {limit} on duration",
        "Check errors and retries first, and raise the quota or fail over. If output tokens are up, cap the reply or "
        "its reasoning. If throughput is down, move traffic. Otherwise open a slow trace and shorten its longest step.",
    ),
}


class Rules(NamedTuple):
    objective: Objective
    models: tuple[str, ...]
    """Empty for all."""
    runbook: str | None

    def groups(self) -> list[dict[str, Any]]:
        parts = {goal.key.replace("_", "-"): self._burn(goal) for goal in self.objective.goals}
        parts["health"] = self._health()
        return [{"name": f"tokenpace-{name}", "rules": list(rules)} for name, rules in parts.items()]

    def _burn(self, goal: Goal) -> Iterator[Rule]:
        sessions = promql.of_sessions(goal.figure)

        def name(part: str, duration: str) -> str:
            return f"tokenpace:{goal.key}_{part}:increase{duration}"

        def recorded(part: str, duration: str) -> str:
            return self._recorded(name(part, duration), sessions=sessions)

        for duration in (duration for burn in BURNS for duration in (burn.short, burn.long)):
            window = self._window(duration, sessions=sessions)
            kept = window.within(goal.figure, f"{goal.limit:g}")
            yield self._record(name("total", duration), window.samples(goal.figure))
            yield self._record(
                name("missed", duration), f"{recorded('total', duration)}\n- ignoring (objective) {kept}"
            )

        miss, advice = _MISSES[goal.key]
        summary = f"{_SHARE} of {self._subject(sessions=sessions)} {miss.format(limit=format_duration(goal.limit))}"
        for burn in BURNS:
            share = min(burn.factor * (100 - self.objective.percent) / 100, burn.ceiling)
            conditions = [
                *(f"{recorded('missed', w)} / {recorded('total', w)} > {share:g}" for w in (burn.long, burn.short)),
                f"{recorded('total', burn.long)} >= {MINIMUM_CALLS}",
                f"{recorded('missed', burn.long)} >= {MINIMUM_MISSES}",
            ]
            yield self._alert(
                _camel(goal.key) + "BudgetBurn",
                "\nand ".join(conditions),
                burn.hold,
                f"In the last {burn.long}, {summary}",
                advice,
                burn.severity,
            )

    def _health(self) -> Iterator[Rule]:
        window = self._window("10m")
        failed, ended = window.growth(promql.CALLS, promql.FAILED), window.growth(promql.CALLS)
        yield self._alert(
            "ErrorRate",
            f"({failed} >= {MINIMUM_MISSES})\n/ ({ended} >= {MINIMUM_CALLS})\n> {ERROR_SHARE}",
            "5m",
            f"In the last 10m, {_SHARE} of {self._subject()} failed",
            f"The SDK's retries did not help. Split {promql.CALLS} by error_type. For 429, raise the quota or shed "
            "load. For 5xx or a broken stream, fail over. For another 4xx, check the last deploy's key and requests.",
        )
        yield from self._slower(
            "first_token",
            catalog.TIME_TO_FIRST_TOKEN,
            2,
            "If input tokens are up or cached ones down, undo the last change to prompts. "
            "Otherwise the provider queues: move traffic or lower concurrency.",
        )
        yield from self._slower("time_per_token", catalog.TIME_PER_OUTPUT_TOKEN, 1.5, _MISSES["time_per_token"][1])
        yield self._stuck()

    def _slower(self, key: str, figure: catalog.Figure, factor: float, advice: str) -> Iterator[Rule]:
        """The usual value is a median of recorded medians, which spares reading a day of every bucket each time."""
        name = f"tokenpace:{key}:median15m"
        yield self._record(name, self._window("15m").trusted_quantile(figure, "0.5"))
        now = self._recorded(name)
        day = f"{now}[1d:5m] offset 30m"
        yield self._alert(
            _camel(key) + "SlowerThanUsual",
            # 24 steps of five minutes: two hours of history at least.
            f"{now} / quantile_over_time(0.5, {day}) > {factor}\nand count_over_time({day}) >= 24",
            "15m",
            f'The median {figure.title.lower()} of {self._subject()} is {{{{ $value | printf "%.1f" }}}} times '
            "that of the last day",
            advice,
        )

    def _stuck(self) -> Rule:
        """By process, so that healthy workers do not hide a stuck one.

        Never by further labels: a call in flight may not have them yet, and would seem never to end.
        """
        window = self._window("2m")._replace(by=("job", "instance", promql.PROVIDER, promql.MODEL))
        active = promql.total(window.by, promql.selector(promql.ACTIVE_CALLS, window.scope))
        return self._alert(
            "CallsStuck",
            f"{active} > 0\nunless {window.growth(promql.CALLS)} > 0",
            # Outlasts the five minutes for which the Collector repeats the last values of a process that was killed.
            "10m",
            f"{{{{ $value }}}} calls to {_value(promql.MODEL)} in {_value('job')} are in flight "
            f"on {_value('instance')}, and none has ended for 10m",
            "No latency figure shows a call until it ends. Restart the process, set a read timeout on the client, "
            "and check that the app reads or closes every stream.",
        )

    def _matchers(self, *, sessions: bool) -> tuple[str, ...]:
        return (promql.one_of(promql.MODEL, self.models),) if self.models and not sessions else ()

    def _window(self, duration: str, *, sessions: bool = False) -> Window:
        by = ("job", *self.objective.split(sessions=sessions))
        return Window(duration, by, scope=self._matchers(sessions=sessions))

    def _subject(self, *, sessions: bool = False) -> str:
        """Whose alert it is, as a template."""
        calls = f"calls to {_value(promql.MODEL)} at {_value(promql.PROVIDER)}"
        subject = f"sessions {_value(promql.SESSION)}" if sessions else calls
        # A label may be absent, as the default service tier is.
        further = (
            f"{{{{ with $labels.{label} }}}} ({short_name(label)} {{{{ . }}}}){{{{ end }}}}"
            for label in self.objective.by
        )
        return f"{subject} in {_value('job')}" + "".join(further)

    def _record(self, name: str, expression: str) -> Rule:
        return {"record": name, "expr": expression, "labels": {"objective": self.objective.label}}

    def _recorded(self, name: str, *, sessions: bool = False) -> str:
        return promql.selector(name, (f'objective="{self.objective.label}"', *self._matchers(sessions=sessions)))

    def _alert(
        self, name: str, expression: str, hold: str, summary: str, advice: str, severity: str = "warning"
    ) -> Rule:
        name = f"Tokenpace{name}"
        link = {"runbook_url": f"{self.runbook}#{name.lower()}"} if self.runbook else {}
        return {
            "alert": name,
            "expr": expression,
            "for": hold,
            "labels": {"severity": severity, "objective": self.objective.label},
            "annotations": {"summary": summary, "description": advice, **link},
        }


def _value(label: str) -> str:
    return f"{{{{ $labels.{label} }}}}"


def _camel(key: str) -> str:
    return key.title().replace("_", "")
