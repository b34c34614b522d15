"""`tokenpace watch`: a back end that needs no set-up."""

import argparse
import sys

from . import flags, stopping
from .feed import Feed
from .page_server import PageServer
from .receiver import Receiver

STANDARD_PORT = 4318


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_port(parser, STANDARD_PORT)
    flags.add_shared(parser)


def run(arguments: argparse.Namespace) -> int:
    feed = Feed(arguments)
    server = PageServer(feed.open_page("watch"), arguments.port)
    Receiver(server.app, feed.add)
    with stopping.signals() as wait, server.serving():
        print(f"Listening for OTLP/HTTP on {server.url}. Ctrl-C stops.", file=sys.stderr)
        print(f"Open {server.url} for a live page of the calls.", file=sys.stderr)
        if server.port == STANDARD_PORT:
            print("An app that calls tokenpace.instrument() sends here by default.", file=sys.stderr)
        else:
            print(f"Start your app with OTEL_EXPORTER_OTLP_ENDPOINT={server.url}", file=sys.stderr)
        wait(feed.check_output)
    if summary := feed.summary():
        print(f"\n{summary}", file=sys.stderr)
    return 0
