"""The WebSocket protocols, replayed through `Call` with no socket and no sleep."""

import base64
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support.sockets import (
    ASK,
    EXAMPLES,
    GEMINI,
    GEMINI_ASK,
    GEMINI_MICROPHONE,
    GEMINI_SETUP,
    HEARD,
    MESSAGES,
    MICROPHONE_OFF,
    REALTIME,
    RECEIVED,
    RESPONSES,
    SENT,
    STARTED,
    STOPPED,
    TOOL_CALL,
    TOOL_RESULT,
    VERTEX,
    came,
    content,
    create,
    event,
    gemini_audio,
    gemini_reply,
    got,
    realtime_reply,
    replay,
    responses_reply,
    sent,
    turn_complete,
)

from tokenpace._wire.sockets import routes
from tokenpace._wire.sockets.audio import parse_without_audio
from tokenpace._wire.sockets.framing import MessageEnds

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
TTFT = "time_to_first_token"


def column(calls, name):
    return [round(value, 3) if isinstance(value := call.get(name), float) else value for call in calls]


@pytest.mark.parametrize(
    "path", ["/chat", "/v1/live/sessions", "/v1/realtime/translations", "/ws/x.BidiGenerateMusic", "/responses/1"]
)
def test_other_sockets_have_no_protocol(path):
    assert routes.match(path, "") is None


@pytest.mark.parametrize("url", EXAMPLES)
def test_a_connection_with_no_response_is_no_call(url):
    chatter = [event("session.created"), event("transcription.delta", delta="a"), event("error"), "not JSON", "[]"]
    assert replay(url, sent(0, GEMINI_SETUP, *chatter), got(1, *chatter)) == []


# Responses


def test_a_response_has_the_usual_figures():
    (call,) = replay(RESPONSES, sent(1, ASK), got(1, event("codex.rate_limits")), came(responses_reply(1.4, 101)))
    assert (call["model"], call["trigger"], call["outcome"]) == ("m", "request", "ok")
    assert (call[TTFT], call["decode_speed"], call["usage.output_tokens"]) == (approx(0.4), approx(100), 101)


def test_the_wait_behind_an_earlier_request_is_overhead():
    replies = responses_reply(0.5, 51) + responses_reply(1.4, 51, id="resp_2")
    calls = replay(RESPONSES, sent(0, ASK), sent(0.1, ASK), came(replies))
    assert (column(calls, TTFT), column(calls, "overhead")) == ([0.5, 0.4], [0, 0.9])


def test_lanes_run_side_by_side():
    calls = replay(
        RESPONSES,
        sent(0, {**ASK, "stream_id": "a"}, {**ASK, "stream_id": "b"}, ASK),
        came(responses_reply(0.6, 101, stream_id="a")),
        came(responses_reply(0.4, 21, gap=0.02, stream_id="b")),
        came(responses_reply(0.5, 21, gap=0.04)),
    )
    assert (column(calls, TTFT), column(calls, "decode_speed")) == ([0.4, 0.5, 0.6], [50, 25, 100])


@pytest.mark.parametrize("warm_up", [{"generate": False}, {"prompt_cache_options": {"prewarm": True}}])
def test_a_warm_up_is_no_call_but_holds_its_lane(warm_up):
    replies = responses_reply(0.5, 0) + responses_reply(0.9, 5, id="resp_2")
    (call,) = replay(RESPONSES, sent(0, ASK | warm_up, ASK), came(replies))
    assert (call[TTFT], call["overhead"]) == (approx(0.4), 0.5)


def test_the_successor_of_a_steered_response_takes_no_other_requests_clock():
    *steered, (at, last) = responses_reply(0.5, 11)
    ending = {**last["response"], "status": "incomplete", "incomplete_details": {"reason": "steered"}}
    calls = replay(
        RESPONSES,
        sent(0, ASK, ASK) + sent(0.52, event("response.steer", previous_response_id="resp_1", input="Shorter")),
        came(steered) + got(0.55, event("response.steer.accepted", steer={"id": "s"})),
        got(at, event("response.incomplete", response=ending)),
        came(responses_reply(1, 101, id="resp_2") + responses_reply(2.4, 5, id="resp_3")),
    )
    assert column(calls, "gen_ai.response.finish_reasons") == [("steered",), ("completed",), ("completed",)]
    assert (column(calls, TTFT), calls[1]["decode_speed"]) == ([0.5, None, 0.4], approx(100))


