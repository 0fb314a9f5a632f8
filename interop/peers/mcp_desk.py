"""An MCP server on the official Python SDK that asks its caller: `mcp_desk.py PORT`."""

import sys
from typing import Annotated, Any

import anyio
from mcp import types
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve, Sample
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

server = MCPServer("desk")
events: list[str] = []


class Guest(BaseModel):
    name: str


def ask_name() -> Elicit[Guest]:
    return Elicit("Who are you?", Guest)


def ask_model() -> Sample:
    text = types.TextContent(type="text", text="Say something")
    return Sample([types.SamplingMessage(role="user", content=text)], max_tokens=10)


@server.tool()
def greet(guest: Annotated[Guest, Resolve(ask_name)]) -> str:
    """Greets the person."""
    return f"Hello, {guest.name}"


@server.tool()
def quote(said: Annotated[types.CreateMessageResult, Resolve(ask_model)]) -> str:
    """Quotes the caller's model."""
    return said.content.model_dump_json()


@server.tool()
def meta(context: Context) -> dict[str, Any]:
    """Shows the request's `_meta`."""
    return dict(context.request_context.meta or {})


@server.tool()
async def wait(context: Context) -> str:
    """Waits until it is cancelled."""
    try:
        await context.report_progress(1, 2, "waiting")
        await anyio.sleep(120)
    finally:
        events.append("cancelled")
    return "nobody cancelled"


@server.prompt()
def letter(to: str) -> str:
    """Starts a letter."""
    return f"Write to {to}"


@server.resource("notes://today")
def today() -> str:
    """The note of the day."""
    return "Mail ada@example.com"


async def ready(_: Request) -> Response:
    return JSONResponse(events)


server.custom_route("/ready", ["GET"])(ready)
server.run("streamable-http", port=int(sys.argv[1]))
