"""Whatever a gateway does, an app gets the same with tokenpace as without."""

import hashlib
import json
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.apps import CHAT, CHAT_PATH, every_client, post
from support.provider import chunk

import tokenpace

USAGE = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 7}
USAGE_FRAMES = [
    chunk(usage=USAGE),
    chunk({}, usage=USAGE),
    chunk({"content": ""}, usage=USAGE),
    chunk({"role": "assistant", "content": None}, usage=USAGE),
    b"data: %s\n\n" % json.dumps({"usage": USAGE}).encode(),
]
CALLS = 5


class Gateway(BaseHTTPRequestHandler):
    """The path holds a seed for the gateway's habits and the number of the call, so both runs meet the same."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        body, (seed, number) = self.rfile.read(int(self.headers["content-length"])), self.path.split("/")[1:3]
        habits, luck = random.Random(seed), random.Random(f"{seed}/{number}")
        asked, refuses = b"include_usage" in body, habits.choice([0, 0, 0.5, 1])
        refusal, names_option = habits.choice([400, 422, 403, 404, 500, 502]), habits.random() < 0.5
        ending, usage = habits.choice([b"\n\n", b"\r\n\r\n", b"\n"]), habits.choice(USAGE_FRAMES)
        failure, is_refused = luck.choice([0, 0, 0, 400, 429, 500, "cut"]), luck.random() < refuses and asked
        self.server.requests.append((number, asked, is_refused, failure))
        if is_refused:
            # The app is left to see a refusal that cannot be told from any other failure, so none is made here.
            is_evident = refuses == 1 and not names_option and (refusal in (400, 422) or self.server.mode == "auto")
            self.answer(refusal, b'{"error":"%s"}' % (b"bad request" if is_evident else b"no stream_options"), luck)
        elif failure and failure != "cut":
            self.answer(failure, b'{"error":"%s"}' % hashlib.sha256(number.encode()).hexdigest().encode(), luck)
        else:
            frames = [chunk({"role": "assistant"}), chunk({"content": "a"}), b": ping\n\n", chunk({"content": "b"})]
            frames += [] if failure else [chunk({}, "stop"), *[usage] * asked, b"data: [DONE]\n\n"]
            self.answer(200, b"".join(frame[:-2] + ending for frame in frames), luck, cut=bool(failure))

    def answer(self, status, body, luck, cut=False):
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if status == 200 else "application/json")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        while body:
            size = luck.choice([3, 50, 400, 5000])
            self.wfile.write(b"%x\r\n%s\r\n" % (len(body[:size]), body[:size]))
            body = body[size:]
        self.wfile.write(b"" if cut else b"0\r\n\r\n")
        self.close_connection = cut

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def gateway():
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@every_client
def test_any_mix_of_refusals_failures_and_frame_shapes(gateway, backend, client):
    def calls(seed):
        gateway.requests, results = [], []
        for number in range(CALLS):
            try:
                results.append(post(client, f"http://127.0.0.1:{gateway.server_port}/{seed}/{number}{CHAT_PATH}", CHAT))
            except Exception as error:
                results.append(type(error))
        return results

    asked = refused = 0
    for seed in (f"{client}{number}" for number in range(16)):
        gateway.mode = random.Random(seed + "mode").choice(["auto", True])
        without = calls(seed)
        backend.instrument(request_usage=gateway.mode)
        assert calls(seed) == without, seed
        tokenpace.uninstrument()
        resendable = [each for each in gateway.requests if each[1] and (each[2] or each[3] in (400, 500))]
        assert len(gateway.requests) <= CALLS + len(resendable), seed
        asked += sum(each[1] for each in gateway.requests)
        refused += sum(each[2] for each in gateway.requests)
    assert asked > 15 and refused > 1
