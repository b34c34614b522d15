"""Asking OpenAI-style streams for their token counts, unseen by the app."""

import asyncio
import json

import pytest
from support.apps import CHAT, CHAT_PATH, ask_openai, every_client, post, three_stacks
from support.provider import Reply, chat, refusal

from tokenpace._taps import usage


def instant(**options):
    return chat(first=0, lasting=0, tokens=5, **options)


def unasked(reply):
    return b"".join(frame.data for frame in reply.frames if frame.kind != "usage")


def asked(play):
    return [b"include_usage" in served.body for served in play.requests()]


@every_client
def test_the_counts_are_asked_for_and_their_frame_is_removed(provider, seen, client):
    play = provider.play(instant())
    assert post(client, play.url + CHAT_PATH) == unasked(instant())
    assert json.loads(play.last.body) == CHAT | {"stream_options": {"include_usage": True}}
    assert play.last.headers["accept-encoding"] == "identity" and seen.call()["gen_ai.usage.output_tokens"] == 5


@three_stacks
def test_a_stream_with_a_content_length_loses_the_frame_too(provider, seen, client):
    body = post(client, provider.play(instant(chunked=False)).url + CHAT_PATH)
    assert body == unasked(instant()) and seen.call()["usage.output_tokens"] == 5


@pytest.mark.parametrize("choice", [True, False])
def test_the_apps_own_choice_stands(provider, seen, choice):
    chunks = ask_openai(provider.play(instant()), stream_options={"include_usage": choice})
    assert bool(chunks[-1].usage) == choice == ("usage.output_tokens" in seen.call())


def test_false_never_touches_a_request(provider, backend):
    backend.instrument(request_usage=False)
    play = provider.play(instant())
    ask_openai(play), ask_openai(play)
    assert asked(play) == [False, False]


def test_auto_asks_once_a_whole_stream_has_come_without_counts(provider, backend):
    backend.instrument(request_usage="auto")
    play = provider.play(Reply(instant().frames[:3]), instant())
    for model in ("tiny", "tiny", "tiny", "other"):
        ask_openai(play, model=model)
    assert asked(play) == [False, False, True, False]


def test_auto_never_asks_a_server_that_volunteers_counts(provider, backend):
    backend.instrument(request_usage="auto")
    play = provider.play(Reply([frame._replace(kind="") for frame in instant().frames]), instant())
    assert ask_openai(play)[-1].usage
    ask_openai(play), ask_openai(play)
    assert asked(play) == [False] * 3


@pytest.mark.parametrize(
    ("host", "port", "at_once"),
    [
        ("api.openai.com", 443, True),
        ("shop.openai.azure.com", 443, True),
        ("localhost", 11434, True),
        ("api.mistral.ai", 443, False),
        ("api.openai.com.example.org", 443, False),
    ],
)
def test_auto_asks_at_once_where_that_is_known_to_be_needed(host, port, at_once):
    assert usage.should_ask("auto", (host, port, "tiny"), {}) == at_once


@pytest.mark.parametrize("header", [{"Authorization": "AWS4-HMAC-SHA256 Signature=1"}, {"Content-Digest": "sha-256=1"}])
def test_a_signed_body_is_never_changed(provider, seen, header):
    ask_openai(play := provider.play(instant()), extra_headers=header)
    assert asked(play) == [False]


@every_client
@pytest.mark.parametrize("status", [400, 422])
def test_a_server_that_refuses_gets_the_original_and_is_not_asked_again(provider, seen, client, status):
    play = provider.play(instant(refuses_usage=status))
    assert [post(client, play.url + CHAT_PATH) for _ in range(2)] == [unasked(instant())] * 2
    assert asked(play) == [True, False, False]
    assert [(call["outcome"], call["attempts"]) for call in seen.calls(2)] == [("ok", 2), ("ok", 1)]


@three_stacks
def test_a_request_that_is_bad_anyway_teaches_nothing(provider, seen, client):
    play = provider.play(refusal(400), refusal(400), instant(), refusal(400))
    for _ in range(3):
        post(client, play.url + CHAT_PATH)
    assert asked(play) == [True, False, True, True]
    assert [call.get("error.type") for call in seen.calls(3)] == ["400", None, "400"]


@pytest.mark.parametrize("status", [403, 500])
def test_auto_backs_off_from_a_server_that_fails_only_when_asked(provider, backend, status):
    backend.instrument(request_usage="auto")
    play = provider.play(instant(refuses_usage=status))
    assert [post("httpx", play.url + CHAT_PATH) for _ in range(3)] == [unasked(instant())] * 3
    assert asked(play) == [False, True, False, False]


def test_a_length_that_no_longer_holds_is_not_shown(provider, seen):
    aiohttp, httpx = pytest.importorskip("aiohttp"), pytest.importorskip("httpx")
    url = provider.play(instant(chunked=False)).url + CHAT_PATH

    async def headers():
        async with aiohttp.request("POST", url, json=CHAT) as response:
            return response.headers

    for found in (asyncio.run(headers()), httpx.post(url, json=CHAT).headers):
        assert "content-type" in found and "content-length" not in found
