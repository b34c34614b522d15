"""The flags of `tokenpace demo`, and the clients, pipeline and rows of each of its modes."""

import argparse
import contextlib
import os
import random
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import openai
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from rich.text import Text

import tokenpace

from ...._export.flusher import Flusher
from ...._export.pipeline import Pipeline
from ... import measuring
from ...console import Console
from ...errors import UsageError
from .. import flags, stopping
from ..addresses import bypassing_proxies, http_url
from ..feed import Feed
from ..page_server import PageServer
from ..receiver import Receiver
from ..server import Server
from . import scenes
from .simulator import Simulator

_ENDPOINTS = [f"OTEL_EXPORTER_OTLP_{signal}ENDPOINT" for signal in ("", "TRACES_", "METRICS_")]
_VISITORS = 5
_NEXT_STEPS = """
To see your own calls, add one line to your app:
  [bold]import tokenpace; tokenpace.instrument(console=True)[/]
or leave it as it is, and start it with:
  [bold]tokenpace run -- python app.py[/]"""


def configure(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--loop",
        action="store_true",
        help="keep simulated traffic going to OTEL_EXPORTER_OTLP_ENDPOINT (default: http://localhost:4318)",
    )
    source.add_argument(
        "--base-url", metavar="URL", help="call a real OpenAI-style endpoint instead, with OPENAI_API_KEY if it is set"
    )
    parser.add_argument("--model", help="the model to call at --base-url")
    flags.add_web(parser)
    flags.add_shared(parser)


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.base_url) != bool(arguments.model):
        raise UsageError("--base-url and --model go together")
    measuring.check()
    _prepare_environment()
    console = Console(highlight=False, soft_wrap=True)
    indent = "" if arguments.loop else "  "
    feed = Feed(arguments, lambda row: console.print(_styled(indent + row, console)))
    page = feed.open_page("demo", "The demo's calls show here in a moment.") if arguments.web else None
    server = PageServer(page) if page else Server()
    Receiver(server.app, feed.add)
    with server.serving():
        if page:
            console.print(f"Open {server.url} for a live page of the calls.")
        _play(arguments, console, server.url, feed)
        if arguments.loop or feed.objective:
            console.print(Text(f"\n{feed.summary()}"))
        if arguments.loop:
            return 0
        console.print(_NEXT_STEPS)
        if page:
            page.end("the demo has ended")
            with stopping.signals() as wait:
                print(f"The page stays at {server.url} until Ctrl-C.", file=sys.stderr, flush=True)
                wait()
    return 0


def _play(arguments: argparse.Namespace, console: Console, receiver_url: str, feed: Feed) -> None:
    # The loop is there to fill a dashboard, unless the page is what it fills.
    exporting = (arguments.loop and not arguments.web) or any(map(os.environ.get, _ENDPOINTS))
    with _measuring(receiver_url, exporting), contextlib.ExitStack() as stack:
        if arguments.base_url:
            client = stack.enter_context(_real_client(arguments.base_url))
            console.print("[bold]tokenpace demo[/]: three short calls to your endpoint, through the openai SDK.")
            tour = scenes.real_tour(arguments.model, arguments.base_url)
            _tour(console, client, tour, feed, may_fail=False)
        elif arguments.loop:
            clients = stack.enter_context(_simulated_clients("simulated-a", "simulated-b"))
            console.print("[bold]tokenpace demo[/]: traffic from [bold]simulated[/] providers.")
            console.print("Ctrl-C stops.\n")
            _loop(clients, feed)
        else:
            (client,) = stack.enter_context(_simulated_clients("simulated"))
            console.print("[bold]tokenpace demo[/]: the openai SDK calls [bold]simulated[/] providers on this machine.")
            console.print("Each row is measured as it would be in your app, and arrives here over OTLP.")
            _tour(console, client, scenes.TOUR, feed, may_fail=True)


def _prepare_environment() -> None:
    os.environ.update(bypassing_proxies(os.environ))
    os.environ["OTEL_TRACES_SAMPLER"] = "always_on"
    os.environ.setdefault("OTEL_METRIC_EXPORT_INTERVAL", "5000")
    if "service.name=" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        os.environ.setdefault("OTEL_SERVICE_NAME", "tokenpace-demo")


