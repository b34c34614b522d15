"""The HTML report's plots. They hold percentiles and samples, so their size does not grow with the log."""

from typing import Any, NamedTuple

import numpy as np

from ..._core import catalog, names
from ..._core.catalog import Figure
from .. import page
from .findings import Findings, name
from .groups import Members
from .log import Floats
from .summary import Group, Summary, slow_tail, time_split

_DOTS = 2000
"""In one plot. Past that they hide one another, and the browser slows."""
_PERIODS = 48


class Series(NamedTuple):
    group: Group
    colour: str

    def trace(self, **more: Any) -> dict[str, Any]:
        label = name(self.group.key)
        label = label if len(label) <= 60 else f"{label[:29]}\N{HORIZONTAL ELLIPSIS}{label[-30:]}"
        style = {"line": {"color": self.colour, "width": 2}, "marker": {"color": self.colour, "size": 5}}
        return {"type": "scatter", "name": page.plot_text(label), **style, **more}


def busiest(calls: Summary) -> list[Series]:
    """As many groups as there are colours, each with the same colour in every plot."""
    chosen = {group.key for group in sorted(calls.groups, key=lambda group: -len(group.members))[: len(page.COLOURS)]}
    return list(map(Series, (group for group in calls.groups if group.key in chosen), page.COLOURS))


def distribution(calls: Summary, series: list[Series], figure: Figure) -> str:
    traces, shown = [], []
    for each in series:
        if len(values := calls.values(each.group.members, figure)):
            shape = "linear" if len(values) > 200 else "hv"
            if shape == "linear":
                shares = np.linspace(0.5, 99.5, 199)
                values = np.percentile(values, shares)
            else:
                shares, values = np.arange(1, len(values) + 1) * 100 / len(values), np.sort(values)
            hover = f"%{{y:.3~r}}% at or under %{{x:,.3~r}} {_unit(figure)}"
            mode = "lines" if len(values) >= 20 else "lines+markers"
            traces.append(each.trace(x=_short(values), y=_short(shares), mode=mode, hovertemplate=hover))
            traces[-1]["line"]["shape"] = shape
            shown.append(values)
    shares_axis = {"title": {"text": "calls at or under"}, "ticksuffix": "%", "range": [0, 102]}
    return _plot(figure.title, "Distribution", traces, _axis(_unit(figure), shown), shares_axis) if traces else ""


def over_time(calls: Summary, series: list[Series], figure: Figure) -> str:
    counted = [(each, members) for each in series if len(members := calls.counted(each.group.members, figure))]
    if not counted:
        return ""
    dots = sum(len(members) for _, members in counted) <= _DOTS
    edges = np.linspace(calls.rows.time.min(), calls.rows.time.max(), _PERIODS + 1)
    traces, shown = [], []
    for each, members in counted:
        times, values = calls.rows.time[members], calls.rows.numbers[figure.name][members]
        hover = f"%{{x}}<br>%{{y:,.3~r}} {_unit(figure)}"
        if dots:
            style: dict[str, Any] = {"mode": "markers", "opacity": 0.7, "hovertemplate": hover}
        else:
            period = np.searchsorted(edges[1:-1], times, side="right")
            parts = (values[period == index] for index in range(_PERIODS))
            stats = np.array(
                [
                    (*np.percentile(part, (50, slow_tail(figure))), len(part)) if len(part) else (np.nan,) * 3
                    for part in parts
                ]
            )
            times, values = (edges[:-1] + edges[1:]) / 2, stats[:, 0]
            hover += f"<br>P{slow_tail(figure):02} %{{customdata[0]:,.3~r}}, of %{{customdata[1]:,}} calls"
            details = list(zip(_short(stats[:, 1]), _short(stats[:, 2], 12), strict=True))
            style = {"mode": "lines+markers", "customdata": details, "hovertemplate": hover}
        # As text, because Plotly would read a number in the browser's own time zone.
        stamps = np.datetime_as_string((times * 1000).round().astype("datetime64[ms]")).tolist()
        traces.append(each.trace(x=stamps, y=_short(values), **style))
        shown.append(values)
    caption = "Over time: each call" if dots else "Over time: the median of each period"
    return _plot(figure.title, caption, traces, {"type": "date", "title": {"text": "UTC"}}, _axis(_unit(figure), shown))


