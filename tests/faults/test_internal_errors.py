"""Whatever goes wrong in tokenpace, or in what it calls, the app gets what it would have got without it."""

import importlib.util
import logging

import pytest
from opentelemetry.sdk.trace import SpanProcessor
from support.apps import CHAT_PATH, THREE_STACKS, post, three_stacks
from support.provider import chat
from support.sabotage import sabotage

import tokenpace
from tokenpace import _guard
from tokenpace._clients import patching


@pytest.fixture(autouse=True)
def as_in_production(strict_and_off_again, monkeypatch):
    monkeypatch.setattr(_guard, "strict", False)


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "tokenpace"]


@three_stacks
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # From objects that were half built.
def test_an_exception_in_any_hook_leaves_the_reply_as_it_was(provider, backend, client, caplog):
    caplog.set_level(logging.ERROR, "tokenpace")
    share, middle_run = (THREE_STACKS.index(client), len(THREE_STACKS)), lambda count: {(count + 1) // 2}
    struck, harm = sabotage(provider, backend, client, "stream", middle_run, request_usage=True, share=share)
    assert struck > 50 and harm == {}


@three_stacks
@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_span_processor_that_raises_costs_no_metrics(provider, backend, client, hook, caplog):
    url = provider.play(chat(0, 0)).url + CHAT_PATH
    expected = post(client, url)
    broken = type("Broken", (SpanProcessor,), {hook: lambda *args, **kwargs: 1 / 0})
    backend.tracer_provider.add_span_processor(broken())
    backend.instrument()
    with tokenpace.session("checkout"):
        assert [post(client, url), post(client, url)] == [expected, expected]
    assert [backend.total(name) for name in ("calls", "active_calls", "session.duration")] == [2, 0, 1]
    assert len(warnings(caplog)) <= 1  # Newer SDKs catch the exception themselves.


USERS = {
    "httpx": ["httpx", "httpx-async"],
    "httpcore._sync.http11": ["httpx"],
    "httpcore._sync.connection": ["httpx"],
    "httpcore._async.http11": ["httpx-async"],
    "aiohttp": ["aiohttp"],
    "urllib3.connectionpool": ["requests"],
    "http.client": ["requests"],
    "requests.sessions": ["requests"],
}
TARGETS = [
    pytest.param(module, patches, patch, client, id=f"{patch.owner}.{patch.method}-{client}")
    for module, clients in USERS.items()
    if importlib.util.find_spec(module.partition(".")[0])
    for patches in patching.adapters(module)
    for patch in patches
    for client in clients
]


@pytest.mark.parametrize("gone", [{"method": "renamed"}, {"needs": ("renamed",)}], ids=["method", "attribute"])
@pytest.mark.parametrize(("module", "patches", "patch", "client"), TARGETS)
def test_a_patch_target_that_has_gone_costs_one_warning(
    provider, backend, module, patches, patch, client, gone, monkeypatch, caplog
):
    url = provider.play(chat(0, 0)).url + CHAT_PATH
    expected = post(client, url)
    importlib.import_module(module)
    # To us, a method that the client has renamed is one that we know by the wrong name.
    renamed, adapters = [each._replace(**gone) if each is patch else each for each in patches], patching.adapters
    monkeypatch.setattr(patching, "adapters", lambda name: [renamed] if name == module else adapters(name))
    backend.instrument()
    assert [post(client, url), post(client, url)] == [expected, expected]
    (warning,) = warnings(caplog)
    assert f"{patch.owner}.renamed" in warning
    assert backend.total("active_calls") == 0
