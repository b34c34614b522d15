"""The formulas, on timelines that are replayed through a `Call`."""

import math
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpace._core import catalog, figures, tokens
from tokenpace._core.bounds import TOLERANCE, Bounds, exactly
from tokenpace._core.call import Call
from tokenpace._core.reply import Content, Frame, Reply, Request

RATES = {"generation_speed", "decode_speed", "time_per_output_token"}
CHAT = Request("chat", "tiny", True)


def at(seconds):
    return seconds if isinstance(seconds, Bounds) else exactly(seconds)


def short(record):
    return {name.removeprefix("tokenpace."): value for name, value in record.attributes.items()}


def replay(frames, *, request=CHAT, dispatch=0.0, error=None, exhausted=False, **reply):
    """`frames` are (arrival, content, size). The call starts at -0.5 and ends at 13."""
    call = Call(request, -0.5)
    call.dispatched(0.0)
    call.sent(at(dispatch))
    call.responded(Reply(**{"streamed": True, "finished": True, "output_tokens": 1000, **reply}))
    for arrival, content, size in frames:
        call.read(content, at(arrival).latest)
        call.arrived(Frame(content, size, 0), at(arrival))
    call.attempt_ended(exactly(13.0), error=error, exhausted=exhausted)
    return call.ended(13.0)


def describe(first=4.0, end=12.0, answer=None, *, sizes=(1, 999), **rest):
    frames = [(first, Content.REASONING if answer else Content.TEXT, sizes[0])] if first else []
    frames += [(answer, Content.TEXT, 1)] if answer else []
    frames += [(end, Content.TEXT if first else Content.NONE, sizes[1])] if end else []
    return short(replay(frames, **rest))


def test_a_plain_stream():
    call = describe()
    assert (call["time_to_first_token"], call["generation_time"], call["provider_duration"]) == (4, 8, 12)
    assert (call["generation_speed"], call["decode_speed"], call["throughput"]) == (125, 999 / 8, 1000 / 12)
    assert call["time_per_output_token"] == pytest.approx(8 / 999)
    assert (call["overhead"], call["perceived_time_to_first_token"], call["consumer_lag"]) == (0.5, 4.5, 1)
    assert (call["duration"], call["stream_wait"], call["wait_outcome"]) == (13.5, 4.5, "token")


def test_a_stream_that_could_not_be_read_has_a_wait_only_if_it_failed():
    assert not {"stream_wait", "wait_outcome"} & describe(first=None, unreadable=True).keys()
    assert describe(first=None, unreadable=True, error="ReadTimeout")["wait_outcome"] == "error"


def test_generation_ends_at_the_last_token_and_the_provider_at_the_last_frame():
    record = replay([(1, Content.TEXT, 1), (2, Content.TEXT, 99), (4, Content.NONE, 0)], output_tokens=100)
    call = short(record)
    assert (call["generation_speed"], call["longest_pause"], call["provider_duration"]) == (100, 1, 4)
    assert {event.name: event.at for event in record.events} == {
        "tokenpace.dispatch": 0,
        "tokenpace.first_token": 1,
        "tokenpace.first_answer_token": 1,
        "tokenpace.last_token": 2,
        "tokenpace.end": 4,
    }


@pytest.mark.parametrize(("tokens", "speed"), [(15_999, None), (16_000, 3265), (77_000, 15_714)])
def test_prefill_speed_needs_a_long_prompt(tokens, speed):
    assert describe(first=4.9, input_tokens=tokens).get("prefill_speed") == (speed and pytest.approx(speed, abs=1))


@pytest.mark.parametrize(
    ("reply", "reasoning", "decode_speed"),
    [
        ({"reasoning_tokens": 599, "reasoning_streamed": True}, "streamed", 999 / 8),
        ({"reasoning_tokens": 599}, "hidden", 400 / 2),
        ({"reasoning_tokens": 599, "reasoning_concealed": True, "first_answer_tokens": 101}, "hidden", 300 / 2),
        ({"reasoning_tokens": 599, "reasoning_resumed": True}, "hidden", None),
        ({"reasoning_tokens": 999}, "hidden", None),
        ({"reasoning_concealed": True}, "hidden", None),
        ({"first_frame_tokens": 50}, "none", 950 / 8),
        ({"sizes": (40, 959)}, "none", 960 / 8),
    ],
)
def test_decode_speed_counts_only_tokens_that_were_seen_to_arrive(reply, reasoning, decode_speed):
    call = describe(answer=10.0, **reply)
    assert (call["reasoning"], call.get("decode_speed"), call["generation_speed"]) == (reasoning, decode_speed, 125)


