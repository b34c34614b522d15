"""Which protocol a WebSocket speaks, by the path that it was opened on."""

from urllib.parse import parse_qs

from tokenpace._wire.fields import name
from tokenpace._wire.sockets.dialogue import AnyDialogue
from tokenpace._wire.sockets.gemini_live import GeminiLive
from tokenpace._wire.sockets.realtime import Realtime
from tokenpace._wire.sockets.responses import Responses

_GEMINI_LIVE = (
    "GenerativeService.BidiGenerateContent",
    "GenerativeService.BidiGenerateContentConstrained",
    "LlmBidiService/BidiGenerateContent",
)


def match(path: str, query: str) -> AnyDialogue | None:
    """The query may hold a key. Only the model is taken from it."""
    path = path.rstrip("/")
    if path.endswith("/responses"):
        return Responses()
    if path.endswith("/realtime"):
        fields = parse_qs(query)
        return Realtime(
            name((fields.get("model") or fields.get("deployment") or [""])[0]), is_sideband="call_id" in fields
        )
    return GeminiLive() if path.endswith(_GEMINI_LIVE) else None
