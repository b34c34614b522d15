"""A session's figures from its calls, each replayed through a `Call`."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenpace._core.bounds import Bounds, exactly
from tokenpace._core.call import Call
from tokenpace._core.reply import Content, Frame, Reply, Request
from tokenpace._core.session_wait import is_output
from tokenpace._core.sessions import SessionTally

TEXT, TOOL_CALL, REASONING, AUDIO = Content.TEXT, Content.TOOL_CALL, Content.REASONING, Content.AUDIO


def call(start, end, *, retrying=0, frames=None, operation="chat", outcome="ok", doubt=0, noticed=None, **reply):
    """A call's events, each as its time and what it does to a tally.

    `frames` maps a time to what came then. Without them the call does not stream. `noticed` is when it is recorded.
    """
    replayed = Call(Request(operation, "tiny", stream=frames is not None), start - retrying)

    def begin(tally):
        tally.open(replayed)
        if retrying:
            replayed.dispatched(start - retrying)
            replayed.attempt_ended(exactly(start - retrying / 2), error="429")
        replayed.dispatched(start)
        replayed.responded(Reply(streamed=frames is not None, finished=outcome == "ok", **reply))

    def read(at, content, tally):
        replayed.arrived(Frame(content, 1, 0), exactly(at))
        replayed.read(content, at)

    def finish(tally):
        replayed.arrived(Frame(Content.NONE, 0, 0), Bounds(end - doubt, end))
        replayed.attempt_ended(exactly(end), exhausted=outcome == "ok", error="500" if outcome == "error" else None)
        record = replayed.ended(end)
        lost_race = tally.lost_race(replayed, record)
        tally.close(replayed, record, lost_race=lost_race)
        return lost_race

    reads = [(at, functools.partial(read, at, content)) for at, content in (frames or {}).items()]
    return [(start - retrying, begin), *reads, (noticed or end, finish)]


def describe(*calls, outputs=None, ended=100.0, block="ok", cutoff=float("inf"), answered=None, borrowed=False):
    """`outputs` are the times of output, where it can be seen. `borrowed`: they are those of an outer session."""
    tally = SessionTally(0.0)
    tally.cutoff = cutoff
    events = [event for each in calls for event in each]
    events += [(at, lambda tally, at=at: tally.awaits_output and tally.output(at)) for at in outputs or ()]
    races = sum(bool(happen(tally)) for _, happen in sorted(events, key=lambda event: event[0]))
    found = tally.describe(ended, block, answered, sees_output=outputs is not None and not borrowed)
    return {name.rpartition(".")[2]: value for name, value in found.items()} | ({"lost_races": races} if races else {})


def wait(*calls, **session):
    """When the session answered, or else why it did not."""
    found = describe(*calls, **session)
    assert found["text_wait"] == found.get("time_to_first_text", found["duration"])
    assert ("time_to_first_text" in found) == (found["text_outcome"] == "token")
    return found.get("time_to_first_text", found["text_outcome"])


def stream(start, first_text, end, **rest):
    return call(start, end, frames={first_text: TEXT}, **rest)


def unanswered(start, end, outcome):
    return call(start, end, frames={}, outcome=outcome)


def test_a_reply_that_could_not_be_decoded_leaves_the_wait_unknown():
    rewrite, answer = stream(1, 2, 3), call(4, 9, frames={}, unreadable=True)
    assert "text_wait" not in describe(rewrite, answer, outputs=[3.5, 5, 6])
    assert wait(call(4, 9, frames={}, unreadable=True), answered=5) == 5


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(10, 50), st.integers(0, 50), st.integers(0, 10)), min_size=1))
def test_model_time_is_the_union_of_the_calls_other_time_the_rest_and_retries_a_part_of_that(spans):
    session = describe(*(call(start, start + length, retrying=retrying) for start, length, retrying in spans))
    busy = {second for start, length, _ in spans for second in range(start, start + length)}
    retrying = {second for start, _, retrying in spans for second in range(start - retrying, start)}
    assert (session["model_time"], session["other_time"], session["calls"]) == (len(busy), 100 - len(busy), len(spans))
    assert session["retry_time"] == len(retrying - busy)


def test_a_session_with_no_calls_has_no_split_and_no_wait():
    assert describe() == {"duration": 100, "calls": 0}


def test_throughput_leaves_out_calls_without_counts():
    assert describe(call(0, 1, output_tokens=60), call(0, 3, output_tokens=60), call(5, 50))["throughput"] == 30


def test_the_mean_first_token_time_leaves_out_calls_without_one():
    session = describe(call(0, 5, frames={1: TEXT}), call(0, 5, frames={2: TEXT}), call(0, 5))
    assert session["mean_time_to_first_token"] == pytest.approx(1.5)


def test_the_split_is_withheld_when_a_calls_end_is_unknown():
    assert not {"model_time", "other_time"} & describe(call(0, 60, doubt=50)).keys()


def test_retry_time_is_withheld_only_where_an_unknown_end_may_hide_it():
    assert describe(call(5, 60, doubt=50, retrying=5))["retry_time"] == 5
    assert "retry_time" not in describe(call(0, 60, doubt=50), call(70, 80, retrying=40))


def test_thousands_of_overlapping_calls_are_counted_once():
    assert describe(*(call(start, start + 2) for start in range(2500)), ended=3000)["model_time"] == 2501


@pytest.mark.parametrize("outcome", ["error", "cancelled"])
@pytest.mark.parametrize("frames", [None, {}], ids=["whole", "streamed"])
def test_a_call_that_ended_before_its_first_token_is_retry_time(outcome, frames):
    session = describe(call(2, 10, retrying=2, frames=frames, outcome=outcome), stream(10, 12, 15))
    assert (session["model_time"], session["retry_time"], session["other_time"]) == (5, 10, 95)


def test_a_call_that_failed_after_a_token_is_model_time():
    session = describe(stream(0, 1, 10, outcome="error"))
    assert (session["model_time"], session["retry_time"]) == (10, 0)


def test_the_apps_own_word_ends_the_wait_whatever_else_happened():
    assert wait(stream(0, 1, 5), outputs=[2], answered=7, block="error") == 7
    assert wait(answered=7) == 7
    assert wait(stream(0, 1, 5), answered=20, cutoff=10) == 1


def test_output_during_a_stream_is_the_answer():
    rewrite, status, title = stream(0, 1, 2), 3, stream(20, 21, 22)
    assert wait(rewrite, stream(10, 12, 20), title, outputs=[0, status, 11, 13, 14, 23]) == 13


def test_a_user_who_saw_text_was_answered_though_the_stream_then_failed():
    assert wait(stream(0, 1, 5, outcome="error"), outputs=[2, 6], block="error") == 2


def test_output_during_reasoning_or_a_tool_call_is_no_answer():
    thinking = call(0, 9, frames={1: REASONING, 3: TOOL_CALL, 6: TEXT})
    assert wait(thinking, outputs=[2, 4, 7]) == 7


@pytest.mark.parametrize("frames", [None, {11: TEXT}], ids=["whole", "held back"])
def test_else_the_answer_is_the_first_output_after_the_last_text_that_any_followed(frames):
    rewrite, title = stream(0, 1, 2), call(30, 31)
    assert wait(rewrite, call(10, 15, frames=frames), title, outputs=[3, 20, 21]) == 20


@pytest.mark.parametrize("outcome", ["error", "cancelled"])
def test_a_status_event_or_an_apology_is_no_answer(outcome):
    assert wait(stream(0, 1, 2), outputs=[3], block=outcome) == outcome
    assert wait(stream(0, 1, 2), unanswered(4, 8, outcome), outputs=[3, 9]) == outcome
    assert wait(stream(0, 1, 2), unanswered(4, 10, outcome), outputs=[3, 9]) == outcome
    assert wait(call(0, 2), call(4, 8, operation="embeddings", outcome=outcome), outputs=[9]) == outcome


def test_a_failure_before_the_answer_or_after_the_last_output_takes_nothing_from_it():
    assert wait(unanswered(0, 1, "error"), call(2, 5), unanswered(7, 8, "error"), outputs=[6]) == 6


def test_text_that_no_output_followed_is_no_answer():
    assert wait(stream(1, 2, 3), outputs=[0]) == "empty"


def test_a_stream_that_was_dropped_unclosed_streams_only_until_its_reply_has_finished():
    assert wait(stream(0, 1, 2, noticed=50), stream(10, 11, 15), outputs=[3, 12]) == 12
    assert wait(stream(0, 1, 2, noticed=50), outputs=[3]) == 3
    assert wait(stream(0, 1, 1, noticed=50, outcome="cancelled"), outputs=[2], block="cancelled") == 2


def test_an_inner_session_goes_by_the_outer_ones_output_only_if_its_answer_was_among_it():
    assert wait(stream(0, 1, 2), stream(4, 5, 8), outputs=[3, 6], borrowed=True) == 6
    assert wait(stream(0, 1, 2), outputs=[7], borrowed=True) == 7
    assert wait(call(0, 2), call(4, 8), outputs=[3], borrowed=True) == 8


@pytest.mark.parametrize("chunk", [None, "", b"", b"\n", ": ping\n\n", b":\r\n: twice\r\n\r\n", memoryview(b":\n\n")])
def test_a_keep_alive_is_no_output(chunk):
    assert not is_output(chunk)


@pytest.mark.parametrize("chunk", ["a", ":", ":-)", b": ping\n\ndata: a\n\n", b"data:\n\n", {}, 0])
def test_anything_else_is_output(chunk):
    assert is_output(chunk)


def test_with_no_output_in_sight_the_first_streamed_text_is_the_answer():
    steps = call(0, 1), call(2, 4, frames={3: TOOL_CALL}), call(5, 9, frames={6: REASONING, 8: TEXT})
    assert wait(*steps, stream(10, 11, 12), call(13, 14), block="error") == 8


@pytest.mark.parametrize("asking", [{"tool_calls": ("crm",)}, {"finish_reasons": ("tool_use",)}])
def test_or_else_the_last_whole_reply_that_asks_for_no_tools(asking):
    assert wait(call(0, 2), call(3, 4, outcome="error"), call(5, 9), call(10, 12, **asking)) == 9


@pytest.mark.parametrize("outcome", ["error", "cancelled"])
def test_a_classifiers_reply_is_no_answer_if_the_next_call_or_the_session_fails(outcome):
    assert wait(call(0, 2), unanswered(3, 4, outcome)) == wait(call(0, 2), block=outcome) == outcome


@pytest.mark.parametrize("dropped", [3.1, 5, 8.1], ids=["at its first token", "during its reply", "at its end"])
def test_a_call_that_is_dropped_when_another_answers_has_lost_a_race(dropped):
    assert describe(unanswered(0, dropped, "cancelled"), stream(2, 3, 8))["lost_races"] == 1


@pytest.mark.parametrize("dropped", [1.1, 4.1], ids=["to the first token", "to the end"])
def test_a_race_may_have_several_runners_with_tokens(dropped):
    runners = stream(0, 1, dropped, outcome="cancelled"), stream(0, 1.05, 4)
    assert describe(*runners, unanswered(0, dropped, "cancelled"))["lost_races"] == 1


def test_the_loser_of_a_race_does_not_make_its_session_unanswered():
    assert wait(call(0, 3.1, outcome="cancelled"), call(2, 3), outputs=[4]) == 4


def test_a_deadline_or_a_failure_is_no_lost_race():
    for loser, others in [
        (unanswered(2, 2.1, "cancelled"), [stream(0, 1.95, 2)]),  # The other had answered before it began.
        (unanswered(0, 5, "cancelled"), [stream(0, 1, 2)]),
        (unanswered(0, 5, "cancelled"), [stream(0, 1, 9), stream(0, 2, 9)]),  # A batch that is still streaming.
        (unanswered(0, 5, "cancelled"), [stream(0, 1, 2), stream(4, 4.9, 6)]),  # A batch.
        (unanswered(0, 5, "cancelled"), [call(4, 4.9, operation="embeddings")]),
        (unanswered(0, 5, "error"), [stream(0, 4.9, 9)]),
        (stream(0, 4.95, 5, outcome="cancelled"), [stream(0, 4.9, 9)]),
    ]:
        assert "lost_races" not in describe(loser, *others)


@pytest.mark.parametrize(
    ("last", "block", "outcome"),
    [
        ("ok", "ok", "empty"),
        ("error", "ok", "error"),
        ("cancelled", "ok", "cancelled"),
        ("ok", "error", "error"),
        ("ok", "cancelled", "cancelled"),
        ("cancelled", "error", "error"),
    ],
)
def test_a_wait_that_no_token_ended_is_the_duration_and_says_what_did(last, block, outcome):
    assert wait(unanswered(0, 1, "error"), unanswered(2, 3, last), block=block) == outcome


@pytest.mark.parametrize("operation", ["embeddings", "rerank", "transcription"])
def test_other_operations_are_model_time_and_nothing_else(operation):
    session = describe(
        call(0, 2, operation=operation, output_tokens=5), call(2, 3, operation=operation, frames={2: TEXT})
    )
    assert session == {"duration": 100, "calls": 2, "model_time": 3, "other_time": 97, "retry_time": 0}


def test_a_session_that_fails_in_its_search_is_unanswered():
    assert wait(call(0, 2, operation="embeddings", outcome="error"), block="error") == "error"


def test_a_listener_waits_for_the_sound_and_not_for_its_transcript():
    def spoken():
        return call(0, 9, frames={1: TEXT, 4: AUDIO}, audio_due=True)

    assert (wait(spoken()), wait(spoken(), outputs=[2, 5])) == (4, 5)
    assert wait(stream(0, 1, 3, audio_due=True, outcome="error")) == "error"


def test_speech_is_an_answer():
    assert wait(call(0, 5, operation="speech", frames={2: AUDIO})) == 2


def test_what_a_call_does_after_the_cutoff_is_left_out():
    session = describe(call(4, 60, frames={20: TEXT}, doubt=30), cutoff=10)
    assert (session["duration"], session["model_time"], session["other_time"]) == (10, 6, 4)
    assert (session["text_wait"], session["text_outcome"]) == (10, "cancelled")
