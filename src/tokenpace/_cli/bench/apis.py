"""How each API is asked for a streamed reply. Measuring the reply is the library's work."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ..._version import VERSION
from .plan import Prompt, Target, Workload

Body = dict[str, Any]


def _is_openai(target: Target) -> bool:
    return (urlsplit(target.url).hostname or "").endswith((".openai.com", ".openai.azure.com"))


def _openai(target: Target, workload: Workload, prompt: Prompt) -> Body:
    # OpenAI's reasoning models refuse `max_tokens`, and many other servers ignore its successor.
    renamed = _is_openai(target) or "max_completion_tokens" in target.extra
    return {"messages": prompt.messages, "max_completion_tokens" if renamed else "max_tokens": prompt.output_tokens}


def _responses(target: Target, workload: Workload, prompt: Prompt) -> Body:
    fewest = 16 if _is_openai(target) else 1  # OpenAI refuses a lower limit.
    return {"input": prompt.messages, "max_output_tokens": max(prompt.output_tokens, fewest), "store": False}


def _anthropic(target: Target, workload: Workload, prompt: Prompt) -> Body:
    """This API caches only up to a mark, so one goes after whatever a later call will repeat."""

    def marked(text: str) -> Body:
        return {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}

    turns: list[Body] = [dict(message) for message in prompt.messages if message["role"] != "system"]
    if workload.warm_cache:
        for index in {0, len(turns) - 1}:
            turns[index]["content"] = [marked(turns[index]["content"])]
    elif cut := prompt.shared_characters:
        text = turns[0]["content"]
        turns[0]["content"] = [marked(text[:cut]), {"type": "text", "text": text[cut:]}]
    body = {"messages": turns, "max_tokens": prompt.output_tokens}
    system = "\n\n".join(message["content"] for message in prompt.messages if message["role"] == "system")
    return {**body, "system": system} if system else body


def _ollama(target: Target, workload: Workload, prompt: Prompt) -> Body:
    return {"messages": prompt.messages, "options": {"num_predict": prompt.output_tokens}}


class Api(NamedTuple):
    prefix: str
    path: str
    fields: Callable[[Target, Workload, Prompt], Body]
    text_at: tuple[str | int, ...]
    """Where a frame of the reply has its text."""
    text_type: str | None = None
    """The `type` of such a frame, where others have other text in the same place."""


APIS = {
    "openai": Api("/v1", "/chat/completions", _openai, ("choices", 0, "delta", "content")),
    "responses": Api("/v1", "/responses", _responses, ("delta",), "response.output_text.delta"),
    "anthropic": Api("/v1", "/messages", _anthropic, ("delta", "text")),
    "ollama": Api("/api", "/chat", _ollama, ("message", "content")),
}


def call_path(api: str, base_path: str) -> str:
    """Takes a base URL's path as that API's SDK does, or with the version, or with the whole route."""
    prefix, path = APIS[api].prefix, APIS[api].path
    base = base_path.rstrip("/").removesuffix(path)
    # OpenAI-style servers differ in where they put the version, so only a bare host is given one.
    complete = bool(base) if api in ("openai", "responses") else base.endswith(prefix)
    return base + ("" if complete else prefix) + path


def headers(target: Target) -> dict[str, str]:
    ours = {"content-type": "application/json", "user-agent": f"tokenpace/{VERSION}"}
    if target.api == "anthropic":
        ours |= {"anthropic-version": "2023-06-01", **({"x-api-key": target.key} if target.key else {})}
    elif target.key:
        ours["authorization"] = f"Bearer {target.key}"
    return ours | target.headers


def body(target: Target, workload: Workload, prompt: Prompt) -> Body:
    ours = {"model": target.model, "stream": True, **APIS[target.api].fields(target, workload, prompt)}
    return _merged(ours, target.extra)


def most_output_tokens(request: Body, prompt: Prompt) -> int:
    """What a request allows, which extra fields can raise."""
    limit, choices = request.get("max_completion_tokens") or request.get("max_output_tokens"), request.get("n")
    return (limit if isinstance(limit, int) else prompt.output_tokens) * (choices if isinstance(choices, int) else 1)


def _merged(base: Body, extra: Body) -> Body:
    merged = dict(base)
    for key, value in extra.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both else value
    return merged


def reply_text(api: str, reply: bytes) -> str:
    """What the model said, for the next turn of a conversation."""
    return "".join(_texts(APIS[api], reply))


def _texts(api: Api, reply: bytes) -> Iterator[str]:
    for value in frames(reply):
        try:
            if api.text_type and value["type"] != api.text_type:
                continue
            for step in api.text_at:
                value = value[step]
        except (LookupError, TypeError):
            continue
        if isinstance(value, str):
            yield value


def frames(reply: bytes) -> Iterator[Any]:
    """The JSON of each server-sent event or line."""
    for line in reply.splitlines():
        with contextlib.suppress(ValueError, RecursionError):
            yield json.loads(line.removeprefix(b"data:"))
