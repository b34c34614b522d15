"""The Prometheus rules for an objective, as plain data. Each alert has a section in stack/files/runbook.md."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...._core import catalog
from ...analysis.objective import GIVEN_UP_FROM, GIVEN_UP_FROM_STREAMS, MIN_CALLS, format_duration
from .. import promql
from ..monitor import Monitor, Threshold, short_name
from ..promql import Window
from . import causes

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
NEARLY_ALL = 0.9
LIMIT_LABEL = "tokenpace_limit"
_OUTAGE_WINDOWS = ("2m", "5m")
"""The shorter is two of an app's exports, and so the soonest that its healthy calls can have left a window."""
_GIVEN_UP_WINDOWS = ("5m", "30m")
"""The longer is for a service with few calls."""
_BURN_WINDOWS = tuple(window for burn in BURNS for window in (burn.short, burn.long))
_WINDOWS = tuple(dict.fromkeys((*_OUTAGE_WINDOWS, *_GIVEN_UP_WINDOWS, *_BURN_WINDOWS)))

_SHARE = "{{ $value | humanizePercentage }}"
_MISSES = {
    catalog.STREAM_WAIT: "waited over {limit} for a first token, or failed before one",
    catalog.SESSION_TEXT_WAIT: "waited over {limit} for their first text, or failed before any",
    catalog.TIME_PER_OUTPUT_TOKEN: "took over {limit} per token",
    catalog.DURATION: "took over {limit}, or failed",
    catalog.SESSION_DURATION: "took over {limit}, or failed before any text",
}
_SLOW_GENERATION = (
    "The slow phase is generation, most likely in a crowded batch. A slow reader cannot cause this. On your own "
    "server, cap the batch size or add replicas. On a hosted one, move traffic."
)


