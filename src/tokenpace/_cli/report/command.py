"""The flags of `tokenpace report`, and its steps from reading to the exit status."""

import argparse
import re
import sys
import time
from collections.abc import Sequence
from math import inf

from ..._core import catalog
from ..._core.catalog import Figure
from ..analysis import dimensions, objective, prefill, reader
from ..analysis.columns import CALL_FIGURES, SESSION_FIGURES
from ..analysis.dimensions import Dimension
from ..analysis.findings import Findings, find
from ..analysis.rows import plain_errors
from ..errors import UsageError, say
from ..wording import count
from . import data, tables, text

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
_SHOWN = {"table": (), "markdown": _MAIN_FIGURES, "csv": CALL_FIGURES, "json": CALL_FIGURES, "html": CALL_FIGURES}
"""Each format, and the figures whose percentiles it shows unless `--figure` is given."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0, or 1 for a missed objective or a regression, or 2 for bad input."
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG", help="a call log, from --save or instrument(log_file=...)")
    dimensions.add_argument(
        parser,
        f"group by any of {', '.join(dimensions.SHORT_NAMES)} or your labels, with commas between "
        "(default: model,provider, with tier and port where they differ; for benchmarks: target,workload,load)",
    )
    add("--since", type=objective.duration_argument, metavar="TIME", help="only calls of the last TIME, such as 24h")
    add(
        "--min-calls",
        type=_count,
        default=objective.MIN_CALLS,
        metavar="N",
        help="the fewest calls with which a group is ranked, or judged alone (default: %(default)s)",
    )
    add(
        "--figure",
        action="append",
        metavar="NAMES",
        help="the figures or token counts to show percentiles of and to compare, with commas between, or all",
    )
    add("--format", choices=_SHOWN, default="table", help="what to write to stdout (default: table)")
    objective.add_arguments(parser)
    add("--baseline", action="append", metavar="OLD", help="an older log to compare with; may be repeated")
    add(
        "--tolerance",
        type=objective.percent_argument,
        metavar="PERCENT",
        help="the least change that is a regression (default: 5)",
    )
    add("--min-system-speed", type=_speed, metavar="N", help="the system tok/s that a saved benchmark must reach")
    add("--min-requests", type=_speed, metavar="N", help="the requests a second that a saved benchmark must reach")


def run(arguments: argparse.Namespace) -> int:
    if arguments.tolerance is not None and not arguments.baseline:
        raise UsageError("--tolerance needs --baseline")
    if arguments.format == "html" and sys.stdout.isatty():
        raise UsageError("the HTML report is a file of several megabytes: add > report.html")
    chosen = _figures(arguments.figure)
    shown = chosen or _SHOWN[arguments.format]
    with plain_errors():
        findings = _find(arguments, chosen, shown)
        passed = [verdict.passed for verdict in findings.verdicts()]
        if None in passed and False not in passed:
            raise UsageError(findings.verdicts()[passed.index(None)].sentence)
        if arguments.format == "table":
            sys.stdout.write(text.terminal(findings, shown))
        else:
            # These are files, which must be UTF-8 whatever the locale is.
            sys.stdout.buffer.write(_file(arguments, findings, shown).encode())
            for remark in (*findings.omissions(), *text.conclusions(findings)):
                say(remark.strip())
    sys.stdout.flush()
    return 0 if all(passed) else 1


def _file(arguments: argparse.Namespace, findings: Findings, shown: Sequence[Figure]) -> str:
    if arguments.format == "html":
        from ..page import saved

        return saved.render(findings, arguments.logs, arguments.baseline or [])
    if arguments.format == "markdown":
        return text.markdown(findings, shown)
    return data.as_csv(findings) if arguments.format == "csv" else data.as_json(findings)


def _find(arguments: argparse.Namespace, chosen: Sequence[Figure], shown: Sequence[Figure]) -> Findings:
    wanted, by = objective.from_arguments(arguments), dimensions.from_arguments(arguments)
    since = time.time() - arguments.since if arguments.since else -inf
    log = _read(arguments.logs, by, since, keep_lines=arguments.format == "html")
    _check_labels(by, log)
    if arguments.format in ("table", "markdown"):
        shown = (*shown, *tables.OVERVIEW_FIGURES)
    speeds = {"requests": arguments.min_requests, "tokens": arguments.min_system_speed}
    return find(
        log,
        by,
        wanted,
        arguments.min_calls,
        figures=[figure for figure in dict.fromkeys(shown) if figure in CALL_FIGURES],
        old=_read(arguments.baseline, by) if arguments.baseline else None,
        compared=chosen,
        tolerance=0.05 if arguments.tolerance is None else float(arguments.tolerance / 100),
        least_speeds={unit: least for unit, least in speeds.items() if least},
    )


def _read(paths: Sequence[str], by: Sequence[Dimension], since: float = -inf, keep_lines: bool = False) -> reader.Log:
    log = reader.read(paths, by, say, since=since, keep_lines=keep_lines)
    if not log.everything:
        left_out, cause = log.left_out, ""
        if left_out.older_lines:
            cause = ": every line is older than --since"
        elif left_out.warm_up_calls:
            cause = f" but {count(left_out.warm_up_calls, 'warm-up call')}"
        raise UsageError(f"no calls in {', '.join(paths)}{cause}")
    return log


def _check_labels(by: Sequence[Dimension], log: reader.Log) -> None:
    """A misspelt label would otherwise put every call into one group, without a word."""
    for each in by:
        if each.key not in dimensions.SHORT_NAMES.values() and not log.everything.has(each):
            choices = ", ".join([*dimensions.SHORT_NAMES, *log.labels()])
            raise UsageError(f"--by {each.name}: no call has that label. Choose from {choices}")


def _figures(values: Sequence[str] | None) -> list[Figure]:
    known = {figure.key.removeprefix("usage."): figure for figure in (*CALL_FIGURES, *SESSION_FIGURES)}
    listed = (name.strip().replace("-", "_") for value in values or () for name in value.split(","))
    keys = [name.removeprefix("tokenpace.").removeprefix("usage.") for name in listed]
    for key in keys:
        if key not in known and key != "all":
            raise UsageError(f"--figure {key}: there is no such figure. Choose from all, {', '.join(known)}")
    return [known[key] for key in (known if "all" in keys else dict.fromkeys(keys))]


def _count(value: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,11}", value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number of 1 or more")
    return int(value)


def _speed(value: str) -> float:
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,12})?", value) or not float(value):
        raise argparse.ArgumentTypeError(f"{value!r} is not a number over 0, such as 1500 or 2.5")
    return float(value)
