"""Prompts, resources, completions and questions, between the official SDKs in both eras of MCP."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from uuid import uuid4

import pytest

from authorization import fetch
from calls import eventually
from harness import ENVIRONMENT, PYTHON_1, free_ports, serving
from postgres import running_postgres
from test_mcp import PYTHON, REVISIONS, TYPESCRIPT, script

CLIENTS = [
    pytest.param((sdk, mode, way), id=f"{name}-{mode}-{way}")
    for name, sdk in [("python", PYTHON), ("typescript", TYPESCRIPT)]
    for mode in REVISIONS
    for way in ["http", "stdio"]
]


@contextmanager
def server(sdk, role):
    (port,) = free_ports(1)
    with serving([*script(sdk, role), str(port)], f"http://127.0.0.1:{port}/ready"):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def desk():
    with server(PYTHON, "desk") as url:
        yield url


@pytest.fixture(scope="module")
def gateway(attache, agent_url, desk):
    with server(TYPESCRIPT, "everything") as every, attache.gateway() as running:
        running.json("agent", "add", agent_url(PYTHON_1), "--name=agent")
        for name, url in [
            ("all", f"{every}/mcp"),
            ("sse", f"{every}/sse"),
            ("desk", f"{desk}/mcp"),
        ]:
            running.json("mcp", "add", url, "--name", name, "--allow-sampling")
        running.json("mcp", "add", f"{desk}/mcp", "--name=strict", "--tool=q*")
        yield running


class Person:
    def __init__(self, name, process):
        self.name, self.process = name, process
        assert process.stdout.readline() == "{}\n"

    def __call__(self, method, **params):
        print(json.dumps([method, params]), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def tool(self, name, **arguments):
        result = self("tools/call", name=name, arguments=arguments)
        return result | {"text": " ".join(it.get("text", "") for it in result.get("content", []))}


@contextmanager
def person(gateway, sdk=TYPESCRIPT, mode="auto", way="http", rights=()):
    name = f"p{uuid4().hex}"
    key = gateway.json("key", "create", name, *rights)["key"]
    bridge = [gateway.attache.binary] if way == "stdio" else []
    command = [*script(sdk, "person"), mode, f"{gateway.url}/mcp", key, name, *bridge]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=ENVIRONMENT, **pipes) as process:
        try:
            yield Person(name, process)
        finally:
            process.kill()


@pytest.mark.parametrize("client", CLIENTS)
def test_prompts_resources_completions_and_questions_get_through(gateway, client):
    with person(gateway, *client) as one:
        prompts = {it["name"] for it in one("prompts/list")["prompts"]}
        resources = {it["uri"] for it in one("resources/list")["resources"]}
        templates = one("resources/templates/list")["resourceTemplates"]
        for name in ["all", "sse"]:
            assert f"{name}__args-prompt" in prompts
            prompt = one("prompts/get", name=f"{name}__args-prompt", arguments={"city": "Oslo"})
            assert "Oslo" in prompt["messages"][0]["content"]["text"]
            ref = {"type": "ref/prompt", "name": f"{name}__completable-prompt"}
            done = one(
                "completion/complete", ref=ref, argument={"name": "department", "value": "E"}
            )
            assert done["completion"]["values"] == ["Engineering"]

            document = f"attache:{name}:demo://resource/static/document/features.md"
            assert document in resources
            (content,) = one("resources/read", uri=document)["contents"]
            assert content["uri"] == document and content["text"].startswith("# Everything")
            template = f"attache:{name}:demo://resource/dynamic/text/{{resourceId}}"
            assert template in [it["uriTemplate"] for it in templates]
            (content,) = one("resources/read", uri=template.format(resourceId=7))["contents"]
            assert "Resource 7" in content["text"]
            link = one.tool(f"{name}__get-resource-links", count=1)["content"][1]
            assert one("resources/read", uri=link["uri"])["contents"][0]["uri"] == link["uri"]

            filled = one.tool(f"{name}__trigger-elicitation-request")
            assert one.name in filled["text"] and len(filled["asked"]) == 1
            sampled = one.tool(f"{name}__trigger-sampling-request", prompt="Sing")
            assert f"the model of {one.name}" in sampled["text"] and "Sing" in sampled["asked"][0]

        letter = one("prompts/get", name="desk__letter", arguments={"to": "Ada"})
        assert letter["messages"][0]["content"]["text"] == "Write to Ada"
        greeted = one.tool("desk__greet")
        assert (greeted["text"], greeted["asked"]) == (f"Hello, {one.name}", ["Who are you?"])
        assert f"the model of {one.name}" in one.tool("desk__quote")["text"]
        refused = one.tool("strict__quote")
        assert refused["asked"] == [] and (refused.get("isError") or refused["error"])
        assert "strict__greet" not in [it["name"] for it in one("tools/list")["tools"]]

        answered = one.tool("delegate", agent="agent", text="ask")
        assert answered["structuredContent"]["state"] == "TASK_STATE_COMPLETED"
        assert (answered["content"][0]["text"], len(answered["asked"])) == (one.name, 1)

    receipts = gateway.json("receipts", "list", "--caller", one.name, "--limit=200")
    operations = {it["operation"] for it in receipts if it["agent"] == "sse"}
    assert operations == {"tools/call", "prompts/get", "resources/read", "completion/complete"}


@pytest.mark.parametrize("tool", ["all__trigger-elicitation-request", "desk__greet"])
def test_a_question_reaches_only_the_caller_whose_call_caused_it(gateway, tool):
    with person(gateway) as first, person(gateway, mode="legacy") as second:

        def ask(one):
            return [one.tool(tool) for _ in range(10)]

        with ThreadPoolExecutor(2) as pool:
            for one, results in zip([first, second], pool.map(ask, [first, second]), strict=True):
                assert all(one.name in it["text"] and len(it["asked"]) == 1 for it in results)


def test_a_key_limits_prompts_and_resources_as_it_does_tools(gateway):
    with person(gateway, rights=["--agent=desk", "--tool=desk__letter"]) as one:
        assert [it["name"] for it in one("prompts/list")["prompts"]] == ["desk__letter"]
        assert one("resources/list")["resources"] == []
        for uri in ["attache:desk:notes://today", "notes://today", "attache:all:demo://resource/x"]:
            assert "error" in one("resources/read", uri=uri)
        assert "error" in one("prompts/get", name="all__simple-prompt")


def test_rules_apply_to_resources_and_prompts(attache, desk, tmp_path):
    (tmp_path / "rules.toml").write_text(
        "rules = [{name = 'mail', on = 'response', detect = ['email'], action = 'redact'},"
        " {name = 'rival', pattern = 'Mallory', action = 'deny'}]"
    )
    with attache.gateway() as gateway:
        gateway.json("mcp", "add", f"{desk}/mcp", "--name=desk")
        gateway.json("rules", "set", tmp_path / "rules.toml")
        with person(gateway) as one:
            (note,) = one("resources/read", uri="attache:desk:notes://today")["contents"]
            assert note["text"].startswith("Mail ") and "ada@" not in note["text"]
            refused = one("prompts/get", name="desk__letter", arguments={"to": "Mallory"})
            assert "rule rival" in refused["error"]


@pytest.mark.parametrize("way", ["http", "stdio"])
@pytest.mark.parametrize("mode", REVISIONS)
def test_meta_cancellation_and_changed_lists_are_passed_on(attache, desk, mode, way):
    def cancelled():
        return len(json.loads(fetch(f"{desk}/ready")[1]))

    with attache.gateway() as gateway:
        gateway.json("mcp", "add", f"{desk}/mcp", "--name=desk")
        with person(gateway, TYPESCRIPT, mode, way) as one:
            shown = one("tools/call", name="desk__meta", _meta={"example.com/tenant": "blue"})
            assert shown["structuredContent"]["example.com/tenant"] == "blue"

            before = cancelled()
            assert "error" in one("abandon", name="desk__wait")
            eventually(lambda: cancelled() == before + 1)

            gateway.json("mcp", "add", f"{desk}/mcp", "--name=second")
            assert "second__greet" in [it["name"] for it in one("changed")["tools"]]


def test_a_question_is_answered_at_another_gateway(attache, desk):
    def greet(gateway, **more):
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
            "io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}},
        }
        params = {"name": "desk__greet", "_meta": meta} | more
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        headers = {"mcp_protocol_version": "2026-07-28", "mcp_method": "tools/call"}
        headers |= {"mcp_name": "desk__greet", "content_type": "application/json"}
        accept = "application/json, text/event-stream"
        text = fetch(f"{gateway.url}/mcp", body.encode(), accept=accept, **headers)[1].decode()
        return json.loads(text.rpartition("data: ")[2])["result"]

    with running_postgres() as database:
        flags = ("--database-url", database.url, "--secret-key", "0123456789abcdef" * 2)
        with attache.gateway(*flags) as first, attache.gateway(*flags) as second:
            first.json("mcp", "add", f"{desk}/mcp", "--name=desk")
            eventually(lambda: second.json("agent", "list"))
            asked = greet(first)
            answer = {"action": "accept", "content": {"name": "Ada"}}
            answers = dict.fromkeys(asked["inputRequests"], answer)
            done = greet(second, inputResponses=answers, requestState=asked["requestState"])
            assert done["content"][0]["text"] == "Hello, Ada"
