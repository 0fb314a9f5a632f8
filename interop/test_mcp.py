"""The official MCP clients, through the gateway, to agents and servers on the official SDKs."""

import json
import subprocess
from contextlib import contextmanager
from uuid import uuid4

import pytest

from harness import ENV, ENVIRONMENT, HERE, PYTHON_03, PYTHON_1, free_ports, serving

PYTHON = [PYTHON_1.interpreter, f"{HERE}/peers/mcp_{{}}.py"]
TYPESCRIPT = ["node", f"{ENV}/js/mcp_{{}}.mjs"]
REVISIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
SERVERS = {"py": "2026-07-28", "ts": "2025-11-25", "child": "2026-07-28"}


def script(sdk, role):
    return [str(sdk[0]), sdk[1].format(role)]


@contextmanager
def official_server(sdk):
    (port,) = free_ports(1)
    with serving([*script(sdk, "server"), str(port)], f"http://127.0.0.1:{port}/ready"):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module")
def gateway(attache, agent_url, tmp_path_factory):
    settings = tmp_path_factory.mktemp("mcp") / "attache.toml"
    command = json.dumps([*script(PYTHON, "server"), "stdio"])
    settings.write_text(f"[mcp.child]\ncommand = {command}\nenv = {{ GIVEN = 'yes' }}\n")
    with (
        official_server(PYTHON) as python,
        official_server(TYPESCRIPT) as typescript,
        attache.gateway("--config", settings, "--anonymous", "deny") as running,
    ):
        running.json("agent", "add", agent_url(PYTHON_03, "--bindings", "GRPC"), "--name", "old")
        running.json("mcp", "add", python, "--name", "py")
        running.json("mcp", "add", typescript, "--name", "ts")
        running.json("agent", "refresh", "child")
        yield running


class Caller:
    """An official client with a key of its own."""

    def __init__(self, gateway, name, process):
        self.gateway, self.name, self.process = gateway, name, process
        self.tools = json.loads(process.stdout.readline())

    def call(self, tool, **arguments):
        print(json.dumps([tool, arguments]), file=self.process.stdin, flush=True)
        result = json.loads(self.process.stdout.readline())
        receipt = self.gateway.json("receipts", "show", result["_meta"]["attache/receipt"])
        assert (receipt["caller"], receipt["inbound"]["binding"]) == (self.name, "MCP")
        return result | {"receipt": receipt, "text": result["content"][0]["text"]}


@contextmanager
def caller(gateway, sdk=TYPESCRIPT, mode="auto", way="http"):
    name = f"c{uuid4().hex}"
    key = gateway.json("key", "create", name)["key"]
    bridge = [gateway.attache.binary] if way == "stdio" else []
    command = [*script(sdk, "client"), mode, f"{gateway.url}/mcp", key, *bridge]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=ENVIRONMENT, **pipes) as process:
        yield Caller(gateway, name, process)
    assert process.returncode == 0


@pytest.mark.parametrize("way", ["http", "stdio"])
@pytest.mark.parametrize("mode", REVISIONS)
@pytest.mark.parametrize("sdk", [PYTHON, TYPESCRIPT], ids=["python", "typescript"])
def test_a_client_searches_delegates_answers_and_calls_tools(gateway, sdk, mode, way):
    with caller(gateway, sdk, mode, way) as first, caller(gateway, sdk, mode, way) as second:
        found = first.call("search_agents", query="scripted agents", binding="GRPC")
        (agent,) = (match["name"] for match in found["structuredContent"]["agents"])
        assert first.call("describe_agent", agent=agent)["structuredContent"]["tier"] == "probed"

        asked = first.call("delegate", agent=agent, text="ask")
        assert asked["structuredContent"]["state"] == "TASK_STATE_INPUT_REQUIRED"
        task = {"agent": agent, "taskId": asked["structuredContent"]["taskId"]}
        assert second.call("list_tasks")["structuredContent"]["tasks"] == []
        for tool, more in [("get_task", {}), ("cancel_task", {}), ("delegate", {"text": "mine"})]:
            refused = second.call(tool, **task, **more)
            assert refused["isError"] and refused["text"].startswith("TaskNotFoundError")

        image = {"base64": "iVBORw==", "mediaType": "image/png"}
        done = first.call("delegate", **task, text="blue", files=[image])
        assert done["text"] == "blue"
        assert done["content"][1] == {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
        assert done["receipt"]["state"] == "TASK_STATE_COMPLETED"
        assert done["receipt"]["inbound"]["version"] == REVISIONS[mode]
        assert done["receipt"]["upstream"] == {"binding": "GRPC", "version": "0.3"}
        (listed,) = first.call("list_tasks")["structuredContent"]["tasks"]
        assert listed["taskId"] == task["taskId"]

        slow = first.call("delegate", agent=agent, text="slow", waitSeconds=1)
        assert "is working" in slow["progress"][-1]
        ended = first.call("cancel_task", agent=agent, taskId=slow["structuredContent"]["taskId"])
        assert ended["structuredContent"]["state"] == "TASK_STATE_CANCELED"
        wrong = first.call("delegate", agent=agent, text="hi", waitSeconds="long")
        assert wrong["isError"] and "'waitSeconds'" in wrong["text"]

        for server, revision in SERVERS.items():
            assert f"{server}__add" in first.tools
            summed = first.call(f"{server}__add", a=2, b=3)
            assert (summed["structuredContent"], summed["progress"]) == (
                {"result": 5},
                ["carrying"],
            )
            assert summed["receipt"]["upstream"] == {"binding": "MCP", "version": revision}
            wrong = first.call(f"{server}__add", a=2, b="many")
            assert wrong["isError"] and "b" in wrong["text"].replace('"', " ").split()
        assert [one.call("ts__count")["text"] for one in (first, first, second)] == ["1", "2", "1"]


def test_each_caller_gets_its_own_process_and_a_new_one_after_a_crash(gateway):
    def surroundings(one):
        return one.call("child__surroundings")["structuredContent"]

    with caller(gateway) as first, caller(gateway) as second:
        mine, theirs = surroundings(first), surroundings(second)
        assert mine["process"] == surroundings(first)["process"] != theirs["process"]
        assert "GIVEN" in mine["variables"]
        # The gateway has it from pytest.
        assert "PYTEST_VERSION" in ENVIRONMENT and "PYTEST_VERSION" not in mine["variables"]

        assert first.call("child__die")["text"].startswith("UnavailableError")
        assert surroundings(first)["process"] != mine["process"]
        assert surroundings(second)["process"] == theirs["process"]


@pytest.mark.parametrize("mode", REVISIONS)
@pytest.mark.parametrize("sdk", [PYTHON, TYPESCRIPT], ids=["python", "typescript"])
def test_the_gateways_error_is_not_held_to_a_tools_output_schema(gateway, sdk, mode):
    with caller(gateway, sdk, mode) as one:
        assert one.call("child__die")["text"].startswith("UnavailableError")
