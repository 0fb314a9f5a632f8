"""What a gateway's own view, or its own settings, may change for the others."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest

from calls import call, eventually, request, saying
from postgres import running_postgres

SECRET = ("--secret-key", "0123456789abcdef" * 2)


@pytest.fixture
def shared():
    """The flags of a gateway on a new database."""
    with running_postgres() as server:
        yield ("--database-url", server.url, *SECRET)


def show(gateway, name="demo"):
    return json.load(request(gateway.url, f"/api/v1/agents/{name}", gateway.token))


def results(gateway, kind):
    return [one["result"] for one in show(gateway).get("evidence", []) if one["kind"] == kind]


def has_caught_up(reader, writer):
    """Changes arrive in order, so a key that works shows that all before it have."""
    key = writer.json("key", "create", uuid4().hex)["key"]
    eventually(lambda: call(reader.url, key, "ListTasks", {}).status != 401)


@contextmanager
def serving(answer):
    """`answer()` gives the JSON for any GET. A POST, as of a proxy that is down, gets 501."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = answer()
            self.send_response(200 if body else 503)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def card_of(url):
    return json.load(request(url, "/.well-known/agent-card.json"))


def test_a_gateway_that_cannot_reach_an_agent_lowers_its_tier_only_for_itself(
    attache, demo_url, shared
):
    with (
        serving(lambda: None) as broken_proxy,
        attache.gateway(*shared, "--probe-interval", "1d") as good,
        attache.gateway(*shared, "--proxy", broken_proxy, "--probe-interval", "1d") as blind,
    ):
        good.json("agent", "add", demo_url, "--name", "demo")
        good.json("agent", "approve", "demo")
        good.json("policy", "set", "--min-tier", "trusted")
        eventually(lambda: set(results(blind, "probe")) == {"fail"})
        assert attache.run("agent", "refresh", "demo", "--data", blind.data).returncode != 0
        blind.json("agent", "update", "demo", "--timeout", "1m")
        has_caught_up(good, blind)
        assert (show(good)["tier"], show(good)["timeout"]) == ("trusted", "1m")
        assert (set(results(good, "probe")), results(good, "card")) == ({"pass"}, [])
        assert "result" in json.load(call(good.url, "", "SendMessage", saying("echo")))

        # Nor does another's pass hide this gateway's own failure.
        assert attache.run("agent", "refresh", "demo", "--data", blind.data).returncode != 0
        good.json("agent", "refresh", "demo")
        good.json("agent", "approve", "demo")
        has_caught_up(blind, good)
        assert (show(blind)["tier"], results(blind, "card")) == ("listed", ["fail"])


def test_a_slow_refresh_does_not_put_an_older_card_back(attache, demo_url, shared):
    card, asked, go = card_of(demo_url), threading.Event(), threading.Event()

    def answer():
        now = dict(card)
        if now["version"] == "2":
            asked.set()
            go.wait(60)
        return now

    with serving(answer) as url, attache.gateway(*shared) as slow, attache.gateway(*shared) as fast:
        slow.json("agent", "add", url, "--name", "demo")
        has_caught_up(fast, slow)
        card["version"] = "2"
        refresh = threading.Thread(target=slow.json, args=["agent", "refresh", "demo"])
        refresh.start()
        assert asked.wait(60)
        card["version"] = "3"
        latest = fast.json("agent", "refresh", "demo")["cardHash"]
        go.set()
        refresh.join()
        assert show(slow)["cardHash"] == latest


