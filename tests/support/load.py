"""Apps that make many calls at once under some strain, and an audit of their figures against the server's record."""

import collections
import contextlib
import dataclasses
import gc
import itertools
import math
import random
import socket
import ssl
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

import tokenpace
from tokenpace._core.bounds import TOLERANCE

from . import strains
from .apps import CHAT, Withheld, as_promised
from .crowd_server import Range, Script, crowd
from .fronts import issue_keys
from .provider import TICK

TEAMS = 10
UNSURE = 0.05
"""A call counts as unsure if the server's stalls have widened its record by more."""
_OUTCOMES = {"clean": "ok", "late": "ok", "cut": "error", "reset": "error", "hang": "cancelled"}


@dataclasses.dataclass
class Load:
    callers: int
    strain: str = "calm"
    rounds: int = 2
    """Each caller's first call opens a connection, and the others keep it."""
    first: tuple = (0.2, 2)
    """The range of the waits for a first token. Short ones are the most common."""
    lasting: tuple = (1, 4)
    rate: float = 25
    """Tokens a second, in each stream."""
    ramp: float = 1
    """The callers start within this time."""
    loop: str = "asyncio"
    collects_garbage: bool = True
    """What collections cost varies with the machine, so only a load without them can be held to a tight share."""
    security: str = "TLS 1.3"
    front: str = "direct"
    writes: str = "one frame"
    endings: tuple = ("clean", "clean", "clean", "late")
    """The app leaves a stream that is to "hang" after its third token."""

    def script(self, number):
        dice = random.Random(number)
        first = self.first[0] * (self.first[1] / self.first[0]) ** dice.random()
        lasting, early_headers = dice.uniform(*self.lasting), dice.random() < 0.5
        tokens = round(lasting * self.rate)
        return Script(number, first, lasting, tokens, early_headers, self.writes, dice.choice(self.endings))

    def of_caller(self, caller):
        """The caller's delay, and the script of each of its calls."""
        numbers = range(caller + 1, self.callers * self.rounds + 1, self.callers)
        return self.ramp * caller / self.callers, map(self.script, numbers)


@contextlib.contextmanager
def _calling(script):
    """Yields a function that takes each piece of the reply, and says whether to leave."""
    got = bytearray()

    def has_enough(piece):
        got.extend(piece)
        return script.ending == "hang" and got.count(b'"ab "') >= 3

    expected = [Exception] if _OUTCOMES[script.ending] == "error" else []
    with contextlib.suppress(*expected), tokenpace.labels(team=script.number % TEAMS):
        yield has_enough


# Each caller has a client of its own, as the work of httpx's pool grows with the square of its size.


async def _aiohttp(server, trust, scripts):
    async with pytest.importorskip("aiohttp").ClientSession() as session:
        for script in scripts:
            options = {"json": CHAT, "headers": script.headers(), "ssl": trust, "proxy": server.proxy}
            with _calling(script) as has_enough:
                async with session.post(server.url, **options) as response:
                    async for piece in response.content.iter_any():
                        if has_enough(piece):
                            break


async def _httpx_async(server, trust, scripts):
    options = {"verify": trust, "proxy": server.proxy, "timeout": 120, "trust_env": False}
    async with pytest.importorskip("httpx").AsyncClient(**options) as client:
        for script in scripts:
            with _calling(script) as has_enough:
                async with client.stream("POST", server.url, json=CHAT, headers=script.headers()) as response:
                    async for piece in response.aiter_bytes():
                        if has_enough(piece):
                            break


def _httpx(server, trust, scripts):
    with pytest.importorskip("httpx").Client(verify=trust, proxy=server.proxy, timeout=120, trust_env=False) as client:
        for script in scripts:
            with (
                _calling(script) as has_enough,
                client.stream("POST", server.url, json=CHAT, headers=script.headers()) as response,
            ):
                any(map(has_enough, response.iter_bytes()))


def _requests(server, trust, scripts):
    with pytest.importorskip("requests").Session() as session:
        session.verify, session.proxies, session.trust_env = trust.file, {"all": server.proxy}, False
        if server.proxy:
            # For a proxy urllib3 turns Nagle's algorithm on. The body then waits 40 ms for an acknowledgement, which is
            # the network's time, but is missing from the server's record.
            no_delay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
            session.get_adapter(server.url).proxy_manager_for(server.proxy, socket_options=no_delay)
        for script in scripts:
            with (
                _calling(script) as has_enough,
                session.post(server.url, json=CHAT, headers=script.headers(), stream=True) as response,
            ):
                any(map(has_enough, response.iter_content(None)))


ASYNC, SYNC = {"httpx-async": _httpx_async, "aiohttp": _aiohttp}, {"httpx": _httpx, "requests": _requests}


def _in_tasks(app, server, trust, load):
    async def caller(delay, scripts):
        await anyio.sleep(delay)
        await app(server, trust, scripts)

    async def everyone():
        async with strains.on_the_loop(load.strain), anyio.create_task_group() as group:
            for each in range(load.callers):
                group.start_soon(caller, *load.of_caller(each))

    pytest.importorskip(load.loop)
    if load.loop == "trio":
        anyio.run(everyone, backend="trio")
    else:
        anyio.run(everyone, backend_options={"use_uvloop": load.loop == "uvloop"})


def _in_threads(app, server, trust, load):
    def caller(each):
        delay, scripts = load.of_caller(each)
        time.sleep(delay)
        app(server, trust, scripts)

    with ThreadPoolExecutor(load.callers) as threads:
        list(threads.map(caller, range(load.callers)))


