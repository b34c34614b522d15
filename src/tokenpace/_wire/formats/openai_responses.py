"""OpenAI's Responses API."""

import re

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, Json, count, is_conversation, is_list, mapping, mappings, name, text
from tokenpace._wire.format import Format
from tokenpace._wire.formats.openai_chat import output_with_reasoning
from tokenpace._wire.tally import Tally

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done")
_INPUTS = ("input", "prompt", "previous_response_id", "conversation", "instructions")


def describe(path: str, body: Json) -> Request | None:
    model, stream = name(body.get("model")), body.get("stream") is True
    if body.get("background") is True and not stream:
        return None  # The reply is a receipt, and the model runs later.
    if model:
        is_call = any(key in body for key in _INPUTS)
    else:  # A stored prompt or an agent names the model.
        is_call = "id" in mapping(body.get("prompt")) or is_conversation(body.get("input"))
        is_call |= "input" in body and path.endswith(("/v1/responses", "/openai/responses"))
    return Request("chat", model or UNKNOWN_MODEL, stream) if is_call else None


def frame(tally: Tally, event: str, payload: Json) -> None:
    kind = text(payload.get("type")) or event
    if kind.endswith(".delta"):
        if "reasoning" in kind:
            tally.reasoning(payload.get("delta"), summary="summary" in kind)
        elif kind != "response.shell_call_output_content.delta":  # That is a tool's output, not the model's.
            tally.answer(payload.get("delta"))
    elif kind in ("response.output_item.added", "response.output_item.done"):
        item = mapping(payload.get("item"))
        tally.answer(item.get("name"))
        if item.get("type") == "reasoning":
            tally.notes["reasoned"] = True
    elif kind == "response.image_generation_call.partial_image":
        tally.answer(payload.get("partial_image_b64"))
    elif kind in _ENDINGS:
        _ending(tally, mapping(payload.get("response")), kind.removeprefix("response."))
    elif kind == "response.error":
        tally.fail(payload.get("error") or payload)
    elif response := mapping(payload.get("response")):
        tally.identify(response.get("model"), response.get("id"), response.get("provider"))


def whole(tally: Tally, payload: Json) -> bool:
    for item in mappings(payload.get("output")):
        if item.get("type") == "reasoning":
            tally.notes["reasoned"] = True
            for part in mappings(item.get("content")):
                tally.reasoning(part.get("text"))
            for part in mappings(item.get("summary")):
                tally.reasoning(part.get("text"), summary=True)
    if not is_list(payload.get("output")) and payload.get("object") != "response":
        return False
    _ending(tally, payload, "completed")
    return True


def _ending(tally: Tally, response: Json, status: str) -> None:
    tally.identify(response.get("model"), response.get("id"), response.get("provider"))
    if response.get("error") or "failed" in (status, response.get("status")):
        tally.fail(response.get("error"))
    tally.finish(mapping(response.get("incomplete_details")).get("reason") or response.get("status") or status)

    usage = mapping(response.get("usage"))
    input, output = count(usage.get("input_tokens")), count(usage.get("output_tokens"))
    cached = count(mapping(usage.get("input_tokens_details")).get("cached_tokens"))
    reasoning = count(mapping(usage.get("output_tokens_details")).get("reasoning_tokens"))
    tally.usage(input, output_with_reasoning(usage, input, output, reasoning), cached, reasoning)
    # A model that was told not to reason still sends an empty reasoning item, so a count of zero is believed.
    if reasoning is None and "reasoned" in tally.notes:
        tally.signature()
    tally.end()


FORMAT = Format(
    describe,
    frame,
    whole,
    # the response object, the events that end a stream, error, reasoning
    notable=re.compile(rb'r(?:esponse(?:"|\.(?:completed|incomplete|failed|cancelled|done))|ror|easoning)'),
    marker=b'"delta"',
)
