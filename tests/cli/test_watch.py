import contextlib
import gzip
import os
import re
import socket
import sys
import time
import zlib
from pathlib import Path

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from support.commands import PATIENCE, TOKENPACE, finish, interrupt, running, saved, watching
from support.exports import CALL, SESSION, call_to, export, span

from tokenpace._cli.live.otlp import MAX_BODY
from tokenpace._cli.live.server import MOST_CONNECTIONS

HEAD = b"POST /v1/traces HTTP/1.1\r\nContent-Type: application/x-protobuf\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def watch():
    with watching() as process:
        yield process


def post(watch, body, path="/v1/traces", **headers):
    headers = {"Content-Type": "application/x-protobuf", **headers}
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
    "oversized": (whole(bytes(MAX_BODY + 1)), 413),
    "oversized chunk": (CHUNKED + b"fffffffff\r\n", 413),
    "oversized in sum": (CHUNKED + (b"100000\r\n" + bytes(1 << 20) + b"\r\n") * 5, 413),
    "over-compressed": (whole(zlib.compress(bytes(MAX_BODY + 1)), b"Content-Encoding: deflate\r\n"), 413),
    "not gzip": (whole(export(CALL), b"Content-Encoding: gzip\r\n"), 400),
    "torn gzip": (whole(gzip.compress(export(CALL))[:-4], b"Content-Encoding: gzip\r\n"), 400),
    "unknown compression": (whole(b"", b"Content-Encoding: \x1b[2J\r\n"), 415),
    "not protobuf": (whole(b"\xff\xff\xff"), 400),
    "negative length": (HEAD + b"Content-Length: -1\r\n\r\n", 400),
    "no length": (HEAD + b"\r\n", 400),
    "negative chunk": (CHUNKED + b"-1\r\n", 400),
    "overlong chunk": (CHUNKED + b"1\r\nabc\r\n", 400),
    "a web page's form": (whole(export(CALL)).replace(b"application/x-protobuf", b"text/plain"), 415),
    "another site's script": (whole(export(CALL), b"Host: localhost\r\nOrigin: http://example.test\r\n"), 403),
    "wrong path": (whole(export(CALL)).replace(b"/v1/traces", b"/"), 404),
    "wrong method": (b"\x1b[2J / HTTP/1.1\r\n\r\n", 501),
}


@pytest.mark.parametrize("name", BAD_REQUESTS)
def test_a_bad_request_is_refused_and_the_next_is_served(watch, name):
    request, status = BAD_REQUESTS[name]
    with socket.create_connection(("127.0.0.1", watch.port), PATIENCE) as connection:
        connection.sendall(request)
        assert connection.recv(4096).startswith(b"HTTP/1.1 %d" % status)
    line = watch.err.next()
    assert line.startswith("tokenpace: refused a request: ") and line.isprintable()
    assert_next_row_is_a_new_call(watch)


def test_a_grpc_sender_is_told_what_to_set(watch):
    with socket.create_connection(("127.0.0.1", watch.port)) as connection:
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf" in watch.err.next()


def test_a_stalled_sender_holds_up_no_other(watch):
    with socket.create_connection(("127.0.0.1", watch.port)) as connection:
        connection.sendall(whole(export(CALL))[:-1])
        assert_next_row_is_a_new_call(watch)
    assert "cut short" in watch.err.next()


def test_a_port_in_use_is_one_line(watch):
    second = finish(*TOKENPACE, "watch", "--port", watch.port)
    assert second.returncode == 2
    (line,) = second.stderr.splitlines()
    assert f"port {watch.port}: it is in use" in line


def test_a_port_out_of_range_is_refused():
    assert "from 0 to 65535" in finish(*TOKENPACE, "watch", "--port", "65536").stderr


def test_all_that_was_accepted_before_ctrl_c_is_saved_and_summed_up(tmp_path):
    log = tmp_path / "calls.jsonl"
    with watching("--save", log) as watch:
        post(watch, export(*[CALL] * 500, SESSION))
        assert interrupt(watch) == 0
        assert len(watch.out.rest()) == 501
        *_, calls, _, _, sessions = watch.err.rest()
        assert calls.split() == ["gpt", "openai", "500", "0", "0", "0", "125", "tok/s", "4.3s"]
        assert sessions.split() == ["checkout", "1", "3.0s"]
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


def test_without_the_extra_rows_are_printed_and_the_address_says_how_to_get_the_page():
    bare = "import runpy, sys; sys.modules.update(numpy=None, plotly=None, msgspec=None); runpy.run_module('tokenpace')"
    with running(sys.executable, "-c", bare, "watch", "--port", 0) as watch:
        watch.url = watch.err.find(r"ENDPOINT=(\S+)")[1]
        assert "pip install '.[cli]'" in get(watch, "/").text
        assert_next_row_is_a_new_call(watch)


def peak_megabytes(process):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6


def within(*tags, body):
    """`body` as nested protobuf fields, the outermost first. Lengths are padded to four bytes."""
    for tag in reversed(tags):
        body = bytes([tag, *(len(body) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)), len(body) >> 21]) + body
    return body


@linux
def test_small_requests_that_swell_when_decoded_leave_it_under_300_mb():
    many, ours = MAX_BODY // 2 - 100, within(0x4A, 0x0A, body=b"tokenpace.outcome")
    nested = b"[" * 50 + b"]" * 50 + b","
    floods = [
        ("json", b"[%s[]]" % (nested * 160_000), 413),
        ("json", b"[%s[]]" % (nested * 40_000), 413),
        ("json", b'{"resourceSpans":[%s{}]}' % (b"{}," * 1_000_000), 413),
        ("json", b'{"other":[%s0]}' % (b"0.0," * 1_000_000), 200),
        ("x-protobuf", within(0x0A, 0x12, body=b"\x12\x00" * many + within(0x1A, body=ours)), 200),
        ("x-protobuf", within(0x0A, 0x12, 0x12, body=b"\x5a\x00" * many + ours), 200),
    ]
    with watching() as watch:
        for kind, body, status in floods:
            headers = {"Content-Type": f"application/{kind}", "Content-Encoding": "gzip"}
            assert post(watch, gzip.compress(body, 1), **headers).status_code == status
        assert_next_row_is_a_new_call(watch)
        assert peak_megabytes(watch) < 300


@contextlib.contextmanager
def stalled(watch, number, request):
    """Connections that have each sent all of `request` but its last byte."""
    with contextlib.ExitStack() as stack:
        for _ in range(number):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", watch.port), PATIENCE))
            connection.sendall(request[:-1])
        yield


@linux
def test_sixty_stalled_uploads_leave_it_serving_and_under_300_mb():
    assert MOST_CONNECTIONS < 60
    with watching() as watch, stalled(watch, 60, whole(bytes(MAX_BODY))):
        assert_next_row_is_a_new_call(watch)
        assert get(watch, "/").status_code == 200
        assert peak_megabytes(watch) < 300


@linux
def test_with_no_free_descriptor_it_idles_and_then_makes_room():
    resource = pytest.importorskip("resource")

    def cpu_seconds():
        times = Path(f"/proc/{watch.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")

    with watching() as watch:
        assert_next_row_is_a_new_call(watch)
        _, most = resource.prlimit(watch.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(watch.pid, resource.RLIMIT_NOFILE, (3, most))
        with stalled(watch, 6, HEAD):
            before = cpu_seconds()
            time.sleep(1)  # A loop that spins would use all of this.
            assert cpu_seconds() - before < 0.2
            resource.prlimit(watch.pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{watch.pid}/fd")) + 3, most))
            assert_next_row_is_a_new_call(watch)
