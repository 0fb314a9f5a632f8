"""Callers of the gateway who present a JWT from oidc-provider."""

import base64
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from authorization import AUDIENCE, CARD_PATH, fetch, guarded_agent, running_gateway, running_issuer
from harness import free_ports


@pytest.fixture
def issuer():
    with running_issuer() as issuer:
        yield issuer


@pytest.fixture
def start(attache, demo_url, tmp_path):
    """`start(issuer_url, more_settings)` gives a gateway with the agents `a` and `b`."""

    def start(issuer_url, more=""):
        config = tmp_path / "attache.toml"
        oidc = f'[oidc]\nissuer = "{issuer_url}"\naudience = "{AUDIENCE}"\n'
        config.write_text(f'anonymous = "deny"\n{oidc}{more}')
        flags = ("--config", config, "--agent", f"a={demo_url}", "--agent", f"b={demo_url}")
        return running.enter_context(running_gateway(attache, tmp_path / "data", *flags))

    with ExitStack() as running:
        yield start


def status(gateway, token, agent="a"):
    return gateway.send(agent, authorization=f"Bearer {token}")[0]


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def test_an_issued_token_is_a_caller_apart_from_the_key_of_its_name(start, issuer):
    gateway = start(issuer.url)
    token = issuer.post("/token", "gateway-program", grant_type="client_credentials")[
        "access_token"
    ]
    key = json.loads(gateway.admin("key", "create", "gateway-program").stdout)["key"]
    task = {"id": gateway.send("a", authorization=f"Bearer {token}")[1]["result"]["task"]["id"]}
    assert "result" in gateway.call("a", "GetTask", task, attache_key=token)[1]
    for stranger in (key, issuer.sign(sub="anonymous")):
        assert (
            gateway.call("a", "GetTask", task, attache_key=stranger)[1]["error"]["code"] == -32001
        )
    _, card = fetch(f"{gateway.url}/agents/a{CARD_PATH}", attache_key=token, a2a_version="1.0")
    card = json.loads(card)
    scheme = card["securitySchemes"]["attacheOidc"]["openIdConnectSecurityScheme"]
    assert json.loads(fetch(scheme["openIdConnectUrl"])[1])["issuer"] == issuer.url
    alternatives = [list(one["schemes"]) for one in card["securityRequirements"]]
    assert alternatives == [["attacheKey"], ["attacheOidc"]]


def test_bad_tokens_are_refused_and_never_anonymous(attache, issuer, demo_url, tmp_path):
    header, claims, signature = issuer.sign().split(".")
    shared = f"{encode(json.dumps({'alg': 'HS256'}).encode())}.{claims}"
    public_keys = fetch(f"{issuer.url}/jwks")[1]
    cases = [
        (issuer.sign(iss=f"{issuer.url}/other"), "another issuer"),
        (issuer.sign(aud="https://agent.test"), "another audience"),
        (issuer.sign(aud=None), "another audience"),
        (issuer.sign(exp=time.time() - 60), "has expired"),
        (issuer.sign(exp=None), "no expiry"),
        (issuer.sign(nbf=time.time() + 300), "not valid yet"),
        (issuer.sign(sub=None), "names the caller"),
        (issuer.sign(sub="two\nlines"), "names the caller"),
        (f"{encode(json.dumps({'alg': 'none'}).encode())}.{claims}.", "no key"),
        (f"{shared}.{encode(hmac.digest(public_keys, shared.encode(), 'sha256'))}", "no key"),
        (f"{header}.{issuer.sign(sub='user-2').split('.')[1]}.{signature}", "no key"),
        ("not.a.token", "not a JWT"),
    ]
    flags = ("--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE, "--agent", f"a={demo_url}")
    with running_gateway(
        attache, tmp_path / "data", *flags, "--oidc-jwks", f"{issuer.url}/jwks"
    ) as gateway:
        assert gateway.send("a")[0] == 200
        assert status(gateway, issuer.sign(aud=["other", AUDIENCE], nbf=time.time())) == 200
        for token, reason in cases:
            code, answer = gateway.send("a", authorization=f"Bearer {token}")
            assert code == 401, reason
            assert reason in answer["error"]["message"]


def test_a_new_key_is_fetched_once_and_the_old_one_goes(start, issuer):
    gateway, old = start(issuer.url), issuer.sign()
    assert status(gateway, old) == 200
    issuer.rotate()
    assert status(gateway, issuer.sign()) == 200
    assert status(gateway, old) == 401
    unknown = [issuer.sign({"kid": f"made-up-{number}"}) for number in range(20)]
    before, began = issuer.count("jwks"), time.monotonic()
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda token: status(gateway, token), unknown)) == {401}
    assert issuer.count("jwks") - before <= 1 + (time.monotonic() - began) // 2


