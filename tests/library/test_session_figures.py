"""A session's wait, races and blocked time in running apps. `core/test_sessions.py` has the rules case by case."""

import asyncio
import contextlib
import gc
import time
import weakref

import pytest
from support.apps import CHAT, openai_client
from support.provider import chat

import tokenpace


def stream(*pieces):
    with tokenpace.measure("tiny", provider="local") as call:
        for piece in pieces:
            call.token()
            yield piece


def now():
    return time.perf_counter()


class Story:
    """A reply with a rewritten query, keep-alives and a title. It notes the time on either side of its first answer."""

    def __init__(self, *, holds_back):
        self._holds_back = holds_back

    def __iter__(self):
        self.start = now()
        for _ in stream(b"better", b"query"):
            yield b": ping\n\n"
            yield b""
        yield b"event: searching\n\n"
        time.sleep(0.02)
        answer = stream(b"data: One\n\n", b"data: two\n\n")
        for index, piece in enumerate(list(answer) if self._holds_back else answer):
            time.sleep(0.02)
            self.before = self.before if index else now()
            yield piece
            self.after = self.after if index else now()
        list(stream(b"title"))


def round_a_generator(story):
    @tokenpace.session("chat")
    def pieces():
        yield from story

    list(pieces())


def round_an_async_generator(story):
    @tokenpace.session("chat")
    async def pieces():
        for piece in story:
            yield piece

    async def app():
        return [piece async for piece in pieces()]

    asyncio.run(app())


def under_asgi(pieces, status=200):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": status})
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})

    scope = {"type": "http", "method": "GET", "path": "/"}
    asyncio.run(tokenpace.ASGIMiddleware(app)(scope, None, lambda message: asyncio.sleep(0)))


def under_wsgi(pieces, status=200, respond=lambda pieces, write: pieces):
    def app(environ, start_response):
        return respond(pieces, start_response(f"{status} Whatever", []))

    list(tokenpace.WSGIMiddleware(app)({"REQUEST_METHOD": "GET"}, lambda status, headers: len))


def under_wsgi_as_a_list(pieces, status):
    under_wsgi(pieces, status, lambda pieces, write: list(pieces))


def under_wsgi_by_write(pieces, status=200):
    under_wsgi(pieces, status, lambda pieces, write: [b"" for piece in pieces if write(piece)])


def inside_a_request(story):
    def pieces():
        with tokenpace.session("inner"):
            yield from story

    under_asgi(pieces())


@pytest.mark.parametrize("holds_back", [False, True], ids=["streamed", "held back"])
@pytest.mark.parametrize(
    "serve", [round_a_generator, round_an_async_generator, under_asgi, under_wsgi, under_wsgi_by_write]
)
def test_the_wait_ends_at_the_first_piece_of_the_answer(seen, serve, holds_back):
    story, start = Story(holds_back=holds_back), now()
    serve(story)
    (session,) = seen.sessions()
    assert story.before - story.start <= session["session.text_wait"] <= story.after - start
    assert session["session.text_wait"] == session["session.time_to_first_text"]


def test_a_session_inside_a_request_sees_the_requests_output(seen):
    story, start = Story(holds_back=False), now()
    inside_a_request(story)
    waits = [each["session.text_wait"] for each in seen.sessions()]
    assert len(waits) == 2 and all(story.before - story.start - 0.01 <= each <= story.after - start for each in waits)


@pytest.mark.parametrize("serve", [under_asgi, under_wsgi, under_wsgi_as_a_list])
@pytest.mark.parametrize(("status", "outcome"), [(200, "token"), (422, "empty"), (503, "error")])
def test_an_error_page_is_no_answer(seen, serve, status, outcome):
    serve(stream(b"text"), status)
    assert seen.sessions()[0]["text_outcome"] == outcome


