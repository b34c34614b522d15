"""A gateway with the one line in it, for real servers to run. It relays the LLM call whose URL is posted to it."""

import os

import httpx

import tokenpace

tokenpace.instrument(request_usage=True)
CHAT = {"model": "tiny", "messages": [], "stream": True}


def relay(url):
    return httpx.post(url, json=CHAT, verify=False, timeout=60).content


def wsgi(request, start_response):
    url = request["wsgi.input"].read().decode()
    start_response("200 OK", [])
    return [relay(url)]


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await send({"type": "lifespan.shutdown.complete"})
        return
    url = (await receive())["body"].decode()
    async with httpx.AsyncClient(verify=False, timeout=60) as client:
        response = await client.post(url, json=CHAT)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": response.content})


if os.environ.get("WARM_UP"):  # So that threads and a pipeline exist before a server forks.
    relay(os.environ["WARM_UP"])