@pytest.mark.parametrize(
    ("reply", "headline"),
    [
        ({"first_frame_tokens": 51}, 1000 / 8),
        ({"first_frame_tokens": 52}, 949 / 8),
        ({"sizes": (150, 850)}, 851 / 8),
        ({"reasoning_tokens": 400, "first_answer_tokens": 101}, 900 / 8),
    ],
)
def test_the_headline_leaves_out_a_first_flight_of_over_five_percent(reply, headline):
    assert describe(**reply)["generation_speed"] == pytest.approx(headline)


def test_rejected_predictions_are_billed_but_have_no_speed():
    call = describe(rejected_tokens=600)
    assert (call["usage.output_tokens"], call["generation_speed"], call["decode_speed"]) == (1000, 50, 399 / 8)


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("not_streamed", {"first": None, "streamed": False, "unreadable": True}),
        ("unreadable", {"unreadable": True, "first": None}),
        ("no_output", {"first": None, "server_tools": True}),
        ("server_tools", {"server_tools": True, "continued": True}),
        ("continued", {"continued": True, "first": Bounds(1, 4)}),
        ("shared_connection", {"first": Bounds(1, 4, "shared_connection")}),
        ("slow_consumer", {"first": Bounds(1, 4, "busy_process"), "end": Bounds(5, 12, "slow_consumer")}),
        ("busy_process", {"first": Bounds(1, 4), "end": 4.1}),
        ("short_generation", {"end": 4.199, "sizes": (500, 500)}),
        ("short_generation", {"end": 4.199, "compressed": True}),
        ("compressed", {"end": 4.001, "compressed": True}),
        ("compressed", {"sizes": (210, 790), "compressed": True}),
        ("buffered", {"sizes": (210, 790), "output_tokens": None}),
        ("no_usage", {"output_tokens": None, "usage_not_asked": True}),
        ("no_usage", {"output_tokens": None, "request": CHAT._replace(choices=2)}),
        ("multiple_choices", {"request": CHAT._replace(choices=2)}),
    ],
)
def test_the_first_reason_that_applies_is_given_in_place_of_the_rates(reason, call):
    call = describe(**call)
    assert call["withheld"] == reason and not RATES & call.keys()


def test_one_token_is_no_burst_however_short_the_reply():
    call = short(replay([(at, Content.TEXT, 4) for at in (1, 1.5, 2)], output_tokens=3))
    assert call["decode_speed"] == 2


@pytest.mark.parametrize(
    ("earliest", "latest", "kept"), [(0.16, 0.2, True), (0.14, 0.2, False), (3.85, 4.0, True), (3.7, 4.0, False)]
)
def test_doubt_must_be_over_both_five_percent_and_fifty_milliseconds(earliest, latest, kept):
    call = describe(first=Bounds(earliest, latest))
    assert ("time_to_first_token" in call) == kept and "perceived_time_to_first_token" in call


@pytest.mark.parametrize("doubt", [{"first": Bounds(1.8, 2.0)}, {"first": 2.0, "dispatch": Bounds(0, 0.2)}])
def test_each_figure_stands_on_its_own_doubt(doubt):
    call = describe(**doubt)
    assert "time_to_first_token" not in call and "withheld" not in call and call["generation_speed"] == 100


def test_a_dispatch_in_doubt_is_not_booked_as_the_apps_overhead():
    call = describe(dispatch=Bounds(0, 0.6))
    assert ("overhead" in call, call["retry_time"]) == (False, 0)


def test_server_tools_leave_prefill_to_the_first_count():
    counts = {"server_tools": True, "input_tokens": 90_000}
    known, unknown = describe(first_input_tokens=20_000, **counts), describe(**counts)
    assert (known["prefill_speed"], known["prompt_size"]) == (5000, "16k-64k")
    assert "prefill_speed" not in unknown and unknown["prompt_size"] == "unknown"


def test_speech_has_an_audio_speed_and_no_tokens_per_second():
    frames = [(1, Content.TEXT, 5), *((2 + step, Content.AUDIO, 100) for step in range(5))]
    call = short(replay(frames, audio_seconds=10))
    assert (call["time_to_first_token"], call["time_to_first_audio"], call["audio_speed"]) == (1, 2, 2)
    assert call["withheld"] == "audio" and not {"throughput", *RATES} & call.keys()


