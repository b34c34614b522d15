"""Each option, its variable, and switching on and off."""

import asyncio
import json
import os
import re
from unittest import mock

import pytest
from support.apps import CHAT, CHAT_PATH, openai_client, post
from support.provider import chat

import tokenpace
from tokenpace._export.calllog import FORMAT
from tokenpace._wire import providers


def call(model="tiny"):
    with tokenpace.measure(model, provider="local") as measured:
        measured.token()
        measured.usage(input_tokens=3, output_tokens=1)


@pytest.fixture(params=["keyword", "variable"])
def set_option(request, backend, monkeypatch):
    def set_option(name, value, text):
        if request.param == "variable":
            monkeypatch.setenv(f"TOKENPACE_{name.upper()}", text)
        backend.instrument(**{name: value if request.param == "keyword" else None})

    return set_option


def test_histograms(backend, set_option):
    set_option("histograms", ["tokenpace.throughput", "generation_time"], "throughput, generation_time")
    call()
    assert backend.metrics().keys() == {"throughput", "generation_time", "calls", "tokens", "time", "active_calls"}
    assert "time_to_first_token" in backend.call()


def test_standard_metrics(backend, set_option):
    set_option("standard_metrics", True, "true")
    with tokenpace.labels(region="eu"):
        call()
    found, prefix = backend.call(), "gen_ai.client."
    sums = {
        (name.removeprefix(prefix), point.attributes.get("gen_ai.token.type")): point.sum
        for name in backend.metrics()
        if name.startswith(prefix)
        for point in backend.points(name)
    }
    assert sums == {
        ("operation.duration", None): found["duration"],
        ("operation.time_to_first_chunk", None): found["perceived_time_to_first_token"],
        ("token.usage", "input"): 3,
        ("token.usage", "output"): 1,
    }
    (point,) = backend.points(f"{prefix}operation.duration")
    assert point.attributes.keys() == {"gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model"}
    assert (point.explicit_bounds[0], point.explicit_bounds[-1]) == (0.01, 81.92)


def test_request_usage(provider, backend, set_option):
    set_option("request_usage", True, "TRUE")
    post("httpx", provider.play(chat(0, 0)).url + CHAT_PATH)
    assert backend.call()["usage.output_tokens"] == 20


def test_provider_names(provider, backend, set_option):
    set_option("provider_names", {"127.0.0.1": "lab"}, "elsewhere=x, 127.0.0.1=lab")
    post("httpx", provider.play(chat(0, 0)).url + CHAT_PATH)
    assert (backend.call()["gen_ai.provider.name"], backend.call()["server.port"]) == ("lab", provider.port)


def test_console(set_option, capsys):
    set_option("console", True, "1")
    call("tiny\x1b[2J")
    tokenpace.flush()
    printed = capsys.readouterr()
    assert re.fullmatch(r"\d\d:\d\d:\d\d +tiny.\[2J +local +3 in, 1 out .* to first\n", printed.err)
    assert "\x1b" not in printed.err and not printed.out


