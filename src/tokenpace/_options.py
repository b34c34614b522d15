"""The options in force: those given to `instrument`, else the `TOKENPACE_*` variables, else the defaults."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ._core import catalog

RUN_LOG = "TOKENPACE__RUN_LOG"
"""Private: where `tokenpace run` collects calls. It is no option, so that a program's own cannot replace it."""
RUN_RELAYS = "TOKENPACE__RUN_RELAYS"
"""Private: each host:port of `tokenpace run --proxy`, with commas. The relay exports the calls that go to it."""

_TRUTH = {"1": True, "true": True, "yes": True, "on": True, "0": False, "false": False, "no": False, "off": False}
_HISTOGRAM_SETS: dict[str, Iterable[str]] = {
    "all": catalog.HISTOGRAMS,
    "default": catalog.DEFAULT_HISTOGRAMS,
    "none": (),
}


class Options(NamedTuple):
    tracer_provider: Any = None
    meter_provider: Any = None
    request_usage: bool | str = "auto"
    histograms: frozenset[str] = catalog.DEFAULT_HISTOGRAMS
    provider_names: Mapping[str, str] = {}
    console: bool = False
    log_file: str | None = None
    on_call: Callable[[dict[str, Any]], object] | None = None
    standard_metrics: bool = False
    run_log: str | None = None
    run_relays: frozenset[str] = frozenset()


def disabled() -> bool:
    return bool(_TRUTH.get(_variable("TOKENPACE_DISABLED").lower())) or _variable("OTEL_SDK_DISABLED").lower() == "true"


def merge(earlier: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Checks `options` and lays them over those given earlier. None takes an option back."""
    for name in options.keys() - _CHECKS.keys():
        raise TypeError(f"tokenpace has no option {name!r}; its options are {', '.join(_CHECKS)}")
    checked = {name: None if value is None else _CHECKS[name](name, value) for name, value in options.items()}
    return {name: value for name, value in {**earlier, **checked}.items() if value is not None}


def resolve(given: Mapping[str, Any]) -> Options:
    from_variables = {
        name: _CHECKS[name](variable, parse(text))
        for name, parse in _PARSERS.items()
        if name not in given and (text := _variable(variable := f"TOKENPACE_{name.upper()}"))
    }
    chosen = {**from_variables, **given, "run_relays": frozenset(_items(_variable(RUN_RELAYS)))}
    if run_log := _variable(RUN_LOG):
        chosen |= {"run_log": run_log, "console": False}  # `run` prints the rows.
    return Options(**chosen)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _provider(method: str, kind: str) -> Callable[[str, Any], Any]:
    def check(name: str, value: Any) -> Any:
        if isinstance(value, type) or not hasattr(value, method):
            raise TypeError(f"{name} must be an OpenTelemetry {kind}, not {value!r}")
        return value

    return check


def _request_usage(name: str, value: Any) -> bool | str:
    if isinstance(value, bool) or value == "auto":
        return value if isinstance(value, bool) else "auto"
    raise ValueError(f"{name} must be 'auto', True or False, not {value!r}")


def _histograms(name: str, value: Any) -> frozenset[str]:
    if isinstance(value, str):
        value = _items(value)
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list of figures, not {value!r}")
    given = (str(key).removeprefix("tokenpace.") for key in value)
    keys = frozenset(key for each in given for key in _HISTOGRAM_SETS.get(each.lower(), [each]))
    for key in sorted(keys - catalog.HISTOGRAMS.keys()):
        raise ValueError(f"{name} names {key!r}, which is no histogram; choose from {', '.join(catalog.HISTOGRAMS)}")
    return keys


def _provider_names(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must map hosts to provider names, not {value!r}")
    for host, provider in value.items():
        if not (isinstance(host, str) and isinstance(provider, str) and host and provider) or "/" in host:
            raise ValueError(f"{name} must map a host or host:port to a name, not {host!r} to {provider!r}")
    return {host.lower(): provider for host, provider in value.items()}


def _boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return value


def _log_file(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {value!r}")
    path = os.path.abspath(os.path.expanduser(os.fsdecode(value)))
    if os.path.isdir(path):
        raise ValueError(f"{name} must name a file, but {path} is a folder")
    if not os.path.isdir(os.path.dirname(path)):
        raise ValueError(f"{name} cannot be written, as there is no folder {os.path.dirname(path)}")
    return path


def _on_call(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(f"{name} must be a function that takes a dict, not {value!r}")
    if inspect.iscoroutinefunction(value):
        raise TypeError(f"{name} runs on a thread of its own, so it must be a plain function and not `async def`")
    return value


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _flag(text: str) -> bool | str:
    return _TRUTH.get(text.lower(), text.lower())


def _pairs(text: str) -> dict[str, str]:
    return {host.strip(): name.strip() for host, _, name in (item.partition("=") for item in _items(text))}


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "tracer_provider": _provider("get_tracer", "TracerProvider"),
    "meter_provider": _provider("get_meter", "MeterProvider"),
    "request_usage": _request_usage,
    "histograms": _histograms,
    "provider_names": _provider_names,
    "console": _boolean,
    "log_file": _log_file,
    "on_call": _on_call,
    "standard_metrics": _boolean,
}
_PARSERS: dict[str, Callable[[str], Any]] = {
    "request_usage": _flag,
    "histograms": str,
    "provider_names": _pairs,
    "console": _flag,
    "log_file": str,
    "standard_metrics": _flag,
}