@pytest.mark.parametrize(("length", "outcome"), [("4", "token"), ("8", "cancelled")])
def test_a_wsgi_server_may_stop_reading_at_the_content_length(seen, length, outcome):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Length", length)])
        return iter(list(stream(b"text")))

    body = tokenpace.WSGIMiddleware(app)({"REQUEST_METHOD": "GET"}, lambda status, headers: None)
    next(body)
    body.close()
    assert seen.sessions()[0]["text_outcome"] == outcome


def test_the_app_says_when_it_answered_and_the_first_time_counts(seen):
    start = now()
    with tokenpace.session("chat") as session:
        list(stream("draft"))
        time.sleep(0.02)
        session.answered()
        answered = now()
        time.sleep(0.02)
        session.answered()
    assert 0.02 <= seen.sessions()[0]["session.text_wait"] <= answered - start


def test_the_loser_of_a_race_is_interrupted_and_a_call_that_meets_a_deadline_is_not(provider, seen):
    async def app(hanging, quick):
        async with hanging, quick, tokenpace.session("hedge"):
            loser = await hanging.chat.completions.create(**CHAT)
            async with await quick.chat.completions.create(**CHAT) as winner:
                while not (await anext(winner)).choices[0].delta.content:
                    pass
                await asyncio.sleep(0.3)
                await loser.close()
            async with await hanging.chat.completions.create(**CHAT) as late:
                await anext(late)
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(anext(late), 0.1)

    plays = provider.play(chat(60)), provider.play(chat(0, 60, tokens=2))
    asyncio.run(app(*(openai_client(play, "AsyncOpenAI") for play in plays)))
    assert [each["wait_outcome"] for each in seen.calls(3)] == ["interrupted", "token", "cancelled"]
    assert tokenpace.recent().unanswered == 0.5


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def loop(request):
    """The loop's `run` and its `sleep`."""
    package = pytest.importorskip(request.param)
    return (package.run, package.sleep) if request.param == "trio" else (lambda app: package.run(app()), asyncio.sleep)


def test_blocked_time_is_the_stalls_of_the_loop_while_the_session_is_open(seen, loop):
    run, sleep = loop

    async def app():
        with tokenpace.session("outer"):
            time.sleep(0.15)
            with tokenpace.session("inner"):
                await sleep(0.5)
                time.sleep(0.15)  # The loop gets no turn between this stall and the end.

    run(app)
    for session, stalls in zip(seen.sessions(), (1, 2), strict=True):
        assert 0.13 * stalls <= session["session.blocked_time"] <= session["session.duration"] - 0.25


def test_a_request_is_blocked_before_its_first_call_too(seen):
    def pieces():
        time.sleep(0.15)
        yield from stream(b"text")

    under_asgi(pieces())
    assert seen.sessions()[0]["session.blocked_time"] >= 0.13


def test_the_time_until_a_dropped_stream_is_collected_is_no_stall(provider, seen):
    kept = []

    async def app():
        with tokenpace.session("chat"):
            await asyncio.sleep(0.5)
            kept.append(openai_client(play).chat.completions.create(**CHAT))

    play = provider.play(chat(60))
    asyncio.run(app())
    time.sleep(0.6)
    kept.clear()
    gc.collect()
    tokenpace.flush()
    (session,) = seen.sessions()
    assert session["session.blocked_time"] <= session["session.duration"] - 0.25


def test_with_no_loop_there_is_no_blocked_time(seen):
    under_wsgi(stream(b"text"))
    assert "session.blocked_time" not in seen.sessions()[0]


def test_a_loop_has_one_timer_only_while_a_session_is_open_and_is_not_kept_alive(seen):
    async def app():
        loop = asyncio.get_running_loop()
        with tokenpace.session("one"), tokenpace.session("two"):
            await asyncio.sleep(0.06)
            assert len(loop._scheduled) == 1 and len(asyncio.all_tasks()) == 1
        await asyncio.sleep(0.06)
        assert not loop._scheduled
        return weakref.ref(loop)

    closed = asyncio.run(app())
    gc.collect()
    assert closed() is None
