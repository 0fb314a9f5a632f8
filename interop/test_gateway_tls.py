"""TLS on both sides of the gateway, against OpenSSL and a private authority."""

import http.client
import ssl

import pytest
import trustme

from authorization import CARD_PATH, guarded_agent, running_gateway
from harness import BINDINGS


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("127.0.0.1")
    own.cert_chain_pems[0].write_to_path(tmp_path / "own.pem")
    own.private_key_pem.write_to_path(tmp_path / "own.key")
    return authority


def test_mutual_tls_to_an_agent(attache, authority, demo_url, tmp_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    trust = ("--ca-cert", tmp_path / "ca.pem")
    identity = ("--client-cert", tmp_path / "own.pem", "--client-key", tmp_path / "own.key")
    with guarded_agent(demo_url, None, {"tls": {"type": "mutualTLS"}}, context) as agent:
        with running_gateway(attache, tmp_path / "data") as gateway:
            for half in (trust, identity):
                assert gateway.admin("agent", "add", agent.url, *half).returncode == 3
            contract = gateway.add("a", agent.url, *trust, *identity)
            assert (contract["auth"]["configured"], contract["tier"]) == ("mtls", "probed")
        (tmp_path / "own.key").unlink()
        with running_gateway(attache, tmp_path / "data") as gateway:
            assert "result" in gateway.send("a")[1]


def test_tls_on_the_listener(attache, authority, demo_url, tmp_path):
    flags = ("--tls-cert", tmp_path / "own.pem", "--tls-key", tmp_path / "own.key")
    with running_gateway(attache, tmp_path / "data", *flags) as gateway:
        gateway.add("a", demo_url, "--server-ca", tmp_path / "ca.pem")
        send = ("send", "-a", f"{gateway.url}/agents/a", "echo hi")
        for binding in BINDINGS:
            sent = attache.run(*send, "--transport", binding, "--ca-cert", tmp_path / "ca.pem")
            assert sent.returncode == 0, sent
            assert binding in sent.stdout
        assert attache.run(*send).returncode == 3
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        openssl = http.client.HTTPSConnection(gateway.url.removeprefix("https://"), context=context)
        openssl.request("GET", f"/agents/a{CARD_PATH}")
        assert f"{gateway.url}/agents/a/" in openssl.getresponse().read().decode()
        openssl.close()
