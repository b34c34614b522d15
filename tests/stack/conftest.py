"""The servers that the tests share, started from the files that a wheel's `tokenpace stack` writes.

The tests that use them are in one xdist group, so that a second worker can run the promtool tests meanwhile.
"""

import base64
import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from support import backends, drill, fleet, grafana
from support.commands import finish, running, saved
from support.fleet import calls
from support.guides import variables_in
from support.inbox import inbox
from support.promtool import Promtool
from support.provider import Frame, Reply, chat, completion, document, event, refusal, spread

FORMS = "classic", "native", "exponential"


@pytest.fixture(params=["classic", "native"])
def promtool(request, tmp_path):
    return Promtool(tmp_path, request.param == "native")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The variable that puts an installed wheel ahead of the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    built = finish(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, grafana.ROOT)
    assert built.returncode == 0, built.stderr
    found = finish(
        sys.executable, "-c", "import tokenpace; print(tokenpace.__file__)", cwd=folder.parent, PYTHONPATH=folder
    )
    assert found.stdout.startswith(str(folder))
    return {"PYTHONPATH": folder}


@pytest.fixture(scope="session")
def write(tmp_path_factory, wheel):
    def files(*flags):
        folder = tmp_path_factory.mktemp("files")
        written = finish(wheel["PYTHONPATH"] / "bin/tokenpace", "stack", ".", *flags, cwd=folder, **wheel)
        assert written.returncode == 0, written.stderr
        return folder

    return files


@pytest.fixture(scope="session")
def files(write):
    return write("--by", "route")


@pytest.fixture(scope="session")
def jaeger(tmp_path_factory, files):
    with backends.Jaeger(tmp_path_factory.mktemp("jaeger"), files) as server:
        yield server


@pytest.fixture(scope="session")
def webhook():
    with inbox() as server:
        yield server


@pytest.fixture(scope="session")
def alertmanager(tmp_path_factory, files, webhook):
    with backends.Alertmanager(tmp_path_factory.mktemp("alertmanager"), files, webhook) as server:
        yield server


@pytest.fixture(scope="session")
def native(tmp_path_factory, files, jaeger, alertmanager):
    with backends.pushing(tmp_path_factory.mktemp("native"), files, jaeger, alertmanager) as stack:
        yield stack


@pytest.fixture(scope="session")
def exponential(native):
    return native._replace(sdk=variables_in("guides/back-ends.md", "# In the app"))


@pytest.fixture(scope="session")
def classic(tmp_path_factory, files, jaeger, alertmanager):
    """The Collector as it runs by itself, scraped by an old Prometheus."""
    folder, rules = tmp_path_factory.mktemp("classic"), grafana.printed("alerts", "--by", "route")
    with backends.Collector(folder, files, jaeger) as collector:
        scrape = backends.scraping("collector", collector.address)
        with backends.Prometheus(folder, files, alertmanager, rules, scrape) as prometheus:
            yield backends.Stack(collector, prometheus, native=False)


@pytest.fixture(scope="session")
def web_shop(wheel):
    @contextlib.contextmanager
    def serve(**variables):
        command = sys.executable, "-m", "uvicorn", "web_shop:app", "--host=127.0.0.1", "--port=0", "--no-access-log"
        with running(*command, cwd=Path(__file__).parent, **wheel, **variables) as process:
            yield process.err.find(r"http://(127.0.0.1:\d+)")[1]

    return serve


@pytest.fixture(scope="session")
def drilled(tmp_path_factory, write, jaeger, alertmanager):
    """The drill, run beside the other tests: every route is healthy, and two minutes later its incident begins."""
    files = write("--on", "session", "--by", "route")
    others = [route for route in drill.CAUSES if route != "/blocked-loop"]

    def later(url, routes, apart):
        time.sleep(125)
        drill.visit(url, routes, apart=apart)

    with (
        backends.pushing(tmp_path_factory.mktemp("drill"), files, jaeger, alertmanager) as stack,
        drill.serving(**stack.variables("drill", OTEL_METRIC_EXPORT_INTERVAL=2000)) as app,
        drill.serving(**stack.variables("blocked", OTEL_METRIC_EXPORT_INTERVAL=2000)) as blocked,
        ThreadPoolExecutor() as pool,
    ):
        drill.visit(blocked, ["/blocked-loop"] * 20, healthy=True)
        drill.visit(app, others * 20, healthy=True)
        runs = (
            pool.submit(later, app, others * 20, 0.15),
            pool.submit(later, blocked, ["/blocked-loop"] * 11, drill.DELAY),
        )
        yield SimpleNamespace(stack=stack, runs=runs)


