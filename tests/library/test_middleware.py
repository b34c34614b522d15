"""The middleware, called directly. `faults/test_web_apps.py` has it under real servers."""

import asyncio
import contextvars
import io
from wsgiref.util import FileWrapper, setup_testing_defaults

import pytest

import tokenpace


def call():
    with tokenpace.measure("tiny", provider="local"):
        pass


def visit(app, path, method="GET", **transport):
    httpx = pytest.importorskip("httpx")

    async def browser():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app, False, **transport)) as http:
            return await http.request(method, f"http://app{path}")

    return asyncio.run(browser())


def names(seen):
    return [(each["session.name"], each.get("route")) for each in seen.sessions()]


def bare(work):
    async def app(scope, receive, send):
        work()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})

    return app


def copying(app):
    return lambda scope, receive, send: app(dict(scope), receive, send)


def calling(app):
    return lambda *arguments: call() or app(*arguments)


@pytest.fixture
def fastapi():
    return pytest.importorskip("fastapi")


@pytest.fixture
def app(fastapi):
    app, router, mounted = fastapi.FastAPI(), fastapi.APIRouter(prefix="/rooms"), fastapi.FastAPI()
    router.get("/{room:int}")(call)
    mounted.include_router(router, prefix="/v2")
    app.include_router(router, prefix="/v1")
    app.mount("/tenants/{tenant}", mounted)
    app.post("/files/latest")(call)
    app.get("/files/{name:path}")(call)
    app.get("/health")(lambda: "fine")
    return app


@pytest.mark.parametrize("inner", [None, copying, calling])
@pytest.mark.parametrize(
    ("path", "template"),
    [
        ("/v1/rooms/7", "/v1/rooms/{room}"),
        ("/tenants/acme/v2/rooms/7", "/tenants/{tenant}/v2/rooms/{room}"),
        ("/files/latest", "/files/{name}"),
    ],
)
def test_a_session_is_named_by_the_whole_template(seen, app, inner, path, template):
    if inner:
        app.add_middleware(inner)
    app.add_middleware(tokenpace.ASGIMiddleware)
    assert visit(app, f"/proxy{path}", root_path="/proxy").status_code == 200
    assert names(seen) == [(f"GET {template}", template)]
    assert {each["route"] for each in seen.calls(2 if inner is calling else 1)} == {template}


def test_a_session_whose_first_call_came_before_the_app_still_gets_its_name(seen, app):
    visit(tokenpace.ASGIMiddleware(calling(app)), "/health")
    assert names(seen) == [("GET /health", "/health")] and seen.spans()[-1].name == "GET /health"


@pytest.mark.parametrize(("method", "name"), [("GET", "GET"), ("INVENTED", "HTTP")])
def test_nothing_that_the_client_chose_names_a_session(seen, app, method, name):
    app.add_middleware(calling)
    assert visit(tokenpace.ASGIMiddleware(app), "/users/17", method).status_code == 404
    assert names(seen) == [(name, None)]


def test_a_request_with_no_call_leaves_nothing(seen, app):
    assert visit(tokenpace.ASGIMiddleware(app), "/health").json() == "fine"
    assert not seen.spans() and not seen.metrics()


def test_two_middlewares_give_one_session(seen, app):
    app.add_middleware(tokenpace.ASGIMiddleware)
    visit(tokenpace.ASGIMiddleware(app), "/v1/rooms/7")
    assert names(seen) == [("GET /v1/rooms/{room}", "/v1/rooms/{room}")]


def test_a_background_task_is_outside_the_session(seen, app, fastapi, caplog):
    @app.get("/later")
    def later(tasks: fastapi.BackgroundTasks):
        call()
        tasks.add_task(call)

    visit(tokenpace.ASGIMiddleware(app), "/later")
    assert [each.get("session.name") for each in seen.calls(2)] == ["GET /later", None]
    assert [span.name for span in seen.spans()] == ["chat tiny", "GET /later", "chat tiny"] and not caplog.records


def test_a_call_that_outlives_the_response_does_not_lengthen_the_session(seen):
    measured = tokenpace.measure("tiny", provider="local")
    visit(tokenpace.ASGIMiddleware(bare(measured.start)), "/")
    measured.token()
    measured.end()
    made, session = seen.spans()
    assert session.end_time < made.end_time and session.attributes["tokenpace.text_outcome"] == "cancelled"


