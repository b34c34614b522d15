from fractions import Fraction

import pytest
from support import cases
from support.call_logs import call, document, failure, log_of, report, session, stream, write

from tokenpace._cli.analysis import judge, verdicts
from tokenpace._cli.analysis.dimensions import dimension
from tokenpace._cli.analysis.findings import find
from tokenpace._cli.analysis.objective import Limits, Mark, Objective, parse_duration
from tokenpace._core import names

PLAIN = cases.whole(1.0)
GIVEN_UP = cases.call(1.5, "cancelled")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


def judged(records, percent=99, by=(), on="call", **limits):
    objective = Objective(Limits(**limits or {"ttft": 2.0}), Fraction(str(percent)), on)
    by = [dimension(name) for name in by]
    return find(log_of(records, by), by, objective, figures=())


def verdict(records, *args, **options):
    (found,) = judged(records, *args, **options).verdicts()
    return found


def shares(records, **options):
    return judged(records, **options).judgement.overall.shares


@pytest.mark.parametrize("on", ["call", "session"])
def test_the_table_of_cases(log, on):
    chosen = [case for case in cases.CASES if case.on == on]
    write(log, [case.record | {"case": case.name} for case in chosen])
    found = document(log, "--by", "case", "--on", on, "--ttft", cases.LIMIT)["objective"]["groups"][:-1]

    def mark(group):
        within, judged = (group["limits"]["ttft"][key] for key in ("within", "judged"))
        return (
            Mark.MET if within else Mark.MISSED if judged else Mark.GIVEN_UP if group["given_up"] else Mark.NOT_JUDGED
        )

    assert {group["by"]["case"]: mark(group) for group in found} == {case.name: case.mark for case in chosen}
    rows = getattr(log_of(case.record for case in chosen), f"{on}s")
    marks = judge.marks(rows, Objective(Limits(parse_duration(cases.LIMIT)), on=on))
    assert [mark for mark, _ in marks["ttft"]] == [case.mark for case in chosen]


@pytest.mark.parametrize("mix", cases.MIXES, ids=lambda mix: mix.name)
def test_the_table_of_mixes(log, mix):
    assert report(write(log, mix.records), "--on", mix.on, "--ttft", cases.LIMIT).status == (0 if mix.passes else 1)


@pytest.mark.parametrize(
    ("slow", "percent", "met"), [(10, 99, True), (11, 99, False), (1, 99.9, True), (2, 99.9, False)]
)
def test_enough_calls_must_be_within_the_limit(slow, percent, met):
    assert judged([stream(first=2.0)] * (1000 - slow) + [stream(first=2.001)] * slow, percent).judgement.met is met


def test_giving_up_has_a_limit_of_its_own(log):
    write(log, [stream()] * 30 + [GIVEN_UP] * 20)
    status, out, _ = report(log, "--ttft", "2s")
    assert status == 1
    assert out.startswith("Objective missed: 40% of 50 streams were given up before 2s; at most 10% may be.")
    assert report(log, "--ttft", "2s", "--given-up", 40).status == 0


def test_a_group_that_is_given_up_is_not_hidden_by_a_larger_one():
    found = verdict([stream()] * 400 + [GIVEN_UP | {names.MODEL: "rare"}] * 20)
    assert "100% of 20 streams of rare / north were given up" in found.sentence


def test_interrupted_streams_do_not_water_down_those_given_up():
    assert judged([stream()] * 20 + [GIVEN_UP] * 5 + [cases.call(0.5, "interrupted")] * 100).judgement.met is False


def test_a_verdict_says_how_many_calls_it_could_not_judge_and_why():
    found = verdict([stream()] * 50 + [PLAIN] * 3 + [GIVEN_UP] * 2 + [cases.call(0.5, "empty")])
    assert found == (
        True,
        "Objective met: 100% of 50 judged calls had first token within 2s; 99% must. 6 calls could not be judged: "
        "3 not streamed; 2 given up by the app before the limit; 1 with an empty reply.",
        (),
    )


def test_a_long_reply_that_could_not_be_decoded_is_no_long_wait():
    found = judged([stream()] * 20 + [cases.call(9.0, "empty") | {names.WITHHELD: "unreadable"}] * 30)
    assert found.verdicts()[0].sentence.endswith("could not be judged: 30 with a reply that could not be decoded.")
    assert (found.judgement.met, list(found.ranking.waits.values())) == (True, [0.5])


def test_a_check_that_can_judge_nothing_still_tells_of_the_failures():
    assert verdict([PLAIN] * 3 + [cases.whole(1.0, "error")] * 50).sentence.endswith(": 50 failed; 3 not streamed.")


