"""`run --proxy`: a relay for each variable by which the vendors' SDKs take a base URL."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from yarl import URL

from .... import _options
from ... import measuring
from ..addresses import bypassing_proxies, http_url
from ..proxy.relay import Relay

VENDORS = {
    "OPENAI_BASE_URL": "https://api.openai.com/v1",
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com",
    "OLLAMA_HOST": "http://127.0.0.1:11434",
}


def upstreams(environment: Mapping[str, str]) -> dict[str, URL]:
    """Where each variable points, or else its vendor's address."""
    found = {}
    for variable, vendor in VENDORS.items():
        text = environment.get(variable, "").strip() or vendor
        found[variable] = http_url(_ollama_url(text) if variable == "OLLAMA_HOST" else text, variable)
    return found


def _ollama_url(text: str) -> str:
    """Ollama also takes a host alone, a port alone, or both without a scheme."""
    if "://" in text:
        return text
    address, slash, path = text.partition("/")
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdigit()):
        host, port = address, "11434"
    return f"http://{host or '127.0.0.1'}:{port}{slash}{path}"


@contextlib.contextmanager
def relaying(log: str) -> Iterator[dict[str, str]]:
    """Gives the variables for the program. The relays' calls go to `log`, like those of any Python below `run`."""
    os.environ[_options.RUN_LOG] = log
    variables, addresses = bypassing_proxies(os.environ), []
    with measuring.relayed_calls(), contextlib.ExitStack() as stack:
        for variable, upstream in upstreams(os.environ).items():
            # The path stays in the variable, where SDKs that look at it, and relative redirects, expect it.
            relay = Relay(upstream.origin())
            stack.enter_context(relay.serving())
            local = upstream.with_scheme("http").with_host("127.0.0.1").with_port(relay.port)
            variables[variable] = str(local)
            addresses.append(f"127.0.0.1:{relay.port}")
        yield {**variables, _options.RUN_RELAYS: ",".join(addresses)}
