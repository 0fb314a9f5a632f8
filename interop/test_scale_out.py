"""Gateways that share PostgreSQL."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from calls import call, check_nothing_is_lost, eventually, load, request, saying
from postgres import running_pooler, running_postgres

SECRET = ("--secret-key", "0123456789abcdef" * 2)


@pytest.fixture
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture
def database_url(postgres, request):
    if getattr(request, "param", "direct") == "direct":
        yield postgres.url
    else:
        with running_pooler(postgres) as url:
            yield url


also_through_pgbouncer = pytest.mark.parametrize(
    "database_url", ["direct", "pgbouncer"], indirect=True
)


@pytest.fixture
def pair(attache, database_url):
    """Two gateways and a key. The agent and the key are made through the first."""
    flags = ("--database-url", database_url, "--allow-net", "127.0.0.0/8", *SECRET)
    with (
        attache.demo_server() as url,
        attache.gateway(*flags) as first,
        attache.gateway(*flags) as second,
    ):
        first.json("agent", "add", url, "--name", "demo")
        key = first.json("key", "create", "ci")["key"]
        eventually(lambda: "result" in json.load(call(second.url, key, "ListTasks", {})))
        yield first, second, key


@also_through_pgbouncer
def test_what_one_gateway_knows_the_other_knows(pair):
    first, second, key = pair
    for maker, reader in [(first, second), (second, first)] * 10:
        sent = call(maker.url, key, "SendMessage", saying("echo"))
        task = {"id": json.load(sent)["result"]["task"]["id"]}
        assert json.load(call(reader.url, key, "GetTask", task))["result"]["id"] == task["id"]
        assert json.load(call(reader.url, "", "GetTask", task))["error"]["code"] == -32001
    assert reader.json("receipts", "show", sent.headers["Attache-Receipt"])["caller"] == "ci"
    assert len({request(one.url, "/.well-known/jwks.json").read() for one in pair[:2]}) == 1
    second.json("key", "revoke", "ci")
    eventually(lambda: call(first.url, key, "GetTask", task).status == 401)


@also_through_pgbouncer
def test_nothing_answered_is_lost_when_a_gateway_and_the_database_crash(pair, postgres):
    first, second, key = pair
    with load([first.url, second.url], key) as answered:

        def both_serve_again():
            seen = len(answered)
            eventually(lambda: len(answered) > seen + 100 and is_each_in(answered[seen:]))

        def is_each_in(calls):
            return {one.url for one in calls} == {first.url, second.url}

        both_serve_again()
        postgres.crash()
        eventually(lambda: request(second.url, "/readyz").status == 503)
        refused = json.load(call(second.url, key, "SendMessage", saying("echo")))
        assert "cannot use its store" in refused["error"]["message"]
        postgres.start()
        both_serve_again()

        stream = call(first.url, key, "SendStreamingMessage", saying("slow"))
        first.process.kill()
        seen = len(answered)
        eventually(lambda: len(answered) > seen + 100)
    check_nothing_is_lost(second, key, answered)
    cut = eventually(lambda: second.json("receipts", "list", "--error", "InterruptedError"))
    assert stream.headers["Attache-Receipt"] in [one["id"] for one in cut]


@also_through_pgbouncer
def test_a_webhook_is_served_by_the_other_gateway_when_the_first_dies(pair):
    first, second, key = pair
    heard = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        push = {"url": f"http://127.0.0.1:{server.server_port}/"}
        wanted = {"configuration": {"returnImmediately": True, "taskPushNotificationConfig": push}}
        sent = json.load(call(first.url, key, "SendMessage", saying("slow") | wanted))
        first.process.kill()
        call(second.url, key, "CancelTask", {"id": sent["result"]["task"]["id"]})
        eventually(lambda: any("TASK_STATE_CANCELED" in body for body in heard))
        server.shutdown()


@contextmanager
def agent_that_waits_for(go, heard=None):
    """Names no task, and answers each message with a message once `go` is set."""
    heard = [] if heard is None else heard

    class Agent(BaseHTTPRequestHandler):
        def reply(self, body):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            self.reply({"name": "slow", "description": "Slow", "supportedInterfaces": [interface]})

        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            outcome = {"error": {"code": -32001, "message": "no such task"}}
            if asked["method"] == "SendMessage":
                heard.append(asked)
                go.wait(60)
                answer = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "at last"}]}
                outcome = {"result": {"message": answer}}
            self.reply({"jsonrpc": "2.0", "id": asked["id"]} | outcome)

    with ThreadingHTTPServer(("127.0.0.1", 0), Agent) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield url
        finally:
            go.set()
            server.shutdown()


def test_a_task_that_one_gateway_named_works_at_the_other(pair):
    first, second, key = pair
    go = threading.Event()

    def start():
        at_once = saying("work") | {"configuration": {"returnImmediately": True}}
        task = json.load(call(first.url, key, "SendMessage", at_once))["result"]["task"]
        assert status(task)["state"] == "TASK_STATE_SUBMITTED"
        return task

    def status(task):
        return json.load(call(second.url, key, "GetTask", {"id": task["id"]}))["result"]["status"]

    with agent_that_waits_for(go) as url:
        first.json("agent", "update", "demo", "--url", url)
        task = start()
        events = call(second.url, key, "SubscribeToTask", {"id": task["id"]})
        go.set()
        assert "at last" in events.read().decode()
        assert status(task)["state"] == "TASK_STATE_COMPLETED"

        go.clear()
        task = start()
        first.process.kill()
        eventually(lambda: status(task)["state"] == "TASK_STATE_FAILED")
        assert "may have done the work" in status(task)["message"]["parts"][0]["text"]


@also_through_pgbouncer
def test_a_message_that_is_repeated_at_another_gateway_runs_once(pair):
    first, second, key = pair

    def send(gateway, message):
        return json.load(call(gateway.url, key, "SendMessage", message))

    with ThreadPoolExecutor(4) as pool:
        for message in [saying("echo") for _ in range(20)]:
            answers = pool.map(send, [first, second] * 2, [message] * 4)
            assert len({answer["result"]["task"]["id"] for answer in answers}) == 1
        assert json.load(call(first.url, key, "ListTasks", {}))["result"]["totalSize"] == 20

        go, heard = threading.Event(), []
        with agent_that_waits_for(go, heard) as url:
            second.json("agent", "update", "demo", "--url", url)
            eventually(lambda: url in json.dumps(first.json("agent", "show", "demo")))
            message = saying("work")
            sent = pool.submit(send, first, message)
            eventually(lambda: heard)
            repeated = pool.submit(send, second, message)
            go.set()
            assert sent.result()["result"]["message"]["parts"] == [{"text": "at last"}]
            assert (repeated.result(), len(heard)) == (sent.result(), 1)

            go.clear()
            message = saying("work")
            pool.submit(send, first, message)
            eventually(lambda: len(heard) == 2)
            first.process.kill()
            assert "was sent before, and may have run" in send(second, message)["error"]["message"]
            assert len(heard) == 2


def test_a_rate_limit_holds_across_gateways(pair):
    first, second, _ = pair
    # So low a rate that no call is added while the test runs.
    key = first.json("key", "create", "limited", "--rate", "2")["key"]
    eventually(lambda: request(second.url, "/agents/demo/", key, {}).status != 401)
    answers = [call(one.url, key, "ListTasks", {}) for one in (first, second, first, second)]
    assert [answer.status for answer in answers] == [200, 429, 429, 429]
    assert all(int(answer.headers["Retry-After"]) > 0 for answer in answers[1:])


def test_a_frozen_gateway_holds_up_no_call_of_the_other(pair, postgres):
    """The lock that the test holds stands for the worst moment at which to freeze."""
    first, second, key = pair
    with load([first.url, second.url], key) as answered:
        eventually(lambda: len(answered) > 50)
        first.process.send_signal(signal.SIGSTOP)
        try:
            with postgres.holding("SELECT pg_advisory_xact_lock(27431115939866725)"):
                push = {"taskPushNotificationConfig": {"url": second.url + "/nothing"}}
                for wanted in [{}] * 20 + [{"configuration": push}]:
                    sent = call(second.url, key, "SendMessage", saying("echo") | wanted)
                    assert "result" in json.load(sent)
                assert request(second.url, "/readyz").status == 200
            second.json("key", "create", "later")
        finally:
            first.process.send_signal(signal.SIGCONT)
    check_nothing_is_lost(second, key, answered)


def test_calls_are_refused_while_the_database_hangs(pair, postgres):
    first, _, key = pair
    with postgres.frozen():
        for method, params in [("SendMessage", saying("echo")), ("ListTasks", {})]:
            refused = json.load(call(first.url, key, method, params))
            assert "cannot use its store" in refused["error"]["message"]
        assert request(first.url, "/readyz").status == 503
    eventually(lambda: request(first.url, "/readyz").status == 200)
    assert "result" in json.load(call(first.url, key, "SendMessage", saying("echo")))


def test_a_record_that_cannot_be_read_does_not_hold_up_a_revocation(pair, postgres):
    first, second, key = pair
    first.json("key", "create", "newer")
    spoil = "UPDATE documents SET body = '[]' WHERE name = 'newer'"
    postgres.run("psql", postgres.url, "-c", spoil)
    first.json("key", "revoke", "ci")
    eventually(lambda: call(second.url, key, "ListTasks", {}).status == 401)
    assert json.load(request(second.url, "/readyz"))["unreadableRecords"] == 1


def test_an_sqlite_store_moves_to_postgres_and_its_dump_restores(attache, postgres, tmp_path):
    move = ("store", "move", "--to", postgres.url, "--data", tmp_path)
    with attache.demo_server() as url:
        with attache.gateway(*SECRET, data=tmp_path) as gateway:
            gateway.json("agent", "add", url, "--name", "demo")
            key = gateway.json("key", "create", "ci")["key"]
            with load([gateway.url], key) as answered:
                eventually(lambda: len(answered) > 200)
            assert "another attache is using" in attache.run(*move).stderr
        attache.json(*move)
        assert "already holds a store" in attache.run(*move).stderr

        with attache.gateway("--database-url", postgres.url, *SECRET) as gateway:
            with load([gateway.url], key) as more:
                eventually(lambda: len(more) > 20)
            check_nothing_is_lost(gateway, key, answered + more)
            postgres.run("pg_dump", "-Fc", "-f", "attache.dump", postgres.url)

        copy = postgres.url.removesuffix("postgres") + "copy"
        postgres.run("psql", postgres.url, "-c", "CREATE DATABASE copy")
        postgres.run("pg_restore", "-d", copy, "attache.dump")
        with attache.gateway("--database-url", copy, *SECRET) as gateway:
            check_nothing_is_lost(gateway, key, answered + more)