@contextlib.contextmanager
def _as_in_a_small_process(collects_garbage):
    """A collection of all that the test runner holds would be a strain of its own, and vary with what ran before."""
    gc.freeze()
    if not collects_garbage:
        gc.disable()
    try:
        yield
    finally:
        gc.enable()
        gc.unfreeze()


@dataclasses.dataclass
class Audit:
    calls: int
    most_at_once: int
    finished: int = 0
    new: int = 0
    first_tokens_kept: int = 0
    first_tokens_new: int = 0
    speeds: int = 0
    figures: int = 0
    unsure: int = 0
    wrong: list = dataclasses.field(default_factory=list)
    withheld: collections.Counter = dataclasses.field(default_factory=collections.Counter)

    @property
    def shares(self):
        """In percent: calls with a first-token time on kept and on new connections, and calls with tok/s."""
        parts = (self.first_tokens_kept, self.calls - self.new), (self.first_tokens_new, self.new)
        return tuple(100 * part / whole if whole else 100 for part, whole in (*parts, (self.speeds, self.finished)))

    def __str__(self):
        reasons = ", ".join(f"{count} {reason}" for reason, count in self.withheld.most_common()) or "none"
        kept, new, speeds = self.shares
        return (
            f"{self.calls} calls, {self.most_at_once} at once; first token {kept:.1f}% on kept connections and "
            f"{new:.1f}% on new ones, tok/s {speeds:.1f}%; {len(self.wrong)} of {self.figures} figures wrong; "
            f"withheld: {reasons}; the server was unsure of {self.unsure} calls"
        )

    def require(self, *least):
        """No figure is wrong, and each of the `shares` is at least as given."""
        assert not self.wrong, "\n".join(self.wrong)
        if any(share < limit for share, limit in zip(self.shares, least, strict=True)):
            raise Withheld(f"under {least}: {self}")


def audit(seen, client, load):
    """Makes the calls, checks that each was recorded once and under its own label, and judges its figures."""
    with tempfile.TemporaryDirectory() as folder:
        authority, certificate = issue_keys(Path(folder))
        trust = ssl.create_default_context(cafile=authority)
        trust.file = str(authority)  # requests takes no context.
        with crowd(certificate, load.security, load.front) as server:
            with _as_in_a_small_process(load.collects_garbage), strains.beside(load.strain):
                (_in_tasks if client in ASYNC else _in_threads)((ASYNC | SYNC)[client], server, trust, load)
            record = server.record()

    calls = {int(call["request_id"]): call for call in seen.calls(load.callers * load.rounds)}
    expected = {number: (str(number % TEAMS), _OUTCOMES[load.script(number).ending]) for number in record}
    assert {number: (call["team"], call["outcome"]) for number, call in calls.items()} == expected
    by_team = collections.Counter()
    for number, (team, outcome) in expected.items():
        by_team[team] += number * (outcome == "ok")
    inputs = [point for point in seen.points("tokens") if point.attributes["tokenpace.token_type"] == "input"]
    assert {point.attributes["team"]: point.value for point in inputs} == +by_team
    assert (seen.total("calls"), seen.total("active_calls")) == (len(record), 0)

    changes = sorted(change for each in record.values() for change in ((each.asked.most, 1), (each.end.least, -1)))
    found = Audit(len(calls), max(itertools.accumulate(step for _, step in changes)))
    for number, truth in record.items():
        _judge(found, calls[number], truth)
    return found


def _judge(found, call, truth):
    gaps = [later.since(earlier) for earlier, later in itertools.pairwise(truth.tokens)]
    true = {
        "time_to_first_token": truth.tokens[0].since(truth.asked),
        "generation_time": truth.tokens[-1].since(truth.tokens[0]),
        "provider_duration": truth.end.since(truth.asked),
        "longest_pause": Range(*map(max, zip(*gaps, strict=True))) if gaps else Range(0, 0),
    }
    found.unsure += truth.unsure > UNSURE
    found.new += call["new_connection"]
    found.first_tokens_new += "time_to_first_token" in call and call["new_connection"]
    found.first_tokens_kept += "time_to_first_token" in call and not call["new_connection"]
    if call["outcome"] == "ok":
        found.finished += 1
        assert ("generation_speed" in call) != ("withheld" in call)
    if "withheld" in call:
        found.withheld[call["withheld"]] += 1
    if "generation_speed" in call:
        found.speeds += 1
        # The first flight may be left out, with what cannot be told from it.
        flight = sum(token.least <= truth.tokens[0].most + TOLERANCE + TICK for token in truth.tokens)
        counted = round(call["generation_speed"] * call["generation_time"])
        assert len(truth.tokens) - flight <= counted <= len(truth.tokens)
    if call["outcome"] != "ok":  # Its last silence counts as well, which the server's record does not have.
        true["longest_pause"] = Range(true["longest_pause"].least, math.inf)
    for name in true.keys() & call.keys():
        found.figures += 1
        least, most = true[name]
        if call[name] != as_promised(min(max(call[name], least - TICK), most + TICK)):
            found.wrong.append(
                f"call {call['request_id']}: {name} {call[name]:.3f}, in truth {least:.3f} to {most:.3f}; "
                f"overhead {call.get('overhead', 0):.3f}, connect_time {call.get('connect_time', 0):.3f}"
            )
