"""Starts the attache binary and the official SDKs' agents and clients, all on loopback."""

import itertools
import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
ROOT = HERE.parent
ENV = HERE / ".env"
BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
START_SECONDS = 90
RUN_SECONDS = 240

# Linux gives ports from 32768 up to any socket, which could take one before its server starts.
# Each of pytest's workers therefore has a thousand lower ones to itself.
FIRST_PORT = 12000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORTS = itertools.cycle(range(FIRST_PORT, FIRST_PORT + 1000))

# No proxy may see this traffic, and no setting of the developer's may change it.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.lower().endswith("_proxy") and not name.startswith(("A2ACLI_", "ATTACHE_"))
}

Command = Sequence[str | Path]
Process = subprocess.Popen[bytes]
Result = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class Sdk:
    name: str
    version: str
    interpreter: str | Path
    script: str
    scenarios: int

    def command(self, role: str) -> list[str | Path]:
        """`role` is the start of a script's name in peers/, such as `agent` or `client`."""
        return [self.interpreter, self.script.format(role)]

    def __str__(self) -> str:
        return self.name


PYTHON_1 = Sdk("py1", "1.0", ENV / "py1/bin/python", f"{HERE}/peers/{{}}_v1.py", 22)
PYTHON_03 = Sdk("py03", "0.3", ENV / "py03/bin/python", f"{HERE}/peers/{{}}_v03.py", 20)
JAVASCRIPT = Sdk("js", "1.0", "node", f"{ENV}/js/{{}}_v1.mjs", 22)
SDKS = (PYTHON_1, PYTHON_03, JAVASCRIPT)


def run(command: Command, seconds: int = RUN_SECONDS) -> Result:
    return subprocess.run(
        command, capture_output=True, text=True, env=ENVIRONMENT, timeout=seconds, check=False
    )


def output_of(command: Command) -> str:
    result = run(command)
    if result.returncode != 0:
        raise AssertionError(f"{command} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def free_ports(count: int) -> list[int]:
    return list(itertools.islice(filter(is_free, PORTS), count))


@contextmanager
def serving(command: Command, ready_url: str, **variables: str) -> Iterator[Process]:
    """Runs `command` for the length of the block, which starts once `ready_url` answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    with (
        tempfile.TemporaryFile("w+") as log,
        # With SIGXFSZ still ignored, a limit on file sizes acts as a full disk.
        subprocess.Popen(
            command, stdout=log, stderr=log, env=ENVIRONMENT | variables, restore_signals=False
        ) as process,
    ):
        try:
            while True:
                try:
                    opener.open(ready_url, timeout=5).close()
                    break
                except OSError as error:
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        raise AssertionError(f"{command} did not start:\n{log.read()}") from error
                    time.sleep(0.05)
            yield process
        finally:
            process.kill()


@contextmanager
def official_agent(sdk: Sdk, *options: str) -> Iterator[str]:
    """Yields the base URL of the scripted agent on `sdk`."""
    port, grpc_port = free_ports(2)
    url = f"http://127.0.0.1:{port}"
    command = [*sdk.command("agent"), "--port", str(port), "--grpc-port", str(grpc_port), *options]
    with serving(command, f"{url}/.well-known/agent-card.json"):
        yield url


def check_client(sdk: Sdk, url: str, binding: str, *options: str, skip: str = "") -> None:
    """Fails unless the official client passes every one of its scenarios, but for `skip`."""
    options += ("--skip", skip) if skip else ()
    report = output_of([*sdk.command("client"), url, binding, *options])
    if report.splitlines()[-1] != f"{sdk.scenarios - bool(skip)} passed, 0 failed":
        raise AssertionError(report)


def check_scenario(sdk: Sdk, url: str, binding: str, name: str) -> None:
    report = output_of([*sdk.command("client"), url, binding, "--only", name])
    if report != f"PASS {name}\n1 passed, 0 failed\n":
        raise AssertionError(report)


@dataclass(frozen=True)
class Gateway:
    attache: "Attache"
    url: str
    data: str
    process: Process

    @property
    def token(self) -> str:
        return Path(self.data, "admin.token").read_text().strip()

    def json(self, *arguments: str | Path) -> Any:
        """Runs one of the commands that operate a gateway."""
        return self.attache.json(*arguments, "--data", self.data)


@dataclass(frozen=True)
class Attache:
    binary: Path

    @classmethod
    def build(cls) -> "Attache":
        """ATTACHE_BINARY names one that is built already."""
        if given := os.environ.get("ATTACHE_BINARY"):
            return cls(Path(given))
        # The same selection as in test.sh, whose work is then reused.
        command = ["cargo", "test", "--no-run", "--workspace", "--message-format=json"]
        command += ["--features", "attache-store/postgres-tests"]
        lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        (binary,) = (
            item["executable"]
            for item in map(json.loads, lines)
            if item.get("executable")
            and item["target"]["name"] == "attache"
            and not item["profile"]["test"]
        )
        return cls(Path(binary))

    def run(self, *arguments: str | Path) -> Result:
        return run([self.binary, *arguments])

    def json(self, *arguments: str | Path) -> Any:
        return json.loads(output_of([self.binary, *arguments, "-o", "json"]))

    @contextmanager
    def demo_server(self, *options: str) -> Iterator[str]:
        (port,) = free_ports(1)
        command: Command = [self.binary, "demo-server", "--listen", f"127.0.0.1:{port}", *options]
        with serving(command, f"http://127.0.0.1:{port}/.well-known/agent-card.json"):
            yield f"http://127.0.0.1:{port}"

    @contextmanager
    def gateway(self, *options: str, data: Path | None = None, **env: str) -> Iterator[Gateway]:
        (port,) = free_ports(1)
        url = f"http://127.0.0.1:{port}"
        with tempfile.TemporaryDirectory() as scratch:
            folder = str(data or scratch)
            command: Command = [self.binary, "serve", "--listen", f"127.0.0.1:{port}", *options]
            with serving([*command, "--data", folder], f"{url}/readyz", **env) as process:
                yield Gateway(self, url, folder, process)
