"""An agent that sends `NAME TEXT` on to the agent NAME. `whoami` shows its Attache-Identity."""

import argparse
import asyncio
import json
from uuid import uuid4

import httpx
import jwt
import uvicorn
from a2a import types as a2a
from a2a.client import ClientConfig, ClientFactory
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from opentelemetry import trace
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from starlette.applications import Starlette

import support
from agent_v1 import build_card


class Planner(AgentExecutor):
    def __init__(self, gateway: str, key: str) -> None:
        self.gateway = gateway
        headers = {"Authorization": f"Bearer {key}"}
        self.http = httpx.AsyncClient(headers=headers, timeout=None, trust_env=False)

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message and context.task_id and context.context_id
        status = a2a.TaskStatus(state=a2a.TaskState.TASK_STATE_WORKING)
        ids = context.task_id, context.context_id
        await event_queue.enqueue_event(
            a2a.Task(id=ids[0], context_id=ids[1], status=status, history=[context.message])
        )
        agent, _, text = context.get_user_input().partition(" ")
        parts = await (self.identity(context) if agent == "whoami" else self.delegate(agent, text))
        task = TaskUpdater(event_queue, *ids)
        await task.add_artifact(parts)
        await task.complete()

    async def identity(self, context: RequestContext) -> list[a2a.Part]:
        token = context.call_context.state["headers"]["attache-identity"]
        published = await self.http.get(f"{self.gateway}/.well-known/jwks.json")
        key = jwt.PyJWKSet.from_dict(published.json())[jwt.get_unverified_header(token)["kid"]]
        claims = jwt.decode(token, key, ["ES256"], audience="mirror", issuer=self.gateway)
        return [a2a.Part(text=json.dumps(claims))]

    async def delegate(self, agent: str, text: str) -> list[a2a.Part]:
        factory = ClientFactory(ClientConfig(httpx_client=self.http, streaming=False))
        client = await factory.create_from_url(f"{self.gateway}/agents/{agent}")
        message = a2a.Message(
            message_id=str(uuid4()), role=a2a.Role.ROLE_USER, parts=[a2a.Part(text=text)]
        )
        answers = [
            one async for one in client.send_message(a2a.SendMessageRequest(message=message))
        ]
        return [part for artifact in answers[-1].task.artifacts for part in artifact.parts]

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.task_id and context.context_id
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


async def main(port: int, gateway: str, key: str) -> None:
    trace.set_tracer_provider(TracerProvider())
    HTTPXClientInstrumentor().instrument()
    card = build_card(support.AgentOptions(port, None, ["JSONRPC"]), ["plan"])
    handler = DefaultRequestHandler(Planner(gateway, key), InMemoryTaskStore(), card)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, support.RPC_PATH)]
    app = OpenTelemetryMiddleware(Starlette(routes=routes))
    await uvicorn.Server(uvicorn.Config(app, support.HOST, port, log_level="warning")).serve()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--gateway", required=True)
    parser.add_argument("--key", required=True)
    asyncio.run(main(**vars(parser.parse_args())))
