"""A session's figures from its calls."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpace._core.arrival import Bounds
from tokenpace._core.sessions import SessionTally
from tokenpace._core.timeline import Attempt


def describe(*calls, ended=100.0):
    tally = SessionTally(0.0)
    for _ in calls:
        tally.open()
    for dispatch, end, figures in calls:
        attempt = Attempt(dispatch)
        attempt.outcome, attempt.end = "ok", end
        attributes = {f"tokenpace.{name}": value for name, value in figures.items()}
        tally.close(attempt, {"gen_ai.request.stream": False, **attributes})
    return {name.removeprefix("tokenpace.session."): value for name, value in tally.describe(ended).items()}


def call(start, end, **figures):
    return start, Bounds(end, end), {"provider_duration": end - start, **figures}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50))))
def test_model_time_is_the_union_of_the_calls_and_other_time_the_rest(spans):
    session = describe(*(call(start, start + length) for start, length in spans))
    busy = {second for start, length in spans for second in range(start, start + length)}
    assert (session["model_time"], session["other_time"], session["calls"]) == (len(busy), 100 - len(busy), len(spans))


def test_throughput_leaves_out_calls_without_counts():
    counted = {"usage.output_tokens": 60, "throughput": 1}
    assert describe(call(0, 1, **counted), call(0, 3, **counted), call(5, 50))["throughput"] == 30


def test_the_mean_first_token_time_leaves_out_calls_without_one():
    session = describe(call(0, 5, time_to_first_token=1), call(0, 5, time_to_first_token=2), call(0, 5))
    assert session["mean_time_to_first_token"] == pytest.approx(1.5)


def test_the_split_is_withheld_when_a_calls_end_is_unknown():
    assert not {"model_time", "other_time"} & describe((0, Bounds(10, 60), {})).keys()


def test_thousands_of_overlapping_calls_are_counted_once():
    assert describe(*(call(start, start + 2) for start in range(2500)), ended=3000)["model_time"] == 2501
