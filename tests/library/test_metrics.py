"""Histograms and counters: complete, with the right dimensions, and bounded."""

import collections

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON
from support.apps import CHAT, CHAT_PATH, ask_openai, post
from support.provider import chat, document, refusal
from support.telemetry import Backend

import tokenpace
from tokenpace import _runtime
from tokenpace._clock import now
from tokenpace._core import catalog

COMMON = {"gen_ai.provider.name", "gen_ai.request.model", "server.address"}


def call(model="tiny"):
    with tokenpace.measure(model, provider="local") as measured:
        measured.token()


def record(**found):
    """A call with just these attributes."""
    known = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "tiny"}
    recording = _runtime.current.exporter.start("chat tiny", known, {}, now(), call=True)
    recording.end(now(), {f"tokenpace.{name}": value for name, value in {"outcome": "ok", **found}.items()})


def by(seen, name, dimension):
    return {point.attributes.get(dimension): point.value for point in seen.points(name)}


@pytest.fixture
def full_call(provider, seen):
    tokenpace.instrument(histograms="all")
    with tokenpace.labels(feature="search"):
        ask_openai(provider.play(chat(prompt=20_000, cached=15_000, unsent=7)))
    return seen.call()


@pytest.mark.clocked
def test_each_histogram_holds_the_spans_figure_with_its_dimensions_and_an_exemplar(seen, full_call):
    further = {
        "time_to_first_token": {"tokenpace.prompt_size"},
        "time_to_first_answer_token": set(),
        "perceived_time_to_first_token": set(),
        "stream_wait": {"tokenpace.wait_outcome"},
        "duration": {"tokenpace.outcome"},
        "prefill_speed": {"tokenpace.prompt_size", "tokenpace.cache"},
        "generation_time": set(),
        "generation_speed": {"tokenpace.reasoning"},
        "time_per_output_token": set(),
        "longest_pause": set(),
        "provider_duration": {"gen_ai.request.stream"},
        "throughput": {"gen_ai.request.stream"},
    }
    metrics = seen.metrics()
    assert metrics.keys() == further.keys() | {"calls", "tokens", "time", "active_calls"}
    for name, dimensions in further.items():
        (point,) = metrics[name].data.data_points
        assert (point.sum, point.attributes.keys()) == (full_call[name], COMMON | {"feature"} | dimensions)
        assert metrics[name].unit == ("{token}/s" if name.endswith(("speed", "throughput")) else "s")
        assert tuple(point.explicit_bounds) == catalog.FIGURES[name].buckets
        assert [exemplar.span_id for exemplar in point.exemplars] == [seen.spans()[0].context.span_id]


def test_the_kinds_of_token_are_disjoint(seen, full_call):
    tokens = {point.attributes["tokenpace.token_type"]: point.value for point in seen.points("tokens")}
    assert tokens == {"input": 5000, "cached_input": 15_000, "output": 20, "reasoning": 7}


@pytest.mark.clocked
def test_the_phases_add_up_to_the_span_but_for_the_frames_after_the_last_token(seen, full_call):
    (span,) = seen.spans()
    tail = full_call["provider_duration"] - full_call["time_to_first_token"] - full_call["generation_time"]
    assert seen.total("time") + tail == pytest.approx((span.end_time - span.start_time) / 1e9, abs=1e-5)


def test_connecting_is_taken_out_of_the_first_token_phase(seen):
    record(connect_time=0.25, time_to_first_token=1.0)
    assert by(seen, "time", "tokenpace.phase") == {"connect": 0.25, "first_token": 0.75}


def test_a_call_with_no_token_was_waiting_for_its_first(seen):
    record(outcome="cancelled", wait_outcome="cancelled", duration=2.0, overhead=0.25, retry_time=0.5)
    assert by(seen, "time", "tokenpace.phase") == {"overhead": 0.25, "retry": 0.5, "first_token": 1.25}


def test_retries_are_counted_by_their_cause(provider, seen):
    ask_openai(provider.play(refusal(429), refusal(503), chat(0, 0)))
    ask_openai(provider.play(refusal(429), chat(0, 0)))
    assert by(seen, "retries", "error.type") == {"429": 2, "503": 1}
    assert by(seen, "calls", "error.type") == {None: 2}


def test_a_service_tier_has_series_of_its_own(seen):
    record(), record(service_tier="flex"), record(service_tier="flex")
    assert by(seen, "calls", "tokenpace.service_tier") == {None: 1, "flex": 2}


def test_other_operations_are_in_their_one_histogram_only(provider, backend):
    backend.instrument(standard_metrics=True)
    reply = document({"model": "tiny", "data": [], "usage": {"prompt_tokens": 5, "total_tokens": 5}})
    for play in provider.play(reply), provider.play(refusal(429)):
        post("httpx", f"{play.url}/v1/embeddings", {"model": "tiny", "input": "Hello"})
    assert backend.metrics().keys() == {"operation.duration"}
    worked, failed = (point.attributes for point in backend.points("operation.duration"))
    assert worked.keys() == COMMON | {"gen_ai.operation.name"} and dict(failed) == {**worked, "error.type": "429"}


def test_a_call_is_active_until_it_ends(seen):
    with tokenpace.measure("tiny", provider="local"):
        assert seen.total("active_calls") == 1
    assert seen.total("active_calls") == 0


def test_calls_that_the_sampler_drops_are_still_counted():
    backend = Backend(ALWAYS_OFF).instrument()
    call(), call()
    assert not backend.spans() and backend.total("time_to_first_token") == backend.total("calls") == 2


