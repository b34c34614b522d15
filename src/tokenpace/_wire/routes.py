"""Which paths may be LLM calls, and the module in `formats` that reads each.

Every POST that the app makes comes through `match`, and `instrument()` imports this file, so nothing else is
imported until a path has matched.
"""

from __future__ import annotations

import functools
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping

    from tokenpace._core.reply import Request
    from tokenpace._wire.decoder import Decoder
    from tokenpace._wire.format import Format


class Route:
    def __init__(self, module: str, *suffixes: str, within: str = "") -> None:
        self.module = module
        self.suffixes = suffixes
        self.within = within
        self._format: Format | None = None

    @property
    def format(self) -> Format:
        if self._format is None:
            self._format = import_module(f"tokenpace._wire.formats.{self.module}").FORMAT
        return self._format

    def describe(self, path: str, body: bytes | str | Mapping[str, Any]) -> Request | None:
        """What the request asks for, or None unless its body, too, says that it is an LLM call."""
        return self.format.request(path.rstrip("/"), body)

    def decoder(self, request: Request, content_type: str, hide_usage: bool = False) -> Decoder:
        """A decoder for one 2xx reply."""
        return _decoder_class()(self.format, request, content_type, hide_usage)


@functools.cache
def _decoder_class() -> type[Decoder]:
    from tokenpace._wire.decoder import Decoder

    return Decoder


# Prefixes vary from host to host, so only the end of a path counts. The first row that fits wins.
ROUTES = (
    Route("openai_chat", "/completions"),
    Route("openai_responses", "/responses"),
    Route("anthropic", "/messages", "/v1/complete"),
    Route("anthropic", ":rawPredict", ":streamRawPredict", within="/publishers/anthropic/"),
    Route("openai_chat", ":rawPredict", ":streamRawPredict"),
    Route("gemini", ":generateContent", ":streamGenerateContent"),
    Route("gemini_interactions", "/interactions"),
    Route("ollama", "/api/chat", "/api/generate"),
    Route("cohere_v1", "/v1/chat", "/v1/generate"),
    Route("cohere_v2", "/v2/chat"),
    Route("bedrock_converse", "/converse", "/converse-stream", within="/model/"),
    Route("bedrock_invoke", "/invoke", "/invoke-with-response-stream", within="/model/"),
)
_SUFFIXES = tuple({suffix for route in ROUTES for suffix in route.suffixes})


def match(path: str) -> Route | None:
    """The route for a URL path that is still percent-encoded and has no query."""
    path = path.rstrip("/")
    if path.endswith(_SUFFIXES):
        for route in ROUTES:
            if path.endswith(route.suffixes) and route.within in path:
                return route
    return None