@pytest.mark.parametrize("outcome", ["pending", "failed"])
def test_steering_that_brings_no_successor(outcome):
    calls = replay(
        RESPONSES,
        sent(0, ASK) + came(responses_reply(0.5, 11)) + got(0.55, event("response.steer.accepted", steer={"id": "s"})),
        got(0.7, event(f"response.steer.{outcome}", steer={"id": "s"})),
        sent(1, ASK) + came(responses_reply(1.4, 5, id="resp_2")),
    )
    assert column(calls, TTFT) == [0.5, 0.4]


@pytest.mark.parametrize("kind", ["error", "response.error"])
def test_an_error_ends_one_request_of_its_lane(kind):
    failed = event("response.failed", response={"id": "resp_1", "status": "failed"})
    calls = replay(
        RESPONSES,
        sent(0, ASK, ASK) + came(responses_reply(0.3, 3)[:-1]),
        got(0.5, event(kind, error={"code": "server_error", "message": "Sorry"}), failed),
        came(responses_reply(0.9, 5, id="resp_2")),
    )
    assert (column(calls, "error.type"), column(calls, TTFT)) == (["server_error", None], [0.3, 0.4])


def test_a_failed_upload_does_not_end_the_response_beside_it():
    error = event("error", error={"code": "invalid_audio", "details": {"buffer_id": "b"}})
    assert column(replay(RESPONSES, sent(0, ASK), came(responses_reply(0.3, 9)), got(0.32, error)), "outcome") == ["ok"]


# Realtime


def test_a_spoken_reply_has_audio_figures_and_no_token_speed():
    (call,) = replay(REALTIME, sent(0, create()), came(realtime_reply(0.3, 11)))
    assert (call[TTFT], call["time_to_first_audio"], call["audio_speed"]) == approx((0.3, 0.35, 2))
    assert (call["model"], call["withheld"]) == ("gpt-realtime", "audio")
    assert not {"decode_speed", "generation_speed", "throughput"} & call.keys()


@pytest.mark.parametrize(
    ("session", "speed"),
    [
        ({"audio": {"output": {"format": {"type": "audio/pcmu"}}}}, 12),
        ({"audio": {"output": {"format": {"type": "audio/pcm", "rate": 48_000}}}}, 1),
        ({"output_audio_format": "g711_alaw"}, 12),
        ({"output_audio_format": "pcm16_16000hz"}, 3),
        ({"output_audio_format": "not specified"}, 2),
        ({"output_audio_format": "opus"}, None),
    ],
)
def test_the_length_of_audio_follows_its_encoding(session, speed):
    calls = replay(REALTIME, got(0, event("session.updated", session=session)), came(realtime_reply(0.3, 11)))
    assert column(calls, "audio_speed") == [speed]


def test_the_beta_names_and_escaped_base64_give_the_same_figures():
    reply = came(realtime_reply(0.3, 11))
    older = [(at, way, json.dumps(each).replace(".output_audio", ".audio")) for at, way, each in reply]
    escaped = [(at, way, each.replace("/", r"\/").replace("+", r"\u002B")) for at, way, each in older]
    assert replay(REALTIME, reply) == replay(REALTIME, older) == replay(REALTIME, escaped)


@pytest.mark.parametrize(
    ("url", "model"), [("/openai/realtime?api-key=secret&deployment=mine", "mine"), ("/v1/realtime?call_id=1", "its")]
)
def test_the_model_is_the_querys_or_else_the_sessions(url, model):
    (call,) = replay(url, got(0, event("session.created", session={"model": "its"})), came(realtime_reply(1, 1)))
    assert (call["model"], call["gen_ai.response.model"]) == (model, "its")


