"""Large catalogues: how small the declarations get, and how often search finds the right tool.

The 50 questions are model-written and model-labelled, before any search was run on them.
"""

import json
from collections import Counter
from pathlib import Path

from callsheet import Agent, Registry, openapi
from callsheet.jsontext import encode
from callsheet.messages import Declaration
from callsheet.testing import Script, call
from tests.tools.service import Service

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "openapi"
QUESTIONS = Path(__file__).with_name("search_questions.tsv").read_text("utf-8").splitlines()


async def test_288_operations_are_declared_in_under_a_twentieth_of_their_size():
    model = Script(
        call("search_tools", query="delete a file"),
        call("call_tool", name="deleteFile", arguments={"file_id": "f"}),
        "Done.",
    )
    with Service() as service:
        source = openapi(SAMPLES / "openai.yaml", base_url=service.url)
        async with Agent(model, [source]) as agent:
            run = await agent.run("Delete f")
            assert ([call.name for call in run.pending], service.requests) == (["deleteFile"], [])
            await agent.resume(run, approve=[run.pending[0].id])
    assert [(r.method, r.target) for r in service.requests] == [("DELETE", "/files/f")]
    full = len(
        encode([Declaration(t.name, t.description, t.parameters) for t in await source.open()])
    )
    (sent,) = {encode(request.tools.tools) for request in model.requests}
    print(f"declared {len(sent):,} bytes of {full:,}")
    assert len(sent) < full / 20


async def test_the_right_tool_is_mostly_in_the_first_five():
    registries, asked, first, five = {}, Counter(), Counter(), Counter()
    for document, question, labels in (line.split("\t") for line in QUESTIONS):
        if document not in registries:
            registries[document] = Registry([openapi(SAMPLES / document)])
        made = await registries[document].execute("search_tools", json.dumps({"query": question}))
        found = [json.loads(line)["name"] for line in made.result.split("\n") if line[0] == "{"]
        asked[document] += 1
        first[document] += bool(set(labels.split()) & set(found[:1]))
        five[document] += (hit := bool(set(labels.split()) & set(found[:5])))
        if not hit:
            print(f"missed: {question} -> {found}")
    for document, count in asked.items():
        print(f"{document}: {first[document]} first, {five[document]} in five, of {count}")
    assert asked.total() == 50
    assert five.total() >= 40
