"""The page judges as `report` does, and never looks healthy over calls that were not served."""

import itertools
import random
from datetime import timedelta

import pytest
from support import cases
from support.call_logs import FORMAT_1, START, document, report, write
from support.pages import address, assert_says_what_report_does

from tokenpace._core import names

LIMIT = "--ttft", cases.LIMIT


def call(wait, ended_by="token", model="small", speed=100.0, outcome=None, **figures):
    record = cases.call(wait, ended_by, outcome) | {names.MODEL: model}
    if ended_by == "token" and speed and not outcome:
        figures |= {"decode_speed": speed, "time_per_output_token": 1 / speed, "usage.output_tokens": 200}
    return record | {f"tokenpace.{key}": value for key, value in figures.items()}


@pytest.mark.parametrize("on", ["call", "session"])
def test_every_case_has_its_mark(show, kind, tmp_path, on):
    own = [case for case in cases.CASES if case.on == on]
    log = write(tmp_path / "cases.jsonl", [case.record | {"case": case.name} for case in own])
    reader = show(kind, log, *LIMIT, "--on", on, tab="calls")
    assert_says_what_report_does(reader, log, *LIMIT, "--on", on)
    for case in own:
        reader.go(tab=f"{on}s", find=case.name)
        assert f" 1 {case.mark.value}" in reader.text("#counts"), case.name


def test_every_mix_has_its_verdict(show, tmp_path):
    reader = show("saved", FORMAT_1, tab="calls")
    for number, mix in enumerate(cases.MIXES):
        # It is saved over the open page, as a new window for each would be slow.
        with address("saved", tmp_path, write(tmp_path / f"{number}.jsonl", mix.records), *LIMIT, "--on", mix.on):
            reader.page.reload()
        tone = reader.page.locator("#verdicts p").first.get_attribute("class")
        assert (reader.text("#source"), tone) == (f"{number}.jsonl", f"verdict {'good' if mix.passes else 'bad'}"), (
            mix.name
        )


def test_the_reports_verdict_stays_under_any_grouping_and_filter(show, tmp_path):
    records = [call(0.5) | {"region": "eu"}] * 200 + [call(3.0, model="slow") | {"region": "eu"}] * 20
    argv = write(tmp_path / "calls.jsonl", records), *LIMIT, "--objective", "90"
    reader = show("saved", *argv)
    assert report(*argv).status == 1 and "slow / north" in " ".join(reader.verdicts())
    assert_says_what_report_does(reader, *argv)
    verdict = reader.verdicts()
    reader.choose("Group by", "region")
    assert reader.verdicts() == verdict and reader.page.locator(".verdict.good").count() == 0
    reader.choose("Model", "small")
    assert reader.verdicts()[0] == f"{verdict[0]} (For the whole log.)"
    assert reader.text("#counts") == "The calls in this view: 200 met, 0 missed, 0 given up, 0 not judged."


