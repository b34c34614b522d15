"""`labels` and `session`."""

import asyncio
import contextlib
import contextvars
import gc
import inspect
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import trace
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
    assert session["session.calls"] == 2
    assert session["session.model_time"] == exactly(good.last.end)
    assert session["session.retry_time"] == exactly(broken.last.end)
    assert session["session.other_time"] == pytest.approx(session["session.duration"] - session["session.model_time"])
    until_second = (children[1].start_time - parent.start_time) / 1e9
    assert session["session.text_wait"] == exactly(until_second + answered["perceived_time_to_first_token"])
    assert session["session.throughput"] == answered["throughput"]
    assert {child.parent.span_id for child in children} == {parent.context.span_id}
    assert (answered["session.name"], answered["gen_ai.conversation.id"]) == ("checkout", "order-7")
    dimensions = {"tokenpace.session.name": "checkout", "tokenpace.text_outcome": "token"}
    assert dict(seen.points("session.duration")[0].attributes) == dimensions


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
    assert (session["session.text_wait"], session["text_outcome"]) == (session["session.duration"], "error")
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


@pytest.mark.parametrize("delay", [0, 0.1], ids=["in the socket", "in the client"])
def test_time_spent_on_an_abandoned_stream_is_not_the_models(provider, seen, delay):
    api = openai_client(provider.play(chat(0.05, 0)))
    with tokenpace.session("agent"), api.chat.completions.create(**CHAT) as stream:
        time.sleep(delay)
        next(stream)
        time.sleep(0.6)
    assert not {"session.model_time", "session.other_time"} & seen.sessions()[0].keys()


def test_a_label_with_a_dot_is_told_so(seen, caplog):
    with tokenpace.labels(**{"user.plan": "pro"}):
        call()
    assert "dot" in caplog.text and "'user_plan'" in caplog.text


def test_a_decorator_without_a_name_is_refused():
    with pytest.raises(TypeError, match=r'session\("call"\)'):
        tokenpace.session(call)


def test_one_session_object_gives_each_task_its_own_session(seen):
    shared = tokenpace.session("agent")

    async def work(steps):
        async with tokenpace.labels(steps=steps), shared:
            for _ in range(steps):
                await asyncio.sleep(0)
                call()

    async def app():
        await asyncio.gather(work(1), work(3), work(2))

    asyncio.run(app())
    assert [(each["steps"], each["session.calls"]) for each in seen.sessions()] == [("1", 1), ("2", 2), ("3", 3)]


def in_new_context(function, *arguments):
    """As a thread pool runs each step of a generator."""
    return contextvars.copy_context().run(function, *arguments)


def test_generators_that_share_a_block_and_change_context_keep_their_own_sessions(seen, caplog):
    shared = tokenpace.session("stream")

    def events(calls):
        with shared:
            yield
            for _ in range(calls):
                call()

    generators = [events(1), events(2)]
    for generator in (*generators, *reversed(generators)):
        in_new_context(next, generator, None)
    assert [each["session.calls"] for each in seen.sessions()] == [2, 1] and not caplog.records


def test_a_block_in_a_generator_that_changes_context_holds_in_its_steps_and_nowhere_else(seen):
    def steps(pool):
        with tokenpace.labels(tenant="a", step="outer"):
            yield
            with tokenpace.labels(step="inner"):
                call()
            yield pool.submit(call).result()
        call()

    with ThreadPoolExecutor(1) as pool:
        generator = steps(pool)
        for _ in range(3):
            in_new_context(next, generator, None)
            call()
    found, outside = [(each.get("tenant"), each.get("step")) for each in seen.calls(6)], (None, None)
    assert found == [outside, ("a", "inner"), ("a", "outer"), *[outside] * 3]


def test_so_does_one_in_an_async_generator_whose_first_step_has_a_task_of_its_own(seen):
    async def steps():
        async with tokenpace.labels(tenant="a"):
            yield
            yield await coroutine(None)

    async def app():
        await asyncio.ensure_future(anext(generator := steps()))
        call()
        await collect(generator)

    asyncio.run(app())
    assert [each.get("tenant") for each in seen.calls(2)] == [None, "a"]


