"""The official Python MCP client: `mcp_client.py auto|legacy URL KEY [ATTACHE]`.

It prints the tools' names, and then answers each line `[tool, arguments]` with the result and the
progress that came before it. Given the binary, it goes through `attache mcp stdio`.
"""

import asyncio
import json
import sys
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client


async def call(client: Client, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    notes = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        notes.append(message)

    result = await client.call_tool(tool, arguments, progress_callback=note)
    return result.model_dump(mode="json", by_alias=True, exclude_none=True) | {"progress": notes}


async def main(mode: str, url: str, key: str, binary: str = "") -> None:
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http:
        bridge = ["mcp", "stdio", "--server", url]
        server = (
            StdioServerParameters(command=binary, args=bridge, env={"ATTACHE_KEY": key})
            if binary
            else streamable_http_client(url, http_client=http)
        )
        async with Client(server, mode=mode) as client:
            print(json.dumps([tool.name for tool in (await client.list_tools()).tools]), flush=True)
            while line := await asyncio.to_thread(sys.stdin.readline):
                print(json.dumps(await call(client, *json.loads(line))), flush=True)


asyncio.run(main(*sys.argv[1:]))
