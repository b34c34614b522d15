"""Fails the calls that look fine but measured the wrong thing, and says in one line why a call failed."""

import asyncio
import json
import os
import re
import ssl
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
import httpx

from ..._core import catalog, names
from ..._export.standard import TIME_TO_FIRST_CHUNK
from . import apis
from .plan import Target

TRUNCATED = "truncated_input"
EXCESS = "excess_output"
TIMEOUT = "timeout"
CANNOT_CONNECT = "cannot_connect"
BROKEN = "broken_connection"
UNREADABLE = "unreadable_reply"

_LEAST_SHARE = 0.8
_WRONG_TARGET = {"401", "403", "404", "405", CANNOT_CONNECT, UNREADABLE}
_CONNECTING = (aiohttp.ClientConnectorError, aiohttp.ServerTimeoutError, aiohttp.ClientHttpProxyError)


class Expected(NamedTuple):
    """What the server's counts must be like, if it did what it was asked."""

    fewest_input_tokens: int
    most_output_tokens: int


def check(record: dict[str, Any], expected: Expected) -> None:
    counted = record.get(names.INPUT_TOKENS)
    # Some providers put no limit on reasoning, and some count a few closing tokens.
    written = record.get(names.OUTPUT_TOKENS, 0) - record.get(names.REASONING_TOKENS, 0)
    if record.get(names.WITHHELD) == "unreadable":
        fail(record, UNREADABLE)
    elif counted and counted < _LEAST_SHARE * expected.fewest_input_tokens:
        fail(record, TRUNCATED)
    elif written > 1.25 * expected.most_output_tokens + 10:
        fail(record, EXCESS)


def note_error(record: dict[str, Any], error: Exception) -> None:
    """What was timed before a connection broke or the time ran out stays, as it would for an app."""
    if record.get(names.OUTCOME) == "ok":
        fail(record, cause_of(error))
    record.update({names.OUTCOME: "error", names.ERROR_TYPE: cause_of(error)})
    if record.get(names.WAIT_OUTCOME) == "cancelled":  # The library took the timeout for an app that had left.
        record[names.WAIT_OUTCOME] = "error"


def cause_of(error: Exception) -> str:
    """The `error.type` to save, which must not change with the HTTP client that bench uses."""
    if isinstance(error, _CONNECTING):
        return CANNOT_CONNECT
    return TIMEOUT if isinstance(error, asyncio.TimeoutError) else BROKEN


def fail(record: dict[str, Any], cause: str) -> None:
    """Makes it a call that was never answered, so that nothing takes its figures for those of the planned workload."""
    for name in (names.WITHHELD, TIME_TO_FIRST_CHUNK, *(figure.name for figure in catalog.FIGURES.values())):
        if name != catalog.DURATION.name:  # It says for how long the call was part of the load.
            record.pop(name, None)
    record.update({names.OUTCOME: "error", names.WAIT_OUTCOME: "error", names.ERROR_TYPE: cause})
    record[catalog.STREAM_WAIT.name] = record.get(catalog.DURATION.name)


def means_wrong_target(record: Mapping[str, Any]) -> bool:
    """Whether, from a target that has yet to answer, this points to a bad URL, key or model."""
    cause = str(record.get(names.ERROR_TYPE))
    # With no token at all, as from a web page, or from a TLS port that is spoken to in plain.
    if cause in (BROKEN, "incomplete_stream"):
        return catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name not in record
    return cause in _WRONG_TARGET or (cause.isdigit() and cause.startswith("3"))


def says_busy(record: Mapping[str, Any]) -> bool:
    """Whether the server answered with a status that may only mean that it was busy."""
    cause = str(record.get(names.ERROR_TYPE))
    return cause == "429" or (cause.isdigit() and cause.startswith("5"))


def may_come_from_load(record: Mapping[str, Any]) -> bool:
    """Whether the same request might work at a lower load."""
    cause = str(record.get(names.ERROR_TYPE))
    refused = cause.isdigit() and cause.startswith("4") and cause not in ("408", "429")
    return not refused and cause not in (TRUNCATED, EXCESS, UNREADABLE)


