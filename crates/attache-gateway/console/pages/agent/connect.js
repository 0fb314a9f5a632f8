// The tab with lines to copy that connect a framework or a harness. They follow `docs/frameworks.md`
// and `docs/harnesses.md`, and hold only the gateway's own address and the agent's name in the registry.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { copyable } from "../../ui/copy.js";
import { panel } from "../../ui/layout.js";
import { code, link } from "../../ui/marks.js";

const HTTP_CLIENT = 'http = httpx.AsyncClient(headers={"Authorization": "Bearer KEY"}, timeout=60)';

/** @param {Page} page */
export async function connectTab(page) {
  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    /** @type {Api.Contract} */
    const { name, kind, gatewayUrl } = await get(["agents", page.item], signal);
    return { name, kind, url: gatewayUrl.replace(/\/$/, "") };
  };
  const view = await page.view(load, ({ name, kind, url }) => {
    const mcp = kind === "mcp" ? url : `${url.slice(0, url.lastIndexOf("/agents/"))}/mcp`;
    const all = { ...(kind === "a2a" && frameworks(name, url)), ...harnesses(mcp) };
    const through =
      kind === "mcp"
        ? ["Its tools are there as ", code(`${name}__TOOL`), "."]
        : ["An MCP client reaches it with the tool ", code("delegate"), "."];
    return [
      h(
        "p",
        "In place of ",
        code("KEY"),
        ", put a ",
        link("key", ["keys"]),
        " of the caller's own. ",
        through,
      ),
      Object.entries(all).map(([title, lines]) =>
        panel(title, copyable(lines.join("\n"), `the lines for ${title}`)),
      ),
    ];
  });
  return view.element;
}

/** @param {string} name @param {string} url */
function frameworks(name, url) {
  // ADK wants a name that Python would take for a variable.
  const identifier = name.replace(/\W/g, "_").replace(/^\d/, "_$&");
  /** @param {string[]} imports @param {string[]} lines */
  const python = (imports, lines) => ["import httpx", ...imports, "", HTTP_CLIENT, ...lines];
  return {
    "The command line": [`attache send -a ${url} --bearer KEY hello`],
    "Google ADK": python(
      ["from google.adk.agents.remote_a2a_agent import RemoteA2aAgent"],
      [
        `card = "${url}/http/.well-known/agent-card.json"`,
        `agent = RemoteA2aAgent("${identifier}", card, httpx_client=http)`,
      ],
    ),
    "LangGraph, or the A2A SDK for Python": python(
      ["from a2a.client import ClientConfig, ClientFactory"],
      [
        "factory = ClientFactory(ClientConfig(httpx_client=http))",
        `agent = await factory.create_from_url("${url}")`,
      ],
    ),
    "Microsoft Agent Framework": python(
      ["from agent_framework.a2a import A2AAgent"],
      [
        `agent = A2AAgent(name="${name}", url="${url}", http_client=http)`,
        'answer = await agent.run("hello", session=agent.create_session())',
      ],
    ),
    Strands: python(
      ["from a2a.client import ClientConfig", "from strands.agent.a2a_agent import A2AAgent"],
      [
        `agent = A2AAgent("${url}", client_config=ClientConfig(httpx_client=http))`,
        'answer = await agent.invoke_async("hello")',
      ],
    ),
  };
}

/** @param {string} url Of the gateway's MCP endpoint. */
function harnesses(url) {
  /** @param {object} attache */
  const settings = (attache) => [JSON.stringify({ mcpServers: { attache } }, null, 2)];
  const args = ["mcp", "stdio", "--server", url.replace(/\/mcp$/, "")];
  return {
    "Any MCP client": settings({ type: "http", url, headers: { Authorization: "Bearer KEY" } }),
    "An MCP client that only starts programs": settings({
      command: "attache",
      args,
      env: { ATTACHE_KEY: "KEY" },
    }),
    Hermes: [
      "mcp_servers:",
      "  attache:",
      `    url: ${url}?answer=once`,
      "    headers:",
      "      Authorization: Bearer KEY",
    ],
  };
}
