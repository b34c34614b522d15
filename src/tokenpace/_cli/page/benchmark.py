"""The results of a benchmark as one HTML file. benchmark.js draws its plots."""

import json
import os
from pathlib import Path

from ..bench import summary
from ..errors import UsageError
from . import frame


def check(path: str) -> None:
    """Refuses a bad path before any call is paid for, and leaves an earlier page as it is until there is a new one."""
    # The suffix keeps a slip from overwriting the plan, the prompts or a log.
    if not path.lower().endswith((".html", ".htm")):
        raise UsageError(f"--html: {path} must end in .html")
    file = Path(path)
    if file.is_dir() or not file.parent.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise UsageError(f"cannot write {path}: it must be a file in a folder that exists and can be written to")


def write(path: str, outcome: summary.Outcome) -> None:
    plan = outcome.plan
    parts = [
        "<h1>tokenpace bench</h1>",
        frame.paragraph(f"Run on {outcome.date}" + f", from {plan.region}" * bool(plan.region) + "."),
    ]
    parts += [frame.verdict(line, False) for line in outcome.endings]
    if failed := sum(result.group.errors.total() for result in outcome.results):
        total = sum(len(result.calls) for result in outcome.results)
        parts.append(frame.verdict(f"{failed:,} of {total:,} calls failed. The notes below say why.", False))
    for section in outcome.sections:
        parts.append(f"<h2>{frame.text(section.title)}</h2>")
        parts += [frame.verdict(verdict.sentence, verdict.passed) for verdict in section.verdicts]
        parts += [_plot(section, plan.objective.limits.tpot)] if section.curves else []
        parts += map(frame.section, filter(None, [section.ranking, *section.tables]))
        parts += map(frame.paragraph, section.notes)
    parts.append("<h2>How it was run</h2>")
    parts += map(frame.section, filter(None, [*summary.how_it_was_run(plan), outcome.warmup]))
    parts += map(frame.paragraph, outcome.warmup_notes)
    Path(path).write_text(frame.render("tokenpace bench", "\n".join(parts), "benchmark"), encoding="utf-8")


def _plot(section: summary.WorkloadReport, tpot: float | None) -> str:
    points = [point for curve in section.curves.values() for point in curve]
    caption = ["Up and to the right is better."]
    caption += ["A star marks the highest load within the limits."] * any(point.best for point in points)
    caption += ["A cross marks a load that missed the limits."] * any(point.met is False for point in points)
    caption += ["The dotted line is the limit on time per token."] * bool(tpot)
    # The key is HTML, which wraps a long name. Plotly's own legend cuts off the end, where names differ.
    key = "".join(f"<li>{frame.text(name)}</li>" for name in section.curves)
    curves = [[point._asdict() for point in curve] for curve in section.curves.values()]
    return (
        '<figure class="card"><figcaption><h3>Per-user against system speed</h3>'
        f"{frame.paragraph(' '.join([*caption, *section.plot_notes]))}</figcaption>"
        f'<ul class="key">{key}</ul><div class="plot"></div>'
        f"{frame.data(json.dumps({'curves': curves, 'leastSpeed': tpot and 1 / tpot}), 'sweep')}</figure>"
    )
