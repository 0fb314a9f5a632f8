"""Capture: what was said on both sides, for a limited time."""

import json
import shlex
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from calls import call, eventually, request, saying
from harness import BINDINGS, PYTHON_03, PYTHON_1
from postgres import running_postgres
from test_mcp import TYPESCRIPT, caller, official_server
from test_rules import set_rules


def content(gateway, receipt=None):
    receipt = receipt or gateway.json("receipts", "list")[0]["id"]
    return gateway.json("receipts", "show", receipt, "--content")["content"]


def status(gateway, receipt, token=None):
    path = f"/api/v1/receipts/{receipt}/content"
    return request(gateway.url, path, token or gateway.token).status


def send(gateway, text, key=""):
    answer = call(gateway.url, key, "SendMessage", saying(text))
    answer.read()
    return answer.headers["attache-receipt"]


@pytest.fixture
def gateway(attache, agent_url):
    with attache.gateway("--allow-net=127.0.0.0/8") as running:
        running.json("agent", "add", agent_url(PYTHON_03), "--name=demo", "--capture=1h")
        yield running


@pytest.mark.parametrize("upstream", BINDINGS)
def test_both_sides_show_in_every_dialect_and_the_command_repeats_the_call(
    attache, agent_url, upstream
):
    with attache.gateway() as gateway:
        agent = [agent_url(PYTHON_03), "--name=demo", "--transport", upstream, "--capture=1h"]
        gateway.json("agent", "add", *agent)
        for binding in BINDINGS:
            # A card at the gateway's own address lists gRPC only at 1.0.
            second = "1.0" if binding == "GRPC" else "0.3"
            for version, more in [("1.0", []), (second, ["--stream"])]:
                dialect = ["--transport", binding, "--a2a-version", version, *more]
                url = f"{gateway.url}/agents/demo/"
                assert attache.run("send", "-a", url, "it's $HOME", *dialect).returncode == 0
                said = content(gateway)
                assert said["inbound"]["dialect"] == f"{binding} {version}"
                assert said["upstream"]["dialect"] == f"{upstream} 0.3"
                for side in [said["inbound"], said["upstream"]]:
                    assert "it's $HOME" in side["request"] and json.loads(side["request"])
                    assert "it's $HOME" in "".join(side["responses"])
                again = attache.run(*shlex.split(said["command"])[1:])
                assert "it's $HOME" in again.stdout
                assert content(gateway)["inbound"]["dialect"] == f"{binding} {version}"


def test_a_request_that_cannot_be_read_is_kept_as_it_came(gateway):
    call(gateway.url, "", "SendMessage", {"message": {"parts": 7}}).read()
    said = content(gateway)
    assert '{"parts": 7}' in said["inbound"]["request"] and said["upstream"] is None
    assert "-32602" in said["inbound"]["responses"][0]


def test_nothing_is_kept_that_a_rule_took_out_or_that_is_a_credential(gateway, tmp_path):
    gateway.json("agent", "update", "demo", "--bearer=agents-own-secret")
    set_rules(
        gateway,
        tmp_path,
        "{name = 'in', detect = ['email'], action = 'redact'},"
        "{name = 'no', pattern = 'forbidden', action = 'deny'},"
        "{name = 'out', on = 'response', pattern = 'plum', action = 'redact'}",
    )
    key = gateway.json("key", "create", "ci")["key"]
    params = saying(f"pear ada@example.com {key} agents-own-secret")
    params["message"]["parts"] += [{"data": {"token": "field-secret"}}, {"text": "it's $5"}]
    push = {"url": "http://127.0.0.1:9/hook", "token": "webhook-secret"}
    params["configuration"] = {"taskPushNotificationConfig": push}
    receipt = call(gateway.url, key, "SendMessage", params).headers["attache-receipt"]
    text = json.dumps(content(gateway, receipt))
    assert "pear" in text
    for secret in ["ada@example.com", key, "agents-own-secret", "webhook-secret", "field-secret"]:
        assert secret not in text

    said = content(gateway, send(gateway, "plum"))
    assert said["upstream"]["responses"] == [] and said["upstream"]["responsesOmitted"]
    assert "artifacts" in said["inbound"]["responses"][0]
    malformed = {"message": {"parts": "ada@example.com"}}
    receipt = call(gateway.url, key, "SendMessage", malformed).headers["attache-receipt"]
    assert "ada@" not in json.dumps(content(gateway, receipt))
    assert "forbidden" not in json.dumps(content(gateway, send(gateway, "forbidden fruit")))


