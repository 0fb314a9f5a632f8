"""Login by OAuth: of an MCP client to the gateway, and of the gateway to a server."""

import json
import time

import pytest

from authorization import AUDIENCE, fetch, run_with_person, running_issuer
from harness import ENV
from test_mcp import caller


@pytest.fixture
def issuer():
    with running_issuer(token_seconds=3) as running:
        yield running


@pytest.fixture
def protected(attache, issuer, tmp_path):
    settings = f'[oidc]\nissuer = "{issuer.url}"\naudience = "{AUDIENCE}"\nscopes = ["openid"]\n'
    (tmp_path / "attache.toml").write_text(settings)
    with attache.gateway("--config", tmp_path / "attache.toml", "--anonymous=deny") as running:
        yield running


def test_the_official_client_finds_the_issuer_and_logs_in(protected):
    done = run_with_person(["node", ENV / "js/mcp_login.mjs", f"{protected.url}/mcp"])
    assert done.returncode == 0, done.stderr
    receipt = protected.json(
        "receipts", "show", json.loads(done.stdout)["_meta"]["attache/receipt"]
    )
    assert "user-1" in receipt["caller"] and receipt["error"] is None


def test_the_metadata_names_the_endpoint_and_the_issuer(protected, issuer):
    for path in ["", "/mcp"]:
        _, body = fetch(f"{protected.url}/.well-known/oauth-protected-resource{path}")
        metadata = json.loads(body)
        assert metadata["authorization_servers"] == [issuer.url]
        assert f"{protected.url}/mcp".startswith(metadata["resource"])


def test_adding_a_protected_server_registers_logs_in_and_refreshes(attache, issuer, protected):
    with attache.gateway() as gateway:
        add = ["mcp", "add", f"{protected.url}/mcp", "--name=far", "--data", gateway.data]
        added = run_with_person([attache.binary, *add])
        assert added.returncode == 0, added.stdout + added.stderr
        with caller(gateway) as one:
            assert not one.call("far__search_agents").get("isError")
            before = issuer.count("refresh_token")
            # The token lasts three seconds.
            time.sleep(3.5)
            assert not one.call("far__search_agents").get("isError")
        assert issuer.count("refresh_token") > before and issuer.count("refused") == 0
    assert "user-1" in protected.json("receipts", "list")[0]["caller"]
