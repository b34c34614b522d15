"""The dashboard in Grafana's JSON model. Whatever is left out takes Grafana's default."""

import itertools
import json
from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any

from ...._core import catalog
from ...analysis.objective import format_duration
from .. import promql
from ..monitor import Monitor, short_name
from .panels import COUNT, SHARE, Board, Panel, Query

Json = dict[str, Any]

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)
_FULL_WIDTH = 24

# Values of Grafana's enums.
_SHARED_CROSSHAIR = 1
_REFRESH_WITH_TIME_RANGE = 2
_ALPHABETICAL = 1


def as_json(monitor: Monitor) -> str:
    board = Board(monitor)
    model = {
        "uid": "tokenpace",
        "title": "LLM speed",
        "description": "Time to first token and tokens per second, as tokenpace measures them.",
        "tags": ["tokenpace", "llm"],
        "schemaVersion": 42,
        "editable": True,
        "time": {"from": "now-30m", "to": "now"},
        "timezone": "browser",
        "refresh": "30s",
        "graphTooltip": _SHARED_CROSSHAIR,
        "templating": {"list": list(_variables(board))},
        "panels": list(_laid_out(board)),
    }
    return json.dumps(model, indent=1) + "\n"


def _variables(board: Board) -> Iterator[Json]:
    yield {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    above: list[str] = []
    for label, name in board.filters.items():
        yield {
            "type": "query",
            "name": name,
            "label": _heading(label),
            "datasource": _SOURCE,
            "query": f"label_values({_every_model(board.monitor, above)}, {label})",
            "refresh": _REFRESH_WITH_TIME_RANGE,
            "sort": _ALPHABETICAL,
            "multi": True,
            "includeAll": True,
            "allValue": ".*",
            "current": {"text": ["All"], "value": ["$__all"]},
        }
        above.append(board.matcher(label))
    yield _choice("percentile", "Percentile", {percent: f"P{percent:02}" for percent in _PERCENTILES}, 95)
    for each in board.monitor.thresholds:
        edges = {edge: format_duration(edge) for edge in each.figure.buckets}
        yield _choice(each.flag, f"{each.key.replace('_', ' ').capitalize()} limit", edges, each.seconds)


def _every_model(monitor: Monitor, matchers: list[str]) -> str:
    """Few series that between them have every value of each filter."""
    # A model whose calls all hang has only the first of these, and one for embeddings only the last.
    metrics = (promql.ACTIVE_CALLS, promql.CALLS, promql.counted(catalog.OPERATION_DURATION, monitor.native))
    return promql.selector("", [promql.one_of("__name__", metrics), *matchers])


def _heading(label: str) -> str:
    words = "service" if label == "job" else short_name(label).replace("-", " ")
    return words[0].upper() + words[1:]


def _choice(name: str, label: str, texts: dict[float, str], default: float) -> Json:
    options = {
        value: {"selected": value == default, "text": text, "value": f"{value:g}"} for value, text in texts.items()
    }
    return {
        "type": "custom",
        "name": name,
        "label": label,
        "query": ",".join(f"{option['text']} : {option['value']}" for option in options.values()),
        "options": list(options.values()),
        "current": options[default],
        "allowCustomValue": False,
    }


def _laid_out(board: Board) -> Iterator[Json]:
    """Each row's heading, then its panels from left to right. Their widths add up to whole lines."""
    ids, y = itertools.count(1), 0
    for row in board.rows():
        heading = {"id": next(ids), "type": "row", "title": row.title, "collapsed": row.collapsed}
        heading["gridPos"] = {"x": 0, "y": y, "w": _FULL_WIDTH, "h": 1}
        y += 1
        placed, x, top = [], 0, y
        for panel in row.panels:
            box = {"x": x, "y": top, "w": panel.width, "h": row.height}
            placed.append({"id": next(ids), **_panel(panel), "gridPos": box})
            x += panel.width
            if x == _FULL_WIDTH:
                x, top = 0, top + row.height
        # Grafana keeps the panels of a collapsed row inside it, where they take no room and run no query.
        yield {**heading, "panels": placed if row.collapsed else []}
        if not row.collapsed:
            yield from placed
            y = top


def _panel(panel: Panel) -> Json:
    look = {"stat": _stat, "table": _table, "lines": _graph, "bars": _graph}[panel.kind](panel)
    targets = [_target(panel, letter, query) for letter, query in zip(ascii_uppercase, panel.queries, strict=False)]
    return {"title": panel.title, "description": panel.description, **look, "datasource": _SOURCE, "targets": targets}


def _target(panel: Panel, letter: str, query: Query) -> Json:
    instant = panel.kind in ("stat", "table")
    target = {
        "refId": letter,
        "datasource": _SOURCE,
        "editorMode": "code",
        "expr": query.expression,
        "legendFormat": query.legend,
        "format": "table" if panel.kind == "table" else "time_series",
        "instant": instant,
        "range": not instant,
        "exemplar": query.exemplars,
    }
    if not instant:
        # Apps export once a minute by default. Grafana makes $__rate_interval four times this step at least.
        target["interval"] = "1m" if "$__interval" in query.expression else "30s"
    return target


def _stat(panel: Panel) -> Json:
    steps = [{"value": value, "color": color} for value, color in panel.colors]
    defaults = {
        "unit": panel.unit,
        "decimals": 2 if panel.unit == SHARE else 0,
        "color": {"mode": "thresholds"},
        "thresholds": {"mode": "absolute", "steps": steps},
    }
    return {
        "type": "stat",
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": {"colorMode": "value", "graphMode": "none", "reduceOptions": {"calcs": ["lastNotNull"]}},
    }


def _table(panel: Panel) -> Json:
    headings = {label: _heading(label) for label in panel.columns}
    headings |= {f"Value #{key}": query.legend for key, query in zip(ascii_uppercase, panel.queries, strict=False)}
    organize = {
        "excludeByName": {"Time": True},
        # Or a query with no rows would put its column before the models' names.
        "indexByName": {name: place for place, name in enumerate(headings)},
        "renameByName": headings,
    }
    overrides = [
        {"matcher": {"id": "byName", "options": query.legend}, "properties": _properties(query.unit)}
        for query in panel.queries
    ]
    return {
        "type": "table",
        "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
        "fieldConfig": {"defaults": {}, "overrides": overrides},
        "options": {"showHeader": True, "sortBy": [{"displayName": panel.queries[0].legend, "desc": True}]},
    }


def _properties(unit: str) -> list[Json]:
    return [{"id": name, "value": value} for name, value in _number_format(unit).items()]


def _number_format(unit: str) -> Json:
    """A count is whole, though `increase` estimates a fraction after a restart."""
    return {"unit": unit, "decimals": 0} if unit == COUNT else {"unit": unit}


def _graph(panel: Panel) -> Json:
    bars = {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}
    defaults = {**_number_format(panel.unit), "min": 0, "custom": bars if panel.kind == "bars" else {}}
    return {
        "type": "timeseries",
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": {"legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}},
    }