def test_it_is_encrypted_bounded_recorded_and_deleted(gateway):
    receipt = send(gateway, "quince " * 100_000)
    said = content(gateway, receipt)
    assert (
        said["truncated"]
        and 65500 < len(said["inbound"]["request"]) <= 65536
        and not said["command"]
    )
    files = [it for it in Path(gateway.data).rglob("*") if it.is_file()]
    assert not any(b"quince" in it.read_bytes() for it in files)
    reader = gateway.json("operator", "create", "viewer", "--role=read-only")["key"]
    assert status(gateway, receipt, reader) == 403
    changes = gateway.json("changes")
    assert [it["detail"] for it in changes if it["action"] == "capture.read"] == [receipt]
    assert any(field["name"] == "capture" for it in changes for field in it.get("fields", []))

    gateway.json("agent", "update", "demo", "--capture=1s")
    eventually(lambda: status(gateway, receipt) == 404)
    assert status(gateway, send(gateway, "late")) == 404
    (database,) = (it for it in files if it.suffix == ".db")
    with closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as db:
        eventually(lambda: db.execute("SELECT count(*) FROM captures").fetchall() == [(0,)])


def test_a_team_reads_only_the_calls_of_its_own_agents(gateway, agent_url):
    gateway.json("team", "create", "red")
    token = gateway.json("operator", "create", "rita", "--team=red", "--role=admin")["key"]
    key = gateway.json("key", "create", "red-key", "--team=red")["key"]
    assert status(gateway, send(gateway, "hello", key), token) == 403
    gateway.json("agent", "add", agent_url(PYTHON_1), "--name=own", "--team=red", "--capture=1h")
    receipt = call(gateway.url, key, "SendMessage", saying("hi"), "own").headers["attache-receipt"]
    assert status(gateway, receipt, token) == 200


def test_calls_through_mcp_are_captured(gateway):
    with official_server(TYPESCRIPT) as url:
        gateway.json("mcp", "add", url, "--name=sums", "--capture=1h")
        with caller(gateway) as one:
            for result, word in [
                (one.call("sums__add", a=1200, b=34), "1234"),
                (one.call("delegate", agent="demo", text="medlar"), "medlar"),
            ]:
                said = content(gateway, result["receipt"]["id"])
                for side in [said["inbound"], said["upstream"]]:
                    assert side["request"] and word in "".join(side["responses"])


def test_another_gateway_reads_and_ends_a_capture(attache, agent_url):
    with running_postgres() as server:
        flags = ("--database-url", server.url, "--secret-key", "0123456789abcdef" * 2)
        with attache.gateway(*flags) as first, attache.gateway(*flags) as second:
            first.json("agent", "add", agent_url(PYTHON_1), "--name=demo", "--capture=1h")
            receipt = send(first, "sloe")
            eventually(lambda: status(second, receipt) == 200)
            assert "sloe" in content(second, receipt)["upstream"]["responses"][0]
            second.json("agent", "update", "demo", "--unset=capture")
            eventually(lambda: status(first, receipt) == 404)


def test_a_file_gives_a_time_and_no_capture_outlasts_a_week(attache, gateway, tmp_path):
    refused = attache.run("agent", "update", "demo", "--capture=8d", "--data", gateway.data)
    assert refused.returncode != 0 and "7 days" in refused.stderr
    (tmp_path / "attache.toml").write_text('[agents.a]\nurl = "localhost:9"\ncapture = "1h"\n')
    flags = ["--config", tmp_path / "attache.toml", "--data", tmp_path, "--listen=127.0.0.1:0"]
    refused = attache.run("serve", *flags)
    assert refused.returncode != 0 and "the time at which it ends" in refused.stderr
