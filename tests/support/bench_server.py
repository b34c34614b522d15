"""A simulated model server of known speed and capacity that speaks each of bench's APIs.

It runs in a process of its own, so that the client's work cannot slow it. A token is a word. Each call waits for one of
`slots`, spends `wait` plus its input over `prefill` on the prompt, and then gets `speed` tokens a second, or an equal
share of `capacity` if that is less. Tokens are due at set times after the first, so a late one delays no other.
Its cache holds the start of every earlier prompt, to the word. A starved server misses its times, so it records them.
"""

import argparse
import asyncio
import bisect
import contextlib
import functools
import heapq
import itertools
import json
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

DEFAULTS = {
    "speed": 100.0,
    "capacity": 1e9,
    "slots": 1000,
    "wait": 0.02,
    "prefill": 1e9,
    "context": 10**9,  # Longer prompts are cut without a word, as Ollama does.
    "key": "",
    "usage": 1,
    "claim": 1,  # It reports this many times the tokens that it wrote.
    "tag": 0,  # Reports a count of input tokens that no other call has, by which a client's record finds the server's.
    "fail_every": 0,
    "refuse_over": 10**9,  # Calls at once.
    "status": 429,
    "break_after": 0,  # Tokens, which are followed by an error inside the stream.
    "hang_up": 0,  # Closes each connection a moment after its reply without saying so, as llama.cpp does.
}


class Reply(NamedTuple):
    """What really happened, in seconds since the request came."""

    first_token: float
    last_token: float
    tokens: int
    input_tokens: int
    arrived: float
    """On the server's clock."""

    @property
    def speed(self):
        return (self.tokens - 1) / (self.last_token - self.first_token)


def shared_words(prompts):
    """How many words all of them start with."""
    return sum(1 for _ in itertools.takewhile(lambda words: len(set(words)) == 1, zip(*prompts, strict=False)))


class Running(NamedTuple):
    url: str
    log: Path

    def requests(self):
        """Each one's path, headers and body, in the order in which they came."""
        return [entry for entry in self._entries() if "path" in entry]

    def replies(self):
        return [Reply(**entry) for entry in self._entries() if "arrived" in entry]

    def _entries(self):
        return map(json.loads, self.log.read_text().split("\n")[:-1])


@contextlib.contextmanager
def running(log, **settings):
    log.touch()
    command = [sys.executable, "-IS", __file__, str(log), *(f"--{name}={value}" for name, value in settings.items())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Running(f"http://127.0.0.1:{int(process.stdout.readline())}", log)
        finally:
            process.kill()


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else " ".join(part["text"] for part in content)


def event(payload, name=None):
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(payload)}\n\n"


