"""Figures agree with the provider's own clock, whatever the app does, or are withheld with the reason."""

import asyncio
import dataclasses
import json
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.apps import (
    CHAT,
    CHAT_PATH,
    CLIENTS,
    Coarse,
    as_promised,
    ask_openai,
    assert_has_speed,
    assert_not_withheld,
    assert_right_or_withheld,
    drain_async,
    every_client,
    exactly,
    openai_client,
    outcome_of,
    post,
    quick,
    sync_and_async,
    three_stacks,
)
from support.provider import TICK, Frame, Reply, chat, chunk, completion, refusal

from tokenpace._clock import kernel
from tokenpace._clock.sweeper import Sweeper

pytestmark = pytest.mark.clocked
needs_kernel = pytest.mark.skipif(sys.platform != "linux", reason="only Linux stamps arrivals")


@pytest.fixture(params=["kernel stamp", "no kernel stamp"])
def either_system(request, monkeypatch):
    if request.param == "no kernel stamp":
        monkeypatch.setattr(kernel, "AVAILABLE", False)


def assert_exact(call, served, tokens):
    assert_right_or_withheld(call, served, "busy_process", "slow_consumer")
    assert_has_speed(call)
    assert call["time_to_first_token"] == exactly(served.first_token)
    assert call["generation_time"] == exactly(served.generation)
    assert call["provider_duration"] == exactly(served.end)
    counted = round(call["generation_speed"] * call["generation_time"])
    if 0.8 * tokens <= counted < tokens:  # The server stalled, and its first flight has been left out.
        raise Coarse(f"{counted} of {tokens} tokens")
    assert counted == tokens


@every_client
def test_a_quick_app(provider, seen, client, either_system):
    play = provider.play(chat(tokens=40))
    post(client, play.url + CHAT_PATH)
    assert_exact(seen.call(), play.last, 40)
    assert seen.call()["new_connection"] and seen.call()["longest_pause"] == exactly(play.last.longest_pause)


@needs_kernel
def test_a_reader_watches_the_other_calls_while_the_sweeper_waits_for_the_gil(provider, backend, monkeypatch):
    monkeypatch.setattr(Sweeper, "_run", lambda _: None)
    backend.instrument()
    unread, other = provider.play(chat(first=0.6, lasting=0.3)), provider.play(chat(first=0, lasting=1, tokens=150))
    with urllib.request.urlopen(unread.url + CHAT_PATH, json.dumps(CHAT).encode()) as response:
        post("httpx", other.url + CHAT_PATH)
        response.read()
    call = backend.calls(2)[1]
    assert_not_withheld(call)
    assert call["time_to_first_token"] == as_promised(unread.last.first_token)


@needs_kernel
@every_client
def test_an_app_three_times_too_slow(provider, seen, client):
    play = provider.play(chat(lasting=0.3, tokens=30))
    post(client, play.url + CHAT_PATH, pace=lambda index: 0.03)
    assert_exact(seen.call(), play.last, 30)
    assert seen.call()["consumer_lag"] > 0.4


@needs_kernel
@three_stacks
def test_a_slow_app_on_a_stream_longer_than_the_usual_socket_buffer(provider, seen, client):
    play = provider.play(chat(lasting=1, tokens=400, text="x" * 2500))
    post(client, play.url + CHAT_PATH, pace=lambda index: 0.006)
    assert_exact(seen.call(), play.last, 400)


@needs_kernel
@three_stacks
def test_a_slow_app_and_a_late_end_of_the_body(provider, seen, client):
    play = provider.play(chat(lasting=0.3, tokens=30, ending="late"))
    post(client, play.url + CHAT_PATH, pace=lambda index: 0.05)
    assert_exact(seen.call(), play.last, 30)


@three_stacks
def test_without_the_kernels_stamp_a_slow_app_keeps_only_its_first_token(provider, seen, client, monkeypatch):
    monkeypatch.setattr(kernel, "AVAILABLE", False)
    play = provider.play(chat(lasting=0.3, tokens=30))
    post(client, play.url + CHAT_PATH, pace=lambda index: 0.03)
    call = seen.call()
    assert call["withheld"] == "slow_consumer" and call["time_to_first_token"] == exactly(play.last.first_token)
    assert not {"generation_time", "provider_duration", "throughput", "longest_pause", "consumer_lag"} & call.keys()


