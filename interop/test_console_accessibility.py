"""Every page and dialog of the console under axe, on a phone, and by keyboard alone.

With SCREENSHOTS set to a folder, a picture of each is saved there.
"""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import ROOT

# Each place, with the buttons on it that open a dialog.
PLACES = {
    "": [],
    "receipts": ["Export"],
    "receipts/{receipt}": [],
    "approvals": [],
    "approvals/{approval}": ["Deny"],
    "agents": [],
    "map": [],
    "try": [],
    "add": [],
    "agents/legacy": ["Add a replica"],
    "agents/legacy/tasks": ["Cancel {task}"],
    "agents/legacy/evidence": [],
    "agents/legacy/connect": [],
    "agents/legacy/settings": ["Edit Address", "Edit Credentials", "Edit Calls", "Remove"],
    "keys": ["Edit ci"],
    "rules": ["Edit large-refunds", "Try all rules"],
    "teams": [],
    "operators": ["Create an operator"],
    "gateway": ["Edit the policy"],
    "changes": [],
    "agents/%E0": [],
}


def test_no_page_is_left_out_of_these_checks():
    routes = (ROOT / "crates/attache-gateway/console/routes.js").read_text()
    paths = re.findall(r'path: "([^"]*)"', routes)
    assert set(paths) == {re.sub(r"\{\w+\}|legacy|%E0", "*", place) for place in PLACES}


def fill_gateway(console):
    """Gives every page something to show, and returns the ids that `PLACES` needs."""
    console.api("teams", {"name": "finance"})
    console.api("operators", {"name": "ada", "role": "approver", "team": "finance"})
    rights = {"rate": 600, "quota": "1000/day", "tools": ["files__read*"]}
    key = console.api("keys", {"name": "ci", "rights": rights, "expires": "90d"})["key"]
    console.api("agents/legacy/check", {})
    console.send("planner", "a trip", key)
    console.send("modern", "fail")
    return {
        "receipt": console.api("receipts?agent=legacy")["items"][0]["id"],
        "task": console.send("legacy", "ask", key)["task"]["id"],
        "approval": console.send("modern", "refund", key, data={"amount": 5000})["task"]["id"],
    }


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 360)])
def test_every_page_and_dialog_passes_axe_and_fits_its_window(console, theme, width):
    page, ids, faults = console.page, fill_gateway(console), {}
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=theme)

    def check(name):
        too_wide = page.locator("html, dialog").evaluate_all(
            "all => all.some((it) => it.scrollWidth > it.clientWidth)"
        )
        if found := console.axe_violations() + ["it is too wide"] * too_wide:
            faults[name] = found
        if folder := os.environ.get("SCREENSHOTS"):
            file = re.sub(r"\W+", "-", f"{theme} {width} {name}")
            page.screenshot(path=Path(folder, f"{file}.png"), full_page=True)

    page.goto(console.gateway.url)
    expect(console.title).to_have_text("Sign in")
    check("sign-in")
    console.sign_in()
    for place, openers in PLACES.items():
        console.visit(place.format(**ids))
        check(place)
        for opener in openers:
            console.click(opener.format(**ids))
            expect(page.get_by_role("dialog")).to_be_visible()
            check(f"{place} {opener}")
            page.keyboard.press("Escape")
    if width == 360:
        console.click("Menu")
        check("menu")
    assert faults == {}

    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert background == {"light": "rgb(245, 246, 247)", "dark": "rgb(16, 20, 23)"}[theme]
    console.click("Switch between light and dark")
    page.reload()
    expect(console.title).to_be_visible()
    expect(page.locator("body")).not_to_have_css("background-color", background)


def test_a_key_is_made_and_an_agent_disabled_by_keyboard_alone(console):
    page, keyboard = console.page, console.page.keyboard

    def activate(role, name, key="Tab"):
        target = console.front.get_by_role(role, name=name, exact=True)
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("it => it === document.activeElement"):
                keyboard.press("Enter")
                return target
            keyboard.press(key)
        raise AssertionError(f"{key} does not reach {name}")

    page.goto(console.gateway.url)
    expect(console.field("Operator token")).to_be_focused()
    keyboard.type(f"{console.gateway.token}\n")
    expect(page.get_by_role("heading", name="Overview")).to_be_focused()
    activate("link", "Keys", "Shift+Tab")
    opener = activate("button", "Create a key")
    keyboard.type("ci\n")
    activate("button", "I have saved it")
    expect(opener).to_be_focused()
    expect(console.rows).to_contain_text(["ci"])

    activate("link", "Registry", "Shift+Tab")
    activate("link", "legacy")
    activate("link", "Settings")
    opener = activate("button", "Disable")
    expect(console.front.get_by_role("button", name="Cancel")).to_be_focused()
    keyboard.press("Escape")
    expect(opener).to_be_focused()
    keyboard.press("Enter")
    activate("button", "Disable")
    expect(console.title).to_contain_text("disabled")
    activate("button", "Skip the menu", "Shift+Tab")
    expect(console.title).to_be_focused()
