"""An HTTP+JSON agent for gunicorn. Every task is complete, and counts the messages so far."""

import json
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

messages: list[bytes] = []


def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    is_send = request["REQUEST_METHOD"] == "POST"
    if is_send:
        messages.append(request["wsgi.input"].read())
    task = {
        "id": "t",
        "contextId": "c",
        "status": {"state": "TASK_STATE_COMPLETED"},
        "metadata": {"messages": len(messages), "port": request["REMOTE_PORT"]},
    }
    body = json.dumps({"task": task} if is_send else task).encode()
    start("200 OK", [("Content-Type", "application/json"), ("Content-Length", str(len(body)))])
    return [body]
