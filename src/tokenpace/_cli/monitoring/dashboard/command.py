"""The dashboard takes the same objective as the alerts, so that the two show the same shares."""

import argparse

from .. import monitor
from . import grafana


def configure(parser: argparse.ArgumentParser) -> None:
    monitor.add_arguments(parser)
    monitor.add_native_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    print(grafana.as_json(monitor.from_arguments(arguments)), end="")
    return 0
