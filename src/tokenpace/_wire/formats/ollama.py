"""Ollama's own API."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import Json, count, is_list, mapping, mappings, name, seconds
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally

_NANOSECONDS = 10**9


def describe(path: str, body: Json) -> Request | None:
    model, stream = name(body.get("model")), body.get("stream") is not False
    # With no messages and no prompt, a request only loads or unloads the model.
    if model and path.endswith("/chat") and is_list(body.get("messages")) and body["messages"]:
        return Request("chat", model, stream)
    if model and path.endswith("/generate") and body.get("prompt"):
        return Request("text_completion", model, stream)
    return None


def fits(event: str, payload: Json) -> bool:
    return "done" in payload


def frame(tally: Tally, event: str, payload: Json) -> None:
    tally.identify(payload.get("model"))
    message = mapping(payload.get("message"))
    tally.reasoning(message.get("thinking") or payload.get("thinking"))
    tally.text(message.get("content") or payload.get("response"))
    tally.media(payload.get("image"))
    for call in mappings(message.get("tool_calls")):
        function = mapping(call.get("function"))
        tally.tool_call(function.get("name"), function.get("arguments"), opens=True)
    if payload.get("done") is True:
        tally.finish(payload.get("done_reason"))
        tally.usage(
            count(payload.get("prompt_eval_count")),
            count(payload.get("eval_count")),
            count(payload.get("prompt_eval_cached_count")),
        )
        tally.timings(
            load=seconds(payload.get("load_duration"), _NANOSECONDS),
            prefill=seconds(payload.get("prompt_eval_duration"), _NANOSECONDS),
            generation=seconds(payload.get("eval_duration"), _NANOSECONDS),
        )
        tally.end()


FORMAT = Format(fits, frame, is_line=lambda payload: payload.get("done") is False)
