"""An OpenID provider, a person who logs in to it, and an agent that wants its tokens."""

import base64
import html
import json
import re
import ssl
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import ENV, ENVIRONMENT, RUN_SECONDS, Attache, Command, Result, free_ports, serving

AUDIENCE = "https://gateway.test"
CARD_PATH = "/.well-known/agent-card.json"


def secret_of(client: str) -> str:
    return f"{client} s3cret:+&%"


def fetch(url: str, body: bytes | None = None, **headers: str) -> tuple[int, bytes]:
    names = {name.replace("_", "-"): value for name, value in headers.items()}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, body, names), timeout=30) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


@dataclass(frozen=True)
class Issuer:
    url: str

    def count(self, what: str) -> int:
        """`what` is a grant type, `refused` or `jwks`."""
        return int(json.loads(fetch(f"{self.url}/test/counts")[1]).get(what, 0))

    def rotate(self) -> None:
        fetch(f"{self.url}/test/rotate")

    def behave(self, **quirks: int) -> None:
        """peers/issuer.mjs lists the quirks."""
        fetch(f"{self.url}/test/quirks", json.dumps(quirks).encode())

    def sign(self, header: dict[str, str] | None = None, **changes: Any) -> str:
        """A token for the gateway. A claim that is `None` is left out."""
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "user-1", "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | changes).items() if value is not None}
        body = json.dumps({"claims": claims, "header": header}).encode()
        return str(json.loads(fetch(f"{self.url}/test/sign", body)[1]))

    def post(self, path: str, client: str, **form: str) -> Any:
        pair = f"{client}:{urllib.parse.quote_plus(secret_of(client))}".encode()
        basic = f"Basic {base64.b64encode(pair).decode()}"
        _, body = fetch(self.url + path, urllib.parse.urlencode(form).encode(), authorization=basic)
        return json.loads(body or "null")

    def schemes(self) -> dict[str, Any]:
        """Security schemes in the spelling of 0.3, which can offer several flows at once."""
        common = {"tokenUrl": f"{self.url}/token", "scopes": {"tasks": "", "admin": ""}}
        flows = {
            "clientCredentials": common,
            "deviceCode": common | {"deviceAuthorizationUrl": f"{self.url}/device/auth"},
            "authorizationCode": common | {"authorizationUrl": f"{self.url}/auth"},
        }
        return {"oauth": {"type": "oauth2", "flows": flows}}

    def discoverable(self) -> dict[str, Any]:
        url = f"{self.url}/.well-known/openid-configuration"
        return {"oauth": {"type": "openIdConnect", "openIdConnectUrl": url}}


@contextmanager
def running_issuer(token_seconds: int = 600, port: int | None = None) -> Iterator[Issuer]:
    port = port or free_ports(1)[0]
    url = f"http://127.0.0.1:{port}"
    options = ["--port", str(port), "--token-seconds", str(token_seconds)]
    with serving(["node", ENV / "js/issuer.mjs", *options], f"{url}/test/counts"):
        yield Issuer(url)


def browse(url: str, login: str = "user-1") -> None:
    """Submits the form on every page, as a person who agrees to everything."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    browser, form = urllib.request.build_opener(*handlers), None
    for _ in range(8):
        with browser.open(url, form, timeout=30) as answer:
            page, url = answer.read().decode(), answer.url
        action = re.search(r'<form[^>]* action="([^"]+)"', page)
        if not action:
            return
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page)
        form = urllib.parse.urlencode([*hidden, ("login", login), ("password", "x")]).encode()
        url = urllib.parse.urljoin(url, html.unescape(action[1]))
    raise AssertionError(f"the login does not end:\n{page}")


def run_with_person(command: Command, person: Callable[[str], None] = browse) -> Result:
    """Runs `command`, and has `person` open every page that it asks for."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=ENVIRONMENT) as process:
        deadline = threading.Timer(RUN_SECONDS, process.kill)
        deadline.start()
        try:
            said = ""
            for line in process.stderr or ():
                said += line
                if page := re.match(r"To log in, open (\S+)", line):
                    person(page[1])
            output, _ = process.communicate()
            return subprocess.CompletedProcess(command, process.returncode, output, said)
        finally:
            deadline.cancel()
            process.kill()