def test_further_processors_do_not_count_a_call_again(seen):
    seen.tracer_provider.add_span_processor(tokenpace.SpeedProcessor())
    seen.tracer_provider.add_span_processor(tokenpace.SpeedProcessor(seen.meter_provider))
    call()
    assert seen.total("calls") == 1


@pytest.mark.parametrize("sampler", [ALWAYS_ON, ALWAYS_OFF], ids=["sampled", "dropped"])
def test_a_processors_meter_provider_serves_instrument(sampler):
    backend = Backend(sampler)
    backend.tracer_provider.add_span_processor(tokenpace.SpeedProcessor(backend.meter_provider))
    tokenpace.instrument(tracer_provider=backend.tracer_provider)
    call()
    assert backend.total("calls") == 1 and backend.points("active_calls")


def test_a_processor_changes_nothing_until_it_is_attached(backend):
    tokenpace.SpeedProcessor(backend.meter_provider)
    tokenpace.instrument(tracer_provider=backend.tracer_provider, console=True)
    call()
    assert backend.call() and not backend.metrics()


def test_a_processor_records_the_same_metrics_from_the_spans_alone(provider, seen):
    def samples(backend):
        return {
            (name, frozenset(point.attributes.items())): getattr(point, "sum", None) or point.value
            for name in backend.metrics().keys() - {"active_calls"}
            for point in backend.points(name)
            if getattr(point, "sum", 1)
        }

    with tokenpace.labels(feature="search"), tokenpace.session("job"):
        ask_openai(provider.play(refusal(429), chat(0, 0)))
    seen.tracer_provider.get_tracer("app").start_span("other", attributes={"tokenpace.outcome": "ok"}).end()
    tokenpace.uninstrument()
    replayed = Backend()
    for span in seen.spans():
        tokenpace.SpeedProcessor(replayed.meter_provider).on_end(span)
    assert samples(replayed) == samples(seen) and replayed.total("calls") == replayed.total("session.duration") == 1


def test_limits_on_spans_cost_no_metrics(backend):
    backend.tracer_provider = TracerProvider(span_limits=SpanLimits(max_attributes=2), shutdown_on_exit=False)
    backend.instrument()
    call()
    assert by(backend, "calls", "gen_ai.request.model") == {"tiny": 1}


def test_an_apps_routes_have_room_and_crowd_nothing_out(seen, caplog):
    def request(route, method):
        with tokenpace.labels(route=route), tokenpace.session(f"{method} {route}"):
            call()

    for number in range(200):
        request(f"/page-{number}", "GET"), request(f"/page-{number}", "POST")
    with tokenpace.labels(team="a"), tokenpace.session("job"):
        call()
    points = seen.points("calls") + seen.points("session.duration")
    assert len(points) == 201 + 401 and not caplog.records
    request("/one-too-many", "GET")
    assert by(seen, "calls", "route")["_other"] == 1


def test_models_past_fifty_fold_with_one_warning(seen, caplog):
    for number in range(60):
        call(f"model-{number}")
    counts = {point.attributes["gen_ai.request.model"]: point.value for point in seen.points("calls")}
    assert (len(counts), counts["_other"], len(caplog.records)) == (51, 10, 1)
    assert seen.calls(60)[-1]["gen_ai.request.model"] == "model-59"


def test_past_two_hundred_combinations_labels_fold_before_models(seen):
    for model in range(30):
        for team in range(20):
            with tokenpace.labels(team=team):
                call(f"model-{model}")
    points = [dict(point.attributes) for point in seen.points("calls")]
    assert len(points) == 220 and seen.total("calls") == 600
    assert "_other" not in {point["gen_ai.request.model"] for point in points}


def test_calls_that_fail_do_not_use_up_the_room_of_real_models(provider, seen):
    missing = provider.play(refusal(404)).url + CHAT_PATH
    for number in range(60):
        post("httpx", missing, {**CHAT, "model": f"typo-{number}"})
    call("real")
    with pytest.raises(KeyError), tokenpace.measure("real", provider="local"):
        assert by(seen, "active_calls", "gen_ai.request.model")["real"] == 1
        raise KeyError
    counts = collections.Counter()
    for point in seen.points("calls"):
        counts[point.attributes["gen_ai.request.model"]] += point.value
    assert (counts["real"], counts["_other"], len(counts)) == (2, 10, 52)


def test_a_sessions_phases_do_not_overlap_and_its_blocked_time_is_apart(seen):
    times = {"duration": 4.0, "model_time": 1.0, "other_time": 3.0, "retry_time": 0.5, "blocked_time": 0.25}
    recording = _runtime.current.exporter.start("ask", {"tokenpace.session.name": "ask"}, {}, now(), call=False)
    recording.end(now(), {f"tokenpace.session.{name}": value for name, value in times.items()})
    assert by(seen, "session.time", "tokenpace.phase") == {"model": 1.0, "retry": 0.5, "other": 2.5}
    assert by(seen, "session.blocked", "tokenpace.session.name") == {"ask": 0.25}


@pytest.mark.clocked
def test_the_default_cost_in_classic_series(provider, seen):
    with tokenpace.session("ask"):
        ask_openai(provider.play(chat()))
    assert seen.call()["time_per_output_token"]
    series = collections.Counter()
    for name, metric in seen.metrics().items():
        for point in metric.data.data_points:
            series[name.startswith("session.")] += len(point.bucket_counts) + 2 if hasattr(point, "count") else 1
    assert 190 < series[False] <= 210 and 55 < series[True] <= 70


def test_further_histograms_can_be_added_to_the_default_ones(seen):
    tokenpace.instrument(histograms="default, longest_pause")
    record(duration=1.0, longest_pause=0.5, provider_duration=0.9)
    assert {"duration", "longest_pause", "provider_duration"} - seen.metrics().keys() == {"provider_duration"}
