"""Teams on one gateway, and on two that share PostgreSQL."""

import json
import re
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from calls import call, eventually, request, saying

HOLD = {"name": "hold", "pattern": "refund", "action": "approve"}
# Nothing that the team `red` may read has this word in it.
HIDDEN = "blue"
SECRET = "atk_" + "5" * 48


def api(gateway, token, method, path, body=None):
    response = request(gateway.url, f"/api/v1/{path}", token, body, method)
    return response.status, response.read().decode()


def send(gateway, key, agent, text="echo"):
    return call(gateway.url, key, "SendMessage", saying(text), agent)


def may_call(gateway, key, agent):
    return "result" in json.load(send(gateway, key, agent))


def make_team(gateway, name, url):
    gateway.json("team", "create", name)
    token = gateway.json("operator", "create", f"{name}-op", "--role=admin", "--team", name)["key"]

    def run(*arguments):
        return gateway.json(*arguments, "--admin-token", token)

    run("agent", "add", url, "--name", f"{name}-agent")
    key = run("key", "create", f"{name}-key")["key"]
    answer = send(gateway, key, f"{name}-agent")
    held = json.load(send(gateway, key, f"{name}-agent", "refund"))["result"]["task"]["id"]
    receipt = answer.headers["Attache-Receipt"]
    return SimpleNamespace(token=token, run=run, key=key, receipt=receipt, held=held)


@pytest.fixture
def company(attache, demo_url, store):
    """The teams are made at `first`, and mostly used at `gateway`."""
    flags = (*store, "--allow-net", "127.0.0.0/8")
    with ExitStack() as running:
        first = running.enter_context(attache.gateway(*flags))
        assert api(first, first.token, "PUT", "rules", {"rules": [HOLD]})[0] == 200
        first.json("agent", "add", demo_url, "--name", "open")
        red, blue = make_team(first, "red", demo_url), make_team(first, "blue", demo_url)
        gateway = running.enter_context(attache.gateway(*flags)) if store else first
        yield SimpleNamespace(gateway=gateway, first=first, red=red, blue=blue)


def test_no_admin_route_shows_or_changes_another_team(company):
    gateway, red, blue = company.gateway, company.red, company.blue
    paths = json.loads(api(gateway, gateway.token, "GET", "openapi.json")[1])["paths"]
    theirs = {"agents": "blue-agent", "keys": "blue-key", "operators": "blue-op", "teams": "blue"}
    theirs |= {"receipts": blue.receipt, "approvals": blue.held}
    for_teams = {"agents", "keys", "operators", "search", "receipts", "approvals", "changes"}
    for_teams |= {"traffic", "lint", "sessions", "sign-in"}
    before = api(gateway, gateway.token, "GET", "changes")
    routes = [(it.upper(), path.removeprefix("/api/v1/")) for path in paths for it in paths[path]]
    for method, path in routes:
        kind, body = path.split("/")[0], None if method in ("GET", "DELETE") else {}
        if "{" not in path:
            status, text = api(gateway, red.token, method, path, body)
            assert (status == 403) == (kind not in for_teams), (method, path, text)
            assert not any(it in text for it in (HIDDEN, blue.receipt, blue.held)), (method, path)
            continue
        answers = []
        for name in (theirs[kind], "absent"):
            status, text = api(gateway, red.token, method, re.sub("{.*?}", name, path), body)
            answers.append((status, text.replace(name, "NAME")))
        assert answers[0] == answers[1], (method, path)
        assert answers[0][0] in (403, 404), (method, path)
    assert len(routes) > 45
    assert api(gateway, gateway.token, "GET", "changes") == before
    assert request(gateway.url, "/metrics", red.token).status == 403
    for query in ("receipts?agent=blue-agent", "receipts?caller=blue-key", "search?query=blue"):
        assert json.loads(api(gateway, red.token, "GET", query)[1])["items"] == []


