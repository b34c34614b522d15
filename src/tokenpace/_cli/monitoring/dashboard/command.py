"""The dashboard takes the same objective as the alerts, so that the two show the same shares."""

import argparse

from ..alerts import objective
from . import grafana


def configure(parser: argparse.ArgumentParser) -> None:
    objective.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    print(grafana.as_json(objective.from_arguments(arguments)), end="")
    return 0
