"""What the search tests and the evaluation share: the model, and cards that lead nowhere."""

import json
import socket
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import ENV, HERE, START_SECONDS, Gateway, free_ports, serving

MODEL = "Xenova/all-MiniLM-L6-v2"
WORDS, MEANING = "words", "words-and-meaning"

Card = dict[str, Any]


@contextmanager
def embeddings() -> Iterator[tuple[str, ...]]:
    """Runs the model's server, and yields the flags of a gateway that uses it."""
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    command = [str(ENV / "search/bin/python"), str(HERE / "search/embeddings.py"), str(port)]
    with serving(command, f"{url}/ready"):
        yield ("--embeddings-url", f"{url}/v1/embeddings", "--embeddings-model", MODEL)


@contextmanager
def closed_port() -> Iterator[str]:
    """Yields a URL that refuses connections. Its port is bound, so that no server can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def inert_copy(card: Card, url: str) -> Card:
    """Only the prose of `card`, with `url` as its one interface.

    Real cards keep addresses under many keys, so this names what stays and not what goes.
    """

    def text(owner: Card, key: str) -> str:
        return value if isinstance(value := owner.get(key), str) else ""

    def texts(owner: Card, key: str) -> list[str]:
        values = owner.get(key)
        return [it for it in values if isinstance(it, str)] if isinstance(values, list) else []

    skills = [{"name": it} if isinstance(it, str) else it for it in card.get("skills") or []]
    return {
        "name": card["name"],
        "description": text(card, "description"),
        "version": "1.0.0",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        ],
        "capabilities": {},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [
            {
                "id": text(skill, "id") or text(skill, "name"),
                "name": text(skill, "name") or text(skill, "id"),
                "description": text(skill, "description"),
                "tags": texts(skill, "tags"),
                "examples": texts(skill, "examples"),
            }
            for skill in skills
        ],
    }


@contextmanager
def registered(gateway: Gateway, cards: Mapping[str, Card]) -> Iterator[None]:
    """Registers an inert copy of each card under its key. The gateway may read the files again."""
    with closed_port() as url, tempfile.TemporaryDirectory() as folder:
        for name, card in cards.items():
            path = Path(folder, f"{name}.json")
            path.write_text(json.dumps(inert_copy(card, url)))
            gateway.json("agent", "add", path, "--name", name)
        yield


def search(gateway: Gateway, query: str) -> Any:
    request = urllib.request.Request(
        f"{gateway.url}/api/v1/search?{urllib.parse.urlencode({'query': query, 'limit': 5})}",
        headers={"Authorization": f"Bearer {gateway.token}"},
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=30) as answer:
        return json.load(answer)


def wait_for_meaning(gateway: Gateway) -> None:
    """The gateway embeds its entries in the background."""
    deadline = time.monotonic() + START_SECONDS
    while (ranking := search(gateway, "agent").get("ranking")) != MEANING:
        if time.monotonic() > deadline:
            raise AssertionError(f"the ranking is still {ranking!r}")
        time.sleep(0.1)
