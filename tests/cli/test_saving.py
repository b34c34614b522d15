import os

import pytest
from support.commands import saved

from tokenpace._cli.errors import UsageError
from tokenpace._cli.saving import Saver


def test_an_earlier_log_is_appended_to(tmp_path):
    log = tmp_path / "calls.jsonl"
    for number in (1, 2):
        Saver(str(log)).save({"number": number})
    assert saved(log) == [{"number": 1}, {"number": 2}]


def test_a_file_that_is_no_log_is_left_alone(tmp_path):
    app = tmp_path / "app.py"
    app.write_text("print(1)\n")
    with pytest.raises(UsageError, match="other than a call log"):
        Saver(str(app))
    assert app.read_text() == "print(1)\n"


@pytest.mark.parametrize("name", ["missing/calls.jsonl", ".", "calls.jsonl.gz"])
def test_a_file_that_will_not_do_is_refused_at_once(tmp_path, name):
    with pytest.raises(UsageError, match="cannot save to"):
        Saver(str(tmp_path / name))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_costs_one_warning(capsys):
    saver = Saver("/dev/full")
    saver.save({})
    saver.save({})
    assert capsys.readouterr().err == "tokenpace: cannot save to /dev/full: No space left on device\n"
    assert saver.lost == 2