def test_log_file(backend, set_option, tmp_path):
    log = tmp_path / "calls.jsonl"
    log.write_text('{"torn":')
    set_option("log_file", log, str(log))
    with tokenpace.labels(region="eu"), tokenpace.session("job"):
        call()
    tokenpace.flush()
    _, line, session = log.read_text().splitlines()
    line = json.loads(line)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]{12}Z", line.pop("time")) and line.pop("tokenpace.log_format") == FORMAT
    span = backend.spans()[0]
    ids = [int(line.pop(f"tokenpace.{name}_id"), 16) for name in ("trace", "span", "parent_span")]
    assert ids == [span.context.trace_id, span.context.span_id, span.parent.span_id]
    assert line == dict(span.attributes) and json.loads(session)["tokenpace.session.calls"] == 1


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_costs_one_warning(backend, caplog):
    backend.instrument(log_file="/dev/full")
    call(), tokenpace.flush(), call(), tokenpace.flush()
    assert backend.calls(2) and len(caplog.records) == 1 and "No space left" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"consol": True}, "no option 'consol'"),
        ({"console": "yes"}, "console must be True or False"),
        ({"request_usage": "always"}, "'auto', True or False"),
        ({"histograms": ["decode_speed"]}, "'decode_speed', which is no histogram"),
        ({"histograms": 3}, "list of figures"),
        ({"provider_names": {"https://lab/v1": "lab"}}, "host or host:port"),
        ({"tracer_provider": "otlp"}, "TracerProvider"),
        ({"on_call": []}, "a function that takes a dict"),
        ({"on_call": asyncio.sleep}, "not `async def`"),
        ({"standard_metrics": "all"}, "standard_metrics must be True or False"),
        ({"log_file": "no/such/folder/calls.jsonl"}, "there is no folder"),
    ],
)
def test_a_bad_option_raises_and_changes_nothing(seen, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tokenpace.instrument(**{"histograms": [], **options})
    call()
    assert seen.total("time_to_first_token") == 1


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("TOKENPACE_CONSOLE", "loud")
    with pytest.raises(ValueError, match="TOKENPACE_CONSOLE"):
        tokenpace.instrument()


def test_a_later_call_replaces_only_the_options_that_it_gives(seen, capsys):
    tokenpace.instrument(console=True)
    call()
    assert tokenpace.flush() and seen.call() and "tiny" in capsys.readouterr().err


@pytest.mark.parametrize("variable", ["TOKENPACE_DISABLED", "OTEL_SDK_DISABLED"])
def test_the_off_switches_leave_everything_unpatched(backend, monkeypatch, variable):
    client = pytest.importorskip("httpx").Client
    before = dict(vars(client))
    monkeypatch.setenv(variable, "true")
    backend.instrument()
    assert all(vars(client)[name] is method for name, method in before.items())


def test_nothing_is_patched_twice_and_all_is_put_back(provider, backend):
    api = openai_client(provider.play(chat(0, 0)))
    owner = next(base for base in type(api).__mro__ if base.__name__ == "SyncAPIClient")
    original = vars(owner)["request"]
    backend.instrument().instrument()
    assert vars(owner)["request"].__wrapped__ is original
    list(api.chat.completions.create(**CHAT))
    tokenpace.uninstrument()
    list(api.chat.completions.create(**CHAT))
    assert vars(owner)["request"] is original and backend.total("calls") == 1


def opaque_patch():
    """Like vcrpy's, it has no `__wrapped__` to show what it calls."""
    client = pytest.importorskip("httpx").Client
    found = client._send_single_request
    return mock.patch.object(client, "_send_single_request", lambda self, request: found(self, request))


def test_a_tap_that_an_opaque_patch_undid_comes_back(provider, backend):
    with opaque_patch():
        backend.instrument()
    backend.instrument()
    post("httpx", provider.play(chat(0, 0)).url + CHAT_PATH)
    assert backend.total("calls") == 1


def test_a_tap_beneath_an_opaque_patch_is_not_doubled(provider, backend):
    backend.instrument()
    with opaque_patch():
        backend.instrument()
        post("httpx", provider.play(chat(0, 0)).url + CHAT_PATH)
    assert backend.total("calls") == 1


def test_switching_off_ends_the_open_calls(seen):
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.token()
        tokenpace.uninstrument()
        assert (seen.call()["outcome"], seen.total("active_calls")) == ("cancelled", 0)
    assert seen.total("calls") == 1


def test_totals_go_on_when_switched_on_again(seen):
    call()
    tokenpace.uninstrument()
    seen.instrument()
    call()
    assert seen.total("tokens") == 8


def test_the_instrumentor_ignores_the_loaders_own_keywords(backend):
    providers = {"tracer_provider": backend.tracer_provider, "meter_provider": backend.meter_provider}
    tokenpace.TokenpaceInstrumentor().instrument(skip_dep_check=True, **providers)
    call()
    tokenpace.TokenpaceInstrumentor().uninstrument()
    call()
    assert backend.total("calls") == 1


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("eu.api.openai.com", "openai"),
        ("shop.openai.azure.com", "azure.ai.openai"),
        ("shop.services.ai.azure.com", "azure.ai.inference"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "aws.bedrock"),
        ("bedrock-mantle.us-east-1.api.aws", "aws.bedrock"),
        ("generativelanguage.googleapis.com", "gcp.gemini"),
        ("europe-west4-aiplatform.googleapis.com", "gcp.vertex_ai"),
        ("openrouter.ai", "openrouter"),
        ("api.x.ai", "x_ai"),
        ("max.ai", "max.ai"),
        ("llm.internal", "llm.internal"),
    ],
)
def test_provider_names_follow_the_host(host, name):
    assert providers.provider(host, 443, {}) == name


def test_a_project_number_in_a_host_is_not_recorded():
    assert providers.address("77.us-central1-123456789.prediction.vertexai.goog") == "prediction.vertexai.goog"
