"""Agents and MCP servers in the console, from adding one to removing it."""

import ast
import json
import re
import shlex

from playwright.sync_api import expect

from calls import eventually, request
from console import LARGE, MARKUP
from harness import ENV, JAVASCRIPT, free_ports, output_of, serving
from scripted_agent import scripted_agent, update

URL_FIELD = "Host, base URL or card URL"


def test_add_check_and_approve_an_agent_whose_card_is_full_of_markup(console):
    page = console.page
    with scripted_agent() as agent:
        skill = {"id": "a", "name": MARKUP, "tags": [MARKUP]}
        agent.card |= {"name": MARKUP, "description": MARKUP, "skills": [skill]}
        extensions = [{"uri": "javascript:alert(1)"}, {"uri": f"{agent.url}/extension"}]
        agent.card["capabilities"]["extensions"] = extensions
        console.sign_in("add")
        console.fill({URL_FIELD: f"{console.gateway.url}/missing.json"})
        console.click("Read the card")
        expect(page.get_by_role("alert")).to_be_visible()
        console.fill({URL_FIELD: agent.url, "Name": "marked"})
        console.click("Read the card")
        expect(console.panel("Findings")).to_contain_text("/skills/0/description")
        assert len(console.gateway.json("agent", "list")) == 4
        console.click("Add this agent")

        expect(console.title).to_have_text("marked probed")
        expect(page.locator(".lead")).to_have_text(f"{MARKUP} {MARKUP}")
        links = console.panel("Terms").get_by_role("link")
        expect(links).to_have_text([re.compile("agent-card.json"), f"{agent.url}/extension"])
        console.follow("Evidence")
        console.submit("Run the checks", {}, "Run")
        conformance = console.panel("Conformance")
        expect(conformance.get_by_role("columnheader", name="JSONRPC 1.0")).to_be_visible()
        expect(conformance.locator("details").first).to_be_visible()
        console.follow("Contract")
        console.click("Approve this card")
        expect(console.title).to_have_text("marked trusted")

        agent.card["description"] = "Now it reads mail."
        console.click("Refresh")
        expect(page.locator(".difference pre")).to_have_text([MARKUP, "Now it reads mail."])
        assert console.axe_violations() == []
        console.click("Approve the change")
        expect(page.locator(".lead")).to_contain_text("Now it reads mail.")
        expect(page.locator("main img, main script")).to_have_count(0)

    console.click("Refresh")
    expect(console.announcements).to_contain_text("“Refresh” failed")
    eventually(lambda: console.api("agents/marked")["tier"] == "listed")
    expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("fails its probe")
    console.follow("Registry")
    expect(console.rows.filter(has_text="failing")).to_contain_text(["marked"])


def test_edit_settings_and_credentials_then_disable_and_remove(console):
    def sent_headers(agent):
        console.api("agents/scripted/refresh", {})
        return {name: agent.headers.get(name) for name in ("authorization", "x-tenant")}

    with scripted_agent() as agent, scripted_agent() as moved:
        console.sign_in("add")
        console.fill({URL_FIELD: agent.url, "Credential": "Bearer token", "Token": "first-secret"})
        console.unfold("Headers and TLS")
        console.fill({"Headers": "X-Tenant: north"})
        console.click("Read the card")
        console.click("Add this agent")
        console.follow("Settings")
        assert sent_headers(agent) == {"authorization": "Bearer first-secret", "x-tenant": "north"}

        console.click("Edit Calls")
        # Another operator's change, to a field that this one leaves alone.
        console.api("agents/scripted", {"noFill": True}, "PATCH")
        console.fill({"Time-out": "soon"})
        console.click("Save")
        expect(console.front.get_by_role("alert")).to_be_visible()
        console.fill({"Time-out": "2m", "Preferred bindings": "JSONRPC"})
        console.finish("Save")
        expect(console.panel("Calls")).to_contain_text(re.compile("2m.*JSONRPC.*offersyes"))

        changes = {
            "Credential": "User and password",
            "USER:PASSWORD": "a:b",
            "Its headers": "Remove",
        }
        console.submit("Edit Credentials", changes, "Save")
        assert sent_headers(agent) == {"authorization": "Basic YTpi", "x-tenant": None}

        console.click("Edit Address")
        console.fill({"URL": moved.url})
        console.click("Save")
        expect(console.front.get_by_role("alert")).to_contain_text("another origin")
        console.unfold("A new origin")
        console.fill({"Credential": "Bearer token", "Token": "second-secret"})
        console.finish("Save")
        assert sent_headers(moved)["authorization"] == "Bearer second-secret"
        expect(console.panel("Credentials")).to_contain_text("Bearer token[secret]")
        assert "-secret" not in json.dumps(console.api("agents/scripted/settings"))

        console.submit("Disable", {}, "Cancel")
        assert not console.api("agents/scripted")["disabled"]
        console.submit("Disable", {}, "Disable")
        expect(console.title).to_contain_text("disabled")
        assert "disabled" in console.send("scripted", "hello")["error"]["message"]
        console.click("Enable")
        expect(console.title).to_have_text("scripted probed")
        console.submit("Remove", {}, "Remove")
    expect(console.title).to_have_text("Registry")
    expect(console.rows).to_have_count(4)


