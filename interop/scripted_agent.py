"""A JSON-RPC agent in the test's own process, which streams the events that the test gives it."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Script = Callable[[Json], Iterable[Json]]
IDS = {"taskId": "the-task", "contextId": "the-context"}


def task(state: str, *parts: Json) -> Json:
    """An event with the whole task, whose status has a message of `parts`."""
    status: Json = {"state": f"TASK_STATE_{state}"}
    if parts:
        status["message"] = {"messageId": "m", "role": "ROLE_AGENT", "parts": list(parts), **IDS}
    return {"task": {"id": IDS["taskId"], "contextId": IDS["contextId"], "status": status}}


def update(state: str, *parts: Json) -> Json:
    return {"statusUpdate": {**IDS, "status": task(state, *parts)["task"]["status"]}}


def chunk(*parts: Json, append: bool = False) -> Json:
    artifact = {"artifactId": "answer", "parts": list(parts)}
    return {"artifactUpdate": {**IDS, "artifact": artifact, "append": append}}


def card_at(url: str) -> Json:
    return {
        "name": "scripted",
        "description": "Says what a test tells it to.",
        "version": "1",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "say", "name": "say", "description": "Says it.", "tags": ["test"]}],
    }


class ScriptedAgent(ThreadingHTTPServer):
    """`script` gets each message. A test may change `card`, and read `headers` of the last call."""

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.url = script, f"http://127.0.0.1:{self.server_port}"
        self.card = card_at(self.url)
        self.headers: dict[str, str] = {}


class Handler(BaseHTTPRequestHandler):
    server: ScriptedAgent

    def answer(self, media_type: str, pieces: Iterable[str]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece.encode())

    def do_GET(self) -> None:
        self.answer("application/json", [json.dumps(self.server.card)])

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.headers = {name.lower(): value for name, value in self.headers.items()}

        def framed(**content: Json) -> str:
            return json.dumps({"jsonrpc": "2.0", "id": asked["id"], **content})

        if asked["method"] == "SendStreamingMessage":
            events = self.server.script(asked["params"]["message"])
            self.answer("text/event-stream", (f"data: {framed(result=it)}\n\n" for it in events))
        else:
            self.answer("application/json", [framed(error={"code": -32001, "message": "no task"})])


@contextmanager
def scripted_agent(script: Script = lambda _: []) -> Iterator[ScriptedAgent]:
    with ScriptedAgent(script) as agent:
        threading.Thread(target=agent.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield agent
        finally:
            agent.shutdown()
