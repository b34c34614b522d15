"""Asking OpenAI-style streams for their token counts, unseen by the app."""

import asyncio
import dataclasses
import functools
import gzip
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.apps import CHAT, CHAT_PATH, ask_openai, assert_has_speed, every_client, outcome_of, post, three_stacks
from support.provider import Frame, Reply, chat, refusal

from tokenpace._core.reply import Reply as Decoded
from tokenpace._wire.asking import PAUSE, QUICK_FAILURE, Asking, Subject


def instant(**options):
    return chat(first=0, lasting=0, tokens=5, **options)


def unasked(reply):
    return b"".join(frame.data for frame in reply.frames if frame.kind != "usage")


def subject(host="gateway.test", port=443, model="tiny"):
    return Subject(host, port, model, frozenset(CHAT))


def asked(play):
    return [b"include_usage" in served.body for served in play.requests()]


@every_client
def test_the_counts_are_asked_for_and_their_frame_is_removed(provider, seen, client):
    play = provider.play(instant())
    assert post(client, play.url + CHAT_PATH) == unasked(instant())
    assert json.loads(play.last.body) == CHAT | {"stream_options": {"include_usage": True}}
    assert seen.call()["gen_ai.usage.output_tokens"] == 5


@every_client
def test_the_apps_headers_stand(provider, backend, client):
    play = provider.play(instant())
    post(client, play.url + CHAT_PATH)
    backend.instrument()
    post(client, play.url + CHAT_PATH)
    plain, changed = ({**served.headers, "content-length": None} for served in play.requests())
    assert plain == changed and asked(play) == [False, True]


@pytest.mark.parametrize("kind", ["json", "text", "bytes"])
def test_aiohttps_own_encoder_and_content_type_stand(provider, seen, kind):
    aiohttp, play = pytest.importorskip("aiohttp"), provider.play(instant())
    body, content_type = {
        "json": ({"json": CHAT | {"seed": {1}}}, "application/json"),
        "text": ({"data": json.dumps(CHAT | {"seed": [1]})}, "text/plain; charset=utf-8"),
        "bytes": ({"data": json.dumps(CHAT | {"seed": [1]}).encode()}, "application/octet-stream"),
    }[kind]

    async def app():
        async with aiohttp.ClientSession(json_serialize=functools.partial(json.dumps, default=list)) as session:
            return await (await session.post(play.url + CHAT_PATH, **body)).read()

    assert asyncio.run(app()) == unasked(instant()) and play.last.headers["content-type"] == content_type
    assert json.loads(play.last.body) == CHAT | {"seed": [1], "stream_options": {"include_usage": True}}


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


@pytest.mark.clocked
@three_stacks
def test_the_reason_says_whether_the_counts_were_asked_for(provider, backend, client):
    backend.instrument(request_usage="auto")
    reply = chat(first=0, lasting=0.3, tokens=10)
    play = provider.play(Reply([frame for frame in reply.frames if frame.kind != "usage"]))
    post(client, play.url + CHAT_PATH), post(client, play.url + CHAT_PATH)
    for call in backend.calls(2):
        if call["withheld"] != "no_usage":  # A stall gives a reason that comes first.
            assert_has_speed(call)
    assert [(call["withheld"], "usage_not_asked" in call) for call in backend.calls(2)] == [
        ("no_usage", True),
        ("no_usage", False),
    ]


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
    assert bool(Asking().ask("auto", subject(host, port), {}, "/", 0)) == at_once


@pytest.mark.parametrize(
    "header",
    [
        {"Authorization": "AWS4-HMAC-SHA256 Signature=1"},
        {"Content-Digest": "sha-256=1"},
        {"X-Body-Hash": "1"},
        {"X-Payload-SHA256": "1"},
        {"Idempotency-Key": "1"},
        {"Accept-Encoding": "lzw"},
    ],
)
def test_a_request_that_a_change_could_break_is_never_changed(provider, seen, header):
    ask_openai(play := provider.play(instant()), extra_headers=header)
    assert asked(play) == [False]