def explain(
    record: Mapping[str, Any], target: Target, expected: Expected, status: int, reply: bytes, error: Exception | None
) -> str:
    cause = record.get(names.ERROR_TYPE)
    if cause == TRUNCATED:
        return _truncation(target, record[names.INPUT_TOKENS], expected.fewest_input_tokens)
    if cause == EXCESS:
        return (
            f"the server claimed {record[names.OUTPUT_TOKENS]:,} output tokens where at most "
            f"{expected.most_output_tokens:,} were asked for, so it miscounts or ignores the limit"
        )
    if cause == TIMEOUT:
        return "the reply did not end within the timeout"
    if cause == CANNOT_CONNECT and error:
        return f"cannot connect to {target.endpoint}: {_root_cause(error)}"
    if status < 300 and (said := _said_in_stream(reply)):
        return f"the server reported an error in its reply:{_quoted(said, target)}"
    if error is not None and status < 300:
        return f"the connection to {target.endpoint} broke ({type(error).__name__})"
    if status >= 300:
        return f"{target.endpoint} answered {status}{_quoted(_said_in_body(reply), target)}{_advice(status, target)}"
    if cause in (UNREADABLE, "incomplete_stream"):
        return f"the reply from {target.endpoint} is not a whole stream of the {target.api} API"
    return f"the server reported {cause} in its reply"


def _truncation(target: Target, counted: int, fewest_tokens: int) -> str:
    remedy = (
        f"raise it with the extra field options.num_ctx, to {2 ** (fewest_tokens * 3 // 2).bit_length()} or so"
        if target.api == "ollama"
        else "raise it on the server (for Ollama, OLLAMA_CONTEXT_LENGTH)"
    )
    return (
        f"the server counted {counted:,} input tokens of {fewest_tokens:,} or more that were sent, "
        f"so it probably cut the prompt to its context size; {remedy}"
    )


def _root_cause(error: BaseException) -> str:
    """Never in aiohttp's words, which hold the URL and the headers."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    for _ in range(10):
        error = error.__cause__ or error.__context__ or error
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({getattr(error, 'verify_message', None) or error.reason})"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
    return "timed out" if isinstance(error, (asyncio.TimeoutError, asyncio.CancelledError)) else type(error).__name__


def _said_in_body(reply: bytes) -> str:
    try:
        return _message(json.loads(reply))
    except (ValueError, RecursionError):
        text = reply.decode(errors="replace").strip()
        return "" if text.startswith("<") else text  # A proxy's page of HTML says no more than its status.


def _said_in_stream(reply: bytes) -> str:
    return next(filter(None, map(_message, reversed(list(apis.frames(reply))))), "")


def _message(said: Any) -> str:
    """Finds the words in an error of any of the APIs. A frame of content has none in these places."""
    for key in ("response", "error", "message", "detail"):
        said = said.get(key, said) if isinstance(said, dict) else said
    return said if isinstance(said, str) else ""


def _quoted(said: str, target: Target) -> str:
    if not said:
        return ""
    # Servers repeat the key that they refuse, with or without a word like "Bearer" before it.
    secrets = [target.key or "", *(value for value in httpx.URL(target.url).params.values() if len(value) > 10)]
    secrets += [part for value in target.headers.values() for part in (value, *re.findall(r"[^\s=;,]{4,}", value))]
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        said = said.replace(secret, "***")
    said = " ".join(said.split())
    return f' "{said[:200]}{"..." * (len(said) > 200)}"'


def _advice(status: int, target: Target) -> str:
    if status in (401, 403):
        if target.key_env:
            return f"; check the key in {target.key_env}"
        if target.headers:
            return "; check the headers, and whether it needs a key too"
        return "; no key was sent, so name the variable that holds one with --key-env, or key_env in a plan"
    if status in (404, 405):
        return "; check the base URL, the API and the model"
    return "; redirects are not followed, so give the final URL" if status < 400 else ""
