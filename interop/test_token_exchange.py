"""Flows that trade a caller's token, against oidc-provider."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from authorization import AUDIENCE, guarded_agent, running_gateway, running_issuer, secret_of

GRANTS = {
    "token-exchange": "urn:ietf:params:oauth:grant-type:token-exchange",
    "on-behalf-of": "urn:ietf:params:oauth:grant-type:jwt-bearer",
}


@pytest.fixture
def parts(attache, demo_url, tmp_path):
    with running_issuer() as issuer, guarded_agent(demo_url, None, {}) as agent:
        oidc = ("--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE)
        with running_gateway(attache, tmp_path / "data", *oidc) as gateway:
            yield issuer, agent, gateway


def flags(issuer, flow, client="trader"):
    credentials = ("--client-id", client, "--client-secret", secret_of(client))
    return (*credentials, "--flow", flow, "--scope=tasks", "--issuer", issuer.url)


def claims_of(token):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


@pytest.mark.parametrize("flow", GRANTS)
def test_each_caller_gets_a_token_of_its_own_and_it_is_traded_once(parts, flow):
    issuer, agent, gateway = parts
    assert gateway.add("a", agent.url, *flags(issuer, flow))["auth"]["configured"] == flow
    tokens = {name: issuer.sign(sub=name) for name in ["ada", "bob"]}

    def send(name):
        return gateway.send("a", authorization=f"Bearer {tokens[name]}")[0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(send, ["ada"] * 8)) == [200] * 8
    assert list(map(send, ["bob", "ada", "bob"])) == [200] * 3
    heard = list(map(claims_of, agent.tokens("SendMessage")))
    assert [one["sub"] for one in heard] == ["ada"] * 8 + ["bob", "ada", "bob"]
    assert {one["aud"] for one in heard} == {"https://agent.test"}
    assert issuer.count(GRANTS[flow]) == 2


@pytest.mark.parametrize("flow", GRANTS)
def test_a_key_trades_the_token_beside_it_and_nothing_without_one(parts, flow):
    issuer, agent, gateway = parts
    gateway.add("a", agent.url, *flags(issuer, flow))
    key = json.loads(gateway.admin("key", "create", "app").stdout)["key"]
    for headers, words in [
        ({}, "this call has none"),
        ({"authorization": f"Bearer {key}"}, "this call has none"),
        ({"attache_key": key, "authorization": "Bearer forged"}, "was not traded"),
    ]:
        status, refusal = gateway.send("a", **headers)
        assert (status, words in refusal["error"]["message"]) == (401, True), refusal
    assert agent.tokens("SendMessage") == []
    assert issuer.count("client_credentials") == 0

    # The same message for two users is not a repeat.
    for name in ["ada", "bob"]:
        gateway.send("a", "same", attache_key=key, authorization=f"Bearer {issuer.sign(sub=name)}")
    assert [claims_of(one)["sub"] for one in agent.tokens("SendMessage")] == ["ada", "bob"]


def test_a_client_that_the_server_refuses_is_the_operators_fault(parts):
    issuer, agent, gateway = parts
    gateway.add("a", agent.url, *flags(issuer, "token-exchange", "stranger"))
    token = issuer.sign()
    _, refusal = gateway.send("a", authorization=f"Bearer {token}")
    assert "GATEWAY_CREDENTIAL" in str(refusal)
    assert "cannot be traded" in gateway.log()
    assert token not in gateway.log()


def test_a_card_cannot_choose_where_callers_tokens_go(parts):
    issuer, agent, gateway = parts
    agent.schemes = issuer.discoverable()
    refused = gateway.admin("agent", "add", agent.url, *flags(issuer, "token-exchange")[:-2])
    assert "needs --issuer or --token-url" in refused.stdout
