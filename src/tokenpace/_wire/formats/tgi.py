"""Hugging Face's Text Generation Inference, and SageMaker's LMI containers, which send the same as lines of JSON."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, Json, count, mapping, name, total
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally

# A classifier or an embedding model takes `inputs` too.
_TELLTALES = ("max_new_tokens", "do_sample", "temperature", "top_p", "stop", "return_full_text", "details")


def describe(path: str, body: Json) -> Request | None:
    parameters = mapping(body.get("parameters"))
    generates = (
        "stream" in body or path.endswith(("/generate", "stream")) or any(map(parameters.__contains__, _TELLTALES))
    )
    if not (generates and isinstance(body.get("inputs"), str)):
        return None
    stream = body.get("stream") is True or path.endswith("_stream")
    return Request("text_completion", name(body.get("model")) or UNKNOWN_MODEL, stream)


def fits(event: str, payload: Json) -> bool:
    return _is_line(payload) or "generated_text" in payload


def _is_line(payload: Json) -> bool:
    return "text" in mapping(payload.get("token"))


def frame(tally: Tally, event: str, payload: Json) -> None:
    if token := mapping(payload.get("token")):
        tally.notes["tokens"] = tally.notes.get("tokens", 0) + 1
        if not (token.get("special") or token.get("special_token")):
            tally.text(token.get("text"))
    details = mapping(payload.get("details"))
    if details or payload.get("generated_text") is not None:
        tally.finish(details.get("finish_reason"))
        # Details come only on request, but a stream has exactly one frame for each token.
        input = count(details.get("input_length"), details.get("prompt_tokens"))
        frames = total(tally.notes.get("tokens"), tally.unparsed)
        tally.usage(input, count(details.get("generated_tokens"), frames))
        tally.end()


FORMAT = Format(fits, frame, is_line=_is_line)
