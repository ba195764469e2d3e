"""A typed answer: the model reviews a piece of code, and the program gets a checked `Review`.

    python examples/review.py [FILE]

It uses the model that CALLSHEET_MODEL names, or else the local one.
"""

import os
import sys
from pathlib import Path

from pydantic import BaseModel, Field

from callsheet import Agent

SAMPLE = """\
def average(numbers):
    return sum(numbers) / len(numbers)
"""


class Review(BaseModel):
    """A review of a piece of code."""

    score: int = Field(ge=1, le=10, description="From 1, broken, to 10, flawless.")
    summary: str = Field(description="One or two sentences, in the user's language.")


def review(code: str, model: str = "local") -> Review:
    return Agent(model).run_sync(f"Review this code:\n\n{code}", output=Review).answer


if __name__ == "__main__":
    code = Path(sys.argv[1]).read_text(encoding="utf-8-sig") if sys.argv[1:] else SAMPLE
    result = review(code, os.environ.get("CALLSHEET_MODEL") or "local")
    print(f"{result.score}/10: {result.summary}")
