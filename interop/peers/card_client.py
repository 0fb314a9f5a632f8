"""`card_client.py sdk|adk FILE` prints whether the client takes each of the cards in the file.

It works with either version of the Python SDK. No request is made.
"""

import asyncio
import json
import sys
from pathlib import Path

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

ORIGIN = "https://agent.test"


async def connect(role: str, http: httpx.AsyncClient) -> None:
    if role == "adk":
        # Only ADK's environment has this, and the types are checked in the SDK's.
        from google.adk.agents.remote_a2a_agent import (  # type: ignore[import-untyped]
            RemoteA2aAgent,
        )

        card = f"{ORIGIN}/.well-known/agent-card.json"
        await RemoteA2aAgent("remote", card, httpx_client=http)._ensure_resolved()
    else:
        card = await A2ACardResolver(http, ORIGIN).get_agent_card()
        ClientFactory(ClientConfig(httpx_client=http)).create(card)


async def takes(role: str, card: object) -> bool:
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=card))
    async with httpx.AsyncClient(transport=transport) as http:
        try:
            await connect(role, http)
        except Exception as error:  # noqa: BLE001 - each client has errors of its own.
            print(repr(error)[:300], file=sys.stderr)
            return False
    return True


cards = json.loads(Path(sys.argv[2]).read_text())
print(json.dumps([asyncio.run(takes(sys.argv[1], card)) for card in cards]))
