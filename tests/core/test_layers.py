"""Data flows one way: clients, wire, core, export. Few names are public."""

import ast
import importlib.util
from pathlib import Path

import pytest

import tokenpace

SOURCE = Path(tokenpace.__file__).parent
IMPURE = (
    "tokenpace._clients",
    "tokenpace._clock",
    "tokenpace._export",
    "opentelemetry",
    "time",
    "socket",
    "threading",
    "asyncio",
)


def imports(path):
    package = ".".join(path.relative_to(SOURCE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("layer", "barred"),
    [("_core", IMPURE), ("_wire", IMPURE), ("_export", IMPURE[:1]), ("_clock", (IMPURE[0], IMPURE[2]))],
)
def test_a_layer_imports_nothing_above_it(layer, barred):
    found = {name for path in (SOURCE / layer).rglob("*.py") for name in imports(path)}
    assert found and not [name for name in found if name.startswith((*barred, "tokenpace._cli"))]


def test_the_public_names():
    functions = {"instrument", "uninstrument", "flush", "labels", "session", "current_session", "recent", "measure"}
    public = {name for name in dir(tokenpace) if not name.startswith("_")}
    assert (
        public
        == set(tokenpace.__all__)
        == functions | {"ASGIMiddleware", "WSGIMiddleware", "SpeedProcessor", "TokenpaceInstrumentor"}
    )
