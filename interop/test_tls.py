"""The TLS flags against OpenSSL, with a private authority and client certificates."""

import json
import ssl
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme


@pytest.fixture
def card_url(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = authority.issue_cert("client.test")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (tmp_path / "card.json").write_text(json.dumps({"name": "private", "defaultInputModes": []}))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}/card.json"
        server.shutdown()


def test_both_sides_must_be_trusted(attache, card_url, tmp_path):
    get = ("card", "get", card_url)
    trust = ("--ca-cert", tmp_path / "ca.pem")
    identity = ("--client-cert", tmp_path / "client.pem", "--client-key", tmp_path / "client.key")
    assert attache.json(*get, *trust, *identity)["name"] == "private"
    assert attache.run(*get, *trust).returncode == 3
    assert attache.run(*get, *identity).returncode == 3
    insecure = attache.run(*get, *identity, "--insecure")
    assert insecure.returncode == 0
    assert "Warning: --insecure" in insecure.stderr