MANUAL = event("session.updated", session={"audio": {"input": {"turn_detection": {"create_response": False}}}})


@pytest.mark.parametrize(
    ("before", "trigger", "wait"),
    [
        (got(1, STARTED) + got(4, STOPPED) + got(4.2, STARTED) + got(4.5, STOPPED), "speech", 0.5),
        (got(4.5, event("input_audio_buffer.timeout_triggered")), "speech", 0.5),
        (got(4, STOPPED) + sent(4.6, create()), "request", 0.4),
        (got(0, MANUAL) + got(4, STOPPED), None, None),
        ([], None, None),
        (sent(0, create()) + got(3, STARTED) + got(4.5, STOPPED), "speech", 0.5),
    ],
    ids=["speech", "silence", "request", "speech that starts nothing", "nothing", "ignored request"],
)
def test_what_starts_the_clock(before, trigger, wait):
    calls = replay(REALTIME, before, came(realtime_reply(5, 3)))
    assert (column(calls, "trigger"), column(calls, TTFT)) == ([trigger], [wait])


def test_a_request_cannot_have_caused_what_came_before_it_however_late_that_is_read():
    earlier, later = got(1, STOPPED) + came(realtime_reply(1.5, 3)), came(realtime_reply(3.4, 3, id="resp_2"))
    calls = replay(REALTIME, sent(3, create()), earlier, later, in_order=False)
    assert (column(calls, "trigger"), column(calls, TTFT)) == (["speech", "request"], [0.5, 0.4])


def test_responses_out_of_band_are_matched_by_their_metadata():
    first, second = ({"conversation": "none", "metadata": {"topic": topic}} for topic in "ab")
    calls = replay(
        REALTIME,
        sent(0, create(response=first)) + sent(0.1, create(response=second)) + got(0.15, STOPPED),
        came(realtime_reply(0.4, 9, id="spoken", conversation_id="c", metadata=None)),
        came(realtime_reply(0.5, 9, id="b", conversation_id=None, metadata=second["metadata"])),
        came(realtime_reply(0.6, 9, id="a", conversation_id=None, metadata=first["metadata"])),
    )
    assert column(calls, TTFT) == [0.25, 0.4, 0.6]


@pytest.mark.parametrize(
    ("status", "details", "outcome", "error"),
    [
        ("cancelled", {"reason": "turn_detected"}, "cancelled", None),
        ("incomplete", {"reason": "max_output_tokens"}, "ok", None),
        ("failed", {"error": {"type": "server_error", "code": "overloaded"}}, "error", "overloaded"),
    ],
)
def test_how_a_turn_ends(status, details, outcome, error):
    (call,) = replay(REALTIME, sent(0, create()), came(realtime_reply(0.3, 9, status=status, status_details=details)))
    assert (call["outcome"], call.get("error.type"), call["usage.output_tokens"]) == (outcome, error, 30)


@pytest.mark.parametrize(
    ("asked", "error"),
    [
        (create(event_id="mine"), {"code": "refused", "event_id": "mine"}),
        (create(), {"code": "conversation_already_has_active_response"}),
        (create(), {"code": "invalid_value", "param": "response.instructions"}),
        (create(), {"code": "rate_limit_exceeded"}),
    ],
)
def test_a_refused_request_is_an_error_and_starts_no_later_clock(asked, error):
    calls = replay(
        REALTIME, sent(0, asked), got(0.1, event("error", error=error)), sent(5, create()), came(realtime_reply(5.3, 3))
    )
    assert (column(calls, "error.type"), column(calls, TTFT)) == ([error["code"], None], [None, 0.3])


