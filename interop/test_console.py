"""Signing in to the console, and what its pages do with slow and failing answers."""

import json
import os
import pty
import re
import subprocess

from playwright.sync_api import expect

from calls import request
from console import open_console
from harness import ENVIRONMENT, Gateway
from scripted_agent import scripted_agent


def test_the_link_that_a_terminal_gets_signs_in_once(attache, browser, tmp_path):
    reader, terminal = pty.openpty()
    command = [attache.binary, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path]
    with (
        open(reader) as shown,
        subprocess.Popen(command, stdout=terminal, env=ENVIRONMENT) as process,
    ):
        try:
            os.close(terminal)
            link = next(line for line in shown if "Console" in line).split()[1]
            gateway = Gateway(attache, link.split("/#")[0], str(tmp_path), process)
            with open_console(browser, gateway) as console:
                page = console.page
                page.goto(link)
                expect(page.get_by_text("No calls in the last hour")).to_be_visible()
                assert "code" not in page.url
                assert gateway.token not in str(page.context.storage_state())
                for entry, advice in {
                    "Registry": "No agents yet",
                    "Map": "No agent has been called yet",
                    "Try it": "There is no agent to try",
                    "Receipts": "No calls yet",
                    "Approvals": "No request waits",
                    "Keys": "No keys yet",
                    "Rules": "No rules yet",
                    "Teams": "No teams yet",
                }.items():
                    console.follow(entry)
                    expect(page.get_by_text(advice)).to_be_visible()
                console.click("Sign out")
                expect(console.title).to_have_text("Sign in")
                page.goto(link)
                expect(page.get_by_role("alert")).to_contain_text("has been used")
        finally:
            process.kill()


def test_a_wrong_token_says_so_and_an_ended_session_comes_back_to_its_page(console):
    page, gateway = console.page, console.gateway
    page.goto(gateway.url)
    for token, words in [
        ("ato_wrong", "That token is wrong"),
        (gateway.json("operator", "create", "scraper", "--role", "metrics")["key"], "the role"),
        ("é", "That token is wrong"),
    ]:
        console.fill({"Operator token": token})
        console.click("Sign in")
        expect(page.get_by_role("alert")).to_contain_text(words)

    console.sign_in("agents?kind=a2a")
    session = json.loads(page.evaluate("localStorage['attache.session']"))["token"]
    assert request(gateway.url, "/api/v1/sessions", session, {}).status == 401
    request(gateway.url, "/api/v1/sessions", session, method="DELETE")
    console.fill({"Search": "legacy"})
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended")
    console.fill({"Operator token": gateway.token})
    page.keyboard.press("Enter")
    expect(console.field("Search")).to_have_value("legacy")

    other_tab = page.context.new_page()
    other_tab.goto(gateway.url)
    other_tab.get_by_role("button", name="Sign out").click()
    expect(console.title).to_have_text("Sign in")


def test_a_page_of_another_site_can_do_nothing(console):
    page, gateway = console.page, console.gateway
    console.sign_in()
    assert page.context.cookies() == []
    forged = {"method": "POST", "mode": "no-cors", "credentials": "include", "body": '{"name":"a"}'}
    with scripted_agent() as site:
        page.goto(site.url)
        page.evaluate("given => fetch(...given)", [f"{gateway.url}/api/v1/keys", forged])
    assert gateway.json("key", "list") == []
    sent = request(gateway.url, "/api/v1/keys", gateway.token, {"name": "a"}, Origin=site.url)
    assert sent.status == 403


def test_what_ends_after_its_page_was_left_draws_on_no_other(console):
    page = console.page
    console.sign_in("agents/legacy")
    refresh, policy = console.hold("POST", "agents/legacy/refresh"), console.hold("GET", "policy")
    console.click("Refresh")
    refresh.wait()
    console.click("Gateway", "link")
    policy.wait()
    console.follow("Keys")
    console.submit("Create a key", {"Caller": "ci"}, "Create")
    policy.release()
    refresh.release()
    expect(console.announcements).to_contain_text("legacy was read and probed again")
    key = console.take_secret()
    expect(console.title).to_have_text("Keys")
    assert request(console.gateway.url, "/.well-known/ai-catalog.json", key).status == 200

    # The operator goes back while a key is being made, and then while another is being refused.
    for name in ["late", "ci"]:
        console.visit("keys")
        making = console.hold("POST", "keys")
        console.click("Create a key")
        console.fill({"Caller": name})
        console.click("Create")
        making.wait()
        console.visit("receipts")
        console.fill({"Agent": "half typed"})
        making.release()
        if name == "late":
            assert console.take_secret().startswith("atk_")
        else:
            expect(console.announcements).to_contain_text("“Create a key” failed")
        expect(console.field("Agent")).to_have_value("half typed")
        assert "#/receipts" in page.url


