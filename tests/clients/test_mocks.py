"""An app's own tests, with HTTP mocked or replayed, pass and fail as they would without tokenpace.

They name api.openai.com because that is a host which tokenpace asks for usage at once. `offline` sees to it that
the name is never looked up.
"""

import json

import pytest
from support.apps import CHAT, CHAT_PATH, post
from support.provider import chat

import tokenpace

OPENAI = "https://api.openai.com"
SSE = {"content-type": "text/event-stream"}
FRAMES = chat(first=0, lasting=0, tokens=3).frames
WITHOUT_USAGE = b"".join(frame.data for frame in FRAMES if frame.kind != "usage")
WITH_USAGE = b"".join(frame.data for frame in FRAMES)

canned_replies = pytest.mark.parametrize("body", [WITHOUT_USAGE, WITH_USAGE], ids=["no usage", "usage"])


@canned_replies
@pytest.mark.parametrize("client", ["httpx", "httpx-async"])
def test_respx_matches_the_body_that_the_app_sent(seen, client, body):
    with pytest.importorskip("respx").mock() as mock:
        route = mock.post(OPENAI + CHAT_PATH, json=CHAT).respond(content=body, headers=SSE)
        assert post(client, OPENAI + CHAT_PATH) == body
        assert route.call_count == 1
    assert seen.call()["outcome"] == "ok"


def test_respx_counts_one_request_for_a_mocked_refusal(seen):
    with pytest.importorskip("respx").mock() as mock:
        route = mock.post(OPENAI + CHAT_PATH).respond(400, text="No.")
        assert post("httpx", OPENAI + CHAT_PATH) == b"No."
        assert route.call_count == 1
    assert seen.call()["error.type"] == "400"


@canned_replies
@pytest.mark.parametrize("name", ["httpx", "httpx2"])
def test_a_mock_transport_gets_the_body_that_the_app_sent(seen, name, body):
    library, received = pytest.importorskip(name), []

    def answer(request):
        received.append(json.loads(request.content))
        return library.Response(200, content=body, headers=SSE)

    with library.Client(transport=library.MockTransport(answer)) as client:
        assert client.post(OPENAI + CHAT_PATH, json=CHAT).content == body
    assert received == [CHAT]
    assert seen.call()["outcome"] == "ok"


@canned_replies
def test_responses_matches_the_body_that_the_app_sent(seen, body):
    responses = pytest.importorskip("responses")
    with responses.RequestsMock() as mock:
        mock.post(OPENAI + CHAT_PATH, body=body, headers=SSE, match=[responses.matchers.json_params_matcher(CHAT)])
        assert post("requests", OPENAI + CHAT_PATH) == body
    seen.calls(0)  # It answers above urllib3.


@pytest.fixture
def cassette(tmp_path):
    vcr = pytest.importorskip("vcr")
    path = tmp_path / "cassette.yaml"

    def use(mode):
        return vcr.use_cassette(str(path), record_mode=mode, match_on=["method", "uri", "body"])

    use.path = path
    return use


vcr_clients = pytest.mark.parametrize("client", ["httpx", "httpx-async", "httpx2", "requests", "aiohttp"])


@vcr_clients
def test_vcrpy_replays_a_cassette_made_without_tokenpace(provider, backend, cassette, client):
    play = provider.play(chat(first=0, lasting=0, tokens=3))
    with cassette("once"):
        recorded = post(client, play.url + CHAT_PATH)
    cassette.path.write_text(cassette.path.read_text().replace(play.url, OPENAI))
    backend.instrument(request_usage="auto")
    with cassette("none") as tape:
        assert post(client, OPENAI + CHAT_PATH) == recorded == WITHOUT_USAGE
        assert tape.all_played


@vcr_clients
def test_vcrpy_records_a_cassette_that_replays_without_tokenpace(provider, seen, cassette, client):
    play = provider.play(chat(first=0, lasting=0, tokens=3))
    post(client, play.url + CHAT_PATH)  # From here on, this server would be asked for usage.
    with cassette("once"):
        assert post(client, play.url + CHAT_PATH) == WITHOUT_USAGE
    tokenpace.uninstrument()
    with cassette("none"):
        assert post(client, play.url + CHAT_PATH) == WITHOUT_USAGE
    assert len(play.requests()) == 2


@vcr_clients
def test_a_patch_that_vcrpy_undid_comes_back_at_the_next_instrument(provider, backend, cassette, client):
    play = provider.play(chat(first=0, lasting=0, tokens=3))
    with cassette("once"):
        backend.instrument()  # As when a test builds its app. Leaving the block puts back what vcrpy found.
    backend.instrument(request_usage=False)
    assert post(client, play.url + CHAT_PATH) == WITHOUT_USAGE
    call = backend.call()
    assert (call["outcome"], call["attempts"]) == ("ok", 1) and "perceived_time_to_first_token" in call
