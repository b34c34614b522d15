import pytest
from support.commands import TOKENPACE, finish, saved

pytestmark = pytest.mark.real


def test_the_demo_calls_a_real_endpoint(llama_url, tmp_path):
    arguments = ["--base-url", f"{llama_url}/v1", "--model", "smol", "--save", tmp_path / "log"]
    result = finish(*TOKENPACE, "demo", *arguments, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    assert "simulated" not in result.stdout
    assert [call["tokenpace.outcome"] for call in saved(tmp_path / "log")] == ["ok"] * 3


def test_the_demo_names_a_model_that_the_server_lacks(ollama_url):
    result = finish(*TOKENPACE, "demo", "--base-url", f"{ollama_url}/v1", "--model", "absent")
    assert result.returncode == 2 and "check --model" in result.stderr