@contextlib.contextmanager
def _measuring(receiver_url: str, exporting: bool) -> Iterator[None]:
    pipeline = Pipeline()
    traces = (exporting and pipeline.provider("traces")) or TracerProvider(shutdown_on_exit=False)
    metrics = (exporting and pipeline.provider("metrics")) or NoOpMeterProvider()
    # Not batched, so that a call's row has arrived by the time that the call returns.
    traces.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{receiver_url}/v1/traces")))
    measuring.start(traces, metrics)
    try:
        yield
    finally:
        tokenpace.uninstrument()
        pipeline.close(Flusher(), 3)


@contextlib.contextmanager
def _simulated_clients(*providers: str) -> Iterator[list[openai.OpenAI]]:
    clients, provider_names = [], {}
    with contextlib.ExitStack() as stack:
        for provider in providers:
            simulator = Simulator()
            stack.enter_context(simulator.serving())
            provider_names[f"127.0.0.1:{simulator.port}"] = provider
            direct = openai.DefaultHttpxClient(trust_env=False)
            client = openai.OpenAI(base_url=f"{simulator.url}/v1", api_key="simulated", http_client=direct)
            clients.append(stack.enter_context(client))
        tokenpace.instrument(provider_names=provider_names)
        yield clients


def _real_client(base_url: str) -> openai.OpenAI:
    http_url(base_url, "--base-url")
    key = os.environ.get("OPENAI_API_KEY", "").strip() or "none"
    if not (key.isascii() and key.isprintable()):
        raise UsageError("OPENAI_API_KEY holds a character that cannot be sent in a header")
    return openai.OpenAI(base_url=base_url, api_key=key, timeout=120)


def _tour(console: Console, client: openai.OpenAI, tour: Sequence[scenes.Scene], feed: Feed, may_fail: bool) -> None:
    for scene in tour:
        console.print(Text.assemble("\n", (scene.title, "bold"), (f": {scene.caption}", "dim")))
        try:
            scenes.play(client, scene)
        except Exception as error:
            # Any exception: in mid-stream the SDK lets its HTTP client's own through.
            if not (may_fail and isinstance(error, openai.APIError)):
                raise UsageError(_explain(error)) from None
        feed.check_output()


def _explain(error: Exception) -> str:
    if isinstance(error, openai.AuthenticationError):
        return "the endpoint answered 401; set OPENAI_API_KEY to a key for it"
    if isinstance(error, openai.NotFoundError):
        return "the endpoint answered 404; check --model, and whether --base-url should end in /v1"
    if isinstance(error, openai.APIConnectionError):
        return f"cannot reach --base-url: {error.__cause__ or error}"
    return f"the call failed: {str(error)[:300]}"


def _loop(clients: list[openai.OpenAI], feed: Feed) -> None:
    leaving = threading.Event()
    with stopping.signals() as wait, ThreadPoolExecutor(_VISITORS) as pool:
        visits = [
            pool.submit(scenes.keep_visiting, clients, random.Random(seed), leaving.is_set) for seed in range(_VISITORS)
        ]

        def has_failed() -> bool:
            feed.check_output()
            return any(visit.done() for visit in visits)

        try:
            wait(has_failed)
        finally:
            leaving.set()
    for visit in visits:
        visit.result()


def _styled(row: str, console: Console) -> Text:
    if console.is_terminal and len(row) > console.width:
        # The terminal would break the line in the middle of a figure.
        call, _, pace = row.rpartition("  ")
        row = f"{call.rstrip()}\n{'':12}{pace}"
    text = Text(row)
    text.highlight_regex(r"\d\d:\d\d:\d\d", "dim")
    text.highlight_regex(r"[\d.,]+k? tok/s(?! prefill)", "bold green")
    text.highlight_regex(r"[\d.,]+k? tok/s prefill|\S+ to first", "cyan")
    text.highlight_regex("\N{EN DASH} \\(.*?\\)", "red" if "(failed: " in row else "yellow")
    return text
