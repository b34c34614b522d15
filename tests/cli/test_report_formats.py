import csv
import io
import os
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from support.call_logs import FORMAT_1, failure, report, stream, write

from tokenpace._core import names


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


def everywhere(log, text):
    """Arguments that put `text` into every table and verdict, as a model, an error code and a label."""
    write(log, [stream(model=text, more={"note": text})] * 20 + [failure(text, text)])
    return log, "--by", "model,note", "--ttft", "1ms", "--baseline", log


def csv_rows(*argv):
    return list(csv.DictReader(io.StringIO(report(*argv, "--format", "csv").out)))


@pytest.mark.parametrize("name", ["table", "markdown", "csv", "json"])
def test_no_control_character_reaches_the_terminal(log, name):
    _, out, err = report(*everywhere(log, "a\x1b[2J\x9b\r\n\u202e\ud800b"), "--format", name)
    assert (out + err).replace("\n", "").isprintable()


def test_the_terminal_shows_markup_as_text(log):
    assert "[bold red]x[/] :smile:  " in report(*everywhere(log, "[bold red]x[/] :smile:")).out


def test_columns_line_up_past_wide_characters(log):
    write(log, [stream(model="\u901a\u4e49\u5343\u95ee"), stream()] * 20)
    table = report(log).out.split("\n\n")[1].splitlines()[-3:]
    assert len({cell_len(line) for line in table}) == 1


@pytest.mark.parametrize("text", ["# a|b a\\|b <img src=x> ![a](b) *a* `b` ~~c~~ _d_ &amp; <http://example.com> a\\"])
def test_markdown_shows_text_as_it_was_written(log, text):
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(report(*everywhere(log, text), "--format=markdown").out)
    )
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text", "strong_open", "strong_close"}
    assert text in ["".join(child.content for child in children) for children in inlines]


def test_a_spreadsheet_runs_no_formula(log):
    texts = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1+1"]
    argv = [everywhere(log, text) for text in texts][-1]
    assert {row["model"] for row in csv_rows(*argv)} == {"", *("'" + text for text in texts)}


def test_a_spreadsheet_that_splits_at_semicolons_runs_no_formula(log):
    assert ";=" not in report(*everywhere(log, "a;=1+1"), "--format", "csv").out


def test_csv_keeps_awkward_text_and_whole_numbers(log):
    row = csv_rows(write(log, [stream(first=1 / 3, model='a,"b"')] * 20))[0]
    assert (row["model"], row["figure"], float(row["p50"])) == ('a,"b"', "time_to_first_token", 1 / 3)


def test_csv_has_a_row_for_a_group_that_only_failed(log):
    assert [(row["calls"], row["errors"]) for row in csv_rows(write(log, [failure()] * 2))][:1] == [("2", "2")]


def test_a_label_does_not_take_the_name_of_a_csv_column(log):
    row = csv_rows(write(log, [stream(more={"unit": "sales"})]), "--by", "unit")[0]
    assert (row["label:unit"], row["unit"]) == ("sales", "s")


def test_csv_holds_the_checks_and_the_verdict_goes_to_stderr():
    argv = FORMAT_1, "--by", "model", "--ttft", "1s", "--baseline", FORMAT_1
    assert {row["section"] for row in csv_rows(*argv)} == {
        "calls",
        "ranking",
        "system",
        "sessions",
        "objective",
        "baseline",
    }
    assert "Objective missed" in report(*argv, "--format", "csv").err


@pytest.mark.parametrize("name", ["table", "markdown", "csv", "json", "html"])
def test_a_log_of_sessions_alone_has_a_report(log, name):
    write(log, [{names.SESSION: "nightly", "tokenpace.session.duration": 2.0}])
    assert "nightly" in report(log, "--format", name).out


def test_a_piped_log_gives_a_utf_8_file_in_any_locale():
    command = [sys.executable, "-m", "tokenpace", "report", "/dev/stdin", "--by", "region", "--format", "csv"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, input=FORMAT_1.read_bytes(), capture_output=True, env=environment, check=True)
    assert "S\u00e3o Paulo".encode() in done.stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_line_and_does_not_pass_for_a_regression():
    with open("/dev/full", "wb") as full:
        command = [sys.executable, "-m", "tokenpace", "report", FORMAT_1]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "tokenpace: cannot write the output: No space left on device\n")
