"""What `card lint` says of each client is what that client does with the card."""

import json

import pytest

from harness import ENV, HERE, output_of

URL = "https://agent.test/a2a"
SKILL = {"id": "sum", "name": "Sum", "description": "Adds up.", "tags": []}
COMMON = {
    "name": "Ledger",
    "description": "Keeps accounts.",
    "version": "1",
    "capabilities": {},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [SKILL],
}
FLOW = {"tokenUrl": URL, "authorizationUrl": URL, "scopes": {}}
FLOWS = {"flows": {"authorizationCode": FLOW, "clientCredentials": FLOW}}


def interface(binding="JSONRPC", url=URL, version="1.0"):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version}


ENDPOINTS = [
    {"supportedInterfaces": entries}
    for entries in (
        [],
        [interface()],
        [interface("jsonrpc")],
        [interface("HTTP+JSON")],
        [interface("GRPC")],
        [interface(version="0.2")],
        [interface(version="")],
        [interface(), interface("GRPC", "agent.test:443")],
        [interface(), interface("HTTP+JSON", "https://other.test")],
        [interface(url="http://agent.test")],
        [interface(), {"url": URL, "transport": "GRPC"}],
    )
] + [
    {},
    {"url": URL},
    {"url": ""},
    {"url": URL, "protocolVersion": "0.2.5"},
    {"url": URL, "preferredTransport": "GRPC"},
    {
        "url": URL,
        "preferredTransport": "GRPC",
        "additionalInterfaces": [{"url": URL, "transport": "JSONRPC"}],
    },
    {"supported_interfaces": [interface()]},
]
CHANGES = [
    {},
    {"version": 1},
    {"version": None},
    {"skills": ["sum"]},
    {"skills": None},
    {"skills": [{"id": "sum"}]},
    {"capabilities": {"streaming": "True"}},
    {"capabilities": ["streaming"]},
    {"provider": "Acme"},
    {"provider": {"organization": "Acme"}},
    {"defaultInputModes": "text/plain"},
    {"security": {"key": []}},
    {"securitySchemes": {"key": {"type": "magic"}}},
    {"securitySchemes": {"key": {"type": "apiKey", "name": "k", "in": "body"}}},
    {"securitySchemes": {"key": {"type": "oauth2"} | FLOWS}},
    {"securitySchemes": {"key": {"oauth2SecurityScheme": FLOWS}}},
    {"securitySchemes": {"key": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}},
]
HYBRID = COMMON | {"url": URL, "supportedInterfaces": [interface()]}
CARDS = [COMMON | one for one in ENDPOINTS] + [HYBRID | one for one in CHANGES]

JAVASCRIPT = """
import { readFileSync } from 'node:fs';
import { ClientFactory } from '%s/js/node_modules/@a2a-js/sdk/dist/client/index.js';
const takes = (card) => new ClientFactory().createFromAgentCard(card).then(() => true, () => false);
const cards = JSON.parse(readFileSync(process.argv[1]));
console.log(JSON.stringify(await Promise.all(cards.map(takes))));
"""
SCRIPT = HERE / "peers/card_client.py"
# ADK is in test_frameworks.py, which has a network of its own.
CLIENTS = {
    "Python SDK 1.4.1": [ENV / "py1/bin/python", SCRIPT, "sdk"],
    "Python SDK 0.3.26": [ENV / "py03/bin/python", SCRIPT, "sdk"],
    "JavaScript SDK 1.3.0": ["node", "--input-type=module", "--eval", JAVASCRIPT % ENV],
}


def wrong_predictions(attache, client, command, folder):
    """The cards on which lint and the client that `command` runs disagree."""
    file = folder / "cards.json"
    file.write_text(json.dumps(CARDS))
    taken = json.loads(output_of([*command, file]))
    assert set(taken) == {True, False}
    wrong = []
    for card, takes in zip(CARDS, taken, strict=True):
        file.write_text(json.dumps(card))
        report = json.loads(attache.run("card", "lint", file, "-o", "json").stdout)
        (refusal,) = (one["refusal"] for one in report["clients"] if one["client"] == client)
        if takes != (refusal is None):
            wrong.append((card, refusal))
    return wrong


@pytest.mark.parametrize("client", CLIENTS)
def test_the_client_refuses_the_cards_that_lint_says(attache, client, tmp_path):
    assert wrong_predictions(attache, client, CLIENTS[client], tmp_path) == []
