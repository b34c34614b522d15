"""Turns a target's settings into where to call, by which proxy, and with which key and headers."""

import ipaddress
import os
import re
import urllib.request

import httpx

from ..errors import UsageError
from . import apis
from .plan import Target
from .schema import TargetTable

# A provider's usual variable is read only for that provider's own host. Any other host gets the key that is named.
_USUAL_KEYS = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}
_OLLAMA_PORT = 11434
_LOCAL_DOMAINS = (".local", ".localhost", ".internal", ".lan", ".home.arpa")
# With no braces it must be a word of its own, so that a `$` inside a secret stays as it is.
_REFERENCE = re.compile(r"\$\{(\w+)\}|(?<!\S)\$([A-Z_][A-Z0-9_]*)(?!\S)")


def build(table: TargetTable) -> Target:
    base, name = table.base_url, table.name or table.model
    api = table.api or _likely_api(base)
    headers = {
        header: _REFERENCE.sub(lambda match: _secret(match[1] or match[2], f"a header of {name}"), value)
        for header, value in (table.headers or {}).items()
    }
    needs_usual_key = base.scheme == "https" and not {"authorization", "x-api-key"} & set(headers)
    key_env = table.key_env or (_USUAL_KEYS.get(base.host) if needs_usual_key else None)
    path, mark, query = base.raw_path.decode().partition("?")
    return Target(
        name=name,
        api=api,
        url=f"{base.scheme}://{base.netloc.decode()}{apis.call_path(api, path)}{mark}{query}",
        model=table.model,
        local=_is_nearby(base.host) if table.local is None else table.local,
        key=_secret(key_env, f"the key of {name}") if key_env else None,
        key_env=key_env,
        extra=table.extra or {},
        headers=headers,
        proxy=_proxy(base),
    )


def _likely_api(base: httpx.URL) -> str:
    path = base.path.rstrip("/")
    if base.host == "api.anthropic.com" or path.endswith("/v1/messages"):
        return "anthropic"
    if path.endswith("/api/chat") or (base.port == _OLLAMA_PORT and path in ("", "/api")):
        return "ollama"
    return "responses" if path.endswith("/responses") else "openai"


def _is_nearby(host: str) -> bool:
    """On this machine or a private network, going by the name alone."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_DOMAINS)


def _proxy(base: httpx.URL) -> str | None:
    """Looked up once. aiohttp would do it in a thread for every call, and send what .netrc holds as well."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(base.scheme) or proxies.get("all")
    if not proxy or _is_nearby(base.host) or urllib.request.proxy_bypass(base.host):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _secret(variable: str, purpose: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not secret:
        raise UsageError(f"the environment variable {variable} is not set, and {purpose} comes from it")
    if not (secret.isascii() and secret.isprintable()):
        raise UsageError(f"{variable} holds a character that no key has, such as a line break or a curly quote")
    return secret
