"""The guide's commands run, and the pages' numbers are the code's."""

import shlex
from pathlib import Path

from support.call_logs import FORMAT_2, document, report
from support.guides import code_in

from tokenpace._cli.analysis import causes, dimensions, objective, ranking, timeline

GUIDE = "guides/why-is-it-slow.md"
DOCS = Path(__file__).parents[2] / "docs"


def run(containing, log=FORMAT_2):
    files = {"calls.jsonl": log, "last-week.jsonl": log}
    commands = (shlex.split(line.partition(">")[0])[2:] for line in code_in(GUIDE, containing, "sh").splitlines())
    return [report(*(files.get(word, word) for word in command)) for command in commands]


def test_the_guide_shows_what_its_first_command_prints():
    ((status, out, _),) = run("--on session")
    assert (status, out.split("\n\n")[0] + "\n") == (1, code_in(GUIDE, "Objective", "text"))


def test_the_guides_other_commands_run(tmp_path):
    (longer := tmp_path / "log").write_text(FORMAT_2.read_text() * 3)
    assert [result.status for result in (*run("--figure"), *run("--baseline", longer))] == [1, 0, 1, 0]


def test_the_references_call_is_read(tmp_path):
    (log := tmp_path / "log").write_text(code_in("reference/report.md", "log_format", "json"))
    assert document(log, "--ttft", "1s")["objective"]["met"]


def test_the_pages_have_the_codes_numbers_and_names():
    text = " ".join(
        "".join((DOCS / page).read_text("utf-8") for page in ("reference/report.md", "statistics.md")).split()
    )
    phrases = [
        f"`--min-calls N` | `{objective.MIN_CALLS}`",
        f"`--objective PERCENT` | `{objective.DEFAULT_PERCENT}`",
        f"`--given-up PERCENT` | `{objective.DEFAULT_GIVEN_UP}`",
        f"from {objective.GIVEN_UP_FROM_STREAMS} streams of which {objective.GIVEN_UP_FROM} were given up",
        f"of {ranking.UNANSWERED_FROM} calls or more, is over {ranking.UNANSWERED_POINTS} points",
        f"newest {timeline.TOOL_SESSIONS:,} sessions",
        f"newest {causes._SAMPLE} misses",
        *(f"`{name}`" for name in (*dimensions.SHORT_NAMES, *dimensions.ALIASES)),
    ]
    assert [phrase for phrase in phrases if phrase not in text] == []
