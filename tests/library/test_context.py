"""`labels`, `session` and `measure`."""

import asyncio
import contextvars
import time

import pytest
from support.apps import CHAT, ask_openai, exactly, openai_client
from support.provider import chat, refusal

import tokenpace


def call():
    with tokenpace.measure("tiny", provider="local"):
        pass


def test_labels_nest_and_end_with_their_block(seen):
    with tokenpace.labels(feature="search", tier=1):
        with tokenpace.labels(feature="chat", tier=None):
            call()
        call()
    call()
    found = [(call.get("feature"), call.get("tier")) for call in seen.calls(3)]
    assert found == [("chat", None), ("search", "1"), (None, None)]


@pytest.mark.parametrize("name", ["job", "instance", "le", "time", "a.b", "server_address", "__name__"])
def test_a_label_that_would_collide_is_dropped_with_one_warning(seen, caplog, name):
    for _ in range(2):
        with tokenpace.labels(**{name: "x"}, timezone="kept"):
            call()
    assert [(name in call, call["timezone"]) for call in seen.calls(2)] == [(False, "kept")] * 2
    assert len(caplog.records) == 1 and name in caplog.text


def test_a_block_in_a_generator_may_be_closed_from_another_context(seen, caplog):
    def events():
        with tokenpace.labels(feature="chat"), tokenpace.session("stream"):
            yield

    generator = events()
    contextvars.Context().run(next, generator)
    generator.close()
    assert len(seen.sessions()) == 1 and not caplog.records


def test_all_three_do_nothing_while_tokenpace_is_off(backend):
    with tokenpace.labels(a=1), tokenpace.session("s"), tokenpace.measure("tiny", provider="local") as measured:
        measured.token()
        measured.usage(output_tokens=1)
        backend.instrument()
    assert not backend.spans()


@pytest.mark.clocked
def test_a_session_covers_a_failure_its_fallback_and_the_apps_own_work(provider, seen):
    broken, good = provider.play(refusal(404, after=0.2)), provider.play(chat())
    with tokenpace.session("checkout", id="order-7"):
        with pytest.raises(Exception, match="Not now"):
            ask_openai(broken)
        time.sleep(0.2)
        ask_openai(good)
    (session,), (_, answered), (*children, parent) = seen.sessions(), seen.calls(2), seen.spans()
    assert session["session.calls"] == 2 and "session.unanswered_wait" not in session
    assert session["session.model_time"] == exactly(broken.last.end + good.last.end)
    assert session["session.other_time"] == pytest.approx(session["session.duration"] - session["session.model_time"])
    until_second = (children[1].start_time - parent.start_time) / 1e9
    assert session["session.time_to_first_token"] == exactly(until_second + answered["perceived_time_to_first_token"])
    assert session["session.throughput"] == answered["throughput"]
    assert {child.parent.span_id for child in children} == {parent.context.span_id}
    assert (answered["session.name"], answered["gen_ai.conversation.id"]) == ("checkout", "order-7")
    assert dict(seen.points("session.duration")[0].attributes) == {"tokenpace.session.name": "checkout"}


def test_a_session_waits_for_a_stream_that_outlives_its_block(provider, seen):
    with tokenpace.session("gateway"):
        stream = openai_client(provider.play(chat())).chat.completions.create(**CHAT)
    assert not seen.sessions()
    list(stream)
    assert seen.sessions()[0]["session.duration"] > 0.59


def test_a_session_whose_streams_gave_no_token_is_unanswered(provider, seen):
    with pytest.raises(Exception, match="Not now"), tokenpace.session("gateway"):
        ask_openai(provider.play(refusal(404)))
    (session,) = seen.sessions()
    assert session["session.unanswered_wait"] == session["session.duration"]
    assert session["error.type"] == "NotFoundError"


def test_calls_count_in_every_session_round_them_and_in_no_other(seen):
    async def agent(name, steps):
        with tokenpace.session(name):
            for _ in range(steps):
                await asyncio.sleep(0)
                call()

    async def app():
        with tokenpace.session("all"):
            await asyncio.gather(agent("one", 1), agent("two", 2))

    asyncio.run(app())
    assert {each["session.name"]: each["session.calls"] for each in seen.sessions()} == {"one": 1, "two": 2, "all": 3}


@pytest.mark.clocked
def test_measure_gives_the_figures_of_a_stream(seen):
    with tokenpace.measure("tiny", provider="local") as measured:
        times = [time.perf_counter()]
        for index in range(8):
            time.sleep(0.04)
            measured.token(reasoning=index < 2)
            times.append(time.perf_counter())
        measured.usage(input_tokens=30, cached_tokens=20, output_tokens=8, reasoning_tokens=2)
    call = seen.call()
    assert call["time_to_first_token"] == exactly(times[1] - times[0])
    assert call["time_to_first_answer_token"] == exactly(times[3] - times[0])
    assert call["generation_speed"] == pytest.approx(8 / (times[-1] - times[1]), rel=0.03)
    assert (call["gen_ai.provider.name"], call["cache"], call["reasoning"]) == ("local", "hit", "streamed")


def test_measure_without_tokens_is_a_call_that_does_not_stream(seen):
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.usage(output_tokens=8)
    call = seen.call()
    assert (call["withheld"], call["gen_ai.request.stream"]) == ("not_streamed", False) and call["throughput"] > 0


def test_measure_ignores_what_is_no_count_and_estimates_none(seen, caplog):
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.token()
        measured.usage(output_tokens="many", input_tokens=-1)
    assert not {"usage.output_tokens", "usage.input_tokens"} & seen.call().keys() and "'many'" in caplog.text


@pytest.mark.parametrize(("error", "outcome"), [(KeyError, "error"), (asyncio.CancelledError, "cancelled")])
def test_measure_lets_an_exception_through(seen, error, outcome):
    with pytest.raises(error), tokenpace.measure("tiny", provider="local"):
        raise error
    assert seen.call()["outcome"] == outcome


def test_one_labels_object_can_serve_several_tasks(seen):
    shared = tokenpace.labels(feature="search")

    async def work():
        with shared:
            await asyncio.sleep(0)
        call()

    async def app():
        await asyncio.gather(work(), work())

    asyncio.run(app())
    assert not [call for call in seen.calls(2) if "feature" in call]


def test_time_spent_on_an_abandoned_stream_is_not_the_models(provider, seen):
    with tokenpace.session("agent"), openai_client(provider.play(chat(0, 0))).chat.completions.create(**CHAT) as stream:
        next(stream)
        time.sleep(0.3)
    assert not {"session.model_time", "session.other_time"} & seen.sessions()[0].keys()
