"""The flags of `tokenpace report`, and its steps from reading to the exit status."""

import argparse
import os
import re
import sys
import time
from collections.abc import Sequence
from math import inf

from ..._core import catalog
from ..._core.catalog import Figure
from ..analysis import baseline, goal, groups, limits, loads, log, prefill, summary
from ..analysis import judged as objective
from ..analysis.findings import Findings
from ..analysis.goal import Goal
from ..analysis.groups import Dimension
from ..analysis.lines import CALL_FIGURES, SESSION_FIGURES
from ..errors import UsageError, say
from ..wording import count
from . import data, text

_MAIN_FIGURES = (
    catalog.TIME_TO_FIRST_TOKEN,
    catalog.PERCEIVED_TIME_TO_FIRST_TOKEN,
    *prefill.FIGURES,
    catalog.GENERATION_SPEED,
    catalog.DECODE_SPEED,
    catalog.TIME_PER_OUTPUT_TOKEN,
    catalog.THROUGHPUT,
    catalog.DURATION,
    catalog.TIME_TO_FIRST_AUDIO,
    catalog.AUDIO_SPEED,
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
        "(default: model,provider, with tier and port where they differ; for benchmarks: target,workload,load)",
    )
    add("--since", type=limits.duration_argument, metavar="TIME", help="only calls of the last TIME, such as 24h")
    add(
        "--min-calls",
        type=_count,
        default=summary.MIN_CALLS,
        metavar="N",
        help="the fewest calls that earn a rank (default: %(default)s)",
    )
    add(
        "--figure",
        action="append",
        metavar="NAMES",
        help="the figures to show and compare, with commas between, or all",
    )
    add("--format", choices=[*_RENDERERS, "html"], default="table", help="what to write to stdout (default: table)")
    goal.add_arguments(parser)
    add("--baseline", action="append", metavar="OLD", help="an older log to compare with; may be repeated")
    add("--tolerance", type=goal.percent, metavar="PERCENT", help="the least change that is a regression (default: 5)")
    add("--min-system-speed", type=_speed, metavar="N", help="the system tok/s that a saved benchmark must reach")
    add("--min-requests", type=_speed, metavar="N", help="the requests a second that a saved benchmark must reach")


def run(arguments: argparse.Namespace) -> int:
    wanted = goal.from_arguments(arguments)
    if arguments.tolerance is not None and not arguments.baseline:
        raise UsageError("--tolerance needs --baseline")
    if arguments.format == "html":
        findings, report = _page(arguments, wanted)
    else:
        findings = _find(arguments, wanted)
        report = _RENDERERS[arguments.format](findings)
    if arguments.format == "table":
        sys.stdout.write(report)
    else:
        # These are files, which must be UTF-8 whatever the locale is.
        sys.stdout.buffer.write(report.encode())
        for remark in (*findings.omissions(), *text.conclusions(findings)):
            say(remark)
    sys.stdout.flush()
    return 0 if all(verdict.passed for verdict in findings.verdicts()) else 1


def _page(arguments: argparse.Namespace, wanted: Goal | None) -> tuple[Findings, str]:
    if sys.stdout.isatty():
        raise UsageError("the HTML report is a file of several megabytes: add > report.html")
    from ..page import saved

    sample = saved.Sample()
    findings = _find(arguments, wanted, sample.offer)
    return findings, saved.render(findings, sample, arguments.logs, arguments.baseline or [])


def _find(arguments: argparse.Namespace, wanted: Goal | None, listener: log.Listener | None = None) -> Findings:
    chosen, least = _figures(arguments.figure), arguments.min_calls
    by = tuple({each.key: each for each in map(groups.dimension, _listed(arguments.by))}.values())
    new = _read(arguments.logs, by, time.time() - arguments.since if arguments.since else -inf, listener)
    old = _read(arguments.baseline, by) if arguments.baseline else None
    groups.check(by, new)
    by = by or groups.default(*(groups.sources(each.calls) for each in (new, old) if each))

    calls, sessions = summary.Summary(new.calls, by, CALL_FIGURES, least), summary.of_sessions(new, by, least)
    judged = comparison = None
    if wanted:
        judged = objective.judge(calls if wanted.on == "call" else sessions, wanted, least)
    if old:
        tolerance = 0.05 if arguments.tolerance is None else float(arguments.tolerance / 100)
        pairs = [
            (summary.Summary(rows, now.by, (), least), now)
            for rows, now in ((old.calls, calls), (old.sessions, sessions))
        ]
        comparison = baseline.compare(pairs, chosen, tolerance)
    speeds = loads.measure(calls)
    floors = loads.floors(speeds, {"requests": arguments.min_requests, "tokens": arguments.min_system_speed})
    shown = chosen or (_MAIN_FIGURES if arguments.format in ("table", "markdown") else CALL_FIGURES)
    operations = summary.of_operations(new, least)
    return Findings(calls, sessions, operations, list(shown), least, new.left_out, speeds, floors, judged, comparison)


def _read(
    paths: Sequence[str], by: Sequence[Dimension], since: float = -inf, listener: log.Listener | None = None
) -> log.Log:
    # Overlapping patterns in a shell name a file twice, which must not count its calls twice.
    paths = list({os.path.realpath(path): path for path in paths}.values())
    found = log.read(paths, [each.key for each in by], say, since=since, listener=listener)
    if not (found.calls.kinds or found.sessions.kinds or found.operations.kinds):
        cause = ""
        if found.left_out.older_lines:
            cause = ": every line is older than --since"
        elif found.left_out.warm_up_calls:
            cause = f" but {count(found.left_out.warm_up_calls, 'warm-up call')}"
        raise UsageError(f"no calls in {', '.join(paths)}{cause}")
    return found


def _figures(values: Sequence[str] | None) -> list[Figure]:
    known = {figure.key: figure for figure in (*CALL_FIGURES, *SESSION_FIGURES)}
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


def _speed(value: str) -> float:
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", value) or not float(value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a number over 0, such as 1500 or 2.5")
    return float(value)
