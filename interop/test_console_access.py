"""Approvals, rules, keys, teams and operators in the console, and what each role sees of it."""

import json
import re

import pytest
from playwright.sync_api import expect

from calls import call, eventually, request
from console import LARGE, MARKUP, open_console

READERS_MENU = ["Overview", "Receipts", "Approvals", "Registry", "Map"]


def test_an_approver_decides_on_a_phone(attache, browser, store):
    with attache.gateway("--demo", *store) as gateway, open_console(browser, gateway) as console:
        page = console.page
        page.set_viewport_size({"width": 360, "height": 700})
        console.sign_in_as("approver")
        expect(page.get_by_text("No request waits")).to_be_visible()
        tasks = [console.send("modern", MARKUP, data={"amount": LARGE})["task"] for _ in range(3)]
        reviews = page.get_by_role("link", name="Review")

        def status(index):
            answer = json.load(
                call(gateway.url, "", "GetTask", {"id": tasks[index]["id"]}, "modern")
            )
            return answer["result"]["status"]

        expect(reviews).to_have_count(3)
        reviews.first.click()
        expect(page.locator(".part")).to_contain_text([MARKUP, f'"amount": {LARGE}'])
        console.click("Approve")
        expect(reviews).to_have_count(2)
        eventually(lambda: status(0)["state"] == "TASK_STATE_COMPLETED")

        reviews.first.click()
        console.submit("Deny", {"Reason": "Not this month."}, "Deny")
        assert "Not this month." in json.dumps(status(1))

        expect(reviews).to_have_count(1)
        approving = console.hold("POST", "approvals/.*/approve")
        reviews.click()
        console.click("Approve")
        approving.wait()
        gateway.json("approvals", "deny", tasks[2]["id"])
        approving.release()
        expect(console.announcements).to_contain_text("may have been decided")
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)


def test_a_rule_is_tried_added_matched_edited_and_removed(console):
    console.sign_in("rules")
    console.click("Try all rules")
    console.fill({"Agent": "modern", "Data": '{"amount": 5000}'})
    console.click("Try")
    expect(console.front).to_contain_text("It would wait for approval. A refund over 1,000")
    console.fill({"Data": '{"amount": 5}'})
    expect(console.front).not_to_contain_text("It would")
    console.click("Try")
    expect(console.front).to_contain_text("It would pass")
    console.click("Close")

    console.click("Add a rule")
    console.fill({"Name": "no-mail", "Action": "redact", "email": True, "Condition": "agent.nmae"})
    console.click("Save")
    expect(console.front.get_by_role("alert")).to_contain_text("nmae")
    console.fill({"Condition": 'agent.name == "modern"'})
    console.click("Try it first")
    console.fill({"Agent": "modern", "Text": "to ada@example.com", "Data": f'{{"n": {LARGE}}}'})
    console.click("Try")
    expect(console.front.locator("pre")).to_contain_text(["to [redacted]", str(LARGE)])
    console.click("Close")
    # Another operator adds one while this dialog is open.
    console.api("rules", {"rules": [{"name": "other", "pattern": "x{9}", "action": "flag"}]}, "PUT")
    console.finish("Save")
    in_force = console.api("rules")
    assert [it["name"] for it in in_force["rules"]] == ["other", "no-mail", "large-refunds"]
    assert in_force["temporary"] == ["large-refunds"]

    assert "[redacted]" in json.dumps(console.send("modern", "echo ada@example.com"))
    console.submit("Edit no-mail", {"Action": "deny"}, "Save")
    expect(console.panel("no-mail")).to_contain_text(re.compile("deny.*1 call matched.*→ modern"))
    console.submit("Remove other", {}, "Remove")
    expect(console.panel("other")).to_have_count(0)
    console.follow("1 call matched")
    expect(console.rows).to_contain_text(["no-mail"])


def test_a_key_is_made_with_its_limits_edited_rotated_and_revoked(console):
    def statuses(key):
        cards = (f"/agents/{name}/.well-known/agent-card.json" for name in ("modern", "legacy"))
        return [request(console.gateway.url, card, key).status for card in cards]

    console.sign_in("keys")
    console.click("Create a key")
    console.unfold("Tools, tiers and delegation")
    console.fill(
        {
            "Caller": "ci",
            "Expires": "90d",
            "Agents": "Only some",
            "modern": True,
            "Calls a minute": "600",
            "Calls at once": "4",
            "Quota": "1000/day",
            "Tools": "Only some",
            "It may call": "files__read*",
            "Lowest tier": "probed",
            "Skills that it sees": "extended",
            "Key of the agent": "planner",
        }
    )
    console.finish("Create")
    console.page.keyboard.press("Escape")
    key = console.take_secret()
    (made,) = console.api("keys")["items"]
    limits = {"rate": 600, "concurrency": 4, "quota": "1000/day", "tools": ["files__read*"]}
    others = {"minTier": "probed", "disclose": "extended", "forAgent": "planner"}
    assert made["rights"] == {"agents": ["modern"], **limits, **others}
    assert (statuses(key), key in console.page.content()) == ([200, 404], False)

    console.send("modern", "echo", key)
    console.submit("Edit ci", {"Agents": "All agents", "Calls at once": ""}, "Save")
    expect(console.rows).to_contain_text(re.compile("all agents.*600 a minute1 of 1,000 today"))
    (edited,) = console.api("keys")["items"]
    assert edited["rights"] == made["rights"] | {"agents": None, "concurrency": None}
    assert (statuses(key), edited["expires"]) == ([200, 200], made["expires"])

    console.submit("Rotate ci", {}, "Rotate")
    second = console.take_secret()
    assert statuses(key) == statuses(second) == [200, 200]
    console.submit("Rotate ci", {"The old secret stops working": "at once"}, "Rotate")
    third = console.take_secret()
    assert (statuses(second), statuses(third)) == ([401, 401], [200, 200])
    console.submit("Revoke ci", {}, "Revoke")
    expect(console.page.get_by_text("No keys yet")).to_be_visible()
    assert statuses(third) == [401, 401]


