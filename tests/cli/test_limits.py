import argparse

import pytest

from tokenpace._cli.analysis import limits
from tokenpace._cli.analysis.limits import PRESETS, Limits, parse_duration
from tokenpace._cli.errors import UsageError
from tokenpace._core import catalog, names

FIRST = catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.name
EACH = catalog.TIME_PER_OUTPUT_TOKEN.name
WAIT = catalog.UNANSWERED_WAIT.name


def parse(*argv):
    parser = argparse.ArgumentParser()
    limits.add_arguments(parser)
    limits.add_duration_argument(parser)
    return Limits.from_arguments(parser.parse_args(argv))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("175ms", 0.175), ("4.1ms", 0.0041), ("2s", 2), (".5 s", 0.5), ("10m", 600), ("24h", 86_400), ("7d", 604_800)],
)
def test_a_duration_is_read_exactly(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["80", "", "ms", "-1s", "0s", "nans", "1e999s", "1,5s", "2 fortnights"])
def test_what_is_no_positive_duration_is_refused(text):
    with pytest.raises(UsageError, match="duration"):
        parse_duration(text)


def test_a_bad_limit_names_its_flag(capsys):
    with pytest.raises(SystemExit, match="2"):
        parse("--tpot", "80")
    assert "--tpot: '80' is not a duration" in capsys.readouterr().err


def test_a_flag_wins_over_the_preset():
    assert parse("--preset", "llama2-70b", "--ttft", "1s") == Limits(1.0, 0.2)


def test_no_flag_means_no_limits():
    assert not parse()


@pytest.mark.parametrize("preset", PRESETS.values())
def test_every_preset_lies_on_bucket_edges(preset):
    assert preset.ttft in catalog.PERCEIVED_TIME_TO_FIRST_TOKEN.buckets
    assert preset.tpot in catalog.TIME_PER_OUTPUT_TOKEN.buckets


@pytest.mark.parametrize(
    ("outcome", "figures", "verdict"),
    [
        ("ok", {FIRST: 2.0, EACH: 0.08}, True),
        ("ok", {FIRST: 2.1, EACH: 0.01, catalog.TIME_TO_FIRST_TOKEN.name: 0.3}, False),
        ("ok", {FIRST: 1.0, EACH: 0.09}, False),
        ("ok", {FIRST: 1.0}, True),
        ("ok", {}, None),
        ("error", {FIRST: 0.1}, False),
        ("cancelled", {WAIT: 2.5}, False),
        ("cancelled", {WAIT: 1.5}, None),
        ("cancelled", {FIRST: 1.0}, True),
    ],
)
def test_a_call_is_judged_on_what_its_user_saw(outcome, figures, verdict):
    assert Limits(2.0, 0.08).met_by({names.OUTCOME: outcome, **figures}) is verdict


def test_a_duration_alone_is_a_limit():
    assert parse("--duration", "10s") == Limits(duration=10.0)
    assert str(parse("--duration", "10s", "--ttft", "2s")) == "first token within 2s and duration within 10s"


@pytest.mark.parametrize(
    ("outcome", "seconds", "verdict"),
    [("ok", 10, True), ("ok", 11, False), ("error", 1, False), ("cancelled", 11, False), ("cancelled", 9, None)],
)
def test_a_call_misses_the_duration_if_it_failed_or_ran_past_it(outcome, seconds, verdict):
    assert Limits(duration=10.0).met_by({names.OUTCOME: outcome, catalog.DURATION.name: seconds}) is verdict


@pytest.mark.parametrize(
    ("figures", "verdict"),
    [
        ({"duration": 10}, True),
        ({"duration": 11, "time_to_first_token": 1}, False),
        ({"duration": 5, "time_to_first_token": 3}, False),
        ({"duration": 5, "unanswered_wait": 5}, False),
    ],
)
def test_a_session_is_judged_on_its_own_figures(figures, verdict):
    session = {f"tokenpace.session.{key}": value for key, value in figures.items()}
    assert Limits(2.0, 0.08, 10.0).met_by_session(session) is verdict
