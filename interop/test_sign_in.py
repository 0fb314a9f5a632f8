"""Operators who sign in at oidc-provider, in Chromium and on the command line."""

import json
from functools import partial

import pytest
from playwright.sync_api import expect

from authorization import browse, run_with_person, running_issuer, secret_of
from browser import PATIENCE_MS, chromium
from calls import request
from harness import ENVIRONMENT


@pytest.fixture(scope="module")
def issuer():
    with running_issuer() as issuer:
        yield issuer


@pytest.fixture
def gateway(attache, issuer, store, tmp_path):
    (tmp_path / "attache.toml").write_text(f"""
        [teams.finance]
        [sign-in]
        issuer = "{issuer.url}"
        client-id = "console"
        client-secret = "{secret_of("console")}"
        rules = [
            {{ claim = "groups", value = "platform", role = "read-only" }},
            {{ claim = "groups", value = "money", role = "admin", team = "finance" }},
        ]
    """)
    with attache.gateway(*store, "--config", str(tmp_path / "attache.toml")) as running:
        yield running


def sign_in(browser, gateway, login):
    page = browser.new_context().new_page()
    page.set_default_timeout(PATIENCE_MS)
    page.goto(gateway.url)
    page.get_by_role("button", name="Sign in with your company account").click()
    page.locator("[name=login]").fill(login)
    page.locator("[name=password]").fill("x")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Continue").click()
    return page


def test_the_console_signs_in_by_the_code_flow_and_out_on_the_server(gateway):
    with chromium() as browser:
        expect(sign_in(browser, gateway, "eve.sales").get_by_text("no rule")).to_be_visible()
        page = sign_in(browser, gateway, "ada.money")
        expect(page.locator("header").first).to_contain_text("ada.money@example.com")
        assert "code=" not in page.url
        session = json.loads(page.evaluate("localStorage['attache.session']"))
        assert (session["role"], session["team"]) == ("admin", "finance")
        assert request(gateway.url, "/api/v1/keys", session["token"]).status == 200
        assert request(gateway.url, "/api/v1/policy", session["token"]).status == 403
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Operator token")).to_be_visible()
        assert request(gateway.url, "/api/v1/keys", session["token"]).status == 401


def test_the_command_line_signs_in_by_the_device_flow(attache, gateway, tmp_path, monkeypatch):
    monkeypatch.setitem(ENVIRONMENT, "ATTACHE_DATA", str(tmp_path / "user"))
    server = ("--server", gateway.url)
    command = [attache.binary, "login", *server, "-o", "json"]
    result = run_with_person(command, partial(browse, login="bo.platform"))
    assert result.returncode == 0, result
    assert json.loads(result.stdout)["role"] == "read-only"
    assert [one["name"] for one in attache.json("team", "list", *server)] == ["finance"]
    assert "read-only" in attache.run("key", "create", "ci", *server).stderr
    assert gateway.json("changes")[0]["subject"] == "oidc:bo.platform@example.com"
    attache.json("logout", *server)
    assert attache.run("team", "list", *server).returncode != 0
