"""Prints the dashboard: python deploy/grafana/generate.py > deploy/grafana/tokenpace.json"""

from collections.abc import Iterable
from itertools import count
from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat, QueryEditorMode
from panels import FILTERS, PROMPT_SIZE, ROWS, SHARE, Panel

from tokenpace._cli import alerts, promql
from tokenpace._cli.limits import format_duration
from tokenpace._core import catalog

SOURCE = styles.DataSourceRef("prometheus", "${datasource}")
PERCENTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)


def filters() -> Iterable[dashboard.QueryVariable]:
    above: list[str] = []
    for name, label in FILTERS.items():
        # Calls in flight has series for models whose calls all hang, too.
        sized = promql.histogram(catalog.TIME_TO_FIRST_TOKEN) + "_count"
        series = promql.selector(sized if label == PROMPT_SIZE else promql.ACTIVE_CALLS, above)
        yield (
            dashboard.QueryVariable(name)
            .label(name.replace("_", " ").capitalize())
            .datasource(SOURCE)
            .query(f"label_values({series}, {label})")
            .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .sort(models.VariableSort.ALPHABETICAL_ASC)
            .multi(True)
            .include_all(True)
            .all_value(".*")
            .current(models.VariableOption(True, ["All"], ["$__all"]))
        )
        above.append(f'{label}=~"${name}"')


def choice(name: str, label: str, texts: dict[float, str], default: float) -> dashboard.CustomVariable:
    options = {value: models.VariableOption(value == default, text, f"{value:g}") for value, text in texts.items()}
    return (
        dashboard.CustomVariable(name)
        .label(label)
        .values(",".join(f"{option.text} : {option.value}" for option in options.values()))
        .options(list(options.values()))
        .current(options[default])
        .allow_custom_value(False)
    )


def limit(name: str, label: str, figure: catalog.Figure, default: float) -> dashboard.CustomVariable:
    return choice(name, label, {edge: format_duration(edge) for edge in figure.buckets}, default)


def number(panel: Panel) -> stat.Panel:
    steps = [models.Threshold(None, "text")]
    if panel.unit == SHARE:
        steps = [models.Threshold(None, "red"), models.Threshold(alerts.DEFAULT_PERCENT / 100, "green")]
    return (
        stat.Panel()
        .decimals(2 if panel.unit == SHARE else 0)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def columns(panel: Panel) -> table.Panel:
    titles = {f"Value #{letter}": query.legend for letter, query in zip(ascii_uppercase, panel.queries, strict=False)}
    renames = {promql.PROVIDER: "Provider", promql.MODEL: "Model", **titles}
    organize = {"excludeByName": {"Time": True}, "renameByName": renames}
    built = (
        table.Panel()
        .with_transformation(models.DataTransformerConfig("merge", options={}))
        .with_transformation(models.DataTransformerConfig("organize", options=organize))
        .sort_by([common.TableSortByFieldState().display_name(panel.queries[0].legend).desc(True)])
    )
    for query in panel.queries:
        built.override_by_name(query.legend, [models.DynamicConfigValue("unit", query.unit)])
    return built


def graph(panel: Panel) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(styles.LegendDisplayMode.LIST)
    built = timeseries.Panel().min(0).legend(legend.placement(styles.LegendPlacement.BOTTOM))
    if panel.kind == "bars":
        built.draw_style(styles.GraphDrawStyle.BARS).fill_opacity(80)
        built.stacking(common.StackingConfig().mode(styles.StackingMode.NORMAL))
    return built


def build(panel: Panel) -> Any:
    built: Any = {"stat": number, "table": columns, "lines": graph, "bars": graph}[panel.kind](panel)
    built.title(panel.title).description(panel.description).datasource(SOURCE).unit(panel.unit)
    for letter, query in zip(ascii_uppercase, panel.queries, strict=False):
        target = prometheus.Dataquery().ref_id(letter).datasource(SOURCE).editor_mode(QueryEditorMode.CODE)
        target.expr(query.expression).legend_format(query.legend).exemplar(query.exemplars)
        if panel.kind == "table":
            target.instant().format(PromQueryFormat.TABLE)
        elif panel.kind == "stat":
            target.instant()
        else:
            # Apps export once a minute by default. Grafana makes $__rate_interval four times this step at least.
            target.range().interval("1m" if "$__interval" in query.expression else "30s")
        built.with_target(target)
    return built.span(panel.width).height(8)


def main() -> None:
    board = (
        dashboard.Dashboard("LLM speed")
        .uid("tokenpace")
        .description("Time to first token and tokens per second, as tokenpace measures them.")
        .tags(["tokenpace", "llm"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    )
    for variable in (
        *filters(),
        choice("percentile", "Percentile", {percent: f"P{percent:02}" for percent in PERCENTILES}, 95),
        limit("ttft", "First token limit", catalog.PERCEIVED_TIME_TO_FIRST_TOKEN, alerts.DEFAULT_TTFT),
        limit("tpot", "Time per token limit", catalog.TIME_PER_OUTPUT_TOKEN, alerts.DEFAULT_TPOT),
    ):
        board.with_variable(variable)
    ids = count(1)
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(build(panel).id(next(ids)))
    print(JSONEncoder(sort_keys=True, indent=1).encode(board.build()))


if __name__ == "__main__":
    main()
