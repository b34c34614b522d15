import os
import signal
import subprocess
import sys
import venv

import pytest
from support.commands import PATIENCE, TOKENPACE, Lines, environment, finish, running, saved

from tokenpace._cli.live.demo.simulator import Simulator

RUN = [*TOKENPACE, "run"]
PYTHON = [sys.executable, "-c"]
APP = """
import sys, httpx
script = {"wait": 0, "speed": 1000, "input": 12, "output": 5}
body = {"model": sys.argv[2], "messages": [], "stream": True, "script": script}
print(httpx.post(sys.argv[1] + "/v1/chat/completions", json=body).status_code)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture(scope="module")
def app():
    """The command for a program that makes one call, to the model named after it."""
    simulator = Simulator()
    with simulator.serving():
        yield [*PYTHON, APP, simulator.url]


def test_rows_and_a_summary_go_to_stderr_and_stdout_is_the_programs_own(app):
    result = finish(*RUN, "--", *app, "gpt")
    assert (result.returncode, result.stdout) == (0, "200\n")
    row, *summary = result.stderr.splitlines()
    assert "12 in, 5 out" in row
    assert ["1", "gpt", "127.0.0.1", "1"] in [line.split()[:4] for line in summary]


def test_without_the_extra_rows_are_shown_and_saved(app, tmp_path):
    extra = ("aiohttp", "duckdb", "msgspec", "numpy", "plotly", "rich", "yarl")
    bare = f"import runpy, sys; sys.modules.update(dict.fromkeys({extra})); runpy.run_module('tokenpace')"
    result = finish(*PYTHON, bare, "run", "--save", tmp_path / "log", "--", *app, "gpt")
    assert (result.returncode, len(saved(tmp_path / "log"))) == (0, 1)
    assert "12 in, 5 out" in result.stderr and "pip install '.[cli]'" in result.stderr


def test_children_are_measured_and_their_stderr_is_left_alone(app, tmp_path):
    parent = "import subprocess, sys; print(subprocess.check_output(sys.argv[1:], stderr=subprocess.STDOUT))"
    log = tmp_path / "calls.jsonl"
    result = finish(*RUN, "--save", log, "--", *PYTHON, parent, *app, "child", TOKENPACE_CONSOLE="true")
    assert result.stdout == "b'200\\n'\n"
    assert [call["gen_ai.request.model"] for call in saved(log)] == ["child"]


def test_a_row_is_shown_while_the_program_still_runs(app):
    with running(
        *RUN, "--", *PYTHON, APP + "import time\nfor _ in range(6000): time.sleep(0.1)", app[-1], "early"
    ) as process:
        assert "early" in process.err.next()


def test_a_session_has_a_row_and_a_summary_of_its_own_and_is_no_call(app, tmp_path):
    program = f"import tokenpace\nwith tokenpace.session('checkout'): exec({APP!r})"
    result = finish(*RUN, "--save", tmp_path / "log", "--", *PYTHON, program, app[-1], "gpt")
    call, session, *summary = result.stderr.splitlines()
    assert call.endswith("session checkout") and session.split()[1:5] == ["checkout", "session", "1", "call"]
    assert ["checkout", "1"] in [line.split()[:2] for line in summary]
    assert [record.get("tokenpace.outcome") for record in saved(tmp_path / "log")] == ["ok", None]


def test_the_users_own_log_file_is_still_written(app, tmp_path):
    finish(*RUN, "--", *app, "gpt", TOKENPACE_LOG_FILE=tmp_path / "log")
    assert len(saved(tmp_path / "log")) == 1


def instrumented(app, options):
    return [*PYTHON, f"import tokenpace; tokenpace.instrument({options})" + APP, app[-1], "gpt"]


@pytest.mark.parametrize("own", ["own.jsonl", "saved.jsonl"])
def test_a_program_with_its_own_log_has_each_call_shown_and_in_each_log_once(app, tmp_path, own):
    result = finish(*RUN, "--save", "saved.jsonl", "--", *instrumented(app, f"log_file={own!r}"), cwd=tmp_path)
    assert result.stderr.count("12 in, 5 out") == 1
    assert len(saved(tmp_path / own)) == 1
    assert saved(tmp_path / "saved.jsonl") == saved(tmp_path / own)


def test_a_program_that_prints_rows_itself_does_not_double_them(app):
    assert finish(*RUN, "--", *instrumented(app, "console=True")).stderr.count("12 in, 5 out") == 1


def test_a_program_runs_while_tokenpace_is_disabled_and_that_is_named(app):
    result = finish(*RUN, "--", *app, "gpt", TOKENPACE_DISABLED="1")
    assert result.stdout == "200\n" and "TOKENPACE_DISABLED" in result.stderr


def test_the_program_keeps_its_arguments_input_and_path():
    command = [*PYTHON, "import sys; print(sys.argv[1:], input(), sys.path)", "--save", "--", "a b"]
    assert finish(*RUN, "--", *command, stdin="hi").stdout == finish(*command, stdin="hi").stdout


def test_an_existing_sitecustomize_still_runs(app, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs'); MARK = 7")
    program = APP + "import sitecustomize; print(sitecustomize.MARK)"
    path = os.pathsep.join([str(tmp_path), *sys.path])
    result = finish(*RUN, "--", *PYTHON, program, app[-1], "gpt", PYTHONPATH=path)
    assert result.stdout == "theirs\ntheirs\n200\n7\n", "once for tokenpace itself, and once for the program"
    assert "12 in, 5 out" in result.stderr


def test_a_broken_sitecustomize_stops_neither_the_program_nor_the_measuring(app, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import no_such_module")
    result = finish(*RUN, "--", *app, "gpt", PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))
    assert result.stderr.count("No module named 'no_such_module'") == 2
    assert "12 in, 5 out" in result.stderr


@posix
def test_a_python_without_tokenpace_says_so_and_runs(tmp_path):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin" / "python"
    result = finish(*RUN, "--", python, "-c", "print('ran')")
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert result.stderr.splitlines()[0] == f"tokenpace: {python} runs unmeasured: tokenpace is not installed for it"


def test_a_program_with_no_calls_is_told_what_may_be_wrong():
    message = finish(*RUN, "--", *PYTHON, "import tokenpace\nwith tokenpace.session('idle'): pass").stderr
    assert all(words in message for words in ("no LLM calls were seen", "--proxy", "gRPC", "tokenpace.measure"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([], "name a program"),
        (["--", "no-such-program"], "no such program"),
        (["app.py"], "run -- python app.py"),
    ],
)
def test_a_program_that_cannot_run_is_one_line(command, message):
    result = finish(*RUN, *command)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and message in line


def test_the_exit_status_is_passed_on():
    assert finish(*RUN, "--", *PYTHON, "raise SystemExit(37)").returncode == 37


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_death_by_a_signal_is_passed_on(name):
    number = signal.Signals[name]
    assert finish(*RUN, "--", *PYTHON, f"import os; os.kill(os.getpid(), {number.value})").returncode == -number


COUNTS_SIGNALS = """
import signal, sys, time
seen = []
signal.signal(signal.Signals[sys.argv[1]], lambda *_: seen.append(1))
print("ready", flush=True)
while not seen:
    time.sleep(0.01)