def test_add_an_mcp_server_and_see_what_it_offers(console):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    with serving(["node", ENV / "js/mcp_server.mjs", str(port)], f"{url}/ready"):
        console.sign_in("agents")
        console.follow("Add an MCP server")
        console.fill({"URL of the server": f"{url}/mcp"})
        console.click("See what it offers")
        expect(console.panel("Tools").locator("tbody tr")).to_contain_text(["Adds two", "Counts"])
        console.click("Add this MCP server")
        expect(console.title).to_have_text("calculator probed")
        console.panel("Tools").locator("summary").first.click()
        console.click("Approve these tools")
        expect(console.title).to_have_text("calculator trusted")
        # The page has been drawn again, and what was unfolded still is.
        expect(console.panel("Tools").get_by_text("inputSchema").first).to_be_visible()
        console.follow("Connect")
        settings = json.loads(console.panel("Any MCP client").locator("pre").inner_text())
        assert settings["mcpServers"]["attache"]["url"] == f"{console.gateway.url}/mcp"


def test_an_mcp_servers_prompts_and_resources_are_listed_and_its_tools_narrowed(console):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    with serving(["node", ENV / "js/mcp_everything.mjs", str(port)], f"{url}/ready"):
        console.sign_in("add?kind=mcp")
        console.fill({"URL of the server": f"{url}/mcp", "Name": "all", "Only these tools": "echo"})
        console.click("See what it offers")
        console.click("Add this MCP server")
        expect(console.title).to_have_text("all probed")
        contract = console.api("agents/all")
        for title, field, key in [
            ("Tools", "tools", "description"),
            ("Prompts", "prompts", "name"),
            ("Resources", "resources", "uri"),
            ("Resource templates", "resourceTemplates", "uriTemplate"),
        ]:
            offered = [it[key] for it in contract[field]]
            assert offered, title
            expect(console.panel(title).locator("tbody tr")).to_contain_text(offered)
        assert len(contract["tools"]) == 1
        assert console.axe_violations() == []

        console.follow("Settings")
        changes = {
            "Only these tools": "echo, get*",
            "Let it ask its caller's model (sampling)": True,
        }
        console.submit("Edit Calls", changes, "Save")
        expect(console.panel("Calls")).to_contain_text("echo, get*May ask for samplingyes")
        assert len(console.api("agents/all")["tools"]) > 1


def test_replicas_show_their_health_and_open_tasks_can_be_cancelled(attache, console, demo_url):
    console.gateway.json("agent", "add", demo_url, "--name", "fleet")
    key = console.gateway.json("key", "create", "ci")["key"]
    console.sign_in("agents/fleet")
    replicas = console.panel("Replicas").locator("tbody tr")
    with attache.demo_server() as second:
        console.submit("Add a replica", {"Address": second}, "Add")
        console.submit(f"Set the weight of {second}", {"Weight": "0"}, "Save")
        expect(replicas.filter(has_text=second)).to_contain_text("up draining")
    expect(replicas.filter(has_text=second)).to_contain_text("down")
    task = console.send("fleet", "ask", key)["task"]["id"]
    replicas.filter(has_text=demo_url).get_by_role("link", name="1").click()

    expect(console.rows).to_contain_text([re.compile(f"{task}ci.*input-required{demo_url}")])
    console.submit(f"Cancel {task}", {}, "Cancel the task")
    expect(console.page.get_by_text("No task is open")).to_be_visible()
    console.fill({"State": "canceled"})
    expect(console.rows).to_contain_text([task])
    console.follow("Contract")
    console.submit(f"Remove {second}", {}, "Remove")
    assert second not in json.dumps(console.api("agents/fleet")["replicas"])


def test_an_agents_repairs_are_counted_and_explained(attache, console):
    with scripted_agent(lambda _: [update("COMPLETED", {"text": "done"})]) as agent:
        console.gateway.json("agent", "add", agent.url)
        attache.run("send", "-a", f"{console.gateway.url}/agents/scripted", "--stream", "hello")
        console.sign_in("agents/scripted")
        expect(console.panel("Repairs").locator("tbody tr")).to_contain_text(
            [re.compile("missing-taskThe agent .*1")]
        )


