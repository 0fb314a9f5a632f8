"""RSA against OpenSSL, and the gateway's own card against the 1.0 SDKs' verifiers."""

import base64
import json
import urllib.request

import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness import JAVASCRIPT, PYTHON_1, free_ports, output_of, run, serving

CARD = {
    "name": "Billing",
    "description": "Handles invoices.",
    "version": "1.0.0",
    "supportedInterfaces": [
        {"url": "https://billing.example", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    ],
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "refund", "name": "Refund", "description": "Pays back.", "tags": ["money"]}],
}
RSA_ALGORITHMS = {
    "RS256": (padding.PKCS1v15(), hashes.SHA256()),
    "RS384": (padding.PKCS1v15(), hashes.SHA384()),
    "RS512": (padding.PKCS1v15(), hashes.SHA512()),
    "PS256": (padding.PSS(padding.MGF1(hashes.SHA256()), 32), hashes.SHA256()),
}


def encode(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def signing_input(protected):
    payload = json.dumps(CARD, sort_keys=True, separators=(",", ":")).encode()
    return f"{protected}.{encode(payload)}".encode()


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL"])
def test_openssl_verifies_our_rsa_signature(attache, key, form, tmp_path):
    layout = getattr(serialization.PrivateFormat, form)
    pem = key.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption())
    (tmp_path / "key").write_bytes(pem)
    (tmp_path / "card").write_text(json.dumps(CARD))
    flags = ("--key", tmp_path / "key", "--jwks-out", tmp_path / "jwks")
    (jws,) = attache.json("card", "sign", tmp_path / "card", *flags)["signatures"]
    signature = base64.urlsafe_b64decode(jws["signature"] + "==")
    key.public_key().verify(signature, signing_input(jws["protected"]), *RSA_ALGORITHMS["RS256"])
    (public,) = json.loads((tmp_path / "jwks").read_text())["keys"]
    assert public["n"] == encode(key.public_key().public_numbers().n.to_bytes(256))
    assert "d" not in public


@pytest.mark.parametrize("algorithm", RSA_ALGORITHMS)
def test_we_verify_openssls_rsa_signature(attache, key, algorithm, tmp_path):
    modulus = encode(key.public_key().public_numbers().n.to_bytes(256))
    (tmp_path / "jwks").write_text(json.dumps({"kty": "RSA", "n": modulus, "e": "AQAB"}))
    protected = encode(json.dumps({"alg": algorithm, "kid": "k1"}).encode())
    signature = encode(key.sign(signing_input(protected), *RSA_ALGORITHMS[algorithm]))
    signed = CARD | {"signatures": [{"protected": protected, "signature": signature}]}
    for card, status in [(signed, "verified"), (signed | {"name": "Edited"}, "invalid")]:
        (tmp_path / "card").write_text(json.dumps(card))
        verify = ("card", "verify", tmp_path / "card", "--jwks", tmp_path / "jwks", "-o", "json")
        assert json.loads(attache.run(*verify).stdout)["status"] == status


@pytest.mark.parametrize("anonymous", ["allow", "deny"])
@pytest.mark.parametrize("sdk", [PYTHON_1, JAVASCRIPT], ids=str)
def test_the_sdk_verifies_the_gateways_card(attache, demo_url, sdk, anonymous, tmp_path):
    (port,) = free_ports(1)
    url, data = f"http://127.0.0.1:{port}", ("--data", tmp_path / "data")
    serve = [attache.binary, "serve", "--listen", f"127.0.0.1:{port}", "--anonymous", anonymous]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    card, keys = tmp_path / "card", tmp_path / "jwks"
    with serving([*serve, *data], f"{url}/readyz"):
        attache.json("agent", "add", demo_url, "--name", "a", "--public-card", *data)
        for file, base, name in [(card, f"{url}/agents/a", "agent-card"), (keys, url, "jwks")]:
            headers = {"A2A-Version": sdk.version}
            request = urllib.request.Request(f"{base}/.well-known/{name}.json", headers=headers)
            with opener.open(request) as response:
                file.write_bytes(response.read())
    verify = [*sdk.command("signing"), "verify", card, keys]
    assert output_of(verify).splitlines()[-1] == "verified"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"name": "Edited"}))
    assert run(verify).returncode != 0
