"""An async gateway that picks a topic with one call and streams its answer with another.

    pip install fastapi uvicorn
    OPENAI_API_KEY=... uvicorn --app-dir examples gateway:app
    curl -N localhost:8000/ask --json '{"text": "Why is the sky blue?", "plan": "pro"}'

The session's `text_wait` is what the user waits, both calls included. The label splits every figure by plan.
"""

import os
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from pydantic import BaseModel

import tokenpace

tokenpace.instrument()

MODEL = os.environ.get("MODEL", "gpt-4o-mini")
app = FastAPI()
client = AsyncOpenAI()


class Question(BaseModel):
    text: str
    # Each value of a label is a set of series, so a label has few. Ids belong on the session.
    plan: Literal["free", "pro"] = "free"
    conversation: str | None = None


@app.post("/ask")
async def ask(question: Question) -> StreamingResponse:
    # The block can end before the stream does: a call keeps its labels, and a session waits for its calls.
    with tokenpace.labels(plan=question.plan), tokenpace.session("ask", id=question.conversation):
        topic = await client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "user", "content": f"Name the topic of this in one word: {question.text}"}],
        )
        stream = await client.chat.completions.create(
            model=MODEL,
            messages=[
                {"role": "system", "content": f"You are an expert on {topic.choices[0].message.content}."},
                {"role": "user", "content": question.text},
            ],
            stream=True,
        )

    async def relay() -> AsyncIterator[str]:
        async with stream:
            async for chunk in stream:
                if chunk.choices:
                    yield chunk.choices[0].delta.content or ""

    return StreamingResponse(relay(), media_type="text/plain")