@pytest.mark.parametrize("refused_at", [1.15, 1.42], ids=["at once", "after the first audio"])
@pytest.mark.parametrize("event_id", [None, "mine"])
def test_a_request_that_crosses_the_answer_to_speech_fails_by_itself(event_id, refused_at):
    error = event("error", error={"code": "conversation_already_has_active_response", "event_id": event_id})
    refused, spoken = replay(
        REALTIME,
        got(1, STOPPED),
        sent(1.05, create(event_id=event_id)),
        came(realtime_reply(1.3, 9)),
        got(refused_at, error),
    )
    assert (refused["trigger"], refused["error.type"], refused["wait_outcome"]) == (
        "request",
        error["error"]["code"],
        "error",
    )
    assert not {TTFT, "usage.output_tokens", "gen_ai.response.id"} & refused.keys()
    assert (spoken["trigger"], spoken["outcome"], spoken["usage.output_tokens"]) == ("speech", "ok", 30)
    assert (spoken[TTFT], spoken["stream_wait"], spoken["audio_speed"]) == pytest.approx((0.3, 0.35, 2))


@pytest.mark.parametrize(
    ("reason", "heard", "outcome"),
    [
        ("turn_detected", [], "interrupted"),
        ("client_cancelled", got(0.2, STARTED), "interrupted"),
        ("client_cancelled", [], "cancelled"),
    ],
)
def test_a_turn_is_interrupted_only_if_the_server_heard_the_user(reason, heard, outcome):
    reply = realtime_reply(0.3, 0, status="cancelled", status_details={"reason": reason})
    (call,) = replay(REALTIME, sent(0, create()), heard, came(reply))
    assert (call["outcome"], call["wait_outcome"]) == ("cancelled", outcome)


def test_on_a_sideband_the_transcript_is_all_that_can_be_waited_for():
    (call,) = replay("/v1/realtime?call_id=rtc_1", sent(0, create()), came(realtime_reply(0.3, 0)[:-1]))
    assert (call["stream_wait"], call["wait_outcome"]) == (0.3, "token")


@pytest.mark.parametrize("named", [None, "another"])
def test_an_error_about_another_event_leaves_the_request_alone(named):
    error = event("error", error={"code": "response_cancel_not_active", "event_id": named})
    calls = replay(REALTIME, sent(0, create(event_id="mine")), got(0.05, error), came(realtime_reply(0.3, 3)))
    assert (column(calls, "outcome"), column(calls, TTFT)) == (["ok"], [0.3])


def test_a_transcript_whose_sound_went_another_way_gives_no_token_speed():
    created, transcript, done = realtime_reply(0.3, 0)
    words = [(0.3 + i / 10, transcript[1]) for i in range(9)]
    (call,) = replay(REALTIME, sent(0, create()), came([created, *words, (2, done[1])]))
    assert call[TTFT] == 0.3 and not {"decode_speed", "throughput", "time_to_first_audio"} & call.keys()


# Gemini Live

SILENT_RESULT = {"toolResponse": {"functionResponses": [{"id": "1", "scheduling": "SILENT"}]}}


def test_generation_ends_before_playback_does():
    (call,) = replay(GEMINI, sent(0, GEMINI_SETUP, GEMINI_ASK), came(gemini_reply(0.3, 11, playback=5)))
    assert (call["model"], call["usage.output_tokens"]) == ("gemini-live", 30)
    assert (call["time_to_first_audio"], call["audio_speed"], call["provider_duration"]) == approx((0.3, 2, 0.8))


@pytest.mark.parametrize(
    ("before", "trigger", "wait"),
    [
        (sent(4.5, {"clientContent": {"turn_complete": True}}), "request", 0.5),
        (sent(4.5, {"realtime_input": {"text": "Hi"}}), "request", 0.5),
        (sent(4.5, {"realtimeInput": {"activityEnd": {}}}), "request", 0.5),
        (sent(4.5, MICROPHONE_OFF) + got(4.6, HEARD), "request", 0.5),
        (got(4.5, {"voiceActivity": {"type": "ACTIVITY_END"}}), "speech", 0.5),
        (got(4.5, {"voiceActivityDetectionSignal": {"vadSignalType": "VAD_SIGNAL_TYPE_EOS"}}), "speech", 0.5),
        (sent(4, GEMINI_MICROPHONE) + got(4.5, HEARD), None, None),
        (sent(4.5, {"client_content": {"turns": [], "turnComplete": False}}, SILENT_RESULT), None, None),
        (sent(1, MICROPHONE_OFF) + sent(3, GEMINI_MICROPHONE), None, None),
        (sent(1, GEMINI_ASK) + sent(3, GEMINI_MICROPHONE) + got(4, HEARD), None, None),
        (sent(4, GEMINI_ASK) + sent(4.5, GEMINI_ASK), "request", None),
        (sent(4, TOOL_RESULT) + sent(4.5, TOOL_RESULT), "request", 0.5),
    ],
)
def test_what_starts_geminis_clock(before, trigger, wait):
    calls = replay(GEMINI, before, came(gemini_reply(5, 3)))
    assert (column(calls, "trigger"), column(calls, TTFT)) == ([trigger], [wait])


