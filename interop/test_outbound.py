"""Calls to agents through nginx, tinyproxy and a failing network, and to gunicorn and grpcio."""

import json
import signal
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from calls import call, eventually, request, saying
from harness import BINDINGS, ENVIRONMENT, HERE, PYTHON_1, RUN_SECONDS, free_ports
from network import Relay, listening, nginx_before, tinyproxy


def write_card(folder, binding, address):
    url = address if binding == "GRPC" else f"http://{address}/"
    interface = {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}
    path = folder / "card.json"
    path.write_text(json.dumps({"name": "demo", "supportedInterfaces": [interface]}))
    return path


@contextmanager
def gateway_for(attache, card, *options):
    """Yields a function that calls the card's agent through a gateway."""
    with attache.gateway("--allow-net", "127.0.0.1", *options) as gateway:
        gateway.json("agent", "add", card, "--name", "demo")
        yield lambda method, params: json.load(call(gateway.url, "", method, params))


@contextmanager
def grpcio_agent(*options):
    (port,) = free_ports(1)
    command = [PYTHON_1.interpreter, HERE / "peers/grpc_agent.py", "--port", str(port), *options]
    with listening(command, port):
        yield port


def said(ask, text):
    answer = ask("SendMessage", saying(text))
    assert "result" in answer, answer
    return answer["result"]["message"]["parts"][0]["text"]


def port_of(url):
    return int(url.rsplit(":", 1)[1])


def tasks_at(url):
    return json.load(request(url, "/tasks")).get("totalSize", 0)


def test_a_quiet_call_outlasts_four_checks_of_its_connection(attache, tmp_path):
    """A default grpcio server would end the call at the fourth ping."""
    with (
        grpcio_agent() as port,
        gateway_for(attache, write_card(tmp_path, "GRPC", f"127.0.0.1:{port}")) as ask,
    ):
        assert said(ask, "wait 64") == "0 waiting"


def test_gunicorn_closes_idle_connections_and_no_call_fails(attache, tmp_path):
    (port,) = free_ports(1)
    options = ["--bind", f"127.0.0.1:{port}", "--threads", "4", "--keep-alive", "1"]
    gunicorn = ["gunicorn", *options, "--chdir", HERE, "--log-level", "error", "wsgi_agent"]
    card = write_card(tmp_path, "HTTP+JSON", f"127.0.0.1:{port}")
    with listening(gunicorn, port, signal.SIGINT), gateway_for(attache, card) as ask:

        def send():
            return ask("SendMessage", saying("hi"))["result"]["task"]["metadata"]

        used = {send()["port"]}
        # gunicorn looks for idle connections once a second, counted from the last request.
        for pause in (0.99, 0.995, 0.998, 1.0, 1.002, 1.005):
            time.sleep(pause)
            used.add(ask("GetTask", {"id": "t"})["result"]["metadata"]["port"])
            time.sleep(pause)
            last = send()
            assert last["port"] not in used
            used.add(last["port"])
        assert last["messages"] == 7


@pytest.mark.parametrize(
    ("binding", "settings"),
    [
        *((binding, "") for binding in BINDINGS),
        ("JSONRPC", """error_page 502 @e; location @e { return 502 '{"message":"Bad"}'; }"""),
        ("GRPC", "error_page 502 = @e; location @e { add_header grpc-status 14; return 204; }"),
    ],
    ids=[*BINDINGS, "json-body", "grpc-status"],
)
def test_a_retry_passes_after_a_503_and_not_after_a_502(attache, binding, settings, tmp_path):
    closed = tmp_path / "closed"
    settings += f"if (-f {closed}) {{ return 503; }}"
    with (
        attache.demo_server() as agent,
        closing(Relay(port_of(agent))) as relay,
        nginx_before(relay.address, settings) as ports,
        gateway_for(
            attache, write_card(tmp_path, binding, f"127.0.0.1:{ports[binding == 'GRPC']}")
        ) as ask,
        ThreadPoolExecutor() as pool,
    ):
        message = saying("slow")
        closed.touch()
        assert "503" in ask("SendMessage", message)["error"]["message"]
        closed.unlink()
        retry = pool.submit(ask, "SendMessage", message)
        eventually(lambda: tasks_at(agent))
        relay.cut()
        assert "error" in retry.result()
        assert "new messageId" in ask("SendMessage", message)["error"]["message"]
        assert tasks_at(agent) == 1


