"""The package as users get it: installed by pip in a fresh environment, and run far from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.commands import finish, watching
from support.provider import chat

pytestmark = pytest.mark.real  # They need the package index.

ROOT = Path(__file__).parents[1]
UNCHANGED_APP = """
from openai import OpenAI
for chunk in OpenAI().chat.completions.create(model="unchanged", messages=[], stream=True):
    pass
"""


class Installation:
    def __init__(self, folder, *requirements):
        self.folder = folder
        check(sys.executable, "-m", "venv", folder)
        check(folder / "bin/python", "-m", "pip", "install", "--no-compile", *requirements)

    def run(self, program, *arguments, **variables):
        path = self.folder / "bin"
        return finish(path / program, *arguments, cwd=self.folder, timeout=300, PYTHONPATH="", PATH=path, **variables)


def check(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy with a commit of its own, so that changes not yet committed are tested too."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "--message", "All"]):
        check(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    check(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, wheel, tmp_path_factory):
    # Older releases of pip want a host in the URL.
    source = wheel.as_uri() if request.param == "wheel" else f"git+file://localhost{repository}"
    return Installation(tmp_path_factory.mktemp(request.param), f"tokenpace[cli] @ {source}")


@pytest.fixture
def settings(provider):
    return {"OPENAI_BASE_URL": f"{provider.play(chat(tokens=3)).url}/v1", "OPENAI_API_KEY": "key"}


def test_the_wheel_holds_every_source_file(wheel):
    files = {path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= set(archive.namelist())


def test_the_one_line_example_runs(installed, settings):
    example = shutil.copy(ROOT / "examples/one_line.py", installed.folder)
    with watching() as watch:
        result = installed.run("python", example, OTEL_EXPORTER_OTLP_ENDPOINT=watch.url, **settings)
        assert (result.stdout, result.stderr) == ("ab ab ab \n", "")
        assert "gpt-4o-mini" in watch.out.next()


def test_the_demo_runs(installed):
    result = installed.run("tokenpace", "demo")
    assert (result.returncode, result.stderr) == (0, "")
    assert "24,000 in (8,000 cached)" in result.stdout


def test_run_measures_an_unchanged_app(installed, settings):
    result = installed.run("tokenpace", "run", "--", "python", "-c", UNCHANGED_APP, **settings)
    assert result.returncode == 0 and " unchanged " in result.stderr


def test_opentelemetry_instrument_measures_an_unchanged_app(wheel, settings, tmp_path):
    installed = Installation(tmp_path, wheel, "openai", "opentelemetry-distro")
    with watching() as watch:
        settings |= {"OTEL_EXPORTER_OTLP_ENDPOINT": watch.url, "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}
        result = installed.run("opentelemetry-instrument", "python", "-c", UNCHANGED_APP, **settings)
        assert result.returncode == 0, result.stderr
        assert " unchanged " in watch.out.next()


def test_without_the_extra_the_command_says_how_to_install_it(wheel, tmp_path):
    bare = Installation(tmp_path, wheel)
    for command in ("demo", "watch"):
        result = bare.run("tokenpace", command)
        (line,) = result.stderr.splitlines()
        assert result.returncode == 2 and "pip install '.[cli]'" in line
    app = "import tokenpace\nwith tokenpace.measure('own', provider='local') as call: call.token()"
    result = bare.run("tokenpace", "run", "--", "python", "-c", app)
    assert result.returncode == 0 and " own " in result.stderr
