"""The figures that an app can read for itself: `session.calls`, `session.figures` and `recent`."""

import asyncio
import gc
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.apps import CHAT_PATH, ask_openai, ask_openai_async, every_client, post
from support.commands import saved
from support.provider import chat

import tokenpace
from tokenpace._core import recent


def call(model="tiny", provider="local", *, token=True, ending=None):
    measured = tokenpace.measure(model, provider=provider).start()
    if token:
        measured.token()
    measured.cancel() if ending == "cancelled" else measured.end(ending)


def test_a_sessions_calls_and_figures_are_the_lines_of_the_log(backend, tmp_path):
    backend.instrument(log_file=tmp_path / "log")
    with tokenpace.session("outer") as outer:
        with tokenpace.labels(tenant="a"), tokenpace.session("inner") as inner:
            call()
        call()
        assert outer.figures is None
    tokenpace.flush()
    first, of_inner, second, of_outer = saved(tmp_path / "log")
    assert (inner.calls, inner.figures, outer.calls, outer.figures) == ([first], of_inner, [first, second], of_outer)


@every_client
def test_a_call_is_listed_when_the_loop_over_its_stream_ends(provider, seen, client):
    with tokenpace.session("chat") as session:
        post(client, provider.play(chat(0, 0.02, tokens=3)).url + CHAT_PATH)
        assert [each["tokenpace.usage.output_tokens"] for each in session.calls] == [3]


@pytest.mark.parametrize("ask", [ask_openai, ask_openai_async])
def test_so_is_a_call_through_an_sdk(provider, seen, ask):
    with tokenpace.session("chat") as session:
        ask(provider.play(chat(0, 0.02, tokens=3)))
        assert len(session.calls) == 1


def test_so_is_a_call_that_ends_while_another_thread_collects_garbage(seen):
    class SlowToClose:
        def __del__(self):
            with tokenpace.session("chat") as session:
                pool.submit(call).result()
                listed.append(len(session.calls))

    with ThreadPoolExecutor(1) as pool:
        pool.submit(call).result()
        listed, garbage = [], SlowToClose()
        garbage.cycle = garbage
        del garbage
        gc.collect()
    assert listed == [1]


def test_a_session_keeps_its_newest_thousand_calls(seen):
    with tokenpace.session("batch") as session:
        call("oldest")
        for _ in range(1000):
            call()
    assert [each["gen_ai.request.model"] for each in session.calls] == ["tiny"] * 1000
    assert session.figures["tokenpace.session.calls"] == 1001


def test_the_current_session_is_the_innermost_that_is_open(seen):
    async def later():
        return tokenpace.current_session()

    async def app():
        async with tokenpace.session("outer") as outer:
            async with tokenpace.session("inner") as inner, tokenpace.labels(a=1):
                assert tokenpace.current_session() is inner
                task = asyncio.create_task(later())
            assert await task is outer

    asyncio.run(app())
    assert tokenpace.current_session() is None


def test_the_current_session_under_the_middleware_and_a_decorator(seen):
    def work():
        call()
        return [each["tokenpace.session.name"].encode() for each in tokenpace.current_session().calls]

    app = tokenpace.WSGIMiddleware(lambda environ, start_response: work())
    assert (app({"REQUEST_METHOD": "GET"}, None), tokenpace.session("job")(work)()) == ([b"GET"], [b"job"])


def test_an_app_that_reads_its_figures_also_runs_while_tokenpace_is_off():
    with tokenpace.session("chat") as session:
        call()
        tokenpace.current_session().answered()
    found = tokenpace.recent()
    assert (session.calls, session.figures) == ([], None)
    assert (found.calls, found.unanswered, found.percentile("stream_wait", 50)) == (0, 0, None)


def test_recent_calls_are_chosen_by_age_model_provider_and_labels(seen):
    call("old")
    time.sleep(0.02)
    start = time.perf_counter()
    with tokenpace.labels(tier=1):
        call("a", "x")
        call("b", "x")
    call("a", "y")
    filters = [{}, {"model": "a"}, {"provider": "x"}, {"tier": 1}, {"tier": None}, {"model": "a", "tier": "1"}]
    assert [tokenpace.recent(**each).calls for each in filters] == [4, 2, 2, 2, 2, 1]
    assert tokenpace.recent(time.perf_counter() - start + 0.015).calls == 3


def test_an_unanswered_call_is_infinitely_slow_but_only_in_its_wait(seen):
    call()
    call(ending="overloaded")
    call(token=False, ending="overloaded")
    call(token=False, ending="cancelled")
    found = tokenpace.recent()
    assert (found.calls, found.unanswered) == (4, 0.5)
    assert [math.isinf(found.percentile("stream_wait", p)) for p in (0, 33, 34, 100)] == [False, False, True, True]
    assert found.percentile("tokenpace.time_to_first_token", 100) < math.inf
    assert found.percentile("audio_speed", 50) is None


def added(*durations, **attributes):
    calls = recent.RecentCalls()
    for seconds in durations:
        known = {"gen_ai.request.model": "m", "gen_ai.operation.name": "chat", "tokenpace.outcome": "ok"}
        calls.add(1.0, known | {"tokenpace.duration": seconds} | attributes, {}, lost_race=False)
    return lambda model=None: calls.select(0.0, model, None, {})


def test_percentiles_lie_on_straight_lines_between_values():
    found = added(4, 1, 2)()
    assert [found.percentile("duration", p) for p in (0, 25, 50, 87.5, 100)] == [1, 1.5, 2, 3.5, 4]


def test_only_the_newest_calls_are_kept():
    found = added(*range(10_005))()
    assert (found.calls, found.percentile("duration", 0)) == (10_000, 5)


def test_embeddings_are_found_only_by_their_model():
    select = added(1, **{"gen_ai.operation.name": "embeddings"})
    assert (select().calls, select("m").calls) == (0, 1)


@pytest.mark.parametrize(
    ("figure", "p", "cause"),
    [("ttft", 50, "time_to_first_token"), ("session.duration", 50, "no figure"), ("duration", 101, "0 to 100")],
)
def test_a_wrong_name_or_percentile_raises_even_with_no_calls(figure, p, cause):
    with pytest.raises(ValueError, match=cause):
        tokenpace.recent().percentile(figure, p)


def test_recent_may_be_asked_while_other_threads_call(seen):
    def work(_):
        call()
        return tokenpace.recent().percentile("duration", 50)

    with ThreadPoolExecutor(8) as pool:
        assert None not in list(pool.map(work, range(200)))
    assert tokenpace.recent().calls == 200