def test_switching_the_microphone_off_is_no_call():
    assert replay(GEMINI, sent(0, GEMINI_MICROPHONE, MICROPHONE_OFF)) == []


def test_counts_that_span_a_tool_call_go_on_the_later_call():
    words = [(2.4 + i / 10, content(modelTurn={"parts": [{"text": "word "}]})) for i in range(9)]
    calls = replay(
        GEMINI,
        sent(0, GEMINI_ASK),
        got(0.3, TOOL_CALL, TOOL_CALL),
        sent(2, TOOL_RESULT),
        came(words),
        got(4, turn_complete()),
    )
    assert (column(calls, TTFT), column(calls, "usage.output_tokens")) == ([0.3, 0.4], [None, 30])
    assert (calls[0]["tool_calls"], calls[0]["provider_duration"]) == (("get_weather",), 0.3)
    assert calls[1]["withheld"] == "continued" and "throughput" not in calls[1]


def test_on_vertex_a_tool_call_has_counts_of_its_own():
    counted = {**content(turnComplete=True), "usageMetadata": {"promptTokenCount": 24, "candidatesTokenCount": 5}}
    calls = replay(
        VERTEX,
        sent(0, {"setup": {"model": "projects/123/locations/eu/publishers/google/models/gemini-live"}}, GEMINI_ASK),
        got(0.3, TOOL_CALL) + sent(2, TOOL_RESULT) + got(2.1, content(generationComplete=True), counted),
        came(gemini_reply(2.4, 3)),
    )
    assert (column(calls, TTFT), column(calls, "usage.output_tokens")) == ([0.3, 0.4], [5, 30])
    assert (column(calls, "model"), calls[0]["provider_duration"]) == (["gemini-live"] * 2, 0.3)


def test_thoughts_are_output_though_the_total_leaves_them_out():
    ending = turn_complete(1197, 37)
    ending["usageMetadata"]["thoughtsTokenCount"] = 28
    thought = content(modelTurn={"parts": [{"text": "Hm", "thought": True}]})
    (call,) = replay(GEMINI, sent(0, GEMINI_ASK), got(0.3, thought), got(0.5, gemini_audio(), ending))
    assert (call["usage.output_tokens"], call["usage.reasoning.output_tokens"], call["reasoning"]) == (65, 28, "hidden")
    assert (call[TTFT], call["time_to_first_answer_token"]) == (0.3, 0.5)


@pytest.mark.parametrize(("generated", "outcome"), [([], "cancelled"), ([content(generationComplete=True)], "ok")])
def test_a_turn_is_cancelled_only_if_its_generation_was_broken_off(generated, outcome):
    calls = replay(
        GEMINI,
        sent(0, GEMINI_ASK) + got(0.3, gemini_audio(), *generated),
        sent(1, GEMINI_ASK) + got(1.1, content(interrupted=True), turn_complete()) + came(gemini_reply(1.4, 3)),
    )
    assert (column(calls, "outcome"), column(calls, TTFT)) == ([outcome, "ok"], [0.3, 0.4])


