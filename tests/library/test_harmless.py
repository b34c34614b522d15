"""The app sees what it would see without tokenpace, and each call ends in one record."""

import asyncio
import contextlib
import copy
import dataclasses
import gc
import http.client
import inspect
import json
import pickle
import sys
import threading

import pytest
from opentelemetry import context, trace
from support.apps import CHAT, CHAT_PATH, ask_openai, every_client, openai_client, outcome_of, post, sync_and_async
from support.provider import Frame, Reply, chat, chunk, document, event, refusal

import tokenpace
from tokenpace._core.reply import Frame as DecodedFrame


def instant(**options):
    return chat(first=0, lasting=0, tokens=5, **options)


@every_client
@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        pytest.param(instant(), "ok", id="whole"),
        pytest.param(instant(gzip=True), "ok", id="compressed though asked not to be"),
        pytest.param(refusal(503), "error", id="refused"),
        pytest.param(Reply(instant().frames[:3], ending="reset"), "error", id="reset"),
        pytest.param(Reply(instant().frames[:3], ending="cut"), "error", id="cut"),
        pytest.param(Reply([*instant().frames[:3], Frame(0, b'data: {"cho')]), "error", id="stops in a frame"),
        pytest.param(instant(headers={"content-encoding": "lzw"}), "ok", id="unknown encoding"),
        pytest.param(document(b"<html>Sign in</html>"), "ok", id="not an LLM's reply"),
    ],
)
def test_the_app_gets_the_same_bytes_or_the_same_exception(provider, backend, client, reply, outcome):
    url = provider.play(reply).url + CHAT_PATH
    without = outcome_of(lambda: post(client, url))
    backend.instrument(request_usage="content-encoding" not in reply.headers)
    assert outcome_of(lambda: post(client, url)) == without
    assert backend.call()["outcome"] == outcome and backend.total("active_calls") == 0


def aiohttp_reads(url, read):
    async def app():
        async with pytest.importorskip("aiohttp").ClientSession() as session, session.post(url, json=CHAT) as response:
            return await read(response)

    return asyncio.run(app())


async def by_lines(response):
    return [line async for line in response.content]


async def by_chunks(response):
    return [data async for data, _ in response.content.iter_chunks() if data]


async def by_sevens(response):
    return b"".join([data async for data in response.content.iter_chunked(7)])


async def until_eof(response):
    lines = []
    while not response.content.at_eof():
        lines.append(await response.content.readuntil(b"\n\n"))
    return [line for line in lines if line]


async def without_waiting(response):
    await response.content.wait_eof()
    return response.content.read_nowait()


async def as_it_comes(response):
    return b"".join([data async for data in response.content.iter_any()])


async def as_text(response):
    return await response.text()


@pytest.mark.parametrize("read", [by_lines, by_chunks, by_sevens, until_eof, without_waiting, as_it_comes, as_text])
def test_every_way_to_read_from_aiohttp(provider, backend, read):
    url = provider.play(instant()).url + CHAT_PATH
    without = aiohttp_reads(url, read)
    backend.instrument()
    assert aiohttp_reads(url, read) == without
    assert backend.call()["usage.output_tokens"] == 5


@pytest.mark.parametrize(
    "read",
    [
        lambda response: list(response.stream()),
        lambda response: list(response.read_chunked(9)),
        lambda response: [response.read(100), response.read()],
        list,
    ],
    ids=["stream", "chunks", "read", "lines"],
)
def test_every_way_to_read_from_urllib3(provider, backend, read):
    pools, url = pytest.importorskip("urllib3").PoolManager(), provider.play(instant()).url + CHAT_PATH

    def app():
        return read(pools.request("POST", url, body=json.dumps(CHAT), preload_content=False))

    without = app()
    backend.instrument()
    assert app() == without
    assert backend.call()["usage.output_tokens"] == 5 and not backend.call()["new_connection"]


@pytest.mark.parametrize("name", ["httpx", "httpx2"])
def test_httpx_shows_the_apps_own_request_and_still_calls_its_trace(provider, seen, name):
    library, events = pytest.importorskip(name), []
    extensions = {"trace": lambda event, info: events.append(event)}
    with library.Client() as client:
        request = client.build_request("POST", provider.play(instant()).url + CHAT_PATH, json=CHAT)
        request.extensions.update(extensions)
        before = request.content, dict(request.headers), dict(request.extensions)
        response = client.send(request)
        assert response.request is request and response.elapsed.total_seconds() > 0
        assert (request.content, dict(request.headers), request.extensions) == before
        assert "http11.send_request_body.complete" in events

        request = client.build_request(
            "POST", provider.play(chat(headers_at=1)).url + CHAT_PATH, json=CHAT, timeout=0.1
        )
        with pytest.raises(library.ReadTimeout) as raised:
            client.send(request)
    assert raised.value.request is request
    assert [call.get("error.type") for call in seen.calls(2)] == [None, "ReadTimeout"]


