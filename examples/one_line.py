"""The smallest measured app. Run `tokenpace watch` in another terminal to see its call.

    OPENAI_API_KEY=... python examples/one_line.py

OPENAI_BASE_URL and MODEL choose any other OpenAI-style server.
"""

import os

from openai import OpenAI

import tokenpace

tokenpace.instrument()

stream = OpenAI().chat.completions.create(
    model=os.environ.get("MODEL", "gpt-4o-mini"),
    messages=[{"role": "user", "content": "Why is the sky blue?"}],
    stream=True,
)
for chunk in stream:
    if chunk.choices:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
print()
