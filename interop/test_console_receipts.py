"""The console's overview, receipts, chains, map and exports."""

import csv
import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

from playwright.sync_api import expect

from calls import call, request
from console import LARGE, MARKUP, open_console
from harness import PYTHON_03

TOKYO = timezone(timedelta(hours=9))


def test_each_figure_of_the_overview_leads_to_its_receipts(attache, browser, store, tmp_path):
    with attache.gateway("--demo", *store, data=tmp_path) as gateway:
        key = gateway.json("key", "create", "ci")["key"]
        for agent, *rest in [
            ("legacy", "echo"),
            ("modern", "--bearer", key, "--a2a-version=0.3", "echo"),
            ("modern", "fail"),
        ]:
            attache.run("send", "-a", f"{gateway.url}/agents/{agent}", *rest)
        attache.run("task", "get", "none", "-a", f"{gateway.url}/agents/modern")
        gateway.process.terminate()
        gateway.process.wait(60)

    with (
        attache.gateway(*store, data=tmp_path) as gateway,
        open_console(browser, gateway) as console,
    ):
        page = console.page
        console.sign_in()
        callers, agents = (console.panel(it).locator("tbody tr") for it in ("Callers", "Agents"))
        for period in ["Month", "Week", "Day", "Hour"]:
            console.follow(period)
            expect(page.locator(".stat").first).to_contain_text(period.lower())
            expect(page.locator(".stat strong")).to_have_text(["4", "50%", re.compile("s$"), "50%"])
            expect(callers).to_contain_text([re.compile("ci.*100%"), "anonymous320%"])
            expect(agents).to_contain_text([re.compile("legacy.*100%"), "modern320%"])

        for figure, expected in [
            (page.locator(".stat").nth(0), ["TaskNotFound", "failed", "completed", "completed"]),
            (page.locator(".stat").nth(1), ["TaskNotFound", "failed"]),
            (page.locator(".stat").nth(3), ["cimodern", "anonymouslegacy"]),
            (callers.last.get_by_role("link", name="2"), ["TaskNotFound", "failed"]),
            (callers.first.get_by_role("link", name="100%"), ["cimodern"]),
            (agents.first.get_by_role("link", name="100%"), ["anonymouslegacy"]),
            (agents.first.locator("a time"), ["anonymouslegacy"]),
        ]:
            figure.click()
            expect(console.title).to_have_text("Receipts")
            expect(console.rows).to_have_count(len(expected))
            expect(console.rows).to_contain_text(expected)
            page.go_back()
        page.locator(".chart a").first.press("Enter")
        expect(console.field("From, time")).not_to_have_value("")

        def listed(*flags):
            return [it["caller"] for it in gateway.json("receipts", "list", *flags)]

        assert listed("--version", "0.3", "--side", "inbound") == ["ci"]
        assert (len(listed("--failed")), len(listed("--state", "failed"))) == (2, 1)
        assert listed("--rule") == []


def test_receipts_filter_by_state_rule_and_a_date_without_a_time(console):
    console.send("modern", "ask")
    console.send("modern", "refund", data={"amount": 5000})
    console.sign_in("receipts")
    for values, expected in [
        ({"State": "input-required"}, ["input-required"]),
        ({"State": "any", "Rule": "large-refunds"}, ["auth-required"]),
        ({"Rule": "other"}, []),
        ({"Rule": ""}, ["auth-required", "input-required"]),
    ]:
        console.fill(values)
        expect(console.rows.locator(".badge:first-child")).to_have_text(expected)

    times = [datetime.fromisoformat(it["time"]) for it in console.api("receipts")["items"]]
    last, first = (time.astimezone(TOKYO).date() for time in times)
    day = timedelta(days=1)
    console.unfold("More filters")
    for since, until, count in [(last + day, "", 0), (first, last, 2), ("", first - day, 0)]:
        console.fill({"From": str(since), "Until": str(until)})
        expect(console.rows).to_have_count(count)
    console.page.reload()
    expect(console.field("Until")).to_have_value(str(first - day))
    expect(console.page.get_by_text("No receipt matches")).to_be_visible()
    with console.page.expect_request(re.compile(f"until={first - day}T00%3A30")):
        console.fill({"Until, time": "09:30"})


