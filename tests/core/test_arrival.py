"""Arrival bounds, against a model of a connection in which the truth is known."""

import bisect

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpace._core.arrival import Arrivals, Sample

FRAME, BEAT, TICK = 200, 0.0193, 0.0001


class Reading:
    """An app reads one frame at a time, away for `pause(index)` first. `stalls` are (start, end) of its process."""

    def __init__(self, times, pause=lambda index: 0, stalls=(), kernel=True, capacity=10**6):
        self.arrivals, self.bounds = Arrivals(0.0), []
        now = 0.0
        for index, arrived in enumerate(times):
            began = now + pause(index)
            now = max(began, arrived) + TICK
            for start, end in sorted(stalls):
                now = end if start <= now < end else now
            proven = (now - TICK) // BEAT * BEAT
            while any(start <= proven + TICK and proven < end + TICK for start, end in stalls):
                proven -= BEAT
            self.arrivals.read(began, now, proven, FRAME, True)
            if kernel:
                come = bisect.bisect(times, now)
                unread = (come - index - 1) * FRAME
                self.arrivals.sample(Sample(now, times[come - 1], come * FRAME, unread, capacity, unread))
            self.bounds.append(self.arrivals.bounds() if index else self.arrivals.first_token(FRAME))
        self.end = self.arrivals.end_bounds()


def evenly(first=0.5, gap=0.01, count=100):
    return [first + gap * index for index in range(count)]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    gaps=st.lists(st.floats(0, 0.3), min_size=1, max_size=30),
    pauses=st.lists(st.sampled_from([0, 0, 0.001, 0.03, 0.5]), min_size=30, max_size=30),
    stalls=st.lists(st.tuples(st.floats(0, 4), st.floats(0, 0.5)), max_size=3),
    kernel=st.booleans(),
)
def test_the_true_time_lies_within_the_bounds(gaps, pauses, stalls, kernel):
    times = [0.01 + sum(gaps[: index + 1]) for index in range(len(gaps))]
    reading = Reading(times, pauses.__getitem__, [(start, start + length) for start, length in stalls], kernel)
    for arrived, bounds in zip([*times, times[-1]], [*reading.bounds, reading.end], strict=True):
        assert bounds.earliest - 0.011 <= arrived <= bounds.latest + 1e-9


@pytest.mark.parametrize("kernel", [True, False])
def test_a_quick_app_leaves_little_doubt(kernel):
    reading = Reading(evenly(), kernel=kernel)
    assert max(bounds.doubt for bounds in [*reading.bounds, reading.end]) < 0.05


def test_the_kernel_dates_the_last_frame_of_a_slow_app():
    assert Reading(evenly(), lambda index: 0.03).end[:2] == (1.49, 1.49)


def test_without_the_kernel_a_slow_app_is_blamed():
    end = Reading(evenly(), lambda index: 0.03, kernel=False).end
    assert end.doubt > 2 and end.cause == "slow_consumer"


def test_a_stall_is_blamed_on_the_process():
    first = Reading(evenly(), stalls=[(0.4, 0.8)]).bounds[0]
    assert first.doubt > 0.3 and first.cause == "busy_process"


def test_a_buffer_that_may_have_filled_voids_the_kernels_stamp():
    assert Reading(evenly(), lambda index: 0.6 * (index == 5), capacity=20_000).end.doubt > 0.5


def test_a_late_terminator_does_not_move_the_end():
    arrivals = Arrivals(0.0)
    arrivals.sample(Sample(1.1, 1.0, 5000, 4000, 10**6, 4000))
    arrivals.read(3.0, 3.0, 0.0, FRAME, True)
    arrivals.sample(Sample(3.0, 2.0, 5005, 0, 10**6, 0))
    assert arrivals.end_bounds().latest == 1.0


def test_a_frame_that_waited_in_the_clients_buffer_is_dated_by_the_earlier_sample():
    arrivals = Arrivals(0.0)
    arrivals.read(0.0, 0.5, 0.49, FRAME, True)
    arrivals.sample(Sample(0.5, 0.5, 2 * FRAME, 0, 10**6, 0))
    arrivals.read(0.9, 0.9, 0.89, FRAME, True)
    arrivals.sample(Sample(0.9, 0.9, 40 * FRAME, 38 * FRAME, 10**6, 38 * FRAME))
    assert arrivals.bounds()[:2] == (0.49, 0.5)


def test_the_longest_pause_is_the_providers():
    assert Reading(evenly(count=10) + evenly(1.39, count=10)).arrivals.longest_pause() == pytest.approx(0.8)


@pytest.mark.parametrize("habit", [{"stalls": [(0.7, 1.2)]}, {"pause": lambda index: 0.5 * (index == 20)}], ids=str)
def test_no_pause_is_given_where_one_could_have_gone_unseen(habit):
    assert Reading(evenly(), **habit).arrivals.longest_pause() is None


@pytest.mark.parametrize("pause", [0, 0.003, 0.05], ids=["quick", "slowish", "slow"])
@pytest.mark.parametrize(("together", "buffered"), [(1, False), (12, False), (35, True), (85, True)])
def test_buffered_means_that_over_a_fifth_came_with_the_first_token(together, buffered, pause):
    times = [0.5] * together + evenly(0.53, 0.03, 100 - together)
    assert Reading(times, lambda index: pause).arrivals.buffered(times[-1]) == buffered


def test_what_was_read_after_the_last_sample_did_not_come_with_the_first_token():
    arrivals = Arrivals(0.0)
    for index, now in enumerate(evenly(count=40)):
        arrivals.read(now - 0.009, now, 0.0, FRAME, True)
        if index == 0:
            arrivals.first_token(FRAME)
        if index == 2:
            arrivals.sample(Sample(now, now, 3 * FRAME, 0, 10**6, 0))
    assert not arrivals.buffered(now)


def test_a_sample_from_just_before_the_last_read_dates_the_end():
    arrivals = Arrivals(0.0)
    arrivals.sample(Sample(1.0, 0.998, 5000, 0, 10**6, 0))
    arrivals.read(1.0, 1.002, 0.0, FRAME, True)
    assert arrivals.has_fresh_end() and arrivals.end_bounds()[:2] == (0.998, 1.002)
    arrivals.read(1.002, 1.5, 0.0, FRAME, True)
    assert not arrivals.has_fresh_end() and arrivals.end_bounds().doubt > 1


@pytest.mark.parametrize(("size", "put_off"), [(300, True), (2500, False)])
def test_the_next_sample_is_put_off_only_for_a_stream_too_thin_to_fill_the_buffer(size, put_off):
    arrivals = Arrivals(0.0)
    arrivals.read(0.0, 0.5, 0.499, size, True)
    assert (arrivals.needs_no_sample_until(size) > 0.5) == put_off
