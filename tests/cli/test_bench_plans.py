"""Plans, flags and prompt files. Nothing here makes a call."""

import gzip
import json
import re
from pathlib import Path

import pytest

from tokenpace._cli.analysis.objective import Limits
from tokenpace._cli.bench import apis, planfile, promptfile, settings
from tokenpace._cli.bench.plan import ALONE, Load, Prompt
from tokenpace._cli.errors import UsageError
from tokenpace._cli.main import main

FORMAT_1 = Path(__file__).parent / "plans" / "format-1" / "plan.toml"
ROOT = Path(__file__).parents[2]
TARGET = '[[target]]\nbase_url = "http://127.0.0.1:8080"\nmodel = "m"\n'
HELLO = [{"role": "user", "content": "Héllo there"}]
SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


def from_flags(base_url="http://127.0.0.1:8080", **flags):
    return planfile.load(None, {**flags, "base_url": [base_url], "model": ["m"]})


@pytest.fixture
def from_text(tmp_path):
    def load(text, **flags):
        (tmp_path / "plan.toml").write_text(text, encoding="utf-8")
        return planfile.load(str(tmp_path / "plan.toml"), flags)

    return load


def test_a_plan_of_format_1_always_opens(monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "secret")
    plan = planfile.load(str(FORMAT_1), {})
    assert plan.loads == (Load(users=1), Load(users=8), Load(rate=2.5))
    assert (plan.trials, plan.warmup, plan.token_cap, plan.timeout) == (30, 2, 50_000_000, 120)
    assert (plan.region, plan.objective.limits) == ("São Paulo", Limits(1.5, 0.08))
    assert [(t.name, t.api, t.url, t.model, t.key, t.local) for t in plan.targets] == [
        ("gateway", "openai", "http://127.0.0.1:4000/v1/chat/completions", "large", "secret", False),
        ("small", "ollama", "http://127.0.0.1:11434/api/chat", "small", None, True),
    ]
    assert [t.extra for t in plan.targets] == [
        {"reasoning_effort": "low", "provider": {"order": ["one", "two"]}},
        {"options": {"num_ctx": 32768}},
    ]
    assert [(w.name, w.output_tokens, w.turns, w.warm_cache) for w in plan.workloads] == [
        ("1k", 256, 1, False),
        ("10k", 256, 1, False),
        ("support", 64, 2, True),
    ]
    assert [w.input_tokens for w in plan.workloads[:2]] == [1000, 10_000]
    last_words = [messages[-1]["content"] for messages in plan.workloads[2].prompts]
    assert last_words == ["Where is my parcel?", "Où est mon colis ?", "Cancel my order."]


def test_the_example_plan_is_within_its_own_cap(monkeypatch, capsys):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY"):
        monkeypatch.setenv(name, "secret")
    assert main(["bench", str(ROOT / "examples" / "plan.toml"), "--dry-run"]) == 0
    assert "Planned: " in capsys.readouterr().out