def by_prompt_size(calls: Summary, series: list[Series], figure: Figure) -> str:
    """Prefill speed on cache misses, or time to first token on all but cache hits."""
    sizes = calls.rows.numbers[names.INPUT_TOKENS]
    if figure is catalog.PREFILL_SPEED:
        wanted, caption = calls.cache_miss, "By prompt size: cache misses"
    else:
        wanted = calls.rows.where(names.CACHE, lambda cache: cache != "hit")
        caption = "By prompt size: without cache hits"
    wanted = wanted & (sizes > 0)
    traces, across, shown, thinned = [], [], [], False
    for each in series:
        members = calls.counted(each.group.members, figure)
        if len(members := members[wanted[members]]):
            sample = _thin(members, _DOTS // len(series))
            thinned |= len(sample) < len(members)
            x, y = sizes[sample], calls.rows.numbers[figure.name][sample]
            hover = f"%{{x:,}} tokens in<br>%{{y:,.3~r}} {_unit(figure)}"
            traces.append(each.trace(x=_short(x, 12), y=_short(y), mode="markers", opacity=0.6, hovertemplate=hover))
            across.append(x)
            shown.append(y)
    if not traces:
        return ""
    caption += ", a random sample" if thinned else ""
    return _plot(figure.title, caption, traces, _axis("input tokens", across), _axis(_unit(figure), shown))


def session_time(findings: Findings) -> str:
    sessions = findings.sessions
    largest = sorted(sessions.groups, key=lambda group: -len(group.members))[:10]
    splits = [(page.plot_text(name(group.key)), split) for group in largest if (split := time_split(sessions, group))]
    if not splits:
        return ""
    labels = [label for label, _ in splits]
    bar = {"type": "bar", "orientation": "h", "y": labels, "width": 0.6, "hovertemplate": "%{x:,.3~r} s"}
    traces = [
        {**bar, "name": title, "x": [split[index] for _, split in splits], "marker": {"color": colour}}
        for index, (title, colour) in enumerate((("model time", page.COLOURS[0]), ("other time", page.COLOURS[-1])))
    ]
    layout = {
        "barmode": "stack",
        "height": 110 + 32 * len(splits),
        "legend": {"traceorder": "normal"},
        "xaxis": {"title": {"text": "seconds"}},
        "yaxis": {"type": "category", "autorange": "reversed"},
    }
    return page.plot("Model time against other time", traces, layout, "The mean session")


def _plot(title: str, caption: str, traces: list[dict[str, Any]], x: dict[str, Any], y: dict[str, Any]) -> str:
    return page.plot(title, traces, {"xaxis": x, "yaxis": y, "showlegend": True}, caption)


def _axis(title: str, shown: list[Floats]) -> dict[str, Any]:
    values = np.concatenate(shown)
    low, high = np.nanmin(values), np.nanmax(values)
    if low > 0 and high > 12 * low:
        steps = (1, 2, 5) if high < 2000 * low else (1,)
        ticks = [step * 10.0**power for power in range(-6, 9) for step in steps]
        labels = [f"{tick / 1000:,g}k" if tick >= 1000 else f"{tick:g}" for tick in ticks]
        return {"title": {"text": f"{title}, log scale"}, "type": "log", "tickvals": ticks, "ticktext": labels}
    return {"title": {"text": title}, "rangemode": "tozero"}


def _unit(figure: Figure) -> str:
    return "tok/s" if figure.unit == catalog.SPEED else "seconds"


def _thin(members: Members, most: int) -> Members:
    return members if len(members) <= most else np.random.default_rng(0).choice(members, most, replace=False)


def _short(values: Floats, digits: int = 5) -> list[float | None]:
    return [None if value != value else float(f"{value:.{digits}g}") for value in values.tolist()]