@pytest.mark.parametrize(("added", "error"), [(True, "ZeroDivisionError"), (False, "500")])
def test_a_failed_request_has_an_error_type(seen, app, added, error):
    app.get("/broken")(lambda: call() or 1 / 0)
    if added:
        app.add_middleware(tokenpace.ASGIMiddleware)
    assert visit(app if added else tokenpace.ASGIMiddleware(app), "/broken").status_code == 500
    assert seen.sessions()[0]["error.type"] == error


def test_spans_nest_as_the_code_does(seen):
    tracer = seen.tracer_provider.get_tracer("app")

    def work():
        with tokenpace.session("agent"):
            call()
        with tracer.start_as_current_span("tool"):
            call()
        call()

    with tracer.start_as_current_span("server"):
        visit(tokenpace.ASGIMiddleware(bare(work)), "/")
    by_id = {span.context.span_id: span.name for span in seen.spans()}
    parents = [by_id[span.parent.span_id] for span in seen.spans() if span.name in ("chat tiny", "agent", "GET")]
    assert parents == ["agent", "GET", "tool", "GET", "server"]
    assert [each["session.calls"] for each in seen.sessions()] == [1, 3]


def test_a_request_that_starts_in_the_context_of_an_earlier_one_takes_nothing_from_it(seen):
    contexts = []

    def first():
        with tokenpace.labels(user="first"):
            contexts.append(contextvars.copy_context())

    visit(tokenpace.ASGIMiddleware(bare(first)), "/")
    contexts[0].run(visit, tokenpace.ASGIMiddleware(bare(call)), "/")
    assert "user" not in seen.call() and len(seen.sessions()) == 1


def serve_wsgi(body):
    def app(environ, start_response):
        start_response("200 OK", [])
        call()
        return body

    environ = {"wsgi.file_wrapper": FileWrapper}
    setup_testing_defaults(environ)
    return tokenpace.WSGIMiddleware(app)(environ, lambda status, headers: None)


@pytest.mark.parametrize("body", [[b"whole"], FileWrapper(io.BytesIO())], ids=["list", "file"])
def test_a_wsgi_body_that_servers_treat_specially_is_handed_on_as_it_is(seen, body):
    assert serve_wsgi(body) is body and names(seen) == [("GET", None)]


def test_a_wsgi_body_is_read_on_demand_and_closed_inside_its_session(seen):
    def chunks():
        try:
            while True:
                yield call() or b"piece"
        finally:
            call()

    body = serve_wsgi(chunks())
    assert next(iter(body)) == b"piece"
    call()
    assert not seen.sessions()
    body.close()
    assert [each.get("session.name") for each in seen.calls(4)] == ["GET", "GET", None, "GET"]
    assert seen.sessions()[0]["session.calls"] == 3


def test_an_exception_in_a_wsgi_body_goes_through(seen):
    with pytest.raises(ZeroDivisionError):
        list(serve_wsgi(1 / 0 for _ in "x"))
    assert seen.sessions()[0]["error.type"] == "ZeroDivisionError"


def test_an_app_that_uses_its_session_also_runs_while_tokenpace_is_off(app):
    def pieces():
        tokenpace.current_session().answered()
        yield b"%d calls" % len(tokenpace.current_session().calls)

    app.get("/figures")(lambda: next(pieces()))
    assert list(serve_wsgi(pieces())) == [b"0 calls"]
    assert visit(tokenpace.ASGIMiddleware(app), "/figures").json() == "0 calls"


def test_blocks_in_a_sync_generator_hold_in_all_its_steps(seen, app, fastapi, caplog):
    def pieces(tenant):
        with tokenpace.labels(tenant=tenant), tokenpace.session("answer"):
            yield "searching"
            call()
            yield "text"
        call()

    app.get("/chat")(lambda tenant: fastapi.responses.StreamingResponse(pieces(tenant)))
    with seen.tracer_provider.get_tracer("app").start_as_current_span("server"):
        visit(tokenpace.ASGIMiddleware(app), "/chat?tenant=a")
    found = [(each.get("tenant"), each["session.name"]) for each in seen.calls(2)]
    assert found == [("a", "answer"), (None, "GET /chat")] and not caplog.records


def test_a_block_in_a_sync_dependency_is_warned_of(seen, app, fastapi, caplog):
    def tenant():
        with tokenpace.labels(tenant="a"):
            yield

    app.get("/chat", dependencies=[fastapi.Depends(tenant)])(call)
    visit(app, "/chat")
    assert len(caplog.records) == 1 and "async def" in caplog.text