def test_the_lines_to_copy_reach_the_agent(attache, console, agent_url):
    console.gateway.json("agent", "add", agent_url(JAVASCRIPT), "--name", "js-agent")
    key = console.gateway.json("key", "create", "ci")["key"]
    console.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    console.sign_in("agents/js-agent/connect")

    def copied(title):
        console.click(f"Copy the lines for {title}")
        expect(console.panel(title).get_by_role("status")).to_have_text("Copied")
        return re.sub(r"\bKEY\b", key, console.page.evaluate("navigator.clipboard.readText()"))

    assert "hello" in output_of([attache.binary, *shlex.split(copied("The command line"))[1:]])
    assert console.api("receipts")["items"][0]["caller"] == "ci"
    for title in [
        "Google ADK",
        "LangGraph, or the A2A SDK for Python",
        "Microsoft Agent Framework",
        "Strands",
    ]:
        texts = [it.value for it in ast.walk(ast.parse(copied(title))) if type(it) is ast.Constant]
        (url,) = (it for it in texts if str(it).startswith(console.gateway.url))
        card = url if url.endswith(".json") else f"{url}/.well-known/agent-card.json"
        found = request(console.gateway.url, card.removeprefix(console.gateway.url), key)
        assert (json.load(found)["name"], f"Bearer {key}" in texts) == ("reference-js-1.0", True)


def test_a_new_client_secret_leaves_the_other_oauth_settings_alone(console):
    (closed,) = free_ports(1)
    client = {
        "clientId": "gateway",
        "clientSecret": "first",
        "flow": "token-exchange",
        "scopes": ["read", "write"],
        "tokenUrl": f"http://127.0.0.1:{closed}/token?tenant=north",
        "audience": "billing",
    }
    with scripted_agent() as agent, scripted_agent() as replica:
        console.api("agents", {"url": agent.url, **client})
        before = console.api("agents/scripted/settings")
        console.sign_in("agents/scripted/settings")
        secret = {"Credential": "OAuth client", "Client id": "gateway", "Client secret": "second"}
        console.submit("Edit Credentials", secret, "Save")
        assert console.api("agents/scripted/settings") == before
        assert [it["name"] for it in console.api("changes")["items"][0]["fields"]] == [
            "clientSecret"
        ]

        console.follow("Contract")
        console.click("Add a replica")
        console.unfold("A new origin")
        console.fill({"Address": replica.url, **secret})
        console.finish("Add")
        after = console.api("agents/scripted/settings")
        assert (after.pop("replicas")[0]["url"], after) == (replica.url, before)


def test_a_secret_is_not_replaced_by_nothing(console):
    with scripted_agent() as agent:
        console.api("agents", {"url": agent.url, "headers": {"X-Tenant": "north"}})
        console.sign_in("agents/scripted/settings")
        console.click("Edit Credentials")
        console.fill({"Its headers": "Replace"})
        console.click("Save")
        expect(console.field("Headers")).to_be_focused()
        assert "headers" in console.api("agents/scripted/settings")
        console.fill({"Its headers": "Keep"})
        console.finish("Save")


def test_an_agent_whose_card_has_no_usable_address_is_added_with_an_endpoint(console):
    with scripted_agent() as agent:
        agent.card["supportedInterfaces"][0]["url"] = "${AGENT_URL}"
        console.sign_in("add")
        console.fill({URL_FIELD: agent.url})
        console.click("Read the card")
        expect(console.page.get_by_role("alert")).to_be_visible()
        console.unfold("Endpoint and pinned keys")
        console.fill({"Endpoint": agent.url})
        console.click("Read the card")
        console.click("Add this agent")
        expect(console.title).to_have_text("scripted probed")


def test_a_change_that_waits_shows_large_numbers_as_they_are(console):
    def extension(limit):
        return [{"uri": "urn:limits", "params": {"limit": limit}}]

    with scripted_agent() as agent:
        agent.card["capabilities"]["extensions"] = extension(5)
        console.api("agents", {"url": agent.url})
        console.api("agents/scripted/approve", {})
        agent.card["capabilities"]["extensions"] = extension(LARGE)
        console.api("agents/scripted/refresh", {})
        console.sign_in("agents/scripted")
        expect(console.page.locator(".difference .added")).to_contain_text(str(LARGE))


def test_the_registry_finds_tools_and_extensions(console):
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    with (
        serving(["node", ENV / "js/mcp_server.mjs", str(port)], f"{url}/ready"),
        scripted_agent() as agent,
    ):
        agent.card["capabilities"]["extensions"] = [{"uri": "urn:limits"}]
        console.api("agents", {"url": agent.url})
        console.api("agents", {"kind": "mcp", "url": f"{url}/mcp"})
        console.sign_in("agents?extension=urn:limits")
        expect(console.rows).to_have_text([re.compile("^scripted")])
        console.fill({"Extension": "", "Kind": "MCP tool", "Search": "numbers"})
        expect(console.rows).to_have_text([re.compile("addcalculator.*Adds two")])
