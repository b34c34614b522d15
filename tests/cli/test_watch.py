import contextlib
import gzip
import io
import socket
import subprocess
import sys
import zlib
from pathlib import Path

import httpx
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from support.commands import PATIENCE, TOKENPACE, Lines, environment, finish, interrupt, peak_megabytes, saved, watching
from support.exports import CALL, SESSION, call_to, export, json_export, span

from tokenpace._cli.live import otlp
from tokenpace._cli.live.server import Server

HEAD = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\n"
WAITED = {"gen_ai.request.stream": True, "tokenpace.stream_wait": 4.3, "tokenpace.wait_outcome": "token"}
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def watch():
    with watching() as process:
        yield process


def post(watch, body, path="/v1/traces", **headers):
    headers = {"Content-Type": "application/x-protobuf", **headers}
    if isinstance(body, bytes):
        body = io.BytesIO(body)  # httpx sends a file in pieces, which for a large body is many times quicker.
    return httpx.post(watch.url + path, content=body, headers=headers, trust_env=False, timeout=PATIENCE)


def whole(body, headers=b""):
    return HEAD + headers + b"Content-Length: %d\r\n\r\n" % len(body) + body


def assert_next_row_is_a_new_call(watch):
    assert post(watch, export(call_to("next"))).status_code == 200
    assert " next " in watch.out.next()


@pytest.mark.parametrize("compression", list(Compression))
def test_the_standard_exporter_gets_a_row_printed(watch, compression, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    exporter = OTLPSpanExporter(f"{watch.url}/v1/traces", compression=compression)
    assert exporter.export([span(CALL)]).name == "SUCCESS"
    exporter.shutdown()
    assert watch.out.next().endswith("125 tok/s · 4.3s to first")


def test_a_chunked_body_is_read(watch):
    body = export(call_to("in-pieces"))
    assert post(watch, iter([body[:7], body[7:]])).status_code == 200
    assert "in-pieces" in watch.out.next()


def test_json_is_answered_in_json(watch):
    assert post(watch, b"{}", **{"Content-Type": "application/json; charset=utf-8"}).json() == {}


@pytest.mark.parametrize("path", ["/v1/metrics", "/v1/logs"])
def test_metrics_and_logs_are_accepted_and_discarded(watch, path):
    assert post(watch, export(CALL), path).status_code == 200
    assert_next_row_is_a_new_call(watch)


def test_only_calls_and_sessions_get_rows(watch):
    assert post(watch, export({"http.route": "/"}, SESSION)).status_code == 200
    assert watch.out.next().split()[1:] == ["checkout", "session", "2", "calls", "3.0s"]
    assert_next_row_is_a_new_call(watch)


def test_control_characters_do_not_reach_the_terminal(watch):
    post(watch, export(call_to("a\x1b[2J\x9b\r\n\u202eb")))
    assert "a�[2J����b" in watch.out.next()


BAD_REQUESTS = {
    "announced as oversized, and not sent": (HEAD + b"Content-Length: 99999999999\r\n\r\n", 413),
    "not gzip": (whole(export(CALL), b"Content-Encoding: gzip\r\n"), 400),
    "torn gzip": (whole(gzip.compress(export(CALL))[:-4], b"Content-Encoding: gzip\r\n"), 400),
    "unknown compression": (whole(b"", b"Content-Encoding: lz4\r\n"), 415),
    "not protobuf": (whole(b"\xff\xff\xff"), 400),
    "negative length": (HEAD + b"Content-Length: -1\r\n\r\n", 400),
    "a web page's form": (whole(export(CALL)).replace(b"application/x-protobuf", b"text/plain"), 415),
    "another site's script": (whole(export(CALL), b"Origin: http://example.test\r\n"), 403),
    "wrong path": (whole(export(CALL)).replace(b"/v1/traces", b"/"), 404),
    "not HTTP": (b"\x1b[2J / HTTP/1.1\r\n\r\n", 400),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_is_refused_and_the_next_is_served(watch, name):
    request, status = BAD_REQUESTS[name]
    with socket.create_connection(("127.0.0.1", watch.port), PATIENCE) as connection:
        connection.sendall(request)
        assert connection.recv(4096).split()[1] == b"%d" % status
    line = watch.err.next()
    assert line.startswith("tokenpace: refused a request: ") and line.isprintable()
    assert_next_row_is_a_new_call(watch)


def test_an_oversized_request_is_refused_with_a_status_message_in_its_own_encoding(watch):
    chunked = post(watch, iter([bytes(1 << 20)] * 65))
    headers = {"Content-Type": "application/json", "Content-Encoding": "deflate"}
    compressed = post(watch, zlib.compress(bytes(otlp.MAX_BODY + 1), 1), **headers)
    assert (chunked.status_code, chunked.headers["Content-Type"]) == (413, "application/x-protobuf")
    assert (compressed.status_code, compressed.headers["Content-Type"]) == (413, "application/json")
    for words in (Status.FromString(chunked.content).message, compressed.json()["message"]):
        assert "over 64 MiB" in words and "over 64 MiB" in watch.err.next()


def test_a_grpc_sender_is_told_what_to_set(watch):
    with socket.create_connection(("127.0.0.1", watch.port)) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf" in watch.err.next()


def test_a_stalled_sender_holds_up_no_other(watch):
    with socket.create_connection(("127.0.0.1", watch.port)) as connection:
        connection.sendall(whole(export(CALL))[:-1])
        assert_next_row_is_a_new_call(watch)


def test_a_port_in_use_is_one_line(watch):
    second = finish(*TOKENPACE, "watch", "--port", watch.port)
    assert second.returncode == 2
    (line,) = second.stderr.splitlines()
    assert f"port {watch.port}: it is in use" in line


def test_a_port_out_of_range_is_refused():
    assert "from 0 to 65535" in finish(*TOKENPACE, "watch", "--port", "65536").stderr


def test_all_that_was_accepted_before_ctrl_c_is_saved_and_summed_up(tmp_path):
    log = tmp_path / "calls.jsonl"
    with watching("--save", log, "--ttft", "2s") as watch:
        post(watch, export(*[{**CALL, **WAITED}] * 500, SESSION))
        assert interrupt(watch) == 0
        assert len(watch.out.rest()) == 501
        summary = watch.err.rest()
    assert any(line.startswith("Objective missed: 0% of 500 judged calls") for line in summary)
    assert ["checkout", "1"] in [line.split()[:2] for line in summary]
    assert len(saved(log)) == 501


def get(watch, path, **headers):
    return httpx.get(watch.url + path, headers=headers, trust_env=False, timeout=PATIENCE)


@pytest.mark.parametrize("path", ["/", "/calls"])
@pytest.mark.parametrize("host", ["example.test", "example.test:4318", "localhost.example.test", "127.0.0.1.test:80"])
def test_a_foreign_host_gets_nothing(watch, path, host):
    reply = get(watch, path, Host=host)
    assert (reply.status_code, reply.text) == (403, f"This page is only served to itself, at {watch.url}\n")


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://example.test"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
    ids=["site", "sandbox", "tag"],
)
def test_another_origin_gets_no_calls(watch, headers):
    assert get(watch, "/calls", **headers).status_code == 403


@pytest.mark.parametrize("host", ["localhost", "localhost:9", "[::1]:9"])
def test_the_page_is_served_through_a_tunnel_and_cannot_be_framed_or_shared(watch, host):
    reply = get(watch, "/", Host=host)
    assert (reply.status_code, reply.headers["X-Frame-Options"]) == (200, "DENY")
    assert not any(name.startswith("access-control") for name in reply.headers)


@linux
def test_it_listens_on_loopback_alone(watch):
    sockets = (line.split() for line in Path(f"/proc/{watch.pid}/net/tcp").read_text().splitlines()[1:])
    listening = [local for _, local, _, state, *_ in sockets if state == "0A" and local.endswith(f"{watch.port:04X}")]
    assert listening == [f"0100007F:{watch.port:04X}"]


def test_without_the_extra_it_says_how_to_get_it():
    bare = "import runpy, sys; sys.modules.update(aiohttp=None); runpy.run_module('tokenpace')"
    result = finish(sys.executable, "-c", bare, "watch", "--port", 0)
    assert result.returncode == 2 and "pip install '.[cli]'" in result.stderr


def test_it_ends_quietly_when_the_reader_of_its_rows_has_left():
    command = [*TOKENPACE, "watch", "--port", "0"]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        try:
            watch.stdout.close()
            watch.url = Lines(watch.stderr).find(r"ENDPOINT=(\S+)")[1]
            assert post(watch, export(CALL)).status_code == 200
            assert watch.wait(PATIENCE) == 141
        finally:
            watch.kill()


def within(*tags, body):
    """`body` as nested protobuf fields, the outermost first. Lengths are padded to four bytes."""
    for tag in reversed(tags):
        body = bytes([tag, *(len(body) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)), len(body) >> 21]) + body
    return body


