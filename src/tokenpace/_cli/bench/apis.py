"""How each API is asked for a streamed reply. Measuring the reply is the library's work."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .plan import Message, Target, Workload

Body = dict[str, Any]


def _openai(target: Target, workload: Workload, messages: list[Message]) -> Body:
    # OpenAI's reasoning models refuse `max_tokens`, and many other servers ignore its successor.
    host = urlsplit(target.url).hostname or ""
    renamed = host.endswith((".openai.com", ".openai.azure.com")) or "max_completion_tokens" in target.extra
    return {"messages": messages, "max_completion_tokens" if renamed else "max_tokens": workload.output_tokens}


def _anthropic(target: Target, workload: Workload, messages: list[Message]) -> Body:
    turns: list[Body] = [dict(message) for message in messages if message["role"] != "system"]
    if workload.warm_cache:
        # This API caches only what is marked: the opening, which trials share, and the conversation so far.
        for index in {0, len(turns) - 1}:
            text = turns[index]["content"]
            turns[index]["content"] = [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]
    body = {"messages": turns, "max_tokens": workload.output_tokens}
    system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    return {**body, "system": system} if system else body


def _ollama(target: Target, workload: Workload, messages: list[Message]) -> Body:
    return {"messages": messages, "options": {"num_predict": workload.output_tokens}}


class Api(NamedTuple):
    prefix: str
    path: str
    fields: Callable[[Target, Workload, list[Message]], Body]
    text_at: tuple[str | int, ...]
    """Where a frame of the reply has its text."""


APIS = {
    "openai": Api("/v1", "/chat/completions", _openai, ("choices", 0, "delta", "content")),
    "anthropic": Api("/v1", "/messages", _anthropic, ("delta", "text")),
    "ollama": Api("/api", "/chat", _ollama, ("message", "content")),
}


def call_path(api: str, base_path: str) -> str:
    """Takes a base URL's path as that API's SDK does, or with the version, or with the whole route."""
    prefix, path = APIS[api].prefix, APIS[api].path
    base = base_path.rstrip("/").removesuffix(path)
    # OpenAI-style servers differ in where they put the version, so only a bare host is given one.
    complete = bool(base) if api == "openai" else base.endswith(prefix)
    return base + ("" if complete else prefix) + path


def headers(target: Target) -> dict[str, str]:
    if target.api == "anthropic":
        return {"anthropic-version": "2023-06-01", **({"x-api-key": target.key} if target.key else {})}
    return {"authorization": f"Bearer {target.key}"} if target.key else {}


def body(target: Target, workload: Workload, messages: list[Message]) -> Body:
    ours = {"model": target.model, "stream": True, **APIS[target.api].fields(target, workload, messages)}
    return _merged(ours, target.extra)


def _merged(base: Body, extra: Body) -> Body:
    merged = dict(base)
    for key, value in extra.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both else value
    return merged


def reply_text(api: str, reply: bytes) -> str:
    """What the model said, for the next turn of a conversation."""
    return "".join(_texts(APIS[api].text_at, reply))


def _texts(where: tuple[str | int, ...], reply: bytes) -> Iterator[str]:
    for line in reply.splitlines():
        try:
            value = json.loads(line.removeprefix(b"data:"))
            for step in where:
                value = value[step]
        except (ValueError, LookupError, TypeError):
            continue
        if isinstance(value, str):
            yield value
