"""The report for a terminal, and as Markdown. Both open with the verdicts."""

from collections.abc import Sequence

from ..._core.catalog import Figure
from ..._export.rows import printable
from ..analysis.findings import Findings
from ..table import Table, markdown_text
from . import tables


def terminal(findings: Findings, figures: Sequence[Figure]) -> str:
    """About one screen, and after that the percentiles of `figures`."""
    opening = [*conclusions(findings), findings.headline(), *findings.notes()]
    shown = [*tables.checks(findings, brief=not figures), *_overviews(findings), *tables.percentiles(findings, figures)]
    hint = [] if figures else ["For percentiles, add --figure with a name, such as time_to_first_token, or all."]
    return _plain(opening, shown, [*tables.lapses(findings), *hint]) + "\n"


def summary(findings: Findings) -> str:
    """What the commands that show calls as they come print at their end."""
    return _plain(conclusions(findings), _overviews(findings), tables.lapses(findings))


def markdown(findings: Findings, figures: Sequence[Figure]) -> str:
    blocks = ["# tokenpace report"]
    for verdict in findings.verdicts():
        blocks += [f"**{markdown_text(verdict.sentence)}**", "\n".join(map(_item, verdict.details))]
    blocks += [f"**{markdown_text(sentence)}**" for sentence in findings.outages()]
    blocks.append(" ".join([f"{findings.headline()}.", *findings.notes()]))
    blocks += [table.markdown() for table in (*tables.checks(findings), *_overviews(findings))]
    blocks += map(markdown_text, tables.lapses(findings))
    blocks += [table.markdown() for table in tables.percentiles(findings, figures)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _item(line: str) -> str:
    """It begins with a user's name for a group, which must not start a heading or another list."""
    return f"- &#8288;{markdown_text(line)}"


def conclusions(findings: Findings) -> list[str]:
    lines = []
    for verdict in findings.verdicts():
        lines += [verdict.sentence, *(f"  {detail}" for detail in verdict.details)]
    return [*lines, *findings.outages()]


def _overviews(findings: Findings) -> list[Table]:
    return [
        *tables.ranking(findings),
        *tables.sessions(findings),
        *tables.tools(findings),
        *tables.operations(findings),
    ]


def _plain(opening: list[str], shown: list[Table], closing: list[str]) -> str:
    above, below = ("\n".join(map(printable, lines)) for lines in (opening, closing))
    return "\n\n".join(filter(None, [above, *(table.terminal() for table in shown), below]))