def test_groups_are_ranked_by_a_typical_reply_and_failing_never_helps(show, tmp_path):
    records = [
        *[call(2.0, model="late", speed=400.0)] * 20,
        *[call(0.2, model="prompt", speed=200.0)] * 20,
        *[call(0.1, model="hangs", speed=900.0)] * 16,
        *[call(1.0, "cancelled", "hangs")] * 4,
        *[call(0.01, "error", "down")] * 20,
        call(0.1, model="few"),
    ]
    log = write(tmp_path / "calls.jsonl", records)
    reader = show("saved", log)
    shown = [(row["#"], row["model / provider"].split()[0], row["Typical reply"]) for row in reader.table("Ranking")]
    assert shown == [
        ("1", "prompt", "1.20s"),
        ("2", "late", "2.50s"),
        ("3*", "hangs", "322ms"),
        ("unranked", "few", "2.10s"),
        ("unranked", "down", "no answer"),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_ranking_of_any_view_is_that_of_the_report(show, tmp_path, seed):
    """Each seed has another basis, and the second has ties."""
    chance, records = random.Random(seed), []
    for model in range(12):
        wait, failing = chance.uniform(0.1, 2), chance.choice([0, 0, 0.08, 0.2, 0.35, 0.6])
        speed = [chance.uniform(30, 300), None, 50.0][seed]
        for _ in range(chance.randint(15, 60)):
            ended_by = chance.choice(["error", "cancelled", "interrupted"]) if chance.random() < failing else "token"
            record = call(round(wait) + 0.5 if seed == 1 else wait * chance.uniform(1, 2), ended_by, speed=speed)
            records.append((cases.whole(wait) if (seed, model) == (2, 0) else record) | {"team": f"t{model}"})
    log = write(tmp_path / "calls.jsonl", records)
    reader, ranking = show("saved", log), document(log, "--by", "team")["ranking"]
    reader.choose("Group by", "team")
    assert ranking["basis"] == ["typical reply", "wait", "duration"][seed]
    assert ranking["basis"] in reader.card("Ranking").locator("header").text_content()
    shown = {row["team"]: row["#"].rstrip("*") for row in reader.table("Ranking")}
    assert shown == {each["by"]["team"]: str(each["rank"] or "unranked") for each in ranking["groups"]}


def test_the_trend_shows_an_outage_when_it_happened_and_draws_no_line_across_it(show, tmp_path):
    log, days = tmp_path / "calls.jsonl", [call(0.5), call(0.1, "error"), call(1.5, "cancelled"), call(0.5)]
    for day, record in enumerate(days):
        for hour in range(12):
            write(log, [record] * 5, START + timedelta(days=day, hours=hour / 4))
    reader = show("saved", log, *LIMIT)
    for title in ("Stream wait", "Decode speed, tok/s"):
        traces = reader.traces(title)
        lanes = {each["y"][0]: {time[:10] for time in each["x"]} for each in traces if isinstance(each["y"][0], str)}
        assert lanes == {"failed": {"2026-03-03"}, "given up": {"2026-03-04"}}
        (line,) = (each for each in traces if "lines" in each["mode"])
        drawn = [value and time[:10] for time, value in zip(line["x"], line["y"], strict=True)]
        assert [day for day, _ in itertools.groupby(drawn)] == ["2026-03-02", None, "2026-03-05", None]


def test_a_voice_log_opens_on_its_late_and_dry_turns(show, kind, tmp_path):
    def turn(name, first_audio, gap=0.0):
        audio = {"time_to_first_audio": first_audio, "audio_gap": gap, "audio_speed": 2.5, "withheld": "audio"}
        return call(first_audio, model="voice", speed=None, **audio) | {"turn": name}

    log = write(tmp_path / "calls.jsonl", [turn("dry", 0.4, 1.5), *[turn("fine", 0.4)] * 20, turn("late", 4.0)])
    reader = show(kind, log, *LIMIT)
    first = reader.page.locator("main .card header").first.text_content()
    assert first.startswith("Late and dry turnsOf 22 spoken turns, 1 came late or never and 1 ran dry.")
    shown = [(row["Session and labels"], row["Outcome"]) for row in reader.table("Late and dry turns")]
    assert shown == [("turn=late", "missed"), ("turn=dry", "ran dry 1.50s")]


def test_the_reasons_given_are_the_true_ones(show, tmp_path):
    records = [
        call(0.5, model="broke", outcome="error"),
        call(0.5, model="text"),
        call(0.5, model="voice", speed=None, time_to_first_audio=0.5, withheld="audio"),
        call(4.0, "interrupted", "barged") | {names.FINISH_REASONS: ["interrupted"]},
    ]
    reader = show("saved", write(tmp_path / "calls.jsonl", records), *LIMIT)
    reader.go(tab="calls")
    dash = reader.card("Calls").locator("tr", has_text="text").locator("[data-key='First audio'] span")
    assert dash.get_attribute("title") == "the reply had no audio"
    reader.open("Calls", "broke")
    assert "failed" in reader.text("dialog .verdict") and "first token" not in reader.text("dialog .verdict")
    reader.go(tab="calls")
    reader.open("Calls", "barged")
    assert "the user broke in" in reader.terms()["Decode speed"] and "app left" not in reader.text("dialog")
