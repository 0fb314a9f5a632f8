"""Plumbing shared by the Python peers. Imports nothing from either A2A SDK."""

import argparse
import asyncio
import json
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeVar

import grpc
import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HOST = "127.0.0.1"
BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
RPC_PATH = "/rpc"
REST_PATH = "/rest"
CARD_CREDENTIAL = "Bearer test-token"
EXTENSIONS = ("urn:test:a", "urn:test:b")
CHUNK_SECONDS = 0.02
SLOW_SECONDS = 30
SCENARIO_SECONDS = 15

# Not valid UTF-8, and its base64 form needs '+', '/' and padding.
RAW_SAMPLE = bytes([0x00, 0xFB, 0xFF, 0xBF, 0x80, 0x41, 0x0A])
TEXT_SAMPLE = 'echo grüße 世界 🙂\r\n"two" \\ lines'
URL_SAMPLE = "https://files.example/a%20b.pdf?v=1"
DATA_SAMPLE: dict[str, Any] = {
    "count": 7,
    "ratio": -0.25,
    "off": False,
    "nothing": None,
    "snake_key": {"list": [1, "two", {"blank": ""}], "empty": []},
}

T = TypeVar("T")


def binding_name(text: str) -> str:
    name = text.strip().upper()
    name = "HTTP+JSON" if name == "REST" else name
    if name not in BINDINGS:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(BINDINGS)}")
    return name


# Agent side


@dataclass(frozen=True)
class AgentOptions:
    port: int
    grpc_port: int | None
    bindings: list[str]
    compat: bool = False

    def url(self, binding: str) -> str:
        if binding == "GRPC":
            return f"{HOST}:{self.grpc_port}"
        path = RPC_PATH if binding == "JSONRPC" else REST_PATH
        return f"http://{HOST}:{self.port}{path}"


def agent_options(description: str | None, *, offer_compat: bool) -> AgentOptions:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--grpc-port", type=int)
    parser.add_argument(
        "--bindings",
        type=lambda text: [binding_name(name) for name in text.split(",")],
        default=list(BINDINGS),
    )
    if offer_compat:
        parser.add_argument("--compat", action="store_true", help="also speak 0.3")
    options = AgentOptions(**vars(parser.parse_args()))
    if "GRPC" in options.bindings and options.grpc_port is None:
        parser.error("--grpc-port is required to serve GRPC")
    return options


def parse_command(text: str) -> tuple[str, int]:
    """Returns the first word and the number after it (3 if there is none)."""
    word, count, *_ = [*text.split(), "", ""]
    return word, int(count) if count.isdecimal() else 3


class HttpCardGuard:
    """Answers 401 to extended card requests that lack the test credential."""

    METHODS = ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard")
    PATHS = ("/extendedAgentCard", "/v1/card", "/authenticatedExtendedCard")

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        read_ahead: list[Message] = []
        guarded = scope["path"].endswith(self.PATHS)
        if scope["path"] == RPC_PATH:
            while not read_ahead or read_ahead[-1].get("more_body"):
                read_ahead.append(await receive())
            body = b"".join(piece.get("body", b"") for piece in read_ahead)
            try:
                guarded = json.loads(body)["method"] in self.METHODS
            except (ValueError, LookupError, TypeError):
                guarded = False

        async def replay() -> Message:
            return read_ahead.pop(0) if read_ahead else await receive()

        app = self.app
        if guarded and (b"authorization", CARD_CREDENTIAL.encode()) not in scope["headers"]:
            app = JSONResponse({"error": "token required"}, 401, {"WWW-Authenticate": "Bearer"})
        await app(scope, replay, send)


class GrpcCardGuard(grpc.aio.ServerInterceptor):
    """Answers UNAUTHENTICATED to card calls that lack the test credential."""

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        async def refuse(_request: bytes, context: grpc.aio.ServicerContext) -> None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "token required")

        handler = await continuation(handler_call_details)
        credential = dict(handler_call_details.invocation_metadata).get("authorization")
        guarded = handler and handler_call_details.method.endswith("AgentCard")
        if guarded and credential != CARD_CREDENTIAL:
            return grpc.unary_unary_rpc_method_handler(refuse)
        return handler


