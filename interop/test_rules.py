"""Rules with the official SDKs, JWTs and gateways that share PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from authorization import AUDIENCE, running_issuer
from calls import call, eventually, request, saying, verified_receipts
from harness import PYTHON_1, SDKS, check_client, free_ports, serving
from postgres import running_postgres


def set_rules(gateway, tmp_path, text):
    (tmp_path / "rules.toml").write_text(f"rules = [{text}]")
    gateway.json("rules", "set", tmp_path / "rules.toml")


@pytest.fixture
def pair(attache, agent_url):
    with running_postgres() as server:
        flags = ("--database-url", server.url, "--secret-key", "0123456789abcdef" * 2)
        with attache.gateway(*flags) as first, attache.gateway(*flags) as second:
            first.json("agent", "add", agent_url(PYTHON_1), "--name", "demo")
            eventually(lambda: second.json("agent", "list"))
            yield first, second


def test_two_approvers_at_two_gateways_send_each_request_once(pair, tmp_path):
    first, second = pair
    set_rules(first, tmp_path, "{name = 'a', pattern = 'refund', action = 'approve'}")
    eventually(lambda: second.json("rules", "list"))
    sent = [json.load(call(second.url, "", "SendMessage", saying("refund"))) for _ in range(10)]
    ids = [one["result"]["task"]["id"] for one in sent]

    def approve(gateway, task):
        path = f"/api/v1/approvals/{task}/approve"
        return request(gateway.url, path, gateway.token, {}).status

    def read(task):
        return json.load(call(first.url, "", "GetTask", {"id": task}))["result"]

    with ThreadPoolExecutor(2) as pool:
        for task in ids:
            assert sorted(pool.map(approve, pair, [task] * 2)) == [200, 404]
            eventually(lambda task=task: read(task)["status"]["state"] == "TASK_STATE_COMPLETED")
            assert read(task)["artifacts"][0]["parts"] == [{"text": "refund"}]
    receipts = verified_receipts(first).values()
    reached = [one for one in receipts if one["upstream"] and one["operation"] == "SendMessage"]
    assert sorted(one["taskId"] for one in reached) == sorted(ids)
    assert {one["approver"] for one in reached} == {"admin"}


def test_a_quota_is_exact_across_gateways(pair):
    key = pair[0].json("key", "create", "ci", "--quota", "15/month")["key"]
    eventually(lambda: call(pair[1].url, key, "ListTasks", {}).status == 200)

    def send(gateway):
        return call(gateway.url, key, "SendMessage", saying("echo")).status

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(send, pair * 12)) == [200] * 15 + [429] * 9


@pytest.mark.parametrize("sdk", SDKS, ids=str)
def test_official_clients_pass_while_answers_are_scanned(attache, agent_url, tmp_path, sdk):
    finds = "detect = ['secret', 'iban'], action = 'redact'"
    with attache.gateway("--allow-net", "127.0.0.0/8") as gateway:
        gateway.json("agent", "add", agent_url(PYTHON_1), "--name", "demo", "--forward-auth")
        set_rules(gateway, tmp_path, f"{{name = 'a', on = 'response', {finds}}}")
        check_client(sdk, f"{gateway.url}/agents/demo/", "JSONRPC", skip="stream-crash")


def test_a_rule_reads_the_claims_of_whom_a_chain_is_for(attache, agent_url, tmp_path):
    with (
        running_issuer() as issuer,
        attache.gateway("--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE) as gateway,
    ):
        key = gateway.json("key", "create", "bot", "--for-agent=planner")["key"]
        (port,) = free_ports(1)
        planner = f"http://127.0.0.1:{port}"
        options = ["--port", str(port), "--gateway", gateway.url, "--key", key]
        card = f"{planner}/.well-known/agent-card.json"
        with serving([*PYTHON_1.command("planner"), *options], card):
            gateway.json("agent", "add", planner, "--name=planner")
            gateway.json("agent", "add", agent_url(PYTHON_1), "--name=worker")
            when = 'agent.name == "worker" && !("hr" in onBehalfOf.claims.groups)'
            set_rules(gateway, tmp_path, f"{{name = 'a', when = '{when}', action = 'deny'}}")
            for groups, error in [(["hr"], None), (["sales"], "PermissionDeniedError")]:
                body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
                body["params"] = saying("planner worker echo")
                request(gateway.url, "/agents/planner/", issuer.sign(groups=groups), body).read()
                last = gateway.json("receipts", "list", "--agent", "worker")[0]
                assert (last["depth"], (last["error"] or {}).get("name")) == (2, error)
                assert "failed" not in last.get("detail", "")
