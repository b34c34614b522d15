"""Real servers and process pools: every call is exported once, by the process that made it, with true figures."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.apps import CHAT, CHAT_PATH, as_promised, assert_right_or_withheld
from support.collector import collecting
from support.commands import PATIENCE, finish, running
from support.provider import chat
from support.telemetry import Attributes

httpx = pytest.importorskip("httpx")
pytestmark = [pytest.mark.clocked, pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")]
CALLS = 6


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector


@pytest.fixture
def variables(collector, tmp_path):
    places = {"PYTHONPATH": Path(__file__).parents[1], "HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path}
    # gevent's usual resolver may need a new thread for the last export, which early Python 3.12 refuses at exit.
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "GEVENT_RESOLVER": "block", "cwd": tmp_path, **places}


@pytest.fixture
def plays(provider):
    """Each is known by its count of input tokens."""
    return {number: provider.play(chat(0.15, 0.25, prompt=number)) for number in range(1, CALLS + 1)}


@pytest.fixture
def warm_up(provider):
    return provider.play(chat(0, 0, prompt=0))


def serve(command, plays, variables):
    """Has the server relay each play, then stops it as a deployment would."""

    def ask(play):
        time.sleep(0.03 * list(plays.values()).index(play))
        return httpx.post(url, content=play.url + CHAT_PATH, verify=False, timeout=PATIENCE).text

    with running(sys.executable, "-m", *command.split(), **variables) as server, ThreadPoolExecutor(CALLS) as threads:
        url = server.err.find(r"http://127.0.0.1:\d+")[0]
        assert [reply.count("ab ") for reply in threads.map(ask, plays.values())] == [20] * CALLS
        server.terminate()
        log = "\n".join(server.err.rest())
    assert "Traceback" not in log and "tokenpace" not in log, log


def assert_all_exported(collector, plays, warm_up):
    calls, early = collector.calls(), len(warm_up.requests())
    assert sorted(call["usage.input_tokens"] for call in calls) == [0] * early + list(plays)
    assert sum(collector.counts().values()) == early + CALLS
    relayed = [call for call in calls if call["usage.input_tokens"]]
    for call in relayed:
        assert_right_or_withheld(call, plays[call["usage.input_tokens"]].last, "busy_process", "slow_consumer")
    assert any("generation_speed" in call for call in relayed)


@pytest.mark.parametrize("options", ["", "--preload", "--preload --threads 3", "-k gevent", "--preload -k gevent"])
def test_gunicorn(collector, plays, warm_up, variables, options):
    pytest.importorskip("gunicorn")
    if "gevent" in options:
        pytest.importorskip("gevent")
    elif "preload" in options:  # gevent must patch before the first call, which starts threads.
        variables["WARM_UP"] = warm_up.url + CHAT_PATH
    serve(f"gunicorn --bind 127.0.0.1:0 --workers 2 {options} support.web_app:wsgi", plays, variables)
    assert_all_exported(collector, plays, warm_up)


def test_uvicorn_with_uvloop(collector, plays, warm_up, variables):
    pytest.importorskip("uvicorn"), pytest.importorskip("uvloop")
    serve("uvicorn --host 127.0.0.1 --port 0 --loop uvloop support.web_app:asgi", plays, variables)
    assert_all_exported(collector, plays, warm_up)


def run(code, plays, variables):
    done = finish(sys.executable, "-c", code, *(play.url + CHAT_PATH for play in plays.values()), **variables)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("library", ["httpx", "requests"])
def test_gevent(collector, plays, warm_up, variables, library):
    pytest.importorskip("gevent"), pytest.importorskip(library)
    code = f"""
from gevent import monkey; monkey.patch_all()
import sys, gevent, {library}
from support.web_app import CHAT
calls = [
    gevent.spawn_later(0.05 * index, {library}.post, url, json=CHAT, verify=False)
    for index, url in enumerate(sys.argv[1:])
]
gevent.joinall(calls, raise_error=True)
"""
    run(code, plays, variables | {"WARM_UP": warm_up.url + CHAT_PATH})
    assert_all_exported(collector, plays, warm_up)


@pytest.mark.clocked
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when data arrived")
@pytest.mark.parametrize(
    "patch",
    [
        "import gevent as green, gevent.monkey; green.monkey.patch_all(); import tokenpace",
        "import gevent as green, gevent.monkey, tokenpace; tokenpace.instrument(); green.monkey.patch_all()",
        "import eventlet as green; green.monkey_patch(); import tokenpace",
    ],
    ids=["gevent", "gevent after the line", "eventlet"],
)
def test_a_hub_that_is_blocked_gets_its_figures(provider, variables, patch):
    pytest.importorskip(patch.split()[1]), pytest.importorskip("requests")
    code = f"""
{patch}
import json, sys, time, requests
tokenpace.instrument(on_call=lambda call: print(json.dumps(dict(call))), request_usage=True)
def block():
    while True:
        until = time.monotonic() + 0.15
        while time.monotonic() < until:
            pass
        green.sleep(0.001)
blocker = green.spawn(block)
requests.post(sys.argv[1], json={CHAT!r})
blocker.kill()
"""
    play = provider.play(chat(first=0.4, lasting=0.5, tokens=50))
    done = finish(sys.executable, "-c", code, play.url + CHAT_PATH, **variables)
    assert done.stdout, done.stderr
    call = Attributes({name.removeprefix("tokenpace."): value for name, value in json.loads(done.stdout).items()})
    assert call["generation_time"] == as_promised(play.last.generation)
    assert call["time_to_first_token"] == as_promised(play.last.first_token)


def test_gevent_may_patch_after_the_line(collector, variables):
    pytest.importorskip("gevent"), pytest.importorskip("urllib3")
    code = """
import tokenpace; tokenpace.instrument()
from gevent import monkey; monkey.patch_all()
with tokenpace.measure("tiny", provider="local"):
    import urllib3.util
    urllib3.util.create_urllib3_context()
"""
    run(code, {}, variables)
    assert [*collector.counts().values()] == [1]


def test_uvicorns_loop_runs_on_while_a_slow_flush_holds_up_its_shutdown(variables):
    pytest.importorskip("uvicorn")
    code = """
import asyncio, threading, tokenpace, uvicorn
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
class Silent(SpanProcessor):
    def force_flush(self, timeout_millis=0):
        loop.call_soon_threadsafe(lambda: (print("serving" if not serving.done() else "too late"), turned.set()))
        return turned.wait()
async def main():
    global loop, serving
    server = uvicorn.Server(uvicorn.Config(lambda: None, port=0, lifespan="off", log_level="critical"))
    loop, serving = asyncio.get_running_loop(), asyncio.create_task(server.serve())
    while not server.started:
        await asyncio.sleep(0.01)
    with tokenpace.measure("tiny", provider="local"):
        server.should_exit = True
    await serving
turned, provider = threading.Event(), TracerProvider()
provider.add_span_processor(Silent())
tokenpace.instrument(tracer_provider=provider)
asyncio.run(main())
"""
    assert finish(sys.executable, "-c", code, OTEL_METRICS_EXPORTER="none", **variables).stdout == "serving\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(collector, plays, warm_up, variables, method):
    code = f"""
import multiprocessing, sys, warnings
from concurrent.futures import ProcessPoolExecutor
from support.web_app import relay
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
with ProcessPoolExecutor(2, multiprocessing.get_context({method!r})) as pool:
    assert all(pool.map(relay, sys.argv[1:]))
"""
    run(code, plays, variables | {"WARM_UP": warm_up.url + CHAT_PATH})
    assert_all_exported(collector, plays, warm_up)
