"""Runs scenarios against a scripted agent with the official A2A 0.3 Python client."""

import asyncio
import base64
import logging
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, cast
from uuid import uuid4

import grpc
import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, BaseClient, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError
from google.protobuf.json_format import ParseError

import support
from support import check, chunks, equal, error_of


def texts(parts: list[a2a.Part]) -> list[str]:
    return [part.root.text for part in parts if isinstance(part.root, a2a.TextPart)]


def artifact_texts(task: a2a.Task) -> list[list[str]]:
    return [texts(artifact.parts) for artifact in task.artifacts or []]


def status_texts(task: a2a.Task) -> list[str]:
    return texts(task.status.message.parts) if task.status.message else []


def in_state(status: a2a.TaskStatus, expected: str) -> None:
    equal(status.state.value, expected, "state")


def error_code(error: Exception) -> int | str:
    """This client has no typed A2A errors, only each binding's own code."""
    if isinstance(error, A2AClientJSONRPCError):
        return error.error.code
    if isinstance(error, A2AClientHTTPError):
        return error.status_code
    if isinstance(error, grpc.aio.AioRpcError):
        return error.code().name
    raise error


def message(text: str, *parts: a2a.Part, **fields: Any) -> a2a.Message:
    first = a2a.Part(root=a2a.TextPart(text=text))
    return a2a.Message(message_id=str(uuid4()), role=a2a.Role.user, parts=[first, *parts], **fields)


def header_channel(target: str, headers: dict[str, str]) -> grpc.aio.Channel:
    """The SDK's gRPC transport takes no extra metadata, so the channel adds it."""

    async def add(continuation: Any, details: Any, request: Any) -> Any:
        metadata = grpc.aio.Metadata(*(details.metadata or ()), *headers.items())
        return await continuation(details._replace(metadata=metadata), request)

    class Unary(grpc.aio.UnaryUnaryClientInterceptor):
        intercept_unary_unary = staticmethod(add)

    class Stream(grpc.aio.UnaryStreamClientInterceptor):
        intercept_unary_stream = staticmethod(add)

    return grpc.aio.insecure_channel(target, interceptors=[Unary(), Stream()])


@dataclass
class Peer:
    options: support.ClientOptions
    webhook: support.Webhook
    cleanup: AsyncExitStack

    async def connect(
        self, *, streaming: bool = False, credential: str = "", **settings: Any
    ) -> BaseClient:
        headers = self.options.headers | ({"authorization": credential} if credential else {})
        http = httpx.AsyncClient(headers=self.options.headers, timeout=None, trust_env=False)
        self.cleanup.push_async_callback(http.aclose)
        card = await A2ACardResolver(http, self.options.base_url).get_agent_card()
        http.headers.update(headers)
        config = ClientConfig(
            streaming=streaming,
            httpx_client=http,
            grpc_channel_factory=lambda target: header_channel(target, headers),
            supported_transports=[self.options.binding],
            **settings,
        )
        client = cast(BaseClient, ClientFactory(config).create(card))
        return await self.cleanup.enter_async_context(client)

    async def events(self, sent: a2a.Message, *, streaming: bool, **extra: Any) -> list[Any]:
        """Returns the events as received, not the task the client folds them into."""
        client = await self.connect(streaming=streaming)
        return [
            event
            if isinstance(event, a2a.Message)
            else (event[1] or event[0]).model_copy(deep=True)
            async for event in client.send_message(sent, **extra)
        ]

    async def task(self, sent: a2a.Message, **configuration: Any) -> a2a.Task:
        (event,) = await self.events(
            sent, streaming=False, configuration=a2a.MessageSendConfiguration(**configuration)
        )
        equal(event.kind, "task", "reply kind")
        return cast(a2a.Task, event)

    async def answer(self, task: a2a.Task) -> a2a.Task:
        return await self.task(message("blue", task_id=task.id, context_id=task.context_id))

    async def get(self, task_id: str, history_length: int | None = None) -> a2a.Task:
        client = await self.connect()
        return await client.get_task(a2a.TaskQueryParams(id=task_id, history_length=history_length))

    async def cancel(self, task_id: str) -> a2a.Task:
        return await (await self.connect()).cancel_task(a2a.TaskIdParams(id=task_id))

    async def set_push(self, task_id: str, **fields: Any) -> a2a.TaskPushNotificationConfig:
        config = a2a.TaskPushNotificationConfig(
            task_id=task_id, push_notification_config=a2a.PushNotificationConfig(**fields)
        )
        return await (await self.connect()).set_task_callback(config)

    async def completion_push(self, task_id: str) -> support.Delivery:
        delivery = await self.webhook.wait_for(
            lambda body: body.get("id") == task_id and body["status"]["state"] == "completed"
        )
        a2a.Task.model_validate(delivery.body)
        return delivery


