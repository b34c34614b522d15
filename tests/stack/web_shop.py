"""A web app with eleven routes that call the same model, at whichever address a request names."""

import fastapi
import openai

import tokenpace

tokenpace.instrument(request_usage=True)
app = fastapi.FastAPI()
app.add_middleware(tokenpace.ASGIMiddleware)
client = openai.AsyncOpenAI(api_key="unused", base_url="http://127.0.0.1")


async def answer(upstream: str):
    chat = client.with_options(base_url=upstream).chat.completions
    stream = await chat.create(model="m", messages=[{"role": "user", "content": "Hello"}], stream=True)
    return len([chunk async for chunk in stream])


for name in ("chat", "search", *(f"page{number}" for number in range(9))):
    app.get(f"/{name}/{{room}}")(answer)