def test_teams_operators_and_the_policy_are_changed_and_recorded(attache, browser, store, demo_url):
    with attache.gateway(*store) as gateway, open_console(browser, gateway) as console:
        gateway.json("agent", "add", demo_url, "--name", "billing")
        console.sign_in("teams")
        for name in ["finance", "sales", "spare"]:
            console.submit("Create a team", {"Name": name}, "Create")
        console.submit("Remove spare", {}, "Remove")
        console.visit("agents/billing/settings")
        console.submit("Edit Who may use it", {"Team": "finance", "Shared with": "sales"}, "Save")
        assert console.api("agents/billing")["sharedWith"] == ["sales"]
        console.follow("Operators")
        person = {"Name": "ada", "Team": "finance", "Role": "approver", "Expires": "30d"}
        console.submit("Create an operator", person, "Create")
        token = console.take_secret()
        assert request(gateway.url, "/api/v1/approvals", token).status == 200
        console.follow("Teams")
        expect(console.rows).to_contain_text(["financebillingnoneada", "salesnonenonenone"])
        console.follow("Operators")
        console.submit("Revoke ada", {}, "Revoke")
        assert request(gateway.url, "/api/v1/approvals", token).status == 401

        console.follow("Gateway")
        console.submit("Edit the policy", {"0.3": False, "Calls in a chain": "20"}, "Save")
        policy = console.api("policy")
        assert (policy["versions"], policy["maxCalls"]) == (["1.0"], 20)
        console.submit("Rotate the key", {}, "Rotate")
        console.click("Write a backup")
        expect(console.announcements).to_contain_text("failed" if store else "The backup is")

        console.follow("Changes")
        actions = ["signing-key.rotate", "policy", "operator.revoke", "agent.update", "team.remove"]
        expect(console.rows).to_contain_text(actions)
        change = console.rows.filter(has_text="policy.")
        change.locator("summary").click()
        expect(change).to_contain_text("maxCallsnot set → 20")


@pytest.mark.parametrize(
    ("role", "team", "menu"),
    [
        ("approver", None, ["Approvals"]),
        (
            "read-only",
            None,
            [*READERS_MENU, "Keys", "Rules", "Teams", "Operators", "Gateway", "Changes"],
        ),
        ("admin", "sales", [*READERS_MENU, "Try it", "Keys", "Operators", "Changes"]),
    ],
    ids=["approver", "read-only", "admin-of-a-team"],
)
def test_a_role_is_led_to_nothing_that_it_is_refused(console, role, team, menu):
    page, refused = console.page, []
    console.api("teams", {"name": "sales"})
    console.api("agents/legacy", {"team": "sales"}, "PATCH")
    key = console.api("keys", {"name": "ci", "team": "sales"})["key"]
    console.send("legacy", "ask", key)
    console.send("legacy", "refund", key, data={"amount": 5000})
    console.send("modern", "echo", key)
    page.on("response", lambda it: refused.append(it.url) if it.status >= 400 else None)
    console.sign_in_as(role, *(["--team", team] if team else []))
    expect(page.get_by_role("navigation", name="Main").get_by_role("link")).to_have_text(menu)

    # Follows every link, and takes addresses that differ only in their query for one.
    script = "all => all.map((it) => it.getAttribute('href').slice(2).split('?')[0])"
    seen, ahead, buttons = set(), {""}, set()
    while ahead:
        seen.add(place := ahead.pop())
        console.visit(place)
        expect(console.title).not_to_have_text(re.compile("Not |cannot be shown"))
        buttons |= set(page.locator("main button").all_inner_texts())
        links = page.locator("a[href^='#/']").evaluate_all(script)
        ahead |= {it for it in links if not re.match("agents/(basic|planner)", it)} - seen
    assert refused == []
    if role == "admin":
        assert {"agents/legacy/settings", "agents/modern"} <= seen
        assert "agents/modern/settings" not in seen
    else:
        assert buttons == ({"Approve", "Deny"} if role == "approver" else {"Export", "Copy"})
    console.visit("rules" if team else "try")
    expect(console.title).to_have_text("Not for your role")


def test_editing_a_rule_changes_only_what_was_edited(console):
    rule = {
        "name": "pin",
        "on": "request",
        "pattern": "(?x) pin # a word\n [0-9]+",
        "action": "flag",
    }
    console.api("rules", {"rules": [rule]}, "PUT")
    console.sign_in("rules")
    console.click("Edit pin")
    # Another operator's change, to a field that this one leaves alone.
    console.api("rules", {"rules": [rule | {"action": "deny"}]}, "PUT")
    console.fill({"Message": "No PINs."})
    console.finish("Save")
    assert console.api("rules")["rules"][0] == rule | {"action": "deny", "message": "No PINs."}

    console.submit("Add a rule", {"Name": "word", "Or this regular expression": " pin "}, "Save")
    assert console.api("rules")["rules"][1]["pattern"] == " pin "
    console.panel("word").get_by_role("link", name="0 calls matched").click()
    expect(console.field("From, time")).not_to_have_value("")


def test_a_teams_admin_is_offered_no_choice_that_is_refused(console):
    console.api("teams", {"name": "sales"})
    console.sign_in_as("admin", "--team", "sales", place="add")
    console.fill({"Credential": "OAuth client"})
    expect(console.field("Flow").locator("option")).to_have_text(["client-credentials"])
    console.follow("Operators")
    console.click("Create an operator")
    expect(console.field("Role")).not_to_contain_text("metrics")