@every_client
@pytest.mark.parametrize("status", [400, 422])
def test_a_server_that_refuses_twice_gets_the_original_and_is_not_asked_again(provider, seen, client, status):
    play = provider.play(instant(refuses_usage=status))
    assert [post(client, play.url + CHAT_PATH) for _ in range(3)] == [unasked(instant())] * 3
    assert asked(play) == [True, False, True, False, False]
    assert [(call["outcome"], call["attempts"]) for call in seen.calls(3)] == [("ok", 2), ("ok", 2), ("ok", 1)]


@three_stacks
def test_a_request_that_is_bad_anyway_teaches_nothing(provider, seen, client):
    play = provider.play(refusal(400), refusal(400), instant(), refusal(400))
    for _ in range(3):
        post(client, play.url + CHAT_PATH)
    assert asked(play) == [True, False, True, True]
    assert [call.get("error.type") for call in seen.calls(3)] == ["400", None, "400"]


NAMING = b'{"error":{"message":"unknown field: stream_options"}}'


def naming(status, **options):
    halves = [Frame(0, NAMING[:40]), Frame(0.02, NAMING[40:])]
    return Reply(halves, status=status, content_type="application/json", **options)


@every_client
@pytest.mark.parametrize(
    "refused", [naming(404), naming(502, chunked=False), naming(400, gzip=True)], ids=["404", "502", "gzip"]
)
def test_an_error_that_names_the_option_is_a_refusal_at_any_time(provider, seen, client, refused):
    play = provider.play(instant(), refused, instant())
    assert [post(client, play.url + CHAT_PATH) for _ in range(3)] == [unasked(instant())] * 3
    assert asked(play) == [True, True, False, False]


def test_a_refusal_is_not_raised_by_aiohttp(provider, seen):
    aiohttp, play = pytest.importorskip("aiohttp"), provider.play(naming(502), refusal(503))

    async def app():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.post(play.url + CHAT_PATH, json=CHAT)

    with pytest.raises(aiohttp.ClientResponseError, match="503"):
        asyncio.run(app())
    assert asked(play) == [True, False]
    assert (seen.call()["retry_causes"], seen.call()["error.type"]) == (("502",), "503")


def test_urllib3s_own_retry_of_a_refusal_sends_the_original(provider, seen):
    urllib3, play = pytest.importorskip("urllib3"), provider.play(naming(502), instant())
    retries = urllib3.Retry(2, status_forcelist=[502], allowed_methods=None)
    response = urllib3.PoolManager(retries=retries).request("POST", play.url + CHAT_PATH, body=json.dumps(CHAT))
    assert (response.data, asked(play)) == (unasked(instant()), [True, False])
    assert (seen.call()["outcome"], seen.call()["retry_causes"]) == ("ok", ("502",))


@three_stacks
def test_a_refusal_inside_a_stream_stops_the_asking(provider, seen, client):
    play = provider.play(Reply([Frame(0, b"data: %s\n\n" % NAMING)]), instant())
    assert NAMING in post(client, play.url + CHAT_PATH)
    post(client, play.url + CHAT_PATH)
    assert asked(play) == [True, False]


@every_client
@pytest.mark.parametrize("status", [403, 500])
def test_any_other_failure_of_a_known_host_is_the_apps_to_see(provider, seen, client, status):
    play = provider.play(refusal(status), instant())
    assert [post(client, play.url + CHAT_PATH) for _ in range(2)] == [
        refusal(status).frames[0].data,
        unasked(instant()),
    ]
    assert asked(play) == [True, True]


def test_what_is_learned_holds_for_one_shape_of_request(provider, seen):
    play = provider.play(instant(), naming(400), instant())
    for extra in ({}, {"data_sources": []}, {}, {"data_sources": []}):
        ask_openai(play, extra_body=extra)
    assert asked(play) == [True, True, False, True, False]


# Under "auto" the provider is an unknown host, so its second call is a probe.

FAILS_INSIDE = Reply([Frame(0, b": ping\n\n"), Frame(0.02, b'data: {"error":{"message":"bad request"}}\n\n')])
REFUSALS = {
    "403": refusal(403),
    "500": refusal(500),
    "first frame": FAILS_INSIDE,
    "first frame, then silence": dataclasses.replace(FAILS_INSIDE, ending="hang"),
    "a document with status 200": refusal(200),
}


