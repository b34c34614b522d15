"""Embeddings, reranking, speech and transcription."""

import base64
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.decoding import cut, decode, decoder_for, describe, in_pieces, replay
from support.formats import SSE, dumps, sse

from tokenpace._core.reply import Content

JSON = "application/json"
VECTOR = [0.123456] * 3000
TEXT = {"model": "m", "input": "Hi"}
QUERY = {"model": "m", "query": "Hi", "documents": ["a"]}
VERTEX = "/v1/projects/p/locations/us/publishers/google/models"
BEDROCK_RERANK = {"bedrockRerankingConfiguration": {"modelConfiguration": {"modelArn": "m"}}}
OPENAI = {"data": [{"embedding": VECTOR, "index": 0}], "model": "m-1", "usage": {"prompt_tokens": 7, "total_tokens": 7}}

CALLS = [
    ("embeddings", "/v1/embeddings", TEXT, OPENAI, 7),
    ("embeddings", "/openai/deployments/m/embeddings", {"input": "Hi"}, OPENAI, 7),
    ("embeddings", "/serving-endpoints/m/invocations", {"input": ["Hi"]}, OPENAI, 7),
    ("embeddings", "/api/embed", TEXT, {"embeddings": [VECTOR], "prompt_eval_count": 7}, 7),
    ("embeddings", "/api/embeddings", {"model": "m", "prompt": "Hi"}, {"embedding": VECTOR}, None),
    (
        "embeddings",
        "/v2/embed",
        {"model": "m", "texts": ["Hi"]},
        {"embeddings": {"float": [VECTOR]}, "meta": {"billed_units": {"input_tokens": 7.0}}},
        7,
    ),
    ("embeddings", "/v1beta/models/m:batchEmbedContents", {"requests": []}, {"embeddings": [{"values": VECTOR}]}, None),
    ("embeddings", "/model/m-embed/invoke", {"inputText": "Hi"}, {"embedding": VECTOR, "inputTextTokenCount": 7}, 7),
    ("embeddings", f"{VERTEX}/m-embedding:predict", {"instances": []}, {"predictions": [VECTOR]}, None),
    ("embeddings", "/ml/v1/text/embeddings", {"model_id": "m", "inputs": []}, {"input_token_count": 7, "a": VECTOR}, 7),
    ("embeddings", "/api/v2/cortex/inference:embed", {"model": "m", "text": ["Hi"]}, {"usage": {"total_tokens": 7}}, 7),
    ("embeddings", "/model/m1x/invoke", {"inputText": "Hi"}, {"embedding": VECTOR, "inputTextTokenCount": 7}, 7),
    ("embeddings", "/model/m2x/invoke", {"texts": ["Hi"], "input_type": "search_query"}, {"embeddings": []}, None),
    ("embeddings", "/model/m3x/invoke", {"taskType": "SINGLE_EMBEDDING", "singleEmbeddingParams": {}}, {}, None),
    ("rerank", "/model/m4x/invoke", QUERY, {"results": []}, None),
    ("rerank", "/v2/rerank", QUERY, {"results": [], "meta": {"billed_units": {"search_units": 1}}}, None),
    ("rerank", "/v1/rerank", QUERY, {"usage": {"total_tokens": 7}, "results": []}, 7),
    ("rerank", "/rerank", {"rerankingConfiguration": BEDROCK_RERANK}, {"results": []}, None),
    ("rerank", "/model/m-rerank/invoke", QUERY, {"results": []}, None),
    ("transcription", "/v1/audio/transcriptions", {"model": "m"}, {"text": "a", "usage": {"input_tokens": 7}}, 7),
]


@pytest.mark.parametrize(("operation", "path", "body", "reply", "tokens"), CALLS, ids=[call[1] for call in CALLS])
def test_a_call_has_its_operation_its_duration_and_its_count(operation, path, body, reply, tokens):
    request, call = (
        describe(path, body),
        replay([(0.5, data) for data in in_pieces(dumps(reply), 999)], path, body, JSON),
    )
    assert (request.operation, request.model[0], request.stream) == (operation, "m", False)
    assert (call["tokenpace.outcome"], call["tokenpace.operation.duration"]) == ("ok", 0.5)
    assert (call.get("tokenpace.usage.input_tokens"), call.get("tokenpace.usage.output_tokens")) == (tokens, None)


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(points=st.lists(st.integers(0, 30_000), max_size=12), length=st.integers(0, 1500))
def test_any_split_of_a_reply_of_any_length_gives_the_same(points, length):
    reply = decode(cut(dumps({**OPENAI, "data": VECTOR[:length]}), points), "/v1/embeddings", TEXT, JSON).reply
    assert (reply.model, reply.input_tokens) == ("m-1", 7)


