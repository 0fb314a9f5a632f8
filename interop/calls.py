"""Plain JSON-RPC calls to a gateway, alone and as a load."""

import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from harness import START_SECONDS, Gateway

T = TypeVar("T")
MOST_CALLS_A_THREAD = 20_000


def request(
    url: str, path: str, token: str = "", body: Any = None, method: str = "", **headers: str
) -> HTTPResponse:
    connection = HTTPConnection(url.removeprefix("http://"), timeout=START_SECONDS)
    headers |= {"Content-Type": "application/json", "A2A-Version": "1.0"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    text = None if body is None else json.dumps(body)
    connection.request(method or ("POST" if text else "GET"), path, text, headers)
    return connection.getresponse()


def call(
    url: str, key: str, method: str, params: Any, agent: str = "demo", **headers: str
) -> HTTPResponse:
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return request(url, f"/agents/{agent}/", key, body, **headers)


def saying(text: str) -> dict[str, Any]:
    return {"message": {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}}


def eventually(found: Callable[[], T]) -> T:
    """The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + START_SECONDS
    while not (value := found()):
        if time.monotonic() > deadline:
            raise AssertionError("it never happened")
        time.sleep(0.05)
    return value


@dataclass(frozen=True)
class Answered:
    url: str
    receipt: str
    task: str


@contextmanager
def load(urls: list[str], key: str) -> Iterator[list[Answered]]:
    """Four callers at each gateway. Yields the growing list of the calls that got their task."""
    answered: list[Answered] = []
    stop = threading.Event()

    def keep_calling(url: str) -> None:
        for _ in range(MOST_CALLS_A_THREAD):
            try:
                with call(url, key, "SendMessage", saying("echo")) as response:
                    task = json.load(response)["result"]["task"]["id"]
                    answered.append(Answered(url, response.headers["Attache-Receipt"], task))
            except (OSError, HTTPException, KeyError, ValueError):
                time.sleep(0.02)
            if stop.is_set():
                return

    threads = [threading.Thread(target=keep_calling, args=[url]) for url in urls * 4]
    for thread in threads:
        thread.start()
    try:
        yield answered
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def verified_receipts(gateway: Gateway) -> dict[str, Any]:
    """Every receipt by its id, from an export that `receipts verify` has passed."""
    lines = gateway.attache.run("receipts", "export", "--data", gateway.data).stdout
    with tempfile.TemporaryDirectory() as folder:
        export, keys = Path(folder, "export"), Path(folder, "keys")
        export.write_text(lines)
        keys.write_bytes(request(gateway.url, "/.well-known/jwks.json").read())
        gateway.attache.json("receipts", "verify", export, "--jwks", keys)
    return {one["id"]: one for one in map(json.loads, lines.splitlines()) if "id" in one}


def check_nothing_is_lost(gateway: Gateway, key: str, answered: list[Answered]) -> None:
    receipts = verified_receipts(gateway)
    lost = [one for one in answered if receipts.get(one.receipt, {}).get("taskId") != one.task]
    owned, token = set(), ""
    while True:
        page = json.load(call(gateway.url, key, "ListTasks", {"pageSize": 100, "pageToken": token}))
        owned |= {task["id"] for task in page["result"]["tasks"]}
        if not (token := page["result"]["nextPageToken"]):
            break
    ownerless = {one.task for one in answered} - owned
    if lost or ownerless or not answered:
        raise AssertionError(f"of {len(answered)} calls, lost: {lost or ownerless}")
