"""Cohere's chat and generate, version 1: lines of JSON, or the same as server-sent events."""

import re

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, Json, count, mapping, mappings, name, text
from tokenpace._wire.format import Format
from tokenpace._wire.formats.cohere_v2 import finish, usage
from tokenpace._wire.tally import Tally

# Many an app has a /v1/chat of its own that takes a message, so it takes one of these to make it Cohere's.
_TELLTALES = ("model", "chat_history", "preamble", "connectors", "prompt_truncation", "num_generations")


def describe(path: str, body: Json) -> Request | None:
    operation, key = ("chat", "message") if path.endswith("/chat") else ("text_completion", "prompt")
    if not isinstance(body.get(key), str) or not any(telltale in body for telltale in _TELLTALES):
        return None
    model = name(body.get("model")) or UNKNOWN_MODEL
    return Request(operation, model, body.get("stream") is True, count(body.get("num_generations")) or 1)


def frame(tally: Tally, event: str, payload: Json) -> None:
    kind = text(payload.get("event_type")) or event
    if kind == "stream-start":
        tally.identify(id=payload.get("generation_id"))
    elif kind in ("tool-calls-chunk", "tool-calls-generation"):
        tally.reasoning(payload.get("text"))  # the plan
        for call in mappings(payload.get("tool_calls")) or [mapping(payload.get("tool_call_delta"))]:
            tally.answer(call.get("name"), call.get("parameters"))
    elif kind in ("text-generation", ""):
        tally.answer(payload.get("text"))
    if kind in ("stream-end", "stream-error") or payload.get("is_finished") is True:
        whole(tally, mapping(payload.get("response")))
        finish(tally, payload.get("finish_reason"))
        if kind == "stream-error":
            tally.fail()
        tally.end()


def whole(tally: Tally, payload: Json) -> bool:
    tally.identify(id=payload.get("generation_id") or payload.get("id"))
    finish(tally, payload.get("finish_reason"))
    for position, generation in enumerate(mappings(payload.get("generations"))):
        finish(tally, generation.get("finish_reason"), generation.get("index", position))
    usage(tally, mapping(payload.get("meta")))
    return "text" in payload or "generations" in payload


FORMAT = Format(
    describe,
    frame,
    whole,
    # stream-end, error, is_finished
    notable=re.compile(rb'e(?:am-end|rror|d"(?<=is_finished")(?!: ?false))'),
    marker=b'"text"',
    is_line=lambda payload: "event_type" in payload or "is_finished" in payload,
)
