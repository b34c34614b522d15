"""Describes hours of traffic minute by minute, and has `promtool test rules` judge it in seconds."""

import itertools
import subprocess
from collections import Counter, defaultdict

import yaml

from tokenpace._core import catalog

MODEL = {"job": "shop", "gen_ai_provider_name": "openai", "gen_ai_request_model": "gpt"}


def series(name, labels):
    quoted = {label: value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") for label, value in labels}
    return name + "{" + ",".join(f'{label}="{value}"' for label, value in quoted.items()) + "}"


class Traffic:
    """As with real processes, a series does not exist until it has something to count."""

    def __init__(self, edge="{:g}".format):
        self._edge = edge
        self._changes = defaultdict(Counter)

    def calls(self, minutes, each=10, *, outcome="ok", withheld=None, model="gpt", process="1", **figures):
        labels = {**MODEL, "gen_ai_request_model": model, "instance": process}
        ending = {"tokenpace_outcome": outcome} | ({"tokenpace_withheld": withheld} if withheld else {})
        self._add("tokenpace_active_calls", labels, minutes, 0)
        self._add("tokenpace_calls_total", labels | ending, minutes, each)
        return self._record("", labels, minutes, each, figures)

    def streams(self, minutes, each=10, *, first=0.5, tpot=0.02, **rest):
        waits = {"perceived_time_to_first_token": first, "time_to_first_token": first}
        return self.calls(minutes, each, **{**waits, "time_per_output_token": tpot, **rest})

    def sessions(self, minutes, each=10, **figures):
        labels = {"job": "shop", "instance": "1", "tokenpace_session_name": "checkout"}
        return self._record("session.", labels, minutes, each, figures)

    def in_flight(self, minute, change, process="1"):
        self._add("tokenpace_active_calls", {**MODEL, "instance": process}, [minute], change)
        return self

    def until(self, end):
        for name, changes in self._changes.items():
            totals = itertools.accumulate(changes[minute] for minute in range(end + 1))
            born = min(changes)
            yield name, " ".join("_" if minute < born else str(total) for minute, total in enumerate(totals))

    def _record(self, prefix, labels, minutes, each, figures):
        for key, value in figures.items():
            figure = catalog.HISTOGRAMS[prefix + key]
            name = figure.name.replace(".", "_") + "_seconds"
            self._add(f"{name}_count", labels, minutes, each)
            self._add(f"{name}_bucket", labels | {"le": "+Inf"}, minutes, each)
            for edge in figure.buckets:
                self._add(f"{name}_bucket", labels | {"le": self._edge(edge)}, minutes, each * (value <= edge))
        return self

    def _add(self, name, labels, minutes, amount):
        for minute in minutes:
            self._changes[series(name, labels.items())][minute] += amount


def equals(expression, minute, value):
    """A check on the sum of an expression. None expects no data at all."""
    samples = [] if value is None else [{"labels": "{}", "value": round(value * 1000)}]
    return {"expr": f"round(1000 * sum({expression}))", "eval_time": f"{minute}m", "exp_samples": samples}


def firing(minute, *alerts):
    """A check that exactly these fire, each given as "Name severity"."""
    samples = [
        {"labels": f'{{alertname="Tokenpace{name}", severity="{severity}"}}', "value": 1}
        for name, severity in map(str.split, alerts)
    ]
    expression = 'count by (alertname, severity) (ALERTS{alertstate="firing"})'
    return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": samples}


def check(folder, inputs, *checks, rules=()):
    if isinstance(inputs, Traffic):
        inputs = dict(inputs.until(max(int(check["eval_time"][:-1]) for check in checks)))
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in inputs.items()],
        "promql_expr_test": [check for check in checks if "expr" in check],
        "alert_rule_test": [check for check in checks if "alertname" in check],
    }
    path = folder / "test.yml"
    path.write_text(yaml.safe_dump({"rule_files": list(map(str, rules)), "evaluation_interval": "1m", "tests": [test]}))
    result = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    report = "\n".join(line[:300] for line in (result.stdout + result.stderr).splitlines())
    assert result.returncode == 0, report
