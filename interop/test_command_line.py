"""The command line against each official agent, on each binding."""

import base64
import json

import pytest

from harness import BINDINGS, SDKS

pytestmark = [
    pytest.mark.parametrize("binding", BINDINGS),
    pytest.mark.parametrize("sdk", SDKS, ids=str),
]


@pytest.fixture
def agent(agent_url, sdk, binding):
    return ("-a", agent_url(sdk), "--transport", binding)


def texts(parts):
    return [part["text"] for part in parts]


def test_send_names_its_dialect(attache, agent, sdk, binding):
    result = attache.run("send", *agent, "echo hello")
    assert result.returncode == 0, result.stderr
    assert f"Binding: {binding}\nVersion: {sdk.version}\n" in result.stdout
    assert "State: TASK_STATE_COMPLETED\nArtifact: echo\nText:\necho hello\n" in result.stdout


def test_files_and_data_arrive(attache, agent, tmp_path):
    raw = bytes([0x00, 0xFB, 0xFF, 0xBF, 0x80])
    (tmp_path / "a.bin").write_bytes(raw)
    (tmp_path / "a.json").write_text('{"list": [1, "two"]}')
    parts = ("--file", tmp_path / "a.bin", "--data", tmp_path / "a.json")
    (artifact,) = attache.json("send", *agent, "echo", *parts)["task"]["artifacts"]
    assert artifact["metadata"]["rawHex"] == raw.hex()
    assert base64.b64decode(artifact["parts"][1]["raw"]) == raw
    assert artifact["parts"][2]["data"] == {"list": [1, "two"]}


def test_stream(attache, agent):
    result = attache.run("send", *agent, "stream 3", "--stream", "-o", "json")
    assert result.returncode == 0, result.stdout
    events = [json.loads(line) for line in result.stdout.splitlines()]
    chunks = [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
    assert [texts(chunk["parts"]) for chunk in chunks] == [["chunk 0"], ["chunk 1"], ["chunk 2"]]
    assert events[-1]["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"


def test_follow_up(attache, agent):
    asked = attache.json("send", *agent, "ask")["task"]
    assert asked["status"]["state"] == "TASK_STATE_INPUT_REQUIRED"
    ids = ("--task-id", asked["id"], "--context-id", asked["contextId"])
    done = attache.json("send", *agent, *ids, "blue")["task"]
    assert (done["id"], texts(done["artifacts"][0]["parts"])) == (asked["id"], ["blue"])


def test_subscribe_misses_no_chunk(attache, agent):
    task = attache.json("send", *agent, "stream 20", "--async")["task"]
    (artifact,) = attache.json("task", "subscribe", *agent, task["id"])["artifacts"]
    assert "".join(texts(artifact["parts"])) == "".join(f"chunk {n}" for n in range(20))


def test_cancel(attache, agent):
    task = attache.json("send", *agent, "slow", "--async")["task"]
    canceled = attache.json("task", "cancel", *agent, task["id"])
    assert canceled["status"]["state"] == "TASK_STATE_CANCELED"


def test_unknown_task(attache, agent):
    result = attache.run("task", "get", *agent, "no-such-task", "-o", "json")
    assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (
        1,
        "TaskNotFoundError",
    )


def test_extended_card(attache, agent):
    card = attache.json("card", "get", *agent, "--extended", "--bearer", "test-token")
    assert [skill["id"] for skill in card["skills"]] == ["scripted", "extended"]
    assert attache.run("card", "get", *agent, "--extended", "--bearer", "wrong").returncode == 4
