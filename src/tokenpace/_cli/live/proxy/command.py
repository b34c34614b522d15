"""The flags of `tokenpace proxy`, and its life from the first line to the summary."""

import argparse
import contextlib
import functools
import os
import sys

from ... import measuring
from ...errors import UsageError
from .. import flags, stopping
from ..addresses import THIS_MACHINE, http_url
from ..feed import Feed
from ..page_server import PageServer
from .relay import Relay

STANDARD_PORT = 4319


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("upstream", metavar="URL", help="where the calls go, such as https://api.openai.com")
    flags.add_port(parser, STANDARD_PORT)
    flags.add_web(parser)
    flags.add_shared(parser)


def run(arguments: argparse.Namespace) -> int:
    upstream = http_url(arguments.upstream, "the upstream")
    if upstream.user or upstream.password or upstream.query_string or upstream.fragment:
        raise UsageError("the upstream's URL cannot have a user, a query or a fragment; the client can send its own")
    if upstream.host in THIS_MACHINE and upstream.port == arguments.port:
        raise UsageError("the upstream's address is the proxy's own; choose another --port")
    measuring.check()
    feed, relay = Feed(arguments), Relay(upstream, arguments.port)
    advice = f"Give your program {relay.url} in place of {upstream}"
    page_server = PageServer(feed.open_page("proxy", f"{advice}.")) if arguments.web else None
    take = functools.partial(feed.add, logged_to=os.environ.get("TOKENPACE_LOG_FILE"))
    with (
        stopping.signals() as wait,
        page_server.serving() if page_server else contextlib.nullcontext(),
        measuring.relayed_calls(on_call=take),
        relay.serving(),
    ):
        print(f"{advice} to measure its calls. Ctrl-C stops.", file=sys.stderr)
        if page_server:
            print(f"Open {page_server.url} for a live page of the calls.", file=sys.stderr)
        wait(feed.check_output)
    if summary := feed.summary():
        print(f"\n{summary}", file=sys.stderr)
    return 0