def test_a_generator_that_runs_an_event_loop_lends_its_block_to_no_earlier_task(seen):
    def steps(task):
        with tokenpace.labels(tenant="a"):
            yield loop.run_until_complete(task)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        list(steps(loop.create_task(coroutine(None))))
    assert "tenant" not in seen.call()


def test_a_call_after_its_session_has_ended_is_not_its_and_warns_once(seen, caplog):
    with tokenpace.session("outer"):
        with tokenpace.session("early", id="c1"):
            later = contextvars.copy_context()
        later.run(call)
        later.run(call)
    early, outer = seen.sessions()
    assert [(each["session.name"], each.get("gen_ai.conversation.id")) for each in seen.calls(2)] == [
        ("outer", None)
    ] * 2
    assert (early["session.calls"], outer["session.calls"]) == (0, 2)
    assert not {"session.model_time", "session.other_time"} & early.keys()
    assert len(caplog.records) == 1 and "ASGIMiddleware" in caplog.text


def test_calls_and_sessions_name_the_innermost_session_round_them(seen):
    with tokenpace.session("outer"), tokenpace.session("inner"):
        call()
    made, inner, outer = seen.spans()
    found = [span.attributes.get("tokenpace.session.span_id") for span in (made, inner, outer)]
    assert found == [f"{inner.context.span_id:016x}", f"{outer.context.span_id:016x}", None]


def function(value):
    call()
    return value


async def coroutine(value):
    return function(value)


def generator(value):
    yield function(value)


async def async_generator(value):
    yield function(value)


async def collect(items):
    return [item async for item in items]


@pytest.mark.parametrize(
    ("plain", "is_of_kind", "result"),
    [
        (function, inspect.isfunction, lambda made: [made]),
        (coroutine, inspect.iscoroutinefunction, lambda made: [asyncio.run(made)]),
        (generator, inspect.isgeneratorfunction, list),
        (async_generator, inspect.isasyncgenfunction, lambda made: asyncio.run(collect(made))),
    ],
)
def test_a_decorator_keeps_a_functions_kind_and_covers_each_run(backend, plain, is_of_kind, result):
    decorated = tokenpace.labels(feature="help")(tokenpace.session("chat")(plain))
    seen = backend.instrument()
    assert is_of_kind(decorated) and inspect.signature(decorated) == inspect.signature(plain)
    assert [result(decorated(value)) for value in (1, 2)] == [[1], [2]]
    assert [(each["feature"], each["session.calls"]) for each in seen.sessions()] == [("help", 1)] * 2


@pytest.mark.parametrize("step", [next, lambda steps: in_new_context(next, steps)], ids=["here", "pool"])
def test_round_a_generator_blocks_hold_during_its_steps_only(seen, caplog, step):
    @tokenpace.session("chat")
    def steps():
        with tokenpace.labels(feature="help"):
            while True:
                yield call()

    unfinished = steps()
    for _ in range(2):
        step(unfinished)
        assert trace.get_current_span() is trace.INVALID_SPAN
        call()
    unfinished.close()
    *calls, session = seen.spans()
    inside, outside = ("help", "chat", session.context), (None, None, None)
    found = [
        (each.attributes.get("feature"), each.attributes.get("tokenpace.session.name"), each.parent) for each in calls
    ]
    assert found == [inside, outside] * 2 and not caplog.records