@pytest.fixture(scope="session")
def incidents(native, files, alertmanager, provider, web_shop, tmp_path_factory):
    """Traffic that alerts should, or should not, fire on. Gives the Prometheus that watches each web app."""
    quick, slow = provider.play(chat()), provider.play(chat(first=2.5, lasting=1, tokens=8))
    # The slow reader takes 100 ms over each token, and the limit is 80.
    reader = fleet.command(calls(1, quick, "warm-up"), calls(30, quick, "m", read_delay=0.1))
    fleets = [
        ("slow-reader", reader, 31),
        ("slow-provider", fleet.command(calls(20, quick, "m"), calls(20, slow, "m")), 40),
    ]

    metrics, folder = backends.free_address(), tmp_path_factory.mktemp("direct")
    no_collector = variables_in("guides/back-ends.md", "EXPORTER=prometheus")
    no_collector["OTEL_EXPORTER_PROMETHEUS_PORT"] = metrics.split(":")[1]
    rules, scrape = grafana.printed("alerts", "--by", "route"), backends.scraping("shop", metrics)
    with (
        web_shop(**native.variables("through-collector", OTEL_METRIC_EXPORT_INTERVAL=2000)) as pushing,
        web_shop(**no_collector) as scraped,
        backends.Prometheus(folder, files, alertmanager, rules, scrape) as direct,
    ):
        visits = [("chat", quick)] * 40 + [("search", quick)] * 20 + [("search", provider.play(chat(first=2.5)))] * 20
        requests = [
            (address, f"/{route}/{room}?upstream={play.url}")
            for room, (route, play) in enumerate(visits)
            for address in (pushing, scraped)
        ]
        with ThreadPoolExecutor(20) as pool:
            # One request each first, as an SDK's first call is slowed by its imports.
            for batch in (requests[:2], requests[2:]):
                list(pool.map(lambda request: backends.fetch(*request), batch))
            list(pool.map(lambda each: native.send(*each), fleets))
        yield {"through-collector": native.prometheus, "shop": direct}


def speech():
    """Two seconds of audio, in pieces that come over half a second."""
    sound = {"mimeType": "audio/pcm;rate=8000", "data": base64.b64encode(bytes(3200)).decode()}
    piece = {"content": {"role": "model", "parts": [{"inlineData": sound}]}}
    frames = [Frame(at, event({"candidates": [piece]})) for at in spread(0.3, 0.45, 10)]
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 50}
    return Reply([*frames, Frame(0.75, event({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}))])


class Shop(NamedTuple):
    stack: backends.Stack
    service: str
    calls: list
    """The app's own log of its calls that write tokens."""
    sessions: list
    operations: list

    def panel(self, *which, **choices):
        return self.stack.panel(self.service, *which, **choices)


@pytest.fixture(scope="session")
def shops(request, provider, tmp_path_factory):
    """Known traffic with something for every panel, in each form."""
    stacks, folder = [request.getfixturevalue(form) for form in FORMS], tmp_path_factory.mktemp("shops")

    def run(form, stack):
        service, log = f"shop-{form}", folder / f"{form}.jsonl"
        stack.send(service, fleet.command(*shopping(provider), log_file=str(log)), 133)
        lines = saved(log)
        keys = "tokenpace.duration", "tokenpace.session.duration", "tokenpace.operation.duration"
        called, sessions, operations = ([line for line in lines if key in line] for key in keys)
        return Shop(stack, service, [line for line in called if line not in operations], sessions, operations)

    with ThreadPoolExecutor() as pool:
        return dict(zip(FORMS, pool.map(run, FORMS, stacks), strict=True))


@pytest.fixture(params=FORMS)
def shop(request, shops):
    return shops[request.param]


def shopping(provider):
    waits, speeds = spread(1, 0.9, 100), spread(100, 95, 100)
    main = provider.play(*(chat(waits[i], 60 / speeds[i * 37 % 100], 60) for i in range(100)))
    long = provider.play(chat(0.9, 1, 30, prompt=70_000, cached=60_000, reasoning=10))
    vector = document({"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 1}}, 0.3)
    trouble = [
        *calls(4, provider.play(refusal(429)), "flaky"),
        *calls(1, provider.play(refusal(503, retry_in=1), chat()), "flaky", retries=1, session="checkout"),
        *calls(1, provider.play(chat(lasting=3, tokens=2)), "flaky"),
        *calls(3, provider.play(completion()), "batch", stream=False),
    ]
    others = calls(2, provider.play(vector), "embedder", api="embeddings")
    others += calls(1, provider.play(refusal(400)), "embedder", api="embeddings")
    others += calls(1, provider.play(speech()), "voice", api="voice")
    others += calls(3, provider.play(chat(first=30)), "flaky", leave_after=0.1, session="checkout")
    return trouble, others, calls(100, main, "main", route="/a.b"), calls(20, long, "long", session="checkout")