def test_the_first_token_limit_judges_what_the_app_waited():
    assert shares([stream(first=0.2) | {"tokenpace.stream_wait": 3.0}]) == {"ttft": (0, 1)}


def test_two_limits_give_the_share_within_each_and_within_both():
    records = [stream(), stream(first=3.0), stream(speed=4.0), stream()]
    assert shares(records, ttft=2.0, tpot=0.2) == {"ttft": (3, 4), "tpot": (3, 4), "both": (2, 4)}


def test_short_replies_do_not_water_down_misses_of_tpot():
    short = cases.call(0.1, "token") | {names.WITHHELD: "short_generation"}
    assert judged([short] * 300 + [stream(speed=1.0)], ttft=2.0, tpot=0.2).judgement.met is False


@pytest.mark.parametrize("bad", [stream(first=9.0, model="rare"), failure("rare")])
def test_a_group_that_misses_is_not_hidden_by_a_larger_one(bad):
    sentence = verdict([stream()] * 400 + [bad] * 20, 90).sentence
    assert sentence.startswith(
        "Objective missed: 0% of 20 judged calls of rare / north had first token within 2s; 90% must."
    )


def test_a_small_group_counts_only_towards_the_whole_but_is_named_if_nothing_of_it_works():
    found = judged([stream()] * 400 + [failure("down")] * 10 + [GIVEN_UP | {names.MODEL: "down"}] * 9, 90)
    assert (found.judgement.met, found.outages()) == (
        True,
        ["Every call failed or went unanswered: down / north (19)."],
    )


@pytest.mark.parametrize("by", ["prompt-size", "streaming"])
def test_a_group_that_only_its_failures_can_speak_for_counts_only_towards_the_whole(by):
    records = [stream(prompt_size="<1k")] * 400 + [PLAIN] * 50 + [cases.whole(0.1, "error")] * 20
    assert [judged(records, percent, [by]).judgement.met for percent in (95, 96)] == [True, False]


def test_failed_streams_miss_though_the_calls_that_worked_were_not_streamed():
    assert judged([cases.call(0.1, "error")] * 30 + [PLAIN] * 5).judgement.met is False


@pytest.mark.parametrize(
    ("records", "flags", "why"),
    [
        ([PLAIN] * 30 + [failure()], ("--tpot", "80ms"), "time per token within 80ms: 30 with no time per token"),
        ([GIVEN_UP] * 5, ("--ttft", "2s"), "first token within 2s: 5 given up by the app"),
    ],
)
def test_a_limit_that_no_call_can_be_judged_on_does_not_pass(log, records, flags, why):
    status, out, err = report(write(log, records), *flags)
    assert (status, out) == (2, "")
    assert f"No call can be judged on {why}" in err


def test_a_run_in_which_nothing_was_answered_is_a_miss():
    assert judged([failure()] * 3 + [GIVEN_UP], tpot=0.08).judgement.met is False


def test_a_near_miss_is_not_rounded_to_the_objective():
    assert "Objective missed: 98.99% of 299" in verdict([stream()] * 296 + [stream(first=9.0)] * 3).sentence


def test_a_miss_names_the_limit_that_failed_and_no_other():
    found = verdict([stream()] * 197 + [stream(speed=1.0)] * 3, ttft=2.0, tpot=0.2)
    assert found == verdicts.Verdict(
        False,
        "Objective missed: 98.5% of 200 judged calls had time per token within 200ms; 99% must. Every call was judged.",
        ["small / north: 3 missed of 200 calls. Cause: generation."],
    )


def test_groups_do_not_repeat_what_all_calls_miss():
    sentence = verdict([stream(first=9.0, model="a"), stream(first=9.0, model="b")] * 20).sentence
    assert sentence.startswith("Objective missed: 0% of 40 judged calls had first token within 2s; 99% must.")


def test_a_call_misses_the_duration_if_it_failed_or_ran_past_it():
    table = [(10, "ok", "met"), (11, "ok", "missed"), (1, "error", "missed"), (11, "cancelled", "missed")]
    table.append((9, "cancelled", "not judged"))
    log = log_of(cases.whole(seconds, outcome) for seconds, outcome, _ in table)
    marks = judge.marks(log.calls, Objective(Limits(duration=10.0)))
    assert [mark for mark, _ in marks["duration"]] == [mark for *_, mark in table]


def test_sessions_are_judged_on_their_duration_and_not_on_their_calls():
    records = [call(duration=9.0), session(duration=4.0), session(duration=6.0)]
    assert shares(records, on="session", duration=5.0) == {"duration": (1, 2)}
