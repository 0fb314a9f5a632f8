"""Replicas of official agents, sinks, partial exports and a new certificate, also on PostgreSQL."""

import json
import os
import signal
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from standardwebhooks import Webhook

from calls import call, eventually, request, saying, verified_receipts
from harness import (
    ENVIRONMENT,
    JAVASCRIPT,
    PYTHON_1,
    Gateway,
    check_client,
    free_ports,
    official_agent,
    serving,
)
from network import listening

SINK_SECRET = "whsec_" + "a" * 32


def send(gateway, text, **ids):
    """The task or the error, and the replica in the receipt."""
    params = saying(text)
    params["message"] |= ids
    response = call(gateway.url, "", "SendMessage", params)
    answer = json.load(response)
    path = f"/api/v1/receipts/{response.headers['Attache-Receipt']}"
    replica = json.load(request(gateway.url, path, gateway.token)).get("replica")
    return answer.get("error") or answer["result"]["task"], replica


def test_every_follow_up_reaches_the_sdk_agent_that_has_the_task(attache, agent_url, store):
    flags = (*store, "--allow-net", "127.0.0.0/8")
    with ExitStack() as running:
        first = running.enter_context(attache.gateway(*flags))
        second = running.enter_context(attache.gateway(*flags)) if store else first
        with official_agent(PYTHON_1) as other:
            replicas = (agent_url(PYTHON_1), "--replica", other)
            contract = first.json("agent", "add", *replicas, "--name=demo", "--forward-auth")
            assert contract["warnings"] == []
            eventually(lambda: second.json("agent", "list"))
            asking = [send(first, "ask") for _ in range(12)]
            assert [replica for _, replica in asking].count(other) == 6
            for task, replica in reversed(asking):
                done, at = send(second, "Ada", taskId=task["id"])
                assert (done["status"]["state"], at) == ("TASK_STATE_COMPLETED", replica)
            for sdk, binding in [(PYTHON_1, "GRPC"), (JAVASCRIPT, "JSONRPC")]:
                check_client(sdk, f"{second.url}/agents/demo/", binding, skip="stream-crash")
            (lost,) = (task for task, at in [send(first, "ask") for _ in "ab"] if at == other)
        error = json.load(call(second.url, "", "GetTask", {"id": lost["id"]}))["error"]
        assert "could not be reached" in error["message"]
        assert {send(second, "echo")[1] for _ in range(4)} == {agent_url(PYTHON_1)}


def test_a_replica_that_hangs_is_unavailable_and_holds_up_no_list(attache, demo_url):
    (port,) = free_ports(1)
    url, command = f"http://127.0.0.1:{port}", [attache.binary, "demo-server"]
    with (
        serving(
            [*command, f"--listen=127.0.0.1:{port}"], f"{url}/.well-known/agent-card.json"
        ) as it,
        attache.gateway() as gateway,
    ):
        gateway.json("agent", "add", demo_url, "--name=demo", "--replica", url)
        (lost,) = (task for task, at in [send(gateway, "ask") for _ in "ab"] if at == url)
        it.send_signal(signal.SIGSTOP)
        eventually(lambda: not gateway.json("agent", "show", "demo")["replicas"][1]["up"])
        error = json.load(call(gateway.url, "", "GetTask", {"id": lost["id"]}))["error"]
        assert "does not answer" in error["message"]
        assert len(json.load(call(gateway.url, "", "ListTasks", {}))["result"]["tasks"]) == 2


def test_each_address_of_a_name_is_a_replica(attache, tmp_path):
    (port, own), hosts = free_ports(2), tmp_path / "hosts"
    pods, url = [f"127.0.0.{last}" for last in (2, 3, 4)], f"http://127.0.0.1:{own}"

    def resolve_to(*addresses):
        hosts.write_text("".join(f"{address} pods.localhost\n" for address in addresses))

    def weights():
        listed = gateway.json("agent", "show", "demo")["replicas"]
        return {one["url"].split("//")[1].split(":")[0]: one["weight"] for one in listed}

    resolve_to(*pods[:2])
    # Only the gateway sees this file as /etc/hosts.
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    script = f'mount --bind {hosts} /etc/hosts && exec "$@"'
    serve = ["serve", f"--listen=127.0.0.1:{own}", f"--data={tmp_path}/data", "--probe-interval=1s"]
    with ExitStack() as running:
        for pod in pods:
            command = [attache.binary, "demo-server", "--listen", f"{pod}:{port}"]
            card = f"http://{pod}:{port}/.well-known/agent-card.json"
            running.enter_context(serving(command, card))
        command = [*unshare, "sh", "-c", script, "sh", attache.binary, *serve]
        process = running.enter_context(serving(command, f"{url}/readyz"))
        gateway = Gateway(attache, url, f"{tmp_path}/data", process)
        agent = f"http://pods.localhost:{port}"
        gateway.json("agent", "add", agent, "--name=demo", "--replicas-from-dns")
        asking = [send(gateway, "ask") for _ in range(2)]
        assert {at for _, at in asking} == {f"http://{pod}:{port}" for pod in pods[:2]}

        resolve_to(*pods[1:])
        eventually(lambda: weights() == dict(zip(pods, [0, 1, 1], strict=True)))
        new = {send(gateway, "echo")[1] for _ in range(4)}
        assert new == {f"http://{pod}:{port}" for pod in pods[1:]}
        for task, replica in asking:
            done, at = send(gateway, "Ada", taskId=task["id"])
            assert (done["status"]["state"], at) == ("TASK_STATE_COMPLETED", replica)