@pytest.mark.parametrize("name", ["httpx", "httpx2"])
def test_a_transport_may_remove_the_trace_hook(provider, seen, name):
    library = pytest.importorskip(name)

    class Untraced(library.HTTPTransport):
        def handle_request(self, request):
            request.extensions.pop("trace", None)
            return super().handle_request(request)

    with library.Client(transport=Untraced(), timeout=0.1) as client:
        request = client.build_request("POST", provider.play(chat(headers_at=1)).url + CHAT_PATH, json=CHAT)
        with pytest.raises(library.ReadTimeout) as raised:
            client.send(request)
    assert raised.value.request is request and seen.call()["error.type"] == "ReadTimeout"


@pytest.mark.parametrize("name", ["httpx", "requests"])
def test_a_redirect_is_a_further_attempt(provider, seen, name):
    moved = document(b"", status=307, headers={"location": provider.play(instant()).url + CHAT_PATH})
    options = {"follow_redirects": True} if name == "httpx" else {}
    pytest.importorskip(name).post(provider.play(moved).url + CHAT_PATH, json=CHAT, **options)
    assert (seen.call()["outcome"], seen.call()["attempts"]) == ("ok", 2)


@every_client
def test_other_traffic_is_left_alone(provider, seen, client):
    play = provider.play(document(b"{}"))
    for path, body in [("/v1/moderations", {"model": "tiny", "input": "Hi"}), ("/v1/messages", {"to": "Ana"})]:
        assert post(client, play.url + path, body) == b"{}"
        assert json.loads(play.last.body) == body
    assert not seen.spans()


def test_suppressed_calls_are_left_alone(provider, seen):
    token = context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
    try:
        assert ask_openai(provider.play(instant()))
    finally:
        context.detach(token)
    assert not seen.spans()


@sync_and_async
def test_an_error_in_the_stream_is_recorded_by_its_code_alone(provider, seen, ask):
    failure = event({"error": {"code": "overloaded", "message": "Could not answer: my SECRET"}})
    with pytest.raises(Exception, match="my SECRET"):
        ask(provider.play(Reply([Frame(0, chunk({"content": "SECRET"})), Frame(0, failure)])))
    assert (seen.call()["outcome"], seen.call()["error.type"]) == ("error", "overloaded")
    (span,) = seen.spans()
    assert not span.status.is_ok and "SECRET" not in span.to_json() + repr(seen.metrics())


@sync_and_async
def test_retries_that_run_out_are_one_failed_call(provider, seen, ask):
    with pytest.raises(Exception, match="Not now"):
        ask(provider.play(refusal(500)))
    assert (seen.call()["error.type"], seen.call()["attempts"], seen.total("stream_wait")) == ("500", 3, 1)


@pytest.mark.parametrize("leave", ["close", "drop", "drop unread"])
def test_a_stream_that_is_left_early_is_cancelled(provider, seen, leave):
    stream = openai_client(provider.play(chat(first=0, lasting=5))).chat.completions.create(**CHAT)
    if leave != "drop unread":
        next(stream), next(stream)
    if leave == "close":
        stream.response.close()
    del stream
    gc.collect()
    call = seen.call()
    assert call["outcome"] == "cancelled" and (call["wait_outcome"] == "cancelled") == (leave == "drop unread")
    assert tokenpace.flush() and seen.total("active_calls") == 0


@pytest.mark.parametrize(
    "reply",
    [dataclasses.replace(chat(first=9), headers_at=9), chat(first=9), refusal(429, retry_in=9)],
    ids=["before the headers", "before the first token", "between attempts"],
)
def test_a_cancelled_task(provider, seen, reply):
    play = provider.play(reply)
    api = openai_client(play, "AsyncOpenAI")

    async def read():
        async with api:
            return [item async for item in await api.chat.completions.create(**CHAT)]

    async def app():
        task = asyncio.create_task(read())
        while not (task.done() or play.requests()):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        assert asyncio.all_tasks() == {task, asyncio.current_task()}
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    asyncio.run(app())
    assert seen.call()["outcome"] == "cancelled" and seen.call()["stream_wait"] > 0.2


def test_the_span_is_a_child_of_the_callers_and_is_never_made_current(provider, seen):
    with seen.tracer_provider.get_tracer("app").start_as_current_span("handler") as handler:
        stream = openai_client(provider.play(instant())).chat.completions.create(**CHAT)
        next(stream)
        assert trace.get_current_span() is handler
    reader = threading.Thread(target=list, args=[stream])
    reader.start()
    reader.join()
    span = seen.spans()[1]
    assert (span.name, span.kind, span.parent) == ("chat tiny", trace.SpanKind.CLIENT, handler.get_span_context())


