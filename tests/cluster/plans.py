"""A model that any worker may ask any number of times: the question holds its plan."""

import json

from tests.provider import calls, says


def plan(*steps):
    """A question that has the model make these calls, one a round, and then answer."""
    return json.dumps(steps)


def ship(item, until=""):
    return "ship", {"item": item, "until": until}


def linger(until):
    return "linger", {"until": until}


def refund(cents):
    return "refund", {"cents": cents}


def follow_plan(request):
    messages = request["messages"]
    steps = json.loads(next(one["content"] for one in messages if one["role"] == "user"))
    done = sum(one["role"] == "tool" for one in messages)
    return calls(steps[done]) if done < len(steps) else says("Done.")


def begin(client, *steps):
    """Start a run in the background, and give its id."""
    response = client.ask(plan(*steps), background=True)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def outcomes(run):
    return [call["outcome"] for call in run["calls"]]
