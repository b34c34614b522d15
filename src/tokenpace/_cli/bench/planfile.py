"""Builds the plan from a TOML file, from flags, or from a file with flags that override it."""

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import textfiles
from ..analysis.objective import DEFAULT_PERCENT, PRESETS, Limits, Objective
from ..errors import UsageError
from . import promptfile, replay, schema, targets
from .plan import Load, Plan, Target, Workload
from .schema import AnyTable, RunTable, TargetTable, WorkloadTable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1

# Each key on the left settles what those on its right would set.
_SETTLES = {
    "replay": ("prompts", "input_tokens", "output_tokens", "turns", "warm_cache", "shared_prefix", "spread"),
    "prompts": ("input_tokens", "shared_prefix", "spread"),
    "warm_cache": ("shared_prefix", "spread"),
    "duration": ("trials",),
}


def load(path: str | None, flags: Mapping[str, Any]) -> Plan:
    """`flags` holds those that were given, under the plan's names for them. `base_url` and `model` are lists."""
    run_flags, workload_flags = _from_flags(flags, RunTable), _from_flags(flags, WorkloadTable)
    if path is None:
        return _plan(RunTable(), run_flags, _targets_from_flags(flags), _workloads(workload_flags))
    if misplaced := [key for key in TargetTable.__struct_fields__ if key in flags]:
        raise UsageError(f"{_flag(misplaced[0])} does not go with a plan, which names its own targets")

    document = _document(path)
    target_tables, workload_tables = _take_tables(document, "target", path), _take_tables(document, "workload", path)
    run = _from_table(document, RunTable, path)
    all_targets = [targets.build(_from_table(table, TargetTable, place)) for place, table in target_tables]
    if not all_targets:
        raise UsageError(f"{path} has no target: add a [[target]] table with base_url and model")
    if workload_tables and (misplaced := list(workload_flags.given())):
        raise UsageError(f"{_flag(misplaced[0])} does not go with a plan that has its own workloads")
    workloads = []
    for place, table in workload_tables:
        workloads += _workloads(_from_table(table, WorkloadTable, place), Path(path).parent)
    _check_names(all_targets, "target", path)
    _check_names(workloads, "workload", path)
    return _plan(run, run_flags, all_targets, workloads or _workloads(workload_flags))


def _plan(written: RunTable, flags: RunTable, all_targets: list[Target], workloads: list[Workload]) -> Plan:
    # Keys that are alternatives are overridden together.
    load_keys = flags if flags.given("concurrency", "rate", "speedup") else written
    length = flags.given("trials", "duration") or written.given("trials", "duration")
    loads = [Load(users=users) for users in sorted(load_keys.concurrency or ())]
    loads += [Load(rate=rate) for rate in sorted(load_keys.rate or ())]
    loads += [Load(speedup=speedup) for speedup in sorted(load_keys.speedup or ())]
    limits = Limits()
    plain: dict[str, Any] = {}
    for run in (written, flags):
        limits = PRESETS.get(run.preset or "", limits)._replace(**run.given("ttft", "tpot"))
        plain |= run.given("find", "warmup", "workers", "token_cap", "timeout", "region")
    percent = flags.objective or written.objective
    objective = Objective(limits, percent or DEFAULT_PERCENT)
    plan = Plan(tuple(all_targets), tuple(workloads), tuple(loads), objective=objective, **length, **plain)

    if percent and not limits:
        raise UsageError("--objective needs a limit: add --ttft, --tpot or --preset")
    if load_keys.speedup and not any(workload.replay for workload in workloads):
        raise UsageError("speedup is how fast to play a log: give one with --replay, or replay in a [[workload]]")
    if plan.find and not limits:
        raise UsageError("--find searches for the highest load that meets the limits: give --ttft, --tpot or --preset")
    if plan.find and any(len(plan.loads_of(workload)) > 1 for workload in workloads):
        raise UsageError("--find chooses the loads itself: give at most one, for it to start from")
    return plan


def _flag(key: str) -> str:
    return "--header" if key == "headers" else "--" + key.replace("_", "-")


