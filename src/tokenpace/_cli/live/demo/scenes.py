"""The calls that the demo makes, as an app would make them. Nothing here measures anything."""

import contextlib
import math
import random
import time
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import openai

import tokenpace

from .simulator import Script


class Scene(NamedTuple):
    model: str
    fields: dict[str, Any]
    """For the request's body."""
    title: str = ""
    caption: str = ""
    prompt: str = "Hello"
    stream: bool = True
    work: float = 0
    """Seconds that the app spends on each chunk."""
    leaves_after: int | None = None
    """A count of chunks."""


def play(client: openai.OpenAI, scene: Scene) -> None:
    reply = client.chat.completions.create(
        model=scene.model,
        messages=[{"role": "user", "content": scene.prompt}],
        stream=scene.stream,
        extra_body=scene.fields,
    )
    if isinstance(reply, openai.Stream):
        with reply:
            for count, _ in enumerate(reply, 1):
                if count == scene.leaves_after:
                    break
                if scene.work:
                    time.sleep(scene.work)


def _scripted(model: str, script: Script, title: str = "", caption: str = "", **habits: Any) -> Scene:
    return Scene(model, {"script": script._asdict()}, title, caption.format_map(script._asdict()), **habits)


# fmt: off
TOUR = (
    _scripted("quick", Script(0.25, 200, 420, 150),
              "A quick model", "set to {speed} tok/s, with its first token at {wait} s"),
    _scripted("large", Script(1.2, 125, 24_000, 90, cached=8_000),
              "A long prompt", "from 16,000 tokens up, the wait is shown as prefill speed"),
    _scripted("thinker", Script(0.3, 250, 650, 220, reasoning=160),
              "A reasoning model", "its thinking is output too, and is counted apart"),
    _scripted("steady", Script(0.3, 100, 420, 60),
              "A slow app", "reads 33 tok/s from a model that sends {speed}, which is not blamed", work=0.03),
    _scripted("buffered", Script(0.6, 1e9, 420, 150),
              "A flushed reply", "it all comes at once, so any rate would be false"),
    _scripted("quick", Script(0.25, 200, 420, 120, refusals=1),
              "A retry", "after a 429, the provider's clock starts again"),
    _scripted("shaky", Script(0.3, 100, 420, 30, error="overloaded"),
              "A failure", "an error in mid-stream, after HTTP 200"),
)
# fmt: on


def real_tour(model: str, base_url: str) -> tuple[Scene, ...]:
    # OpenAI's reasoning models refuse the old name for the cap, and many other servers do not know the new one.
    renamed = (urlsplit(base_url).hostname or "").endswith((".openai.com", ".openai.azure.com"))
    fields = {"max_completion_tokens": 1000} if renamed else {"max_tokens": 100}
    story = "Tell a story of about 60 words about a lighthouse."
    return (
        Scene(model, fields, "A first call", "it has to connect, and may have to load the model", story),
        Scene(model, fields, "A second call", "the same request again", story),
        Scene(model, fields, "A slow app", "spends 50 ms on each chunk; the model is not blamed", story, work=0.05),
    )


class _Model(NamedTuple):
    name: str
    provider: int
    wait: float
    speed: float
    reasons: bool = False
    hides_reasoning: bool = False
    upstreams: tuple[str | None, ...] = (None,)


# Slow speeds and short replies keep the frames few, so that hours of this cost little.
_MODELS = (
    _Model("quick", 0, 0.2, 140),
    _Model("large", 0, 0.55, 45),
    _Model("large", 1, 0.4, 65, upstreams=("eu", "us")),
    _Model("thinker", 0, 0.45, 80, reasons=True),
    _Model("silent-thinker", 1, 0.8, 70, reasons=True, hides_reasoning=True),
)
_INPUT_TOKENS = (400, 400, 400, 2_000, 2_000, 8_000, 30_000, 80_000)


def keep_visiting(clients: list[openai.OpenAI], chance: random.Random, stopped: Callable[[], bool]) -> None:
    """One user's endless traffic, varied enough to give each panel of the dashboard something to show."""
    while not stopped():
        feature, calls = chance.choice((("chat", 1), ("chat", 1), ("agent", 3)))
        with tokenpace.labels(feature=feature), tokenpace.session(feature):
            for _ in range(calls):
                # A tool, or the app's own work.
                time.sleep(chance.uniform(0.05, 0.4))
                if stopped():
                    break
                model = chance.choice(_MODELS)
                with contextlib.suppress(openai.APIError):
                    play(clients[model.provider], _improvise(model, chance))


def _improvise(model: _Model, chance: random.Random) -> Scene:
    def about(value: float) -> float:
        return chance.lognormvariate(math.log(value), 0.2)

    tokens_in, tokens_out = round(about(chance.choice(_INPUT_TOKENS))), round(about(1.3 * model.speed))
    cached = tokens_in * 4 // 5 if tokens_in > 1_000 and chance.random() < 0.4 else 0
    script = Script(
        wait=about(model.wait + (tokens_in - cached) / 90_000),
        speed=about(model.speed),
        input=tokens_in,
        output=tokens_out,
        cached=cached,
        reasoning=tokens_out // 2 if model.reasons else 0,
        hides_reasoning=model.hides_reasoning,
        served_by=chance.choice(model.upstreams),
    )
    # Percent of calls, and what is odd about them.
    weights, scenes = zip(
        (72, _scripted(model.name, script)),
        (6, _scripted(model.name, script, stream=False)),
        (4, _scripted(model.name, script, work=2 / script.speed)),
        (3, _scripted(model.name, script, leaves_after=10)),
        (4, _scripted(model.name, script._replace(pause=about(1)))),
        (3, _scripted(model.name, script._replace(speed=5_000))),
        (5, _scripted(model.name, script._replace(refusals=1))),
        (1, _scripted(model.name, script._replace(refusals=10))),
        (2, _scripted(model.name, script._replace(error="overloaded"))),
        strict=True,
    )
    scene: Scene = chance.choices(scenes, weights)[0]
    return scene
