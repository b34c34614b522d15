"""Runs a program as if this process did not stand between it and its caller: same signals, same exit status."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

from ...errors import UsageError


def _signals(*names: str) -> set[signal.Signals]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


_FROM_KEYBOARD = _signals("SIGINT", "SIGQUIT", "SIGBREAK")
_STOPPING = _FROM_KEYBOARD | _signals("SIGTERM", "SIGHUP")
_PASSED_ON = _STOPPING | _signals("SIGUSR1", "SIGUSR2")
_FATAL_WITHOUT_CORE = _signals("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGPIPE", "SIGKILL")


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Threads that start in this block never take a signal that `Child` is waiting for."""
    if sys.platform != "linux":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Child:
    """It shares this process's group, so Ctrl-C reaches it by itself. A second copy would cut its clean-up short."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._caught: list[int] = []
        self.told_to_stop = False
        # A signal that the caller ignores, as nohup does, is left so for the program to inherit.
        self._watched = {number for number in _PASSED_ON if signal.getsignal(number) != signal.SIG_IGN}
        for number in self._watched:
            signal.signal(number, self._catch)
        try:
            self._process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            cause = "no such program" if isinstance(error, FileNotFoundError) else error.strerror
            advice = f". Try: tokenpace run -- python {command[0]}" if command[0].endswith(".py") else ""
            raise UsageError(f"cannot run {command[0]}: {cause}{advice}") from None
        if sys.platform == "linux":
            # Not before now, as the program would inherit the mask.
            signal.pthread_sigmask(signal.SIG_BLOCK, self._watched)

    def outlasts(self, seconds: float) -> bool:
        """Waits for up to that long and passes on signals. Returns whether the program still runs."""
        if sys.platform == "linux":
            # Linux names the sender, which tells `kill -INT` from the keyboard's (a positive code: the kernel).
            sent = signal.sigtimedwait(self._watched, seconds)
            self.told_to_stop |= sent is not None and sent.si_signo in _STOPPING
            if sent and sent.si_signo in self._watched and not (sent.si_signo in _FROM_KEYBOARD and sent.si_code > 0):
                self._caught.append(sent.si_signo)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        while self._caught:
            self._process.send_signal(self._caught.pop(0))
        return self._process.poll() is None

    def wait_for_stop(self) -> None:
        """After the program has ended: until a signal that would have stopped it."""
        while not self.told_to_stop:
            self.outlasts(0)
            time.sleep(0.1)

    def pass_on_status(self) -> int:
        """Dies of the signal that ended the program, if one did: only that makes a shell script stop at Ctrl-C."""
        status = self._process.returncode
        if status < 0 and sys.platform != "win32":
            if -status in _FATAL_WITHOUT_CORE:
                if -status != signal.SIGKILL:
                    signal.signal(-status, signal.SIG_DFL)
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
                os.kill(os.getpid(), -status)
            return 128 - status
        return status

    def _catch(self, number: int, frame: object) -> None:
        self.told_to_stop |= number in _STOPPING
        at_terminal = sys.platform == "win32" or any(map(os.isatty, (0, 1, 2)))
        if not (number in _FROM_KEYBOARD and at_terminal):
            self._caught.append(number)