@contextmanager
def sink():
    """It takes only what the Standard Webhooks library verifies, and nothing while down."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            batch, is_up = Webhook(SINK_SECRET).verify(body, dict(self.headers)), server.is_up
            (server.events if is_up else server.refused).extend(batch["events"])
            self.send_response(204 if is_up else 503)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.is_up, server.events, server.refused = False, [], []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_a_sink_that_was_down_gets_everything_in_order(attache, demo_url, store, tmp_path):
    (gone,) = free_ports(1)
    with sink() as receiver, ExitStack() as running:
        (tmp_path / "attache.toml").write_text(f"""
            agents.demo = {{url = "{demo_url}", replica = ["http://127.0.0.1:{gone}"]}}
            rules = [{{name = "ask", pattern = "refund", action = "approve"}}]
            [[sinks]]
            url = "http://127.0.0.1:{receiver.server_port}"
            secret = "{SINK_SECRET}"
        """)
        flags = (*store, "--config", str(tmp_path / "attache.toml"))
        with attache.gateway(*flags, data=tmp_path / "data") as gateway:
            for _ in range(5):
                send(gateway, "echo")
            gateway.json("approvals", "approve", send(gateway, "refund")[0]["id"])
            eventually(lambda: any(one["type"] == "receipt" for one in receiver.refused))
            gateway.process.terminate()
            gateway.process.wait()

        gateway = running.enter_context(attache.gateway(*flags, data=tmp_path / "data"))
        other = running.enter_context(attache.gateway(*flags)) if store else gateway

        def lag():
            page = request(gateway.url, "/metrics", gateway.token).read().decode()
            return int(page.split("\nattache_sink_lag_events{")[1].split()[1])

        assert lag() > 5
        receiver.is_up = True
        for _ in range(20):
            send(other, "echo")
        command = [attache.binary, "demo-server", f"--listen=127.0.0.1:{gone}", "--no-streaming"]
        with listening(command, gone):
            gateway.json("agent", "refresh", "demo")
        receipts = verified_receipts(gateway)
        eventually(lambda: lag() == 0)

    def of(kind):
        return [one["data"] for one in receiver.events if one["type"] == kind]

    assert of("receipt") == list(receipts.values())
    assert [one["action"] for one in of("change")] == ["rules.set", "agent.add", "approval.approve"]
    assert [one["state"] for one in of("approval")] == ["waiting", "approved"]
    assert {one["up"] for one in of("health") if "replica" in one} == {False, True}
    assert of("drift")[0]["state"] == "differs"


def test_a_followed_export_goes_on_across_a_restart_and_verifies(attache, demo_url, tmp_path):
    (port,), export = free_ports(1), tmp_path / "export"
    url, data = f"http://127.0.0.1:{port}", f"--data={tmp_path}/data"
    serve = [
        attache.binary,
        "serve",
        f"--listen=127.0.0.1:{port}",
        f"--agent=demo={demo_url}",
        data,
    ]
    follow = [attache.binary, "receipts", "export", "--after=2", "--follow", data]
    with export.open("w") as out, ExitStack() as running:
        for last in (4, 8):
            with serving(serve, f"{url}/readyz"):
                for _ in range(4):
                    call(url, "", "SendMessage", saying("echo")).read()
                if last == 4:
                    follower = subprocess.Popen(follow, stdout=out, env=ENVIRONMENT)
                    running.enter_context(follower)
                    running.callback(follower.kill)
                eventually(lambda last=last: f'"role":"end","seq":{last},' in export.read_text())
                (tmp_path / "keys").write_bytes(request(url, "/.well-known/jwks.json").read())
    found = attache.json("receipts", "verify", export, "--jwks", tmp_path / "keys")
    assert (found["after"], found["receipts"]) == (2, 6)


def test_sighup_takes_a_new_certificate_and_keeps_open_connections(attache, tmp_path):
    (port,), pem, log = free_ports(1), tmp_path / "own.pem", tmp_path / "log"

    def new_certificate():
        authority, trust = trustme.CA(), ssl.create_default_context()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        authority.configure_trust(trust)
        return HTTPSConnection("127.0.0.1", port, context=trust, timeout=60)

    def answers(connection):
        connection.request("GET", "/healthz")
        with connection.getresponse() as response:
            return response.read() is not None and response.status == 200

    def reload(logged):
        gateway.send_signal(signal.SIGHUP)
        eventually(lambda: logged in log.read_text())

    old = new_certificate()
    command = [attache.binary, "serve", f"--listen=127.0.0.1:{port}", f"--data={tmp_path}/data"]
    command += [f"--tls-cert={pem}", f"--tls-key={pem}"]
    with log.open("w") as out, subprocess.Popen(command, stderr=out, env=ENVIRONMENT) as gateway:
        try:
            eventually((tmp_path / "data/server.url").exists)
            pem.write_text("half written")
            reload("not reloaded")
            assert answers(old)
            new = new_certificate()
            reload("are reloaded")
            assert answers(new) and answers(old)
        finally:
            gateway.kill()
