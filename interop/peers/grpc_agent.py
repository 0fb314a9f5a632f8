"""An agent on grpcio's own server, for tests of connections. See README.md."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import grpc
from a2a import types as a2a
from a2a.types import a2a_pb2_grpc


class Agent(a2a_pb2_grpc.A2AServiceServicer):
    def __init__(self) -> None:
        self.waiting = 0

    def SendMessage(
        self, request: a2a.SendMessageRequest, context: grpc.ServicerContext
    ) -> a2a.SendMessageResponse:
        word, number = request.message.parts[0].text.split()
        if word == "wait":
            self.waiting += 1
            time.sleep(float(number))
            self.waiting -= 1
        text = "a" * int(number) if word == "repeat" else f"{self.waiting} waiting"
        parts = [a2a.Part(text=text)]
        answer = a2a.Message(message_id=str(uuid4()), role=a2a.Role.ROLE_AGENT, parts=parts)
        return a2a.SendMessageResponse(message=answer)

    def GetTask(self, request: a2a.GetTaskRequest, context: grpc.ServicerContext) -> None:
        context.abort(grpc.StatusCode.NOT_FOUND, "there are no tasks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--max-streams", type=int)
    parser.add_argument("--compression", choices=["Gzip", "Deflate"], default="NoCompression")
    parser.add_argument("--tls", type=Path, help="a PEM file with a key and its certificate")
    options = parser.parse_args()
    limit = [("grpc.max_concurrent_streams", options.max_streams)] if options.max_streams else []
    compression = grpc.Compression[options.compression]
    server = grpc.server(ThreadPoolExecutor(16), options=limit, compression=compression)
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(Agent(), server)
    address = f"127.0.0.1:{options.port}"
    if options.tls:
        pem = options.tls.read_bytes()
        server.add_secure_port(address, grpc.ssl_server_credentials([(pem, pem)]))
    else:
        server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
