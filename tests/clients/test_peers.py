"""Other instrumentation of the same call: both sides keep working, and the tokens are counted once."""

import functools
import re

import pytest
from support.peers import ANTHROPIC, PEERS, follow, run
from support.provider import chat, refusal
from support.sdks import APPS, INPUT_TOKENS, OUTPUT_TOKENS, reply

OTHER = {"they": "we", "we": "they"}
RESPONSE_ID = re.compile(r"resp_\w+")


@pytest.fixture(scope="module")
def runs(provider):
    def serve(name, stream):
        # OpenLLMetry merges the replies that share an id, so each gets its own.
        replies = [reply(APPS[name].wire, stream) for _ in range(3)]
        for number, answer in enumerate(replies):
            own = f"resp_{name}_{stream}_{number}".encode()
            answer.frames = [frame._replace(data=frame.data.replace(b"resp_1", own)) for frame in answer.frames]
        return provider.play(*replies).url

    @functools.cache
    def runs(peer, steps):
        keys = [(name, stream) for name in PEERS[peer].apps for stream in (True, False)]
        return follow(peer, steps, {key: serve(*key) for key in keys})

    return runs


def alone(runs, peer):
    """The instrumentor without tokenpace: while it is on, and after it was switched off."""
    return runs(peer, "+they call -they call")


def together(runs, peer, first, leaves):
    """With both on, after one has left, and after both have."""
    return runs(peer, f"+{first} +{OTHER[first]} call -{leaves} call -{OTHER[leaves]} call")


def input_counts(spans):
    """What a back end would add up. OpenInference has a name of its own for it."""
    counts = (span.get("gen_ai.usage.input_tokens", span.get("llm.token_count.prompt")) for span in spans)
    return [count for count in counts if count]


def assert_measured(ran):
    assert [(call["tokenpace.outcome"], call["tokenpace.attempts"]) for call in ran.ours] == [("ok", 1)]
    assert ran.ours[0]["tokenpace.usage.input_tokens"] == INPUT_TOKENS
    assert ran.ours[0]["tokenpace.usage.output_tokens"] == OUTPUT_TOKENS


def assert_undisturbed(ran, without_us):
    assert RESPONSE_ID.sub("", repr(ran.result)) == RESPONSE_ID.sub("", repr(without_us.result))
    assert [span.keys() for span in ran.theirs] == [span.keys() for span in without_us.theirs]
    assert input_counts(ran.theirs) == input_counts(without_us.theirs)


@pytest.mark.parametrize("first", OTHER)
@pytest.mark.parametrize(("peer", "name"), [(peer, name) for peer in PEERS for name in PEERS[peer].apps])
def test_both_sides_work_and_tokens_are_counted_once(runs, peer, name, stream, first):
    both = together(runs, peer, first, "they")[0][name, stream]
    assert_measured(both)
    assert_undisturbed(both, alone(runs, peer)[0][name, stream])
    assert input_counts(both.ours + both.theirs) == [INPUT_TOKENS]


@pytest.mark.parametrize("first", OTHER)
@pytest.mark.parametrize("peer", PEERS)
def test_tokenpace_goes_on_when_the_other_is_switched_off(runs, peer, first):
    _, ours_only, neither = together(runs, peer, first, "they")
    for key, expected in alone(runs, peer)[1].items():
        assert_measured(ours_only[key])
        assert_undisturbed(ours_only[key], expected)
        assert input_counts(ours_only[key].ours + ours_only[key].theirs) == [INPUT_TOKENS]
        assert_undisturbed(neither[key], expected)
        assert not neither[key].ours


@pytest.mark.parametrize("first", OTHER)
@pytest.mark.parametrize("peer", PEERS)
def test_the_other_goes_on_when_tokenpace_is_switched_off(runs, peer, first):
    (_, theirs_only, neither), (on, off) = together(runs, peer, first, "we"), alone(runs, peer)
    assert any(ran.theirs for ran in on.values())
    for key in on:
        assert_undisturbed(theirs_only[key], on[key])
        assert_undisturbed(neither[key], off[key])
        assert not theirs_only[key].ours + neither[key].ours


@pytest.mark.parametrize("peer", ["genai-openai", "openllmetry-openai", "openinference-openai"])
def test_counts_that_only_tokenpace_asked_for_are_on_its_span(provider, peer):
    key, play = ("openai_chat", True), provider.play(chat(first=0, lasting=0, prompt=INPUT_TOKENS))
    both = follow(peer, "+they +we call", {key: play.url}, request_usage=True)[0][key]
    assert both.theirs
    assert (input_counts(both.theirs), input_counts(both.ours)) == ([], [INPUT_TOKENS])


@pytest.mark.parametrize("name", [*ANTHROPIC, "anthropic_on_bedrock", "anthropic_on_vertex_async"])
def test_the_anthropic_sdks_own_span_keeps_the_counts(provider, backend, name, stream):
    pytest.importorskip("anthropic", minversion="2.25")
    url, tracing = provider.play(reply(APPS[name].wire, stream)).url, {"tracer_provider": backend.tracer_provider}
    without_us = run(backend, name, url, stream, open_telemetry=tracing)
    backend.instrument()
    both = run(backend, name, url, stream, open_telemetry=tracing)
    assert_measured(both)
    assert_undisturbed(both, without_us)
    assert (input_counts(both.theirs), input_counts(both.ours)) == ([INPUT_TOKENS], [])
    theirs, ours = sorted(backend.spans()[-2:], key=lambda span: "tokenpace.outcome" in span.attributes)
    assert ours.parent.span_id == theirs.context.span_id


@pytest.mark.parametrize("first", OTHER)
def test_retries_stay_one_call_though_openinference_wraps_the_same_loop(provider, first):
    key, play = ("openai_chat", True), provider.play(refusal(429), reply("openai-chat", True))
    both = follow("openinference-openai", f"+{first} +{OTHER[first]} call", {key: play.url})[0][key]
    assert [(call["tokenpace.outcome"], call["tokenpace.attempts"]) for call in both.ours] == [("ok", 2)]
    assert len(both.theirs) == 1
