"""llama.cpp's own API."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, Json, count, is_list, mapping, name
from tokenpace._wire.format import Format
from tokenpace._wire.formats import openai_chat
from tokenpace._wire.tally import Tally

# Many an app has a /completion of its own that takes a prompt, so it takes one of these to make it a model's.
_TELLTALES = (
    "model",
    "n_predict",
    "max_tokens",
    "stream",
    "temperature",
    "stop",
    "cache_prompt",
    "grammar",
    "samplers",
)


def describe(path: str, body: Json) -> Request | None:
    prompt = body.get("prompt")
    if not (prompt and any(key in body for key in _TELLTALES)) and "input_prefix" not in body:
        return None
    choices = count(body.get("n_cmpl"), body.get("n")) or 1
    # A list is a batch of prompts, unless it has token ids in it.
    if prompt and is_list(prompt) and not any(isinstance(part, int) for part in prompt):
        choices *= len(prompt)
    return Request("text_completion", name(body.get("model")) or UNKNOWN_MODEL, body.get("stream") is True, choices)


def fits(event: str, payload: Json) -> bool:
    return isinstance(payload.get("stop"), bool) and "content" in payload


def frame(tally: Tally, event: str, payload: Json) -> None:
    tally.text(payload.get("content"))
    if payload.get("stop") is not True:
        return
    tally.identify(payload.get("model"))
    tally.finish(payload.get("stop_type") or "stop", payload.get("index"))
    if tally.request.choices == 1:  # Otherwise each choice has counts and timings of its own.
        openai_chat.llama_timings(tally, mapping(payload.get("timings")))
        tally.usage(count(payload.get("tokens_evaluated")), count(payload.get("tokens_predicted")))
    if tally.reply.finished:
        tally.end()


FORMAT = Format(fits, frame)
