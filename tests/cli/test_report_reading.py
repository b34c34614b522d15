import gzip
import json
import random
from math import inf, nan

import pytest
from support.call_logs import FORMAT_1, FORMAT_2, by_group, document, report, stream, write

from tokenpace._cli.analysis import reader, rows
from tokenpace._core import names

FORMATS = ["table", "markdown", "csv", "json", "html"]
TEXT = FORMAT_1.read_text("utf-8")
FIRST = json.loads(TEXT.splitlines()[0])


@pytest.fixture
def log(tmp_path):
    return tmp_path / "calls.jsonl"


def test_an_unknown_key_is_kept():
    assert by_group(document(FORMAT_1, "--by", "example.unknown_key")["groups"])["kept"]["calls"] == 1


@pytest.fixture(scope="module")
def plain():
    return reader.read([str(FORMAT_1)]).everything.select("*")


def rewritten(change):
    return "".join(json.dumps(change(json.loads(line))) + "\n" for line in TEXT.splitlines()).encode()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-8-sig"), id="Notepad"),
        pytest.param(TEXT.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(("\n" + TEXT.replace("\n", "\n \n").rstrip()).encode(), id="blank lines"),
        pytest.param(TEXT.replace("\n", ",\n").encode(), id="commas"),
        pytest.param(gzip.compress(TEXT.encode()), id="gzip"),
        pytest.param(rewritten(lambda r: {"tokenpace.throughput": None, names.OUTCOME: None} | r), id="nulls"),
        pytest.param(rewritten(lambda r: {k: str(v) if type(v) is float else v for k, v in r.items()}), id="quoted"),
        pytest.param(TEXT.replace("T09:", "T10:").replace('Z"', '+01:00"').encode(), id="time zone"),
        pytest.param(TEXT.replace("T09:", " 09:").replace('Z"', '"').encode(), id="no time zone"),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(log, content, plain):
    log.write_bytes(content)
    assert reader.read([str(log)], warn=pytest.fail).everything.select("*") == plain


DAMAGED = [
    (TEXT[:200].encode(), "is not valid JSON"),
    (b'{"time":', "is not valid JSON"),
    (b"\0" * 50, "is not valid JSON"),
    (b"[" * 100_000, "is not valid JSON"),
    (b"null", "is not a JSON object"),
    (json.dumps(FIRST).encode().replace(b"small", b"sm\xffll"), "has bytes that are not UTF-8"),
    (json.dumps(FIRST | {"time": "yesterday"}).encode(), "has no `time`"),
    (json.dumps(FIRST | {names.OUTCOME: None}).encode(), "is neither a call nor a session"),
    (json.dumps(FIRST | {names.OUTCOME: "fine"}).encode(), "has a bad value of tokenpace.outcome"),
    (json.dumps(FIRST | {"tokenpace.throughput": "1,5"}).encode(), "has a bad value of tokenpace.throughput: '1,5'"),
]


@pytest.mark.parametrize(("line", "cause"), DAMAGED, ids=range(len(DAMAGED)))
def test_a_damaged_line_is_skipped_with_its_number(log, line, cause):
    log.write_bytes(b"\n".join([TEXT.encode(), line, json.dumps(FIRST).encode()]))
    warnings = []
    found = reader.read([str(log)], warn=warnings.append)
    assert (len(found.calls), found.left_out.damaged_lines, len(warnings)) == (9, 1, 1)
    assert warnings[0].startswith(f"{log}: line 13 {cause}")


def test_many_damaged_lines_give_few_warnings(log):
    log.write_text(TEXT + "oops\n" * 500)
    _, out, err = report(log)
    assert len(err.splitlines()) == 11
    assert "490 more damaged lines" in err
    assert "500 damaged lines" in out


def test_a_gzip_file_that_is_cut_short_gives_what_it_has(log):
    packed = gzip.compress(write(log, [stream(first=1 + n / 7) for n in range(500)]).read_bytes())
    log.write_bytes(packed[: len(packed) // 2])
    _, out, err = report(log, "--format", "json")
    assert f"cut short or damaged; it was read up to line {json.loads(out)['calls']}\n" in err


@pytest.mark.parametrize("rest", [FIRST, {"everything": "else"}])
def test_a_newer_format_is_refused(log, rest):
    log.write_text(TEXT + json.dumps(rest | {names.LOG_FORMAT: 3}))
    status, out, err = report(log)
    assert (status, out) == (2, "")
    assert "line 12: this is log format 3, and this tokenpace reads up to 2" in err


@pytest.mark.parametrize(
    ("content", "cause"), [("", "no calls in"), ("a,b\n1,2\n", "is not a call log"), ("[\n{\n", "a JSON array")]
)
def test_a_file_with_no_calls_is_refused(log, content, cause):
    log.write_text(content)
    status, _, err = report(log)
    assert (status, len(err.splitlines())) == (2, 1)
    assert cause in err


def test_two_spellings_of_an_accent_are_one_group(log):
    write(log, [stream(model="caf\u00e9"), stream(model="cafe\u0301")])
    assert [group["calls"] for group in document(log)["groups"]] == [2]


@pytest.mark.parametrize("label", ["format", "start"])
def test_a_label_may_have_the_name_of_a_column(log, label):
    write(log, [stream(more={label: "cold"})])
    assert [group["by"] for group in document(log, "--by", label)["groups"]] == [{label: "cold"}]


def test_logs_add_up_and_a_file_named_twice_counts_once(log):
    assert document(write(log, [stream()]), FORMAT_1, log)["calls"] == 9


@pytest.mark.parametrize("name", ["a[1]'.jsonl", "a*", "a\\1.jsonl", "a.gz"])
def test_a_file_is_read_whatever_its_name_looks_like(tmp_path, name):
    write(tmp_path / "a1'.jsonl", [stream()] * 2)
    assert len(reader.read([str(write(tmp_path / name, [stream()]))]).calls) == 1


def test_rows_keep_their_lines_across_files_blocks_and_damage(log, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_LINES", 4)
    log.write_text(f"oops\n\n{TEXT}")
    found = reader.read([str(log), str(FORMAT_2)], keep_lines=True)
    numbers, durations = zip(*found.sessions.select("line", "duration"), strict=True)
    assert [json.loads(line)["tokenpace.session.duration"] for line in found.lines(numbers)] == list(durations)
    assert len(durations) == 5


def test_a_growing_log_forgets_its_oldest_lines():
    log, line = reader.Log(), json.dumps(FIRST)
    assert (log.add([line, "oops", line]), log.add(["", line])) == (range(3), range(3, 5))
    log.forget(2)
    assert (log.add([line]), log.calls.select("line")) == (range(5, 6), [(2,), (4,), (5,)])


def test_a_log_that_does_not_fit_in_memory_is_refused_in_a_line(monkeypatch):
    monkeypatch.setattr(rows, "_MEMORY", "2MB")
    assert report(FORMAT_2) == (
        2,
        "",
        "tokenpace: the log is too large for the memory at hand: report on a part of it\n",
    )


ODD = [
    0,
    -1,
    1e-320,
    1e308,
    10**400,
    inf,
    nan,
    "",
    "1",
    "nan",
    "\ud800",
    "0001-01-01T00:00:00+23:00",
    [],
    {},
    None,
    True,
]


@pytest.mark.parametrize("name", FORMATS)
def test_no_value_in_a_line_spoils_the_report(log, name):
    rng, lines = random.Random(1), []
    for record in map(json.loads, [TEXT.splitlines()[0], *FORMAT_2.read_text().splitlines()[:4]]):
        lines += [record | {key: rng.choice(ODD)} for key in record if key != names.LOG_FORMAT]
    log.write_text(TEXT + "\n".join(map(json.dumps, lines)))
    on = "session" if name == "table" else "call"
    assert report(log, "--format", name, "--ttft", "1s", "--on", on, "--baseline", log).status == 1