time.sleep(0.3)
sys.exit(40 + len(seen))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere SIGINT is not passed on at a terminal")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_reaches_the_program_once(name):
    # A shell starts background jobs, which these tests may be, with SIGINT ignored.
    restore = "import os, signal, sys; signal.signal(2, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
    with running(*PYTHON, restore, *RUN, "--", *PYTHON, COUNTS_SIGNALS, name) as process:
        process.out.find("ready")
        process.send_signal(signal.Signals[name])
        assert process.wait(PATIENCE) == 41


@posix
def test_ctrl_c_at_a_terminal_reaches_the_program_once():
    keyboard, terminal = os.openpty()
    take = "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [*PYTHON, take, *RUN, "--", *PYTHON, COUNTS_SIGNALS, "SIGINT"]
    options = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal, "start_new_session": True}
    process = subprocess.Popen(command, env=environment(), **options)
    try:
        Lines(process.stdout).find("ready")
        os.write(keyboard, b"\x03")
        assert process.wait(PATIENCE) == 41
    finally:
        process.terminate()
        os.close(keyboard)
        os.close(terminal)


@posix
def test_a_signal_that_the_caller_ignores_stays_ignored():
    program = "import signal; print(signal.getsignal(signal.SIGHUP).name)"
    assert finish("nohup", *RUN, "--", *PYTHON, program).stdout == "SIG_IGN\n"
