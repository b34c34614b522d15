"""Many calls at once from a busy process: most get their figures, and no figure is wrong.

The least share is low, as the machine may be busy with other tests. tests/soak has the real shares and larger crowds.
"""

import sys

import pytest
from support.load import Load, audit

pytestmark = [
    pytest.mark.clocked,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells when data arrived"),
]


@pytest.mark.parametrize(
    ("client", "strain", "circumstance"),
    [
        ("aiohttp", "loop blocked", {"writes": "half a frame"}),
        ("httpx-async", "loop saturated", {"writes": "three frames"}),
        ("requests", "thread spinning", {"security": "TLS 1.2", "writes": "half a frame"}),
    ],
)
def test_a_busy_process_gets_figures_and_none_is_wrong(seen, client, strain, circumstance):
    load = Load(12, strain, first=(0.2, 0.4), lasting=(0.6, 0.8), ramp=0.2, **circumstance)
    audit(seen, client, load).require(60, 0, 60)