@three_stacks
@needs_kernel
def test_an_app_that_is_away_when_the_first_token_comes(provider, seen, client):
    post(client, (play := provider.play(chat())).url + CHAT_PATH, pace=lambda index: 0.4 * (index == 0))
    assert_exact(seen.call(), play.last, 20)
    assert seen.call()["perceived_time_to_first_token"] > 0.4


@three_stacks
def test_without_the_kernel_it_loses_its_first_token(provider, seen, client, monkeypatch):
    monkeypatch.setattr(kernel, "AVAILABLE", False)
    post(client, provider.play(chat()).url + CHAT_PATH, pace=lambda index: 0.4 * (index == 0))
    call = seen.call()
    assert call["withheld"] == "slow_consumer" and "time_to_first_token" not in call
    assert call["perceived_time_to_first_token"] > 0.4
    assert "tokenpace.first_token" not in [event.name for event in seen.spans()[0].events]


@three_stacks
def test_a_pause_that_fills_every_buffer(provider, seen, client, either_system):
    play = provider.play(chat(tokens=200, text="x" * 20_000))
    post(client, play.url + CHAT_PATH, pace=lambda index: 1 * (index == 3))
    assert_right_or_withheld(seen.call(), play.last, "slow_consumer", "busy_process")


@pytest.mark.parametrize("client", ["httpx-async", "aiohttp"])
@pytest.mark.parametrize("blocked_at", [0.1, 0.35, 0.7], ids=["first token", "middle", "end"])
def test_a_blocked_event_loop(provider, seen, client, blocked_at, either_system):
    play = provider.play(chat(lasting=0.6, tokens=60))

    async def app():
        reading = asyncio.create_task(CLIENTS[client](play.url + CHAT_PATH))
        while not (reading.done() or play.requests()):
            await asyncio.sleep(0.005)
        asyncio.get_running_loop().call_later(blocked_at, time.sleep, 0.25)
        await reading

    asyncio.run(app())
    assert_right_or_withheld(seen.call(), play.last, "busy_process")
    assert seen.call().get("longest_pause", play.last.longest_pause) == as_promised(play.last.longest_pause)
    if kernel.AVAILABLE:
        assert_exact(seen.call(), play.last, 60)


def assert_stall_is_overhead(call, served):
    if kernel.AVAILABLE:
        assert_exact(call, served, 20)
        assert call["overhead"] > 0.28
    else:
        assert not {"time_to_first_token", "overhead"} & call.keys()
        assert call["generation_time"] == exactly(served.generation)


def test_a_loop_that_is_blocked_before_the_request_is_sent(provider, seen, either_system):
    httpx, play = pytest.importorskip("httpx"), provider.play(chat())

    async def block(event, info):
        if event == "connection.connect_tcp.complete":
            time.sleep(0.3)

    async def app():
        async with httpx.AsyncClient() as client:
            await client.post(play.url + CHAT_PATH, json=CHAT, extensions={"trace": block})

    asyncio.run(app())
    assert_stall_is_overhead(seen.call(), play.last)


def test_a_loop_that_is_blocked_before_aiohttp_writes_the_body(provider, seen, either_system):
    aiohttp, play = pytest.importorskip("aiohttp"), provider.play(chat())

    async def block(*_):
        await asyncio.sleep(0)
        time.sleep(0.3)

    async def app():
        (trace := aiohttp.TraceConfig()).on_request_chunk_sent.append(block)
        async with aiohttp.ClientSession(trace_configs=[trace]) as session:
            await (await session.post(play.url + CHAT_PATH, json=CHAT)).read()

    asyncio.run(app())
    assert_stall_is_overhead(seen.call(), play.last)


def test_trio(provider, seen):
    trio, httpx, play = pytest.importorskip("trio"), pytest.importorskip("httpx"), provider.play(chat())

    async def app():
        async with httpx.AsyncClient() as client, client.stream("POST", play.url + CHAT_PATH, json=CHAT) as response:
            await drain_async(response.aiter_bytes(), quick, trio.sleep)

    trio.run(app)
    assert_exact(seen.call(), play.last, 20)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_token_is_perceived_only_when_a_read_of_many_bytes_returns(provider, seen, chunked):
    requests, play = pytest.importorskip("requests"), provider.play(chat(chunked=chunked))
    with requests.post(play.url + CHAT_PATH, json=CHAT, stream=True) as response:
        response.raw.read(100_000)
    assert_exact(seen.call(), play.last, 20)
    assert seen.call()["perceived_time_to_first_token"] >= play.last.end - TICK


