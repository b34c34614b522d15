"""Turns a target's settings into where to call and with which key."""

import ipaddress
import os
import re
from collections.abc import Mapping
from typing import Any

import httpx

from ..errors import UsageError
from . import apis, values
from .plan import Target

# A provider's usual variable is read only for that provider's own host. Any other host gets the key that is named.
_USUAL_KEYS = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}
_OLLAMA_PORT = 11434
_LOCAL_DOMAINS = (".local", ".localhost", ".internal", ".lan", ".home.arpa")


def _base_url(value: Any) -> httpx.URL:
    """No message repeats the URL, which may hold a secret."""
    written = values.text(value)
    try:
        url = httpx.URL(written)
        usable = url.scheme in ("http", "https") and url.host and 0 < (80 if url.port is None else url.port) < 65536
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable or " " in written:
        raise UsageError("write a whole URL, such as http://localhost:8080/v1")
    if url.userinfo:
        raise UsageError("take the credentials out of the URL: keys come from the environment, by key_env")
    return url


def _variable(value: Any) -> str:
    name = values.text(value)
    # Some keys would pass for names, but none is in capitals. What is not a name is never repeated.
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) and name not in os.environ:
        raise UsageError("write the name of an environment variable that is set, such as MY_API_KEY, never the key")
    return name


CHECKS: dict[str, values.Check] = {
    "name": values.text,
    "base_url": _base_url,
    "model": values.text,
    "api": values.one_of(apis.APIS),
    "key_env": _variable,
    "local": values.switch,
    "extra": values.request_fields,
}


def build(settings: Mapping[str, Any]) -> Target:
    base: httpx.URL = settings["base_url"]
    name = settings.get("name", settings["model"])
    api = settings.get("api") or _likely_api(base)
    key_env = settings.get("key_env") or (_USUAL_KEYS.get(base.host) if base.scheme == "https" else None)
    path, mark, query = base.raw_path.decode().partition("?")
    return Target(
        name=name,
        api=api,
        url=f"{base.scheme}://{base.netloc.decode()}{apis.call_path(api, path)}{mark}{query}",
        model=settings["model"],
        local=settings.get("local", is_nearby(base.host)),
        key=_key(name, key_env) if key_env else None,
        key_env=key_env,
        extra=settings.get("extra", {}),
    )


def _likely_api(base: httpx.URL) -> str:
    path = base.path.rstrip("/")
    if base.host == "api.anthropic.com" or path.endswith("/v1/messages"):
        return "anthropic"
    if path.endswith("/api/chat") or (base.port == _OLLAMA_PORT and path in ("", "/api")):
        return "ollama"
    return "openai"


def is_nearby(host: str) -> bool:
    """On this machine or a private network, going by the name alone."""
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_DOMAINS)


def _key(target: str, variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise UsageError(f"{target} needs a key, and the environment variable {variable} is not set")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a character that no key has, such as a line break or a curly quote")
    return key
