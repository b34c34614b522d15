"""The URLs that users give, and the proxies on the way to them."""

import contextlib
import urllib.request
from collections.abc import Mapping

from yarl import URL

from ..errors import UsageError

THIS_MACHINE = ("127.0.0.1", "localhost", "::1", "0.0.0.0")


def http_url(text: str, name: str) -> URL:
    """The refusal does not repeat `text`, which may hold a password."""
    with contextlib.suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port and text.isprintable() and " " not in text:
            return url
    raise UsageError(f"{name} must be an http or https URL, such as http://localhost:11434")


def proxy_for(upstream: URL) -> URL | None:
    """aiohttp's `trust_env` would also add the passwords in ~/.netrc to requests."""
    proxy = urllib.request.getproxies().get(upstream.scheme)
    if not proxy or urllib.request.proxy_bypass(f"{upstream.host}:{upstream.port}"):
        return None
    if upstream.scheme == "http" and upstream.host in THIS_MACHINE:
        return None  # The prompts for a local model are not to leave the machine in the clear.
    return http_url(proxy if "://" in proxy else f"http://{proxy}", f"{upstream.scheme.upper()}_PROXY")


def bypassing_proxies(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep a client's requests for loopback away from the proxy in `HTTP_PROXY`."""
    bypassed = environment.get("no_proxy") or environment.get("NO_PROXY")
    if bypassed != "*":
        bypassed = ",".join(filter(None, (bypassed, "127.0.0.1", "localhost")))
    return {"no_proxy": bypassed, "NO_PROXY": bypassed}
