"""Clients that take another's place. niquests and httpxyz each need an environment of their own."""

import asyncio
import io
import json

import pytest
from support.apps import CHAT, CHAT_PATH, assert_has_speed, assert_right_or_withheld
from support.formats import BLOCK_MESSAGES, EVENT_STREAM, FORMATS
from support.provider import TICK, Frame, Reply, chat, completion, refusal

pytestmark = pytest.mark.clocked


@pytest.fixture
def seen(backend):
    return backend.instrument(request_usage=True)


REPLY = chat(first=0.2, lasting=0.3, tokens=30)
BODY = b"".join(frame.data for frame in REPLY.frames if frame.kind != "usage")


def assert_measured(call, served):
    assert_right_or_withheld(call, served, "busy_process", "slow_consumer")
    assert_has_speed(call)
    assert call["usage.output_tokens"] == 30
    assert call["duration"] > served.end - TICK


@pytest.fixture(params=["requests", "niquests"])
def library(request):
    """Both, where niquests has replaced urllib3."""
    pytest.importorskip("niquests")
    return pytest.importorskip(request.param)


@pytest.mark.parametrize(
    "read",
    [
        lambda response: response.content,
        lambda response: b"".join(response.iter_content(-1 if "niquests" in str(type(response)) else None)),
        lambda response: b"".join(line + b"\n" for line in response.iter_lines()),
        lambda response: response.raw.read(decode_content=True),
    ],
    ids=["whole", "as it comes", "lines", "raw"],
)
@pytest.mark.parametrize("reply", [REPLY, chat(0.2, 0.3, 30, gzip=True), chat(0.2, 0.3, 30, chunked=False)])
def test_a_stream_through_urllib3_future(provider, seen, library, read, reply):
    play = provider.play(reply)
    assert read(library.post(play.url + CHAT_PATH, json=CHAT, stream=True)) == BODY
    assert_measured(seen.call(), play.last)


def test_every_ending_through_urllib3_future(provider, seen, library):
    cut = Reply(chat(0, 0).frames[:3], ending="cut")
    url = provider.play(completion(0), refusal(503), cut, chat(0, 5)).url + CHAT_PATH
    assert library.post(url, json=CHAT | {"stream": False}).json()["usage"]
    assert library.post(url, json=CHAT).json()["error"]
    with pytest.raises(library.RequestException):
        library.post(url, json=CHAT)
    with library.post(url, json=CHAT, stream=True) as response:
        next(response.iter_lines())
    assert [call["outcome"] for call in seen.calls(4)] == ["ok", "error", "error", "cancelled"]


@pytest.mark.parametrize("refused", [refusal(403), refusal(200)], ids=["403", "200"])
def test_a_refused_probe_through_urllib3_future(provider, backend, library, refused):
    backend.instrument(request_usage="auto")
    play = provider.play(instant := chat(0, 0, 30), refused, instant)
    assert [library.post(play.url + CHAT_PATH, json=CHAT).content for _ in range(3)] == [BODY] * 3
    assert [call.get("usage.output_tokens") for call in backend.calls(3)] == [None, None, 30]


def test_a_multiplexed_session_gives_a_warning_and_no_record(provider, seen, caplog):
    with pytest.importorskip("niquests").Session(multiplexed=True) as session:
        assert session.post(provider.play(chat(0, 0, 30)).url + CHAT_PATH, json=CHAT).content == BODY
    assert not seen.spans() and "multiplexed" in caplog.text


@pytest.mark.parametrize("asynchronous", [False, True])
def test_httpxyz(provider, seen, asynchronous):
    httpxyz, play = pytest.importorskip("httpxyz"), provider.play(REPLY)

    async def post(url, json):
        async with httpxyz.AsyncClient() as client:
            return await client.post(url, json=json)

    response = (post if asynchronous else httpxyz.post)(play.url + CHAT_PATH, json=CHAT)
    assert (asyncio.run(response) if asynchronous else response).content == BODY
    assert_measured(seen.call(), play.last)
    assert seen.call()["new_connection"]


def converse_reply():
    parts = FORMATS["bedrock-converse"].frames(5, 12)
    return Reply([Frame(0, frame) for part in parts for frame in part], content_type=EVENT_STREAM)


def test_a_body_in_the_reader_of_awss_sdk(provider, seen):
    """The SDK needs Python 3.12. Its reader is an async iterable that holds a `BytesIO`."""
    aiohttp, play = pytest.importorskip("aiohttp"), provider.play(converse_reply())

    class AsyncBytesReader:
        _data = io.BytesIO(json.dumps({"messages": BLOCK_MESSAGES}).encode())

        async def __aiter__(self):
            yield self._data.read()

    async def app():
        async with aiohttp.request("POST", play.url + "/model/m/converse-stream", data=AsyncBytesReader()) as response:
            await response.read()

    asyncio.run(app())
    assert json.loads(play.last.body) == {"messages": BLOCK_MESSAGES} and seen.call()["usage.output_tokens"] == 5


def test_awss_sdk(provider, seen):
    pytest.importorskip("aws_sdk_bedrock_runtime")
    from aws_sdk_bedrock_runtime import client, config, models

    play = provider.play(converse_reply())

    async def app():
        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
        settings = await config.AsyncBedrockRuntimeConfig.resolve(endpoint_uri=play.url, region="us-east-1", **keys)
        async with client.AsyncBedrockRuntimeClient(settings) as bedrock:
            message = models.Message(role="user", content=[models.ContentBlockText("Hi")])
            stream = await bedrock.converse_stream(models.ConverseStreamInput(model_id="m", messages=[message]))
            return [event async for event in stream.output_stream]

    assert len(asyncio.run(app())) > 5
    assert (seen.call()["gen_ai.request.model"], seen.call()["usage.output_tokens"]) == ("m", 5)
