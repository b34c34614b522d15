"""Gemini's Interactions API."""

import re

from tokenpace._core.reply import Request
from tokenpace._wire.fields import Json, count, mapping, mappings, name, text, total
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally


def describe(path: str, body: Json) -> Request | None:
    model, stream = name(body.get("model")) or name(body.get("agent")), body.get("stream") is True
    is_receipt = body.get("background") is True and not stream
    return Request("generate_content", model, stream) if model and "input" in body and not is_receipt else None


def frame(tally: Tally, event: str, payload: Json) -> None:
    kind = text(payload.get("event_type")) or event
    interaction = mapping(payload.get("interaction"))
    if kind == "step.delta":
        _content(tally, mapping(payload.get("delta")))
    elif kind == "step.start":
        _content(tally, mapping(payload.get("step")))
    elif kind == "interaction.created":
        tally.identify(interaction.get("model"), interaction.get("id"))
    elif kind == "interaction.completed":
        whole(tally, interaction)
        tally.end()


def whole(tally: Tally, payload: Json) -> bool:
    tally.identify(payload.get("model"), payload.get("id"))
    for step in mappings(payload.get("steps")):
        for summary in mappings(step.get("summary")):
            tally.reasoning(summary.get("text"), summary=True)
    tally.finish(payload.get("status"))
    if payload.get("status") == "failed":
        tally.fail(next(iter(mappings(payload.get("errors"))), None))
    usage = mapping(payload.get("usage"))
    thoughts = count(usage.get("total_thought_tokens"))
    tally.usage(
        total(count(usage.get("total_input_tokens")), count(usage.get("total_tool_use_tokens"))),
        total(count(usage.get("total_output_tokens")), thoughts),
        count(usage.get("total_cached_tokens")),
        thoughts,
    )
    return "status" in payload and ("steps" in payload or "usage" in payload)


def _content(tally: Tally, item: Json) -> None:
    """Reads the start of a step, or a delta to one."""
    kind = text(item.get("type"))
    if kind in ("thought", "thought_summary"):
        for part in mappings(item.get("summary")) or [mapping(item.get("content"))]:
            tally.reasoning(part.get("text"), summary=True)
    elif kind == "model_output":
        for part in mappings(item.get("content")):
            tally.answer(part.get("text"), part.get("data"))
    elif kind in ("text", "image", "audio", "video", "document", "arguments_delta"):
        tally.answer(item.get("text"), item.get("data"), item.get("uri"), item.get("arguments"))
    elif kind.endswith("_call"):
        tally.answer(item.get("name"))


FORMAT = Format(
    describe,
    frame,
    whole,
    # the interaction's own events, error
    notable=re.compile(rb"r(?:action\.|ror)"),
    marker=b'"delta"',
)
