import contextlib
import gzip
import json
import socket
import ssl
import struct
import threading

import httpx
import pytest
from support.collector import collecting
from support.commands import PATIENCE, TOKENPACE, dead_url, eventually, finish, interrupt, proxying, saved
from support.provider import chat
from support.upstream import OK, serving

CALL = {"model": "tiny", "messages": [{"role": "user", "content": "SECRET prompt"}], "stream": True}
COUNTED = {**CALL, "stream_options": {"include_usage": True}}
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
FRAME = chat().frames[1].data
BEGUN = STREAM + b"%x\r\n%b\r\n" % (len(FRAME), FRAME)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    home = tmp_path_factory.mktemp("proxy")
    (home / ".netrc").write_text("default login me password SECRET")
    with serving() as upstream, proxying(f"{upstream.url}/base/", "--save", home / "log", HOME=home) as proxy:
        proxy.upstream, proxy.log = upstream, home / "log"
        yield proxy


@pytest.fixture
def proxy(shared):
    shared.upstream.answer(OK)
    return shared


@pytest.fixture(scope="module")
def http():
    with httpx.Client(trust_env=False, timeout=PATIENCE) as client:
        yield client


def exchange(proxy, request):
    """The lines of the reply's head, and its body."""
    with socket.create_connection(("127.0.0.1", proxy.port), PATIENCE) as connection:
        connection.sendall(request.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    return head.split(b"\r\n"), body


def call_to(model, log):
    return eventually(lambda: next((call for call in saved(log) if call["gen_ai.request.model"] == model), None))


def test_a_request_arrives_as_it_was_sent_but_for_its_hop_by_hop_headers(proxy):
    body = gzip.compress(b"anything")
    exchange(
        proxy,
        b"PATCH /a%2Fb/../c%7e%0a?x=%2f+y&x=&z HTTP/1.1\r\nHost: localhost\r\nX-Twice: 1\r\nX-Twice: 2\r\n"
        b"X-Name: caf\xc3\xa9\r\nConnection: X-Hop\r\nX-Hop: 1\r\nProxy-Authorization: no\r\nContent-Encoding: gzip\r\n"
        + b"Content-Length: %d\r\n\r\n%b"
        % (len(body), body),
    )
    headers = [
        ("host", proxy.upstream.url.removeprefix("http://").encode()),
        *[("x-twice", b"1"), ("x-twice", b"2"), ("x-name", b"caf\xc3\xa9"), ("content-encoding", b"gzip")],
        ("content-length", b"%d" % len(body)),
    ]
    assert proxy.upstream.requests == [("PATCH", "/base/a%2Fb/../c%7e%0a?x=%2f+y&x=&z", headers, body)]


@pytest.mark.parametrize("status", [b"200 Fine", b"307 Temporary Redirect", b"429 Slow Down", b"503 Unavailable"])
def test_a_reply_comes_back_as_it_was_sent_and_nothing_is_followed_retried_or_kept(proxy, status):
    body = gzip.compress(b'{"error": "words"}')
    head = [b"HTTP/1.1 " + status, b"Location: /else%2fwhere", b"Set-Cookie: a=1", b"Set-Cookie: b=2"]
    head += [b"Content-Encoding: gzip", b"Content-Length: %d" % len(body)]
    proxy.upstream.answer(b"\r\n".join([*head, b"Keep-Alive: timeout=5", b"", body]))
    call = json.dumps(COUNTED).encode()
    request = b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(call) + call
    for _ in range(2):
        assert exchange(proxy, request) == ([*head, b"Connection: close"], body)
    first, second = proxy.upstream.requests
    assert first == second and first[3] == call


def test_a_get_is_not_sent_again_when_the_upstream_hangs_up(proxy, http):
    proxy.upstream.answer(b"")
    reply = http.get(f"{proxy.url}/v1/models")
    assert (reply.status_code, len(proxy.upstream.requests)) == (502, 1)
    assert "it closed the connection" in reply.json()["error"]["message"]


def test_a_head_request_keeps_its_length_and_has_no_body(proxy, http):
    proxy.upstream.answer(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\n")
    assert http.head(proxy.url).headers["Content-Length"] == "7"


def test_an_upload_is_passed_on_while_it_comes(proxy, http):
    def parts():
        yield b"first"
        assert proxy.upstream.body_began.wait(PATIENCE)
        yield bytes(5 << 20)

    assert http.post(f"{proxy.url}/v1/files", content=parts()).text == "ok"
    assert proxy.upstream.requests[0][3] == b"first" + bytes(5 << 20)


@pytest.mark.parametrize("size", [3 << 20, 65 << 20], ids=["measured", "too large to measure"])
def test_a_large_call_arrives_whole(proxy, http, size):
    body = json.dumps({**COUNTED, "image": "a" * size}).encode()
    assert http.post(f"{proxy.url}/v1/chat/completions", content=body, headers={"Expect": "100-continue"}).text == "ok"
    assert proxy.upstream.requests[0][3] == body


def test_a_frame_is_not_held_back_and_a_client_that_leaves_closes_the_upstreams_request(proxy, http):
    proxy.upstream.answer(BEGUN, hangs=True)
    with http.stream("POST", f"{proxy.url}/v1/chat/completions", json={**COUNTED, "model": "left"}) as reply:
        assert next(reply.iter_raw()) == FRAME
    assert proxy.upstream.left.get(timeout=PATIENCE) == b""
    assert call_to("left", proxy.log)["tokenpace.outcome"] == "cancelled"


def test_a_client_that_leaves_before_any_reply_closes_the_upstreams_request(proxy):
    proxy.upstream.answer(b"", hangs=True)
    body = json.dumps({**COUNTED, "model": "impatient"}).encode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as connection:
        connection.sendall(b"POST /chat/completions HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        eventually(lambda: proxy.upstream.requests)
    assert proxy.upstream.left.get(timeout=PATIENCE) == b""
    assert call_to("impatient", proxy.log)["tokenpace.wait_outcome"] == "cancelled"


@pytest.mark.parametrize("reply", [BEGUN, OK.replace(b": 2", b": 9")], ids=["chunked", "sized"])
def test_an_upstream_that_breaks_off_gives_a_broken_stream(proxy, http, reply):
    proxy.upstream.answer(reply)
    model = f"broken-{len(reply)}"
    with pytest.raises(httpx.RemoteProtocolError, match="without sending complete message body"):
        http.post(f"{proxy.url}/v1/chat/completions", json={**COUNTED, "model": model})
    assert call_to(model, proxy.log)["tokenpace.outcome"] == "error"


@pytest.mark.parametrize("ending", ["reset", "bad-chunk"])
def test_a_stream_that_ends_in_a_reset_or_in_nonsense_is_broken_too(proxy, http, ending):
    until_closed = STREAM.replace(b"Transfer-Encoding: chunked\r\n", b"") + FRAME
    proxy.upstream.answer(until_closed if ending == "reset" else BEGUN, hangs=True)
    with http.stream("POST", f"{proxy.url}/v1/chat/completions", json={**COUNTED, "model": ending}) as reply:
        frames = reply.iter_raw()
        assert next(frames) == FRAME
        connection = proxy.upstream.connection
        if ending == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RD)  # Which wakes the upstream, to close it.
        else:
            connection.sendall(b"HTTP/1.1 500 Internal Server Error\r\n\r\n")
        with pytest.raises(httpx.RemoteProtocolError, match="without sending complete message body"):
            next(frames)
    assert call_to(ending, proxy.log)["tokenpace.outcome"] == "error"


def test_a_client_of_http_1_0_sees_a_broken_stream_too(proxy):
    proxy.upstream.answer(BEGUN)
    with pytest.raises(ConnectionResetError):
        exchange(proxy, b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")


def test_a_call_that_is_open_at_ctrl_c_is_saved(http, tmp_path):
    with serving() as upstream, proxying(upstream.url, "--save", tmp_path / "log") as proxy:
        upstream.answer(BEGUN, hangs=True)
        with http.stream("POST", f"{proxy.url}/v1/chat/completions", json=COUNTED) as reply:
            next(frames := reply.iter_raw())
            assert interrupt(proxy) == 0
            with pytest.raises(httpx.TransportError):
                next(frames)
    assert [call["tokenpace.outcome"] for call in saved(tmp_path / "log")] == ["cancelled"]


@pytest.mark.parametrize("target", ["{other}/x", "//{host}/x", "/@{host}/x"])
def test_it_goes_only_to_its_upstream_whatever_the_request_line_says(proxy, target):
    with serving() as other:
        target = target.format(other=other.url, host=other.url.removeprefix("http://"))
        _, body = exchange(proxy, b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n" % target.encode())
    assert (body, other.requests, len(proxy.upstream.requests)) == (b"ok", [], 1)


def test_it_opens_no_tunnel(proxy):
    with serving() as other:
        place = other.url.removeprefix("http://").encode()
        head, _ = exchange(proxy, b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n\r\n" % (place, place))
    assert head[0].split()[1].startswith(b"4") and not other.requests and not proxy.upstream.requests


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Origin": "https://example.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ],
)
def test_a_web_page_cannot_use_it(proxy, http, headers):
    assert http.get(proxy.url, headers=headers).status_code == 403
    assert not proxy.upstream.requests


def test_an_upstream_that_is_down_gives_a_502_that_says_why_and_no_secret(http, tmp_path):
    with dead_url() as url, proxying(url, "--save", tmp_path / "log") as proxy:
        reply = http.post(f"{proxy.url}/v1/chat/completions?key=SECRET", json=CALL)
        exchange(proxy, b"GET / HTTP/1.1\r\nAuthorization : SECRET\r\n\r\n")
        assert interrupt(proxy) == 0
    assert reply.status_code == 502 and "Connection refused" in reply.json()["error"]["message"]
    assert [call["tokenpace.outcome"] for call in saved(tmp_path / "log")] == ["error"]
    assert "SECRET" not in "".join([reply.text, (tmp_path / "log").read_text(), *proxy.out.rest(), *proxy.err.rest()])


def test_tls_is_verified(http, tmp_path):
    authority = pytest.importorskip("trustme").CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with serving(tls) as upstream:
        with proxying(upstream.url) as proxy:
            assert "TLS failed (unable to get local issuer" in http.get(proxy.url).text
        with proxying(upstream.url, SSL_CERT_FILE=tmp_path / "ca.pem") as proxy:
            assert http.get(proxy.url).text == "ok"


def test_https_proxy_is_followed_and_its_password_is_not_shown(http):
    with serving() as corporate, dead_url() as url:
        corporate.answer(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        with proxying(url.replace("http", "https"), HTTPS_PROXY=corporate.url.replace("//", "//me:SECRET@")) as proxy:
            reply = http.get(proxy.url)
    ((method, target, headers, _),) = corporate.requests
    assert (method, target) == ("CONNECT", url.removeprefix("http://")) and "proxy-authorization" in dict(headers)
    assert reply.status_code == 502 and "answered 407" in reply.text and "SECRET" not in reply.text


def test_a_call_is_shown_saved_once_put_on_the_page_and_exported_in_the_callers_trace(provider, http, tmp_path):
    play, log = provider.play(chat(0.05, 0.05, text="SECRET ")), tmp_path / "log"
    headers = {"Authorization": "Bearer SECRET", "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    with collecting() as collector:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "TOKENPACE_LOG_FILE": log}
        with proxying(play.url, "--save", log, "--web", **variables) as proxy:
            page = proxy.err.find(r"Open (\S+)")[1]
            http.post(f"{proxy.url}/v1/chat/completions", json=COUNTED, headers=headers)
            assert "12 in, 20 out" in proxy.out.next()
            assert http.get(f"{page}/calls").status_code == 200
            assert interrupt(proxy) == 0
        (exported,), (call,) = collector.calls(), saved(log)
    assert (exported["trace_id"], exported["parent_span_id"]) == ("ab" * 16, "cd" * 8)
    assert (call["server.port"], play.last.headers["traceparent"]) == (provider.port, headers["traceparent"])
    assert not any(b"SECRET" in body for body in [log.read_bytes(), *(body for _, body in collector.posts)])
    assert any("tiny" in line for line in proxy.err.rest())


@pytest.fixture(scope="module")
def asking(provider, tmp_path_factory):
    log = tmp_path_factory.mktemp("asking") / "log"
    with proxying(provider.url, "--save", log, TOKENPACE_REQUEST_USAGE="true") as proxy:
        proxy.log = log
        yield proxy


@pytest.mark.parametrize("compressed", [False, True])
def test_usage_is_asked_for_and_the_client_does_not_see_it(provider, asking, http, compressed):
    reply, model = chat(0.02, 0.02, gzip=compressed), f"asked-{compressed}"
    url = provider.play(reply).url.replace(provider.url, asking.url)
    received = http.post(f"{url}/v1/chat/completions", json={**CALL, "model": model}).content
    assert received == b"".join(frame.data for frame in reply.frames if frame.kind != "usage")
    assert call_to(model, asking.log)["tokenpace.usage.output_tokens"] == 20


def test_a_compressed_stream_stays_compressed_and_is_counted(provider, asking, http):
    url = provider.play(chat(0.02, 0.02, gzip=True)).url.replace(provider.url, asking.url)
    with http.stream("POST", f"{url}/v1/chat/completions", json={**COUNTED, "model": "packed"}) as reply:
        assert gzip.decompress(b"".join(reply.iter_raw())).endswith(b"[DONE]\n\n")
    assert call_to("packed", asking.log)["tokenpace.usage.output_tokens"] == 20


@pytest.mark.parametrize("url", ["127.0.0.1:{}", "http://me:SECRET@127.0.0.1:{}", "http://localhost:{}"])
def test_a_bad_upstream_is_one_line(url):
    with dead_url() as held:
        port = held.rpartition(":")[2]
        result = finish(*TOKENPACE, "proxy", url.format(port), "--port", port)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "upstream" in line and "SECRET" not in line


@pytest.fixture(scope="module")
def sockets(tmp_path_factory):
    """A proxy before a WebSocket server that echoes, and does what some messages say."""
    server = pytest.importorskip("websockets.sync.server")
    closed, log = [], tmp_path_factory.mktemp("sockets") / "log"

    def converse(connection):
        with contextlib.suppress(Exception):
            for message in connection:
                if message == "close":
                    connection.close(4001, "as asked")
                elif message == "break":
                    connection.socket.shutdown(socket.SHUT_RDWR)
                elif message == "who":
                    connection.send(f"{connection.request.path} {connection.request.headers['Authorization']}")
                elif message == '{"type": "response.create"}':
                    for event in TURN:
                        connection.send(json.dumps(event))
                else:
                    connection.send(message)
        closed.append((connection.request.path, connection.protocol.close_code, connection.protocol.close_reason))

    def admit(connection, request):
        if request.path[1:].isdigit():
            reply = connection.respond(int(request.path[1:]), "no entry")
            reply.headers["Location"] = "/followed"
            return reply
        return None

    def choose(connection, offered):
        return offered[-1] if offered else None

    with server.serve(converse, "127.0.0.1", 0, process_request=admit, select_subprotocol=choose, max_size=None) as ws:
        threading.Thread(target=ws.serve_forever, daemon=True).start()
        with proxying(f"http://127.0.0.1:{ws.socket.getsockname()[1]}", "--save", log) as proxy:
            proxy.closed, proxy.log = closed, log
            yield proxy


TURN = [
    {"type": "response.created", "response": {"id": "r1"}},
    {"type": "response.output_text.delta", "response_id": "r1", "delta": "Hello"},
    {"type": "response.done", "response": {"id": "r1", "status": "completed", "usage": {"output_tokens": 7}}},
]


def connect(proxy, path="/", **options):
    from websockets.sync.client import connect

    return connect(f"ws://127.0.0.1:{proxy.port}{path}", max_size=None, open_timeout=PATIENCE, **options)


def test_a_websocket_passes_its_handshake_messages_pings_and_the_clients_close(sockets):
    with connect(sockets, "/a?b=%2f", additional_headers={"Authorization": "key"}, subprotocols=["x", "y"]) as client:
        for message in ("caf\xe9", bytes(5 << 20), "who"):
            client.send(message)
        assert [client.recv(PATIENCE) for _ in range(3)] == ["caf\xe9", bytes(5 << 20), "/a?b=%2f key"]
        assert client.ping().wait(PATIENCE)
        assert client.subprotocol == "y" and "websockets" in client.response.headers["Server"]
        client.close(4000, "done")
    assert client.protocol.close_code == 4000
    eventually(lambda: ("/a?b=%2f", 4000, "done") in sockets.closed)


@pytest.mark.parametrize(("message", "ending"), [("close", (4001, "as asked")), ("break", (1006, ""))])
def test_a_websocket_ends_as_the_upstream_ended_it(sockets, message, ending):
    with connect(sockets) as client:
        client.send(message)
        with pytest.raises(Exception, match=r"4001|no close frame"):
            client.recv(PATIENCE)
    assert (client.protocol.close_code, client.protocol.close_reason) == ending


def test_a_websocket_client_that_vanishes_closes_the_upstreams_connection(sockets):
    with connect(sockets, "/vanishes") as client:
        client.socket.shutdown(socket.SHUT_RDWR)
        eventually(lambda: any(path == "/vanishes" for path, _, _ in sockets.closed))


@pytest.mark.parametrize("status", [401, 307])
def test_a_declined_handshake_comes_back_as_it_was_sent(sockets, http, status):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket"}
    reply = http.get(f"{sockets.url}/{status}", headers=headers)
    assert (reply.status_code, reply.text, reply.headers["Location"]) == (status, "no entry", "/followed")


def test_a_realtime_turn_is_measured(sockets):
    with connect(sockets, "/v1/realtime?model=voice") as client:
        client.send('{"type": "response.create"}')
        assert [json.loads(client.recv(PATIENCE)) for _ in TURN] == TURN
    assert call_to("voice", sockets.log)["tokenpace.usage.output_tokens"] == 7
