"""Each WebSocket library over real sockets, against a server that keeps a schedule and notes when it did send."""

import asyncio
import contextlib
import gc
import inspect
import json
import socket as sockets
import ssl
import sys
import threading
import time
import tracemalloc
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from support.apps import as_promised
from support.sockets import (
    EXAMPLES,
    GEMINI,
    GEMINI_ASK,
    REALTIME,
    RESPONSES,
    create,
    event,
    gemini_reply,
    play,
    realtime_reply,
    responses_reply,
    serving,
)

import tokenpace
from tokenpace import _runtime
from tokenpace._clock import kernel

aiohttp = pytest.importorskip("aiohttp")
on_asyncio = pytest.importorskip("websockets.asyncio.client")
on_threads = pytest.importorskip("websockets.sync.client")
ConnectionClosed = pytest.importorskip("websockets.exceptions").ConnectionClosed

ASK = json.dumps(create(model="m", input="Hi"))
TTFT = "time_to_first_token"
needs_counters = pytest.mark.skipif(not kernel.AVAILABLE, reason="only Linux counts a socket's bytes")


@contextlib.asynccontextmanager
async def with_websockets(url, tls=None, compress=False):
    async with on_asyncio.connect(url, ssl=tls, compression="deflate" if compress else None) as connection:
        yield connection.send, connection.recv


@contextlib.asynccontextmanager
async def with_websockets_sync(url, tls=None, compress=False):
    async def send(message):
        connection.send(message)

    async def receive():
        return connection.recv(timeout=10)

    with on_threads.connect(url, ssl=tls, compression="deflate" if compress else None) as connection:
        yield send, receive


@contextlib.asynccontextmanager
async def with_aiohttp(url, tls=None, compress=False):
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(url, ssl=tls or True, compress=15 * compress) as connection,
    ):
        yield connection.send_str, connection.receive_str


@pytest.fixture(params=[with_websockets, with_websockets_sync, with_aiohttp], ids=lambda each: each.__name__[5:])
def client(request):
    return request.param


@pytest.fixture(scope="module")
def tls():
    """The contexts of a server and of a client that trusts it."""
    authority = pytest.importorskip("trustme").CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client


def converse(client, url, asks, count, *, late=0.0, pause=0.0, **options):
    """Sends `asks`, and gives the next `count` messages. Being `late` blocks the event loop, and a `pause` does not."""

    async def app():
        async with client(url, **options) as (send, receive):
            for ask in asks:
                await send(ask if isinstance(ask, str) else json.dumps(ask))
            time.sleep(late)
            return [await asyncio.sleep(pause, json.loads(await receive())) for _ in range(count)]

    return asyncio.run(app())


def answering(reply, asks=1, times=None):
    def handler(socket):
        for _ in range(asks):
            socket.recv()
        (times if times is not None else []).extend(play(socket, reply))
        socket.recv()

    return handler


@pytest.mark.parametrize("path", EXAMPLES, ids=["responses", "realtime", "gemini"])
def test_the_app_gets_the_same_messages_and_the_servers_side_is_no_call(seen, client, path):
    asks, make = EXAMPLES[path]
    reply = make(0, 3, gap=0)
    with serving(answering(reply, len(asks))) as address, tokenpace.labels(team="voice"):
        assert converse(client, f"ws://{address}{path}", asks, len(reply)) == [message for _, message in reply]
    call = seen.call()
    assert (call["outcome"], call["transport"], call["trigger"]) == ("ok", "websocket", "request")
    assert (call["server.address"], call["usage.input_tokens"]) == ("127.0.0.1", 9)
    assert "voice" in call.values()


