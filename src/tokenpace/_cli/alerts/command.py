"""The flags of `tokenpace alerts`, checked against the histograms' buckets."""

import argparse
import re
import sys

import yaml

from ..._core import catalog
from .. import limits
from ..errors import UsageError, say
from . import rules

DEFAULT_TTFT = 2.0
DEFAULT_TPOT = 0.08
DEFAULT_PERCENT = 99.0


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The limits default to 2s and 80ms. Each must be an edge of its histogram's buckets."
    limits.add_arguments(parser)
    parser.add_argument(
        "--objective",
        type=_percent,
        default=DEFAULT_PERCENT,
        metavar="PERCENT",
        help="the share that must keep to each limit (default: 99)",
    )
    parser.add_argument(
        "--model",
        type=_model,
        action="extend",
        nargs="+",
        metavar="NAME",
        help="only calls to these models, named exactly as requested (default: every model, each judged apart)",
    )
    parser.add_argument(
        "--on",
        choices=("call", "session"),
        default="call",
        help="judge the first token of each call, or of each session whatever its models (default: call)",
    )
    parser.add_argument(
        "--runbook",
        type=_address,
        default="docs/alerts.md",
        metavar="URL",
        help="where your team can open docs/alerts.md, for the alerts' links",
    )


def run(arguments: argparse.Namespace) -> int:
    given = limits.Limits.from_arguments(arguments)
    objective = rules.Objective(
        ttft=_edge("--ttft", given.ttft or DEFAULT_TTFT, catalog.PERCEIVED_TIME_TO_FIRST_TOKEN),
        tpot=_edge("--tpot", given.tpot or DEFAULT_TPOT, catalog.TIME_PER_OUTPUT_TOKEN),
        percent=arguments.objective,
        on_sessions=arguments.on == "session",
        models=tuple(dict.fromkeys(arguments.model or ())),
        runbook=arguments.runbook,
    )
    for model in objective.models:
        if "," in model:
            say(f"--model {model} is taken as one name; for several models, put spaces between them")
    print(f"# Printed by `tokenpace alerts` for the objective: {objective.label}. Run it again to change them.")
    yaml.dump({"groups": rules.groups(objective)}, sys.stdout, Dumper=_Dumper, sort_keys=False, width=120)
    return 0


def _edge(flag: str, limit: float, figure: catalog.Figure) -> float:
    """Between two edges, the share of calls within a limit could only be guessed."""
    edges = figure.buckets
    if limit in edges:
        return limit
    above = min(max(sum(edge < limit for edge in edges), 1), len(edges) - 1)
    low, high = map(limits.format_duration, edges[above - 1 : above + 1])
    raise UsageError(
        f"{flag} {limits.format_duration(limit)} is not a bucket edge, so calls cannot be counted against it: "
        f"the nearest are {low} and {high}"
    )


def _percent(text: str) -> float:
    number = text.strip().removesuffix("%")
    if not re.fullmatch(r"[5-9][0-9](\.[0-9]{1,6})?", number):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage from 50 to under 100, such as 99 or 99.9")
    return float(number)


def _model(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("a model's name cannot be empty")
    if re.search("[\ud800-\udfff]", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not valid UTF-8")
    return text


def _address(text: str) -> str:
    # Prometheus would run what stands between braces as a template.
    if not text.isprintable() or not re.fullmatch(r"[^ {}#]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a page's address: it may hold no space, brace or #")
    return text


class _Dumper(yaml.SafeDumper):
    """Keeps the lines of a query as lines."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)
