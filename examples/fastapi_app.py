"""callsheet inside a FastAPI app, behind that app's own sign-in.

CALLSHEET_MODEL=deepseek:deepseek-chat uvicorn examples.fastapi_app:app
curl localhost:8000/assistant/api/agent -b session=sample-ann -d '{"question": "My orders?"}'
"""

from fastapi import FastAPI, Request

from callsheet import Agent, Caller, Context, create_app, tool

# Sample data, in place of your session store and your database.
SESSIONS = {"sample-ann": Caller("ann"), "sample-manager": Caller("manager", ["approve"])}
ORDERS = {"ann": [{"order": 7, "item": "teapot", "status": "shipped"}]}


@tool(read_only=True)
def my_orders(ctx: Context) -> list[dict]:
    """List the orders of the person who is asking."""
    return ORDERS.get(ctx.caller.id, []) if ctx.caller else []


async def signed_in(request: Request) -> Caller | None:
    return SESSIONS.get(request.cookies.get("session", ""))


agent = Agent(tools=[my_orders])
assistant = create_app(agent, auth=signed_in)

# FastAPI doesn't run a mounted app's lifespan, which continues interrupted runs and drains.
app = FastAPI(lifespan=assistant.lifespan)
app.mount("/assistant", assistant)


@app.get("/")
def home() -> dict[str, str]:
    return {"assistant": "/assistant/api/agent"}