@needs_counters
@pytest.mark.clocked
@pytest.mark.parametrize(
    ("habit", "secure", "compress", "words"),
    [
        pytest.param({}, True, True, 51, id="quick"),
        pytest.param({"pause": 0.025}, False, True, 51, id="slow and compressed"),
        pytest.param({"pause": 0.025}, True, False, 51, id="slow"),
        pytest.param({"late": 0.9}, False, False, 51, id="blocked"),
        # Each TLS record that no sweep saw by itself is doubt, so at 100 a second this first token is withheld.
        pytest.param({"late": 0.9}, True, False, 21, id="blocked under TLS"),
    ],
)
def test_the_figures_are_the_servers_whatever_the_app_does(seen, client, tls, habit, secure, compress, words):
    reply, times = responses_reply(0.2, words, gap=0.5 / (words - 1)), []
    with serving(answering(reply, times=times), ssl=tls[0] if secure else None) as address:
        url = f"{'wss' if secure else 'ws'}://{address}{RESPONSES}"
        converse(client, url, [ASK], len(reply), tls=tls[1] if secure else None, compress=compress, **habit)
    call = seen.call()
    assert (call[TTFT], call["generation_time"]) == (as_promised(times[1]), as_promised(times[-2] - times[1]))
    assert call["perceived_time_to_first_token"] >= habit.get("late", 0.19)


@needs_counters
@pytest.mark.clocked
def test_a_stall_before_the_request_leaves_is_overhead(seen, client):
    class Stalling(SpanProcessor):
        def on_start(self, span, parent_context=None):
            time.sleep(0.2)

    seen.tracer_provider.add_span_processor(Stalling())
    reply, times = responses_reply(0.1, 1), []
    with serving(answering(reply, times=times)) as address:
        converse(client, f"ws://{address}{RESPONSES}", [ASK], len(reply))
    assert seen.call()[TTFT] == as_promised(times[1]) and seen.call()["overhead"] > 0.18


