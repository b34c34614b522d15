"""TLS, proxies, nginx and HTTP/2 change neither the reply nor the truth of the figures, whatever the app does."""

import asyncio
import dataclasses
import socket
import ssl
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import strains
from support.apps import (
    CHAT,
    CHAT_PATH,
    CLIENTS,
    as_promised,
    assert_has_speed,
    assert_not_withheld,
    assert_right_or_withheld,
    drain,
    drain_async,
    post,
    quick,
)
from support.fronts import SLOW_TUNNEL, front, issue_keys
from support.nginx import nginx
from support.provider import Provider, chat

pytestmark = pytest.mark.clocked

REPLY = chat(first=0.15, lasting=0.3, tokens=30)
BODY = b"".join(frame.data for frame in REPLY.frames if frame.kind != "usage")


def slow(index):
    """Three times too slow, once the first token is in."""
    return 0.03 * (index > 1)


paces = pytest.mark.parametrize("pace", [quick, slow])
httpx_clients = pytest.mark.parametrize("client", ["httpx", "httpx-async"])
clients = pytest.mark.parametrize("client", ["httpx", "httpx-async", "aiohttp", "requests"])


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    pytest.importorskip("trustme")
    issue_keys(folder := tmp_path_factory.mktemp("keys"))
    return folder


@pytest.fixture(scope="module")
def secure_provider(keys):
    server = Provider(keys / "server.pem")
    yield server
    server.close()


@pytest.fixture(scope="module")
def proxy():
    with front("proxy") as process:
        yield process


@pytest.fixture(scope="module")
def over_http2(provider, keys):
    pytest.importorskip("h2")
    with front("http2", provider.port, keys / "server.pem") as process:
        yield lambda play: play.url.replace(provider.url, f"https://127.0.0.1:{process.port}") + CHAT_PATH


def trusting(keys):
    return ssl.create_default_context(cafile=keys / "authority.pem")


def with_httpx(urls, pace, keys, together=False, **options):
    def read(url):
        with client.stream("POST", url, json=CHAT) as response:
            return b"".join(drain(response.iter_bytes(), pace))

    def read_later(index, url):
        time.sleep(0.05 * index)  # httpcore's threads race when they open streams at the same moment.
        return read(url)

    with pytest.importorskip("httpx").Client(verify=trusting(keys), **options) as client, ThreadPoolExecutor() as pool:
        return list(pool.map(read_later, range(len(urls)), urls) if together else map(read, urls))


def with_httpx_async(urls, pace, keys, together=False, **options):
    async def read(client, url):
        async with client.stream("POST", url, json=CHAT) as response:
            return b"".join(await drain_async(response.aiter_bytes(), pace))

    async def app():
        async with pytest.importorskip("httpx").AsyncClient(verify=trusting(keys), **options) as client:
            reads = [read(client, url) for url in urls]
            return await asyncio.gather(*reads) if together else [await each for each in reads]

    return asyncio.run(app())


def with_aiohttp(urls, pace, keys, proxy=None):
    async def read(url):
        async with (
            pytest.importorskip("aiohttp").ClientSession() as session,
            session.post(url, json=CHAT, ssl=trusting(keys), proxy=proxy) as response,
        ):
            return b"".join(await drain_async(response.content.iter_any(), pace))

    return [asyncio.run(read(url)) for url in urls]


def with_requests(urls, pace, keys, proxy=None):
    def read(url):
        options = {"verify": str(keys / "authority.pem"), "proxies": {"all": proxy}, "stream": True}
        with pytest.importorskip("requests").post(url, json=CHAT, **options) as response:
            return b"".join(drain(response.iter_content(None), pace))

    return [read(url) for url in urls]


APPS = {"httpx": with_httpx, "httpx-async": with_httpx_async, "aiohttp": with_aiohttp, "requests": with_requests}


