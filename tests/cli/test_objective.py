import argparse

import pytest

from tokenpace._cli.analysis import dimensions, objective
from tokenpace._cli.analysis.objective import PRESETS, Limits, Objective, parse_duration
from tokenpace._cli.errors import UsageError
from tokenpace._core import names


def arguments(*argv):
    parser = argparse.ArgumentParser()
    objective.add_arguments(parser)
    dimensions.add_argument(parser, "")
    return parser.parse_args(argv)


def parse(*argv, defaults=None):
    return objective.from_arguments(arguments(*argv), defaults)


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
    assert parse("--preset", "llama2-70b", "--ttft", "1s") == Objective(Limits(1.0, 0.2), 99, "call", 10)


def test_no_flag_means_no_limits():
    assert parse() is None


@pytest.mark.parametrize("preset", PRESETS.values())
def test_every_preset_lies_on_bucket_edges(preset):
    assert preset.ttft in objective.FIGURES["call"]["ttft"].buckets
    assert preset.tpot in objective.FIGURES["call"]["tpot"].buckets


def test_defaults_stand_where_no_flag_does():
    found = parse("--ttft", "1s", "--on", "session", "--given-up", "0", defaults=Limits(2.0, 0.08))
    assert found == Objective(Limits(1.0, 0.08), 99, "session", 0)


def test_limits_in_words():
    assert str(parse("--duration", "10s", "--ttft", "2s").limits) == "first token within 2s and duration within 10s"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--objective", "95"], "needs a limit"),
        (["--ttft", "1s", "--objective", "0.99"], "write 99"),
        (["--on", "session"], "needs a limit"),
        (["--on", "session", "--tpot", "80ms"], "a limit on calls"),
        (["--duration", "1s", "--given-up", "5"], "needs a limit on the first token"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(flags, cause):
    with pytest.raises(UsageError, match=cause):
        parse(*flags)


def test_by_has_one_vocabulary():
    found = dimensions.from_arguments(arguments("--by", "host,server, service_tier", "--by", "tier,label:tier,route"))
    assert [each.key for each in found] == [names.HOST, names.SERVICE_TIER, "tier", "route"]