@every_client
@pytest.mark.parametrize("refused", REFUSALS)
def test_however_an_unknown_host_refuses_the_app_is_served(provider, backend, client, refused):
    backend.instrument(request_usage="auto")
    play = provider.play(instant(), REFUSALS[refused], instant(), REFUSALS[refused], instant())
    assert [post(client, play.url + CHAT_PATH) for _ in range(4)] == [unasked(instant())] * 4
    assert asked(play) == [False, True, False, True, False, False]
    assert [(call["outcome"], call["attempts"]) for call in backend.calls(4)] == [("ok", n) for n in (1, 2, 2, 1)]


@three_stacks
@pytest.mark.parametrize("status", [408, 429, 504, 524])
def test_an_overloaded_host_gets_no_second_request_and_no_probe_until_a_call_works(provider, backend, client, status):
    backend.instrument(request_usage="auto")
    play = provider.play(instant(), refusal(status), instant())
    got = [post(client, play.url + CHAT_PATH) for _ in range(4)]
    assert got[1] == refusal(status).frames[0].data and asked(play) == [False, True, False, True]


@every_client
@pytest.mark.parametrize(
    "reply",
    [
        instant(),
        instant(gzip=True),
        instant(chunked=False),
        Reply([]),
        Reply([Frame(0, b": ping\n\n"), Frame(0, b'data: {"cho')], ending="cut"),
        Reply([*instant().frames[:3], *FAILS_INSIDE.frames]),
    ],
    ids=["plain", "compressed", "with a length", "empty", "cut before its first frame", "fails after a token"],
)
def test_what_was_read_ahead_of_a_probe_reaches_the_app(provider, backend, client, reply):
    play = provider.play(reply, instant(), reply)
    without = outcome_of(lambda: post(client, play.url + CHAT_PATH))
    backend.instrument(request_usage="auto")
    post(client, play.url + CHAT_PATH)
    assert outcome_of(lambda: post(client, play.url + CHAT_PATH)) == without
    assert asked(play) == [False, False, True] and backend.calls(2)[1]["attempts"] == 1


@three_stacks
def test_a_probes_first_token_is_perceived_when_the_app_reads_it(provider, backend, client):
    backend.instrument(request_usage="auto")
    play = provider.play(instant(), Reply(chat(first=0, lasting=0.1).frames[1:]))
    post(client, play.url + CHAT_PATH)
    post(client, play.url + CHAT_PATH, pace=lambda index: 0.3 * (index == 0))
    assert asked(play) == [False, True] and backend.calls(2)[1]["perceived_time_to_first_token"] > 0.3


def test_an_unknown_host_gets_one_probe_at_a_time(provider, backend):
    backend.instrument(request_usage="auto")
    play = provider.play(instant(), chat(first=1, lasting=0, headers_at=1), instant())
    ask_openai(play)
    with ThreadPoolExecutor() as threads:
        probe = threads.submit(ask_openai, play)
        while len(play.requests()) < 2 and not probe.done():
            time.sleep(0.01)
        post("requests", play.url + CHAT_PATH)
    ask_openai(play)
    assert asked(play) == [False, True, False, True]


def silent_host():
    asking = Asking()
    asking.saw_unchanged(subject(), Decoded(terminal=True), 0, worked=True)
    return asking


def test_two_refusals_in_a_row_stop_the_asking_for_an_hour():
    asking = silent_host()
    for _ in range(2):
        assert asking.failed(asking.ask("auto", subject(), {}, "/", 0), "403", 0, names_option=False, is_unseen=True)
        asking.saw_unchanged(subject(), Decoded(terminal=True), 0, worked=True)
    assert [bool(asking.ask("auto", subject(), {}, "/", at)) for at in (PAUSE - 1, PAUSE)] == [False, True]


