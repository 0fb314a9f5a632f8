"""The gateway as an OAuth client of oidc-provider."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from authorization import guarded_agent, running_gateway, running_issuer, secret_of
from postgres import running_postgres

PROGRAM = ("--client-id", "program", "--client-secret", secret_of("program"))
BROWSER = ("--client-id", "person", "--flow", "authorization-code")
# A token is renewed when half of so short a life is over.
SHORT_LIFE, UNTIL_DUE = 8, 4.2


@pytest.fixture
def issuer():
    with running_issuer() as issuer:
        yield issuer


@pytest.fixture
def agent(demo_url, issuer):
    with guarded_agent(demo_url, issuer, issuer.schemes()) as agent:
        yield agent


@pytest.fixture
def gateway(attache, tmp_path):
    with running_gateway(attache, tmp_path / "data") as gateway:
        yield gateway


@pytest.fixture
def postgres_url():
    with running_postgres() as server:
        yield server.url


def completed(answer):
    assert "result" in answer[1], answer
    task = answer[1]["result"]["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    return task


def send_at_once(gateways):
    with ThreadPoolExecutor(len(gateways)) as pool:
        for answer in pool.map(lambda gateway: gateway.send("a"), gateways):
            completed(answer)


@pytest.mark.parametrize("source", ["flows", "openid", "issuer"])
@pytest.mark.parametrize(
    ("flags", "grant"),
    [
        (PROGRAM, "client_credentials"),
        (("--client-id", "person"), "urn:ietf:params:oauth:grant-type:device_code"),
        (BROWSER, "authorization_code"),
    ],
)
def test_each_flow(gateway, issuer, agent, source, flags, grant):
    if source == "openid":
        agent.schemes = issuer.discoverable()
    if source == "issuer":
        agent.schemes, agent.guards_card = {}, True
        flags = (*flags, "--issuer", issuer.url, "--scope", "tasks")
    contract = gateway.add("a", agent.url, *flags)
    assert (contract["auth"]["configured"], contract["tier"]) == ("oauth2", "probed")
    completed(gateway.send("a"))
    assert gateway.admin("agent", "refresh", "a").returncode == 0
    assert issuer.count(grant) >= 1
    assert issuer.count("refused") == 0
    assert len({token for _, token in agent.calls}) == 1


def test_calls_at_once_refresh_once_and_rotation_survives_a_restart(attache, demo_url, tmp_path):
    data = tmp_path / "data"
    with (
        running_issuer(SHORT_LIFE) as issuer,
        guarded_agent(demo_url, issuer, issuer.schemes()) as agent,
    ):
        with running_gateway(attache, data) as gateway:
            gateway.add("a", agent.url, *BROWSER)
            time.sleep(UNTIL_DUE)
            before = issuer.count("refresh_token")
            send_at_once([gateway] * 12)
            assert issuer.count("refresh_token") == before + 1
            assert gateway.admin("agent", "update", "a", "--timeout", "1m").returncode == 0
        time.sleep(UNTIL_DUE)
        with running_gateway(attache, data) as gateway:
            completed(gateway.send("a"))
        assert issuer.count("refresh_token") > before + 1
        assert issuer.count("refused") == 0


def test_gateways_on_one_database_share_a_refresh(attache, demo_url, postgres_url, tmp_path):
    shared = ("--database-url", postgres_url, "--secret-key", "k" * 32)
    with (
        running_issuer(SHORT_LIFE) as issuer,
        guarded_agent(demo_url, issuer, issuer.schemes()) as agent,
        running_gateway(attache, tmp_path / "one", *shared) as one,
        running_gateway(attache, tmp_path / "two", *shared) as two,
    ):
        one.add("a", agent.url, *BROWSER)
        for _ in range(2):
            time.sleep(UNTIL_DUE)
            before = issuer.count("refresh_token")
            send_at_once([one, two] * 6)
            assert issuer.count("refresh_token") == before + 1
        assert issuer.count("refused") == 0


def test_after_a_401_a_read_is_repeated_and_a_send_is_not(gateway, issuer, agent):
    gateway.add("a", agent.url, *PROGRAM)
    task = completed(gateway.send("a"))

    def revoke():
        token = agent.calls[-1][1]
        issuer.post("/token/revocation", "program", token=token)
        agent.calls.clear()
        return token

    revoked = revoke()
    assert gateway.call("a", "GetTask", {"id": task["id"]})[1]["result"]["id"] == task["id"]
    assert [token == revoked for token in agent.tokens("GetTask")] == [True, False]
    time.sleep(1.1)
    revoked = revoke()
    refusal = json.dumps(gateway.send("a", "once")[1])
    assert "GATEWAY_CREDENTIAL" in refusal
    assert revoked not in refusal
    assert agent.tokens("SendMessage") == [revoked]
    completed(gateway.send("a", "once"))


def test_without_a_token_nothing_is_sent_and_no_secret_shows(gateway, agent):
    contract = gateway.add("a", agent.url, "--client-id", "program", "--client-secret", "mistyped")
    assert contract["tier"] == "listed"
    assert "invalid_client" in json.dumps(contract["evidence"])
    refusal = json.dumps(gateway.send("a", "once")[1])
    assert "GATEWAY_CREDENTIAL" in refusal
    assert agent.calls == []
    mended = gateway.admin("agent", "update", "a", "--client-secret", secret_of("program"))
    completed(gateway.send("a", "once"))
    said = [gateway.admin(*words).stdout for words in (("receipts", "list"), ("changes",))]
    stored = [file.read_text("latin-1") for file in gateway.data.rglob("*") if file.is_file()]
    everything = "".join(
        [json.dumps(contract), refusal, mended.stdout, gateway.log(), *said, *stored]
    )
    assert "GatewayCredential" in said[0]
    for secret in ("mistyped", "s3cret", agent.calls[-1][1]):
        assert secret not in everything


def test_extended_callers_get_a_token_of_their_own(gateway, issuer, agent):
    gateway.add("a", agent.url, *PROGRAM, "--extended-scope", "tasks admin")
    key = json.loads(gateway.admin("key", "create", "staff", "--disclose", "extended").stdout)[
        "key"
    ]
    completed(gateway.send("a"))
    completed(gateway.send("a", attache_key=key))
    facts = [
        issuer.post("/token/introspection", "agent", token=t) for t in agent.tokens("SendMessage")
    ]
    assert [one["scope"] for one in facts] == ["tasks", "tasks admin"]


def test_update_changes_the_kind_of_credential(gateway, agent):
    gateway.add("a", agent.url, *PROGRAM, "--scope", "tasks")
    for flags, configured, tier in [
        (BROWSER, "oauth2", "probed"),
        (("--bearer", "static"), "bearer", "listed"),
        (PROGRAM, "oauth2", "probed"),
    ]:
        contract = json.loads(gateway.admin("agent", "update", "a", *flags).stdout)
        assert (contract["auth"]["configured"], contract["tier"]) == (configured, tier)


@pytest.mark.parametrize("flow", ["implicit", "password"])
def test_removed_flows_are_refused(gateway, issuer, agent, flow):
    urls = {"authorizationUrl": f"{issuer.url}/auth", "tokenUrl": f"{issuer.url}/token"}
    agent.schemes = {"oauth": {"type": "oauth2", "flows": {flow: urls}}}
    for flags in (PROGRAM, (*PROGRAM, "--flow", flow)):
        result = gateway.admin("agent", "add", agent.url, *flags)
        assert result.returncode == 2
        assert f"the {flow} flow is refused, since" in result.stdout + result.stderr
    assert issuer.count("client_credentials") == 0


def test_the_egress_guard_judges_a_token_url_unless_it_is_typed(gateway, issuer, demo_url):
    with guarded_agent(demo_url, issuer, issuer.schemes(), host="127.0.0.2") as agent:
        contract = gateway.add("a", agent.url, *PROGRAM)
        assert "--allow-net 127.0.0.1/32" in json.dumps(contract["evidence"])
        assert issuer.count("client_credentials") == 0
        gateway.admin("agent", "update", "a", "--token-url", f"{issuer.url}/token")
        completed(gateway.send("a"))


def test_a_card_cannot_send_the_secret_to_the_agent_itself(gateway, agent):
    gateway.add("a", agent.url, *PROGRAM)
    agent.schemes["oauth"]["flows"]["deviceCode"]["tokenUrl"] = f"{agent.url}/token"
    contract = json.loads(gateway.admin("agent", "refresh", "a").stdout)
    assert f"the OAuth server {agent.url}" in json.dumps(contract["pendingChange"])