@dataclass
class GuardedAgent:
    """A door in front of a JSON-RPC agent, which asks the issuer about every token."""

    behind: str
    issuer: Issuer | None
    schemes: dict[str, Any]
    url: str = ""
    guards_card: bool = False
    # The method and the token of every call, admitted or not.
    calls: list[tuple[str, str]] = field(default_factory=list)

    def card(self) -> bytes:
        card = json.loads(fetch(self.behind + CARD_PATH, a2a_version="1.0")[1])
        card["supportedInterfaces"] = [
            {"url": f"{self.url}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ]
        card["securitySchemes"] = self.schemes
        card["security"] = [{name: ["tasks"]} for name in self.schemes]
        return json.dumps(card).encode()

    def admits(self, token: str) -> bool:
        if not self.issuer:
            return True
        facts = self.issuer.post("/token/introspection", "agent", token=token or "none")
        return bool(facts["active"]) and "tasks" in facts.get("scope", "").split()

    def answer(self, path: str, token: str, body: bytes) -> tuple[int, bytes]:
        if body:
            self.calls.append((json.loads(body)["method"], token))
        if (body or self.guards_card) and not self.admits(token):
            return 401, f"{token} is no good".encode()
        if not body:
            return (200, self.card()) if path == CARD_PATH else (404, b"")
        return fetch(f"{self.behind}/", body, a2a_version="1.0", content_type="application/json")

    def tokens(self, method: str) -> list[str]:
        return [token for called, token in self.calls if called == method]


@contextmanager
def guarded_agent(
    behind: str,
    issuer: Issuer | None,
    schemes: dict[str, Any],
    tls: ssl.SSLContext | None = None,
    host: str = "127.0.0.1",
) -> Iterator[GuardedAgent]:
    agent = GuardedAgent(behind, issuer, schemes)

    class Door(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            token = self.headers.get("authorization", "").removeprefix("Bearer ")
            status, answer = agent.answer(self.path, token, body)
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server((host, 0), Door) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        agent.url = f"{'https' if tls else 'http'}://{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield agent
        finally:
            server.shutdown()


@dataclass(frozen=True)
class Gateway:
    attache: Attache
    url: str
    data: Path

    def admin(self, *arguments: str | Path) -> Result:
        return run_with_person([self.attache.binary, *arguments, "--data", self.data, "-o", "json"])

    def add(self, name: str, url: str, *flags: str | Path) -> Any:
        added = self.admin("agent", "add", url, "--name", name, *flags)
        if added.returncode != 0:
            raise AssertionError(added.stdout + added.stderr)
        return json.loads(added.stdout)

    def call(self, agent: str, method: str, params: Any, **headers: str) -> tuple[int, Any]:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        usual = {"a2a_version": "1.0", "content_type": "application/json"}
        status, answer = fetch(f"{self.url}/agents/{agent}/", body, **usual, **headers)
        return status, json.loads(answer)

    def send(self, agent: str, message_id: str = "", **headers: str) -> tuple[int, Any]:
        message_id = message_id or f"{time.time_ns()}-{threading.get_ident()}"
        message = {"messageId": message_id, "role": "ROLE_USER", "parts": [{"text": "echo hi"}]}
        return self.call(agent, "SendMessage", {"message": message}, **headers)

    def log(self) -> str:
        return self.data.with_suffix(".log").read_text()


@contextmanager
def running_gateway(attache: Attache, data: Path, *flags: str | Path) -> Iterator[Gateway]:
    command: Command = [attache.binary, "serve", "--listen", "127.0.0.1:0", "--data", data, *flags]
    with (
        data.with_suffix(".log").open("a") as log,
        subprocess.Popen(
            [*command, "-o", "json"], stdout=subprocess.PIPE, stderr=log, env=ENVIRONMENT
        ) as process,
    ):
        try:
            started = next(process.stdout or iter(()), b"{}")
            if "url" not in json.loads(started):
                raise AssertionError(f"{command} did not start: {started!r}")
            yield Gateway(attache, json.loads(started)["url"], data)
        finally:
            process.kill()
