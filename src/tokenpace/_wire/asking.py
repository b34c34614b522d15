"""Adds `stream_options.include_usage` to the body of an OpenAI-style request."""

import json

from tokenpace._wire.fields import Json

_OPTION = b'"stream_options":{"include_usage":true}'
_END = 4096


def with_usage(body: bytes, made_from: Json | None = None) -> bytes | None:
    """A copy of `body` that asks for usage; None if it is no JSON object or the app has made its own choice.

    `made_from` saves searching a long prompt. The end is still searched, where a custom encoder would add a field.
    """
    start = -_END if made_from and "stream_options" not in made_from else 0
    if body.rfind(b"stream_options", start) < 0:
        return _appended(body)
    try:
        request = json.loads(body.decode())
        if not isinstance(request, dict):
            return None
        if "stream_options" not in request:
            return _appended(body)
        options = {} if request["stream_options"] is None else request["stream_options"]
        if not isinstance(options, dict) or options.get("include_usage") is not None:
            return None
        request["stream_options"] = {**options, "include_usage": True}
        return json.dumps(request, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None


def _appended(body: bytes) -> bytes | None:
    """A prompt may run to megabytes, so this copies it once and parses nothing."""
    opening, trimmed = body[:256].lstrip(), body.rstrip()
    if not (opening.startswith(b"{") and opening[1:].lstrip().startswith(b'"') and trimmed.endswith(b"}")):
        return None
    return b"".join((memoryview(trimmed)[:-1], b",", _OPTION, b"}"))
