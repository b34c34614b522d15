"""System speed from a saved benchmark."""

from datetime import timedelta

import pytest
from support.call_logs import START, document, report, stream, write

from tokenpace._cli.analysis import capacity
from tokenpace._core import names


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """Calls of 100 tokens, back to back: one user at 1 s a call, and eight at 2 s."""
    path = tmp_path_factory.mktemp("bench") / "calls.jsonl"
    for users, seconds in ((1, 1.0), (8, 2.0)):
        more = {
            "target": "local",
            "workload": "1k",
            "load": str(users),
            capacity.USERS: users,
            names.OUTPUT_TOKENS: 100,
        }
        for turn in range(users * 4):
            write(path, [stream(more=more, duration=seconds)], START + timedelta(seconds=turn * seconds / users))
    return path


def test_each_load_has_its_requests_and_tokens_a_second(log):
    found = {each["by"]["load"]: each for each in document(log)["system"]}
    speeds = [found[load][f"{what}_per_second"] for load in "18" for what in ("requests", "tokens")]
    assert speeds == pytest.approx([1, 100, 4, 400])
    assert "local 1k 8 4.00 400" in " ".join(report(log).out.split("The whole system")[1].split())


@pytest.mark.parametrize(
    ("flag", "least", "status", "verdict"),
    [
        ("--min-system-speed", 399, 0, "Capacity met: local / 1k reached 400 system tok/s, and needs 399."),
        ("--min-system-speed", 401, 1, "Capacity missed: local / 1k reached 400 system tok/s, and needs 401."),
        ("--min-requests", 4.5, 1, "Capacity missed: local / 1k reached 4.00 requests/s, and needs 4.5."),
    ],
)
def test_the_best_load_must_reach_the_least_speed(log, flag, least, status, verdict):
    result = report(log, flag, least)
    assert (result.status, result.out.splitlines()[0]) == (status, verdict)