def test_a_late_usage_frame_is_not_generation(provider, seen):
    reply = chat()
    reply.frames[-2:] = [frame._replace(at=1.0) for frame in reply.frames[-2:]]
    ask_openai(play := provider.play(reply))
    assert_exact(seen.call(), play.last, 20)
    assert seen.call()["provider_duration"] > 0.95 > play.last.last_token


def test_the_standard_librarys_client(provider, seen):
    play, body = provider.play(chat()), json.dumps(CHAT | {"stream_options": {"include_usage": True}}).encode()
    with urllib.request.urlopen(play.url + CHAT_PATH, body) as response:
        assert list(response)[-2] == b"data: [DONE]\n"
    assert_exact(seen.call(), play.last, 20)
    assert seen.call()["new_connection"] and 0 < seen.call()["connect_time"] < seen.call()["time_to_first_token"]


def test_a_reader_that_waits_for_a_full_buffer_does_not_delay_the_first_token(provider, seen):
    requests, play = pytest.importorskip("requests"), provider.play(chat(chunked=False))
    requests.post(play.url + CHAT_PATH, json=CHAT)
    assert_exact(seen.call(), play.last, 20)


@three_stacks
def test_a_compressed_stream(provider, seen, client):
    play = provider.play(chat(gzip=True))
    post(client, play.url + CHAT_PATH, CHAT | {"stream_options": {"include_usage": True}})
    assert_exact(seen.call(), play.last, 20)


@sync_and_async
def test_reasoning_comes_before_the_first_answer_token(provider, seen, ask):
    ask(play := provider.play(chat(reasoning=10)))
    call, served = seen.call(), play.last
    assert_exact(call, served, 20)
    assert call["time_to_first_answer_token"] == exactly(served.first_answer) and call["reasoning"] == "streamed"


def test_a_keep_alive_does_not_end_a_pause(provider, seen):
    frames = chat(first=0.1, lasting=0.1, tokens=11).frames
    pings = [Frame(at, b": ping\n\n") for at in (0.3, 0.45)]
    frames = [*frames[:6], *pings, *(frame._replace(at=frame.at + 0.5) for frame in frames[6:])]
    ask_openai(play := provider.play(dataclasses.replace(chat(), frames=frames)))
    assert seen.call()["longest_pause"] == exactly(play.last.longest_pause) and play.last.longest_pause > 0.4


@three_stacks
def test_a_short_pause_inside_a_run_of_like_frames(provider, seen, client, either_system):
    reply = chat(first=0.15, lasting=0.3, tokens=60)
    reply.frames[40:] = [frame._replace(at=frame.at + 0.08) for frame in reply.frames[40:]]
    post(client, (play := provider.play(reply)).url + CHAT_PATH)
    assert seen.call()["longest_pause"] == exactly(play.last.longest_pause)


@three_stacks
@pytest.mark.parametrize("away", [0, pytest.param(0.8, marks=needs_kernel)], ids=["waiting", "away"])
def test_the_last_silence_of_a_failed_stream_ends_with_its_connection(provider, seen, client, away):
    frames = [*chat(first=0, lasting=0.05, tokens=5).frames[:6], Frame(0.3, b": ping\n\n")]
    play = provider.play(Reply(frames, ending="reset"))  # It resets 0.1 s after the ping.
    outcome_of(lambda: post(client, play.url + CHAT_PATH, pace=lambda index: away * (index == 6)))
    known = play.last.end - play.last.last_token
    assert seen.call()["outcome"] == "error" and seen.call()["longest_pause"] < known + 0.4
    assert away or seen.call()["longest_pause"] > known - 0.05


@three_stacks
@pytest.mark.parametrize("pause", [0, pytest.param(0.015, marks=needs_kernel)], ids=["quick", "slow"])
def test_a_reply_that_is_half_held_back_is_buffered(provider, seen, client, pause):
    reply = chat(first=0, lasting=0.8, tokens=60)
    reply.frames = [frame._replace(at=max(frame.at, 0.4)) for frame in reply.frames]
    post(client, provider.play(reply).url + CHAT_PATH, pace=lambda index: pause)
    assert_not_withheld(seen.call())
    assert seen.call()["withheld"] == "buffered"


