"""Runs the SDK apps beside another instrumentor, each time in a new process: some cannot be switched off cleanly."""

import importlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import pytest

import tokenpace
from tokenpace import _guard

from .sdks import APPS
from .telemetry import Backend

OPENAI = ("openai_chat", "openai_chat_async", "openai_responses", "openai_responses_async")
ANTHROPIC = ("anthropic", "anthropic_async", "anthropic_helper")
BEDROCK = ("boto3_converse", "boto3_invoke")
_CLAUDE_ON_BEDROCK = "anthropic.claude-sonnet-4-5-20250929-v1:0"  # Instrumentors choose a parser by this name.
_SLOW_IMPORTS = (
    *("openai.resources.chat", "openai.resources.responses", "openai.resources.beta", "anthropic.resources"),
    *("groq.resources", "boto3", "aiohttp", "httpcore", "httpcore2", "pytest", "opentelemetry.sdk.metrics"),
)
_OTEL = "opentelemetry.instrumentation"


class Peer(NamedTuple):
    module: str
    instrumentor: str
    apps: tuple


PEERS = {
    "genai-openai": Peer(f"{_OTEL}.genai.openai", "OpenAIInstrumentor", OPENAI),
    "genai-anthropic": Peer(f"{_OTEL}.genai.anthropic", "AnthropicInstrumentor", ANTHROPIC),
    "genai-bedrock": Peer(f"{_OTEL}.genai.bedrock", "BedrockInstrumentor", BEDROCK),
    "botocore": Peer(f"{_OTEL}.botocore", "BotocoreInstrumentor", BEDROCK),
    "openllmetry-openai": Peer(f"{_OTEL}.openai", "OpenAIInstrumentor", OPENAI),
    "openllmetry-anthropic": Peer(f"{_OTEL}.anthropic", "AnthropicInstrumentor", ANTHROPIC),
    "openllmetry-bedrock": Peer(f"{_OTEL}.bedrock", "BedrockInstrumentor", BEDROCK),
    "openinference-openai": Peer("openinference.instrumentation.openai", "OpenAIInstrumentor", OPENAI),
    "openinference-anthropic": Peer("openinference.instrumentation.anthropic", "AnthropicInstrumentor", ANTHROPIC),
    "httpx": Peer(f"{_OTEL}.httpx", "HTTPXClientInstrumentor", ("groq", "groq_async")),
    "httpx2": Peer(f"{_OTEL}.httpx", "HTTPX2ClientInstrumentor", OPENAI[:2]),
    "urllib3": Peer(f"{_OTEL}.urllib3", "URLLib3Instrumentor", BEDROCK[:1]),
    "aiohttp": Peer(f"{_OTEL}.aiohttp_client", "AioHttpClientInstrumentor", ("openai_over_aiohttp",)),
}


class Run(NamedTuple):
    """What the app got, and the attributes of the spans that it led to."""

    result: list
    ours: list
    theirs: list


def run(backend, name, url, stream, **options):
    earlier = len(backend.spans())
    if name in BEDROCK:
        options["model"] = _CLAUDE_ON_BEDROCK
    result = APPS[name](url, stream, **options)
    spans = [dict(span.attributes) for span in backend.spans()[earlier:]]
    ours = [span for span in spans if "tokenpace.outcome" in span]
    return Run(result, ours, [span for span in spans if "tokenpace.outcome" not in span])


def follow(peer, steps, urls, request_usage="auto"):
    """Takes steps such as "+they +we call -they call". `urls` has a server for each app's name and stream flag.

    Returns, for each "call", a `Run` under each of those keys.
    """
    pytest.importorskip(PEERS[peer].module)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([*_SLOW_IMPORTS, *(other.module for other in PEERS.values())])
    with ProcessPoolExecutor(1, processes) as pool:
        return pool.submit(_follow, PEERS[peer], steps, urls, request_usage).result()


def _follow(peer, steps, urls, request_usage):
    _guard.strict = True
    backend, found = Backend(), []
    providers = {"tracer_provider": backend.tracer_provider, "meter_provider": backend.meter_provider}
    instrumentor = getattr(importlib.import_module(peer.module), peer.instrumentor)()
    actions = {
        "+they": lambda: instrumentor.instrument(**providers),
        "-they": instrumentor.uninstrument,
        "+we": lambda: backend.instrument(request_usage=request_usage),
        "-we": tokenpace.uninstrument,
        "call": lambda: found.append({key: run(backend, key[0], url, key[1]) for key, url in urls.items()}),
    }
    for step in steps.split():
        actions[step]()
    return found
