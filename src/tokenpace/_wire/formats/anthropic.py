"""Anthropic's Messages and legacy text completions: direct, on Vertex, and inside Bedrock's frames."""

import re

from tokenpace._core.reply import Request
from tokenpace._wire.fields import (
    UNKNOWN_MODEL,
    Json,
    count,
    is_conversation,
    is_list,
    mapping,
    mappings,
    name,
    segment,
    text,
    total,
)
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally

_INPUT_PARTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def describe(path: str, body: Json) -> Request | None:
    model, stream = name(body.get("model")), body.get("stream") is True
    if path.endswith("Predict"):
        model = segment(path, "/models/")
        if model == "count-tokens":
            return None
    messages = body.get("messages")
    if (model and is_list(messages)) or (is_conversation(messages) and "max_tokens" in body):
        return Request("chat", model or UNKNOWN_MODEL, stream)
    if model and path.endswith("/complete") and "prompt" in body:
        return Request("text_completion", model, stream)
    return None


def frame(tally: Tally, event: str, payload: Json) -> None:
    kind = text(payload.get("type")) or event
    if kind == "content_block_delta":
        _content(tally, mapping(payload.get("delta")))
    elif kind == "content_block_start":
        _content(tally, mapping(payload.get("content_block")))
    elif kind == "message_start":
        message = mapping(payload.get("message"))
        tally.identify(message.get("model"), message.get("id"), message.get("provider"))
        # The output count here is a placeholder.
        _usage(tally, {**mapping(message.get("usage")), "output_tokens": None, "output_tokens_details": None})
        # A turn that the server resumes can come complete in this one frame.
        if message.get("stop_reason"):
            whole(tally, message)
    elif kind == "message_delta":
        tally.finish(mapping(payload.get("delta")).get("stop_reason"))
        _usage(tally, mapping(payload.get("usage")))
    elif kind == "message_stop":
        tally.end()
    elif "completion" in payload:
        tally.identify(payload.get("model"), payload.get("id"))
        tally.answer(payload["completion"])
        tally.finish(payload.get("stop_reason"))


def whole(tally: Tally, payload: Json) -> bool:
    tally.identify(payload.get("model"), payload.get("id"), payload.get("provider"))
    for block in mappings(payload.get("content")):
        _content(tally, block)
    tally.finish(payload.get("stop_reason"))
    _usage(tally, mapping(payload.get("usage")))
    return is_list(payload.get("content")) or "completion" in payload


def _content(tally: Tally, block: Json) -> None:
    """Reads a block or a delta to one. Tool results, citations and compaction are not the model's output."""
    kind = text(block.get("type"))
    if kind in ("text", "text_delta", "input_json_delta"):
        tally.answer(block.get("text"), block.get("partial_json"))
    elif kind.endswith("tool_use"):
        tally.answer(block.get("name"))
    elif kind == "redacted_thinking":
        tally.sealed_reasoning()
    elif kind in ("thinking", "thinking_delta", "signature_delta"):
        tally.reasoning(block.get("thinking"))
        if block.get("signature"):
            tally.signature()


def _usage(tally: Tally, usage: Json) -> None:
    # The input comes in three parts, and a later frame may revise any of them. Nothing but zeros is a gateway's filler.
    parts = tally.notes
    given = {key: value for key in _INPUT_PARTS if (value := count(usage.get(key))) is not None}
    if any(given.values()):
        parts.update(given)
    tally.usage(
        total(*map(parts.get, _INPUT_PARTS)),
        count(usage.get("output_tokens")),
        parts.get("cache_read_input_tokens"),
        count(mapping(usage.get("output_tokens_details")).get("thinking_tokens")),
    )


FORMAT = Format(
    describe,
    frame,
    whole,
    # message_*, error, redacted_thinking, thinking_delta, a signature, stop_reason
    notable=re.compile(rb'e(?:ssage_|rror|dacted_|lta"(?<=thinking_delta")|"(?<=signature")|ason"(?!: ?null))'),
    marker=b'"delta"',
)
