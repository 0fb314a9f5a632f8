"""Agents on Microsoft Agent Framework: maf_agent.py PORT.

/documented streams, and has a card without a protocol version, as the framework's own example has.
/plain does not stream, which is the executor's default, and its card says 1.0.
"""

import sys

import uvicorn
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from agent_framework import Agent
from agent_framework.a2a import A2AExecutor
from agent_framework.openai import OpenAIChatCompletionClient
from starlette.applications import Starlette
from starlette.routing import Mount

port = int(sys.argv[1])


def mount(path: str, version: str, stream: bool) -> Mount:
    interface = AgentInterface(
        url=f"http://127.0.0.1:{port}{path}/", protocol_binding="JSONRPC", protocol_version=version
    )
    card = AgentCard(
        name="parrot",
        description="Repeats what it is told.",
        version="1",
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
    )
    parrot = Agent(client=OpenAIChatCompletionClient(model="mock"), name=card.name)
    handler = DefaultRequestHandler(A2AExecutor(parrot, stream=stream), InMemoryTaskStore(), card)
    routes = create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/")
    return Mount(path, routes=routes)


app = Starlette(routes=[mount("/documented", "", True), mount("/plain", "1.0", False)])
uvicorn.run(app, host="127.0.0.1", port=port)
