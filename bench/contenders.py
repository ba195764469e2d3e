"""Each contender, set up as its own manual says. This runs in the contender's environment.

A contender takes the model's URL and the tools, and gives `ask(question, streamed)`. The process
reads one order a line, carries it out, and prints what it cost.
"""

import asyncio
import inspect
import json
import sys
import time
from functools import partial

from bench import jobs

TURNS = 50
CLIENT = {"api_key": "none", "timeout": 600}  # In a crowd, the usual 5 s to connect can run out.


def by_hand(tools, complete):
    """The loop that people write first: no checks, limits, retries or events."""
    named = {tool.__name__: tool for tool in tools}
    declared = []
    for name, tool in named.items():
        fields = {field: {"type": "string"} for field in inspect.signature(tool).parameters}
        function = {"name": name, "description": inspect.getdoc(tool)}
        function["parameters"] = {"type": "object", "properties": fields}
        declared.append({"type": "function", "function": function})

    async def ask(question, streamed):
        messages = [{"role": "user", "content": question}]
        while True:
            text, calls = [], []
            request = {"model": "scripted", "messages": messages, "tools": declared}
            async for choice in complete(request | {"stream": streamed}):
                said = choice["delta" if streamed else "message"]
                text.append(said.get("content") or "")
                for call in said.get("tool_calls") or ():
                    if call.get("id"):
                        calls.append(call)
                    else:
                        calls[-1]["function"]["arguments"] += call["function"]["arguments"]
            if not calls:
                return "".join(text)
            messages.append({"role": "assistant", "tool_calls": calls})
            for call in calls:
                function = call["function"]
                result = await named[function["name"]](**json.loads(function["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return ask


def bare_loop(url, tools):
    import aiohttp
    from msgspec.json import decode, encode

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)

    async def complete(request):
        async with session.post(f"{url}/chat/completions", data=encode(request)) as response:
            body = await response.read()
        for part in body.split(b"data: ")[1:-1] if request["stream"] else [body]:
            yield decode(part)["choices"][0]

    return by_hand(tools, complete)


def openai_sdk(url, tools):
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, **CLIENT)

    async def complete(request):
        response = await client.chat.completions.create(**request)
        if request["stream"]:
            async for chunk in response:
                yield chunk.choices[0].to_dict()
        else:
            yield response.choices[0].to_dict()

    return by_hand(tools, complete)


def callsheet(url, tools, journal=None):
    from callsheet import Agent, Limits, Model, tool

    marked = [tool(one, read_only=one is not jobs.write) for one in tools]
    model = Model("openai-chat:scripted", base_url=url)
    agent = Agent(model, marked, limits=Limits(rounds=TURNS), journal=journal)

    async def ask(question, streamed):
        if not streamed:
            return (await agent.run(question)).answer
        return "".join([e.text async for e in agent.stream(question) if e.type == "text"])

    return ask


def agno(url, tools):
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    model = OpenAIChat("scripted", base_url=url, **CLIENT)
    agent = Agent(model=model, tools=tools, telemetry=False)

    async def ask(question, streamed):
        if not streamed:
            return (await agent.arun(question)).content
        events = agent.arun(question, stream=True)
        return "".join([e.content or "" async for e in events if e.event == "RunContent"])

    return ask


def langchain(url, tools):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="scripted", base_url=url, use_responses_api=False, **CLIENT)
    graph = create_agent(model, tools)

    async def ask(question, streamed):
        state = {"messages": [("user", question)]}
        if not streamed:
            return (await graph.ainvoke(state))["messages"][-1].content
        chunks = graph.astream(state, stream_mode="messages")
        return "".join([chunk.content async for chunk, _ in chunks if chunk.type != "tool"])

    return ask


def openai_agents(url, tools):
    import agents
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=url, **CLIENT)
    model = agents.OpenAIChatCompletionsModel("scripted", client)
    agent = agents.Agent("clerk", model=model, tools=list(map(agents.function_tool, tools)))
    options = {"max_turns": TURNS, "run_config": agents.RunConfig(tracing_disabled=True)}

    async def ask(question, streamed):
        if not streamed:
            return (await agents.Runner.run(agent, question, **options)).final_output
        events = agents.Runner.run_streamed(agent, question, **options).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return "".join(one.delta for one in raw if one.type == "response.output_text.delta")

    return ask


def pydantic_ai(url, tools):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=url, **CLIENT))
    agent = Agent(OpenAIChatModel("scripted", provider=provider), tools=tools, name="clerk")

    async def ask(question, streamed):
        if not streamed:
            return (await agent.run(question)).output
        async with agent.run_stream(question) as run:
            return "".join([text async for text in run.stream_text(delta=True, debounce_by=None)])

    return ask


async def main(name, url, *options):
    async def once(ask, job, streamed):
        job = job.anew()
        job.check(await ask(job.question, streamed))

    asks = {}
    for line in sys.stdin:
        job, spare, streamed, at_once, seconds = json.loads(line)
        if spare not in asks:
            tools = [jobs.read, jobs.write, *map(jobs.spare_tool, range(spare))]
            asks[spare] = globals()[name](url, tools, *options)
        work = partial(once, asks[spare], jobs.Job(*job), streamed)
        cost = await jobs.cpu_for_each(work, time.process_time, seconds, at_once) / at_once
        print("cost", cost, time.process_time() * 1000, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