def test_embeddings_have_a_duration_and_no_figure_of_a_chat():
    call = describe(first=None, streamed=False, request=Request("embeddings", "tiny", False), input_tokens=7)
    assert (call["operation.duration"], call["provider_duration"], call["usage.input_tokens"]) == (13.5, 12, 7)
    assert not {"withheld", "throughput", "stream_wait", "prompt_size"} & call.keys()


def test_an_error_wins_over_a_finish_reason_and_keeps_the_first_token():
    call = describe(error="ReadError")
    assert (call["outcome"], call["error.type"], call["time_to_first_token"]) == ("error", "ReadError", 4)
    assert not {"generation_time", "provider_duration", "withheld"} & call.keys()


@pytest.mark.parametrize(
    ("ending", "outcome", "error"),
    [
        ({"finished": False}, "cancelled", None),
        ({"finished": False, "exhausted": True}, "error", "incomplete_stream"),
        ({"cancelled": True}, "cancelled", None),
    ],
)
def test_a_stream_that_ends_before_its_first_token_waited_to_its_end(ending, outcome, error):
    call = describe(first=None, end=None, **ending)
    assert (call["outcome"], call.get("error.type")) == (outcome, error)
    assert (call["stream_wait"], call["wait_outcome"]) == (13.5, outcome)


@pytest.mark.parametrize(("first", "wait", "outcome"), [(None, 13.5, "interrupted"), (4, 4.5, "token")])
def test_a_user_who_breaks_in_ends_the_wait_unless_a_token_has(first, wait, outcome):
    call = describe(first, None, cancelled=True, interrupted=True)
    assert (call["outcome"], call["stream_wait"], call["wait_outcome"]) == ("cancelled", wait, outcome)
    assert call["gen_ai.response.finish_reasons"] == ("interrupted",)


@pytest.mark.parametrize(
    ("audio", "ending", "wait", "outcome"),
    [
        (4, {}, 4.5, "token"),
        (4, {"error": "500"}, 4.5, "token"),
        (None, {"error": "500"}, 13.5, "error"),
        (None, {"finished": False}, 13.5, "cancelled"),
        (None, {}, 1.5, "token"),
    ],
)
def test_a_listener_waits_for_audio_and_not_for_its_transcript(audio, ending, wait, outcome):
    frames = [(1, Content.TEXT, 5), *([(audio, Content.AUDIO, 100)] if audio else [])]
    call = short(replay(frames, audio_due=True, **ending))
    assert (call["stream_wait"], call["wait_outcome"], call["perceived_time_to_first_token"]) == (wait, outcome, 1.5)


@pytest.mark.parametrize(
    ("arrival", "wait", "outcome"), [(0.3, 0.3, "token"), (Bounds(0.3, 4), 0.3, "interrupted"), (None, 2, "cancelled")]
)
def test_a_reply_that_the_app_left_lying_was_waited_for_only_until_it_came(arrival, wait, outcome):
    call = Call(CHAT, 0.0)
    call.dispatched(0.0)
    call.moved_on()
    if arrival:
        call.arrived(Frame(Content.TEXT, 1, 0), at(arrival))
        call.read(Content.TEXT, 4.0)
    call.attempt_ended(Bounds(2.0, 5.0))
    found = short(call.ended(5.0))
    assert (found["stream_wait"], found["wait_outcome"]) == (wait, outcome)


@pytest.mark.parametrize(
    ("closed", "finish", "pause"),
    [(exactly(9), None, 6), (exactly(3.5), None, 2), (Bounds(6, 9), None, 3), (exactly(9), 7, 4)],
    ids=["silent to the end", "an earlier pause", "unread from then on", "an error frame that was read late"],
)
@pytest.mark.parametrize("error", [None, "ReadTimeout"])
def test_the_last_silence_of_an_unfinished_stream_is_a_pause(closed, finish, pause, error):
    call = Call(CHAT, 0.0)
    call.dispatched(0.0)
    for arrival in (1, 3):
        call.arrived(Frame(Content.TEXT, 1, 0), exactly(arrival))
    if finish:
        call.arrived(Frame(Content.NONE, 0, 0, finishes=True), exactly(finish))
    call.attempt_ended(closed, error=error)
    assert short(call.ended(9.0))["longest_pause"] == pause


