"""Many calls at once: one record each, under its own labels, with every figure right or withheld.

tests/soak has larger crowds and more kinds of strain.
"""

import sys

import pytest
from support.load import Load, audit

pytestmark = [
    pytest.mark.clocked,
    pytest.mark.skipif(sys.platform != "linux", reason="the server dates requests by Linux's stamp"),
]


@pytest.mark.parametrize(("client", "strain"), [("aiohttp", "loop blocked"), ("requests", "GIL held")])
def test_a_strained_process_gives_no_wrong_figure(seen, client, strain):
    assert audit(seen, client, Load(20, rounds=2, lasting=0.5, tokens=10), strain).wrong == []
