"""Embeddings, reranking, speech and transcription: calls that write no tokens.

Their replies may be megabytes of vectors or audio, which are neither kept nor parsed. The counts stand at one end of
a reply or the other, so only its two ends are looked at.
"""

import re
from collections.abc import Iterable
from itertools import pairwise

from tokenpace._core.reply import Content, Frame, Request
from tokenpace._wire.containers import AudioFile
from tokenpace._wire.decoder import Decoder, JsonDecoder
from tokenpace._wire.fields import (
    PCM_RATE,
    PCM_WIDTH,
    UNKNOWN_MODEL,
    Headers,
    Json,
    count,
    mapping,
    name,
    parse,
    segment,
    text,
)
from tokenpace._wire.format import Format
from tokenpace._wire.sniffing import media_type
from tokenpace._wire.tally import Tally

GOOGLE_METHODS = (":embedContent", ":batchEmbedContents", ":predict")
TEI_PATHS = ("/embed", "/embed_all", "/embed_sparse")

_END = 4096
_AUDIO_FRAME = 2048  # Bytes: some 40 ms of PCM.
_SAMPLE_WIDTHS = {"pcm": PCM_WIDTH, "l16": PCM_WIDTH, "mulaw": 1, "ulaw": 1, "alaw": 1, "pcmu": 1, "pcma": 1}
"""Of the encodings with no header, by their names in a request or a content type."""
_COMPRESSED = ("mpeg", "mp3", "ogg", "opus", "aac", "flac", "mp4", "m4a", "webm")
_NUMBER = re.compile(r"(\d{1,6})")
_RATE = re.compile(r";\s*(?:sample_?)?rate=(\d{4,6})")
_CHANNELS = re.compile(r";\s*channels=(\d)")
_INPUTS = ("input", "inputs", "texts", "text", "prompt", "content", "images", "requests", "instances")
_FORM_FIELD = re.compile(rb'name="(model|stream)"\r\n(?:[^\r\n]+\r\n)*\r\n([^\r\n]{1,256})\r\n')
_COUNT = re.compile(rb'"(\w{1,32})"\s*:\s*(\d{1,9})(?:\.0)?\s*[,}]')
_MODEL = re.compile(rb'"model(?:_id)?"\s*:\s*"([^"\\]{1,256})"')
_INPUT_COUNTS = (
    *("prompt_tokens", "input_tokens"),
    "prompt_eval_count",  # Ollama
    "inputTextTokenCount",  # Titan
    "input_token_count",  # watsonx
    "promptTokenCount",  # Gemini
)


def embeddings(path: str, body: Json) -> Request | None:
    model = _model(path, body)
    if path.endswith(":predict") and "embedding" not in (model or ""):
        return None  # Vertex serves any kind of model there.
    is_tei = path.endswith(TEI_PATHS) and isinstance(body.get("inputs"), (str, list, tuple))  # It names no model.
    is_call = is_tei or (any(key in body for key in _INPUTS) and (model or "/v1/" in path or "content" in body))
    return Request("embeddings", model or UNKNOWN_MODEL, False) if is_call else None


def rerank(path: str, body: Json) -> Request | None:
    if "rerankingConfiguration" in body:
        bedrock = mapping(mapping(body["rerankingConfiguration"]).get("bedrockRerankingConfiguration"))
        return Request(
            "rerank", name(mapping(bedrock.get("modelConfiguration")).get("modelArn")) or UNKNOWN_MODEL, False
        )
    is_call = "query" in body and any(key in body for key in ("documents", "texts", "inputs", "passages"))
    return Request("rerank", _model(path, body) or UNKNOWN_MODEL, False) if is_call else None


def speech(path: str, body: Json) -> Request | None:
    if "input" not in body:
        return None
    request = Request(
        "speech", _model(path, body) or UNKNOWN_MODEL, body.get("stream") is True or "stream_format" in body
    )
    if (encoding := text(body.get("response_format"))) not in _SAMPLE_WIDTHS:
        return request
    return request._replace(
        audio_rate=_bytes_per_second(encoding, count(body.get("sample_rate"))), audio_encoding=encoding
    )


def _bytes_per_second(encoding: str, sample_rate: int | None) -> int | None:
    """Of one channel. Only PCM has a usual rate."""
    sample_rate = sample_rate or (PCM_RATE if encoding == "pcm" else None)
    return sample_rate * _SAMPLE_WIDTHS[encoding] if sample_rate and encoding in _SAMPLE_WIDTHS else None


def _audio_rate(request: Request, headers: Headers) -> int | None:
    """What the response states counts for more than what was asked for."""
    content_type = text(headers.get("content-type")).lower()
    encoding = media_type(content_type).removeprefix("audio/").removeprefix("x-")
    if encoding in _COMPRESSED:
        return None
    if sample_rate := _stated(_RATE.search(content_type), headers.get("x-sample-rate")):
        rate = _bytes_per_second(encoding if encoding in _SAMPLE_WIDTHS else request.audio_encoding, sample_rate)
    else:
        rate = request.audio_rate or _bytes_per_second(encoding, None)
    return rate and rate * (_stated(_CHANNELS.search(content_type), headers.get("x-channels")) or 1)