def test_an_export_keeps_text_as_text_shows_its_progress_and_can_be_stopped(console, tmp_path):
    page, url, formula = console.page, console.gateway.url, "=cmd|' /c calc'!A0,\"é\""
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: call(url, "", "GetTask", {"id": "x"}, "basic").read(), range(1010)))
    call(url, "", "GetTask", {"id": formula}, "legacy").read()
    console.sign_in("receipts")
    console.click("Show more")
    expect(console.rows).to_have_count(100)
    expect(console.field("Live")).not_to_be_checked()

    console.click("Export")
    second_page = console.hold("GET", "receipts.*cursor=")
    console.click("Export")
    expect(console.front).to_contain_text("1,000 receipts so far")
    console.click("Stop")
    expect(console.front).to_contain_text("Stopped after 1,000 receipts")
    second_page.release()
    assert len(console.saved_by("Save these 1,000 receipts").splitlines()) == 1001
    console.fill({"Format": "JSON Lines, of those that match"})
    assert len({json.loads(it)["id"] for it in console.saved_by("Export").splitlines()}) == 1011
    console.fill({"Format": "All receipts, signed"})
    (tmp_path / "export").write_bytes(console.saved_by("Export"))
    (tmp_path / "keys").write_bytes(request(url, "/.well-known/jwks.json").read())
    verify = ("receipts", "verify", tmp_path / "export", "--jwks", tmp_path / "keys")
    assert console.gateway.attache.json(*verify)["receipts"] == 1011
    console.click("Close")

    console.fill({"Agent": "legacy"})
    expect(console.rows).to_have_count(1)
    console.click("Export")
    (row,) = csv.DictReader(console.saved_by("Export").decode("utf-8-sig").splitlines())
    assert (row["taskId"], row["error"]) == (f"'{formula}", "TaskNotFoundError")
    console.click("Close")
    console.rows.get_by_role("link").click()
    hops = ["was told -32001", "TaskNotFoundError", "not called"]
    expect(page.locator(".hop")).to_contain_text(hops)


def test_a_chain_is_a_tree_on_a_time_axis_and_the_map_shows_who_calls_whom(console):
    console.send("planner", "a trip")
    console.send("modern", "fail")
    receipts = {it["agent"]: it for it in console.api("receipts")["items"] if not it["state"]}
    (legacy,) = console.api("receipts?agent=legacy")["items"]
    console.sign_in(f"receipts/{legacy['id']}")
    calls = console.panel("Chain").get_by_role("listitem")
    assert [it.get_attribute("aria-level") for it in calls.all()] == ["1", "2", "2"]
    current = calls.and_(console.page.locator("[aria-current]"))
    expect(current).to_contain_text(re.compile("legacy.*temporary:planner for anonymous"))
    whole, own = (it.locator(".bar").bounding_box() for it in (calls.first, current))
    planner = receipts["planner"]
    later = datetime.fromisoformat(legacy["time"]) - datetime.fromisoformat(planner["time"])
    pixels = whole["width"] / planner["durationMs"]
    assert abs(own["width"] - legacy["durationMs"] * pixels) < 2
    assert abs(own["x"] - whole["x"] - later.total_seconds() * 1000 * pixels) < 2

    console.follow("Map")
    links = {tuple(row.locator("td").all_inner_texts()[:4]) for row in console.rows.all()}
    assert links == {
        ("anonymous", "planner", "1", "0"),
        ("anonymous", "modern", "1", "1"),
        ("planner", "modern", "1", "0"),
        ("planner", "legacy", "1", "0"),
    }
    nodes = console.page.locator(".node").all()
    left = {it.get_attribute("title"): it.bounding_box()["x"] for it in nodes}
    assert left["anonymous"] < left["planner"] < left["modern"] == left["legacy"]
    expect(console.panel("Not called")).to_contain_text("basic")


def test_captured_content_is_read_on_a_click_and_shown_side_by_side(console, agent_url):
    def readings():
        return [it for it in console.api("changes")["items"] if it["action"] == "capture.read"]

    console.gateway.json("agent", "add", agent_url(PYTHON_03), "--name", "old")
    console.send("old", "echo")
    console.sign_in("agents/old/settings")
    console.submit("Capture its calls", {}, "Capture")
    expect(console.title).to_contain_text("capturing")
    console.send("old", MARKUP, data={"order": LARGE})

    captured, earlier = console.api("receipts?agent=old")["items"]
    console.visit(f"receipts/{earlier['id']}")
    console.click("Show the content")
    expect(console.panel("Content")).to_contain_text("Nothing of this call is kept")
    console.visit(f"receipts/{captured['id']}")
    assert readings() == []
    console.click("Show the content")
    sides = console.page.locator(".side")
    expect(sides).to_contain_text(
        [
            re.compile(f"1.0.*ROLE_USER.*{LARGE}", re.DOTALL),
            re.compile(f'0.3.*"user".*{LARGE}', re.DOTALL),
        ]
    )
    left, right = (side.locator("pre").first.bounding_box() for side in sides.all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    expect(console.page.locator("main img, main script")).to_have_count(0)
    assert (len(readings()), console.axe_violations()) == (1, [])

    console.visit("agents/old/settings")
    console.submit("Stop capturing", {}, "Stop and delete")
    expect(console.title).not_to_contain_text("capturing")


def test_the_map_lays_out_cycles_without_two_things_in_one_place(console):
    console.sign_in()
    script = """async (edges) => {
        const { layOut } = await import("./console/pages/registry/graph.js");
        return layOut(edges.map(([from, to]) => ({ from, to }))).paths;
    }"""
    paths = console.page.evaluate(script, ["bc", "ab", "cb", "cc", "ad", "cd", "xy", "yx"])
    assert [it["isReversed"] for it in paths] == [0, 0, 1, 1, 0, 0, 0, 1]
    columns = [[place["column"] for place in it["path"]] for it in paths]
    assert columns == [[1, 2], [0, 1], [1, 2], [2, 2], [0, 1, 2, 3], [2, 3], [0, 1], [0, 1]]
    # Six nodes, and the two columns that one edge crosses.
    assert len({(at["column"], at["row"]) for it in paths for at in it["path"]}) == 8