def test_a_decorated_generator_is_sent_to_thrown_into_and_returns_as_before(seen):
    @tokenpace.session("chat")
    def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"
        return "done"

    steps = echo()
    assert [next(steps), steps.send("sent"), steps.throw(KeyError())] == ["ready", "sent", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(steps)
    next(steps := echo())
    with pytest.raises(OSError):
        steps.throw(OSError())
    assert [each.get("error.type") for each in seen.sessions()] == [None, "OSError"]


def test_a_decorated_async_generator_is_sent_to_and_thrown_into_as_before(seen):
    @tokenpace.labels(feature="help")
    async def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield function("caught")

    async def app():
        steps = echo()
        got = [await anext(steps), await steps.asend("sent"), await steps.athrow(KeyError())]
        call()
        await steps.aclose()
        return got

    assert asyncio.run(app()) == ["ready", "sent", "caught"]
    assert [each.get("feature") for each in seen.calls(2)] == ["help", None]


@pytest.mark.parametrize("ended_by", ["the loop", "the collector"])
def test_an_abandoned_async_generator_is_cleaned_up_once_and_quietly(seen, caplog, ended_by):
    kept = []

    @tokenpace.session("chat")
    async def steps():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            call()

    async def app():
        kept.append(cycle := [steps()])
        cycle.append(cycle)
        await anext(cycle[0])
        if ended_by == "the collector":
            del cycle, kept[:]
            gc.collect()
            for _ in range(5):
                await asyncio.sleep(0)

    asyncio.run(app())
    assert [each["session.calls"] for each in seen.sessions()] == [1] and not caplog.records


def tenants(seen, count):
    return [(each.get("tenant"), each.get("session.name")) for each in seen.calls(count)]


INSIDE, OUTSIDE = ("a", "work"), (None, None)


def test_work_in_a_pool_keeps_its_labels_and_session_and_the_pools_thread_does_not(seen):
    async def app(pool):
        await asyncio.get_running_loop().run_in_executor(pool, call)

    with ThreadPoolExecutor(1) as pool:
        with tokenpace.labels(tenant="a"), tokenpace.session("work"):
            assert list(pool.map(function, [1])) == [1] and pool.submit(function, value=2).result() == 2
            asyncio.run(app(pool))
            asyncio.run(app(None))
        pool.submit(call).result()
    *inside, session, outside = seen.spans()
    assert tenants(seen, 5) == [INSIDE] * 4 + [OUTSIDE] and session.attributes["tokenpace.session.calls"] == 4
    assert [each.parent for each in inside] == [session.context] * 4 and outside.parent is None


def test_work_in_a_pool_gets_none_of_the_apps_own_context_and_raises_as_before(seen):
    own = contextvars.ContextVar("own", default="unset")
    own.set("set")
    with ThreadPoolExecutor(1) as pool, tokenpace.session("work"):
        assert pool.submit(lambda: (own.get(), trace.get_current_span())).result() == ("unset", trace.INVALID_SPAN)
        assert pool.submit(dict, work=1, blocks=2, fn=3).result() == {"work": 1, "blocks": 2, "fn": 3}
        assert isinstance(pool.submit(int, "x").exception(), ValueError)


@pytest.mark.parametrize("later", ["in the driver", "in a new task"])
def test_after_a_break_the_driver_loses_an_async_generators_blocks_and_a_task_made_inside_does_not(seen, caplog, later):
    async def once_set(event):
        await event.wait()
        call()

    async def steps(event):
        with tokenpace.labels(tenant="a"), tokenpace.session("work"):
            call()
            yield asyncio.create_task(once_set(event))

    async def app():
        event = asyncio.Event()
        async for task in steps(event):  # noqa: B007
            break
        await asyncio.sleep(0.01)
        await (coroutine(None) if later == "in the driver" else asyncio.create_task(coroutine(None)))
        assert not caplog.records and trace.get_current_span() is trace.INVALID_SPAN
        event.set()
        await task

    asyncio.run(app())
    assert tenants(seen, 3) == [INSIDE, OUTSIDE, ("a", None)]


@pytest.mark.parametrize("driver", ["a thread", "a task"])
def test_a_generator_that_another_thread_closes_leaves_its_driver_no_labels(seen, caplog, driver):
    def steps():
        with tokenpace.labels(tenant="a"), tokenpace.session("work"):
            yield call()

    def drive():
        next(unfinished := steps())
        closer = threading.Thread(target=unfinished.close)
        closer.start()
        closer.join()
        call()

    async def app():
        drive()

    with tokenpace.labels(region="eu"):
        drive() if driver == "a thread" else asyncio.run(app())
    assert tenants(seen, 2) == [INSIDE, OUTSIDE] and not caplog.records
    assert seen.calls(2)[1]["region"] == "eu" and seen.spans()[-1].parent is None


def test_a_block_that_ends_during_another_generators_step_does_not_come_back_after_it(seen):
    async def abandoned():
        with tokenpace.labels(tenant="a"):
            yield

    @tokenpace.labels(feature="help")
    async def decorated():
        yield await asyncio.sleep(0.01)

    async def app():
        async for _ in abandoned():
            break
        await collect(decorated())
        call()

    asyncio.run(app())
    assert tenants(seen, 1) == [OUTSIDE]
