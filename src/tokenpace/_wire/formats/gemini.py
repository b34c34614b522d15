"""Gemini's generateContent, on Google AI and on Vertex."""

import re

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, Json, count, mapping, mappings, name, segment, total
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally


def describe(path: str, body: Json) -> Request | None:
    if not isinstance(body.get("contents"), (list, tuple, dict)):
        return None
    # A tuned model goes by the last two parts of its path: tunedModels/x or endpoints/123.
    model = segment(path, "/models/") or _tuned(path, "tunedModels") or _tuned(path, "endpoints")
    config = mapping(body.get("generationConfig") or body.get("generation_config"))
    return Request(
        "generate_content",
        model or name(body.get("model")) or UNKNOWN_MODEL,
        path.endswith(":streamGenerateContent"),
        count(config.get("candidateCount"), config.get("candidate_count")) or 1,
    )


def _tuned(path: str, collection: str) -> str | None:
    id = segment(path, f"/{collection}/")
    return id and name(f"{collection}/{id}")


def frame(tally: Tally, event: str, payload: Json) -> None:
    had_token, had_answer = tally.reply.first_token, tally.reply.first_answer
    tally.identify(payload.get("modelVersion"), payload.get("responseId"))
    for position, candidate in enumerate(mappings(payload.get("candidates"))):
        for part in mappings(mapping(candidate.get("content")).get("parts")):
            _part(tally, part)
        if candidate.get("finishReason") != "FINISH_REASON_UNSPECIFIED":
            tally.finish(candidate.get("finishReason"), candidate.get("index", position))
    if blocked := mapping(payload.get("promptFeedback")).get("blockReason"):
        tally.finish(blocked)
        tally.end()
    if _usage(tally, mapping(payload.get("usageMetadata"))):
        tally.running_count(had_token, had_answer)


def whole(tally: Tally, payload: Json) -> bool:
    frame(tally, "", payload)
    return "candidates" in payload or "promptFeedback" in payload or "usageMetadata" in payload


def _part(tally: Tally, part: Json) -> None:
    content = part.get("text") or mapping(part.get("inlineData")).get("data")
    if part.get("thought") is True:
        tally.reasoning(content, summary=True)
        return
    tally.answer(
        content,
        mapping(part.get("functionCall")).get("name"),
        mapping(part.get("executableCode")).get("code"),
        mapping(part.get("toolCall")).get("toolType"),
        mapping(part.get("fileData")).get("fileUri"),
    )


def _usage(tally: Tally, usage: Json) -> bool:
    """Returns whether there was an output count. Google's JSON leaves out any count that is zero."""
    input = total(count(usage.get("promptTokenCount")), count(usage.get("toolUsePromptTokenCount")))
    answer, thoughts = count(usage.get("candidatesTokenCount")), count(usage.get("thoughtsTokenCount"))
    if answer is None:
        output = thoughts
    elif input is not None and input + answer == count(usage.get("totalTokenCount")):
        output = answer  # Some back ends count the thoughts among the candidates.
    else:
        output = total(answer, thoughts)
    tally.usage(input, output, count(usage.get("cachedContentTokenCount")), thoughts)
    return output is not None


FORMAT = Format(
    describe,
    frame,
    whole,
    # *TokenCount, finishReason and blockReason, error, thought
    notable=re.compile(rb'o(?:kenCount"|n"(?<=Reason")|r(?<=error)|ught")'),
    marker=b'"candidates"',
    streams_array=True,
)
