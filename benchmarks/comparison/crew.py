"""Starts the app in each contender's environment, and passes it orders."""

import os
import pickle
import subprocess
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .contenders import ROOT, Contender

_SETTINGS = ("OTEL_", "TOKENPACE_", "OPENINFERENCE_", "TRACELOOP_", "OPENAI_", "PYTHONDONTWRITEBYTECODE")
_APART = 0.0525  # Seconds between starts, so that paced streams in different processes do not wake in step.


class AppError(Exception):
    pass


class Crew:
    def __init__(self, pythons: Mapping[Contender, Path], url: str) -> None:
        self._pythons, self._url = pythons, url
        self._start_ups: dict[tuple[Contender, int], list[float]] = {}
        self._apps = {contender: self._start(contender, "app") for contender in pythons}

    def ask(self, contenders: Iterable[Contender], method: str, *arguments: object) -> dict[Contender, Any]:
        """Has all of `contenders` run a method of `App` at the same time."""
        apps = {contender: self._apps[contender] for contender in contenders}
        try:
            for index, app in enumerate(apps.values()):
                time.sleep(_APART if index else 0)
                app.stdin.write(pickle.dumps((method, arguments)))
                app.stdin.flush()
            return {contender: pickle.load(app.stdout) for contender, app in apps.items()}
        except (EOFError, BrokenPipeError):
            raise AppError("A contender's process has ended; its reason stands above.") from None

    def start_up(self, contender: Contender, number: int) -> list[float]:
        """The figures of a contender's start number `number`, which two rows share."""
        if (contender, number) not in self._start_ups:
            self._start_ups[contender, number] = self._time_start_up(contender)
        return self._start_ups[contender, number]

    def _time_start_up(self, contender: Contender) -> list[float]:
        process = self._start(contender, "startup")
        output = process.communicate()[0]
        if process.returncode:
            raise AppError(f"{contender.name} did not start; its reason stands above.")
        return [float(word) for word in output.split()]

    def close(self) -> None:
        for app in self._apps.values():
            app.kill()
            app.wait()

    def _start(self, contender: Contender, module: str) -> Any:
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_SETTINGS) and not name.lower().endswith("_proxy")
        }
        return subprocess.Popen(
            [self._pythons[contender], "-m", f"{__package__}.{module}", contender.name, self._url],
            cwd=ROOT / "benchmarks",
            env=variables | dict(contender.no_content),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
