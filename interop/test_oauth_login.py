"""`auth login` and `auth logout` against oidc-provider."""

import json
import stat
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from authorization import (
    AUDIENCE,
    browse,
    fetch,
    guarded_agent,
    run_with_person,
    running_gateway,
    running_issuer,
    secret_of,
)
from harness import ENVIRONMENT

BROWSER = ("--client-id", "person", "--flow", "authorization-code")


@pytest.fixture(autouse=True)
def own_logins(monkeypatch, tmp_path):
    monkeypatch.setitem(ENVIRONMENT, "ATTACHE_DATA", str(tmp_path / "user"))


@pytest.fixture
def issuer():
    with running_issuer(token_seconds=10) as issuer:
        yield issuer


@pytest.fixture
def agent(demo_url, issuer):
    with guarded_agent(demo_url, issuer, issuer.discoverable()) as agent:
        yield agent


def log_in(attache, url, *flags, person=browse):
    command = [attache.binary, "auth", "login", "-a", url, *flags, "-o", "json"]
    result = run_with_person(command, person)
    assert result.returncode == 0, result
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("flags", "flow"),
    [
        (("--client-id", "program", "--client-secret", secret_of("program")), "client-credentials"),
        (("--client-id", "person"), "device-code"),
        (BROWSER, "authorization-code"),
    ],
)
def test_each_flow_until_logout(attache, issuer, agent, flags, flow):
    send = ("send", "-a", agent.url, "echo hi")
    assert attache.run(*send).returncode == 4
    login = log_in(attache, agent.url, *flags)
    assert login["flow"] == flow
    assert stat.S_IMODE(Path(login["file"]).stat().st_mode) == 0o600
    agent.guards_card = True
    task = attache.json(*send)["task"]
    assert attache.json("task", "get", "-a", agent.url, task["id"])["id"] == task["id"]
    shown = attache.run("card", "get", agent.url, "--debug")
    token = agent.calls[-1][1]
    assert shown.returncode == 0
    assert token not in shown.stdout + shown.stderr
    assert attache.json("auth", "logout", agent.url)["revoked"]
    assert not agent.admits(token)
    assert attache.run(*send).returncode == 4


def test_commands_at_once_refresh_once(attache, issuer, agent):
    log_in(attache, agent.url, *BROWSER)
    time.sleep(5.2)
    with ThreadPoolExecutor(5) as pool:
        results = pool.map(lambda _: attache.run("send", "-a", agent.url, "echo hi"), range(5))
        assert [result.returncode for result in results] == [0] * 5
    assert (issuer.count("refresh_token"), issuer.count("refused")) == (1, 0)


def test_a_redirect_with_another_state_is_turned_away(attache, agent):
    def person(page):
        (redirect,) = urllib.parse.parse_qs(urllib.parse.urlsplit(page).query)["redirect_uri"]
        assert fetch(f"{redirect}?state=other&code=other")[0] == 400
        browse(page)

    log_in(attache, agent.url, *BROWSER, person=person)
    assert attache.run("send", "-a", agent.url, "echo hi").returncode == 0


def test_the_token_stays_with_its_origin(attache, demo_url, agent):
    log_in(attache, agent.url, *BROWSER)
    with guarded_agent(demo_url, None, {}) as other:
        attache.json("send", "-a", other.url, "echo hi")
        moved = attache.run("send", "-a", agent.url, "--endpoint", other.url, "echo hi")
        assert "the login is not used" in moved.stderr
        assert other.tokens("SendMessage") == ["", ""]


def test_a_login_to_a_gateway_is_not_passed_on(attache, issuer, demo_url, tmp_path):
    flags = ("--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE, "--anonymous", "deny")
    with (
        running_gateway(attache, tmp_path / "data", *flags) as gateway,
        guarded_agent(demo_url, None, {}) as agent,
    ):
        gateway.add("plain", agent.url, "--public-card")
        gateway.add("forwards", agent.url, "--forward-auth")
        log_in(
            attache, f"{gateway.url}/agents/plain", "--client-id", "gateway-person", *BROWSER[2:]
        )
        attache.json("send", "-a", f"{gateway.url}/agents/plain", "--transport", "GRPC", "echo hi")
        attache.json("send", "-a", f"{gateway.url}/agents/forwards", "--bearer", "own", "echo hi")
        assert agent.tokens("SendMessage") == ["", "own"]
        assert '"oidc:user-1"' in gateway.admin("receipts", "list").stdout


@pytest.mark.parametrize(
    ("quirks", "flags"),
    [
        ({"postOnly": True}, ("--client-id", "program", "--client-secret", secret_of("program"))),
        ({"outages": 1}, ("--client-id", "person")),
        ({"adminConsentOnly": True}, BROWSER),
        ({"refreshNeedsConsent": True}, BROWSER),
    ],
    ids=str,
)
def test_a_login_works_with_providers_as_they_are(attache, issuer, agent, tmp_path, quirks, flags):
    issuer.behave(**quirks)
    with running_gateway(attache, tmp_path / "data") as gateway:
        gateway.add("a", agent.url, *flags)
        assert "result" in gateway.send("a")[1]