def since_dispatch(served, span):
    """The provider counts from the request's arrival, but handshakes and tunnels are part of a call's wait."""
    dispatch = span.events[0].timestamp / 1e9 - time.time() + time.perf_counter()
    way_there = served.arrived - dispatch
    assert way_there > -0.01
    later = {name: getattr(served, name) + way_there for name in ("first_token", "last_token", "end")}
    return dataclasses.replace(served, **later)


def assert_given_and_right(seen, play):
    requests = play.requests()
    for call, span, served in zip(seen.calls(len(requests)), seen.spans(), requests, strict=True):
        assert_right_or_withheld(call, since_dispatch(served, span), "slow_consumer", "busy_process")
        if sys.platform == "linux":
            assert_has_speed(call)


@clients
@paces
def test_tls(secure_provider, keys, seen, client, pace):
    play = secure_provider.play(REPLY)
    assert APPS[client]([play.url + CHAT_PATH], pace, keys) == [BODY]
    assert_given_and_right(seen, play)


@clients
@paces
@pytest.mark.parametrize("method", ["POST", "CONNECT"])
def test_a_forward_proxy(provider, secure_provider, proxy, keys, seen, client, pace, method):
    server = secure_provider if method == "CONNECT" else provider
    play = server.play(REPLY)
    got = APPS[client]([play.url + CHAT_PATH], pace, keys, proxy=f"http://127.0.0.1:{proxy.port}")
    assert (proxy.out.next(), got) == (method, [BODY])
    call = seen.call()
    assert (call["server.port"], call["attempts"]) == (server.port, 1)
    assert_given_and_right(seen, play)


@httpx_clients
def test_http2_one_stream_after_another(provider, over_http2, keys, seen, client):
    play = provider.play(REPLY)
    assert APPS[client]([over_http2(play)] * 2, quick, keys, http2=True) == [BODY] * 2
    assert [call["new_connection"] for call in seen.calls(2)] == [True, False]
    assert_given_and_right(seen, play)


@httpx_clients
def test_http2_and_a_slow_app(provider, over_http2, keys, seen, client):
    play = provider.play(REPLY)
    assert APPS[client]([over_http2(play)], slow, keys, http2=True) == [BODY]
    call, served = seen.call(), since_dispatch(play.last, seen.spans()[0])
    assert_right_or_withheld(call, served, "slow_consumer")
    assert call["time_to_first_token"] == as_promised(served.first_token)


@httpx_clients
@paces
def test_http2_streams_that_share_a_connection(provider, over_http2, keys, seen, client, pace):
    plays = [provider.play(chat(first=0.3 + 0.1 * index, lasting=0.3, tokens=30, prompt=index)) for index in range(3)]
    assert all(APPS[client]([over_http2(play) for play in plays], pace, keys, together=True, http2=True))
    for call in seen.calls(3):
        assert call["withheld"] == "shared_connection" and "perceived_time_to_first_token" in call
        assert_right_or_withheld(call, plays[call["usage.input_tokens"]].last, "shared_connection")


# Connecting and uploading are the network's time, even while the app is busy.


def assert_counts_from_the_start(call, served, network):
    """`network` is the least time that passed before the provider had the request."""
    if "time_to_first_token" in call:
        wait = call["time_to_first_token"]
        assert network + served.first_token - 0.05 < wait < call["perceived_time_to_first_token"] + 0.05


@pytest.fixture
def slow_lookups(monkeypatch):
    def slowly(_, *arguments, real=socket._socket.getaddrinfo):
        time.sleep(0.4)
        return real("127.0.0.1", *arguments)

    monkeypatch.setattr(socket._socket, "getaddrinfo", slowly)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the evidence")
@pytest.mark.parametrize("client", ["httpx-async", "aiohttp"])
def test_a_loop_that_is_blocked_while_it_connects_keeps_its_first_token(provider, seen, slow_lookups, client):
    play = provider.play(chat(first=0.3, lasting=0, tokens=3))

    async def app():
        reading = asyncio.create_task(CLIENTS[client](play.url.replace("127.0.0.1", "localhost") + CHAT_PATH))
        while not (reading.done() or seen.total("active_calls")):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        time.sleep(0.7)  # The lookup ends half way through this.
        await reading

    asyncio.run(app())
    assert_counts_from_the_start(seen.call(), play.last, 0.4)
    assert seen.call()["time_to_first_token"] < seen.call()["perceived_time_to_first_token"] - 0.3