def test_a_call_made_by_an_in_process_gateway_is_a_call_of_its_own(provider, seen):
    httpx, upstream = pytest.importorskip("httpx"), provider.play(instant())

    def gateway(request):
        relayed = httpx.post(upstream.url + CHAT_PATH, content=request.content)
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, content=relayed.content)

    httpx.Client(transport=httpx.MockTransport(gateway)).post("http://gateway.test" + CHAT_PATH, json=CHAT)
    assert [(call["server.address"], call["attempts"]) for call in seen.calls(2)] == [
        ("127.0.0.1", 1),
        ("gateway.test", 1),
    ]


@pytest.mark.parametrize("hook", ["request", "response"])
def test_a_call_made_by_an_event_hook_is_a_call_of_its_own(provider, seen, hook):
    httpx, url = pytest.importorskip("httpx"), provider.play(instant()).url + CHAT_PATH
    httpx.Client(event_hooks={hook: [lambda _: httpx.post(url, json=CHAT)]}).post(url, json=CHAT)
    assert [(call["outcome"], call["attempts"]) for call in seen.calls(2)] == [("ok", 1)] * 2


def test_aiohttp_hands_a_late_reader_all_that_has_come(provider, seen):
    async def late(response):
        await response.content.wait_eof()
        return await response.content.read(300), await response.content.readline(), await response.content.readany()

    reply = instant()
    parts = aiohttp_reads(provider.play(reply).url + CHAT_PATH, late)
    assert len(parts[0]) == 300 and b"".join(parts).endswith(b"[DONE]\n\n")


def test_the_socket_can_be_reached_as_botocore_reaches_it(provider, seen):
    url = provider.play(instant()).url + CHAT_PATH
    with pytest.importorskip("requests").post(url, json=CHAT, stream=True) as response:
        assert response.raw._fp.fp.raw._sock.getpeername()[1] == provider.port


def test_no_python_code_of_ours_runs_in_the_garbage_collector_where_it_would_swallow_a_signal(provider, seen):
    before = list(gc.callbacks)
    post("httpx", provider.play(instant()).url + CHAT_PATH)
    (added,) = (callback for callback in gc.callbacks if callback not in before)
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    added("start", {}), added("stop", {})
    sys.setprofile(None)
    assert "call" not in events


def test_a_patched_method_can_be_pickled_and_copied(seen):
    send = pytest.importorskip("requests").Session().send
    for twin in (pickle.loads(pickle.dumps(send)), copy.copy(send), copy.deepcopy(send)):
        assert twin.__func__ is send.__func__


def test_a_patched_coroutine_method_is_still_one(seen):
    assert inspect.iscoroutinefunction(pytest.importorskip("httpx").AsyncClient.send)


@pytest.mark.parametrize("request_usage", [False, True])
def test_a_transport_that_picks_the_server(provider, backend, request_usage):
    httpx, url, sent = pytest.importorskip("httpx"), provider.play(instant()).url + CHAT_PATH, []
    backend.instrument(request_usage=request_usage)

    class Balancer(httpx.HTTPTransport):
        def handle_request(self, request):
            sent.append(request)
            request.url = httpx.URL(url)
            return super().handle_request(request)

    response = httpx.Client(transport=Balancer()).post("http://localhost" + CHAT_PATH, json=CHAT)
    assert response.url == url and (sent[0] is response.request) != request_usage
    assert (backend.call()["server.address"], backend.call()["server.port"]) == ("127.0.0.1", provider.port)


@pytest.mark.parametrize(
    "reply", [instant(), refusal(503), Reply(instant().frames[:3], ending="cut")], ids=["whole", "refused", "cut"]
)
def test_http_client_gives_the_same_on_a_connection_that_is_kept(provider, backend, reply):
    path, body = provider.play(reply).url.removeprefix(provider.url) + CHAT_PATH, json.dumps(CHAT)

    def app():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", provider.port)) as connection:
            return [connection.request("POST", path, body) or connection.getresponse().read() for _ in range(2)]

    without = outcome_of(app)
    backend.instrument()
    assert outcome_of(app) == without
    expected = [True] if reply.ending == "cut" else [True, False]
    assert [call["new_connection"] for call in backend.calls(len(expected))] == expected


def test_a_request_whose_response_is_never_taken_is_cancelled(provider, seen):
    connection = http.client.HTTPConnection("127.0.0.1", provider.port)
    connection.request("POST", provider.play(instant()).url + CHAT_PATH, json.dumps(CHAT))
    connection.close()
    del connection
    gc.collect()
    assert seen.call()["outcome"] == "cancelled"


@pytest.mark.parametrize("client", ["httpx", "requests"])
def test_an_open_stream_holds_few_frames_for_the_garbage_collector_to_walk(provider, seen, client):
    held = []

    def count_frames(index):
        if index in (10, 210):
            gc.collect()
            held.append(sum(type(each) is DecodedFrame for each in gc.get_objects()))
        return 0

    post(client, provider.play(chat(first=0, lasting=0, tokens=250)).url + CHAT_PATH, pace=count_frames)
    assert held[1] - held[0] < 100