@every_client
def test_a_reply_that_is_not_streamed_has_throughput_only(provider, seen, client, either_system):
    play = provider.play(completion())
    post(client, play.url + CHAT_PATH, CHAT | {"stream": False})
    call = seen.call()
    assert call["provider_duration"] == exactly(play.last.end) and call["withheld"] == "not_streamed"
    assert call["throughput"] == pytest.approx(20 / call["provider_duration"]) and "time_to_first_token" not in call


@sync_and_async
def test_retries_are_one_call_and_not_the_providers_time(provider, seen, ask):
    ask(play := provider.play(refusal(429, retry_in=0.3), chat()))
    call, (first, second) = seen.call(), play.requests()
    assert_exact(call, second, 20)
    assert call["attempts"] == 2 and call["retry_time"] == exactly(second.arrived - first.arrived)
    phases = call["overhead"] + call["retry_time"] + call["time_to_first_token"]
    assert call["perceived_time_to_first_token"] == exactly(phases) and call["retry_causes"] == ("429",)
    assert [event.name for event in seen.spans()[0].events].count("tokenpace.dispatch") == 2


def two_through_httpx(url):
    httpx = pytest.importorskip("httpx")
    with httpx.Client(limits=httpx.Limits(max_connections=1)) as client, ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: client.post(url, json=CHAT), range(2)))


def two_through_requests(url):
    requests = pytest.importorskip("requests")
    with requests.Session() as session, ThreadPoolExecutor() as threads:
        session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=1, pool_block=True))
        list(threads.map(lambda _: session.post(url, json=CHAT), range(2)))


def two_through_aiohttp(url):
    aiohttp = pytest.importorskip("aiohttp")

    async def one(session):
        async with session.post(url, json=CHAT) as response:
            await response.read()

    async def app():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)) as session:
            await asyncio.gather(one(session), one(session))

    asyncio.run(app())


@pytest.mark.parametrize("app", [two_through_httpx, two_through_requests, two_through_aiohttp])
def test_waiting_for_the_pool_is_overhead(provider, seen, app):
    play = provider.play(chat())
    app(play.url + CHAT_PATH)
    second = max(seen.calls(2), key=lambda call: call["overhead"])
    assert_exact(second, play.last, 20)
    assert second["overhead"] > 0.5 and not second["new_connection"] and second["connect_time"] == 0


def test_a_stream_that_is_closed_late_is_the_apps_lag(provider, seen):
    play = provider.play(chat())
    with openai_client(play) as api, api.chat.completions.create(**CHAT) as stream:
        while not next(stream).choices[0].finish_reason:
            pass
        time.sleep(0.3)
    call = seen.call()
    assert call["generation_time"] == exactly(play.last.generation) and call["consumer_lag"] > 0.29


def test_a_transports_own_retries_are_not_the_providers_time(provider, seen):
    httpx, play = pytest.importorskip("httpx"), provider.play(refusal(429), chat())

    class Retrying(httpx.HTTPTransport):
        def handle_request(self, request):
            while (response := super().handle_request(request)).status_code == 429:
                response.close()
                time.sleep(0.3)
            return response

    httpx.Client(transport=Retrying()).post(play.url + CHAT_PATH, json=CHAT)
    assert_exact(seen.call(), play.last, 20)
    assert seen.call()["attempts"] == 2 and seen.call()["retry_time"] > 0.3


@needs_kernel
@three_stacks
def test_a_compressed_stream_read_slowly_is_not_taken_for_buffered(provider, seen, client):
    play = provider.play(chat(lasting=0.5, tokens=50, gzip=True))
    post(client, play.url + CHAT_PATH, CHAT | {"stream_options": {"include_usage": True}}, lambda index: 0.03)
    assert_exact(seen.call(), play.last, 50)


def test_a_long_closing_frame_does_not_hide_buffering(provider, seen):
    reply = chat(first=0, lasting=0.8, tokens=60)
    reply.frames = [frame._replace(at=max(frame.at, 0.4)) for frame in reply.frames]
    reply.frames[-3] = Frame(0.8, chunk({}, "stop", echo="x" * 45_000))
    post("httpx", provider.play(reply).url + CHAT_PATH)
    assert_not_withheld(seen.call())
    assert seen.call()["withheld"] == "buffered"