@needs_counters
@pytest.mark.clocked
@pytest.mark.parametrize("pause", [0, 0.025], ids=["quick", "slow"])
def test_one_schedule_gives_the_same_figures_over_http(seen, pause):
    reply, http_times, websocket_times = responses_reply(0.2, 51), [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
            self.socket = self.connection
            http_times.extend(play(self, reply))

        def send(self, message):
            self.wfile.write(f"data: {message}\n\n".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        body = json.dumps({"model": "m", "input": "Hi", "stream": True}).encode()
        with urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}{RESPONSES}", body) as response:
            for _ in response:
                time.sleep(pause / 2)  # An event is two lines.
    with serving(answering(reply, times=websocket_times)) as address:
        converse(with_websockets_sync, f"ws://{address}{RESPONSES}", [ASK], len(reply), pause=pause)
    over_http, over_websocket = seen.calls(2)
    # Each server keeps the schedule only as well as the machine lets it, so each call is held to its own record.
    for call, (_, first, *_, last, end) in ((over_http, http_times), (over_websocket, websocket_times)):
        assert (call[TTFT], call["provider_duration"]) == (as_promised(first), as_promised(end))
        assert call["generation_time"] == as_promised(last - first)
        assert call["decode_speed"] == pytest.approx(50 / call["generation_time"], rel=0.1)  # Less a first flight.
        assert call["usage.output_tokens"] == 51


@needs_counters
@pytest.mark.clocked
def test_an_app_that_paces_playback_is_not_blamed_on_the_model(seen, client, tls):
    stopped = (0.1, event("input_audio_buffer.speech_stopped"))
    reply, times = [stopped, *realtime_reply(0.3, 31, gap=0.02, chunk=0.04)], []
    with serving(answering(reply, times=times), ssl=tls[0]) as address:
        converse(client, f"wss://{address}{REALTIME}", ["{}"], len(reply), pause=0.04, tls=tls[1])
    call = seen.call()
    assert (call["trigger"], call["withheld"]) == ("speech", "audio")
    assert call["time_to_first_audio"] == as_promised(times[3] - times[0])
    assert 1.2 / call["audio_speed"] == as_promised(times[-2] - times[3])


@pytest.mark.clocked
@pytest.mark.parametrize("late", [0, 0.6], ids=["quick", "blocked"])
def test_without_the_kernels_counters_a_figure_is_right_or_withheld(seen, monkeypatch, late):
    monkeypatch.setattr(kernel, "AVAILABLE", False)
    reply, times = responses_reply(0.2, 31), []
    with serving(answering(reply, times=times)) as address:
        converse(with_websockets, f"ws://{address}{RESPONSES}", [ASK], len(reply), late=late)
    call = seen.call()
    if late:
        assert not {TTFT, "generation_time"} & call.keys()
    else:
        assert (call[TTFT], call["generation_time"]) == (as_promised(times[1]), as_promised(times[-2] - times[1]))


def test_geminis_call_is_over_before_playback_is(seen):
    *generated, played = gemini_reply(0, 2, gap=0)

    def handler(socket):
        answering(generated)(socket)
        answering([played], asks=0)(socket)

    with serving(handler) as address, on_threads.connect(f"ws://{address}{GEMINI}") as connection:
        start = time.perf_counter()
        connection.send(json.dumps(GEMINI_ASK))
        for _ in generated:
            connection.recv()
        generating = time.perf_counter() - start
        connection.send("{}")
        connection.recv()
    assert seen.call()["duration"] <= generating and seen.call()["usage.output_tokens"] == 30


@pytest.mark.parametrize(
    ("drop", "error"),
    [
        (lambda socket: socket.socket.shutdown(sockets.SHUT_RDWR), "incomplete_stream"),
        (lambda socket: socket.close(), "incomplete_stream"),
        (lambda socket: socket.close(1011, "A sentence"), "close_1011"),
    ],
    ids=["cut", "closed", "closed with an error"],
)
def test_a_dropped_connection_ends_its_open_calls_as_errors(seen, client, drop, error):
    reply = responses_reply(0, 2, gap=0) + responses_reply(0, 2, gap=0, id="resp_2")[:-1]

    def handler(socket):
        for _ in range(3):
            socket.recv()
        play(socket, reply)
        drop(socket)

    with serving(handler) as address, pytest.raises((ConnectionClosed, TypeError)):  # The second is aiohttp's.
        converse(client, f"ws://{address}{RESPONSES}", [ASK] * 3, len(reply) + 1, late=0.05)
    assert [call.get("error.type") for call in seen.calls(3)] == [None, error, error]


@pytest.mark.parametrize(
    ("path", "operation", "model"),
    [(REALTIME, "chat", "gpt-realtime"), (RESPONSES, "chat", "unknown"), (GEMINI, "generate_content", "unknown")],
    ids=["realtime", "responses", "gemini"],
)
def test_a_refused_handshake_is_a_failed_call(seen, client, path, operation, model):
    with (
        serving(list, process_request=lambda socket, _: socket.respond(429, "later")) as address,
        tokenpace.labels(team="voice"),
    ):
        for each in (path, "/chat", "/v1/realtime?project=shop"):
            with pytest.raises(Exception, match="429"):
                converse(client, f"ws://{address}{each}", [], 0)
    call = seen.call()
    assert (call["outcome"], call["error.type"], call["wait_outcome"]) == ("error", "429", "error")
    assert (call["gen_ai.operation.name"], call["gen_ai.request.model"], call["team"]) == (operation, model, "voice")


def test_a_refusal_is_recorded_for_an_app_that_imported_connect_first(seen):
    connect = inspect.unwrap(on_threads.connect)
    with (
        serving(list, process_request=lambda socket, _: socket.respond(503, "later")) as address,
        pytest.raises(Exception, match="503"),
        connect(f"ws://{address}{REALTIME}"),
    ):
        pass
    call = seen.call()
    assert (call["error.type"], call["gen_ai.request.model"]) == ("503", "gpt-realtime")
    assert f"{call['server.address']}:{call['server.port']}" == address


def test_a_server_that_takes_no_connection_is_a_failed_call(seen, client):
    with sockets.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(OSError) as raised:
            converse(client, f"ws://127.0.0.1:{deaf.getsockname()[1]}{REALTIME}", [], 0)
    assert (seen.call()["error.type"], seen.call()["transport"]) == (raised.type.__name__, "websocket")


@needs_counters
@pytest.mark.clocked
def test_a_reply_that_the_app_left_lying_is_no_long_wait(seen, client):
    first, second, times = responses_reply(0.1, 1), responses_reply(0, 1, id="resp_2"), []

    def handler(socket):
        socket.recv()
        times.extend(play(socket, first))
        answering(second)(socket)

    async def app(url):
        async with client(url) as (send, receive):
            await send(ASK)
            await asyncio.sleep(0.6)
            await send(ASK)
            return [await receive() for _ in first + second]

    with serving(handler) as address:
        asyncio.run(app(f"ws://{address}{RESPONSES}"))
    call = seen.calls(2)[0]
    assert (call["stream_wait"] - call["overhead"], call["wait_outcome"]) == (as_promised(times[1]), "token")


@needs_counters
@pytest.mark.clocked
@pytest.mark.parametrize("unread", [0, 1], ids=["the server fell silent", "the app stopped reading"])
def test_the_last_silence_of_a_turn_is_a_pause_only_if_it_was_the_servers(seen, client, unread):
    reply = responses_reply(0, 2, gap=0)[:-1]

    async def app(url):
        async with client(url) as (send, receive):
            await send(ASK)
            for _ in reply[unread:]:
                await receive()
            await asyncio.sleep(0.5)

    with serving(answering(reply)) as address:
        asyncio.run(app(f"ws://{address}{RESPONSES}"))
    assert (seen.call()["longest_pause"] > 0.3) == (not unread)


def test_the_time_after_the_server_has_closed_is_no_pause(seen, client):
    reply = responses_reply(0, 2, gap=0)[:-1]

    def handler(socket):
        socket.recv()
        play(socket, reply)
        socket.close(1011)

    with serving(handler) as address, pytest.raises((ConnectionClosed, TypeError)):
        converse(client, f"ws://{address}{RESPONSES}", [ASK], len(reply) + 1, late=0.6)
    assert seen.call()["error.type"] == "close_1011" and seen.call().get("longest_pause", 0) < 0.4


def test_an_app_that_closes_in_mid_reply_has_cancelled_it(seen, client):
    with serving(answering(responses_reply(0, 2, gap=0)[:-1])) as address:
        converse(client, f"ws://{address}{RESPONSES}", [ASK], 3)
    assert seen.call()["outcome"] == "cancelled"


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("keeps_connection", [True, False], ids=["its session closes", "it is collected"])
def test_an_aiohttp_connection_that_is_never_closed(seen, keeps_connection):
    async def app(url):
        async with aiohttp.ClientSession() as session:
            connection = await session.ws_connect(url)
            await connection.send_json(create(model="m"))
            if not keeps_connection:
                del connection
                gc.collect()
                seen.call()
        await asyncio.sleep(0.01)

    with serving(answering([])) as address:
        asyncio.run(app(f"ws://{address}{RESPONSES}"))
    assert seen.call()["outcome"] == "cancelled"


def test_switching_off_ends_the_open_call_and_leaves_the_connection_working(seen):
    reply = responses_reply(0, 2, gap=0)
    with serving(answering(reply)) as address, on_threads.connect(f"ws://{address}{RESPONSES}") as connection:
        connection.send(ASK)
        tokenpace.uninstrument()
        assert [json.loads(connection.recv()) for _ in reply] == [message for _, message in reply]
    assert seen.call()["outcome"] == "cancelled"


def test_fragments_bytes_and_pings_keep_messages_in_step(seen):
    created, delta, done = (json.dumps(message) for _, message in responses_reply(0, 1))

    def handler(socket):
        socket.recv()
        socket.send(b"\xff\x00")
        socket.ping()
        for message in (created.encode(), [delta[:9], delta[9:]], [done[:9], done[9:]]):
            socket.send(message)
        socket.recv()

    async def app(url):
        async with on_asyncio.connect(url) as connection:
            await connection.send(message=ASK)
            return [await connection.recv() for _ in range(3)] + [each async for each in connection.recv_streaming()]

    with serving(handler) as address:
        messages = asyncio.run(app(f"ws://{address}{RESPONSES}"))
        with on_threads.connect(f"ws://{address}{RESPONSES}") as connection:
            connection.send(ASK)
            assert [*(connection.recv() for _ in range(3)), *connection.recv_streaming()] == messages
    assert [*messages[:3], "".join(messages[3:])] == [b"\xff\x00", created.encode(), delta, done]
    assert [call["usage.output_tokens"] for call in seen.calls(2)] == [1, 1]


def test_messages_that_come_with_aiohttps_handshake_are_counted(seen):
    from websockets.server import ServerProtocol

    async def serve(reader, writer):
        protocol = ServerProtocol()
        protocol.receive_data(await reader.readuntil(b"\r\n\r\n"))
        protocol.send_response(protocol.accept(protocol.events_received()[0]))
        for _, message in realtime_reply(0, 1):
            protocol.send_text(json.dumps(message).encode())
        data = b"".join(protocol.data_to_send())
        writer.write(data[:1000])  # Two messages, and part of the third.
        await reader.read(1)
        writer.write(data[1000:])
        writer.close()

    async def app():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}{REALTIME}"
            async with aiohttp.ClientSession() as session, session.ws_connect(url) as connection:
                await connection.send_str("{}")
                return [message async for message in connection]

    assert len(asyncio.run(app())) == 4
    assert (seen.call()["outcome"], seen.call()["usage.output_tokens"]) == ("ok", 30)


