"""OpenAI's Responses API."""

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, Json, is_conversation, is_list, mapping, mappings, name, text
from tokenpace._wire.format import Format
from tokenpace._wire.formats.openai_chat import counts
from tokenpace._wire.tally import Tally

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done")
_INPUTS = ("input", "prompt", "previous_response_id", "conversation", "instructions")
_APPS_TOOLS = (
    *("function_call", "custom_tool_call", "computer_call", "shell_call", "local_shell_call", "apply_patch_call"),
    "mcp_approval_request",
)
"""The items that the app carries out. The provider runs any other call itself."""
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation")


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


def describe_resumed(path: str, body: Json) -> Request:
    return Request("chat", UNKNOWN_MODEL, True, resumes=True)


def fits(event: str, payload: Json) -> bool:
    kind = text(payload.get("type")) or event
    return kind.startswith("response.") or is_list(payload.get("output")) or payload.get("object") == "response"


def frame(tally: Tally, event: str, payload: Json) -> None:
    kind = text(payload.get("type")) or event
    if kind.endswith(".delta"):
        _delta(tally, kind, payload.get("delta"))
    elif kind == "response.output_item.added":
        tally.notes.pop("arguments sent", None)
        _item(tally, mapping(payload.get("item")))
    elif kind == "response.output_item.done":
        # A call whose arguments come in no deltas is still being written until here. Any other item only repeats.
        item = mapping(payload.get("item"))
        if _is_apps_call(item) and "arguments sent" not in tally.notes:
            _item(tally, item)
        elif item.get("type") == "reasoning":
            tally.notes["reasoned"] = True
    elif kind == "response.image_generation_call.partial_image":
        tally.media(payload.get("partial_image_b64"))
    elif kind in _ENDINGS:
        _ending(tally, mapping(payload.get("response")), kind.removeprefix("response."))
    elif kind == "response.error":
        tally.fail(payload.get("error") or payload)
    elif response := mapping(payload.get("response")):
        _identify(tally, response)


def whole(tally: Tally, payload: Json) -> None:
    for item in mappings(payload.get("output")):
        _item(tally, item)
        if item.get("type") == "reasoning":
            for part in mappings(item.get("content")):
                tally.reasoning(part.get("text"))
            for part in mappings(item.get("summary")):
                tally.reasoning(part.get("text"), summary=True)
    _ending(tally, payload, "completed")


def _delta(tally: Tally, kind: str, delta: object) -> None:
    if "reasoning" in kind:
        tally.reasoning(delta, summary="summary" in kind)
    elif kind == "response.shell_call_output_content.delta":  # That is a tool's output, not the model's.
        tally.server_work()
    elif "_call" in kind:
        tally.tool_call(arguments=text(delta))
        if delta:
            tally.notes["arguments sent"] = True
    elif kind.endswith("audio.delta"):
        tally.audio(delta)
    elif kind.endswith("transcript.delta"):
        tally.transcript(delta)
    else:
        tally.text(delta)


def _item(tally: Tally, item: Json) -> None:
    if item.get("type") == "reasoning":
        tally.notes["reasoned"] = True
        tally.reasoning_begins()
    elif _is_apps_call(item):
        tally.tool_call(item.get("name"), next(filter(None, map(item.get, _ARGUMENTS)), None), opens=True)
    elif _is_providers_work(item):
        tally.tool_call(item.get("name"), opens=text(item.get("type")).endswith("_call"))
        tally.server_work()


def _is_apps_call(item: Json) -> bool:
    return item.get("type") in _APPS_TOOLS or item.get("execution") == "client"


def _is_providers_work(item: Json) -> bool:
    kind = text(item.get("type"))
    return not _is_apps_call(item) and (
        kind.endswith(("_call", "_output"))
        or kind in ("compaction", "mcp_list_tools")
        or kind.startswith("openrouter:")
    )


def _identify(tally: Tally, response: Json) -> None:
    tally.identify(response.get("model"), response.get("id"), response.get("provider"))
    tally.service_tier(response.get("service_tier"))


def _ending(tally: Tally, response: Json, status: str) -> None:
    _identify(tally, response)
    if response.get("error") or "failed" in (status, response.get("status")):
        tally.fail(response.get("error"))
    tally.status(response.get("status") or status, mapping(response.get("incomplete_details")).get("reason"))
    if any(map(_is_providers_work, mappings(response.get("output")))):
        tally.server_work()
    usage = mapping(response.get("usage"))
    counts(tally, usage)
    # A model that was told not to reason still sends an empty reasoning item, so a count of zero is believed.
    if "reasoned" in tally.notes and mapping(usage.get("output_tokens_details")).get("reasoning_tokens") is None:
        tally.signature()
    tally.end()


FORMAT = Format(fits, frame, whole)
