"""Histograms and counters: complete, with the right dimensions, and bounded."""

import pytest
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from support.apps import ask_openai
from support.provider import chat
from support.telemetry import Backend

import tokenpace
from tokenpace._core import catalog

COMMON = {"gen_ai.provider.name", "gen_ai.request.model", "server.address"}


def call(model="tiny"):
    with tokenpace.measure(model, provider="local") as measured:
        measured.token()


@pytest.fixture
def full_call(provider, seen):
    with tokenpace.labels(feature="search"):
        ask_openai(provider.play(chat(prompt=20_000, cached=15_000, unsent=7)))
    return seen.call()


@pytest.mark.clocked
def test_each_histogram_holds_the_spans_figure_with_its_dimensions_and_an_exemplar(seen, full_call):
    further = {
        "time_to_first_token": {"tokenpace.prompt_size"},
        "time_to_first_answer_token": set(),
        "perceived_time_to_first_token": set(),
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
def test_the_phases_add_up_to_the_span(seen, full_call):
    (span,) = seen.spans()
    assert seen.total("time") == pytest.approx((span.end_time - span.start_time) / 1e9, abs=1e-5)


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


def test_a_processors_meter_provider_serves_instrument(backend):
    backend.tracer_provider.add_span_processor(tokenpace.SpeedProcessor(backend.meter_provider))
    tokenpace.instrument(tracer_provider=backend.tracer_provider)
    call()
    assert backend.total("calls") == 1 and backend.points("active_calls")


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


def test_one_kind_of_call_costs_under_300_series():
    histograms = [figure for key, figure in catalog.HISTOGRAMS.items() if not key.startswith("session.")]
    counters = 1 + 4 + len(catalog.PHASES) + 1
    assert sum(len(figure.buckets) + 3 for figure in histograms) + counters < 300
