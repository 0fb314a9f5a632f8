"""Stands in for a model, behind OpenAI's chat completions API: model.py PORT.

It answers `turn N: TEXT`, where N counts the user's messages, and so shows what an agent remembers.
Words in the last of them change that:

    CALL TOOL {ARGUMENTS}   calls the tool whose name ends in TOOL, then says `result: RESULT`
    SLOW SECONDS            waits first
    BOOM                    fails
"""

import json
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

Json = dict[str, Any]


def words_of(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content)
    return content


def tool_call(prompt: str, tools: list[Json]) -> Json | None:
    asked = re.search(r"CALL (\w+) (\{.*)", prompt, re.DOTALL)
    if not asked:
        return None
    arguments, _ = json.JSONDecoder().raw_decode(asked[2])
    for tool in tools:
        name = tool["function"]["name"]
        if name.endswith(asked[1]):
            function = {"name": name, "arguments": json.dumps(arguments)}
            return {"index": 0, "id": uuid4().hex, "type": "function", "function": function}
    return None


def reply_to(request: Json) -> Json | None:
    """The assistant's next message, or None to fail."""
    messages = request["messages"]
    if messages[-1]["role"] == "tool":
        return {"content": f"result: {words_of(messages[-1])}"}
    prompts = [words_of(message) for message in messages if message["role"] == "user"]
    prompt = prompts[-1] if prompts else ""
    if call := tool_call(prompt, request.get("tools") or []):
        return {"content": None, "tool_calls": [call]}
    if "BOOM" in prompt:
        return None
    if slow := re.search(r"SLOW (\d+)", prompt):
        time.sleep(int(slow[1]))
    return {"content": f"turn {len(prompts)}: {prompt}"}


def deltas_of(reply: Json) -> list[Json]:
    """Text comes a word at a time, but in no more than about twenty pieces."""
    if reply["content"] is None:
        return [reply]
    words = re.findall(r"\s*\S+", reply["content"])
    step = len(words) // 20 + 1
    return [{"content": "".join(words[at : at + step])} for at in range(0, len(words), step)]


class Model(BaseHTTPRequestHandler):
    def answer(self, status: int, body: str, media_type: str = "application/json") -> None:
        encoded = body.encode()
        self.send_response(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def do_GET(self) -> None:
        # Hermes refuses a model whose context is small.
        model = {"id": "mock", "object": "model", "context_length": 256_000}
        self.answer(200, json.dumps({"object": "list", "data": [model]}))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = reply_to(request) if self.path.endswith("/chat/completions") else None
        if reply is None:
            error = {"type": "invalid_request_error", "message": "the model failed"}
            return self.answer(400, json.dumps({"error": error}))

        head = {"id": uuid4().hex, "model": "mock", "created": int(time.time())}
        usage = {"usage": {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 10}}
        role = {"role": "assistant"}
        end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in reply else "stop"}
        if not request.get("stream"):
            whole = {"object": "chat.completion", "choices": [end | {"message": role | reply}]}
            return self.answer(200, json.dumps(head | usage | whole))

        head["object"] = "chat.completion.chunk"
        chunks = [
            head | {"choices": [{"index": 0, "finish_reason": None, "delta": role | delta}]}
            for delta in deltas_of(reply)
        ]
        chunks.append(head | usage | {"choices": [end | {"delta": {}}]})
        lines = [*map(json.dumps, chunks), "[DONE]"]
        self.answer(200, "".join(f"data: {line}\n\n" for line in lines), "text/event-stream")


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Model).serve_forever()
