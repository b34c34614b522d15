import random

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from support import commands
from support.collector import collecting
from support.commands import TOKENPACE, eventually, finish, interrupt, running, saved, watching

from tokenpace._cli.live.demo import scenes

DEMO = [*TOKENPACE, "demo"]


@pytest.fixture(scope="module")
def dead_url():
    with commands.dead_url() as url:
        yield url


@pytest.fixture(scope="module")
def tour(tmp_path_factory, dead_url):
    """One run, in surroundings that could break it: a proxy that is down, and a sampler that drops all."""
    folder = tmp_path_factory.mktemp("demo")
    hostile = {"http_proxy": dead_url, "ALL_PROXY": dead_url, "no_proxy": "a.test", "OTEL_TRACES_SAMPLER": "always_off"}
    with watching("--save", folder / "sent") as watch:
        result = finish(*DEMO, "--save", folder / "saved", OTEL_EXPORTER_OTLP_ENDPOINT=watch.url, **hostile)
        interrupt(watch)
    assert (result.returncode, result.stderr) == (0, "")
    result.calls, result.sent = saved(folder / "saved"), saved(folder / "sent")
    return result


def test_it_says_that_the_providers_are_simulated(tour):
    assert "simulated providers" in tour.stdout.splitlines()[0]


def test_each_scene_is_followed_by_its_row(tour):
    lines = tour.stdout.splitlines()
    rows = {line.partition(":")[0]: lines[number + 1] for number, line in enumerate(lines) if line.startswith("A ")}
    expected = {
        "A quick model": "420 in, 150 out",
        "A long prompt": "24,000 in (8,000 cached)",
        "A reasoning model": "220 out (160 reasoning)",
        "A slow app": "420 in, 60 out",
        "A flushed reply": "\N{EN DASH} (",
        "A retry": "2 attempts",
        "A failure": "(failed: overloaded)",
    }
    assert list(rows) == list(expected)
    assert all(expected[title] in row for title, row in rows.items()), tour.stdout


def test_the_calls_also_go_to_the_users_endpoint(tour):
    assert len(tour.calls) == 7
    assert tour.sent == tour.calls


@pytest.mark.clocked
def test_the_figures_are_those_that_the_providers_were_set_to(tmp_path):
    assert finish(*DEMO, "--save", tmp_path / "log").returncode == 0
    quick, long_prompt, reasoning, slow_app, flushed, retry, _ = saved(tmp_path / "log")
    speeds = [call.get("tokenpace.generation_speed") for call in (quick, long_prompt, reasoning, slow_app, retry)]
    assert speeds == pytest.approx([200, 125, 250, 100, 200], rel=0.15)
    assert long_prompt["tokenpace.prefill_speed"] == pytest.approx(20_000, rel=0.15)
    assert slow_app["tokenpace.consumer_lag"] > 0.5
    assert flushed["tokenpace.withheld"] == "short_generation"


def metric_names(collector):
    exports = [ExportMetricsServiceRequest.FromString(body) for path, body in collector.posts if "metrics" in path]
    scopes = [scope for export in exports for resource in export.resource_metrics for scope in resource.scope_metrics]
    return {metric.name for scope in scopes for metric in scope.metrics}


def test_the_loop_exports_metrics_as_it_goes_and_ends_at_ctrl_c(tmp_path):
    command = [*DEMO, "--loop", "--save", tmp_path / "log"]
    with collecting() as collector, running(*command, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url) as demo:
        eventually(lambda: {"tokenpace.calls", "tokenpace.session.duration"} <= metric_names(collector))
        assert interrupt(demo) == 0
        assert any(line.startswith("Ranking") for line in demo.out.rest())
    assert {record["feature"] for record in saved(tmp_path / "log")} == {"chat", "agent"}


def test_the_loops_traffic_has_every_kind_of_call():
    chance = random.Random(0)
    made = [scenes._improvise(model, chance) for model in scenes._MODELS for _ in range(100)]
    scripts = [scene.fields["script"] for scene in made]
    for oddity in ("cached", "reasoning", "hides_reasoning", "pause", "served_by", "refusals", "error"):
        assert any(script[oddity] for script in scripts), oddity
    assert any(script["input"] > 64_000 for script in scripts)
    assert any(scene.work for scene in made) and any(scene.leaves_after for scene in made)
    assert not all(scene.stream for scene in made)


def test_an_endpoint_that_is_down_is_one_line(dead_url):
    result = finish(*DEMO, "--base-url", dead_url, "--model", "gpt")
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "cannot reach --base-url" in line


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["--model", "gpt"], {}, "go together"),
        (["--model", "gpt", "--base-url", "no-scheme/v1"], {}, "http or https URL"),
        ([], {"OTEL_SDK_DISABLED": "true"}, "OTEL_SDK_DISABLED"),
    ],
)
def test_bad_settings_are_one_line(arguments, variables, message):
    result = finish(*DEMO, *arguments, **variables)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and message in line
