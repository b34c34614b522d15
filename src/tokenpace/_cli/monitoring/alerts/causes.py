"""Why an alert fires: rules that record the phase that grew most, and the text that names it.

The phase stands in an alert's description, not in its labels, so that a change of cause does not start a new alert.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.objective import BLOCKING
from .. import promql
from ..monitor import Threshold
from ..promql import PHASE, Window

WINDOW = "5m"
_LEAST_GROWTH = 0.1
"""Seconds for each call. A smaller rise is noise."""

# For each value of the phase label: its name in a sentence, and what to do when it is the cause.
_BEFORE_A_TOKEN = {
    "overhead": ("the app's overhead", "Look for a full connection pool or a busy process."),
    "retry": (
        "retries",
        f"Split {promql.RETRIES} by error_type. For 429, raise the quota. For timeouts, look for a blocked event loop "
        "too. Otherwise fail over sooner.",
    ),
    "connect": ("connecting", "Share one client between calls, and check the network."),
    "first_token": ("the provider's first token", "Move traffic, or undo a change that made prompts longer."),
}
_OF_CALLS = {
    **_BEFORE_A_TOKEN,
    "generation": ("generation", "Cap the reply or its reasoning, or move traffic."),
    "consumer_lag": ("the app's reading", "Look at what the app does between chunks."),
}
_OF_SESSIONS = {
    "model": ("model time", "Move traffic, or make fewer or shorter calls before the answer."),
    "retry": ("retries", "Calls fail or are given up before a token: raise the quota, or fail over sooner."),
    "other": ("tools and the app's own work", "Open a slow trace, and shorten its longest step between calls."),
    "blocked": (
        "a blocked event loop",
        "Move blocking work to a thread, and then look at any timeouts or retries that remain.",
    ),
}
_FAILURES = f"Most of the misses are failures: split {promql.CALLS} by error_type."


class Causes(NamedTuple):
    threshold: Threshold
    window: Window
    """Of `WINDOW`, grouped as the alerts are."""
    objective: str
    """The value of the label that the objective's recorded series have."""

    def records(self) -> Iterator[tuple[str, str]]:
        """The name and the query of each recording rule."""
        window, key = self.window, self.threshold.key
        spent, ended = (self._recorded(self._name(part, "increase")) for part in ("phase_seconds", "ended"))
        now = self._recorded(self._name("phase_seconds", "mean"))
        per = f"/ ignoring ({PHASE}) group_left ()"
        if self.threshold.on_sessions:
            blocked = window.growth(promql.SESSION_BLOCKED)
            blocked = promql.call("label_replace", blocked, f'"{PHASE}", "blocked", "", ""')
            seconds = f"{window.split(PHASE).growth(promql.SESSION_TIME)}\nor {blocked}"
            count = window.samples(self.threshold.figure)
        else:
            seconds = window.split(PHASE).growth(promql.TIME, promql.one_of(PHASE, self._phases))
            count = window.growth(promql.CALLS)
        yield self._name("phase_seconds", "increase"), seconds
        yield self._name("ended", "increase"), count
        yield self._name("phase_seconds", "mean"), f"{spent}\n{per} ({ended} > 0)"
        # A ratio of sums, so that a phase counts as zero for the time in which it had no series. The incident is part
        # of the day too, which shrinks every phase's growth in the same proportion and so keeps their order.
        usual = f"sum_over_time({spent}[1d])\n{per} sum_over_time({ended}[1d])"
        yield self._name("phase_seconds", "growth"), f"{now}\n- {usual} > {_LEAST_GROWTH}"
        yield from self._cause("growth")
        yield from self._cause("mean")
        if self.threshold.outcome:
            missed = self._recorded(f"tokenpace:{key}_missed:increase{WINDOW}")
            yield self._name("failed", "share"), f"{self.threshold.failed(window)}\n/ ignoring (objective) {missed}"

    def description(self) -> str:
        """A template for an alert on one group. Where no phase grew, as with no history, it names the longest."""
        pattern = ", ".join(f"{label}=%q" for label in self.window.by)
        values = " ".join(f"$labels.{label}" for label in self.window.by)
        lines = [f'{{{{- $group := printf "objective=%q, {pattern}" "{self.objective}" {values} -}}}}']

        def ask(name: str, condition: str = "") -> str:
            return f'query (printf "{name}{{%s}}{condition}" $group)'

        if self.threshold.outcome:
            lines.append(f"{{{{ if {ask(self._name('failed', 'share'), ' > 0.5')} }}}}{_FAILURES} {{{{ end -}}}}")
        lines += [
            f"{{{{ $cause := {ask(self._name('cause', 'growth'))} -}}}}",
            "{{ if $cause }}The phase that grew most is",
            f"{{{{- else }}}}{{{{ $cause = {ask(self._name('cause', 'mean'))} }}}}No phase has grown.",
            "{{- if $cause }} The longest is{{ end }}",
            "{{- end }}",
            f'{{{{- range $cause }}}}{{{{ $phase := label "{PHASE}" . }}}}',
            *(
                f'{{{{- if eq $phase "{phase}" }}}} {words}. {advice}{{{{ end }}}}'
                for phase, (words, advice) in self._phases.items()
            ),
            "{{- end }}",
        ]
        return "\n".join(lines)

    @property
    def _phases(self) -> dict[str, tuple[str, str]]:
        if self.threshold.on_sessions:
            return _OF_SESSIONS
        return _BEFORE_A_TOKEN if self.threshold.flag == "ttft" else _OF_CALLS

    def _name(self, what: str, operation: str) -> str:
        return f"tokenpace:{self.threshold.key}_{what}:{operation}{WINDOW}"

    def _recorded(self, name: str, *matchers: str) -> str:
        return promql.recorded(name, self.objective, *self.window.scope, *matchers)

    def _cause(self, operation: str) -> Iterator[tuple[str, str]]:
        phases, lead, blockable, cause = (
            self._name(what, operation) for what in ("phase_seconds", "leading_phase", "blockable_seconds", "cause")
        )
        if not self.threshold.on_sessions:
            yield cause, f"topk without ({PHASE}) (1, {self._recorded(phases)})"
            return

        def of(name: str, matcher: str) -> str:
            return self._recorded(name, PHASE + matcher)

        # Blocked time overlaps the other phases, so it does not compete with them. It can explain the app's own work,
        # and beyond that retries, since a stall sets off timeouts. Model time is dated by arrival, and never holds it.
        blocked, rest, both = (of(phases, each) for each in ('="blocked"', '!="blocked"', '=~"other|retry"'))
        other_leads, retry_leads = of(lead, '="other"'), of(lead, '="retry"')
        yield lead, f"topk without ({PHASE}) (1, {rest})"
        # With no phase label, a group has one such series even while its lead from before a restart is still in sight.
        summed = f"sum without ({PHASE})"
        yield blockable, f"{summed} ({other_leads})\nor {summed} ({both})\nand ignoring ({PHASE}) {retry_leads}"
        explains = f"{blocked}\n>= ignoring ({PHASE}) group_left () {BLOCKING} * {self._recorded(blockable)}"
        # It stands alone where the stalls were so long that the other phases were withheld.
        yield cause, f"\nor ignoring ({PHASE}) ".join((explains, self._recorded(lead), blocked))
