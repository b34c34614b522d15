"""Other people's processes, for real: monitors that bring their own providers, job queues, and Lambda's runtime."""

import contextlib
import gzip
import importlib.util
import json
import queue
import signal
import sys
import textwrap
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.collector import collecting
from support.commands import PATIENCE, eventually, finish, running
from support.guides import code_in
from support.inbox import inbox
from support.provider import chat

ASK = """
import openai, tokenpace
def ask(text, sdk=openai):
    stream = sdk.OpenAI().chat.completions.create(
        model="tiny", messages=[{"role": "user", "content": text}], stream=True, stream_options={"include_usage": True}
    )
    return len(list(stream))
"""
DATA_GUIDE = "guides/where-the-data-goes.md"
IN_SESSION = "with tokenpace.session('support'): ask('Hello')"
FIRST_CHUNK, COMPLETION_START = "gen_ai.response.time_to_first_chunk", "langfuse.observation.completion_start_time"


def needs(*packages):
    """They are imported only by the apps, as some change the process that imports them."""
    missing = [name for name in ("openai", *packages) if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector


@pytest.fixture
def variables(provider, collector, tmp_path):
    openai = {"OPENAI_BASE_URL": f"{provider.play(chat(0.05, 0.05)).url}/v1", "OPENAI_API_KEY": "key"}
    return {**openai, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "HOME": tmp_path, "cwd": tmp_path}


def run(code, variables):
    done = finish(sys.executable, "-c", code, **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def exported(bodies):
    """Each span's start, ids and attributes."""
    requests = map(ExportTraceServiceRequest.FromString, bodies)
    scopes = [scope for request in requests for resource in request.resource_spans for scope in resource.scope_spans]
    return [
        {"start": span.start_time_unix_nano / 1e9, "id": span.span_id, "parent": span.parent_span_id}
        | {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}
        for scope in scopes
        for span in scope.spans
    ]


def having(spans, *names):
    return [span for span in spans if not span.keys().isdisjoint(names)]


def through_logfire(collector, variables, first="", then=""):
    configure = "import logfire\nlogfire.configure(send_to_logfire=False, console=False)\n"
    run(f"{ASK}{first}\n{configure}{then}\nask('Hello')", variables)
    return exported(body for path, body in collector.posts if "traces" in path)


@needs("logfire")
@pytest.mark.parametrize("when", ["first", "then"])
def test_logfire_exports_the_span_and_the_metrics(collector, variables, when):
    spans = through_logfire(collector, variables, **{when: "tokenpace.instrument()"})
    (call,) = having(spans, "tokenpace.outcome")
    assert call[FIRST_CHUNK] == call["tokenpace.perceived_time_to_first_token"] >= 0.05
    assert call["gen_ai.client.operation.time_to_first_chunk"] == call[FIRST_CHUNK]
    assert (call["gen_ai.usage.output_tokens"], call["gen_ai.request.model"]) == (20, "tiny")
    assert [*collector.counts().values()] == [1]


@needs("logfire")
def test_beside_logfires_own_instrumentor_tokens_count_once(collector, variables):
    then = "logfire.instrument_openai(); tokenpace.instrument()"
    spans = through_logfire(collector, variables, then=then)
    (call,) = having(spans, "tokenpace.outcome")
    (theirs,) = having(spans, "gen_ai.usage.output_tokens")
    assert theirs is not call and call["tokenpace.usage.output_tokens"] == 20


@needs("logfire")
def test_the_guides_setting_gets_sessions_past_logfires_scrubber(collector, variables):
    own = "logfire.log('info', 'login', {'password': 'hunter2'})"
    code = f"{ASK}{code_in(DATA_GUIDE, 'logfire')}tokenpace.instrument()\n{own}\n{IN_SESSION}"
    run(
        code,
        {
            **variables,
            "LOGFIRE_SEND_TO_LOGFIRE": "false",
            "LOGFIRE_CONSOLE": "false",
            "LOGFIRE_INSPECT_ARGUMENTS": "false",
        },
    )
    spans = exported(body for path, body in collector.posts if "traces" in path)
    (session,) = having(spans, "tokenpace.session.duration")
    assert (session["tokenpace.session.name"], session["tokenpace.session.calls"]) == ("support", 1)
    assert {name for span in spans for name, value in span.items() if "[Scrubbed" in str(value)} == {"password"}


@needs("sentry_relay")
def test_the_guides_safe_fields_get_the_figures_past_sentrys_scrubber(collector, variables):
    from sentry_relay import processing

    def scrubbed(data, safe_fields):
        settings = {"scrubData": True, "scrubDefaults": True, "excludeFields": safe_fields}
        event = {"type": "transaction", "spans": [{"data": data}]}
        return processing.pii_strip_event(processing.convert_datascrubbing_config(settings), event)["spans"][0]["data"]

    run(f"{ASK}tokenpace.instrument()\n{IN_SESSION}", variables)
    safe_fields = code_in(DATA_GUIDE, "$number", "text").split()
    call, session = exported(body for path, body in collector.posts if "traces" in path)
    for span in call, session:
        wanted = {name: value for name, value in span.items() if type(value) is float or f"'{name}'" in safe_fields}
        assert scrubbed(wanted, safe_fields) == pytest.approx(wanted) != scrubbed(wanted, [])
    assert scrubbed({"access_token": "hunter2"}, safe_fields) == {"access_token": "[Filtered]"}


def through_langfuse(variables, code):
    with inbox() as langfuse:
        client = f"import langfuse\nlangfuse.Langfuse(public_key='p', secret_key='s', base_url={langfuse.url!r})\n"
        run(f"{ASK}tokenpace.instrument()\n{client}{code}\nlangfuse.get_client().flush()", variables)
    return exported(
        gzip.decompress(body) if headers["Content-Encoding"] == "gzip" else body for _, headers, body in langfuse.posts
    )


@needs("langfuse")
def test_langfuse_is_told_when_the_completion_started(variables):
    (call,) = through_langfuse(variables, "ask('Hello')")
    began = datetime.fromisoformat(call[COMPLETION_START]).timestamp()
    assert began - call["start"] == pytest.approx(call["tokenpace.perceived_time_to_first_token"], abs=1e-5)
    assert (call["gen_ai.usage.input_tokens"], call["gen_ai.usage.output_tokens"]) == (12, 20)


@needs("langfuse")
def test_langfuse_gets_a_session_as_the_parent_of_its_calls(variables):
    call, session = through_langfuse(variables, IN_SESSION)
    assert (call["parent"], session["tokenpace.session.calls"]) == (session["id"], 1)


@needs("langfuse")
@pytest.mark.parametrize(
    "code",
    [
        "ask('Hello', langfuse.openai.openai)",
        """
import asyncio
async def main():
    options = {"model": "tiny", "messages": [], "stream": True, "stream_options": {"include_usage": True}}
    async with langfuse.openai.AsyncOpenAI() as client:
        [_ async for _ in await client.chat.completions.create(**options)]
asyncio.run(main())""",
    ],
    ids=["sync", "async"],
)
def test_beside_langfuses_own_wrapper_tokens_count_once(variables, code):
    spans = through_langfuse(variables, f"import langfuse.openai\n{code}")
    (call,) = having(spans, "tokenpace.outcome")
    (theirs,) = having(spans, "gen_ai.usage.output_tokens", "langfuse.observation.usage_details", COMPLETION_START)
    assert theirs is not call and call["tokenpace.usage.output_tokens"] == 20


CELERY = """
import celery, celery.signals
app = celery.Celery("jobs", broker="filesystem://")
app.conf.broker_transport_options = {"data_folder_in": "queue", "data_folder_out": "queue", "polling_interval": 0.05}
celery.signals.task_postrun.connect(lambda args, **_: open(f"{args[0]}.done", "w").close(), weak=False)
"""


@needs("celery")
@pytest.mark.parametrize(("flags", "children"), [([], [3]), (["--max-tasks-per-child", "1"], [1, 1, 1])])
def test_celerys_children_send_their_calls(collector, variables, tmp_path, flags, children):
    (tmp_path / "jobs.py").write_text(ASK + CELERY + code_in(DATA_GUIDE, "@app.task"))
    (tmp_path / "queue").mkdir()
    run("import jobs\nfor text in 'abc':\n    jobs.summarise.delay(text)", variables)
    with running(sys.executable, "-m", "celery", "-A", "jobs", "worker", "-c1", *flags, **variables) as worker:
        eventually(lambda: len(list(tmp_path.glob("*.done"))) == 3)
        worker.terminate()
        assert "tokenpace" not in "".join(worker.err.rest())
    assert [*collector.counts().values()] == children
    assert [call["session.name"] for call in collector.calls() if "outcome" in call] == ["summarise"] * 3


@pytest.fixture
def redis():
    server = pytest.importorskip("fakeredis").TcpFakeServer(("127.0.0.1", 0))
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"redis://127.0.0.1:{server.server_address[1]}"
    server.shutdown()
    server.server_close()


@needs("rq")
@pytest.mark.parametrize("preload", ["", "import jobs"], ids=["imported by the child", "imported by the parent"])
def test_rqs_children_send_their_calls(collector, variables, tmp_path, redis, preload):
    (tmp_path / "jobs.py").write_text(f"{ASK}tokenpace.instrument()\ndef fail():\n    ask('Hello') / 0")
    code = f"""
        import redis, rq
        {preload}
        jobs = rq.Queue(connection=redis.Redis.from_url({redis!r}))
        jobs.enqueue("jobs.ask", "Hello"), jobs.enqueue("jobs.fail")
        rq.Worker([jobs], connection=jobs.connection).work(burst=True, logging_level="CRITICAL")
        print(jobs.finished_job_registry.count, jobs.failed_job_registry.count)
    """
    assert run(textwrap.dedent(code), variables) == "1 1\n"
    assert ([*collector.counts().values()], len(collector.calls())) == ([1, 1], 2)


@contextlib.contextmanager
def lambda_api():
    """Stands in for Lambda's runtime API. `asked` tells of each request for an event, and `events` answers it."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.put(True)
            if event := server.events.get():
                self.answer(200, json.dumps(event).encode())

        def do_POST(self):
            server.results.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer(202, b"{}")

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("Lambda-Runtime-Aws-Request-Id", "1")
            self.send_header("Lambda-Runtime-Deadline-Ms", "4000000000000")
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.events, server.results = queue.Queue(), queue.Queue(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.events.put(None)
            server.shutdown()


@needs("awslambdaric")
def test_lambda_has_sent_each_call_by_the_time_that_it_is_frozen(collector, variables, tmp_path):
    (tmp_path / "app.py").write_text(f"{ASK}tokenpace.instrument()\nhandler = lambda event, _: ask(event['question'])")
    with lambda_api() as api:
        variables["AWS_LAMBDA_RUNTIME_API"] = f"127.0.0.1:{api.server_port}"
        with running(sys.executable, "-m", "awslambdaric", "app.handler", **variables) as function:
            for calls in range(3):
                assert api.asked.get(timeout=PATIENCE)
                function.send_signal(signal.SIGSTOP)
                sent = (len(api.results), len(collector.calls()), sum(collector.counts().values()))
                function.send_signal(signal.SIGCONT)
                assert sent == (calls, calls, calls)
                api.events.put({"question": "Why?"})


@needs("awslambdaric")
def test_after_a_snapshot_lambda_counts_under_a_new_id(collector, variables):
    code = """
from awslambdaric.lambda_runtime_client import LambdaRuntimeClient
LambdaRuntimeClient.call_rapid = lambda *_, **__: None
tokenpace.instrument()
ask("Warm up")
LambdaRuntimeClient("127.0.0.1:9").restore_next()
ask("Hello"), ask("Hello")
"""
    run(ASK + code, variables)
    assert [*collector.counts().values()] == [1, 2]