@clients
def test_a_slow_tunnel_on_a_busy_app(secure_provider, keys, seen, client):
    play = secure_provider.play(chat(first=0.2, lasting=0, tokens=3))
    with front("slow proxy") as proxy, strains.beside("thread spinning"):
        APPS[client]([play.url + CHAT_PATH], quick, keys, proxy=f"http://127.0.0.1:{proxy.port}")
    assert_counts_from_the_start(seen.call(), play.last, SLOW_TUNNEL)


@clients
def test_a_slow_name_lookup_on_a_busy_app(provider, seen, slow_lookups, client):
    play = provider.play(chat(first=0.2, lasting=0, tokens=3))
    with strains.beside("thread spinning"):
        post(client, play.url.replace("127.0.0.1", "localhost") + CHAT_PATH)
    assert_counts_from_the_start(seen.call(), play.last, 0.4)


@clients
def test_a_long_upload_on_a_busy_app(provider, seen, client):
    play = provider.play(chat(first=0.3, lasting=0, tokens=3))
    body = CHAT | {"messages": [{"role": "user", "content": "x" * 1_000_000}]}
    with front("narrow", provider.port) as narrow, strains.beside("thread spinning"):
        post(client, play.url.replace(str(provider.port), str(narrow.port), 1) + CHAT_PATH, body)
    assert_counts_from_the_start(seen.call(), play.last, 0.5)


@pytest.fixture(scope="module")
def behind_nginx(provider, keys):
    with nginx(provider.port, keys / "server.pem") as url:
        yield lambda play, route: play.url.replace(provider.url, f"{url}/{route}") + CHAT_PATH


def hundred_a_second():
    """nginx sends these frames some 37 at a time."""
    return chat(first=0.1, lasting=1.99, tokens=200, text="word " * 40)


@pytest.mark.parametrize(
    ("route", "client", "pace"),
    [
        ("stock", "httpx", quick),
        ("stock", "aiohttp", quick),
        ("stock", "requests", lambda index: 0.7 * (index == 0)),
        ("unbuffered", "httpx-async", quick),
    ],
)
def test_nginx_does_not_make_a_model_look_faster(provider, behind_nginx, keys, seen, route, client, pace):
    play = provider.play(hundred_a_second())
    APPS[client]([behind_nginx(play, route)], pace, keys)
    call, true = seen.call(), pytest.approx(200 / play.last.generation, rel=0.05)
    assert_has_speed(call)
    assert (call["generation_speed"], call["decode_speed"]) == (true, true)
    if route == "stock":
        assert call["longest_pause"] > 0.3
    else:
        assert call["longest_pause"] == as_promised(play.last.longest_pause)


@pytest.mark.parametrize("held", [1.0, 1.9])
def test_a_backlog_that_nginx_sends_on_is_no_fast_model(provider, behind_nginx, keys, seen, held):
    reply = chat(first=0.1, lasting=2.19, tokens=220, text="word " * 40)
    reply.frames = [frame._replace(at=max(frame.at, held + frame.at / 10)) for frame in reply.frames]
    APPS["httpx"]([behind_nginx(provider.play(reply), "stock")], quick, keys)
    assert_not_withheld(seen.call())
    assert seen.call()["withheld"] == "buffered"


@pytest.mark.parametrize("client", ["httpx", "aiohttp", "requests"])
def test_gzip_in_nginx_holds_the_reply_and_is_named_for_it(provider, behind_nginx, keys, seen, client):
    assert APPS[client]([behind_nginx(provider.play(REPLY), "gzip")], quick, keys) == [BODY]
    assert_not_withheld(seen.call())
    assert seen.call()["withheld"] == "compressed"