@pytest.mark.parametrize(("longest_gap", "pause"), [(0.03, 0.01), (0.5, None), (math.inf, None)])
def test_a_run_may_hide_a_pause_unless_its_gaps_are_known_to_be_short(longest_gap, pause):
    call = Call(CHAT, 0.0)
    call.dispatched(0.0)
    call.responded(Reply(streamed=True, finished=True, output_tokens=101))
    call.arrived(Frame(Content.TEXT, 5, 0), exactly(1))
    call.arrived(Frame.run(Content.TEXT, [5] * 100, range(100)), exactly(2), longest_gap)
    found = short(call.ended(2.0))
    assert (found.get("longest_pause"), found["decode_speed"]) == (pause, 100)


@pytest.mark.parametrize(
    ("arrivals", "ending", "gap"),
    [
        ([1, 1.5, 2], {}, 0),
        ([1, 2.5, 2.6], {}, 0.5),
        ([1, 2.5, 4.5], {}, 1.5),
        ([1, 1.1, 2.9], {}, 0),
        ([1, Bounds(1.1, 1.9)], {}, 0),
        ([1, Bounds(1.5, 2.5)], {}, None),
        ([1, 1.5], {"error": "ReadTimeout"}, 10),
        ([1, 2.5], {"audio_rate": None}, None),
    ],
)
def test_the_audio_gap_is_the_silence_that_a_listener_hears(arrivals, ending, gap):
    """Each piece plays for a second."""
    call = short(replay([(each, Content.AUDIO, 100) for each in arrivals], **{"audio_rate": 100, **ending}))
    assert call.get("audio_gap") == gap


@pytest.mark.parametrize("terminal", [True, False])
def test_counts_that_are_missing_because_the_app_left_first(terminal):
    call = describe(output_tokens=None, terminal=terminal)
    assert (call["withheld"], "left_early" in call) == ("no_usage", not terminal)


def test_earlier_attempts_are_retry_time_and_give_their_causes():
    call = Call(CHAT, 0.0)
    for dispatch, error in [(0.5, "429"), (1.0, "ReadTimeout")]:
        call.dispatched(dispatch)
        call.attempt_ended(exactly(dispatch + 0.25), error=error)
    call.dispatched(2.0)
    call.sent(exactly(2.5), new_connection=True, connect_time=0.125)
    call.arrived(Frame(Content.TEXT, 1, 0), exactly(3.0))
    record = call.ended(4.0)
    found = short(record)
    assert (found["overhead"], found["retry_time"], found["time_to_first_token"]) == (0.5, 2, 0.5)
    assert (found["attempts"], found["retry_causes"], found["connect_time"]) == (3, ("429", "ReadTimeout"), 0.125)
    assert [event.attributes for event in record.events[:3]] == [
        {"error.type": "429"},
        {"error.type": "ReadTimeout"},
        None,
    ]


def test_with_no_start_there_is_no_time_to_anything():
    call = Call(CHAT, 0.0)
    call.dispatched(0.0, start_known=False)
    call.responded(Reply(streamed=True, finished=True, output_tokens=100))
    for arrival, size in [(1, 1), (2, 99)]:
        call.read(Content.TEXT, arrival)
        call.arrived(Frame(Content.TEXT, size, 0), exactly(arrival))
    found = short(call.ended(2.0))
    assert found["generation_speed"] == 100 and not [name for name in found if "time_to" in name or "wait" in name]


def test_a_call_gives_one_record_and_ignores_events_that_do_not_fit():
    call = Call(CHAT, 0.0)
    call.arrived(Frame(Content.TEXT, 1, 0), exactly(0.1))
    call.dispatched(1.0), call.dispatched(2.0)
    call.attempt_ended(exactly(3.0), error="500"), call.attempt_ended(exactly(3.5), error="503")
    found = short(call.ended(4.0))
    assert (found["attempts"], found["overhead"], found["error.type"]) == (1, 1, "500")
    assert "time_to_first_token" not in found and call.ended(5.0) is None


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


def test_the_reference_has_every_figure_of_a_call_and_the_codes_limits():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "figures.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page.partition("## Formulas")[2].partition("\n## ")[0], re.MULTILINE)
    assert set(re.findall("`(.*?)`", " ".join(rows))) == {key for key in catalog.FIGURES if "session." not in key}
    for limit in (
        f"{figures.PREFILL_FROM:,} tokens",
        f"{figures.SHORTEST_GENERATION * 1000:.0f} ms of generation",
        f"within {tokens._TOGETHER * 1000:.0f} ms",
        f"over {tokens._BUFFERED:.0%} of the content",
        f"over {tokens._DRAINING} times",
        f"both {TOLERANCE:.0%} and {TOLERANCE * 1000:.0f} ms",
    ):
        assert limit in page