def test_any_other_websocket_is_left_as_it_is(seen):
    with serving(answering(responses_reply(0, 1))) as address, on_threads.connect(f"ws://{address}/chat") as connection:
        connection.send(ASK)
        assert len([connection.recv() for _ in range(3)]) == 3
        assert not {"send", "recv"} & vars(connection).keys() and "receive_data" not in vars(connection.protocol)
    assert not seen.spans()


def test_an_aiohttp_servers_side_is_no_call(seen):
    from aiohttp import test_utils, web

    async def handle(request):
        connection = web.WebSocketResponse()
        await connection.prepare(request)
        await connection.send_str(await connection.receive_str())  # A relay's echo looks like a request.
        for _, message in responses_reply(0, 1):
            await connection.send_json(message)
        await connection.receive()
        return connection

    async def app():
        site = web.Application()
        site.router.add_get(RESPONSES, handle)
        async with test_utils.TestServer(site) as server, with_aiohttp(server.make_url(RESPONSES)) as (send, receive):
            await send(ASK)
            return [await receive() for _ in range(4)]

    assert asyncio.run(app())[0] == ASK
    assert seen.call()["outcome"] == "ok"


def test_an_idle_responses_connection_is_not_swept(seen):
    reply = responses_reply(0, 1)
    with serving(answering(reply)) as address, on_threads.connect(f"ws://{address}{RESPONSES}") as connection:
        connection.send(ASK)
        assert len([connection.recv() for _ in range(3)]) == 3
        assert not _runtime.current.clock._tasks


