import gzip
import socket
import zlib

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from support.commands import PATIENCE, TOKENPACE, finish, interrupt, saved, watching
from support.exports import CALL, SESSION, call_to, export, span

from tokenpace._cli.otlp import MAX_BODY

HEAD = b"POST /v1/traces HTTP/1.1\r\nContent-Type: application/x-protobuf\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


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


def test_only_calls_get_rows(watch):
    assert post(watch, export({"http.route": "/"}, SESSION)).status_code == 200
    assert_next_row_is_a_new_call(watch)


def test_control_characters_do_not_reach_the_terminal(watch):
    post(watch, export(call_to("a\x1b[2J\x9b\r\n\u202eb")))
    assert "a�[2J����b" in watch.out.next()


BAD_REQUESTS = {
    "announced as oversized, and not sent": (HEAD + b"Content-Length: 99999999999\r\n\r\n", 413),
    "oversized": (whole(bytes(MAX_BODY + 1)), 413),
    "oversized chunk": (CHUNKED + b"fffffffff\r\n", 413),
    "oversized in sum": (CHUNKED + (b"100000\r\n" + bytes(1 << 20) + b"\r\n") * 17, 413),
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
        assert len(watch.out.rest()) == 500
        assert watch.err.rest()[-1].split() == ["gpt", "openai", "500", "0", "0", "0", "125", "tok/s", "4.3s"]
    assert len(saved(log)) == 501
