"""Which requests may be calls to a model, and the modules in `formats` that read each."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from tokenpace._core.names import OTHER_OPERATIONS
from tokenpace._core.reply import Request
from tokenpace._wire import operations
from tokenpace._wire.decoder import Decoder, JsonDecoder
from tokenpace._wire.fields import Headers, Json, parse, text
from tokenpace._wire.format import Format
from tokenpace._wire.formats import (
    anthropic,
    bedrock_converse,
    bedrock_invoke,
    cohere_v1,
    cohere_v2,
    endpoints,
    gemini,
    gemini_interactions,
    llama_cpp,
    ollama,
    openai_chat,
    openai_responses,
    sglang,
    snowflake,
    tgi,
    watsonx,
)

Describe = Callable[[str, Json], Request | None]
"""From a path and a parsed body: what is asked for, or None if this is no call to a model."""


class Route(NamedTuple):
    suffixes: tuple[str, ...]
    requests: tuple[Describe, ...]
    """The first that recognises the body describes the call."""
    formats: tuple[Format, ...] = ()
    """Those that a reply may be in."""
    within: str = ""
    opening: bytes = b""
    """For a path that much else is posted to: a body is parsed only if this is near its start."""

    def describe(self, url: str, body: bytes | str | Json | None, headers: Headers) -> Request | None:
        """What the request asks for, or None unless its body, too, says that it is a call to a model."""
        path, fields = _path(url), self._parsed(body, headers)
        return next(filter(None, (describe(path, fields) for describe in self.requests)), None)

    def decoder(self, request: Request, headers: Headers) -> Decoder:
        """A decoder for the 2xx reply that has these headers."""
        if request.operation in OTHER_OPERATIONS:
            return operations.decoder(request, headers)
        return JsonDecoder(self.formats, request, text(headers.get("content-type")))

    def _parsed(self, body: bytes | str | Json | None, headers: Headers) -> Json:
        if not isinstance(body, (bytes, str)):
            return body or {}
        if self.opening not in (body[:64] if isinstance(body, bytes) else body[:64].encode(errors="replace")):
            return {}
        if isinstance(body, bytes) and body.startswith(b"--") and "multipart" in str(headers.get("content-type")):
            return operations.form_fields(body)
        return parse(body)


def _route(module: ModuleType, *suffixes: str, within: str = "") -> Route:
    return Route(suffixes, (module.describe,), (module.FORMAT,), within)


# Prefixes vary from host to host, so only the end of a path counts. The first row that fits wins.
ROUTES = (
    _route(openai_chat, "/chat/completions"),
    Route(("/completions",), (openai_chat.describe, llama_cpp.describe), (openai_chat.FORMAT, llama_cpp.FORMAT)),
    _route(openai_responses, "/responses"),
    _route(anthropic, "/messages", "/v1/complete"),
    _route(anthropic, ":rawPredict", ":streamRawPredict", within="/publishers/anthropic/"),
    _route(openai_chat, ":rawPredict", ":streamRawPredict"),
    _route(gemini, ":generateContent", ":streamGenerateContent"),
    _route(gemini_interactions, "/interactions"),
    _route(ollama, "/api/chat", "/api/generate"),
    _route(cohere_v1, "/v1/chat", "/v1/generate"),
    _route(cohere_v2, "/v2/chat"),
    _route(bedrock_converse, "/converse", "/converse-stream", within="/model/"),
    _route(bedrock_invoke, "/invoke", "/invoke-with-response-stream", within="/model/"),
    _route(snowflake, "/cortex/inference:complete"),
    _route(llama_cpp, "/completion", "/infill"),
    Route(("/generate", "/generate_stream"), (tgi.describe, sglang.describe), (tgi.FORMAT, sglang.FORMAT)),
    Route(("/invocations", "/invocations-response-stream"), (endpoints.sagemaker,), endpoints.FORMATS, "/endpoints/"),
    Route(("/invocations",), (endpoints.databricks,), endpoints.FORMATS, "/serving-endpoints/"),
    Route(
        ("/text/chat", "/text/chat_stream", "/text/generation", "/text/generation_stream"),
        (watsonx.describe,),
        (openai_chat.FORMAT, watsonx.FORMAT),
        "/ml/v1",
    ),
    Route(
        ("/embeddings", "/embedding", "/inference:embed", *operations.TEI_PATHS, *operations.GOOGLE_METHODS),
        (operations.embeddings,),
    ),
    Route(("/rerank", "/reranking"), (operations.rerank,)),
    Route(("/audio/speech",), (operations.speech,)),
    Route(("/audio/transcriptions", "/audio/translations"), (operations.transcription,)),
)
_SUFFIXES = tuple({suffix for route in ROUTES for suffix in route.suffixes})

# Both of TGI's own clients post to the server's root.
_ROOT = Route((), (tgi.describe,), (tgi.FORMAT,), opening=b'"inputs"')
_ROOT_URL = re.compile(r"(\w+://[^/]*)?")

# A GET that picks up the stream of a background job. Without `stream`, it only asks how the job is doing.
_RESUMED = {
    "responses": Route((), (openai_responses.describe_resumed,), (openai_responses.FORMAT,)),
    "interactions": Route((), (gemini_interactions.describe_resumed,), (gemini_interactions.FORMAT,)),
}
_RESUMED_URL = re.compile(r"/(?:v1\w*|openai)/(?:.*/)?(responses|interactions)/[^/?]+\?(?:.*&)?stream=[Tt]rue(?:&|$)")


def match(url: str, method: str = "POST") -> Route | None:
    """The route for a URL, which may start at the path and is still percent-encoded. Every request comes by here."""
    if method != "POST":
        resumed = method == "GET" and "stream=" in url and _RESUMED_URL.search(url)
        return _RESUMED[resumed[1]] if resumed else None
    path = _path(url)
    if path.endswith(_SUFFIXES):
        for route in ROUTES:
            if path.endswith(route.suffixes) and route.within in path:
                return route
    return _ROOT if _ROOT_URL.fullmatch(path) else None


def _path(url: str) -> str:
    return url.partition("?")[0].rstrip("/")