def _stated(parameter: re.Match[str] | None, header: object) -> int | None:
    """A number that stands in the content type, or else in a header of its own."""
    found = parameter or _NUMBER.fullmatch(text(header))
    return int(found[1]) if found else None


def transcription(path: str, body: Json) -> Request:
    """The path is enough, since an upload's body can often not be read without using it up."""
    return Request("transcription", _model(path, body) or UNKNOWN_MODEL, body.get("stream") in (True, "true"))


def _model(path: str, body: Json) -> str | None:
    google = segment(path, "/models/") if path.endswith(GOOGLE_METHODS) else None
    return google or name(body.get("model") or body.get("model_id")) or segment(path, "/deployments/")


def form_fields(multipart: bytes) -> Json:
    """The model and the stream flag of an upload. They come before the file or after it."""
    found = _FORM_FIELD.findall(multipart[:_END]) + _FORM_FIELD.findall(multipart[-_END:])
    return {key.decode(): value.decode("utf-8", "replace") for key, value in found}


def unencoded_form_fields(fields: Iterable[tuple[str, object]]) -> Json:
    """The same, of an upload that its client encodes only as it sends it."""
    return {key: value for key, value in fields if key in ("model", "stream") and isinstance(value, str)}


def decoder(request: Request, headers: Headers) -> Decoder:
    kind = media_type(content_type := text(headers.get("content-type")))
    if request.operation == "speech":
        request = request._replace(audio_rate=_audio_rate(request, headers))
    if kind == "text/event-stream":
        return JsonDecoder((_EVENTS,), request, content_type)
    if request.operation == "speech" and not kind.startswith("text/") and "json" not in kind:
        return AudioDecoder(request)
    return EndsDecoder(request)


class AudioDecoder:
    """Bare audio. A long read is cut into frames, since it may hold what came over a long time."""

    def __init__(self, request: Request) -> None:
        self._tally, self._file = Tally(request), AudioFile()
        self._offset = 0
        self.reply = self._tally.reply
        self.reply.streamed = self.reply.ends_with_body = self.reply.spoken = True

    def news_test(self, *, has_answer: bool) -> None:
        return None

    def feed(self, data: bytes) -> list[Frame]:
        self._offset += len(data)
        size = self._file.sound_in(data)
        self._tally.sound(size, self._file.bytes_per_second(self._tally.request.audio_rate))
        edges = [*range(self._offset - size, self._offset, _AUDIO_FRAME), self._offset]
        return [Frame(Content.AUDIO, end - start, end) for start, end in pairwise(edges)]

    def close(self) -> list[Frame]:
        return []


class EndsDecoder:
    """A whole reply, of which it keeps the start and the end."""

    def __init__(self, request: Request) -> None:
        self._tally = Tally(request)
        self._head = self._tail = b""
        self._offset = 0
        self.reply = self._tally.reply
        self.reply.ends_with_body = True

    def news_test(self, *, has_answer: bool) -> None:
        return None

    def feed(self, data: bytes) -> list[Frame]:
        self._head += data[: _END - len(self._head)]
        self._tail = (self._tail + data[-_END:])[-_END:]
        self._offset += len(data)
        return []

    def close(self) -> list[Frame]:
        tally, operation = self._tally, self._tally.request.operation
        ends, self._head, self._tail = self._head + b"\n" + self._tail, b"", b""
        if error := parse(ends[: self._offset]).get("error"):
            tally.fail(error)
        if ends.lstrip().startswith((b"{", b"[")):
            _usage(tally, {key.decode(): int(value) for key, value in _COUNT.findall(ends)})
            # The documents that a reranker sends back may have a key of that name, with the app's data in it.
            if operation == "embeddings" and (model := _MODEL.search(ends)):
                tally.identify(model[1].decode("utf-8", "replace"))
        elif self._offset and operation != "transcription":  # That may be plain text or subtitles.
            self.reply.unreadable = True
        return [Frame(Content.NONE, 0, self._offset)]


def _usage(tally: Tally, counts: Json) -> None:
    input = count(*map(counts.get, _INPUT_COUNTS))
    if tally.request.operation in ("embeddings", "rerank"):
        tally.usage(input or count(counts.get("total_tokens")), None)
    else:
        tally.usage(input, count(counts.get("output_tokens"), counts.get("completion_tokens")))


def _event_fits(event: str, payload: Json) -> bool:
    return (text(payload.get("type")) or event or text(payload.get("object"))).startswith(("speech.", "transcript"))


def _event(tally: Tally, event: str, payload: Json) -> None:
    """A transcript is what the user said, so its deltas are not the text of an answer."""
    tally.audio(payload.get("audio") or payload.get("audio_data"))
    _usage(tally, mapping(payload.get("usage")))
    if (text(payload.get("type")) or event).endswith(".done"):
        tally.end()


_EVENTS = Format(_event_fits, _event)
