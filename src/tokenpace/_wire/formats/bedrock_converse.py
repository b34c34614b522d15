"""Bedrock's Converse. Nova speaks the same through InvokeModel."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, Json, count, is_list, mapping, mappings, name, total
from tokenpace._wire.format import Format
from tokenpace._wire.tally import Tally

EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata")


def model_in(path: str) -> str:
    """The id in /model/{id}/action. Not every client escapes the slash in an ARN."""
    return name(path.partition("/model/")[2].rpartition("/")[0]) or UNKNOWN_MODEL


def describe(path: str, body: Json) -> Request | None:
    if not is_list(body.get("messages")) and "promptVariables" not in body:
        return None
    return Request("chat", model_in(path), path.endswith("-stream"))


def fits(event: str, payload: Json) -> bool:
    return event in EVENTS or event.endswith("Exception") or "stopReason" in payload


def frame(tally: Tally, event: str, payload: Json) -> None:
    if event == "contentBlockDelta":
        _content(tally, mapping(payload.get("delta")))
    elif event == "contentBlockStart":
        _content(tally, mapping(payload.get("start")))
    elif event == "messageStop":
        tally.finish(payload.get("stopReason"))
    elif event == "metadata":
        _metadata(tally, payload)
        tally.end()
    elif event.endswith("Exception"):
        tally.fail({"code": event})


def whole(tally: Tally, payload: Json) -> None:
    for block in mappings(mapping(mapping(payload.get("output")).get("message")).get("content")):
        _content(tally, block)
    tally.finish(payload.get("stopReason"))
    _metadata(tally, payload)


def _content(tally: Tally, block: Json) -> None:
    if reasoning := mapping(block.get("reasoningContent")):
        tally.reasoning_begins()
        reasoning = mapping(reasoning.get("reasoningText")) or reasoning
        tally.reasoning(reasoning.get("text"))
        if reasoning.get("redactedContent"):
            tally.sealed_reasoning()
        if reasoning.get("signature"):
            tally.signature()
    tally.text(block.get("text"))
    tally.media(mapping(mapping(block.get("image")).get("source")).get("bytes"))
    if tool := mapping(block.get("toolUse")):
        tally.tool_call(tool.get("name"), tool.get("input"), opens="toolUseId" in tool)
    if tool.get("type") == "server_tool_use" or block.get("toolResult"):
        tally.server_work()


def _metadata(tally: Tally, payload: Json) -> None:
    # A prompt router says which model it chose.
    tally.identify(mapping(mapping(payload.get("trace")).get("promptRouter")).get("invokedModelId"))
    latency = mapping(payload.get("performanceConfig")).get("latency")
    tally.service_tier(mapping(payload.get("serviceTier")).get("type"), latency)
    usage = mapping(payload.get("usage"))
    read = count(usage.get("cacheReadInputTokens"), usage.get("cacheReadInputTokenCount"))
    written = count(usage.get("cacheWriteInputTokens"), usage.get("cacheWriteInputTokenCount"))
    input = total(count(usage.get("inputTokens")), read, written)
    tally.usage(input, count(usage.get("outputTokens")), read, cache_write=written)


FORMAT = Format(fits, frame, whole)
