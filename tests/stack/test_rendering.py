"""The dashboard as Grafana's own packages show it, with frames from a real Prometheus."""

import re

import pytest
from support import fleet
from support.fleet import calls
from support.provider import completion

pytestmark = [pytest.mark.stack, pytest.mark.xdist_group("servers")]


@pytest.fixture(scope="module")
def shop(shops):
    return shops["native"]


@pytest.fixture(scope="module")
def shown(native, shop):
    return native.render(native.board(), service=[shop.service])


def fields(shown, title):
    (panel,) = (panel for panel in shown["panels"] if panel["title"] == title)
    return {field["name"]: field["texts"] for field in panel["fields"]}


def test_titles_read_as_words(shown):
    titles = [panel["title"] for panel in shown["panels"]]
    assert titles[:3] == ["First token within 2s", "Given up", "Time per token within 80ms"]
    assert {re.sub(r"^[\w ,]+", "", title) for title in titles} == {"", "(95% are faster)"}


def test_every_filter_offers_its_values(shown, shop):
    options = shown["options"]
    assert shop.service in options["Service"]
    assert set(options["Provider"]) == {call["gen_ai.provider.name"] for call in shop.calls}
    assert options["Model"] == ["batch", "embedder", "flaky", "long", "main", "voice"]
    assert {"450ms", "2s"} < set(options["First token limit"])


def test_every_panel_shows_named_numbers_with_their_unit(shown, native):
    number = r"[0-9][0-9,]*(\.[0-9]+)?"
    units = {"s": " (s|ms|µs)", "suffix:tok/s": " tok/s", "suffix:x": " x", "percentunit": "%", "locale": ""}
    for panel, source in zip(shown["panels"], native.board().panels, strict=True):
        # Calls in flight leave the graph five minutes after the shop has ended.
        assert panel["fields"] or panel["title"] == "Calls in flight", panel["title"]
        for field in panel["fields"] if source["type"] != "table" else ():
            assert re.fullmatch(r"[^{}$]+", field["name"]), panel["title"]
            assert re.fullmatch(number + units[source["fieldConfig"]["defaults"]["unit"]], *field["texts"]), panel


def test_a_tile_is_red_where_the_objective_is_missed(shown, shop):
    within = sum(call.get("tokenpace.perceived_time_to_first_token", 9) <= 2 for call in shop.calls)
    (met,), (given_up,) = (panel["fields"] for panel in shown["panels"][:2])
    assert (met["texts"], met["colors"]) == ([f"{within / 127:.2%}"], [shown["colors"]["red"]])
    assert (given_up["texts"], given_up["colors"]) == ([f"{3 / 130:.2%}"], [shown["colors"]["green"]])


def test_the_table_has_a_row_for_each_model(shown):
    table = fields(shown, "Models, worst first")
    assert list(table)[:4] == ["Provider", "Model", "Not served", "Given up"]
    rows = {
        row["Model"]: row
        for row in (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))
    }
    assert set(rows) == {"batch", "flaky", "long", "main", "voice"}
    assert (rows["flaky"]["Given up"], rows["flaky"]["Failed"], rows["main"]["Calls"]) == ("33.3%", "44.4%", "100")
    assert re.fullmatch(r"1\d\d tok/s", rows["main"]["Decode speed"])
    assert re.fullmatch(r"1\.\d+ s", rows["main"]["First token, median"])


def test_a_label_filters_and_splits_the_panels(native, shop):
    shown = native.render(native.board("--by=route"), service=[shop.service], by1=["/a.b"], ttft="4", percentile="50")
    assert shown["options"]["Route"] == ["/a.b"]
    assert fields(shown, "Calls") == {"calls": ["100"]}
    assert fields(shown, "Not served")["First token missed"] == ["0%"]
    assert fields(shown, "Models, worst first")["Route"] == ["/a.b"]
    (line,) = fields(shown, "Duration by model (50% are faster)")
    assert line.endswith(" main /a.b")
    (tile,) = shown["panels"][0]["fields"]
    assert (shown["panels"][0]["title"], tile["colors"]) == ("First token within 4s", [shown["colors"]["green"]])


def test_an_app_that_never_streams_has_an_objective_and_its_count_in_full(native, provider):
    native.send("unstreamed", fleet.command(calls(1001, provider.play(completion(0)), "m", stream=False)), 1001)
    shown = native.render(native.board("--duration=120s"), service=["unstreamed"])
    assert fields(shown, "Duration within 120s") == {"share": ["100.00%"]}
    table = fields(shown, "Models, worst first")
    assert list(table)[:2] == ["Provider", "Model"]
    assert fields(shown, "Calls")["calls"] == table["Calls"] == ["1,001"]
