"""Lays out the HTML report."""

from collections.abc import Sequence
from importlib import resources

from ..._core import catalog
from ..._core.catalog import Figure
from .. import page
from . import callrows, plots, tables
from .findings import Findings
from .tables import Table

PLOTTED = (catalog.TIME_TO_FIRST_TOKEN, catalog.DECODE_SPEED, catalog.GENERATION_SPEED, catalog.THROUGHPUT)

_MOST_ROWS = 200


def render(findings: Findings, plotted: Sequence[Figure], lines: Sequence[str]) -> str:
    """`lines` are the log's lines for the calls to list."""
    calls = findings.calls
    details = tables.percentiles(calls, findings.figures)
    details += tables.percentiles(findings.sessions, findings.sessions.figures)
    parts = [
        _paragraph(" ".join([f"{findings.headline()}.", *findings.omissions()])),
        *(_paragraph(sentence, "good" if passed else "bad") for passed, sentence in findings.verdicts()),
        *map(_section, (*tables.overview(findings), *tables.checks(findings))),
        *_plots(findings, plotted),
        *map(_section, tables.sessions(findings)),
        page.side_by_side([plots.session_time(findings)]),
        *map(_section, tables.causes(findings)),
        "<h2>Percentiles</h2>" if details else "",
        *(
            f"<details{' open' * (index < 1)}><summary>{page.text(table.title)}</summary>{_table(table)}</details>"
            for index, table in enumerate(details)
        ),
        callrows.section(lines, len(calls.rows.time)) if lines else "",
    ]
    script = (resources.files(__package__) / "callrows.js").read_text("utf-8")
    return page.render("tokenpace report", "\n".join(parts), script=script)


def _plots(findings: Findings, plotted: Sequence[Figure]) -> list[str]:
    calls = findings.calls
    series = plots.busiest(calls)
    drawn = [draw(calls, series, figure) for figure in plotted for draw in (plots.distribution, plots.over_time)]
    drawn += [
        plots.by_prompt_size(calls, series, each) for each in (catalog.PREFILL_SPEED, catalog.TIME_TO_FIRST_TOKEN)
    ]
    note = f"The plots show the {len(series)} groups with the most calls, of {len(calls.groups):,}."
    return [
        _paragraph(note) if len(series) < len(calls.groups) else "",
        page.side_by_side(drawn),
        *map(_paragraph, findings.prefill_note()),
    ]


def _section(table: Table) -> str:
    return f"<h2>{page.text(table.title)}</h2>{_table(table)}"


def _table(table: Table) -> str:
    caption = table.caption
    if len(table.rows) > _MOST_ROWS:
        caption += f" These are the first {_MOST_ROWS} of {len(table.rows):,} rows; the other formats have them all."
    return _paragraph(caption) + page.table(
        table.headers, table.rows[:_MOST_ROWS], table.text_columns, alarms=tables.ALARMS
    )


def _paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{page.text(text)}</p>' if kind else f"<p>{page.text(text)}</p>"
