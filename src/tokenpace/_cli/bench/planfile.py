"""Builds the plan from a TOML file, from flags, or from a file with flags that override it."""

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import textfiles
from ..errors import UsageError
from ..limits import PRESETS, Limits
from . import promptfile, targets, values
from .plan import ALONE, Load, Plan, Target, Workload

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT = 1

Settings = dict[str, Any]

_WORKLOAD: dict[str, values.Check] = {
    "name": values.text,
    "input_tokens": values.several(values.count(1, 10_000_000)),
    "prompts": lambda value: Path(values.text(value)),
    "output_tokens": values.count(1, 1_000_000),
    "turns": values.count(1, 1000),
    "warm_cache": values.switch,
}
_RUN: dict[str, values.Check] = {
    "concurrency": values.several(values.count(1, 10_000)),
    "rate": values.several(values.rate),
    "trials": values.count(1, 1_000_000),
    "warmup": values.count(0, 1000),
    "token_cap": values.count(1, 100_000_000_000),
    "timeout": values.duration,
    "region": values.text,
    "ttft": values.duration,
    "tpot": values.duration,
    "preset": values.one_of(PRESETS),
}
_TOP = (*_RUN, "format", "target", "workload")
_HOMES = {"at the top, above the first table": _RUN, "in a [[target]]": targets.CHECKS, "in a [[workload]]": _WORKLOAD}


def load(path: str | None, flags: Mapping[str, Any]) -> Plan:
    """`flags` holds those that were given, under the plan's names for them."""
    target_flags, workload_flags = _from_flags(flags, targets.CHECKS), _from_flags(flags, _WORKLOAD)
    # The limits are flags that other commands share, and come already checked.
    run_flags = {key: flags[key] for key in Limits._fields if key in flags}
    run_flags |= _from_flags(flags, {key: check for key, check in _RUN.items() if key not in run_flags})
    if path is None:
        if "base_url" not in target_flags or "model" not in target_flags:
            raise UsageError("give --base-url and --model, or a plan file")
        return _plan({}, run_flags, [targets.build(target_flags)], _workloads(workload_flags))
    if target_flags:
        raise UsageError(f"{_flag(next(iter(target_flags)))} does not go with a plan, which names its own targets")

    document = _document(path)
    run = _from_table({key: document[key] for key in document if key in _RUN}, _RUN, path)
    all_targets = [_target(table, place) for place, table in _tables(document, "target", path)]
    if not all_targets:
        raise UsageError(f"{path} has no target: add a [[target]] table with base_url and model")
    workloads = []
    for place, table in _tables(document, "workload", path):
        if workload_flags:
            raise UsageError(f"{_flag(next(iter(workload_flags)))} does not go with a plan that has its own workloads")
        workloads += _workloads(_from_table(table, _WORKLOAD, place), Path(path).parent)
    _check_names(all_targets, "target", path)
    _check_names(workloads, "workload", path)
    return _plan(run, run_flags, all_targets, workloads or _workloads(workload_flags))


def _plan(written: Settings, flags: Settings, all_targets: list[Target], workloads: list[Workload]) -> Plan:
    run = {**written, **flags}
    given = flags if "concurrency" in flags or "rate" in flags else written
    loads = [Load(users=users) for users in sorted(given.get("concurrency", ()))]
    loads += [Load(rate=rate) for rate in sorted(given.get("rate", ()))]
    limits = Limits()
    for settings in (written, flags):
        limits = PRESETS.get(settings.get("preset", ""), limits)
        limits = Limits(settings.get("ttft", limits.ttft), settings.get("tpot", limits.tpot))
    plain = {key: run[key] for key in ("trials", "warmup", "token_cap", "timeout", "region") if key in run}
    return Plan(tuple(all_targets), tuple(workloads), tuple(loads or [ALONE]), limits=limits, **plain)


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _from_flags(flags: Mapping[str, Any], checks: Mapping[str, values.Check]) -> Settings:
    return values.checked({key: flags[key] for key in checks if key in flags}, checks, _flag)


def _from_table(table: Settings, checks: Mapping[str, values.Check], place: str) -> Settings:
    _check_keys(table, tuple(checks), place)
    return values.checked(table, checks, lambda key: f"{place}, {key}")


def _check_keys(table: Settings, known: Sequence[str], place: str) -> None:
    for key in table:
        if key in known:
            continue
        if key.lower() in ("key", "api_key", "apikey", "token"):
            raise UsageError(f"{place}: keys do not go in a plan; set key_env to the variable that holds the key")
        home = next((home for home, checks in _HOMES.items() if key in checks), None)
        advice = f"it goes {home}" if home else values.suggestion(key, known)
        raise UsageError(f"{place}: {key!r} is not a setting here; {advice}")


def _document(path: str) -> Settings:
    text = textfiles.read(path)
    try:
        document: Settings = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Text that is pasted from a web page or a word processor looks right, which leaves the user with no clue.
        hint = "; it has no-break spaces or curly quotes" if set(text) & set("\u00a0\u201c\u201d") else ""
        raise UsageError(f"{path} is not valid TOML: {error}{hint}") from None
    # Before the keys are checked, since a later format may have new ones.
    if (found := document.get("format", FORMAT)) not in (FORMAT, str(FORMAT)):
        raise UsageError(f"{path} has format {found!r}, and this version of tokenpace reads format {FORMAT}")
    _check_keys(document, _TOP, path)
    return document


def _tables(document: Settings, kind: str, path: str) -> list[tuple[str, Settings]]:
    found = document.get(kind, [])
    tables = found if isinstance(found, list) else [found]
    if not all(isinstance(table, dict) for table in tables):
        raise UsageError(f"{path}: write each {kind} as a [[{kind}]] table")
    return [(f"{path}, {kind} {number}", table) for number, table in enumerate(tables, 1)]


def _target(table: Settings, place: str) -> Target:
    settings = _from_table(table, targets.CHECKS, place)
    for key in ("base_url", "model"):
        if key not in settings:
            raise UsageError(f"{place} has no {key}")
    return targets.build(settings)


def _workloads(settings: Settings, folder: Path = Path()) -> list[Workload]:
    shape = {key: settings[key] for key in ("output_tokens", "turns", "warm_cache") if key in settings}
    if "prompts" in settings:
        if "input_tokens" in settings:
            raise UsageError(f"{settings['prompts']} sets the size of its own prompts: leave out input_tokens")
        path = folder / os.path.expanduser(settings["prompts"])
        workloads = [Workload(path.name.partition(".")[0], prompts=promptfile.read(path), **shape)]
    else:
        sizes = settings.get("input_tokens", [Workload.input_tokens])
        workloads = [Workload(values.short(size), size, **shape) for size in sizes]
    if "name" not in settings:
        return [replace(workload, name=_default_name(workload)) for workload in workloads]
    if len(workloads) == 1:
        return [replace(workloads[0], name=settings["name"])]
    return [replace(workload, name=f"{settings['name']}-{workload.name}") for workload in workloads]


def _default_name(workload: Workload) -> str:
    """Tells apart what must not be compared, since `report --baseline` pairs workloads by name."""
    parts = [workload.name]
    if workload.output_tokens != Workload.output_tokens:
        parts.append(f"{workload.output_tokens}out")
    if workload.turns > 1:
        parts.append(f"{workload.turns}turns")
    if workload.warm_cache:
        parts.append("warm")
    return "-".join(parts)


def _check_names(items: Sequence[Target | Workload], kind: str, path: str) -> None:
    for name, times in Counter(item.name for item in items).items():
        if times > 1:
            raise UsageError(f"{path} has {times} {kind}s called {name!r}: give each a name of its own")
