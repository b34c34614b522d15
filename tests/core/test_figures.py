"""The formulas, on timelines made by hand."""

import dataclasses
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpace._core import catalog, figures
from tokenpace._core.arrival import Bounds
from tokenpace._core.reply import Reply, Request
from tokenpace._core.timeline import Attempt, Timeline

RATES = {"generation_speed", "decode_speed", "time_per_output_token"}


def at(seconds):
    return seconds if seconds is None or isinstance(seconds, Bounds) else Bounds(seconds, seconds)


def describe(first=4.0, end=12.0, answer=None, *, choices=1, error=None, attempt=(), **reply):
    last = Attempt(0.0, Reply(**{"finished": True, "output_tokens": 1000, **reply}))
    last.streamed, last.first_token, last.first_answer, last.end = True, at(first), at(answer or first), at(end)
    last.first_token_read = first and at(first).latest
    last = dataclasses.replace(last, **dict(attempt))
    timeline = Timeline(-0.5, 13.0, [last])
    last.conclude(timeline.ended, error=error)
    found = figures.describe(Request("chat", "tiny", True, choices), timeline)
    return {name.removeprefix("tokenpace."): value for name, value in found.items()}


def test_a_plain_stream():
    call = describe()
    assert (call["time_to_first_token"], call["generation_time"], call["provider_duration"]) == (4, 8, 12)
    assert (call["generation_speed"], call["decode_speed"], call["throughput"]) == (125, 999 / 8, 1000 / 12)
    assert call["time_per_output_token"] == pytest.approx(8 / 999)
    assert (call["overhead"], call["perceived_time_to_first_token"], call["consumer_lag"]) == (0.5, 4.5, 1)


@pytest.mark.parametrize(("tokens", "speed"), [(15_999, None), (16_000, 3265), (77_000, 15_714)])
def test_prefill_speed_needs_a_long_prompt(tokens, speed):
    assert describe(first=4.9, input_tokens=tokens).get("prefill_speed") == (speed and pytest.approx(speed, abs=1))


@pytest.mark.parametrize(
    ("reply", "reasoning", "decode_speed"),
    [
        ({"reasoning_tokens": 599, "reasoning_streamed": True}, "streamed", 999 / 8),
        ({"reasoning_tokens": 599}, "hidden", 400 / 2),
        ({"reasoning_tokens": 599, "reasoning_hidden": True, "first_answer_tokens": 101}, "hidden", 300 / 2),
        ({"reasoning_tokens": 999}, "hidden", None),
        ({"reasoning_hidden": True}, "hidden", None),
        ({"first_frame_tokens": 200}, "none", 800 / 8),
    ],
)
def test_decode_speed_counts_only_tokens_that_were_seen_to_arrive(reply, reasoning, decode_speed):
    call = describe(answer=10.0, **reply)
    assert (call["reasoning"], call.get("decode_speed"), call["generation_speed"]) == (reasoning, decode_speed, 125)


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("not_streamed", {"first": None, "attempt": {"streamed": False}, "unreadable": True}),
        ("unreadable", {"unreadable": True, "first": None}),
        ("no_output", {"first": None, "attempt": {"shared_connection": True}}),
        ("shared_connection", {"attempt": {"shared_connection": True}, "first": Bounds(1, 4, "slow_consumer")}),
        ("slow_consumer", {"first": Bounds(1, 4, "busy_process"), "end": Bounds(5, 12, "slow_consumer")}),
        ("busy_process", {"first": Bounds(1, 4), "end": 4.1}),
        ("busy_process", {"attempt": {"dispatch_doubt": 1.0}}),
        ("short_generation", {"end": 4.199, "attempt": {"buffered": True}}),
        ("buffered", {"attempt": {"buffered": True}, "output_tokens": None}),
        ("no_usage", {"output_tokens": None, "choices": 2}),
        ("multiple_choices", {"choices": 2}),
    ],
)
def test_the_first_reason_that_applies_is_given_in_place_of_the_rates(reason, call):
    call = describe(**call)
    assert call["withheld"] == reason and not RATES & call.keys()


@pytest.mark.parametrize(
    ("earliest", "latest", "kept"), [(0.16, 0.2, True), (0.14, 0.2, False), (3.85, 4.0, True), (3.7, 4.0, False)]
)
def test_doubt_must_be_over_both_five_percent_and_fifty_milliseconds(earliest, latest, kept):
    call = describe(first=Bounds(earliest, latest))
    assert ("time_to_first_token" in call) == kept and "perceived_time_to_first_token" in call


def test_an_error_wins_over_a_finish_reason_and_keeps_the_first_token():
    call = describe(error="ReadError")
    assert (call["outcome"], call["error.type"], call["time_to_first_token"]) == ("error", "ReadError", 4)
    assert not {"generation_time", "provider_duration", "withheld", "unanswered_wait"} & call.keys()


def test_a_stream_left_before_its_first_token_has_an_unanswered_wait():
    call = describe(first=None, end=None, finished=False)
    assert (call["outcome"], call["unanswered_wait"]) == ("cancelled", 13.5)


@pytest.mark.parametrize(
    ("tokens", "cached", "size", "cache"),
    [
        (None, None, "unknown", "unknown"),
        (0, 0, "<1k", "miss"),
        (999, None, "<1k", "unknown"),
        (1000, 499, "1k-4k", "miss"),
        (4000, 2000, "4k-16k", "hit"),
        (16_000, 0, "16k-64k", "miss"),
        (64_000, 64_000, "64k+", "hit"),
    ],
)
def test_prompt_size_and_cache(tokens, cached, size, cache):
    call = describe(input_tokens=tokens, cached_tokens=cached)
    assert (call["prompt_size"], call["cache"]) == (size, cache)


counts = st.none() | st.integers(0, 10**7)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-9, 13), min_size=3, max_size=3), counts, counts, counts)
def test_every_figure_is_finite_and_not_negative(times, input_tokens, output_tokens, reasoning_tokens):
    first, answer, end = sorted(times)
    usage = {"input_tokens": input_tokens, "output_tokens": output_tokens, "reasoning_tokens": reasoning_tokens}
    call = describe(first, end, answer, **usage)
    assert all(math.isfinite(call[key]) and call[key] >= 0 for key in catalog.FIGURES.keys() & call.keys())
    assert ("generation_speed" in call) != ("withheld" in call)
