"""What can be checked of `tokenpace dashboard` with no server."""

import re

import pytest
from support.grafana import Dashboard

from tokenpace._cli.monitoring import promql
from tokenpace._core import catalog

FLAGS = [
    [],
    ["--native", "--by=route,server"],
    ["--by=service-tier"],
    ["--on=session", "--duration=10s", "--by=service"],
]


@pytest.fixture(params=FLAGS, ids=" ".join)
def board(request):
    return Dashboard(*request.param)


def test_it_needs_no_particular_data_source_and_no_recording_rule(board):
    assert {part["datasource"]["uid"] for part in board.panels + board.targets} == {"${datasource}"}
    assert not [target for target in board.targets if "tokenpace:" in target["expr"]]


def test_it_reads_the_default_histograms_and_no_others(board):
    read = {key for key, figure in catalog.HISTOGRAMS.items() if promql.histogram(figure) in str(board.targets)}
    assert read == catalog.DEFAULT_HISTOGRAMS


def test_panels_have_descriptions_and_ids_and_fill_the_grid_without_overlap(board):
    shown = board.model["panels"]
    boxes = [panel["gridPos"] for panel in shown]
    cells = [(b["x"] + x, b["y"] + y) for b in boxes for x in range(b["w"]) for y in range(b["h"])]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]
    rows = [panel for panel in shown if panel["type"] == "row"]
    assert {sum(panel["gridPos"]["w"] for panel in row["panels"]) for row in rows if row["collapsed"]} == {24}
    assert len({panel["id"] for panel in rows + board.panels}) == len(rows + board.panels)
    assert all(panel["description"] for panel in board.panels)


def test_every_variable_is_defined_once_and_used(board):
    used = set(re.findall(r"\$\{?([a-z]\w*)", str(board.panels)))
    assert sorted(used) == sorted(variable["name"] for variable in board.model["templating"]["list"])


@pytest.mark.parametrize("flags", [[], ["--by=route"], ["--on=session", "--by=route"]], ids=" ".join)
def test_a_native_query_is_a_few_lines(flags):
    queries = [target["expr"] for target in Dashboard("--native", *flags).targets]
    assert max(len(" ".join(query.split())) for query in queries) <= 900
    assert max(query.count("\n") for query in queries) < 12


@pytest.mark.parametrize(
    ("on", "wait", "table", "phases"),
    [
        ("call", "First token within $ttft", "Models, worst first", "Time per call, by phase"),
        ("session", "First text within $ttft", "Sessions, worst first", "Time per session, by phase"),
    ],
)
def test_the_first_screen_says_whether_users_are_served_who_is_not_and_why(on, wait, table, phases):
    board = Dashboard("--on", on)
    shown = [panel for panel in board.model["panels"] if panel["type"] != "row"]
    first = [panel["title"] for panel in shown if panel["gridPos"]["y"] < 18]
    assert first == [wait, "Given up", "Time per token within $tpot", "Calls", "Not served", table, phases]
    assert (len(shown), len(board.panels)) == (10, 24)


def test_it_opens_on_the_objective_that_it_was_given():
    board = Dashboard("--preset=llama2-70b-interactive", "--duration=20s", "--objective=99.9", "--given-up=20")
    chosen = {name: each["current"]["value"] for name, each in board.variables.items() if "options" in each}
    assert chosen == {"percentile": "95", "ttft": "0.45", "tpot": "0.04", "duration": "20"}
    met, given_up = (panel["fieldConfig"]["defaults"]["thresholds"]["steps"][1] for panel in board.panels[:2])
    assert (met, given_up) == ({"value": 0.999, "color": "green"}, {"value": 0.200000001, "color": "red"})


def test_a_label_that_sessions_lack_neither_filters_nor_splits_them():
    queries = [target["expr"] for target in Dashboard("--on=session", "--by=route,server").targets]
    of_sessions = [query for query in queries if "tokenpace_session_" in query]
    assert of_sessions
    assert all("route=~" in query and "server_address" not in query for query in of_sessions)
