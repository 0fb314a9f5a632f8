"""The gateway's callers: grpcio, nginx in front, a token that expires, and one who floods it."""

import http.client
import json
import resource
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

from authorization import AUDIENCE, running_issuer
from calls import eventually
from harness import ENVIRONMENT, HERE, PYTHON_1, Gateway, free_ports, output_of, serving

NGINX = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass {behind};
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }}
    }}
}}
"""


@contextmanager
def nginx_before(gateway):
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(NGINX.format(port=port, behind=gateway.url))
        command = ["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        with serving(command, f"http://127.0.0.1:{port}/readyz"):
            yield f"http://127.0.0.1:{port}"


@pytest.fixture
def start(attache, demo_url):
    with ExitStack() as running:
        yield lambda *flags: running.enter_context(
            attache.gateway(f"--agent=demo={demo_url}", *flags)
        )


def rpc(method, params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def saying(text, method="SendMessage"):
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
    return rpc(method, {"message": message})


def connect(url, source="127.0.0.1"):
    host = url.removeprefix("http://")
    return http.client.HTTPConnection(host, timeout=60, source_address=(source, 0))


def post(connection, body, path="/agents/demo/", **headers):
    usual = {"a2a-version": "1.0", "content-type": "application/json"}
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST", path, body, usual | named)
    return connection.getresponse()


def status(url, source="127.0.0.1", **headers):
    with closing(connect(url, source)) as connection:
        return post(connection, saying("echo"), **headers).status


def last_error(stream):
    lines = [line for line in stream.read().decode().splitlines() if line.startswith("data:")]
    return json.loads(lines[-1].removeprefix("data:"))["error"]


def grpcio(gateway, what):
    address = gateway.url.removeprefix("http://")
    return [PYTHON_1.interpreter, HERE / "peers/grpc_calls.py", address, what]


def outcomes(gateway, what):
    return [json.loads(line) for line in output_of(grpcio(gateway, what)).splitlines()]


def test_grpcio_may_gzip_up_to_the_size_limit(start):
    gateway = start("--max-message-bytes", "1000000")
    assert outcomes(gateway, "compression") == [True, "RESOURCE_EXHAUSTED", "UNIMPLEMENTED"]


def test_a_send_past_its_grpc_deadline_still_gets_its_receipt(start):
    gateway = start()
    assert outcomes(gateway, "deadline") == ["DEADLINE_EXCEEDED", "TASK_STATE_COMPLETED"]

    def states():
        return [receipt["state"] for receipt in gateway.json("receipts", "list")]

    eventually(lambda: states() == ["TASK_STATE_COMPLETED"] * 2)


def test_grpc_health_follows_readiness_and_the_drain(start):
    gateway = start("--anonymous", "deny", "--drain", "10m")
    assert outcomes(gateway, "health") == ["SERVING"] * 3 + ["NOT_FOUND", "SERVICE_UNKNOWN"]
    command = grpcio(gateway, "watch")
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT) as watch:
        told = map(json.loads, watch.stdout)
        assert next(told) == "SERVING"
        # A full disk, which the receipt of a refused call meets.
        for room, expected in ((0, "NOT_SERVING"), (resource.RLIM_INFINITY, "SERVING")):
            limits = (room, resource.RLIM_INFINITY)
            resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, limits)
            status(gateway.url)
            assert next(told) == expected
        gateway.process.terminate()
        assert list(told) == ["NOT_SERVING", "UNAVAILABLE"]
    assert gateway.process.wait(60) == 0


def test_a_stream_through_nginx_says_that_the_gateway_stopped(start):
    gateway = start("--drain", "100ms")
    with nginx_before(gateway) as front, closing(connect(front)) as connection:
        stream = post(connection, saying("slow", "SendStreamingMessage"))
        gateway.process.terminate()
        error = last_error(stream)
    assert error["data"][0]["reason"] == "UNAVAILABLE" and "subscribe again" in error["message"]


def test_refused_keys_count_against_the_caller_behind_nginx(start):
    gateway = start("--trusted-proxy", "127.0.0.1/32")
    with nginx_before(gateway) as front:

        def wrong_key(source, claims):
            return status(front, source, attache_key="atk_wrong", x_forwarded_for=claims)

        # What the caller itself writes in the header changes nothing.
        assert 429 in (wrong_key("127.0.0.2", f"192.0.2.{n % 250}") for n in range(5000))
        assert {wrong_key("127.0.0.3", "127.0.0.2") for _ in range(30)} == {401}


def test_only_a_local_caller_is_anonymous_behind_a_trusted_proxy(start):
    gateway = start("--trusted-proxy", "127.0.0.1")
    key = gateway.json("key", "create", "ci")["key"]
    with nginx_before(gateway) as front:
        assert status(front) == 200
        # 127.0.0.1 stands for an outer proxy here, and 127.0.0.2 for a caller who makes it up.
        assert status(front, x_forwarded_for="192.0.2.1") == 401
        assert status(front, path="/mcp", x_forwarded_for="192.0.2.1") == 401
        assert status(front, x_forwarded_for="192.0.2.1", attache_key=key) == 200
        assert status(front, "127.0.0.2", x_forwarded_for="192.0.2.1") == 200
    open_to_all = start("--trusted-proxy", "127.0.0.1", "--anonymous", "allow")
    assert status(open_to_all.url, x_forwarded_for="192.0.2.1") == 200


def test_the_limit_on_connections_is_for_each_address_but_a_trusted_proxy(start):
    gateway = start("--trusted-proxy", "127.0.0.1", "--max-connections-per-address", "3")
    with nginx_before(gateway) as front, ExitStack() as kept:

        def stream(url, source):
            connection = kept.enter_context(closing(connect(url, source)))
            return post(connection, saying("slow", "SendStreamingMessage")).status

        assert [stream(gateway.url, "127.0.0.2") for _ in range(4)] == [200, 200, 200, 429]
        assert stream(gateway.url, "127.0.0.3") == 200
        assert [stream(front, "127.0.0.2") for _ in range(6)] == [200] * 6


def test_keep_alive_can_be_set(start):
    with closing(connect(start("--keep-alive", "1s").url)) as connection:
        post(connection, saying("echo")).read()
        connection.sock.settimeout(20)
        assert connection.sock.recv(1) == b""


@pytest.mark.parametrize(
    ("flags", "warns"),
    [
        (["--public-url", "https://agents.example/a2a"], True),
        (["--public-url", "https://agents.example/a2a", "--card-bindings", "JSONRPC"], False),
        (["--public-url", "https://agents.example"], False),
    ],
)
def test_a_public_url_with_a_path_is_said_to_cost_grpc(attache, tmp_path, flags, warns):
    command = [attache.binary, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path, *flags]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, env=ENVIRONMENT) as process:
        assert "Gateway" in process.stdout.readline()
        process.terminate()
        assert ("gRPC" in process.communicate()[1]) == warns


def test_a_stream_and_a_wait_end_when_their_token_expires(start):
    with running_issuer() as issuer:
        gateway = start("--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE)
        assert status(gateway.url, attache_key=issuer.sign(exp=1e300)) == 200
        expiry = time.time() + 5
        brief, lasting = issuer.sign(exp=expiry), issuer.sign()
    with ExitStack() as kept:
        first, second, third = (kept.enter_context(closing(connect(gateway.url))) for _ in range(3))
        stream = post(first, saying("slow", "SendStreamingMessage"), attache_key=brief)
        task = json.loads(next(line for line in stream if line.startswith(b"data:"))[5:])
        about = {"id": task["result"]["task"]["id"]}
        renewed = post(second, rpc("SubscribeToTask", about), attache_key=lasting)
        arguments = {"agent": "demo", "taskId": about["id"], "waitSeconds": 50}
        wait = rpc("tools/call", {"name": "get_task", "arguments": arguments})
        waited = json.load(post(third, wait, "/mcp", attache_key=brief))["result"]
        assert time.time() > expiry - 0.1
        assert waited["isError"] and waited["structuredContent"]["taskId"] == about["id"]
        for error in (waited["structuredContent"]["error"], last_error(stream)):
            assert "token has expired" in error["message"]
        post(third, rpc("CancelTask", about), attache_key=lasting).read()
        assert b"TASK_STATE_CANCELED" in renewed.read()


@pytest.mark.parametrize("leaves", [True, False], ids=["leaves", "stays"])
def test_a_flood_of_slow_calls_leaves_descriptors_for_the_others(
    attache, demo_url, tmp_path, leaves
):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    serve = [attache.binary, "serve", "--listen", f"127.0.0.1:{port}", "--data", tmp_path]
    command = ["prlimit", "--nofile=256", *serve, f"--agent=demo={demo_url}"]
    with serving(command, f"{url}/readyz") as process, ExitStack() as kept:
        gateway = Gateway(attache, url, str(tmp_path), process)
        greedy, other = (gateway.json("key", "create", name)["key"] for name in ("greedy", "other"))
        for _ in range(500):
            body = saying("slow")
            head = f"host: localhost\r\na2a-version: 1.0\r\nattache-key: {greedy}\r\n"
            call = f"POST /agents/demo/ HTTP/1.1\r\n{head}content-length: {len(body)}\r\n\r\n{body}"
            caller = kept.enter_context(socket.create_connection(("127.0.0.1", port), timeout=60))
            caller.sendall(call.encode())
            if leaves:
                time.sleep(0.005)
                caller.close()
        with closing(connect(url)) as connection:
            refusal = json.load(post(connection, saying("echo"), attache_key=greedy))["error"]
            # 90% of half of what 256 descriptors leave after the reserve.
            assert "has 86 open calls" in refusal["message"]
            answer = json.load(post(connection, saying("echo"), attache_key=other))
            assert answer["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
            connection.request("GET", "/readyz")
            assert connection.getresponse().status == 200
