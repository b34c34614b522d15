"""Anthropic's Messages and legacy text completions: direct, on Vertex, and inside Bedrock's frames."""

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
_TIERS = ("speed", "service_tier")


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


def fits(event: str, payload: Json) -> bool:
    kind = text(payload.get("type")) or event
    return kind.startswith(("message_", "content_block_")) or is_list(payload.get("content")) or "completion" in payload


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
        tally.text(payload["completion"])
        tally.finish(payload.get("stop_reason"))


def whole(tally: Tally, payload: Json) -> None:
    tally.identify(payload.get("model"), payload.get("id"), payload.get("provider"))
    for block in mappings(payload.get("content")):
        _content(tally, block)
    tally.finish(payload.get("stop_reason"))
    _usage(tally, mapping(payload.get("usage")))


def _content(tally: Tally, block: Json) -> None:
    """Reads a block or a delta to one. Tool results, citations and compaction are not the model's output."""
    kind = text(block.get("type"))
    if kind in ("text", "text_delta"):
        tally.text(block.get("text"))
    elif kind == "input_json_delta":
        tally.tool_call(arguments=block.get("partial_json"))
    elif kind.endswith("tool_use"):
        tally.tool_call(block.get("name"), block.get("input"), opens=True)
        if kind != "tool_use":
            tally.server_work(starts_here=True)
    elif kind == "redacted_thinking":
        tally.reasoning_begins()
        tally.sealed_reasoning()
    elif kind in ("thinking", "thinking_delta", "signature_delta"):
        tally.reasoning_begins()
        tally.reasoning(block.get("thinking"))
        if block.get("signature"):
            tally.signature()
    elif kind.endswith("_tool_result") or kind in ("compaction", "compaction_delta", "fallback"):
        tally.server_work(starts_here=True)
        tally.identify(mapping(block.get("to")).get("model"))


def _usage(tally: Tally, usage: Json) -> None:
    tally.notes.update({key: usage[key] for key in _TIERS if usage.get(key)})
    tally.service_tier(*map(tally.notes.get, _TIERS))
    iterations = mappings(usage.get("iterations"))
    if any(each.get("type") != "message" for each in iterations) or any(mapping(usage.get("server_tool_use")).values()):
        tally.server_work()
    for each in iterations:
        if each.get("type") == "fallback_message":
            tally.identify(each.get("model"))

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
        parts.get("cache_creation_input_tokens"),
    )


FORMAT = Format(fits, frame, whole)
