"""What the stack's files hold, and writing them without losing what their user has changed."""

import argparse
import hashlib
import shlex
from importlib import resources
from pathlib import Path
from string import Template

from ...errors import UsageError, say
from ..alerts.command import add_rule_arguments, rule_file, rules_from
from ..alerts.rules import Rules
from ..dashboard import grafana

_SHIPPED = (
    "compose.yaml",
    "collector-config.yaml",
    "prometheus.yml",
    "alertmanager.yml",
    "jaeger.yaml",
    "runbook.md",
    "grafana/dashboards.yaml",
    "grafana/datasources.yaml",
)
_CHECKSUMS = ".tokenpace-checksums"
"""A line for each file as it was written, which tells a user's changes from those of a new release or other flags."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=_folder, metavar="DIR", help="made if it is missing")
    add_rule_arguments(parser)
    parser.set_defaults(native=True)
    parser.add_argument("--force", action="store_true", help="also overwrite files that you have changed")


def run(arguments: argparse.Namespace) -> int:
    files = {name: text.encode() for name, text in contents(rules_from(arguments)).items()}
    try:
        kept = _write(arguments.folder, files, arguments.force)
    except OSError as error:
        raise UsageError(f"cannot write {error.filename or arguments.folder}: {error.strerror}") from None
    # Only Prometheus notices a rewritten file, so the other servers must start anew. Their volumes keep their data.
    print("Start the stack, or have a running one load these files, and then open http://localhost:3000:")
    print(f"  docker compose -f {shlex.quote(str(arguments.folder / 'compose.yaml'))} up -d --force-recreate")
    if kept:
        say(f"kept your own {', '.join(kept)} in {arguments.folder}, and wrote the rest. --force overwrites them all")
    return 1 if kept else 0


def contents(rules: Rules) -> dict[str, str]:
    """Each file's text, by its path in the folder."""
    shipped = resources.files(__package__) / "files"
    files = {name: (shipped / name).read_text(encoding="utf-8") for name in _SHIPPED}
    # Or a critical alert on one route would silence the warning on another.
    files["alertmanager.yml"] = Template(files["alertmanager.yml"]).substitute(split=", ".join(rules.monitor.split()))
    return {**files, "rules.yml": rule_file(rules), "grafana/tokenpace.json": grafana.as_json(rules.monitor)}


def _write(folder: Path, files: dict[str, bytes], force: bool) -> list[str]:
    """Returns the names of the files that were left as their user has them."""
    record = folder / _CHECKSUMS
    written = record.read_bytes().splitlines() if record.exists() else []
    kept, checksums = [], []
    for name, content in files.items():
        path, checksum = folder / name, _checksum(name, content)
        if not force and path.exists() and _checksum(name, path.read_bytes()) not in (checksum, *written):
            kept.append(name)
            continue
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
            _share(path.parent, 0o055)
        # In place: a running container keeps the file that it mounted, and would never see a renamed one.
        path.write_bytes(content)
        _share(path, 0o044)
        checksums.append(checksum + b"\n")
    record.write_bytes(b"".join(checksums))
    _share(record, 0o044)
    return kept


def _share(path: Path, permissions: int) -> None:
    """The containers run as other users, whom a strict umask would shut out. What we write holds no secret."""
    if (mode := path.stat().st_mode) & permissions != permissions:
        path.chmod(mode | permissions)


def _checksum(name: str, content: bytes) -> bytes:
    # Git on Windows changes line endings by itself.
    digest = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
    return f"{digest}  {name}".encode()


def _folder(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the folder's name is empty: write . for the current one")
    return Path(text)