class Rules(NamedTuple):
    monitor: Monitor
    models: tuple[str, ...]
    """Empty for all."""
    runbook: str | None

    def groups(self) -> list[dict[str, Any]]:
        parts = {each.key.replace("_", "-"): self._of_threshold(each) for each in self.monitor.thresholds}
        parts["health"] = self._health()
        return [{"name": f"tokenpace-{name}", "rules": list(rules)} for name, rules in parts.items()]

    def _of_threshold(self, threshold: Threshold) -> Iterator[Rule]:
        yield from self._counts(threshold)
        description = _SLOW_GENERATION
        if threshold.flag != "tpot":
            why = causes.Causes(threshold, self._window(causes.WINDOW, threshold.on_sessions), self.monitor.label)
            yield from (self._record(name, expression) for name, expression in why.records())
            description = why.description()
        alerts = [*(self._burn(threshold, burn, description) for burn in BURNS), self._outage(threshold, description)]
        if threshold.flag == "ttft":
            alerts.append(self._given_up(threshold, description))
        for alert in alerts:
            # Lets Alertmanager tell the alerts on one limit from those on another.
            alert["labels"][LIMIT_LABEL] = threshold.key
            yield alert

    def _counts(self, threshold: Threshold) -> Iterator[Rule]:
        for duration in _WINDOWS:
            window = self._window(duration, threshold.on_sessions)
            total, missed = (self._count(threshold, part, duration) for part in ("total", "missed"))
            counts = {
                "total": threshold.total(window),
                "missed": f"{total}\n- ignoring (objective) {threshold.not_missed(window)}",
            }
            if threshold.outcome and duration in _BURN_WINDOWS:
                counts["judged"] = f"{missed}\n+ ignoring (objective) {threshold.met(window)}"
            if threshold.flag == "ttft" and duration in (*_OUTAGE_WINDOWS, *_GIVEN_UP_WINDOWS):
                counts["given_up"] = threshold.given_up(window)
            if threshold.flag == "ttft" and duration in _OUTAGE_WINDOWS:
                counts["unserved"] = f"{missed}\n+ {self._count(threshold, 'given_up', duration)}"
            for part, expression in counts.items():
                yield self._record(f"tokenpace:{threshold.key}_{part}:increase{duration}", expression)

    def _count(self, threshold: Threshold, part: str, duration: str) -> str:
        return self._recorded(f"tokenpace:{threshold.key}_{part}:increase{duration}", threshold.on_sessions)

    def _burn(self, threshold: Threshold, burn: Burn, description: str) -> Rule:
        count, judged = functools.partial(self._count, threshold), "judged" if threshold.outcome else "total"
        share = min(burn.factor * float(100 - self.monitor.objective.percent) / 100, burn.ceiling)
        conditions = [
            *(f"{count('missed', each)} / {count(judged, each)} > {share:g}" for each in (burn.long, burn.short)),
            f"{count(judged, burn.long)} >= {MIN_CALLS}",
            f"{count('missed', burn.long)} >= {MINIMUM_MISSES}",
        ]
        summary = f"In the last {burn.long}, {_SHARE} of {self._subject(threshold.on_sessions)} {_miss(threshold)}"
        name = _camel(threshold.key) + "BudgetBurn"
        return self._alert(name, "\nand ".join(conditions), burn.hold, summary, description, burn.severity)

    def _outage(self, threshold: Threshold, description: str) -> Rule:
        """Nearly every call misses or is given up. A burn would page later, the more healthy calls came before."""
        count, waits = functools.partial(self._count, threshold), threshold.flag == "ttft"
        unserved, long = "unserved" if waits else "missed", _OUTAGE_WINDOWS[-1]
        shares = (f"{count(unserved, each)} / {count('total', each)} >= {NEARLY_ALL}" for each in _OUTAGE_WINDOWS)
        conditions = [
            promql.call("", "\nor ".join(shares)),
            f"{count('total', long)} >= {MIN_CALLS}",
            # Or one bad call after a healthy burst would be all the calls of the shorter window.
            f"{count(unserved, long)} >= {MIN_CALLS // 2}",
        ]
        fate = "were given up, " * waits + _miss(threshold)
        summary = f"{_SHARE} of the latest {self._subject(threshold.on_sessions)} {fate}"
        # The hold is what lets one slow minute pass.
        return self._alert("NotServed", "\nand ".join(conditions), "1m", summary, description, "critical")

    def _given_up(self, threshold: Threshold, description: str) -> Rule:
        count, share = functools.partial(self._count, threshold), float(self.monitor.objective.given_up / 100)
        conditions = (
            f"({count('given_up', each)} >= {GIVEN_UP_FROM})\n/ ({count('total', each)} >= {GIVEN_UP_FROM_STREAMS})"
            f" > {share}"
            for each in _GIVEN_UP_WINDOWS
        )
        summary = (
            f"{_SHARE} of the latest {self._subject(threshold.on_sessions)} were given up with no answer, "
            f"before the limit of {format_duration(threshold.seconds)}"
        )
        return self._alert("GivenUp", "\nor ".join(conditions), "5m", summary, description)

    def _health(self) -> Iterator[Rule]:
        window = self._window("10m")
        failed, ended = window.growth(promql.CALLS, promql.FAILED), window.growth(promql.CALLS)
        yield self._alert(
            "ErrorRate",
            f"({failed} >= {MINIMUM_MISSES})\n/ ({ended} >= {MIN_CALLS})\n> {ERROR_SHARE}",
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
        yield from self._slower("time_per_token", catalog.TIME_PER_OUTPUT_TOKEN, 1.5, _SLOW_GENERATION)
        yield self._stuck()

    def _slower(self, key: str, figure: catalog.Figure, factor: float, advice: str) -> Iterator[Rule]:
        """The usual value is a median of recorded medians, which spares reading a day of every bucket each time."""
        name = f"tokenpace:{key}:median15m"
        yield self._record(name, self._window("15m").trusted_quantile(figure, "0.5", MIN_CALLS))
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
            # Outlasts the five minutes for which the last values of a process that was killed stay in sight.
            "10m",
            f"{{{{ $value }}}} calls to {_value(promql.MODEL)} in {_value('job')} are in flight "
            f"on {_value('instance')}, and none has ended for 10m",
            "No latency figure shows a call until it ends. Restart the process, set a read timeout on the client, "
            "and check that the app reads or closes every stream.",
        )

    def _matchers(self, sessions: bool) -> tuple[str, ...]:
        return (promql.one_of(promql.MODEL, self.models),) if self.models and not sessions else ()

    def _window(self, duration: str, sessions: bool = False) -> Window:
        by = ("job", *self.monitor.split(sessions=sessions))
        return Window(self.monitor.native, duration, by, scope=self._matchers(sessions))

    def _subject(self, sessions: bool = False) -> str:
        """Whose alert it is, as a template."""
        calls = f"calls to {_value(promql.MODEL)} at {_value(promql.PROVIDER)}"
        subject = f"sessions {_value(promql.SESSION)}" if sessions else calls
        # A label may be absent, as the default service tier is.
        further = (
            f"{{{{ with $labels.{label} }}}} ({short_name(label)} {{{{ . }}}}){{{{ end }}}}"
            for label in self.monitor.by
        )
        return f"{subject} in {_value('job')}" + "".join(further)

    def _record(self, name: str, expression: str) -> Rule:
        return {"record": name, "expr": expression, "labels": {"objective": self.monitor.label}}

    def _recorded(self, name: str, sessions: bool = False) -> str:
        return promql.recorded(name, self.monitor.label, *self._matchers(sessions))

    def _alert(
        self, name: str, expression: str, hold: str, summary: str, advice: str, severity: str = "warning"
    ) -> Rule:
        name = f"Tokenpace{name}"
        link = {"runbook_url": f"{self.runbook}#{name.lower()}"} if self.runbook else {}
        return {
            "alert": name,
            "expr": expression,
            "for": hold,
            "labels": {"severity": severity, "objective": self.monitor.label},
            "annotations": {"summary": summary, "description": advice, **link},
        }


def _miss(threshold: Threshold) -> str:
    return _MISSES[threshold.figure].format(limit=format_duration(threshold.seconds))


def _value(label: str) -> str:
    return f"{{{{ $labels.{label} }}}}"


def _camel(key: str) -> str:
    return key.title().replace("_", "")