def test_no_call_fails_or_is_doubled_when_nginx_sends_goaway(attache, tmp_path):
    with (
        attache.demo_server() as agent,
        nginx_before(agent.removeprefix("http://"), "keepalive_requests 10;") as (_, port),
        gateway_for(attache, write_card(tmp_path, "GRPC", f"127.0.0.1:{port}")) as ask,
        ThreadPoolExecutor(32) as pool,
    ):
        answers = list(pool.map(lambda _: ask("SendMessage", saying("echo")), range(500)))
        assert [answer for answer in answers if "result" not in answer] == []
        assert tasks_at(agent) == 500


def test_a_call_does_not_wait_for_a_free_stream(attache, tmp_path):
    with (
        ThreadPoolExecutor(5) as pool,
        grpcio_agent("--max-streams", "2") as port,
        gateway_for(attache, write_card(tmp_path, "GRPC", f"127.0.0.1:{port}")) as ask,
    ):
        for _ in range(5):
            pool.submit(ask, "SendMessage", saying("wait 600"))
        eventually(lambda: said(ask, "count 0") == "5 waiting")


@pytest.mark.parametrize("compression", ["Gzip", "Deflate"])
def test_compressed_messages_of_grpcio_are_unpacked_up_to_the_limit(attache, compression, tmp_path):
    with (
        grpcio_agent("--compression", compression) as port,
        closing(Relay(port)) as relay,
        gateway_for(
            attache, write_card(tmp_path, "GRPC", relay.address), "--max-message-bytes", "200000"
        ) as ask,
    ):
        assert said(ask, "repeat 150000") == "a" * 150000
        assert relay.carried < 50000
        assert "size limit" in ask("SendMessage", saying("repeat 3000000"))["error"]["message"]


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
def test_what_nginx_has_gzipped_is_read(attache, demo_url, binding):
    # nginx compresses only for a client that asks, so another nginx asks in the client's place.
    gzip = "gzip on; gzip_types *; gzip_min_length 0;"
    asking = "proxy_set_header Accept-Encoding gzip; proxy_buffering off;"
    with (
        nginx_before(demo_url.removeprefix("http://"), gzip) as (inner, _),
        nginx_before(f"127.0.0.1:{inner}", asking) as (port, _),
    ):
        url = f"http://127.0.0.1:{port}"
        assert request(url, "/.well-known/agent-card.json").headers["Content-Encoding"] == "gzip"
        send = ("send", "-a", url, "--endpoint", url, "--transport", binding)
        for words in (["echo hello"], ["--stream", "echo hello"]):
            sent = attache.run(*send, *words)
            assert sent.returncode == 0, sent
            assert "hello" in sent.stdout


