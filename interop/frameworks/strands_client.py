"""Strands's client: `strands_client.py KEY URL...` prints two answers for each agent."""

import asyncio
import json
import sys

import httpx
from a2a.client import ClientConfig
from strands.agent.a2a_agent import A2AAgent


async def ask(remote: A2AAgent, text: str) -> str:
    result = await remote.invoke_async(text)
    return "".join(block.get("text", "") for block in result.message["content"])


async def main(key: str, *urls: str) -> None:
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http:
        for url in urls:
            remote = A2AAgent(url, client_config=ClientConfig(httpx_client=http))
            print(json.dumps([await ask(remote, text) for text in ("one", "two")]))


asyncio.run(main(*sys.argv[1:]))
