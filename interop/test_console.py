"""The console's flows, in a real browser."""

import csv
import json
import os
import pty
import re
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from browser import PATIENCE_MS, chromium
from calls import eventually, request, saying
from harness import ENVIRONMENT

MARKUP = "<img src=x onerror=\"document.title='broken'\"><script>alert(1)</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, the policy refuses anything, or another host is asked."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        faults, asked = [], set()
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        context.on("request", lambda one: asked.add(one.url.split("/")[2].split(":")[0]))
        yield context.new_page()
        assert (faults, asked) == ([], {"127.0.0.1"})


@pytest.fixture
def gateway(attache):
    with attache.gateway("--demo") as running:
        yield running


@pytest.fixture
def site(tmp_path):
    """Serves the files in `tmp_path`."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def sign_in(page, gateway, place="", token=None):
    page.goto(f"{gateway.url}/#/{place}")
    page.get_by_label("Operator token").fill(token or gateway.token)
    page.keyboard.press("Enter")


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def panel(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title))


def test_the_link_that_a_terminal_gets_signs_in_once(attache, page, tmp_path):
    reader, terminal = pty.openpty()
    command = [attache.binary, "serve", "--listen", "127.0.0.1:0", "--data", tmp_path]
    with (
        open(reader) as shown,
        subprocess.Popen(command, stdout=terminal, env=ENVIRONMENT) as process,
    ):
        try:
            os.close(terminal)
            link = next(line for line in shown if "Console" in line).split()[1]
            page.goto(link)
            expect(page.get_by_text("No calls in the last hour")).to_be_visible()
            assert "code" not in page.url
            assert (tmp_path / "admin.token").read_text().strip() not in str(
                page.context.storage_state()
            )
            for tab, advice in [
                ("Registry", "No agents yet"),
                ("Keys", "No keys yet"),
                ("Receipts", "No calls yet"),
            ]:
                click(page, tab, "link")
                expect(page.get_by_text(advice)).to_be_visible()
            click(page, "Sign out")
            page.goto(link)
            expect(page.get_by_role("alert")).to_contain_text("has been used")
        finally:
            process.kill()


def test_a_wrong_token_is_refused_and_a_revoked_one_signs_out(page, gateway):
    sign_in(page, gateway, token="ato_wrong")
    expect(page.get_by_role("alert")).to_contain_text("admin.token")
    token = gateway.json("operator", "create", "viewer", "--role", "read-only")["key"]
    sign_in(page, gateway, "keys", token)
    expect(page.get_by_role("button", name="Create a key")).to_be_disabled()

    session = json.loads(page.evaluate("localStorage['attache.session']"))["token"]
    assert request(gateway.url, "/api/v1/keys", session, {"name": "a"}).status == 403
    assert request(gateway.url, "/api/v1/sessions", session, {}).status == 401
    gateway.json("operator", "revoke", "viewer")
    click(page, "Registry", "link")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_page_of_another_site_can_do_nothing(page, gateway, site):
    sign_in(page, gateway)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert page.context.cookies() == []
    page.goto(site)
    forged = {"method": "POST", "mode": "no-cors", "credentials": "include", "body": '{"name":"a"}'}
    page.evaluate("given => fetch(...given)", [f"{gateway.url}/api/v1/keys", forged])
    assert gateway.json("key", "list") == []
    assert (
        request(gateway.url, "/api/v1/keys", gateway.token, {"name": "evil"}, Origin=site).status
        == 403
    )


def test_try_an_agent_answer_its_question_and_open_the_receipt(page, gateway):
    sign_in(page, gateway, "agents")
    expect(page.get_by_role("row")).to_have_count(5)
    page.keyboard.press("/")
    page.keyboard.type("legacy")
    expect(page.get_by_role("row")).to_have_count(2)
    click(page, "legacy", "link")
    page.get_by_role("main").get_by_role("link", name="Try it").click()
    page.get_by_label("Call it in").select_option("HTTP+JSON 0.3")

    def say(text, state):
        page.get_by_label("Message").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator(".heard").last.locator(".about")).to_contain_text(state)
        expect(page.locator("form")).to_have_attribute("aria-busy", "false")

    say("stream 3", "completed")
    expect(page.locator(".artifact")).to_have_text(
        re.compile("chunk 0.*chunk 1.*chunk 2", re.DOTALL)
    )
    say("ask", "input-required")
    say("blue", "completed")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open the receipt").last.click()
    hops = opened.value.locator(".hop")
    expect(hops).to_contain_text(
        [re.compile("console:admin.*HTTP\\+JSON 0.3"), "Gateway", "GRPC 0.3"]
    )
    expect(opened.value.locator(".timeline li")).to_contain_text(["input-required", "completed"])

    page.get_by_label("Message").fill("slow")
    page.keyboard.press("Enter")
    expect(page.locator(".heard").last).to_contain_text("working")
    # Another agent is another conversation: it neither waits for this one nor inherits its ids.
    page.get_by_role("combobox", name="Agent").select_option("modern")
    expect(page.locator("form")).to_have_attribute("aria-busy", "false")
    say("echo", "completed")
    latest = {one["agent"]: one["contextId"] for one in gateway.json("receipts", "list")}
    assert latest["modern"] != latest["legacy"]

    page.goto(f"{gateway.url}/#/try?agent=removed")
    expect(page.locator("[name=agent]")).to_have_value("removed")


def test_an_agent_that_is_down_stands_out(attache, page, gateway):
    with attache.demo_server() as url:
        gateway.json("agent", "add", url, "--name", "gone")
    attache.run("agent", "refresh", "gone", "--data", gateway.data)
    eventually(lambda: gateway.json("agent", "show", "gone")["tier"] == "listed")
    sign_in(page, gateway, "agents")
    expect(page.get_by_role("row").filter(has_text="failing")).to_contain_text(["gone"])
    click(page, "gone", "link")
    expect(page.get_by_role("alert")).to_contain_text("fails its probe")


def test_the_overview_says_who_still_needs_03_also_after_a_restart(attache, page, tmp_path):
    with attache.gateway("--demo", data=tmp_path) as gateway:
        key = gateway.json("key", "create", "ci")["key"]
        for agent, flags in [
            ("legacy", ()),
            ("modern", ("--bearer", key, "--a2a-version=0.3")),
            ("modern", ()),
        ]:
            attache.json("send", "-a", f"{gateway.url}/agents/{agent}", *flags, "echo")
        attache.run("task", "get", "none", "-a", f"{gateway.url}/agents/modern")
        gateway.process.terminate()
        gateway.process.wait(60)
    with attache.gateway(data=tmp_path) as gateway:
        sign_in(page, gateway)
        for period in ["Hour", "Day", "Week", "Month"]:
            click(page, period, "link")
            expect(page.locator(".stat").first).to_contain_text(period.lower())
            expect(page.locator(".stat strong")).to_have_text(["4", "25%", re.compile("s$"), "50%"])
            expect(panel(page, "Callers").locator("tbody tr")).to_contain_text(
                [re.compile("ci.*100%"), re.compile("anonymous310%")]
            )
            expect(panel(page, "Agents").locator("tbody tr")).to_contain_text(
                [re.compile("legacy.*100%"), re.compile("modern310%")]
            )


def test_receipts_arrive_live_filter_and_export_as_text(page, gateway):
    formula = "=cmd|' /c calc'!A0,\"é\""
    sign_in(page, gateway, "receipts")
    expect(page.get_by_text("No calls yet")).to_be_visible()
    for method, params in [("SendMessage", saying("echo")), ("GetTask", {"id": formula})]:
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        request(gateway.url, "/agents/legacy/", body=body)
    expect(page.locator("tbody tr")).to_contain_text(["TaskNotFoundError", "completed"])
    page.get_by_label("Error").fill("any")
    expect(page.locator("tbody tr")).to_have_count(1)

    def saved(button):
        with page.expect_download() as download:
            click(page, button)
        return download.value.path().read_text(encoding="utf-8-sig").splitlines()

    (row,) = csv.DictReader(saved("Export CSV"))
    assert (row["taskId"], row["error"]) == (f"'{formula}", "TaskNotFoundError")
    assert [json.loads(line)["taskId"] for line in saved("Export JSON Lines")] == [formula]
    page.reload()
    page.locator("tbody a").click()
    expect(page.locator(".hop")).to_contain_text(
        ["was told -32001", "TaskNotFoundError", "not called"]
    )


def test_add_check_and_approve_an_agent_whose_card_is_full_of_markup(
    page, gateway, demo_url, site, tmp_path
):
    card = json.load(request(demo_url, "/.well-known/agent-card.json"))
    card |= {
        "name": MARKUP,
        "description": MARKUP,
        "skills": [{"id": "a", "name": MARKUP, "tags": [MARKUP]}],
    }
    card["capabilities"]["extensions"] = [
        {"uri": "javascript:alert(1)"},
        {"uri": f"{site}/extension"},
    ]
    (tmp_path / "card.json").write_text(json.dumps(card))
    sign_in(page, gateway, "add")
    page.get_by_label("card URL").fill(f"{site}/missing.json")
    click(page, "Read the card")
    expect(page.get_by_role("alert")).to_contain_text("No Agent Card")
    page.get_by_label("card URL").fill(f"{site}/card.json")
    page.get_by_label("Name").fill("marked")
    click(page, "Read the card")
    expect(panel(page, "Findings")).to_contain_text("/skills/0/description")
    assert len(gateway.json("agent", "list")) == 4
    click(page, "Add this agent")

    expect(page.locator(".lead")).to_have_text(f"{MARKUP} {MARKUP}")
    expect(panel(page, "Contract").get_by_role("link")).to_have_text(
        [f"{site}/card.json", f"{site}/extension"]
    )
    expect(panel(page, "Interfaces").get_by_text("up", exact=True)).to_have_count(
        len(card["supportedInterfaces"])
    )
    click(page, "Run the checks")
    expect(panel(page, "Conformance").get_by_role("columnheader", name="GRPC 1.0")).to_be_visible()
    expect(panel(page, "Conformance").locator("details").first).to_be_visible()
    click(page, "Approve this card")
    expect(page.get_by_role("heading", level=1)).to_have_text("marked trusted")

    (tmp_path / "card.json").write_text(json.dumps(card | {"description": "Now it reads mail."}))
    os.utime(tmp_path / "card.json", (0, 2**32))
    click(page, "Refresh")
    expect(page.locator(".difference pre")).to_have_text([MARKUP, "Now it reads mail."])
    click(page, "Approve the change")
    expect(page.locator(".lead")).to_contain_text("Now it reads mail.")
    expect(page.locator("main img, main script")).to_have_count(0)


def test_a_key_is_shown_once_and_revoked(page, gateway):
    sign_in(page, gateway, "keys")
    page.get_by_label("Caller").fill("ci")
    page.get_by_label("Agents").fill("modern, basic")
    page.keyboard.press("Enter")
    key = page.locator(".secret").inner_text()

    def statuses():
        cards = (f"/agents/{name}/.well-known/agent-card.json" for name in ("modern", "legacy"))
        return [request(gateway.url, card, key).status for card in cards]

    assert statuses() == [200, 404]
    page.reload()
    expect(page.locator("tbody tr")).to_contain_text("modern, basic")
    assert key not in page.content()
    page.once("dialog", lambda dialog: dialog.accept())
    click(page, "Revoke ci")
    expect(page.get_by_text("No keys yet")).to_be_visible()
    assert statuses() == [401, 401]


def test_every_page_fits_a_phone_and_follows_the_dark_setting(attache, page, gateway):
    attache.json("send", "-a", f"{gateway.url}/agents/legacy", "echo")
    (receipt,) = gateway.json("receipts", "list")
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    sign_in(page, gateway)
    places = {
        "": "Overview",
        "agents": "Registry",
        "agents/legacy": "legacy",
        "add": "Add an agent",
        "try": "Try it",
        "receipts": "Receipts",
        f"receipts/{receipt['id']}": "SendMessage",
        "keys": "Keys",
        "agents/%E0": "cannot be shown",
    }
    for place, title in places.items():
        page.goto(f"{gateway.url}/#/{place}")
        expect(page.get_by_role("heading", level=1)).to_contain_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, place
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 20, 23)")
    click(page, "Switch between light and dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 247)")
