"""The report for a terminal, and as Markdown."""

from ..._export.rows import printable
from ..analysis.findings import Findings
from ..table import Table, markdown_text
from . import tables


def terminal(findings: Findings) -> str:
    """The details come first, so that the answer is what stays on the screen."""
    shown = (
        *_percentiles(findings),
        *tables.causes(findings),
        *tables.operations(findings),
        *tables.sessions(findings),
        *tables.overview(findings),
        *tables.checks(findings),
    )
    closing = "\n".join(map(printable, [findings.headline(), *findings.notes(), *conclusions(findings)]))
    return "\n\n".join([*(table.terminal() for table in shown), closing]) + "\n"


def markdown(findings: Findings) -> str:
    shown = (
        *tables.checks(findings),
        *tables.overview(findings),
        *tables.sessions(findings),
        *tables.operations(findings),
        *tables.causes(findings),
        *_percentiles(findings),
    )
    blocks = ["# tokenpace report", " ".join([f"{findings.headline()}.", *findings.notes()])]
    blocks += [f"**{markdown_text(sentence)}**" for sentence in conclusions(findings)]
    return "\n\n".join([*blocks, *(table.markdown() for table in shown)]) + "\n"


def _percentiles(findings: Findings) -> list[Table]:
    both = findings.calls, findings.sessions
    return [table for summary in both for table in tables.percentiles(summary, findings.figures)]


def conclusions(findings: Findings) -> list[str]:
    return [*findings.outages(), *(verdict.sentence for verdict in findings.verdicts())]
