"""How sure a model was of its calls, from the probabilities of the tokens that it wrote."""

import math

from callsheet.jsontext import Json
from callsheet.messages import ToolCall


def doubt(calls: list[ToolCall], tokens: list[Json], minimum: float) -> None:
    """Set `confidence` on the calls under `minimum`. `tokens` is `logprobs.content`."""
    confidence = math.exp(min((token["logprob"] for token in tokens), default=0))
    if confidence < minimum:
        for call in calls:
            call.confidence = confidence
