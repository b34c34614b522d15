"""Processes that end or fork without warning, and outputs that stall. No call is lost, and the app is not held up."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from support.collector import collecting
from support.commands import PATIENCE, environment, finish, running, saved

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")

APP = """
import multiprocessing, os, signal, sys, time, tokenpace
def call(_=None):
    with tokenpace.measure("tiny", provider="local") as measured:
        measured.token()
"""
LINE = "tokenpace.instrument()\n"
# In short steps, as Python holds a signal that comes just before a sleep until that sleep has ended.
THEN_WAIT = "call(); call(); print('ready', flush=True)\nfor _ in range(2000): time.sleep(0.1)"


@pytest.fixture
def collector():
    with collecting() as collector:
        yield collector


@pytest.fixture
def app(collector, tmp_path):
    """Gives the command and the settings that run some code as a script."""

    def app(code):
        (tmp_path / "app.py").write_text(APP + code)
        return [sys.executable, tmp_path / "app.py"], {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "cwd": tmp_path}

    return app


@pytest.fixture
def run(app):
    def run(code, *before):
        command, settings = app(code)
        done = finish(*before, *command, **settings)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def terminated(app):
    def terminated(code):
        command, settings = app(code)
        with running(*command, **settings) as process:
            assert process.out.next() == "ready"
            process.terminate()
            return process.wait(PATIENCE), process.out.rest()

    return terminated


@pytest.mark.parametrize("first", ["", "from gevent import monkey; monkey.patch_all()\n"], ids=["plain", "gevent"])
def test_sigterm_sends_what_is_held_and_still_kills(terminated, collector, tmp_path, first):
    if first:
        pytest.importorskip("gevent")
    still_open = "tokenpace.measure('open', provider='local').__enter__()\n"
    status = terminated(f"{first}tokenpace.instrument(log_file='log')\nheld = {still_open}{THEN_WAIT}")
    assert status == (-signal.SIGTERM, [])
    assert (sum(collector.counts().values()), len(collector.calls()), len(saved(tmp_path / "log"))) == (3, 3, 3)


def test_sigterm_kills_though_the_collector_never_answers(terminated, collector):
    collector.answering.clear()
    assert terminated(LINE + THEN_WAIT) == (-signal.SIGTERM, [])


def test_the_apps_own_handler_stands(terminated):
    own = "signal.signal(signal.SIGTERM, lambda *_: os._exit(7))\n"
    assert terminated(own + LINE + THEN_WAIT) == (7, [])


def test_a_handler_that_chains_to_ours_goes_on_after_the_flush(terminated, collector):
    own = "ours = signal.signal(signal.SIGTERM, lambda *given: (ours(*given), os._exit(7)))\n"
    assert terminated(LINE + own + THEN_WAIT) == (7, []) and sum(collector.counts().values()) == 2


def test_switching_off_gives_the_default_action_back(run):
    run(LINE + "tokenpace.uninstrument(); assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL")


def test_pid_1_gets_no_handler(run):
    alone = ["unshare", "--pid", "--fork"]
    if not shutil.which("unshare") or finish(*alone, "true").returncode:
        pytest.skip("needs a PID namespace")
    run(LINE + "assert os.getpid() == 1 and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL", *alone)


@pytest.mark.parametrize(
    ("method", "use"),
    [
        ("fork", "with pool: pool.map(call, range(4))"),
        ("fork", "with pool: [pool.apply(call) for _ in range(4)]"),
        ("fork", "list(pool.imap(call, range(4)))"),
        ("spawn", "pool.map(call, range(4)); pool.terminate()"),
    ],
)
def test_an_idle_pool_sends_its_calls_however_it_ends(run, collector, method, use):
    done = run(f"{LINE}if __name__ == '__main__':\n  pool = multiprocessing.get_context({method!r}).Pool(2)\n  {use}")
    assert (sum(collector.counts().values()), len(collector.calls()), done.stderr) == (4, 4, "")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_busy_workers_keep_the_default_action_and_are_not_waited_for(run, method):
    code = f"""
def is_default():
    call()
    return signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        assert pool.apply(is_default)
        (worker,) = multiprocessing.active_children()
        worker.join = lambda timeout=None, join=worker.join: join() if timeout is None else os._exit(3)
        pool.apply_async(time.sleep, [600])
"""
    run(LINE + code)


def test_a_child_that_is_terminated_as_it_starts_dies(run):
    code = """
for _ in range(30):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    child.start(), child.terminate(), child.join()
    assert child.exitcode == -signal.SIGTERM
"""
    run(LINE + code)


@pytest.mark.parametrize("module", ["urllib3.connection", "google.protobuf.descriptor"])
def test_a_fork_in_the_middle_of_our_imports_neither_waits_nor_spoils_the_child(run, collector, module):
    pytest.importorskip(module)
    code = f"""
import threading
reached, forked, parent = threading.Event(), threading.Event(), os.getpid()
def hold(event, arguments):
    if event == "import" and arguments[0] == {module!r} and os.getpid() == parent:
        reached.set(), forked.wait()
sys.addaudithook(hold)
call()
assert reached.wait(60)
if not os.fork():
    import {module}
    call(), call()
    sys.exit(not tokenpace.flush(60))
forked.set()
sys.exit(os.wait()[1] != 0)
"""
    run(LINE + code)
    assert sorted(collector.counts().values()) == [1, 2]


def test_copies_of_a_snapshot_have_ids_of_their_own(run, collector):
    """A copy is made with no hook of Python's, as it is from a snapshot."""
    run(LINE + "import ctypes\nchild = ctypes.PyDLL(None).fork()\ncall()\nif child: os.wait()")
    assert [*collector.counts().values()] == [1, 1]
    assert len({call["trace_id"] for call in collector.calls()}) == 2


@pytest.mark.parametrize("first", ["", "from gevent import monkey; monkey.patch_all()\n"], ids=["plain", "gevent"])
def test_a_log_that_stalls_holds_up_neither_calls_nor_the_exit(run, tmp_path, first):
    if first:
        pytest.importorskip("gevent")
    os.mkfifo(tmp_path / "log")
    bound = "tokenpace._export.outlets.MOST_WAITING = 50\n"
    calls = "for _ in range(400): call(), time.sleep(0.001)\nprint(tokenpace.flush(0.1))"
    done = run(f"{first}{bound}unread = os.open('log', os.O_RDWR)\ntokenpace.instrument(log_file='log')\n{calls}")
    (warning,) = done.stderr.splitlines()
    assert done.stdout == "False\n" and "calls are missing from the log" in warning


def test_a_console_that_stalls_holds_up_neither_calls_nor_the_exit():
    code = APP + "tokenpace.instrument(console=True)\nfor _ in range(2000): call()"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, env=environment()) as process:
        assert process.wait(PATIENCE) == 0


def test_a_normal_exit_delivers_every_line_and_row_even_from_a_later_exit_handler(run, tmp_path):
    line = "import atexit; atexit.register(call); tokenpace.instrument(console=True, log_file='log')\n"
    done = run(line + "for _ in range(500): call()")
    assert len(done.stderr.splitlines()) == len(saved(tmp_path / "log")) == 501
