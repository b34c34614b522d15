"""Internal errors and collected streams, more thoroughly than in tests/faults."""

import logging
import sys
from pathlib import Path

import pytest
from support.commands import finish
from support.endings import CLIENTS, urls
from support.sabotage import SCENES, sabotage

from tokenpace import _guard

pytestmark = [pytest.mark.soak, pytest.mark.parametrize("client", CLIENTS)]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_exception_in_any_hook_of_any_kind_of_call(provider, backend, say, client, monkeypatch, caplog):
    monkeypatch.setattr(_guard, "strict", False)
    caplog.set_level(logging.ERROR, "tokenpace")
    share = list(CLIENTS).index(client), len(CLIENTS)
    results = {
        (scene, asking): sabotage(
            provider, backend, client, scene, lambda count: {1, count}, request_usage=asking, share=share
        )
        for scene, asking in [("stream", True), *((scene, False) for scene in SCENES)]
    }
    harm = {scene: harm for scene, (_, harm) in results.items() if harm}
    say(f"{sum(struck for struck, _ in results.values())} faults, {sum(map(len, harm.values()))} did harm")
    assert harm == {}


def test_300_streams_that_are_collected_while_metrics_export(provider, say, client):
    command = sys.executable, "-m", "support.cycles", client, urls(provider)["dropped"], 300
    done = finish(*command, cwd=Path(__file__).parents[1], timeout=600)
    say(done.stdout.strip())
    assert (done.returncode, done.stdout) == (0, "300 calls, 300 sessions, 0 active\n"), done.stderr