async def send(peer: Peer) -> None:
    task = await peer.task(message("echo hello"))
    in_state(task.status, "completed")
    check(task.id and task.context_id, "task lacks an id or a context id")
    equal(artifact_texts(task), [["echo hello"]], "artifacts")


async def send_blocks(peer: Peer) -> None:
    task = await peer.task(message("stream 5"))
    in_state(task.status, "completed")
    equal(artifact_texts(task), [chunks(5)], "artifacts")


async def direct_message(peer: Peer) -> None:
    for streaming in (False, True):
        (reply,) = await peer.events(message("message hi"), streaming=streaming)
        equal(reply.kind, "message", "reply kind")
        equal((reply.role, texts(reply.parts)), (a2a.Role.agent, ["message hi"]), "reply")


async def stream(peer: Peer) -> None:
    client = await peer.connect(streaming=True)
    kinds, seen, flags, finals = [], [], [], []
    async for event in client.send_message(message("stream 3")):
        check(isinstance(event, tuple), f"expected task events, got {event!r}")
        task, update = cast(tuple[a2a.Task, Any], event)
        kinds.append((update or task).kind)
        if isinstance(update, a2a.TaskArtifactUpdateEvent):
            seen += texts(update.artifact.parts)
            flags.append((bool(update.append), bool(update.last_chunk)))
        elif isinstance(update, a2a.TaskStatusUpdateEvent):
            finals.append((update.status.state.value, update.final))
    equal(kinds, ["task", "status-update", *["artifact-update"] * 3, "status-update"], "events")
    equal(seen, chunks(3), "chunks")
    equal(flags, [(False, False), (True, False), (True, True)], "append and lastChunk")
    equal(finals, [("working", False), ("completed", True)], "states and final")


async def multi_turn(peer: Peer) -> None:
    asked = await peer.task(message("ask"))
    in_state(asked.status, "input-required")
    equal(status_texts(asked), ["which one?"], "question")
    done = await peer.answer(asked)
    in_state(done.status, "completed")
    equal((done.id, done.context_id), (asked.id, asked.context_id), "ids")
    equal(artifact_texts(done), [["blue"]], "artifacts")


async def stream_interrupted(peer: Peer) -> None:
    last = (await peer.events(message("ask"), streaming=True))[-1]
    in_state(last.status, "input-required")
    equal(last.final, True, "final on the last event")


async def stream_crash(peer: Peer) -> None:
    client, states = await peer.connect(streaming=True), []
    try:
        async for event in client.send_message(message("crash")):
            states.append(cast(tuple[a2a.Task, None], event)[0].status.state.value)
    # On REST this SDK has no way to read an error in a stream, and fails to parse it.
    except (A2AClientJSONRPCError, grpc.aio.AioRpcError, ParseError):
        check(states, "the stream failed before its first event")
    else:
        equal(states[-1], "failed", "last state of a stream without an error")


async def failed_task(peer: Peer) -> None:
    task = await peer.task(message("fail"))
    in_state(task.status, "failed")
    equal(status_texts(task), ["failed on request"], "reason")


async def get_history(peer: Peer) -> None:
    task = await peer.answer(await peer.task(message("ask")))
    full = await peer.get(task.id)
    in_state(full.status, "completed")
    history = full.history or []
    sent = [texts(m.parts) for m in history if m.role == a2a.Role.user]
    equal(sent, [["ask"], ["blue"]], "user messages")
    cut = (await peer.get(task.id, 1)).history or []
    equal([m.message_id for m in cut], [history[-1].message_id], "history of length 1")


async def cancel(peer: Peer) -> None:
    task = await peer.task(message("slow"), blocking=False)
    in_state((await peer.cancel(task.id)).status, "canceled")
    in_state((await peer.get(task.id)).status, "canceled")


async def not_cancelable(peer: Peer) -> None:
    task = await peer.task(message("echo done"))
    code = error_code(await error_of(peer.cancel(task.id)))
    # 0.3 fixes only the JSON-RPC code; the 0.3 and 1.x SDKs disagree on the others.
    codes: dict[str, list[int | str]] = {
        "JSONRPC": [-32002],
        "HTTP+JSON": [400, 409],
        "GRPC": ["FAILED_PRECONDITION", "UNIMPLEMENTED"],
    }
    allowed = codes[peer.options.binding]
    check(code in allowed, f"expected one of {allowed}, got {code}")


async def subscribe(peer: Peer) -> None:
    task = await peer.task(message("stream 75"), blocking=False)
    client = await peer.connect(streaming=True)
    live: list[str] = []
    last = None
    async for _, last in client.resubscribe(a2a.TaskIdParams(id=task.id)):
        if isinstance(last, a2a.TaskArtifactUpdateEvent):
            live += texts(last.artifact.parts)
    check(live, "no chunk arrived")
    equal(live, chunks(75)[-len(live) :], "live chunks")
    if not isinstance(last, a2a.TaskStatusUpdateEvent):
        raise TypeError(f"the stream ended with {last!r}")
    equal((last.status.state.value, last.final), ("completed", True), "last event")


