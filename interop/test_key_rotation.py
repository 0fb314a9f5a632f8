"""Keys that expire, change and are rotated: callers' and operators', and the gateway's own."""

import json
from contextlib import ExitStack
from pathlib import Path

from calls import call, eventually, request, saying, verified_receipts


def status(gateway, key):
    return call(gateway.url, key, "ListTasks", {}).status


def test_a_key_is_changed_rotated_with_grace_and_expires(attache, demo_url, store):
    with ExitStack() as running:
        first = running.enter_context(attache.gateway(*store))
        second = running.enter_context(attache.gateway(*store)) if store else first
        first.json("agent", "add", demo_url, "--name", "demo")
        old = first.json("key", "create", "ci", "--expires", "90d", "--agent", "other")["key"]
        (listed,) = first.json("key", "list")
        assert listed["expires"] > listed["created"] and listed["lastUsed"] is None
        first.json("key", "update", "ci", "--unset", "agent")
        eventually(lambda: "result" in json.load(call(second.url, old, "ListTasks", {})))
        task = json.load(call(second.url, old, "SendMessage", saying("echo")))["result"]["task"]
        eventually(lambda: first.json("key", "list")[0]["lastUsed"])

        new = first.json("key", "rotate", "ci", "--grace", "1h")["key"]
        eventually(lambda: status(second, new) == 200)
        for key in (old, new):
            assert "result" in json.load(call(second.url, key, "GetTask", {"id": task["id"]}))
        newest = first.json("key", "rotate", "ci", "--grace", "1s")["key"]
        eventually(lambda: [status(second, it) for it in (old, new, newest)] == [401, 401, 200])

        stream = call(second.url, newest, "SendStreamingMessage", saying("slow"))
        assert stream.readline()
        first.json("key", "update", "ci", "--expires", "1s")
        assert b'"error"' in stream.read()
        assert b"has expired" in call(second.url, newest, "ListTasks", {}).read()


def test_an_operators_token_expires_with_its_sessions(attache):
    with attache.gateway() as gateway:
        token = gateway.json("operator", "create", "op", "--role=admin", "--expires=5s")["key"]
        session = json.load(request(gateway.url, "/api/v1/sessions", token, {}))["token"]
        for secret in (token, session):
            eventually(lambda it=secret: request(gateway.url, "/api/v1/keys", it).status == 401)


def test_the_gateways_own_keys_are_rotated_and_all_still_opens(attache, demo_url, store, tmp_path):
    def send(gateway):
        answer = call(gateway.url, "", "SendMessage", saying("echo"))
        assert "result" in json.load(answer)
        return answer.headers["Attache-Receipt"]

    def signers(gateway):
        card = request(gateway.url, "/agents/demo/.well-known/agent-card.json")
        return json.load(card)["signatures"][0]["protected"]

    with attache.gateway(*store, data=tmp_path) as gateway:
        gateway.json("agent", "add", demo_url, "--name", "demo", "--bearer", "for-the-agent")
        receipts, before = [send(gateway)], signers(gateway)
        assert receipts[0] in verified_receipts(gateway)
        assert len(gateway.json("store", "rotate-signing-key")["keys"]) == 2
        assert signers(gateway) != before
        receipts.append(send(gateway))
        gateway.process.terminate()
        gateway.process.wait()

    file, new = Path(tmp_path, "secret.key"), "fedcba9876543210" * 2
    old = store[-1] if store else file.read_text().strip()
    given = (*store, "--new-secret-key", new) if store else ()
    attache.json("store", "rotate-secret-key", "--data", tmp_path, *given)
    refused = attache.run("serve", "--data", tmp_path, *store[:2], "--secret-key", old)
    assert refused.returncode != 0 and "secret" in refused.stderr
    with attache.gateway(*store[:3], *([new] if store else []), data=tmp_path) as gateway:
        receipts.append(send(gateway))
        assert set(receipts) <= set(verified_receipts(gateway))
