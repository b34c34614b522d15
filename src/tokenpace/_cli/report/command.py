"""The flags of `tokenpace report`, and its steps from reading to the exit status."""

import argparse
import os
import re
import sys
import time
from collections.abc import Sequence
from fractions import Fraction
from math import inf

from ..._core import catalog
from ..._core.catalog import Figure
from .. import limits
from ..errors import UsageError, say
from . import baseline, data, groups, log, objective, summary, text
from .findings import Findings, count
from .groups import Dimension
from .lines import CALL_FIGURES
from .sample import Sample

_MAIN_FIGURES = (
    catalog.TIME_TO_FIRST_TOKEN,
    catalog.PERCEIVED_TIME_TO_FIRST_TOKEN,
    catalog.PREFILL_SPEED,
    catalog.GENERATION_SPEED,
    catalog.DECODE_SPEED,
    catalog.TIME_PER_OUTPUT_TOKEN,
    catalog.THROUGHPUT,
)
_RENDERERS = {"table": text.terminal, "markdown": text.markdown, "csv": data.as_csv, "json": data.as_json}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0, or 1 for a missed objective or a regression, or 2 for bad input."
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="a call log, from --save or instrument(log_file=...)")
    add(
        "--by",
        action="append",
        metavar="NAMES",
        help=f"group by any of {', '.join(groups.SHORT_NAMES)} or your labels, with commas between "
        "(default: model,provider; for benchmarks: target,workload,load)",
    )
    add("--since", type=limits.duration_argument, metavar="TIME", help="only calls of the last TIME, such as 24h")
    add("--min-calls", type=_count, default=20, metavar="N", help="the fewest calls that earn a rank (default: 20)")
    add(
        "--figure",
        action="append",
        metavar="NAMES",
        help="the figures to show and compare, with commas between, or all",
    )
    add("--format", choices=[*_RENDERERS, "html"], default="table", help="what to write to stdout (default: table)")
    limits.add_arguments(parser)
    add("--objective", type=_percent, metavar="PERCENT", help="the share that must be within the limits (default: 99)")
    add("--baseline", action="append", metavar="OLD", help="an older log to compare with; may be repeated")
    add("--tolerance", type=_percent, metavar="PERCENT", help="the least change that is a regression (default: 5)")


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    chosen = _figures(arguments.figure)
    sample = Sample() if arguments.format == "html" else None
    findings = _find(arguments, chosen, sample)
    if sample is None:
        report = _RENDERERS[arguments.format](findings)
    else:
        from . import webpage  # Plotly is slow to import, and no other format needs it.

        report = webpage.render(findings, chosen or webpage.PLOTTED, sample.lines())
    verdicts = findings.verdicts()
    if arguments.format == "table":
        sys.stdout.write(report)
    else:
        # These are files, which must be UTF-8 whatever the locale is.
        sys.stdout.buffer.write(report.encode())
        for remark in (*findings.omissions(), *(sentence for _, sentence in verdicts)):
            say(remark)
    sys.stdout.flush()
    return 0 if all(passed for passed, _ in verdicts) else 1


def _check(arguments: argparse.Namespace) -> None:
    if arguments.objective is not None and not limits.Limits.from_arguments(arguments):
        raise UsageError("--objective needs a limit: add --ttft, --tpot or --preset")
    if arguments.objective is not None and arguments.objective <= 1:
        raise UsageError("--objective is a percentage, and must be over 1: write 99 for 99%")
    if arguments.tolerance is not None and not arguments.baseline:
        raise UsageError("--tolerance needs --baseline")
    if arguments.format == "html" and sys.stdout.isatty():
        raise UsageError("the HTML report is a file of several megabytes: add > report.html")


def _find(arguments: argparse.Namespace, chosen: Sequence[Figure], sample: Sample | None) -> Findings:
    by = tuple({each.key: each for each in map(groups.dimension, _listed(arguments.by))}.values())
    wanted = by or groups.USUAL + groups.BENCH
    new = _read(arguments.logs, wanted, time.time() - arguments.since if arguments.since else -inf, sample)
    old = _read(arguments.baseline, wanted) if arguments.baseline else None
    groups.check(by, new)
    by = by or groups.default(new, *([old] if old else []))

    least = arguments.min_calls
    calls = summary.Summary(new.calls, by, CALL_FIGURES, least)
    judged = comparison = None
    if bounds := limits.Limits.from_arguments(arguments):
        judged = objective.judge(calls, bounds, arguments.objective or Fraction(99), least)
    if old is not None:
        tolerance = 0.05 if arguments.tolerance is None else float(arguments.tolerance / 100)
        before = summary.Summary(old.calls, by, (), least)
        comparison = baseline.compare(before, calls, chosen or baseline.FIGURES, tolerance)
    shown = chosen or (_MAIN_FIGURES if arguments.format in ("table", "markdown") else CALL_FIGURES)
    return Findings(calls, summary.of_sessions(new, by, least), list(shown), least, new.left_out, judged, comparison)


def _read(paths: Sequence[str], by: Sequence[Dimension], since: float = -inf, sample: Sample | None = None) -> log.Log:
    # Overlapping patterns in a shell name a file twice, which must not count its calls twice.
    paths = list({os.path.realpath(path): path for path in paths}.values())
    found = log.read(paths, [each.key for each in by], say, since=since, sample=sample)
    if not found.calls.kinds and not found.sessions.kinds:
        cause = ""
        if found.left_out.older_lines:
            cause = ": every line is older than --since"
        elif found.left_out.warm_up_calls:
            cause = f" but {count(found.left_out.warm_up_calls, 'warm-up call')}"
        raise UsageError(f"no calls in {', '.join(paths)}{cause}")
    summary.drop_impossible(found)
    return found


def _figures(values: Sequence[str] | None) -> list[Figure]:
    known = {figure.key: figure for figure in CALL_FIGURES}
    keys = [name.removeprefix("tokenpace.").replace("-", "_") for name in _listed(values)]
    for key in keys:
        if key not in known and key != "all":
            raise UsageError(f"--figure {key}: there is no such figure. Choose from all, {', '.join(known)}")
    return [known[key] for key in (known if "all" in keys else dict.fromkeys(keys))]


def _listed(values: Sequence[str] | None) -> list[str]:
    return [name.strip() for value in values or () for name in value.split(",")]


def _count(value: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,11}", value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number of 1 or more")
    return int(value)


def _percent(value: str) -> Fraction:
    """Exact, so that 999 calls of 1,000 meet 99.9."""
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,12})?)%?", value)
    if match is None or Fraction(match[1]) > 100:
        raise argparse.ArgumentTypeError(f"{value!r} is not a percentage from 0 to 100")
    return Fraction(match[1])