class OpenAI:
    kind = "text/event-stream"

    def __init__(self, body, read, cached, usage):
        self.body, self.read, self.cached, self.usage = body, read, cached, usage
        limits = (body.get(key) for key in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
        self.count = next(filter(None, limits), None) or body["options"]["num_predict"]

    @staticmethod
    def chunk(choices, **more):
        return event({"id": "1", "object": "chat.completion.chunk", "model": "sim", "choices": choices, **more})

    def opening(self):
        return self.chunk([{"index": 0, "delta": {"role": "assistant", "content": ""}}])

    @classmethod
    def token(cls, text):
        return cls.chunk([{"index": 0, "delta": {"content": text}}])

    @staticmethod
    def error(message):
        return event({"error": {"type": "server_error", "message": message}})

    def closing(self, prefill_time):
        frames = self.chunk([{"index": 0, "delta": {}, "finish_reason": "length"}])
        if self.usage and self.body.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": self.read, "completion_tokens": self.count}
            usage["total_tokens"] = self.read + self.count
            frames += self.chunk([], usage={**usage, "prompt_tokens_details": {"cached_tokens": self.cached}})
        return frames + "data: [DONE]\n\n"


class Anthropic(OpenAI):
    @staticmethod
    def frame(name, **fields):
        return event({"type": name, **fields}, name)

    def opening(self):
        cached = self.cached if "cache_control" in json.dumps(self.body) else 0
        usage = {"input_tokens": self.read - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
        start = self.frame("message_start", message={"id": "1", "model": "sim", "content": [], "usage": usage})
        return start + self.frame("content_block_start", index=0, content_block={"type": "text", "text": ""})

    @classmethod
    def token(cls, text):
        return cls.frame("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    @classmethod
    def error(cls, message):
        return cls.frame("error", error={"type": "overloaded_error", "message": message})

    def closing(self, prefill_time):
        delta = self.frame("message_delta", delta={"stop_reason": "max_tokens"}, usage={"output_tokens": self.count})
        return self.frame("content_block_stop", index=0) + delta + self.frame("message_stop")


class Responses(Anthropic):
    def opening(self):
        return self.frame("response.created", response={"id": "1", "model": "sim", "status": "in_progress"})

    @classmethod
    def token(cls, text):
        return cls.frame("response.output_text.delta", output_index=0, content_index=0, delta=text)

    @classmethod
    def error(cls, message):
        error = {"code": "server_error", "message": message}
        return cls.frame("response.failed", response={"id": "1", "status": "failed", "error": error})

    def closing(self, prefill_time):
        usage = {"input_tokens": self.read, "output_tokens": self.count}
        usage["input_tokens_details"] = {"cached_tokens": self.cached}
        return self.frame("response.completed", response={"id": "1", "status": "completed", "usage": usage})


class Ollama(OpenAI):
    kind = "application/x-ndjson"

    def opening(self):
        return ""

    @staticmethod
    def token(text, done=False, **more):
        message = {"role": "assistant", "content": text}
        return json.dumps({"model": "sim", "message": message, "done": done, **more}) + "\n"

    @staticmethod
    def error(message):
        return json.dumps({"error": message}) + "\n"

    def closing(self, prefill_time):
        counts = {"prompt_eval_count": self.read, "eval_count": self.count}
        return self.token("", True, done_reason="length", prompt_eval_duration=int(prefill_time * 1e9), **counts)


ROUTES = {"/v1/chat/completions": OpenAI, "/v1/responses": Responses, "/v1/messages": Anthropic, "/api/chat": Ollama}


def chunked(text):
    return b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()) if text else b""


@functools.cache
def token_chunk(api, number):
    return chunked(api.token(f"{' ' * bool(number)}word{number}"))


class Pacer:
    """Runs generators that yield when to go on. A sleep for each token costs too much at 25,000 tokens a second."""

    def __init__(self):
        self.waiting, self.order, self.timer = [], itertools.count(), None

    def play(self, steps):
        ended = asyncio.get_running_loop().create_future()
        heapq.heappush(self.waiting, (0, next(self.order), steps, ended))
        self.tick()
        return ended

    def tick(self):
        now = time.monotonic()
        while self.waiting and self.waiting[0][0] <= now:
            _, order, steps, ended = heapq.heappop(self.waiting)
            if (due := next(steps, None)) is None:
                ended.set_result(None)
            else:
                heapq.heappush(self.waiting, (due, order, steps, ended))
        if self.timer:
            self.timer.cancel()
        if self.waiting:
            self.timer = asyncio.get_running_loop().call_at(self.waiting[0][0], self.tick)


def arrival(writer):
    """When the request came. A busy server notices it late, so on Linux the kernel is asked."""
    if sys.platform != "linux":
        return time.monotonic()
    info = writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56)
    (waited,) = struct.unpack("=52xI", info)
    # The kernel counts in ticks of up to 4 ms, so a wait of one tick may be none.
    return time.monotonic() - waited / 1000 * (waited > 4)


class Server:
    def __init__(self, settings, log):
        self.settings, self.log, self.pacer = settings, log, Pacer()
        self.slots = asyncio.Queue()  # When each free slot fell free.
        for _ in range(settings.slots):
            self.slots.put_nowait(0)
        self.decoding = 0
        self.busy = 0
        self.calls = 0
        self.excuses = itertools.cycle(["not now", "out of memory"])
        self.tags = itertools.count(1000)
        self.prompts = []  # In order, so that the best match is next to where a new one goes.

    async def serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                if first.startswith("GET "):  # Other load generators ask for its health first.
                    whole(writer, 200, "{}")
                    continue
                body = await reader.readexactly(int(headers["content-length"]))
                arrived = arrival(writer)
                request = {"path": first.split()[1], "headers": headers, "body": json.loads(body)}
                print(json.dumps(request), file=self.log)
                await self.answer(request, arrived, writer)
                if self.settings.hang_up:
                    await asyncio.sleep(0.1)
                    return

    async def answer(self, request, arrived, writer):
        settings, headers, path = self.settings, request["headers"], request["path"].partition("?")[0]
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        self.calls += 1
        if path.startswith("/site/"):
            whole(writer, 200, "<html>Welcome</html>", "text/html")
        elif path.startswith("/reset/"):
            raise ConnectionError
        elif path not in ROUTES:
            whole(writer, 404, json.dumps({"error": "no such route"}))
        elif settings.key and key != settings.key:
            whole(writer, 401, json.dumps({"error": {"message": f"Incorrect key: {key}", "code": "bad_key"}}))
        elif self.busy >= settings.refuse_over or (settings.fail_every and self.calls % settings.fail_every == 0):
            whole(writer, settings.status, json.dumps({"error": {"message": next(self.excuses)}}))
        else:
            self.busy += 1
            due = max(arrived, await self.slots.get())
            try:
                due = await self.stream(ROUTES[path], request["body"], arrived, due, writer)
            finally:
                self.busy -= 1
                self.slots.put_nowait(due)

    async def stream(self, api, body, arrived, due, writer):
        settings = self.settings
        words = " ".join(map(text_of, body.get("messages") or body["input"])).split()[: settings.context]
        place = bisect.bisect(self.prompts, words)
        neighbours = self.prompts[max(place - 1, 0) : place + 1]
        read, cached = len(words), max((shared_words([words, other]) for other in neighbours), default=0)
        self.prompts.insert(place, words)
        reply = api(body, next(self.tags) if settings.tag else read, cached, settings.usage)
        prefill_time = max(read - cached, 1) / settings.prefill
        sent = []

        def tokens():
            nonlocal due
            due += settings.wait + prefill_time
            yield due
            # Catching up after a late first token would send a burst, which is what a buffering proxy does.
            due = time.monotonic()
            self.decoding += 1
            for number in range(settings.break_after or reply.count):
                if number:
                    due += 1 / min(settings.speed, settings.capacity / self.decoding)
                    yield due
                if writer.is_closing():
                    break
                if number in (0, reply.count - 1):
                    sent.append(time.monotonic())
                writer.write(token_chunk(api, number))
            self.decoding -= 1

        head = f"HTTP/1.1 200 OK\r\nContent-Type: {api.kind}\r\nTransfer-Encoding: chunked\r\n\r\n"
        writer.write(head.encode() + chunked(reply.opening()))
        await self.pacer.play(tokens())
        if writer.is_closing():
            raise ConnectionError
        if settings.break_after:
            writer.write(chunked(api.error("the GPU fell over")) + b"0\r\n\r\n")
            return due
        record = Reply(sent[0] - arrived, sent[-1] - arrived, reply.count, reply.read, arrived)
        print(json.dumps(record._asdict()), file=self.log)
        reply.count *= settings.claim
        writer.write(chunked(reply.closing(prefill_time)) + b"0\r\n\r\n")
        return due


def whole(writer, status, text, kind="application/json"):
    writer.write(f"HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    for name, default in DEFAULTS.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    settings = parser.parse_args()
    with open(settings.log, "a", buffering=1) as log:
        listener = await asyncio.start_server(Server(settings, log).serve, "127.0.0.1", 0, backlog=1024)
        print(listener.sockets[0].getsockname()[1], flush=True)
        await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