async def serve(
    options: AgentOptions, app: ASGIApp, add_services: Callable[[grpc.aio.Server], None]
) -> None:
    """Serves until signalled. gRPC starts first, so a served card means ready."""
    server = grpc.aio.server(interceptors=[GrpcCardGuard()], options=[("grpc.so_reuseport", 0)])
    if "GRPC" in options.bindings:
        add_services(server)
        server.add_insecure_port(options.url("GRPC"))
        await server.start()
    config = uvicorn.Config(
        HttpCardGuard(app),
        host=HOST,
        port=options.port,
        lifespan="off",
        log_level="warning",
        timeout_graceful_shutdown=1,
    )
    try:
        await uvicorn.Server(config).serve()
    finally:
        await server.stop(0)


# Client side


@dataclass(frozen=True)
class ClientOptions:
    base_url: str
    binding: str
    headers: dict[str, str]
    webhook_port: int
    only: list[str]
    skip: list[str]


def client_options(description: str | None, scenario_names: Sequence[str]) -> ClientOptions:
    def header(text: str) -> tuple[str, str]:
        name, value = text.split(":", 1)
        return name.strip().lower(), value.strip()

    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(scenario_names):
            raise argparse.ArgumentTypeError(f"unknown scenarios: {sorted(unknown)}")
        return text.split(",")

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("base_url")
    parser.add_argument("binding", type=binding_name)
    parser.add_argument("--header", type=header, action="append", default=[])
    parser.add_argument("--webhook-port", type=int, default=0)
    parser.add_argument("--only", type=names, default=[])
    parser.add_argument("--skip", type=names, default=[])
    args = parser.parse_args()
    return ClientOptions(
        args.base_url, args.binding, dict(args.header), args.webhook_port, args.only, args.skip
    )


def check(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)


def equal(actual: object, expected: object, what: str) -> None:
    check(actual == expected, f"{what}: expected {expected!r}, got {actual!r}")


async def error_of(call: Awaitable[object]) -> Exception:
    try:
        result = await call
    except Exception as error:  # noqa: BLE001 - the caller checks which one it is
        return error
    raise AssertionError(f"expected an error, got {result!r}")


def chunks(count: int) -> list[str]:
    return [f"chunk {index}" for index in range(count)]


@dataclass(frozen=True)
class Delivery:
    headers: dict[str, str]
    body: Any


@dataclass(frozen=True)
class Webhook:
    url: str
    deliveries: list[Delivery]

    async def wait_for(self, wanted: Callable[[Any], bool]) -> Delivery:
        for _ in range(250):
            for delivery in list(self.deliveries):
                if wanted(delivery.body):
                    return delivery
            await asyncio.sleep(0.02)
        raise AssertionError(f"no matching push among {[d.body for d in self.deliveries]}")


@contextmanager
def open_webhook(port: int) -> Iterator[Webhook]:
    deliveries: list[Delivery] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            deliveries.append(Delivery({k.lower(): v for k, v in self.headers.items()}, body))
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer((HOST, port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield Webhook(f"http://{HOST}:{server.server_port}/hook", deliveries)
        finally:
            server.shutdown()


def scenario_table(
    *scenarios: Callable[[T], Awaitable[None]],
) -> dict[str, Callable[[T], Awaitable[None]]]:
    return {scenario.__name__.replace("_", "-"): scenario for scenario in scenarios}


async def run_scenarios(
    scenarios: dict[str, Callable[[T], Awaitable[None]]], peer: T, options: ClientOptions
) -> int:
    """Prints one line per scenario and a total. Returns the exit status."""
    passed = failed = 0
    for name, scenario in scenarios.items():
        if name in options.skip or (options.only and name not in options.only):
            continue
        try:
            await asyncio.wait_for(scenario(peer), SCENARIO_SECONDS)
        except Exception as error:  # noqa: BLE001 - any error fails its scenario
            failed += 1
            detail = " ".join(str(error).split())[:400]
            print(f"FAIL {name}: {type(error).__name__}: {detail}", flush=True)
        else:
            passed += 1
            print(f"PASS {name}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return 0 if passed and not failed else 1