@pytest.mark.parametrize(("path", "content_type"), [("/v1/embeddings", JSON), ("/v1/audio/speech", "audio/mpeg")])
def test_megabytes_are_not_held(path, content_type):
    decoder, data = decoder_for(path, TEXT, content_type), b"0.123456," * 7000
    tracemalloc.start()
    try:
        for _ in range(200):
            decoder.feed(data)
        decoder.close()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200_000


def test_the_apps_own_text_is_not_taken_for_a_count_or_a_model():
    reply = {"results": [{"document": {"model": "Ann's car", "text": '"total_tokens": 5,'}}]}
    found = decode([dumps(reply)], "/v1/rerank", QUERY, JSON).reply
    assert (found.model, found.input_tokens) == (None, None)


def test_an_error_with_status_200_is_an_error():
    assert replay([(1, dumps({"error": {"code": "busy"}}))], "/v1/embeddings", TEXT, JSON)["error.type"] == "busy"


def test_an_app_that_leaves_half_way_has_cancelled():
    call = replay([(1, dumps(OPENAI)[:999])], "/v1/embeddings", TEXT, JSON, exhausted=False)
    assert call["tokenpace.outcome"] == "cancelled"


@pytest.mark.parametrize("path", ["/embed", "/embed_all", "/embed_sparse"])
def test_text_embeddings_inference_names_no_model(path):
    call = replay([(0.5, dumps([VECTOR]))], path, {"inputs": ["Hi"], "truncate": True}, JSON)
    assert describe(path, {"inputs": "Hi"})[:2] == ("embeddings", "unknown")
    assert (call["tokenpace.outcome"], call["tokenpace.operation.duration"]) == ("ok", 0.5)


