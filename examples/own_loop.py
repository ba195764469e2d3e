"""A hand-written `openai` loop. The three marked lines give it callsheet's checks.

OPENAI_API_KEY=... python examples/own_loop.py "Weather in Beijing?" MODEL
"""

import sys

from openai import OpenAI
from weather import convert_currency, get_current_weather

from callsheet import Registry

registry = Registry([get_current_weather, convert_currency])  # 1. in place of hand-written schemas


def ask(question: str, model: str) -> str:
    client = OpenAI()
    messages = [{"role": "user", "content": question}]
    for _ in range(10):
        response = client.chat.completions.create(
            model=model,
            messages=messages,
            tools=registry.declarations("openai-chat"),  # 2.
        )
        messages += registry.answer_sync(response)  # 3. in place of json.loads and dispatch
        if messages[-1]["role"] == "assistant":
            return messages[-1]["content"]
    raise RuntimeError("No answer after 10 rounds.")


if __name__ == "__main__":
    print(ask(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