def test_a_turn_in_progress_is_one_call_with_the_sum_of_its_counts():
    (call,) = replay(
        GEMINI,
        sent(0, GEMINI_ASK) + got(0.3, gemini_audio(), turn_complete(5, 10, interactionStatus="IN_PROGRESS")),
        got(3, gemini_audio(), content(generationComplete=True), turn_complete(7, 20, interactionStatus="IDLE")),
    )
    assert (call["usage.input_tokens"], call["usage.output_tokens"], call["withheld"]) == (12, 30, "server_tools")
    assert "audio_speed" not in call


def test_a_late_transcript_is_no_call():
    late = content(outputTranscription={"text": "Bye"})
    assert (
        len(replay(GEMINI, sent(0, GEMINI_ASK), came(gemini_reply(0.3, 3, playback=1)), got(1, late), got(1.5, late)))
        == 1
    )


def test_a_request_that_the_model_declines_is_a_call_with_no_output():
    declined = content(turnComplete=True, turnCompleteReason="RESPONSE_REJECTED")
    (call,) = replay(GEMINI, sent(0, GEMINI_ASK), got(0.3, declined))
    assert (call["withheld"], call["gen_ai.response.finish_reasons"]) == ("no_output", ("RESPONSE_REJECTED",))


# Properties


def wire_frame(opcode, payload, final=True):
    size = len(payload)
    length = (
        bytes([size])
        if size < 126
        else b"\x7e" + size.to_bytes(2, "big")
        if size < 2**16
        else b"\x7f" + size.to_bytes(8, "big")
    )
    return bytes([opcode | final << 7]) + length + payload


@seeded
@given(
    st.lists(st.lists(st.sampled_from([0, 1, 125, 126, 65_535, 65_536]), min_size=1, max_size=3), max_size=5),
    st.lists(st.sampled_from([1, 2, 3, 9, 127, 70_000]), max_size=60),
    st.sampled_from([None, 1000, 1011]),
)
def test_messages_end_at_the_same_offsets_however_the_bytes_are_cut(messages, cuts, code):
    stream, expected = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n", []
    for sizes in messages:
        for index, size in enumerate(sizes):
            stream += wire_frame(9, b"ping") + wire_frame(0 if index else 1, b"\x81" * size, index == len(sizes) - 1)
        expected.append(len(stream))
    stream += wire_frame(8, code.to_bytes(2, "big") + b"why" if code else b"")
    ends, found = MessageEnds(), []
    for size in [*cuts, len(stream)]:
        before = ends.fed
        found += (new := ends.feed(stream[before : before + size]))
        assert all(before < end <= ends.fed for end in new)
    assert (found, ends.closed, ends.close_code) == (expected, True, code)


@seeded
@given(st.lists(st.binary(max_size=40)), st.text())
def test_audio_is_measured_to_within_its_padding_and_the_rest_is_parsed_as_it_is(chunks, words):
    message = json.dumps({"parts": [{"data": base64.b64encode(each).decode()} for each in chunks], "text": words})
    parsed = parse_without_audio(message, re.compile(r'"data":\s*"'))
    assert parsed["text"] == words
    assert all(0 <= part["data"] - len(chunk) <= 2 for part, chunk in zip(parsed["parts"], chunks, strict=True))


@pytest.mark.parametrize("url", MESSAGES)
@seeded
@given(data=st.data())
def test_in_any_order_each_turn_opens_and_ends_once_and_no_count_is_doubled(url, data):
    asks, answers = MESSAGES[url]
    lines = data.draw(
        st.lists(st.sampled_from([(SENT, each) for each in asks] + [(RECEIVED, each) for each in answers]), max_size=30)
    )
    calls = replay(url, [(at / 2, *line) for at, line in enumerate(lines)])
    billed = sum(map(int, re.findall(r'"(?:output_tokens|responseTokenCount)": (\d+)', json.dumps(lines))))
    counted = sum(call.get("usage.output_tokens", 0) for call in calls)
    assert counted == billed if url == GEMINI else counted <= billed
    assert all(value >= 0 for call in calls for value in call.values() if isinstance(value, float))
    assert not any(TTFT in call for call in calls if call["trigger"] is None)