def test_the_add_form_offers_only_what_was_read_for_its_present_values(console, demo_url):
    console.sign_in("add")
    add = console.page.get_by_role("button", name="Add this agent")
    with scripted_agent() as first:
        reading = console.hold("POST", r"agents\?dryRun")
        console.fill({"Host, base URL or card URL": first.url})
        console.click("Read the card")
        reading.wait()
        with console.page.expect_event("requestfailed", lambda it: "dryRun" in it.url):
            console.fill({"Host, base URL or card URL": demo_url})
        reading.release()
    expect(add).to_have_count(0)
    console.click("Read the card")
    expect(add).to_be_visible()
    console.fill({"Name": "second"})
    expect(add).to_have_count(0)
    console.click("Read the card")
    add.click()
    expect(console.title).to_contain_text("second")
    assert console.api("agents/second")["cardUrl"].startswith(demo_url)


def test_a_failed_action_says_why_and_brings_its_page_up_to_date(console):
    console.gateway.json("key", "create", "ci")
    console.sign_in("keys")
    console.click("Edit ci")
    console.fill({"Calls a minute": "5"})
    with console.failing("keys/ci", 502):
        console.click("Save")
        expect(console.front.get_by_role("alert")).to_contain_text("answered 502")
    expect(console.field("Calls a minute")).to_have_value("5")
    console.gateway.json("key", "revoke", "ci")
    console.click("Save")
    expect(console.front.get_by_role("alert")).to_contain_text('"ci"')
    console.click("Cancel")
    expect(console.page.get_by_text("No keys yet")).to_be_visible()
    expect(console.title).to_be_focused()

    with console.failing("policy"):
        console.follow("Gateway")
        expect(console.page.get_by_role("alert")).to_contain_text("does not answer")
    console.click("Try again")
    expect(console.title).to_have_text("Gateway")


def test_a_live_list_says_when_it_is_stale_or_slow_and_recovers(console):
    page = console.page
    page.clock.install()
    console.send("modern", "echo")
    console.sign_in("receipts")
    console.rows.get_by_role("link").focus()
    with console.failing("receipts"):
        expect(page.get_by_role("alert")).to_contain_text("no longer up to date")
        console.send("legacy", "echo")
        expect(console.rows).to_have_count(1)
    expect(console.rows).to_contain_text(["legacy", "modern"])
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(console.rows.last.get_by_role("link")).to_be_focused()

    silent = console.hold("GET", "receipts")
    silent.wait()
    page.clock.fast_forward(11_000)
    expect(page.get_by_text("Still waiting for the gateway")).to_be_visible()
    # That request is never answered, and a later one takes its place.
    silent.is_holding = False
    console.send("basic", "echo")
    for _ in range(2):
        page.clock.fast_forward(61_000)
    expect(console.rows).to_have_count(3)
    expect(page.get_by_text("Still waiting for the gateway")).to_have_count(0)


def test_only_the_answer_to_the_latest_filter_is_shown(console):
    console.sign_in("agents")
    slow = console.hold("GET", r"search\?query=modern")
    console.page.keyboard.press("/")
    console.page.keyboard.type("modern")
    slow.wait()
    with console.page.expect_event("requestfailed", lambda it: "query=modern" in it.url):
        console.fill({"Search": "basic"})
    slow.release()
    expect(console.rows).to_have_text([re.compile("^basic")])
    with console.failing("search", 503):
        console.fill({"Search": "legacy"})
        expect(console.page.get_by_role("alert")).to_contain_text("answered 503")
        expect(console.rows).to_have_count(0)
    console.click("Try again")
    expect(console.rows.first).to_contain_text("legacy")


def test_a_page_whose_first_load_is_slow_says_so(console):
    console.page.clock.install()
    console.sign_in("keys")
    slow = console.hold("GET", "rules")
    console.page.get_by_role("link", name="Rules").click()
    slow.wait()
    console.page.clock.fast_forward(11_000)
    expect(console.page.get_by_text("Still waiting for the gateway")).to_be_visible()
    slow.release()
    expect(console.page.get_by_role("heading", name="Rules", exact=True)).to_be_visible()


def test_a_link_to_the_open_page_brings_it_up_to_date(console):
    console.sign_in("keys")
    console.gateway.json("key", "create", "ci")
    console.follow("Keys")
    expect(console.rows).to_contain_text(["ci"])
