"""Which protocol a WebSocket speaks, by the path that it was opened on."""

from urllib.parse import parse_qs

from tokenpace._core.reply import Request
from tokenpace._wire.fields import UNKNOWN_MODEL, name
from tokenpace._wire.sockets.dialogue import AnyDialogue
from tokenpace._wire.sockets.gemini_live import GeminiLive
from tokenpace._wire.sockets.realtime import Realtime
from tokenpace._wire.sockets.responses import Responses

_GEMINI_LIVE = (
    "GenerativeService.BidiGenerateContent",
    "GenerativeService.BidiGenerateContentConstrained",
    "LlmBidiService/BidiGenerateContent",
)
_REALTIME_KEYS = frozenset(("model", "deployment", "call_id", "api-version"))


def match(path: str, query: str) -> AnyDialogue | None:
    """The query may hold a key. Only the model is taken from it."""
    path = path.rstrip("/")
    if path.endswith("/responses"):
        return Responses()
    if path.endswith("/realtime"):
        fields = parse_qs(query)
        return Realtime(_model(fields), is_sideband="call_id" in fields)
    return GeminiLive() if path.endswith(_GEMINI_LIVE) else None


def failed_request(path: str, query: str) -> Request | None:
    """The call that a connection stands for if it could not be opened, when there are no messages to go by."""
    dialogue, fields = match(path, query), parse_qs(query)
    # Other services have a /realtime too, and parameters of their own.
    if not dialogue or (isinstance(dialogue, Realtime) and fields and _REALTIME_KEYS.isdisjoint(fields)):
        return None
    operation = "generate_content" if isinstance(dialogue, GeminiLive) else "chat"
    return Request(operation, _model(fields) or UNKNOWN_MODEL, stream=True)


def _model(fields: dict[str, list[str]]) -> str | None:
    return name((fields.get("model") or fields.get("deployment") or [""])[0])