async def push_config(peer: Peer) -> None:
    """Set and get only: this client cannot list or delete."""
    task = await peer.task(message("ask"))
    made = await peer.set_push(task.id, id="one", url=peer.webhook.url)
    query = a2a.GetTaskPushNotificationConfigParams(id=task.id, push_notification_config_id="one")
    found = await (await peer.connect()).get_task_callback(query)
    for what, result in (("created config", made), ("fetched config", found)):
        config = result.push_notification_config
        equal((result.task_id, config.id, config.url), (task.id, "one", peer.webhook.url), what)


async def push_delivery(peer: Peer) -> None:
    task = await peer.task(message("ask"))
    await peer.set_push(task.id, id="hook", url=peer.webhook.url, token="hook-token")
    await peer.answer(task)
    delivery = await peer.completion_push(task.id)
    equal(delivery.headers.get("x-a2a-notification-token"), "hook-token", "token header")


async def push_inline(peer: Peer) -> None:
    config = a2a.PushNotificationConfig(url=peer.webhook.url, token="inline-token")
    # Set on the client: a per-call push config breaks this SDK's REST and gRPC transports.
    client = await peer.connect(polling=True, push_notification_configs=[config])
    (event,) = [event async for event in client.send_message(message("stream 3"))]
    delivery = await peer.completion_push(cast(tuple[a2a.Task, None], event)[0].id)
    equal(delivery.headers.get("x-a2a-notification-token"), "inline-token", "token header")


async def extended_card(peer: Peer) -> None:
    card = await (await peer.connect(credential=support.CARD_CREDENTIAL)).get_card()
    equal([skill.id for skill in card.skills], ["scripted", "extended"], "skills")


async def extended_card_denied(peer: Peer) -> None:
    client = await peer.connect(credential="Bearer wrong-token")
    expected = "UNAUTHENTICATED" if peer.options.binding == "GRPC" else 401
    equal(error_code(await error_of(client.get_card())), expected, "error code")


async def task_not_found(peer: Peer) -> None:
    expected = {"JSONRPC": -32001, "HTTP+JSON": 404, "GRPC": "NOT_FOUND"}[peer.options.binding]
    equal(error_code(await error_of(peer.get(str(uuid4())))), expected, "error code")


async def part_kinds(peer: Peer) -> None:
    raw = base64.b64encode(support.RAW_SAMPLE).decode()
    files: list[a2a.FileWithBytes | a2a.FileWithUri] = [
        a2a.FileWithBytes(bytes=raw, name="a.bin", mime_type="application/octet-stream"),
        a2a.FileWithUri(uri=support.URL_SAMPLE, name="a b.pdf", mime_type="application/pdf"),
    ]
    sent = message(
        support.TEXT_SAMPLE,
        a2a.Part(root=a2a.DataPart(data=support.DATA_SAMPLE, metadata={"note": "kept"})),
        *(a2a.Part(root=a2a.FilePart(file=file)) for file in files),
    )

    def dump(parts: list[a2a.Part]) -> list[dict[str, Any]]:
        return [{k: v for k, v in part.model_dump().items() if v} for part in parts]

    (artifact,) = (await peer.task(sent)).artifacts or []
    equal(dump(artifact.parts), dump(sent.parts), "echoed parts")
    equal(artifact.metadata, {"rawHex": support.RAW_SAMPLE.hex()}, "bytes the agent saw")


async def extensions(peer: Peer) -> None:
    uris = list(support.EXTENSIONS)
    (reply,) = await peer.events(message("extensions"), streaming=False, extensions=uris)
    equal(texts(reply.parts), ["[urn:test:a,urn:test:b]"], "extensions the agent saw")


SCENARIOS = support.scenario_table(
    send,
    send_blocks,
    direct_message,
    stream,
    multi_turn,
    stream_interrupted,
    stream_crash,
    failed_task,
    get_history,
    cancel,
    not_cancelable,
    subscribe,
    push_config,
    push_delivery,
    push_inline,
    extended_card,
    extended_card_denied,
    task_not_found,
    part_kinds,
    extensions,
)


async def main(options: support.ClientOptions) -> int:
    # The SDK warns about every chunk of an artifact whose start a subscriber missed.
    logging.getLogger("a2a").setLevel(logging.ERROR)
    async with AsyncExitStack() as cleanup:
        webhook = cleanup.enter_context(support.open_webhook(options.webhook_port))
        return await support.run_scenarios(SCENARIOS, Peer(options, webhook, cleanup), options)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(support.client_options(__doc__, list(SCENARIOS)))))