def test_an_agent_is_open_to_its_team_to_keys_without_one_and_by_sharing(company):
    gateway, red, blue = company.gateway, company.red, company.blue
    free = gateway.json("key", "create", "free")["key"]

    def callers():
        keys = {"red": red.key, "blue": blue.key, "free": free, "anonymous": ""}
        return [name for name, key in keys.items() if may_call(gateway, key, "blue-agent")]

    def offered():
        arguments = {"name": "search_agents", "arguments": {"query": "agent"}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": arguments}
        accept = "application/json, text/event-stream"
        found = request(gateway.url, "/mcp", red.key, body, Accept=accept)
        catalog = request(gateway.url, "/.well-known/ai-catalog.json", red.key)
        texts = [found.read().decode(), catalog.read().decode()]
        assert all("red-agent" in text for text in texts), texts
        return [HIDDEN in text for text in texts]

    assert (callers(), offered()) == (["blue", "free"], [False, False])
    assert may_call(gateway, red.key, "open")
    blue.run("agent", "share", "blue-agent", "--with", "red")
    eventually(lambda: callers() == ["red", "blue", "free"])
    assert offered() == [True, True]
    shown = red.run("agent", "show", "blue-agent")
    assert "127.0.0.1" not in json.dumps(shown).replace(company.first.url, "")
    assert api(gateway, red.token, "POST", "agents/blue-agent/disable", {})[0] == 403

    receipt = send(gateway, red.key, "blue-agent").headers["Attache-Receipt"]
    for team in (red, blue):
        assert api(gateway, team.token, "GET", f"receipts/{receipt}")[0] == 200
    blue.run("agent", "share", "blue-agent", "--with", "red", "--remove")
    eventually(lambda: callers() == ["blue", "free"])
    blue.run("agent", "share", "blue-agent", "--with", "*")
    eventually(lambda: callers() == ["red", "blue", "free", "anonymous"])


def test_a_team_decides_its_own_approvals_and_counts_its_own_calls(company):
    red = company.red
    assert [one["id"] for one in red.run("approvals", "list")] == [red.held]
    red.run("approvals", "approve", red.held)
    assert {one["agent"] for one in red.run("receipts", "list")} == {"red-agent"}
    subjects = {one["subject"] for one in red.run("changes")}
    assert {"red-agent", "red-key"} <= subjects and "open" not in subjects
    assert "red-agent" in api(company.first, red.token, "GET", "traffic")[1]


def test_a_name_does_not_pass_to_another_team(company):
    gateway, red, blue = company.first, company.red, company.blue
    blue.run("key", "revoke", "blue-key")
    blue.run("agent", "remove", "blue-agent")
    gateway.json("key", "create", "old")
    gateway.json("key", "revoke", "old")
    for token, body in [
        (red.token, {"name": "blue-key"}),
        (red.token, {"name": "old"}),
        (gateway.token, {"name": "blue-key", "team": "red"}),
        (gateway.token, {"name": "blue-key"}),
    ]:
        assert api(gateway, token, "POST", "keys", body)[0] == 409, body
    assert api(gateway, gateway.token, "PATCH", "keys/red-key", {"team": "blue"})[0] == 409
    assert api(gateway, gateway.token, "DELETE", "teams/blue")[0] == 409
    assert blue.run("key", "create", "blue-key")["key"]


def test_a_teams_operator_is_less_trusted_than_the_gateways(attache, demo_url, tmp_path):
    card = tmp_path / "card.json"
    card.write_bytes(request(demo_url, "/.well-known/agent-card.json").read())
    with attache.gateway(PRIVATE="the value of a variable") as gateway:
        gateway.json("team", "create", "red")
        token = gateway.json("operator", "create", "op", "--role=admin", "--team=red")["key"]
        gateway.json("agent", "add", demo_url, "--name=own", "--team=red")
        gateway.json("agent", "add", demo_url, "--name=open")
        for method, path, body, cause in [
            ("POST", "agents", {"url": demo_url, "name": "a"}, "--allow-net"),
            ("POST", "lint", {"url": demo_url}, "--allow-net"),
            ("POST", "agents", {"url": str(card), "name": "a"}, ""),
            ("POST", "agents", {"url": card.as_uri(), "name": "a"}, ""),
            ("POST", "agents", {"url": "", "command": ["true"], "kind": "mcp"}, ""),
            ("PATCH", "agents/own", {"host": "own.localhost"}, "--host"),
            ("PATCH", "agents/own", {"endpoint": f"{gateway.url}/"}, "private hosts"),
            ("PATCH", "agents/own", {"team": None}, "another team"),
            ("POST", "keys", {"name": "k", "rights": {"forAgent": "open"}}, "--for-agent"),
            ("POST", "operators", {"name": "o", "role": "admin", "team": "blue"}, "another team"),
        ]:
            status, text = api(gateway, token, method, path, body)
            assert 400 <= status < 500 and cause in text, (body, text)
        assert [one["name"] for one in gateway.json("agent", "list")] == ["open", "own"]
        assert api(gateway, token, "POST", "operators", {"name": "o", "role": "admin"})[0] == 201
        assert {one["team"] for one in gateway.json("operator", "list")} == {"red"}


def test_teams_come_from_a_file(attache, demo_url, tmp_path):
    file = tmp_path / "attache.toml"
    file.write_text(f"""
        teams = {{ red = {{}}, blue = {{}} }}
        agents.demo = {{ url = "{demo_url}", team = "blue", shared-with = ["red"] }}
        keys.ci = {{ team = "red", secret = "{SECRET}", expires = "2999-01-01T00:00:00Z" }}
    """)
    with attache.gateway() as gateway:
        assert len(gateway.json("apply", file)["changes"]) == 4
        assert gateway.json("apply", file)["changes"] == []
        assert (may_call(gateway, SECRET, "demo"), may_call(gateway, "", "demo")) == (True, False)
        file.write_text("[teams.red]")
        gateway.json("apply", file, "--prune")
        assert [one["name"] for one in gateway.json("team", "list")] == ["red"]
