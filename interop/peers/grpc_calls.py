"""Makes calls with plain grpcio, and prints what came of them as JSON.

Usage: grpc_calls.py HOST:PORT compression|deadline|health|watch
"""

import json
import sys
import uuid
from collections.abc import Callable

import grpc
from a2a.types import a2a_pb2, a2a_pb2_grpc

VERSION = [("a2a-version", "1.0")]
HEALTH = "/grpc.health.v1.Health"
# The values of HealthCheckResponse.status, which is field 1.
STATUSES = {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING", b"\x08\x03": "SERVICE_UNKNOWN"}


def tell(value: object) -> None:
    print(json.dumps(value), flush=True)


def outcome(call: Callable[[], object]) -> object:
    try:
        return call()
    except grpc.RpcError as error:
        return error.code().name


def saying(text: str) -> a2a_pb2.SendMessageRequest:
    message = a2a_pb2.Message(
        message_id=str(uuid.uuid4()), role=a2a_pb2.ROLE_USER, parts=[a2a_pb2.Part(text=text)]
    )
    return a2a_pb2.SendMessageRequest(tenant="demo", message=message)


def about(service: str) -> bytes:
    return b"\x0a" + bytes([len(service)]) + service.encode()


def compression(channel: grpc.Channel) -> None:
    def echo(size: int, how: grpc.Compression) -> bool:
        send, text = a2a_pb2_grpc.A2AServiceStub(channel).SendMessage, "echo " + "a" * size
        answer = send(saying(text), metadata=VERSION, compression=how)
        return bool(answer.task.artifacts[0].parts[0].text == text)

    tell(outcome(lambda: echo(300_000, grpc.Compression.Gzip)))
    tell(outcome(lambda: echo(2_000_000, grpc.Compression.Gzip)))
    tell(outcome(lambda: echo(300_000, grpc.Compression.Deflate)))


def deadline(channel: grpc.Channel) -> None:
    stub = a2a_pb2_grpc.A2AServiceStub(channel)
    tell(outcome(lambda: stub.SendMessage(saying("stream 150"), metadata=VERSION, timeout=1.5)))
    answer = stub.SendMessage(saying("echo"), metadata=VERSION, timeout=60)
    tell(a2a_pb2.TaskState.Name(answer.task.status.state))


def health(channel: grpc.Channel) -> None:
    def check(service: str) -> object:
        call = channel.unary_unary(f"{HEALTH}/Check")
        return outcome(lambda: STATUSES[call(about(service), timeout=60)])

    for service in ("", "lf.a2a.v1.A2AService", "a2a.v1.A2AService", "other"):
        tell(check(service))
    tell(STATUSES[next(channel.unary_stream(f"{HEALTH}/Watch")(about("other"), timeout=60))])


def watch(channel: grpc.Channel) -> None:
    def follow() -> None:
        for status in channel.unary_stream(f"{HEALTH}/Watch")(b"", timeout=120):
            tell(STATUSES[status])

    tell(outcome(follow))


if __name__ == "__main__":
    with grpc.insecure_channel(sys.argv[1]) as opened:
        {one.__name__: one for one in (compression, deadline, health, watch)}[sys.argv[2]](opened)