@linux
def test_the_largest_requests_are_read_and_those_that_would_swell_are_not_within_the_stated_memory():
    prompts = [{"gen_ai.prompt": "Is tokenpace.outcome \N{GRINNING FACE} ok, then? ".ljust(1 << 20)}] * 63
    ours = within(0x4A, 0x0A, body=b"tokenpace.outcome")
    requests = [
        ("x-protobuf", export(*prompts, call_to("among-prompts")), 200),
        ("json", json_export(*prompts, call_to("among-prompts")), 200),
        ("json", (b'{"resourceSpans":[%s0]}' % (b"0," * otlp.MAX_JSON_COMMAS)).ljust(otlp.MAX_BODY), 413),
        ("x-protobuf", within(0x0A, 0x12, body=b"\x12\x00" * (otlp.MAX_BODY // 2 - 20)), 413),
        ("x-protobuf", within(0x0A, 0x12, 0x12, body=b"\x5a\x00" * (otlp.MAX_BODY // 2 - 40) + ours), 200),
        ("x-protobuf", within(0x0A, 0x12, 0x12, body=b"\x5a\x00" * (otlp.MAX_SPAN // 2 - 40) + ours), 200),
    ]
    with watching() as watch:
        for kind, body, status in requests:
            assert post(watch, body, **{"Content-Type": f"application/{kind}"}).status_code == status
        assert post(watch, gzip.compress(requests[0][1], 0), **{"Content-Encoding": "gzip"}).status_code == 200
        assert all("among-prompts" in watch.out.next() for _ in range(3))
        print(f"peak: {peak_megabytes(watch):.0f} MB")
        assert peak_megabytes(watch) < 400


@linux
def test_stalled_uploads_past_the_most_connections_cost_the_oldest_their_place_and_little_memory():
    with watching() as watch, contextlib.ExitStack() as stack:
        before, stalled = peak_megabytes(watch), []
        for _ in range(Server.most_connections + 5):
            stalled.append(stack.enter_context(socket.create_connection(("127.0.0.1", watch.port), PATIENCE)))
            stalled[-1].sendall(whole(bytes(1 << 20))[:-1])
        assert_next_row_is_a_new_call(watch)
        assert get(watch, "/").status_code == 200
        with contextlib.suppress(ConnectionResetError):
            assert stalled[0].recv(1) == b""
        assert peak_megabytes(watch) - before < 100
