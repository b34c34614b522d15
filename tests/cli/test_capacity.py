import numpy as np
import pytest

from tokenpace._cli.analysis import capacity


def calls(starts, seconds=2.0, tokens=100.0, ok=True):
    start = np.array(starts, float)
    return capacity.Calls(start, start + 0.5, start + seconds, np.resize(ok, len(start)), np.full(len(start), tokens))


def users(number, trials):
    return [user * 2 / number + trial * 2 for user in range(number) for trial in range(trials)]


def test_the_ramp_up_and_the_drain_do_not_count():
    assert capacity.system_speed(calls(users(8, 3)), 8) == pytest.approx((4, 400))


def test_the_pause_between_two_runs_does_not_count():
    starts = users(8, 3) + [3600 + start for start in users(8, 3)]
    assert capacity.system_speed(calls(starts), 8) == pytest.approx((4, 400))


def test_a_lone_user_is_not_charged_for_the_turns_of_other_targets():
    assert capacity.system_speed(calls([0, 2.1, 6, 12]), 1) == pytest.approx((0.5, 50))


def test_arrivals_at_a_rate_give_that_rate():
    assert capacity.system_speed(calls(np.arange(0, 30, 0.1)), None) == pytest.approx((10, 1000), rel=0.01)


def test_failed_calls_are_no_work():
    speed = capacity.system_speed(calls(np.arange(0, 30, 0.1), ok=[True, False]), None)
    assert speed == pytest.approx((5, 500), rel=0.01)


def test_without_counts_there_is_no_token_rate():
    assert capacity.system_speed(calls(users(2, 3), tokens=np.nan), 2) == (pytest.approx(1), None)


@pytest.mark.parametrize(("starts", "number"), [([], 1), (users(8, 1), 8), (users(3, 1), 8), ([0, 1], None)])
def test_a_load_that_was_never_steady_has_no_speed(starts, number):
    assert capacity.system_speed(calls(starts), number) is None
