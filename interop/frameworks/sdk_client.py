"""The official Python client for 1.0, which is strict about what it reads: sdk_client.py KEY.

It answers each line `[URL, streaming, message]` with `{"events": [...]}` or `{"error": "..."}`.
"""

import asyncio
import json
import sys
from typing import Any

import httpx
from a2a.client import ClientConfig, ClientFactory
from a2a.types import SendMessageRequest
from google.protobuf.json_format import MessageToDict, ParseDict


async def send(key: str, url: str, streaming: bool, message: dict[str, Any]) -> list[Any]:
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http:
        factory = ClientFactory(ClientConfig(streaming=streaming, httpx_client=http))
        client = await factory.create_from_url(url)
        request = ParseDict({"message": message}, SendMessageRequest())
        return [MessageToDict(event) async for event in client.send_message(request)]


for line in sys.stdin:
    try:
        print(json.dumps({"events": asyncio.run(send(sys.argv[1], *json.loads(line)))}), flush=True)
    except Exception as error:  # noqa: BLE001 (the test reports it)
        print(json.dumps({"error": repr(error)}), flush=True)
