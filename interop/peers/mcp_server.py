"""An MCP server on the official Python SDK: `mcp_server.py PORT`, or `mcp_server.py stdio`."""

import os
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from starlette.requests import Request
from starlette.responses import Response

server = MCPServer("calculator", instructions="Does sums.")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    """Adds two numbers."""
    await context.report_progress(1, 2, "carrying")
    await anyio.sleep(0.2)
    return a + b


@server.tool()
def surroundings() -> dict[str, int | list[str]]:
    """The process id and the names of the variables."""
    return {"process": os.getpid(), "variables": sorted(os.environ)}


@server.tool()
def die() -> int:
    """Ends the server in the middle of the call."""
    os._exit(1)


async def ready(_: Request) -> Response:
    return Response()


if sys.argv[1] == "stdio":
    server.run()
else:
    server.custom_route("/ready", ["GET"])(ready)
    server.run("streamable-http", port=int(sys.argv[1]))