def wav(bytes_per_second=48_000, extra=b""):
    format = struct.pack("<IHHIIHH", 16, 1, 1, bytes_per_second // 2, bytes_per_second, 2, 16)
    return b"RIFF\xff\xff\xff\xffWAVEfmt " + format + extra + b"data\xff\xff\xff\xff"


def ogg_page(sample, content):
    return b"OggS\0\0" + struct.pack("<QIIIBB", sample, 1, 0, 0, 1, len(content)) + content


ID3 = b"ID3\4\0\0\0\0\1\2" + bytes(130)
MP3_FRAME = b"\xff\xf3\x84\xc4" + bytes(188)  # MPEG 2 at 64 kbit/s and 24 kHz
FILES = {
    "wav": (wav(), bytes(999)),
    "wav with a tag": (wav(extra=b"LIST\5\0\0\0data.\0"), bytes(999)),
    "mp3": (ID3, MP3_FRAME),
    "mp3 with a table": (ID3 + MP3_FRAME[:13] + b"Info" + MP3_FRAME[17:], MP3_FRAME),
    "opus": (ogg_page(0, b"OpusHead" + bytes(11)) + ogg_page(0, b"OpusTags" + bytes(40)), ogg_page(960, bytes(99))),
    "flac": (b"fLaC\0\0\0\x22" + bytes(34) + b"\x81\0\x20\0" + bytes(8192), b"\xff\xf8" + bytes(99)),
    "webm": (b"\x1a\x45\xdf\xa3" + bytes(30) + b"\x53\xab\x84\x1f\x43\xb6\x75", b"\x1f\x43\xb6\x75" + bytes(99)),
    "mp4": (b"\0\0\0\x10ftypM4A \0\0\0\0" + b"\0\0\0\x0cmoovmdat", b"\0\0\0\x6bmdat" + bytes(99)),
}


def as_event(audio):
    return sse({"type": "speech.audio.delta", "audio": base64.b64encode(audio).decode()})


@pytest.mark.parametrize(("content_type", "encode"), [("audio/x", bytes), (SSE, as_event)], ids=["bare", "events"])
@pytest.mark.parametrize("container", FILES)
def test_speech_begins_with_its_first_sound_and_not_with_its_header(container, content_type, encode):
    header, sound = FILES[container]
    reads = [(0.01, header[:9]), (0.02, header[9:]), (0.4, sound), (0.9, sound)]
    call = replay([(at, encode(data)) for at, data in reads], "/v1/audio/speech", TEXT, content_type)
    assert call["tokenpace.time_to_first_audio"] == 0.4


@pytest.mark.parametrize(
    ("header", "asked", "content_type", "bytes_per_second"),
    [
        (wav(32_000), {"response_format": "wav"}, "audio/wav", 32_000),
        (b"", {"response_format": "pcm"}, "application/octet-stream", 48_000),
        (b"", {"response_format": "pcm", "sample_rate": 16_000}, "audio/pcm", 32_000),
        (b"", {"response_format": "pcm"}, "audio/L16; rate=16000; channels=2", 64_000),
        (b"", {"response_format": "pcm"}, "audio/pcm; channels=2", 96_000),
        (b"", {"response_format": "pcm"}, "application/octet-stream; Rate=16000", 32_000),
        (b"", {"response_format": "pcm"}, {"content-type": "audio/pcm", "x-sample-rate": "44100"}, 88_200),
        (b"", {"response_format": "pcm"}, {"x-sample-rate": "8000", "x-channels": "2"}, 32_000),
        (b"", {"response_format": "pcm"}, {"x-sample-rate": "high"}, 48_000),
        (b"", {}, {"x-sample-rate": "8000"}, None),
        (wav(32_000), {"response_format": "pcm"}, "application/octet-stream", 32_000),
        (ID3, {"response_format": "pcm"}, "application/octet-stream", None),
        (b"", {"response_format": "mulaw", "sample_rate": 8000}, "audio/basic", 8000),
        (b"", {"response_format": "pcm"}, "audio/mpeg", None),
        (b"", {}, "audio/mpeg", None),
    ],
)
def test_speech_of_a_known_encoding_has_a_speed_and_a_gap(header, asked, content_type, bytes_per_second):
    """A tenth of a second of sound comes every fifth of a second."""
    reads = [(0.01, header), *((0.6 + i / 5, bytes((bytes_per_second or 9990) // 10)) for i in range(6))]
    call = replay(reads, "/v1/audio/speech", TEXT | asked, content_type)
    half = pytest.approx(0.5) if bytes_per_second else None
    assert (call.get("tokenpace.audio_speed"), call.get("tokenpace.audio_gap")) == (half, half)
    assert call["tokenpace.longest_pause"] == pytest.approx(0.2)


def test_speech_as_events_has_counts():
    done = {"type": "speech.audio.done", "usage": {"input_tokens": 7, "output_tokens": 90}}
    decoded = decode([sse({"type": "speech.audio.delta", "audio": "AAAA"}), sse(done)], "/v1/audio/speech", TEXT, SSE)
    assert (decoded.contents, decoded.counts[:2]) == ([Content.AUDIO, Content.NONE], (7, 90))
    assert decoded.reply.terminal


def test_a_transcript_is_not_an_answer():
    frames = [sse({"type": "transcript.text.delta", "delta": "a"}), sse({"type": "transcript.text.done"})]
    decoded = decode(frames, "/v1/audio/transcriptions", None, SSE)
    assert (decoded.contents, decoded.reply.terminal) == ([Content.NONE] * 2, True)


def test_a_transcript_may_be_plain_text():
    call = replay([(1, b"Hello\n")], "/v1/audio/translations", None, "text/plain")
    assert (call["tokenpace.outcome"], call["tokenpace.provider_duration"]) == ("ok", 1)


@pytest.mark.parametrize("order", [1, -1], ids=["file last", "file first"])
def test_an_uploads_model_is_found_on_either_side_of_its_file(order):
    fields = [(b"model", b"whisper-1"), (b"stream", b"true"), (b"file", bytes(99_999))][::order]
    body = b"".join(b'--x\r\nContent-Disposition: form-data; name="%s"\r\n\r\n%s\r\n' % field for field in fields)
    request = describe("/v1/audio/transcriptions", body, headers={"content-type": "multipart/form-data; boundary=x"})
    assert request[:3] == ("transcription", "whisper-1", True)
