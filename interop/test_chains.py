"""Chains through an agent with stock OpenTelemetry, on one gateway and across two."""

import json
from contextlib import ExitStack

import pytest

from calls import eventually, request, saying, verified_receipts
from harness import PYTHON_1, free_ports, serving
from postgres import running_postgres


@pytest.fixture(params=["sqlite", "postgres"])
def gateways(attache, agent_url, request):
    """Callers use the first gateway and the planner the second. On SQLite they are one."""
    with ExitStack() as running:
        flags = ()
        if request.param == "postgres":
            url = running.enter_context(running_postgres()).url
            flags = ("--database-url", url, "--secret-key", "0123456789abcdef" * 2)
        first = running.enter_context(attache.gateway(*flags))
        second = running.enter_context(attache.gateway(*flags)) if flags else first
        made = first.json("key", "create", "bot", "--for-agent=planner", "--require-delegation")
        (port,) = free_ports(1)
        planner = f"http://127.0.0.1:{port}"
        options = ["--port", str(port), "--gateway", second.url, "--key", made["key"]]
        card = f"{planner}/.well-known/agent-card.json"
        running.enter_context(serving([*PYTHON_1.command("planner"), *options], card))
        first.json("agent", "add", planner, "--name=planner")
        first.json("agent", "add", planner, "--name=mirror", "--identity")
        first.json("agent", "add", agent_url(PYTHON_1), "--name=worker")
        eventually(lambda: len(second.json("agent", "list")) == 3)
        yield first, second, first.json("key", "create", "ada")["key"]


def ask(gateway, key, method, params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    response = request(gateway.url, "/agents/planner/", key, body)
    return json.load(response), response.headers["Attache-Receipt"]


def line_of(tree):
    """The receipts of a chain in which no call has two children."""
    return [tree["receipt"], *(one for child in tree["children"] for one in line_of(child))]


def test_baggage_links_the_calls_and_the_last_agent_learns_who_asked(gateways):
    first, second, key = gateways
    answer, receipt = ask(first, key, "SendMessage", saying("planner mirror whoami"))
    claims = json.loads(answer["result"]["task"]["artifacts"][0]["parts"][0]["text"])
    assert (claims["sub"], claims["act"]) == ("ada", {"sub": "planner"})
    assert claims["exp"] - claims["iat"] == 300

    tree = second.json("receipts", "tree", receipt)
    calls = line_of(tree)
    assert [(one["agent"], one.get("onBehalfOf"), one.get("depth")) for one in calls] == [
        ("planner", None, None),
        ("planner", "ada", 1),
        ("mirror", "ada", 2),
    ]
    assert tree["children"][0]["cycle"]
    assert verified_receipts(first)[calls[2]["id"]]["root"] == receipt


def test_limits_hold_across_gateways(gateways):
    first, second, key = gateways
    for limit, calls in [(("--max-hops=2",), 4), (("--max-hops=9", "--max-calls=2"), 3)]:
        second.json("policy", "set", *limit)
        _, receipt = ask(first, key, "SendMessage", saying("planner " * 6 + "worker echo"))
        chain = line_of(first.json("receipts", "tree", receipt))
        assert (len(chain), chain[-1]["error"]["name"]) == (calls, "DelegationLimitError")
        assert " -> ".join(["planner"] * calls) + ";" in chain[-1]["detail"]


def test_a_cancellation_reaches_tasks_whose_sends_are_still_waiting(gateways, agent_url):
    first, second, key = gateways
    soon = {"configuration": {"returnImmediately": True}}
    answer, _ = ask(first, key, "SendMessage", saying("planner worker slow") | soon)

    def states_at_worker():
        body = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
        listed = json.load(request(agent_url(PYTHON_1), "/rpc", body=body))["result"]
        return [task["status"]["state"] for task in listed.get("tasks", [])]

    eventually(lambda: "TASK_STATE_WORKING" in states_at_worker())
    if first is not second:
        first.process.kill()
    _, receipt = ask(second, key, "CancelTask", {"id": answer["result"]["task"]["id"]})
    eventually(lambda: len(second.json("receipts", "list", "--root", receipt)) == 3)
    beneath = second.json("receipts", "tree", receipt)["children"]
    assert [(one["receipt"]["agent"], one["receipt"]["state"]) for one in beneath] == [
        ("planner", "TASK_STATE_CANCELED"),
        ("worker", "TASK_STATE_CANCELED"),
    ]
    assert "TASK_STATE_WORKING" not in states_at_worker()


def test_an_agent_is_disabled_at_every_gateway(gateways):
    first, second, key = gateways
    soon = {"configuration": {"returnImmediately": True}}
    task = ask(first, key, "SendMessage", saying("worker slow") | soon)[0]["result"]["task"]["id"]
    first.json("agent", "disable", "planner")
    eventually(lambda: "disabled" in str(ask(second, key, "GetTask", {"id": task})[0]))
    assert [one["id"] for one in second.json("agent", "tasks", "planner")] == [task]
    assert second.json("agent", "cancel", "planner", task)["state"] == "TASK_STATE_CANCELED"
    assert first.json("agent", "tasks", "planner") == []