def test_a_probe_that_fails_late_is_not_repeated_but_counts_as_a_refusal():
    asking, late = silent_host(), QUICK_FAILURE + 1
    for _ in range(2):
        question = asking.ask("auto", subject(), {}, "/", 0)
        assert not asking.failed(question, "500", late, names_option=False, is_unseen=True)
        asking.saw_unchanged(subject(), Decoded(terminal=True), late, worked=True)
    assert not asking.ask("auto", subject(), {}, "/", late)


def test_a_probe_that_is_never_sent_does_not_keep_its_hosts_turn():
    asking = silent_host()
    question = asking.ask("auto", subject(), {}, "/", 0)
    assert not asking.ask("auto", subject(), {}, "/", 0)
    del question
    assert asking.ask("auto", subject(), {}, "/", 0)


@pytest.mark.parametrize("asks", [True, False])
def test_aiohttp_that_does_not_decompress_gets_a_body_that_fits_its_headers(provider, backend, asks):
    aiohttp, play = pytest.importorskip("aiohttp"), provider.play(instant(gzip=True))
    backend.instrument(request_usage=asks)

    async def app():
        async with aiohttp.ClientSession(auto_decompress=False) as session:
            response = await session.post(play.url + CHAT_PATH, json=CHAT)
            return response.headers.get("content-encoding"), await response.read()

    encoding, body = asyncio.run(app())
    assert encoding == (None if asks else "gzip") and (body if asks else gzip.decompress(body)) == unasked(instant())
    assert ("usage.output_tokens" in backend.call()) == asks


@pytest.mark.parametrize(("mode", "asks"), [("auto", True), (True, False)])
def test_only_auto_lets_an_idempotency_key_pass_to_a_known_host(mode, asks):
    assert bool(Asking().ask(mode, subject("api.openai.com"), {"idempotency-key": "1"}, "/", 0)) == asks


def leave_httpx(url, wait):
    with pytest.importorskip("httpx").stream("POST", url, json=CHAT) as response:
        for line in response.iter_lines():
            if '"stop"' in line:
                wait()
                break


def leave_requests(url, wait):
    with pytest.importorskip("requests").post(url, json=CHAT, stream=True) as response:
        for line in response.iter_lines():
            if b'"stop"' in line:
                wait()
                break


async def leave_aiohttp(url, wait):
    async with pytest.importorskip("aiohttp").request("POST", url, json=CHAT) as response:
        async for line in response.content:
            if b'"stop"' in line:
                await asyncio.to_thread(wait)
                break


async def leave_openai(url, wait):
    openai = pytest.importorskip("openai")
    base_url = url.removesuffix("/chat/completions")
    api = openai.AsyncOpenAI(base_url=base_url, api_key="unused")
    async with api, await api.chat.completions.create(**CHAT) as stream:
        async for chunk in stream:
            if chunk.choices[0].finish_reason:
                await asyncio.to_thread(wait)
                break


@pytest.mark.parametrize("app", [leave_httpx, leave_requests, leave_aiohttp, leave_openai])
@pytest.mark.parametrize(("counts_at", "tokens"), [(0.1, 5), (30, None)], ids=["have come", "are not waited for"])
def test_an_app_leaves_at_the_finish_reason_and_the_counts(provider, seen, app, counts_at, tokens):
    reply = instant()
    reply.frames[-2:] = [frame._replace(at=counts_at) for frame in reply.frames[-2:]]
    play = provider.play(reply)

    def wait():
        while tokens and play.last.end < counts_at:
            time.sleep(0.01)
        time.sleep(0.1)

    if asyncio.iscoroutine(result := app(play.url + CHAT_PATH, wait)):
        asyncio.run(result)
    call = seen.call()
    assert (call["outcome"], call.get("usage.output_tokens")) == ("ok", tokens) and call["duration"] < 20


def test_a_length_that_no_longer_holds_is_not_shown(provider, seen):
    aiohttp, httpx = pytest.importorskip("aiohttp"), pytest.importorskip("httpx")
    url = provider.play(instant(chunked=False)).url + CHAT_PATH

    async def headers():
        async with aiohttp.request("POST", url, json=CHAT) as response:
            return response.headers

    for found in (asyncio.run(headers()), httpx.post(url, json=CHAT).headers):
        assert "content-type" in found and "content-length" not in found
