"""Bedrock's InvokeModel, which wraps each vendor's own format.

The vendor is told from the shape of the payload, since the model's id may be an ARN that names none.
"""

import re

from tokenpace._core.reply import Request
from tokenpace._wire.fields import Json, count, is_list, mapping, mappings, seconds, text, total
from tokenpace._wire.format import Format
from tokenpace._wire.formats import anthropic, bedrock_converse, cohere_v1, openai_chat
from tokenpace._wire.tally import Tally

_METRICS = "amazon-bedrock-invocationMetrics"
_VENDOR_KEYS = frozenset(
    (
        *("choices", "content", "completion", "output", "text", "event_type", "is_finished", *bedrock_converse.EVENTS),
        *("generation", "outputText", "results", "outputs", "generations", "completions"),
    )
)

# Image and video models come through the same path, some with a `prompt`.
_OTHER_MODELS = re.compile(r"stability\.|titan-image|nova-(?:canvas|reel)|luma\.")
_IMAGE_KEYS = ("taskType", "aspect_ratio", "output_format", "negative_prompt", "image")
_EMBEDDING_KEYS = frozenset(
    (
        *("inputImage", "embeddingConfig"),  # Titan
        *("texts", "input_type"),  # Cohere
        "singleEmbeddingParams",  # Nova
        "inputType",  # TwelveLabs
    )
)


def describe(path: str, body: Json) -> Request | None:
    model, stream = bedrock_converse.model_in(path), path.endswith("-stream")
    if _OTHER_MODELS.search(model):
        return None
    # The name of an inference profile or of provisioned throughput does not say what the model does.
    if "rerank" in model or ("query" in body and "documents" in body):
        return Request("rerank", model, False)
    if "embed" in model or _is_embedding(body, model, stream):
        return Request("embeddings", model, False)
    if is_list(body.get("messages")) or text(body.get("message")):
        operation = "chat"
    elif _is_completion(body):
        operation = "text_completion"
    else:
        return None
    return Request(operation, model, stream, count(body.get("n"), body.get("num_generations")) or 1)


def _is_embedding(body: Json, model: str, stream: bool) -> bool:
    if "inputText" in body:  # Titan's embeddings may have only this key, and so may its text models.
        return not (stream or "textGenerationConfig" in body or "titan-t" in model)
    return not _EMBEDDING_KEYS.isdisjoint(body)


def _is_completion(body: Json) -> bool:
    if "inputText" in body:
        return True
    return ("prompt" in body or "inputPrompt" in body) and not any(key in body for key in _IMAGE_KEYS)


def fits(event: str, payload: Json) -> bool:
    return not _VENDOR_KEYS.isdisjoint(payload) or anthropic.fits(event, payload) or event.endswith("Exception")


def frame(tally: Tally, event: str, payload: Json) -> None:
    if event.endswith("Exception"):
        tally.fail({"code": event})
    if "choices" in payload:
        openai_chat.frame(tally, "", payload)
    elif "type" in payload or "completion" in payload:
        anthropic.frame(tally, "", payload)
    elif "event_type" in payload or ("is_finished" in payload and "generations" not in payload):
        cohere_v1.frame(tally, "", payload)
    elif not _plain_completion(tally, payload):
        for key in bedrock_converse.EVENTS:
            if key in payload:
                bedrock_converse.frame(tally, key, mapping(payload[key]))
    if metrics := mapping(payload.get(_METRICS)):
        _invocation_metrics(tally, metrics)


def whole(tally: Tally, payload: Json) -> None:
    if "choices" in payload:
        openai_chat.frame(tally, "", payload)
    elif "content" in payload or "completion" in payload:
        anthropic.whole(tally, payload)
    elif "output" in payload:
        bedrock_converse.whole(tally, payload)
    elif "text" in payload or "generations" in payload:
        cohere_v1.whole(tally, payload)
    else:
        _plain_completion(tally, payload)


def _plain_completion(tally: Tally, payload: Json) -> bool:
    """Reads the vendors that send only text, a reason and perhaps counts. False if this is none of them."""
    if "generation" in payload:  # Llama
        tally.text(payload["generation"])
        tally.finish(payload.get("stop_reason"))
        tally.usage(count(payload.get("prompt_token_count")), count(payload.get("generation_token_count")))
        tally.running_count()
    elif "outputText" in payload or "results" in payload:  # Titan
        result = (mappings(payload.get("results")) or [payload])[0]
        tally.text(result.get("outputText"))
        tally.finish(result.get("completionReason"))
        output = count(result.get("totalOutputTextTokenCount"), result.get("tokenCount"))
        tally.usage(count(payload.get("inputTextTokenCount")), output)
        tally.running_count()
    elif "outputs" in payload or "generations" in payload:  # Mistral, Cohere Command
        for position, choice in enumerate(mappings(payload.get("outputs") or payload.get("generations"))):
            tally.text(choice.get("text"))
            tally.finish(choice.get("stop_reason") or choice.get("finish_reason"), choice.get("index", position))
    elif "completions" in payload:  # AI21 Jurassic, which lists the tokens themselves and does not stream
        completions = mappings(payload["completions"])
        for position, completion in enumerate(completions):
            tally.finish(mapping(completion.get("finishReason")).get("reason"), position)
        tally.usage(_listed(payload.get("prompt")), sum(_listed(each.get("data")) or 0 for each in completions) or None)
    else:
        return False
    return True


def _listed(part: object) -> int | None:
    return len(mappings(mapping(part).get("tokens"))) or None


def _invocation_metrics(tally: Tally, metrics: Json) -> None:
    """Bedrock adds these to the last frame. Where the model has counted for itself, its counts stand."""
    reply = tally.reply
    read, written = count(metrics.get("cacheReadInputTokenCount")), count(metrics.get("cacheWriteInputTokenCount"))
    tally.usage(
        reply.input_tokens or total(count(metrics.get("inputTokenCount")), read, written),
        reply.output_tokens or count(metrics.get("outputTokenCount")),
        read if reply.cached_tokens is None else None,
        cache_write=written if reply.cache_write_tokens is None else None,
    )
    tally.latencies(seconds(metrics.get("firstByteLatency"), 1000), seconds(metrics.get("invocationLatency"), 1000))
    tally.end()


FORMAT = Format(fits, frame, whole)
