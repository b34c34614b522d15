"""Cohere's chat, version 2."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import Json, count, is_list, mapping, mappings, name, text
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally


def describe(path: str, body: Json) -> Request | None:
    model = name(body.get("model"))
    return Request("chat", model, body.get("stream") is True) if model and is_list(body.get("messages")) else None


def fits(event: str, payload: Json) -> bool:
    kind = text(payload.get("type")) or event
    return kind.startswith(("message-", "content-", "tool-", "citation-")) or "finish_reason" in payload


def frame(tally: Tally, event: str, payload: Json) -> None:
    kind, delta = text(payload.get("type")) or event, mapping(payload.get("delta"))
    if kind == "message-start":
        tally.identify(id=payload.get("id"))
    elif kind == "message-end":
        tally.finish(delta.get("finish_reason"))
        if delta.get("error"):
            tally.fail(delta["error"])
        usage(tally, mapping(delta.get("usage")))
        tally.end()
    else:
        _message(tally, mapping(delta.get("message")))


def whole(tally: Tally, payload: Json) -> None:
    tally.identify(id=payload.get("id"))
    _message(tally, mapping(payload.get("message")))
    tally.finish(payload.get("finish_reason"))
    usage(tally, mapping(payload.get("usage")))


def _message(tally: Tally, message: Json) -> None:
    """A stream has one object where a whole reply has a list of them."""
    tally.reasoning(message.get("tool_plan"))
    content = message.get("content")
    for part in mappings(content) or [mapping(content)]:
        tally.reasoning(part.get("thinking"))
        tally.text(part.get("text"))
    calls = message.get("tool_calls")
    for call in mappings(calls) or [mapping(calls)]:
        function = mapping(call.get("function"))
        tally.tool_call(function.get("name"), function.get("arguments"), opens=bool(call.get("id")))


def usage(tally: Tally, counts: Json) -> None:
    # `tokens` is what the model processed. The bill leaves out the prompt template, and serves when it is all there is.
    tokens = mapping(counts.get("tokens")) or mapping(counts.get("billed_units"))
    tally.usage(
        count(tokens.get("input_tokens")),
        count(tokens.get("output_tokens")),
        count(counts.get("cached_tokens")),
        count(tokens.get("reasoning_tokens")),
    )


FORMAT = Format(fits, frame, whole)
