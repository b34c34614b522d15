"""The network's share of connecting, against a model of handshakes in which the truth is known."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpace._core import transit
from tokenpace._core.transit import Traffic

KERNEL_TICK = 0.004


def readings(turns, every, offset=0.0):
    """`turns` are the times that the network and the app take in turn, from the call of `connect` on."""
    events = list(itertools.accumulate(turns))
    receipts, sends, found = events[::2], events[1::2], []
    for at in [*(offset + every * step for step in range(int((events[-1] - offset) / every) + 1)), events[-1]]:
        got, sent = [each for each in receipts if each <= at], [each for each in sends if each <= at]
        stamps = [(each[-1] if each else 0.0) // KERNEL_TICK * KERNEL_TICK for each in (got, sent or got[:1])]
        found.append(
            Traffic(at, bool(got), 100 * len(got[1:]), stamps[0], len(sent), 0, stamps[1], round_trip=turns[0])
        )
    return found


turn = st.sampled_from([0.0005, 0.001, 0.01, 0.03, 0.08, 0.6])


@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    rounds=st.lists(st.tuples(turn, turn), min_size=1, max_size=4),
    every=st.sampled_from([0.02, 0.025, 0.3]),
    offset=st.floats(0, 0.001),
)
def test_the_networks_time_lies_within_the_bounds(rounds, every, offset):
    turns = [each for pair in rounds for each in pair]
    share, coarse = (
        transit.handshakes(0.0, readings(turns, every, offset), end_with_send=False),
        KERNEL_TICK * len(rounds),
    )
    assert share.network - coarse <= sum(turns[::2]) <= share.network + share.unknown + coarse


def test_a_slow_proxy_is_the_networks_time_and_a_stall_is_not():
    share = transit.handshakes(0.0, readings([0.03, 0.2, 0.6, 0.1, 0.05, 0.3], 0.02), end_with_send=False)
    assert share == (pytest.approx(0.68, abs=0.01), 0)


def test_nobody_waits_for_session_tickets():
    share = transit.handshakes(0.0, readings([0.05, 0.1, 0.05, 0.1, 0.05], 0.02), end_with_send=True)
    assert share == (pytest.approx(0.1, abs=0.01), 0)


def test_a_stall_just_before_the_connect_is_not_the_networks():
    opened = Traffic(0.3, True, last_received=0.25, round_trip=0.05)
    assert transit.handshakes(0.0, [opened], end_with_send=False) == pytest.approx((0.05, 0.2))


def test_a_segment_that_is_sent_again_was_the_networks_loss():
    first = Traffic(0.1, True, 0, 0.05, 1, 0, 0.06, round_trip=0.05)
    again = first._replace(at=0.3, segments_sent=2, segments_resent=1, last_sent=0.29)
    assert transit.handshakes(0.0, [first, again], end_with_send=False).network == pytest.approx(0.28)


@pytest.mark.parametrize(
    ("after", "left", "uploading"),
    [
        pytest.param({"written": 900, "last_sent": 1.3, "in_flight": 0.2}, 1.3, 0, id="one flight, after a stall"),
        pytest.param({"written": 10**6, "last_sent": 1.5, "in_flight": 0.58}, 1.5, 0.5, id="long"),
        pytest.param({"written": 10**6, "last_sent": 1.9, "in_flight": 0.58}, 1.9, 0.5, id="long, with a stall"),
        pytest.param({"written": 10**6, "unsent": 9, "last_sent": 1.5, "in_flight": 1.0}, 2.0, 1.0, id="under way"),
    ],
)
def test_an_upload_is_the_time_with_data_in_flight(after, left, uploading):
    assert transit.upload(Traffic(1.0), Traffic(2.0, round_trip=0.08, **after)) == pytest.approx((left, uploading))
