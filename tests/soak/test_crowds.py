"""Many calls at once from a busy process: no figure is wrong, and as many are given as docs/reliability.md promises.

Each cell of that page's table is one test, and is run once. The measured table is printed at the end.
"""

import re
import sys
from pathlib import Path

import pytest
from support.load import ASYNC, Load, audit

from tokenpace._clock import kernel

pytestmark = [
    pytest.mark.soak,
    pytest.mark.skipif(sys.platform != "linux", reason="the server's own record needs Linux"),
]

CLIENTS = ["httpx-async", "aiohttp", "httpx", "requests"]
MANY = {"callers": 500, "rate": 8, "ramp": 2}
BUSY = {"callers": 64, "strain": "busy", "first": (0.2, 0.8), "lasting": (0.8, 1.5), "ramp": 0.5}
ROWS = {
    "500 streams, calm": MANY,
    "500 streams, loop blocked": MANY | {"strain": "loop blocked"},
    "500 streams, loop blocked, no collections": MANY | {"strain": "loop blocked", "collects_garbage": False},
    "500 streams, loop saturated": MANY | {"strain": "loop saturated"},
    "500 streams, loop saturated, no collections": MANY | {"strain": "loop saturated", "collects_garbage": False},
    "500 streams, uvloop saturated": MANY | {"strain": "loop saturated", "loop": "uvloop"},
    "500 streams, trio saturated": MANY | {"strain": "loop saturated", "loop": "trio"},
    "500 streams, thread spinning": MANY | {"strain": "thread spinning"},
    "500 streams, GIL held": MANY | {"strain": "GIL held"},
    "64 threads, calm": {"callers": 64},
    "64 threads, thread spinning": {"callers": 64, "strain": "thread spinning"},
    "64 threads, GIL held": {"callers": 64, "strain": "GIL held"},
    "64 busy, plain TCP": BUSY | {"security": "plain"},
    "64 busy, TLS 1.2": BUSY | {"security": "TLS 1.2"},
    "64 busy, a proxy": BUSY | {"front": "proxy"},
    "64 busy, a round trip of 80 ms": BUSY | {"front": "relay"},
    "64 busy, three frames in a TLS record": BUSY | {"writes": "three frames"},
    "64 busy, a frame in two records": BUSY | {"writes": "half a frame"},
    "64 busy, cancelled and failed streams": BUSY | {"endings": ("clean", "hang", "hang", "cut", "reset")},
    "64 callers, both cores busy": BUSY | {"strain": "cores busy"},
    "No counter, 16 callers, calm": BUSY | {"callers": 16, "strain": "calm"},
    "No counter, 16 callers, loop blocked": BUSY | {"callers": 16, "strain": "loop blocked"},
    "No counter, 16 busy": BUSY | {"callers": 16},
}


def promises():
    """For each row and client that the page has a cell for, its three shares."""
    page = (Path(__file__).parents[2] / "docs" / "reliability.md").read_text(encoding="utf-8")
    for row in ROWS:
        cells = re.search(rf"^\| {re.escape(row)} \|(.*)\|$", page, re.MULTILINE)[1].split("|")
        for client, cell in zip(CLIENTS, cells, strict=True):
            if cell.strip():
                yield pytest.param(row, client, [float(share) for share in cell.split(",")], id=f"{row}, {client}")


@pytest.fixture(scope="module")
def measured(request):
    yield (cells := {})
    rows = (" | ".join([row, *(cells.get((row, client), "") for client in CLIENTS)]) for row in ROWS)
    with request.config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        print("\n\nAs measured:", *(f"| {row} |" for row in rows), sep="\n")


@pytest.mark.parametrize(("row", "client", "least"), list(promises()))
def test_a_crowd(seen, say, measured, monkeypatch, row, client, least):
    monkeypatch.setattr(kernel, "AVAILABLE", not row.startswith("No counter"))
    load = Load(**ROWS[row])
    if load.strain == "busy":
        load.strain = "loop saturated" if client in ASYNC else "thread spinning"
    say(found := audit(seen, client, load))
    measured[row, client] = ", ".join(str(int(share)) for share in found.shares)
    found.require(*least)
