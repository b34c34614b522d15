"""Runs `tokenpace bench` and reads what it printed and saved."""

import contextlib
import io
import json
import os
import re
import statistics
from typing import NamedTuple
from unittest import mock

from support.commands import environment, saved

from tokenpace._cli.main import main


class Run(NamedTuple):
    status: int
    out: str
    err: str
    log: list[dict]

    @property
    def measured(self):
        return [call for call in self.log if not call.get("tokenpace.bench.warmup")]

    def median(self, figure):
        name = f"tokenpace.{figure}"
        values = [call[name] for call in self.measured if name in call]
        return statistics.median(values) if values else None

    def cell(self, column, load="1 user"):
        """The first number under a heading, in the row of a load."""
        lines = [re.split(r"\s{2,}", line.strip()) for line in self.out.splitlines()]
        start = next(index for index, cells in enumerate(lines) if column in cells)
        row = next(cells for cells in lines[start:] if load in cells)
        number = re.match(r"[\d,.]+", row[lines[start].index(column)])
        return number and float(number[0].replace(",", ""))


def bench_json(log, *arguments, **options):
    run = bench(log, *arguments, "--format", "json", **options)
    return run, json.loads(run.out)


def bench(log, *arguments, **variables):
    return command("bench", *arguments, "--save", log, **variables)._replace(log=saved(log))


def command(*arguments, **variables):
    """In this process, since a new one spends over a second on its imports."""
    with (
        mock.patch.dict(os.environ, environment(**variables), clear=True),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()) as err,
    ):
        status = main(list(map(str, arguments)))
    return Run(status, out.getvalue(), err.getvalue(), [])
