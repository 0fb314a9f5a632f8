"""ADK's client: `adk_client.py KEY CARD_URL...` prints the answers to two turns, for each agent."""

import asyncio
import json
import sys

import httpx
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part


async def ask(runner: InMemoryRunner, session: str, text: str) -> str:
    message = Content(role="user", parts=[Part(text=text)])
    answer = ""
    async for event in runner.run_async(user_id="me", session_id=session, new_message=message):
        if event.error_message:
            raise RuntimeError(event.error_message)
        parts = event.content.parts if event.content else None
        answer += "".join(part.text or "" for part in parts or [] if not part.thought)
    return answer


async def main(key: str, *cards: str) -> None:
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http:
        for card in cards:
            runner = InMemoryRunner(RemoteA2aAgent("remote", card, httpx_client=http))
            sessions = runner.session_service
            session = await sessions.create_session(app_name=runner.app_name, user_id="me")
            print(json.dumps([await ask(runner, session.id, text) for text in ("one", "two")]))


asyncio.run(main(*sys.argv[1:]))
