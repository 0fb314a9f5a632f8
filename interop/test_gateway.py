"""Every official client, through the gateway, against every official agent."""

import json
import urllib.request
from uuid import uuid4

import pytest

from harness import (
    BINDINGS,
    JAVASCRIPT,
    PYTHON_03,
    PYTHON_1,
    SDKS,
    check_client,
    check_scenario,
    output_of,
    run,
)


@pytest.fixture(scope="session")
def gateway(attache):
    with attache.gateway("--allow-net", "127.0.0.0/8") as running:
        yield running


def dialects(receipt):
    legs = (receipt["inbound"], receipt["upstream"])
    return tuple(leg and (leg["binding"], leg["version"]) for leg in legs)


@pytest.mark.parametrize("agent_binding", BINDINGS)
@pytest.mark.parametrize("agent", SDKS, ids=str)
@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("client", SDKS, ids=str)
def test_every_scenario_passes(gateway, agent_url, client, binding, agent, agent_binding):
    name = f"a{uuid4().hex}"
    # Only gRPC 0.3 uses the host, and gRPC's own resolver knows the names under `localhost`.
    flags = ("--forward-auth", "--host", f"{name}.localhost", "--transport", agent_binding)
    gateway.json("agent", "add", agent_url(agent), "--name", name, *flags)

    url = f"{gateway.url}/agents/{name}"
    if agent is PYTHON_03 and agent_binding != "GRPC":
        # Its crash leaves the task working, so only the time-out can end that stream.
        check_client(client, url, binding, skip="stream-crash")
        gateway.json("agent", "update", name, "--timeout", "2s")
        check_scenario(client, url, binding, "stream-crash")
        (receipt,) = gateway.json("receipts", "list", "--agent", name, "--limit", "1")
        assert (receipt["error"]["name"], receipt["state"]) == (
            "TimeoutError",
            "TASK_STATE_WORKING",
        )
    else:
        check_client(client, url, binding)

    receipts = gateway.json("receipts", "list", "--agent", name, "--limit", "1000")
    sends = [one for one in receipts if one["operation"] in ("SendMessage", "SendStreamingMessage")]
    expected = ((binding, client.version), (agent_binding, agent.version))
    assert set(map(dialects, sends)) == {expected}


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_without_a_gateway_python_03_cuts_the_connection_when_it_crashes(agent_url, binding):
    client = [*PYTHON_03.command("client"), agent_url(PYTHON_03), binding]
    report = run([*client, "--only", "stream-crash"]).stdout
    assert "FAIL stream-crash: A2AClientHTTPError" in report
    assert "incomplete chunked read" in report


def test_javascript_streams_over_http_from_python_03_on_grpc_only(attache, agent_url):
    with attache.gateway("--agent", f"py={agent_url(PYTHON_03, '--bindings', 'GRPC')}") as gateway:
        check_scenario(JAVASCRIPT, f"{gateway.url}/agents/py", "HTTP+JSON", "stream")
        listed = attache.run("receipts", "list", "--data", gateway.data).stdout
    (row,) = listed.splitlines()[1:]
    assert "py SendStreamingMessage HTTP+JSON 1.0 GRPC 0.3 completed" in " ".join(row.split())


def download(url, file):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers={"A2A-Version": "1.0"})) as answer:
        file.write_bytes(answer.read())
    return json.loads(file.read_text())


@pytest.mark.parametrize("flags", [(), ("--forward-auth",)], ids=["own", "forwarded"])
@pytest.mark.parametrize("sdk", [PYTHON_1, JAVASCRIPT], ids=str)
def test_the_card_bears_only_the_gateways_signature(
    attache, gateway, demo_url, sdk, flags, tmp_path
):
    card, keys, name = tmp_path / "card", tmp_path / "jwks", f"a{uuid4().hex}"
    key = ("--key", tmp_path / "key", "--generate", "--kid", "upstream")
    upstream = attache.json("card", "sign", demo_url, *key)
    assert upstream["signatures"]
    card.write_text(json.dumps(upstream))
    gateway.json("agent", "add", card, "--name", name, *flags)

    served = download(f"{gateway.url}/agents/{name}/.well-known/agent-card.json", card)
    download(f"{gateway.url}/.well-known/jwks.json", keys)
    verify = [*sdk.command("signing"), "verify", card, keys]
    assert output_of(verify).splitlines()[-1] == "verified"
    theirs = {signature["protected"] for signature in upstream["signatures"]}
    assert not theirs & {signature["protected"] for signature in served["signatures"]}
    card.write_text(json.dumps(served | {"name": "another"}))
    assert run(verify).returncode != 0