def test_a_routine_message_takes_a_bounded_number_of_python_calls(seen):
    """The server sends each message once the app has taken the one before, so each comes in a read of its own."""
    reply, calls = responses_reply(0, 200, gap=0), []

    def handler(socket):
        for _, message in reply:
            socket.recv()
            socket.send(json.dumps(message))
        socket.recv()

    def note(frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("tokenpace."):
            calls.append(frame.f_code.co_name)

    async def app(url):
        async with with_websockets(url) as (send, receive):
            for ask in [ASK, *["{}"] * (len(reply) - 1)]:
                await send(ask)
                sys.setprofile(note)
                try:
                    await receive()
                finally:
                    sys.setprofile(None)

    with serving(handler) as address:
        asyncio.run(app(f"ws://{address}{RESPONSES}"))
    assert seen.call()["usage.output_tokens"] == 200 and len(calls) / len(reply) <= 60


@pytest.mark.skipif(sys.version_info < (3, 11), reason="each function gets a cache on its 1,024th run")
@pytest.mark.parametrize("path", EXAMPLES, ids=["responses", "realtime", "gemini"])
def test_memory_stays_flat_over_a_long_connection(backend, monkeypatch, path):
    """Turns, and between them messages that belong to none."""
    monkeypatch.setattr("tokenpace._core.recent.MOST_KEPT", 5)
    tokenpace.instrument(tracer_provider=TracerProvider(shutdown_on_exit=False), meter_provider=backend.meter_provider)
    asks, make = EXAMPLES[path]
    reply = make(0, 5, gap=0) + [(0, event("rate_limits.updated"))] * 5

    def handler(socket):
        for _ in socket:
            play(socket, reply)

    def held_after(turns):
        for _ in range(turns):
            connection.send(json.dumps(asks[-1]))
            for _ in reply:
                connection.recv()
        gc.collect()
        ours = [tracemalloc.Filter(True, f"*/tokenpace/{part}/*") for part in ("_clients", "_clock", "_core", "_wire")]
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces)

    with serving(handler, compression=None) as address, on_threads.connect(f"ws://{address}{path}") as connection:
        tracemalloc.start()
        try:
            early, late = held_after(10), held_after(200)
        finally:
            tracemalloc.stop()
    assert backend.total("calls") == 210
    assert early and late - early < 200 * 24  # One float for each turn would be that much.