def test_the_plan_in_the_manual_opens(from_text, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "secret")
    monkeypatch.setenv("TEAM_KEY", "secret")
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "reference" / "bench.md").read_text("utf-8"), re.DOTALL)
    assert len(from_text(text).targets) == 2


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_plans_and_prompts_open_however_they_were_saved(tmp_path, save):
    (tmp_path / "plan").write_bytes(save(f'region = "Zürich"\n{TARGET}[[workload]]\nprompts = "own"\n'))
    (tmp_path / "own").write_bytes(save("Héllo there\nHéllo there\n"))
    plan = planfile.load(str(tmp_path / "plan"), {})
    assert (plan.region, plan.workloads[0].prompts) == ("Zürich", (HELLO, HELLO))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"concurency = 2\n{TARGET}", "did you mean 'concurrency'"),
        (TARGET + 'base-url = "x"', "target 1: 'base-url' is not a setting here; did you mean 'base_url'"),
        (TARGET.replace("target", "targets"), "did you mean 'target'"),
        (TARGET + "trials = 3", "it goes at the top"),
        (f"turns = 3\n{TARGET}", "it goes in a [[workload]]"),
        (f"format = 2\nnew = 1\n{TARGET}", "has format 2, and this version of tokenpace reads format 1"),
        (TARGET + 'api = "antropic"', "did you mean 'anthropic'"),
        (TARGET + 'local = "no"', "true or false"),
        (TARGET + "extra = { stream = false }", "writes the request's 'stream' itself"),
        (TARGET + "extra = { max_tokens = 9 }", "output_tokens"),
        (TARGET + "extra = { at = 2020-01-01 }", "not valid JSON"),
        (TARGET + "headers = { a = 1 }", "target 1, headers: give each header a name and a value"),
        (TARGET + 'headers = { Content-Length = "1" }', "bench writes content-length itself"),
        (TARGET + 'headers = { a = "${NOT_SET_ANYWHERE}" }', "NOT_SET_ANYWHERE is not set, and a header of m"),
        (TARGET + '[[workload]]\nreplay = "a"\nturns = 2', "workload 1 has replay, so leave out turns"),
        (TARGET + "[[workload]]\nshared_prefix = 60", "shared_prefix: 60 is not a share"),
        (f'trials = 9\nduration = "1s"\n{TARGET}', "has duration, so leave out trials"),
        (f"speedup = 2\n{TARGET}", "give one with --replay"),
        (f"find = true\n{TARGET}", "give --ttft, --tpot or --preset"),
        (f'find = true\nttft = "1s"\nrate = [1, 2]\n{TARGET}', "give at most one"),
        (f"objective = 95\n{TARGET}", "--objective needs a limit"),
        (f'ttft = "1s"\nobjective = 0.99\n{TARGET}', "write 99 for 99%"),
        (TARGET + TARGET, "2 targets called 'm'"),
        (TARGET + '[[workload]]\nprompts = "missing.txt"', "missing.txt"),
        (TARGET + '[[workload]]\nprompts = "a"\ninput_tokens = 5', "leave out input_tokens"),
        (TARGET + '[[workload]]\ninput_tokens = "10,000"', "a comma separates values"),
        (f"trials = 0\n{TARGET}", "trials: 0 is not a whole number"),
        (f"trials = true\n{TARGET}", "trials: True is not a whole number"),
        (f"trials = 2.5\n{TARGET}", "trials: 2.5 is not a whole number"),
        (f"rate = nan\n{TARGET}", "rate: nan is not a number"),
        (f"concurrency = []\n{TARGET}", "the list is empty"),
        (f"tpot = 80\n{TARGET}", "tpot: '80' is not a duration"),
        ('[[target]]\nmodel = "m"', "target 1: it has no base_url"),
        ('target = "m"', "[[target]] table"),
        ("", "has no target"),
        (f"```toml\n{TARGET}```", "take out the lines of ```"),
        ("trials =", "not valid TOML"),
        ("trials =\u00a03", "no-break spaces"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(from_text, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        from_text(text)


@pytest.mark.parametrize(
    "text",
    [
        TARGET + 'api_key = "sk-secret"',
        TARGET + 'key_env = "sk-secret"',
        TARGET + 'key_env = "gsk_secret"',
        TARGET + 'headers = ["Bearer secret"]',
        TARGET + 'headers = { a = "secret\\nb: c" }',
        TARGET.replace("//", "//me:secret@"),
        TARGET.replace("http://127.0.0.1:8080", "127.0.0.1?key=secret"),
    ],
)
def test_a_key_in_a_plan_is_refused_and_not_repeated(from_text, text):
    with pytest.raises(UsageError) as refusal:
        from_text(text)
    assert "secret" not in str(refusal.value).rpartition("plan.toml")[2]


@pytest.mark.parametrize(
    ("base_url", "key"),
    [
        ("https://api.openai.com/v1", "of-openai"),
        ("https://api.anthropic.com", "of-anthropic"),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://gateway.example/api.anthropic.com/v1/messages", None),
    ],
)
def test_a_usual_key_is_chosen_only_for_its_own_host(monkeypatch, base_url, key):
    monkeypatch.setenv("OPENAI_API_KEY", "of-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", " of-anthropic\r\n")
    assert from_flags(base_url=base_url).targets[0].key == key


@pytest.mark.parametrize(
    ("key", "message"), [("", "MY_KEY is not set"), ("a\nb", "MY_KEY holds"), ("é", "MY_KEY holds")]
)
def test_a_key_that_cannot_work_is_refused_before_any_call(monkeypatch, key, message):
    monkeypatch.setenv("MY_KEY", key)
    with pytest.raises(UsageError, match=message):
        from_flags(key_env="MY_KEY")


@pytest.mark.parametrize(
    ("base_url", "api", "url", "local"),
    [
        ("http://localhost:8080", None, "http://localhost:8080/v1/chat/completions", True),
        ("http://[::1]:8080/v1/", None, "http://[::1]:8080/v1/chat/completions", True),
        ("http://gpu:11434", None, "http://gpu:11434/api/chat", True),
        ("http://10.0.0.5:11434/v1", None, "http://10.0.0.5:11434/v1/chat/completions", True),
        ("https://a.example/v4/chat/completions", None, "https://a.example/v4/chat/completions", False),
        ("https://a.example/d?api-version=1", None, "https://a.example/d/chat/completions?api-version=1", False),
        ("https://a.example/v1/responses", None, "https://a.example/v1/responses", False),
        ("https://a.example/anthropic", "anthropic", "https://a.example/anthropic/v1/messages", False),
        ("https://a.example/v1", "anthropic", "https://a.example/v1/messages", False),
    ],
)
def test_a_base_url_is_taken_as_people_write_it(base_url, api, url, local):
    (target,) = from_flags(base_url=base_url, **({"api": api} if api else {})).targets
    assert (target.url, target.local) == (url, local)


@pytest.mark.parametrize("url", ["localhost:8080", "ftp://a", "http://", "http://a:99999", "http://a:b", "http://a b"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(UsageError, match="--base-url: write a whole URL"):
        from_flags(base_url=url)


def test_a_name_may_hold_any_text(from_text):
    name = "fast \U0001f469\u200d\U0001f52c"
    assert from_text(f'format = "1"\n{TARGET}name = "{name}"').targets[0].name == name


def test_flags_override_a_plans_settings(from_text):
    plan = from_text(
        f'trials = 5\nconcurrency = 4\nttft = "9s"\ntpot = "1s"\n{TARGET}', trials="7", rate="2", ttft="1s"
    )
    assert (plan.trials, plan.loads, plan.objective.limits) == (7, (Load(rate=2),), Limits(1, 1))


@pytest.mark.parametrize(("flags", "percent"), [({}, 99.9), ({"objective": "95%"}, 95)])
def test_the_objective_is_a_key_and_a_flag(from_text, flags, percent):
    assert float(from_text(f'ttft = "1s"\nobjective = 99.9\n{TARGET}', **flags).objective.percent) == percent


def test_a_flag_for_the_length_of_a_load_overrides_either_key(from_text):
    plan = from_text(f"trials = 5\n{TARGET}", duration="2s")
    assert (plan.trials, plan.duration) == (None, 2)


@pytest.mark.parametrize(
    ("written", "value"), [("Bearer ${TOKEN}", "Bearer abc"), ("$TOKEN", "abc"), ("pa$TOKEN:1", "pa$TOKEN:1")]
)
def test_a_header_takes_values_from_the_environment(from_text, monkeypatch, written, value):
    monkeypatch.setenv("TOKEN", "abc")
    plans = from_flags(headers=[f"X-Key: {written}"]), from_text(f'{TARGET}headers = {{ X-Key = "{written}" }}')
    assert [plan.targets[0].headers for plan in plans] == [{"x-key": value}] * 2


def test_a_second_base_url_is_refused_and_not_dropped(capsys):
    assert main(["bench", "--base-url", "http://a", "--base-url", "http://b", "--model", "m", "--dry-run"]) == 2
    assert "write a plan" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("base_url", "proxy"),
    [("https://a.example", "http://proxy:3128"), ("https://b.example", None), ("https://10.0.0.5", None)],
)
def test_a_proxy_is_used_only_for_hosts_that_are_far_and_not_exempt(monkeypatch, base_url, proxy):
    monkeypatch.setenv("https_proxy", "proxy:3128")
    monkeypatch.setenv("no_proxy", "b.example")
    assert from_flags(base_url).targets[0].proxy == proxy


@pytest.mark.parametrize("flags", [{"model": "other"}, {"headers": ["a: b"]}, {"turns": "2"}])
def test_a_flag_that_a_plan_would_ignore_is_refused(from_text, flags):
    with pytest.raises(UsageError, match="does not go with a plan"):
        from_text(TARGET + "[[workload]]", **flags)


def test_default_names_tell_unlike_workloads_apart():
    plan = from_flags(input_tokens="1k, 1.5k,100k", output_tokens="64", turns="3", warm_cache=True)
    assert [w.name for w in plan.workloads] == [f"{size}-64out-3turns-warm" for size in ("1k", "1500", "100k")]


def test_openai_itself_gets_the_newer_name_for_the_reply_length(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    plan = from_flags(base_url="https://api.openai.com/v1")
    body = apis.body(plan.targets[0], plan.workloads[0], Prompt(HELLO, 256))
    assert (body["max_completion_tokens"], "max_tokens" in body) == (256, False)


def test_only_plain_extra_fields_are_saved():
    extra = {"api_key": "secret", "system": "secret", "stop": ["a secret"], "top_p": 0.5, "route": {"to": ["a", "b"]}}
    plan = from_flags(extra=json.dumps(extra))
    saved = settings.describe(plan, plan.targets[0], plan.workloads[0], ALONE)
    assert "secret" not in json.dumps(saved)
    assert (saved["tokenpace.bench.extra.top_p"], saved["tokenpace.bench.extra.route.to"]) == (0.5, "a,b")


@pytest.mark.parametrize(
    "text",
    [
        '{"prompt": "Héllo there", "id": 7}',
        '{"messages": [{"role": "User ", "content": "Héllo there"}]}',
        json.dumps(["Héllo there"]),
        json.dumps([{"messages": HELLO}], indent=2),
        json.dumps({"messages": [*HELLO, {"role": "assistant", "content": "Hi"}]}, indent=2),
        json.dumps({"messages": [{"role": "user", "content": [{"type": "text", "text": "Héllo there"}]}]}),
    ],
)
def test_json_prompts_are_read_in_their_usual_shapes(tmp_path, text):
    (tmp_path / "prompts").write_text(text, encoding="utf-8")
    assert promptfile.read(tmp_path / "prompts") == (HELLO,)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.txt", "\n\n", "holds no prompts"),
        ("p.jsonl", '"one"\n\n{"prompt": "tw', "line 3 is not valid JSON"),
        ("p.jsonl", '"one"\n{"question": "two"}', "line 2 is not a prompt"),
        ("p.jsonl", '{"messages": [{"role": "tool", "content": "x"}]}', "needs a role"),
        ("p.jsonl", '{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "other than text"),
        ("p.jsonl", '{"messages": [{"role": "system", "content": "x"}]}', "no message from the user"),
        ("p.csv", "id,prompt\n1,Hi", "is a table"),
    ],
)
def test_a_bad_prompt_file_is_refused_with_its_cause(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match=message):
        promptfile.read(tmp_path / name)
