"""Describes hours of traffic minute by minute, and has `promtool test rules` judge it in seconds."""

import bisect
import json
import subprocess
from collections import Counter, defaultdict

from support import backends, grafana

from tokenpace._core import catalog, names

MODEL = {"job": "shop", "gen_ai_provider_name": "openai", "gen_ai_request_model": "gpt"}


def series(name, labels):
    quoted = {label: value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") for label, value in labels}
    return name + "{" + ",".join(f'{label}="{value}"' for label, value in quoted.items()) + "}"


class Traffic:
    """As with real processes, a series does not exist until it has something to count."""

    def __init__(self, edge="{:g}".format):
        self._edge = edge
        # For each series and minute, what each of its buckets gains. A counter has one bucket.
        self._changes = defaultdict(lambda: defaultdict(Counter))
        self._gap, self._restart = (), None

    def calls(self, minutes, each=10, *, outcome="ok", ended="token", model="gpt", process="1", labels=None, **figures):
        """`ended` is what ended the wait for a first token. `phases` gives each call's seconds by phase."""
        labels = {**MODEL, "gen_ai_request_model": model, "instance": process, **(labels or {})}
        self._add("tokenpace_active_calls", labels, minutes, 0)
        self._add("tokenpace_calls_total", labels | {"tokenpace_outcome": outcome}, minutes, each)
        for phase, seconds in figures.pop("phases", {}).items():
            self._add("tokenpace_time_seconds_total", labels | {"tokenpace_phase": phase}, minutes, each * seconds)
        return self._record("", labels, minutes, each, figures, outcome, ended)

    def streams(self, minutes, each=10, *, first=0.5, tpot=0.02, **rest):
        waits = {"stream_wait": first, "time_to_first_token": first}
        return self.calls(minutes, each, **{**waits, "time_per_output_token": tpot, **rest})

    def unanswered(self, minutes, each=10, *, outcome, after, **rest):
        return self.calls(minutes, each, outcome=outcome, ended=outcome, stream_wait=after, **rest)

    def sessions(self, minutes, each=10, *, ended="token", labels=None, phases=None, blocked=0, **figures):
        labels = {"job": "shop", "instance": "1", "tokenpace_session_name": "checkout", **(labels or {})}
        for phase, seconds in (phases or {}).items():
            phased = labels | {"tokenpace_phase": phase}
            self._add("tokenpace_session_time_seconds_total", phased, minutes, each * seconds)
        if blocked:
            self._add("tokenpace_session_blocked_seconds_total", labels, minutes, each * blocked)
        return self._record("session.", labels, minutes, each, figures, None, ended)

    def logged(self, minutes, record, group):
        """One call or session a minute, given as the call log has it. `group` is its model's or its session's name."""
        if names.SESSION in record:
            ended, wait = record[names.TEXT_OUTCOME], record[catalog.SESSION_TEXT_WAIT.name]
            return self.sessions(minutes, 1, ended=ended, text_wait=wait, labels={"tokenpace_session_name": group})
        wait = {"stream_wait": record[catalog.STREAM_WAIT.name]} if names.WAIT_OUTCOME in record else {}
        return self.calls(
            minutes, 1, outcome=record[names.OUTCOME], ended=record.get(names.WAIT_OUTCOME), model=group, **wait
        )

    def in_flight(self, minute, change, process="1"):
        self._add("tokenpace_active_calls", {**MODEL, "instance": process}, [minute], change)
        return self

    def out_of_sight(self, minutes):
        self._gap = minutes
        return self

    def restart(self, minute):
        self._restart = minute
        return self

    def until(self, end, native):
        """Each series' samples from minute -1, where a native series that is born in minute 0 has its zero."""
        for (name, labels, edges), changes in self._changes.items():
            totals = self._totals(changes, end)
            if native:
                totals[min(min(changes), end)] = Counter()
                yield series(name, labels), " ".join(_native(total, edges) for total in totals)
            elif not edges:
                yield series(name, labels), _scraped(totals, 0)
            else:
                yield series(f"{name}_count", labels), _scraped(totals, len(edges))
                for index, edge in enumerate([*map(self._edge, edges), "+Inf"]):
                    yield series(f"{name}_bucket", (*labels, ("le", edge))), _scraped(totals, index)

    def _totals(self, changes, end):
        totals, total = [], None
        for minute in range(-1, end + 1):
            if minute == self._restart:
                total = None
            if minute in changes:
                total = Counter(total)
                total.update(changes[minute])
            totals.append(None if minute in self._gap else total)
        return totals

    def _record(self, prefix, common, minutes, each, figures, outcome, ended):
        outcomes = {names.OUTCOME: outcome, names.WAIT_OUTCOME: ended, names.TEXT_OUTCOME: ended}
        for key, value in figures.items():
            figure = catalog.HISTOGRAMS[prefix + key]
            name = figure.name.replace(".", "_") + "_seconds"
            labels = common | {own.replace(".", "_"): outcomes[own] for own in figure.dimensions if own in outcomes}
            self._add(name, labels, minutes, each, figure.buckets, bisect.bisect_left(figure.buckets, value))
        return self

    def _add(self, name, labels, minutes, amount, edges=(), bucket=0):
        for minute in minutes:
            self._changes[name, tuple(labels.items()), edges][minute][bucket] += amount


def _scraped(totals, last_bucket):
    """A scraped series is marked stale when it goes out of sight."""
    values = []
    for before, total in zip([None, *totals], totals, strict=False):
        if total is None:
            values.append("_" if before is None else "stale")
        else:
            values.append(f"{sum(count for bucket, count in total.items() if bucket <= last_bucket):.10g}")
    return " ".join(values)


def _native(total, edges):
    if total is None:
        return "_"
    if not edges:
        return f"{total[0]:.10g}"
    bounds, buckets = " ".join(map(str, edges)), " ".join(str(total[index]) for index in range(len(edges) + 1))
    return f"{{{{schema:-53 count:{sum(total.values())} custom_values:[{bounds}] buckets:[{buckets}]}}}}"


def equals(expression, minute, value):
    """A check on the sum of an expression. None expects no data at all."""
    samples = [] if value is None else [{"labels": "{}", "value": round(value * 1000)}]
    return {"expr": f"round(1000 * sum({expression}))", "eval_time": minute, "exp_samples": samples}


def firing(minute, *alerts):
    """A check that exactly these fire, each given as "Name severity"."""
    samples = [
        {"labels": f'{{alertname="Tokenpace{name}", severity="{severity}"}}', "value": 1}
        for name, severity in map(str.split, alerts)
    ]
    expression = 'count by (alertname, severity) (ALERTS{alertstate="firing"})'
    return {"expr": expression, "eval_time": minute, "exp_samples": samples}


class Promtool:
    """Native queries go to the promtool of Prometheus 3.16, and classic ones to Debian's, which is far older."""

    def __init__(self, folder, native):
        self._folder, self.native = folder, native
        self._flags = ["--native"] * native

    def rules(self, *flags):
        return grafana.printed("alerts", *self._flags, *flags)

    def board(self, *flags):
        return grafana.Dashboard(*self._flags, *flags)

    def check(self, inputs, *checks, rules=None):
        """`inputs` is a `Traffic`, or each series' samples. `rules` are the texts of rule files."""
        shift = isinstance(inputs, Traffic)
        if shift:
            inputs = dict(inputs.until(max(check["eval_time"] for check in checks), self.native))
        checks = [check | {"eval_time": f"{check['eval_time'] + shift}m"} for check in checks]
        test = {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in inputs.items()],
            "promql_expr_test": [check for check in checks if "expr" in check],
            "alert_rule_test": [check for check in checks if "alertname" in check],
        }
        files = {f"rules{index}.yml": text for index, text in enumerate([self.rules()] if rules is None else rules)}
        suite = {"rule_files": list(files), "evaluation_interval": "1m", "tests": [test]}
        for name, text in {**files, "test.yml": json.dumps(suite, ensure_ascii=False)}.items():
            (self._folder / name).write_text(text, encoding="utf-8")
        command = backends.program("promtool3" if self.native else "promtool"), "test", "rules", "test.yml"
        result = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        report = "\n".join(line[:600] for line in (result.stdout + result.stderr).splitlines())
        assert result.returncode == 0, report
