"""Logs that are out of the ordinary: old, short, long, wide, or full of markup."""

import json

from support.call_logs import FORMAT_1, call, failure, session, stream, write
from support.pages import assert_says_what_report_does

from tokenpace._cli.page import saved
from tokenpace._core import names


def test_the_last_releases_log_opens_on_its_calls_and_has_waterfalls_and_plots(show, kind):
    reader = show(kind, FORMAT_1)
    assert len(reader.table("Calls")) == 8 and reader.page.locator(".plot").count() == 0

    with reader.redrawn():
        reader.card("Calls").get_by_role("link", name="thinker").last.click()
    assert reader.terms()["Output tokens"] == "1,000 (799 hidden reasoning + 201 answer)"
    reader.go(tab="calls", find="tiny")
    reader.open("Calls", "tiny")
    assert reader.terms()["example.unknown_key"] == "kept"
    reader.go(tab="calls", find="429")
    assert reader.card("Calls").locator("td [title]", has_text="\N{EN DASH}").first.get_attribute("title") == (
        "failed: 429"
    )

    reader.go(tab="figures", figure="prefill_speed")
    assert [(each["x"], each["y"]) for each in reader.traces("By input tokens")] == [([20_000], [10_000])]
    assert [each["x"] for each in reader.traces("Distribution")] == [[10_000]]


def test_without_span_ids_a_sessions_calls_are_found_by_name_and_time(show, kind, tmp_path):
    inside = call("inside", {names.SESSION: "agent"}, duration=1.0)
    records = [inside, session(calls=1, duration=2.5), call("beside", duration=1.0), inside, inside]
    reader = show(kind, write(tmp_path / "old.jsonl", records))
    reader.go(tab="sessions")
    reader.open("Sessions", "agent")
    assert [(row["Step"], row["At"]) for row in reader.table("Waterfall")] == [("gap", "0ms"), ("inside", "2.00s")]


def test_users_text_stays_text(show, kind, tmp_path):
    text = '</script><img src=x><a href="x">%{x}</a><!--&lt;'
    labelled = stream(model=text, more={text: text, "__proto__": text, names.SESSION: text, names.TOOL_CALLS: [text]})
    records = [session(text, calls=20, duration=30.0), *[labelled] * 20, failure(text, text)]
    reader = show(kind, write(tmp_path / "calls.jsonl", records), "--ttft", "1ms")
    assert reader.column("Ranking", "model / provider") == [f"{text} / north"]
    reader.traces("Decode speed, tok/s")
    reader.page.locator(".plot").last.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 0, pointNumber: 0}])")
    assert reader.page.locator(".hovertext .name").text_content() == f"{text} / north"
    for tab in ("overview", "calls", "sessions", "figures", "checks"):
        reader.go(tab=tab, by="__proto__")
        assert reader.page.locator("img, a[href=x]").count() == 0
    reader.go(tab="calls")
    reader.open("Calls", text)
    assert reader.page.locator("img, a[href=x]").count() == 0
    assert reader.terms()["Outcome"] == f"error: {text}"
    for element in reader.page.locator("script[type='application/json']").all():
        assert json.loads(element.text_content())


def test_among_hundreds_of_groups_the_one_that_missed_and_the_total_are_shown(show, tmp_path):
    records = [stream(model=f"m{number}") for number in range(300)] + [stream(9.0, 1.0, "z")]
    argv = write(tmp_path / "calls.jsonl", records), "--ttft", "2s", "--min-calls", 1
    reader = show("saved", *argv)
    assert_says_what_report_does(reader, *argv)
    first = reader.table("Ranking")[0]
    assert (first["#"], first["model / provider"], first["Within limits"]) == ("301", "z / north", "MISSED0%")
    assert "lines for 8 of the groups" in reader.card("Ranking").text_content()
    reader.go(tab="checks")
    last = [(row["model"], row["objective"]) for row in reader.table("Calls within the limits")[-2:]]
    assert last == [("z", "MISSED"), ("all calls", "met")]


def test_the_page_names_its_baseline_and_each_change_in_words(show, tmp_path):
    new, old = (write(tmp_path / name, [stream(speed=speed)] * 600) for name, speed in (("new", 50.0), ("old", 100.0)))
    reader = show("saved", new, "--baseline", old, "--figure", "decode_speed")
    assert reader.page.locator("#source").text_content() == "new, against old"
    assert reader.verdicts() == [
        "Worse than the baseline: small / north, typical decode speed -50.0%; small / north, P05 decode speed -50.0%."
    ]


def test_a_log_too_long_for_the_page_keeps_its_slowest_and_failed_calls_and_its_whole_figures(
    show, tmp_path, monkeypatch
):
    monkeypatch.setattr(saved, "NEWEST", 30)
    monkeypatch.setattr(saved, "OLDER", 1)
    records = [stream(first=99.0), failure(), *[stream(first=2.0)] * 200, *[stream(first=1.0)] * 30]
    reader = show("saved", write(tmp_path / "calls.jsonl", records))
    assert [(row["Calls"], row["First token P50"]) for row in reader.table("Ranking")] == [("232", "2.00s")]
    assert reader.column("Slowest calls", "App waited")[:2] == ["99.0s", "1.00s"]
    assert "holds the newest 30 calls" in reader.page.locator("#notes").text_content()
    reader.go(tab="calls", find="503")
    assert reader.column("Calls", "Outcome") == ["error 503"]


def test_every_line_that_the_report_takes_is_on_the_page(show, tmp_path):
    log = write(tmp_path / "calls.jsonl", [stream(model=model) for model in ("plain", "comma", "odd")])
    plain, comma, odd = log.read_text().splitlines()
    odd = json.loads(odd) | {names.OUTCOME: "cancelled", names.FINISH_REASONS: True, names.TOOL_CALLS: {"a": 1}}
    log.write_text(f"{plain}\n\n{comma[:-1]},}}\n{json.dumps(odd)}\n", "utf-8-sig")
    assert [name.split()[0] for name in show("saved", log).column("Calls", "Model")] == ["odd", "comma", "plain"]
    log.write_text(f"{plain}\n{comma[:-1]},}}\n")
    assert [name.split()[0] for name in show("saved", log).column("Calls", "Model")] == ["comma", "plain"]
