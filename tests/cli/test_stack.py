"""`tokenpace stack` writes its files, and never loses a change."""

import os
import sys

import pytest
import yaml
from support.guides import code_in

from tokenpace._cli.main import main


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new folder" / "stack"


def stack(folder, *flags):
    return main(["stack", str(folder), *flags])


def test_the_folder_holds_all_that_its_compose_file_mounts(folder, capsys):
    assert stack(folder) == 0
    assert f"docker compose -f '{folder}/compose.yaml' up -d --force-recreate" in capsys.readouterr().out
    services = yaml.safe_load((folder / "compose.yaml").read_text())["services"].values()
    mounts = {folder / mount.split(":")[0] for each in services for mount in each["volumes"] if mount.startswith(".")}
    written = {path for path in folder.rglob("[!.]*") if path.is_file()}
    assert written == mounts | {folder / "compose.yaml", folder / "runbook.md"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
@pytest.mark.parametrize("mask", [0o027, 0o077])
def test_the_containers_can_read_the_files_under_a_strict_umask(folder, mask):
    usual = os.umask(mask)
    try:
        stack(folder)
    finally:
        os.umask(usual)
    assert {path.stat().st_mode & 0o777 for path in [folder, *folder.rglob("*")]} == {0o644, 0o755}


def test_the_guides_command_prints_what_the_guide_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(code_in("guides/back-ends.md", "tokenpace stack", "sh").split()[1:]) == 0
    assert capsys.readouterr().out.replace(os.sep, "/") == code_in("guides/back-ends.md", "Start the stack", "text")


def test_its_rules_and_dashboard_are_those_that_the_other_commands_print(folder, capsys):
    flags = "--by=plan", "--ttft=1s", "--duration=10s"
    stack(folder, *flags)
    for command, name in (("alerts", "rules.yml"), ("dashboard", "grafana/tokenpace.json")):
        capsys.readouterr()
        main([command, "--native", *flags])
        assert capsys.readouterr().out == (folder / name).read_text()
    assert "plan" in yaml.safe_load((folder / "alertmanager.yml").read_text())["inhibit_rules"][0]["equal"]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_files_that_were_not_changed_follow_new_flags(folder, newline):
    stack(folder)
    rules = folder / "rules.yml"
    rules.write_bytes(rules.read_bytes().replace(b"\n", newline))
    assert stack(folder, "--by=route") == 0
    assert "by route" in rules.read_text()


def test_a_changed_file_is_kept_and_named_until_force_is_given(folder, capsys):
    stack(folder)
    config = folder / "alertmanager.yml"
    original = config.read_bytes()
    config.write_bytes(original + b"# caf\xe9\n")
    for _ in range(2):
        assert stack(folder, "--ttft=1s") == 1
        assert "kept your own alertmanager.yml in" in capsys.readouterr().err
        assert config.read_bytes() == original + b"# caf\xe9\n"
    assert "99% of calls, 1s" in (folder / "rules.yml").read_text()
    assert stack(folder, "--force") == 0
    assert config.read_bytes() == original


def test_a_file_that_was_there_before_is_kept(tmp_path):
    (tmp_path / "compose.yaml").write_text("services: {}")
    assert stack(tmp_path) == 1
    assert (tmp_path / "compose.yaml").read_text() == "services: {}"


def test_bad_flags_write_nothing(folder):
    assert stack(folder, "--ttft=2.2s") == 2
    assert not folder.exists()


def test_a_folder_that_cannot_be_written_is_named_with_the_cause(tmp_path, capsys):
    (tmp_path / "file").write_text("mine")
    assert stack(tmp_path / "file") == 2
    assert f"cannot write {tmp_path / 'file'}: " in capsys.readouterr().err
    assert (tmp_path / "file").read_text() == "mine"
