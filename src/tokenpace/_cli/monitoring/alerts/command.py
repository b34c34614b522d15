"""The flags of `tokenpace alerts`, and the two files that it can print."""

import argparse
import re
from typing import Any

import yaml

from ...errors import UsageError, say
from .. import monitor
from .rules import Rules

_NATIVE_NOTE = """\
# They read native histograms, and need Prometheus 3.16 or newer with --enable-feature=created-timestamp-zero-ingestion.
# `anchored` makes increase() a plain subtraction, and `</ 2` keeps the samples of a histogram that are at most 2.
"""
_CLASSIC_NOTE = """\
# A count is a series' last value minus its value as the window opened, or minus zero if it is new:
# increase() would miss the first calls of each process and model. It serves after a restart or a gap.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_rule_arguments(parser)
    monitor.add_native_argument(parser)
    parser.add_argument(
        "--format",
        choices=("prometheus", "kubernetes"),
        default="prometheus",
        help="a rule file, or a PrometheusRule for the Prometheus Operator (default: prometheus)",
    )
    parser.add_argument("--name", type=_resource_name, help="of the PrometheusRule (default: tokenpace)")


def run(arguments: argparse.Namespace) -> int:
    rules = rules_from(arguments)
    if arguments.format == "kubernetes":
        print(_prometheus_rule(rules, arguments.name or "tokenpace"), end="")
    elif arguments.name:
        raise UsageError("--name needs --format kubernetes")
    else:
        print(rule_file(rules), end="")
    return 0


def add_rule_arguments(parser: argparse.ArgumentParser) -> None:
    monitor.add_arguments(parser)
    parser.add_argument(
        "--model",
        type=_model,
        action="extend",
        nargs="+",
        metavar="NAME",
        help="alert only on calls to these models, named exactly as requested (default: every model, each apart)",
    )
    parser.add_argument(
        "--runbook",
        type=_address,
        metavar="URL",
        help="where your team can open the runbook.md that `tokenpace stack` writes (default: alerts have no link)",
    )


def rules_from(arguments: argparse.Namespace) -> Rules:
    models = tuple(dict.fromkeys(arguments.model or ()))
    for model in models:
        if "," in model:
            say(f"--model {model} is taken as one name; for several models, put spaces between them")
    return Rules(monitor.from_arguments(arguments), models, arguments.runbook)


def rule_file(rules: Rules) -> str:
    return _as_yaml(rules, {"groups": rules.groups()})


def _prometheus_rule(rules: Rules, name: str) -> str:
    resource = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": "tokenpace"}},
        "spec": {"groups": rules.groups()},
    }
    return _as_yaml(rules, resource)


def _as_yaml(rules: Rules, document: dict[str, Any]) -> str:
    heading = (
        f"# Printed by `tokenpace alerts` for the objective: {rules.monitor.label}. Run it again to change them.\n"
    )
    heading += _NATIVE_NOTE if rules.monitor.native else _CLASSIC_NOTE
    return heading + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=120)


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


def _resource_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not up to 63 small letters and digits with hyphens between")
    return text


class _Dumper(yaml.SafeDumper):
    """Keeps the lines of a query as lines."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)