@contextmanager
def https_site(folder):
    """Serves the folder's files, and leaves `ca.pem` and the server's `own.pem` in it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    own = authority.issue_cert("127.0.0.1")
    own.private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    own.configure_cert(context)
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_bare_grpc_address_in_a_card_from_https_is_called_with_tls(attache, demo_url, tmp_path):
    trust = ("--ca-cert", tmp_path / "ca.pem")
    with (
        https_site(tmp_path) as site,
        grpcio_agent("--tls", tmp_path / "own.pem") as port,
        attache.gateway() as gateway,
    ):
        card = f"{site}/card.json"
        write_card(tmp_path, "GRPC", f"127.0.0.1:{port}")
        assert attache.json("send", "-a", card, "repeat 2", *trust)["message"]["parts"] == [
            {"text": "aa"}
        ]
        assert f"https://127.0.0.1:{port}" in attache.run("check", card, *trust).stdout
        gateway.json("agent", "add", card, "--name", "demo", *trust)
        assert "result" in json.load(call(gateway.url, "", "SendMessage", saying("repeat 2")))

        write_card(tmp_path, "GRPC", demo_url.removeprefix("http://"))
        refused = attache.run("send", "-a", card, "echo", *trust)
        assert refused.returncode == 3
        assert "write it with http://" in refused.stderr
        assert attache.json("send", "-a", card, "echo", *trust, "--endpoint", demo_url)["task"]


def run_with(variables, *command):
    env = ENVIRONMENT | variables
    return subprocess.run(
        command, capture_output=True, text=True, env=env, timeout=RUN_SECONDS, check=False
    )


def test_commands_use_the_proxies_that_the_variables_name(attache, demo_url, tmp_path):
    log = tmp_path / "proxy.log"
    write_card(tmp_path, "JSONRPC", demo_url.removeprefix("http://"))
    with (
        https_site(tmp_path) as site,
        tinyproxy(log, "BasicAuth me secret", f"ConnectPort {port_of(site)}") as proxy,
    ):
        send = (attache.binary, "send", "-a", demo_url, "--stream", "echo hello")
        both = {"HTTP_PROXY": f"http://me:secret@{proxy}", "https_proxy": f"me:secret@{proxy}"}
        assert run_with(both | {"NO_PROXY": "example.com,127.0.0.0/8"}, *send).returncode == 0
        assert demo_url not in log.read_text()
        assert "hello" in run_with(both, *send).stdout
        assert f"GET {demo_url}/.well-known/agent-card.json HTTP/1.1" in log.read_text()
        assert f"POST {demo_url}/ HTTP/1.1" in log.read_text()
        assert ": CONNECT " not in log.read_text()

        get = (attache.binary, "card", "get", f"{site}/card.json", "--ca-cert", tmp_path / "ca.pem")
        assert run_with(both, *get).returncode == 0
        assert f"CONNECT {site.removeprefix('https://')} " in log.read_text()

        write_card(tmp_path, "GRPC", demo_url.removeprefix("http://"))
        by_grpc = (attache.binary, "send", "-a", tmp_path / "card.json", "echo")
        assert "allows CONNECT to port" in run_with(both, *by_grpc).stderr
        assert "user and password" in run_with({"ALL_PROXY": proxy}, *send).stderr
        assert "ALL_PROXY is not" in run_with({"ALL_PROXY": f"socks5://{proxy}"}, *send).stderr


def test_the_gateway_reads_the_variables_only_when_told_to(attache, demo_url, tmp_path):
    log = tmp_path / "proxy.log"
    with tinyproxy(log) as proxy, ThreadPoolExecutor(4) as pool:
        with attache.gateway(HTTP_PROXY=proxy) as gateway:
            add = ("agent", "add", demo_url, "--data", gateway.data)
            assert run_with({"HTTP_PROXY": proxy}, attache.binary, *add).returncode == 0
        assert "HTTP/1.1" not in log.read_text()

        for binding in BINDINGS:
            with attache.gateway("--proxy", "env", HTTP_PROXY=proxy) as gateway:
                gateway.json("agent", "add", demo_url, "--name", "demo", "--transport", binding)
                calls = [(gateway.url, "", "SendMessage", saying("echo")) for _ in range(40)]
                assert all("result" in it for it in pool.map(lambda c: json.load(call(*c)), calls))
        assert log.read_text().count(f"POST {demo_url}/message:send HTTP/1.1") == 40
        assert f"CONNECT {demo_url.removeprefix('http://')} " in log.read_text()

        # The operator has typed the first address, and not the one that it redirects to.
        redirect = f"return 302 http://127.0.0.2:{port_of(demo_url)}/;"
        with (
            attache.gateway("--proxy", "env", HTTP_PROXY=proxy) as gateway,
            nginx_before(demo_url.removeprefix("http://"), redirect) as at,
        ):
            added = attache.run("agent", "add", f"http://127.0.0.1:{at[0]}", "--data", gateway.data)
        assert "--allow-net" in added.stderr
        assert "127.0.0.2" not in log.read_text()


def test_a_silent_connection_is_replaced(attache, demo_url, tmp_path):
    with (
        closing(Relay(port_of(demo_url))) as relay,
        gateway_for(attache, write_card(tmp_path, "GRPC", relay.address)) as ask,
        ThreadPoolExecutor() as pool,
    ):
        task = ask("SendMessage", saying("echo"))["result"]["task"]
        relay.silence()
        read = pool.submit(ask, "GetTask", {"id": task["id"]})
        assert "went silent" in ask("SendMessage", saying("echo"))["error"]["message"]
        assert read.result()["result"]["id"] == task["id"]
        assert "result" in ask("SendMessage", saying("echo"))
