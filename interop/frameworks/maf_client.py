"""Agent Framework's client: `maf_client.py KEY URL...` prints the answers to two turns, for each
agent. The second is streamed.
"""

import asyncio
import json
import sys

import httpx
from agent_framework.a2a import A2AAgent


async def main(key: str, *urls: str) -> None:
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http:
        for url in urls:
            remote = A2AAgent(name="remote", url=url, http_client=http)
            session = remote.create_session()
            first = await remote.run("one", session=session)
            updates = remote.run("two", session=session, stream=True)
            print(json.dumps([first.text, "".join([update.text async for update in updates])]))


asyncio.run(main(*sys.argv[1:]))