def test_a_withdrawn_key_goes_without_being_asked_for(start, issuer):
    gateway, old = start(issuer.url, 'refresh-interval = "2s"'), issuer.sign()
    assert status(gateway, old) == 200
    issuer.rotate()
    deadline = time.monotonic() + 30
    while status(gateway, old) == 200 and time.monotonic() < deadline:
        time.sleep(0.2)
    assert status(gateway, old) == 401


def test_an_issuer_that_is_down_stops_nothing_else(start):
    (port,) = free_ports(1)
    with running_issuer(port=port) as issuer:
        early = issuer.sign()
    gateway = start(issuer.url)
    key = json.loads(gateway.admin("key", "create", "ci").stdout)["key"]
    assert status(gateway, key) == 200
    assert "issuer's keys" in gateway.send("a", attache_key=early)[1]["error"]["message"]
    with running_issuer(port=port) as issuer:
        token = issuer.sign()
        assert "result" in gateway.send("a", attache_key=token)[1]
    assert "result" in gateway.send("a", attache_key=token)[1]


def test_rules_give_rights_by_claim(start, issuer):
    rules = """
        caller-claim = "email"
        rights = { agents = ["a"] }
        rules = [
            { claim = "realm_access.roles", value = "staff", agents = ["*"] },
            { claim = "scope", value = "trial", rate = 1 },
        ]
    """
    gateway = start(issuer.url, rules)

    def may_use(**claims):
        token = issuer.sign(email="user-1@example.com", **claims)
        return [name for name in "ab" if "result" in gateway.send(name, attache_key=token)[1]]

    assert may_use() == ["a"]
    assert may_use(realm_access={"roles": ["guest", "staff"]}) == ["a", "b"]
    assert may_use(realm_access={"roles": ["not staff"]}) == ["a"]
    assert may_use(email_verified=False) == []
    assert may_use(scope="tasks trial") == ["a"]
    assert status(gateway, issuer.sign(email="user-1@example.com", scope="trial")) == 429


def test_the_gateways_token_does_not_reach_an_agent(start, issuer, demo_url):
    gateway = start(issuer.url)
    ours, both = issuer.sign(), issuer.sign(aud=[AUDIENCE, "https://agent.test"])
    with guarded_agent(demo_url, None, {}) as agent:
        gateway.add("own", agent.url)
        gateway.add("forwards", agent.url, "--forward-auth")
        assert status(gateway, ours, "forwards") == 401
        for key, passed_on in [(ours, ours), (both, both), (both, ours)]:
            assert (
                gateway.send("forwards", attache_key=key, authorization=f"Bearer {passed_on}")[0]
                == 401
            )
        assert gateway.send("own", authorization=f"Bearer {both}", baggage=f"t={both}")[0] == 401
        assert status(gateway, ours, "own") == 200
        assert gateway.send("forwards", attache_key=ours, authorization="Bearer theirs")[0] == 200
        assert agent.tokens("SendMessage") == ["", "theirs"]


def test_callers_of_two_issuers_stay_apart_and_rules_give_a_team(
    attache, issuer, demo_url, tmp_path
):
    with running_issuer() as partner:
        (tmp_path / "attache.toml").write_text(f"""
            teams.finance = {{}}
            agents.a = {{ url = "{demo_url}" }}
            agents.books = {{ url = "{demo_url}", team = "finance" }}
            [[oidc]]
            issuer = "{issuer.url}"
            audience = "{AUDIENCE}"
            team = "staff"
            rules = [{{ claim = "groups", value = "money", team = "finance" }}]
            [[oidc]]
            name = "partner"
            issuer = "{partner.url}"
            audience = "app"
        """)
        with running_gateway(attache, tmp_path / "d", "--config", tmp_path / "attache.toml") as it:
            ours = issuer.sign()
            theirs = partner.sign(aud=None, client_id="app", token_use="access")
            task = {"id": it.send("a", attache_key=theirs)[1]["result"]["task"]["id"]}
            assert "result" in it.call("a", "GetTask", task, attache_key=theirs)[1]
            assert it.call("a", "GetTask", task, attache_key=ours)[1]["error"]["code"] == -32001
            assert status(it, partner.sign(aud="app", token_use="id")) == 401
            assert status(it, partner.sign(iss=issuer.url)) == 401
            assert "error" in it.send("books", attache_key=ours)[1]
            assert "result" in it.send("books", attache_key=issuer.sign(groups=["money"]))[1]
