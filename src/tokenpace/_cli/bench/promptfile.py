"""Reads the user's own prompts: plain text with one on each line, or JSON."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import textfiles
from ..errors import UsageError
from .plan import Message

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_LOOKS_LIKE_JSON = re.compile(r'\s*(\[\s*"|(\[\s*)?\{\s*")')
_GAP = re.compile(r"[\s\ufeff]*")
_SHAPES = 'write a string, {"prompt": "..."} or {"messages": [{"role": "user", "content": "..."}]}'


def read(path: Path) -> tuple[list[Message], ...]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        raise UsageError(f"{path} is a table: give plain text with a prompt on each line, or JSON Lines")
    text = textfiles.read(path)
    if suffix in (".json", ".jsonl", ".ndjson") or _LOOKS_LIKE_JSON.match(text):
        prompts = [_prompt(value, f"{path}, {place}") for place, value in _json_values(path, text)]
    else:
        lines = (line.removeprefix("\ufeff").strip() for line in text.split("\n"))
        prompts = [[{"role": "user", "content": line}] for line in lines if line]
    if not prompts:
        raise UsageError(f"{path} holds no prompts")
    return tuple(prompts)


def _json_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Takes JSON Lines, one array, or objects that are spread over several lines."""
    decoder, end, line, counted = json.JSONDecoder(), 0, 1, 0
    while (gap := _GAP.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line} is not valid JSON: {error}") from None
        if isinstance(value, list):
            yield from ((f"line {line}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value


def _prompt(value: Any, place: str) -> list[Message]:
    if isinstance(value, dict):
        value = value.get("messages") or value.get("prompt")
    if isinstance(value, str):
        value = [{"role": "user", "content": value}]
    if not isinstance(value, list):
        raise UsageError(f"{place} is not a prompt: {_SHAPES}")
    messages = [_message(item, place) for item in value]
    # Data sets end each conversation with the answer, which is the model's to give.
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not any(message["role"] == "user" for message in messages):
        raise UsageError(f"{place} has no message from the user")
    return messages


def _message(value: Any, place: str) -> Message:
    role = str(value.get("role")).strip().lower() if isinstance(value, dict) else None
    if role not in _ROLES:
        raise UsageError(f"{place}: each message needs a role, one of {', '.join(_ROLES)}")
    content = value.get("content")
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str) or not content.strip():
        raise UsageError(f"{place}: a {role} message is empty, or holds something other than text")
    return {"role": _ROLES[role], "content": content}
