"""The official Python MCP client with a person and a model behind it.

`mcp_person.py auto|legacy URL KEY NAME [ATTACHE]` answers each line `[method, params]` with the
result or the error, and with what it was asked meanwhile. The person fills NAME into every form.
"""

import asyncio
import json
import sys
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client

mode, url, key, name, *binary = sys.argv[1:]
asked: list[str] = []


async def person(context: Any, params: Any) -> types.ElicitResult:
    asked.append(params.message)
    content: Any = dict.fromkeys(params.requested_schema["required"], name)
    return types.ElicitResult(action="accept", content=content)


async def model(context: Any, params: Any) -> types.CreateMessageResult:
    asked.append(params.messages[0].content.text)
    content = types.TextContent(type="text", text=f"the model of {name}")
    return types.CreateMessageResult(role="assistant", model="mock", content=content)


def completion(client: Client, ref: dict[str, str], argument: dict[str, str]) -> Any:
    kind = types.PromptReference if "name" in ref else types.ResourceTemplateReference
    return client.complete(kind.model_validate(ref), argument)


async def answer(client: Client, method: str, params: dict[str, Any]) -> dict[str, Any]:
    methods: dict[str, Any] = {
        "tools/list": client.list_tools,
        "tools/call": client.call_tool,
        "prompts/list": client.list_prompts,
        "prompts/get": client.get_prompt,
        "resources/list": client.list_resources,
        "resources/templates/list": client.list_resource_templates,
        "resources/read": client.read_resource,
        "completion/complete": lambda **given: completion(client, **given),
    }
    try:
        result = await methods[method](**params)
    except MCPError as error:
        return {"error": str(error)}
    return dict(result.model_dump(mode="json", by_alias=True, exclude_none=True))


async def main() -> None:
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http:
        bridge = ["mcp", "stdio", "--server", url]
        server = (
            StdioServerParameters(command=binary[0], args=bridge, env={"ATTACHE_KEY": key})
            if binary
            else streamable_http_client(url, http_client=http)
        )
        client = Client(server, mode=mode, elicitation_callback=person, sampling_callback=model)
        async with client:
            print("{}", flush=True)
            while line := await asyncio.to_thread(sys.stdin.readline):
                result = await answer(client, *json.loads(line))
                print(json.dumps(result | {"asked": asked}), flush=True)
                asked.clear()


asyncio.run(main())