def test_old_settings_revert_nothing_unless_their_revision_is_raised(
    attache, demo_url, shared, tmp_path
):
    def settings(name, timeout, tier, *agents):
        tables = [f"[agents.{it}]\nurl = '{demo_url}'\ntimeout = '{timeout}'\n" for it in agents]
        (tmp_path / name).write_text(f"[policy]\nmin-tier = '{tier}'\n" + "".join(tables))
        return ("--config", str(tmp_path / name))

    def after_starting(*flags):
        with attache.gateway(*shared, *flags) as gateway:
            has_caught_up(first, gateway)
            assert state(gateway) == state(first)
            return state(gateway)

    def state(gateway):
        tier = json.load(request(gateway.url, "/api/v1/policy", gateway.token))["minTier"]
        return show(gateway)["timeout"], tier, show(gateway, "retired").get("name")

    old = settings("old.toml", "1m", "listed", "demo", "retired")
    new = settings("new.toml", "2m", "probed", "demo")
    with attache.gateway(*shared, *old) as first:
        assert after_starting(*new) == ("2m", "probed", "retired")
        first.json("agent", "remove", "retired")
        assert after_starting(*old) == ("2m", "probed", None)
        first.json("agent", "update", "demo", "--timeout", "3m")
        assert after_starting(*new) == ("3m", "probed", None)
        assert after_starting(*old, "--settings-revision", "1") == ("1m", "listed", "retired")
        assert after_starting(*new) == ("1m", "listed", "retired")
        assert after_starting(*new, "--settings-revision", "1") == ("2m", "probed", "retired")


def test_a_gateway_with_an_old_card_file_does_not_put_it_back(attache, demo_url, shared, tmp_path):
    file, card = tmp_path / "card.json", card_of(demo_url)
    flags = (*shared, "--agent", f"demo={file}", "--allow-net", "127.0.0.0/8")
    for written, in_force in [("old", "old"), ("new", "new"), ("old", "new")]:
        file.write_text(json.dumps(card | {"description": written}))
        with attache.gateway(*flags) as gateway:
            assert gateway.json("agent", "refresh", "demo")["description"] == in_force


def test_on_sqlite_the_file_always_applies_and_a_start_without_it_loses_no_approval(
    attache, demo_url, tmp_path
):
    card, file = card_of(demo_url), tmp_path / "attache.toml"

    def start(timeout=None):
        file.write_text(f"[agents.demo]\nurl = '{url}'\ntimeout = '{timeout}'\n")
        return attache.gateway(*(["--config", str(file)] if timeout else []), data=tmp_path)

    with serving(lambda: card) as url:
        with start("1m") as gateway:
            gateway.json("agent", "refresh", "demo")
            approved = gateway.json("agent", "approve", "demo")["cardHash"]
        card["description"] = "Something else."
        for timeout in ["2m", "1m"]:
            with start() as gateway:
                assert gateway.json("agent", "list") == []
            with start(timeout) as gateway:
                now = gateway.json("agent", "refresh", "demo")
                assert (now["cardHash"], now["tier"]) == (approved, "trusted")
                assert (now["timeout"], bool(now["pendingChange"])) == (timeout, True)
        with start() as gateway:
            gateway.json("agent", "remove", "demo")
        with start("1m") as gateway:
            now = gateway.json("agent", "refresh", "demo")
            assert (now["description"], now["tier"]) == ("Something else.", "probed")


def test_a_change_of_one_key_reads_no_other(attache):
    with running_postgres() as server:
        flags = ("--database-url", server.url, *SECRET)
        with attache.gateway(*flags) as first, attache.gateway(*flags) as second:
            kept, rotated = (first.json("key", "create", name)["key"] for name in ["kept", "ci"])
            has_caught_up(second, first)
            # This gives the row no new revision, so only a gateway that reads every key meets it.
            spoil = "UPDATE documents SET body = '[]' WHERE name = 'kept'"
            server.run("psql", server.url, "-c", spoil)
            key = first.json("key", "rotate", "ci")["key"]
            first.json("operator", "create", "ann", "--role", "read-only")
            has_caught_up(second, first)
            for gateway in (first, second):
                known = [call(gateway.url, it, "ListTasks", {}) for it in (kept, key, rotated)]
                assert [it.status != 401 for it in known] == [True, True, False]