def _from_flags(flags: Mapping[str, Any], kind: type[AnyTable]) -> AnyTable:
    table = schema.check({key: flags[key] for key in kind.__struct_fields__ if key in flags}, kind, _flag)
    if clash := _clash(table):
        raise UsageError(f"{_flag(clash[0])} does not go with {_flag(clash[1])}: leave one out")
    return table


def _from_table(written: Mapping[str, Any], kind: type[AnyTable], place: str) -> AnyTable:
    table = schema.check(written, kind, lambda key: f"{place}, {key}" if key else place)
    if clash := _clash(table):
        raise UsageError(f"{place} has {clash[0]}, so leave out {clash[1]}")
    return table


def _clash(table: schema.PlanTable) -> tuple[str, str] | None:
    given = [key for key, value in table.given().items() if value]
    return next(((key, other) for key in given for other in _SETTLES.get(key, ()) if other in given), None)


def _targets_from_flags(flags: Mapping[str, Any]) -> list[Target]:
    if "base_url" not in flags or "model" not in flags:
        raise UsageError("give --base-url and --model, or a plan file")
    if len(set(flags["base_url"])) > 1:
        raise UsageError("--base-url is given twice: to compare servers, write a plan with a [[target]] for each")
    each = ({**flags, "base_url": flags["base_url"][0], "model": model} for model in flags["model"])
    built = (targets.build(_from_flags(one, TargetTable)) for one in each)
    return list({target.name: target for target in built}.values())


def _document(path: str) -> dict[str, Any]:
    text = textfiles.read(path)
    try:
        document: dict[str, Any] = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Text that is pasted from a web page or a word processor looks right, which leaves the user with no clue.
        hint = "; it has no-break spaces or curly quotes" if set(text) & set("\u00a0\u201c\u201d") else ""
        hint += "; take out the lines of ``` round it" if text.lstrip().startswith("```") else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from None
    # Before the keys are checked, since a later format may have new ones.
    if (found := document.pop("format", FORMAT)) not in (FORMAT, str(FORMAT)):
        raise UsageError(f"{path} has format {found!r}, and this version of tokenpace reads format {FORMAT}")
    return document


def _take_tables(document: dict[str, Any], kind: str, path: str) -> list[tuple[str, dict[str, Any]]]:
    found = document.pop(kind, [])
    tables = found if isinstance(found, list) else [found]
    if not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: write each {kind} as a [[{kind}]] table")
    return [(f"{path}, {kind} {number}", table) for number, table in enumerate(tables, 1)]


def _workloads(table: WorkloadTable, folder: Path = Path()) -> list[Workload]:
    settings = table.given("output_tokens", "turns", "warm_cache", "shared_prefix", "spread")
    if written := table.replay or table.prompts:
        path = folder / os.path.expanduser(written)
        settings |= {"replay": replay.read(path)} if table.replay else {"prompts": promptfile.read(path)}
        workloads = [Workload(path.name.partition(".")[0], **settings)]
    else:
        sizes: Sequence[int] = table.input_tokens or [Workload.input_tokens]
        workloads = [Workload(schema.short(size), size, **settings) for size in sizes]
    if table.name is None:
        return [replace(workload, name=_default_name(workload)) for workload in workloads]
    if len(workloads) == 1:
        return [replace(workloads[0], name=table.name)]
    return [replace(workload, name=f"{table.name}-{workload.name}") for workload in workloads]


def _default_name(workload: Workload) -> str:
    """Tells apart what must not be compared, since `report --baseline` pairs workloads by name."""
    parts = {
        f"{workload.output_tokens}out": workload.output_tokens != Workload.output_tokens,
        f"{workload.turns}turns": workload.turns > 1,
        "warm": workload.warm_cache,
        f"{workload.shared_prefix * 100:g}shared": workload.shared_prefix,
        f"{workload.spread * 100:g}spread": workload.spread,
    }
    return "-".join([workload.name, *filter(parts.get, parts)])


def _check_names(items: Sequence[Target | Workload], kind: str, path: str) -> None:
    for name, times in Counter(item.name for item in items).items():
        if times > 1:
            raise UsageError(f"{path} has {times} {kind}s called {name!r}: give each a name of its own")
