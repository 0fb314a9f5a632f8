"""A web app in Chromium that calls the gateway from another origin."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from browser import chromium
from calls import saying

FETCH = """async ([url, token, body]) => {
    const headers = {
        authorization: `Bearer ${token}`,
        "content-type": "application/json",
        accept: "application/json, text/event-stream",
        "a2a-version": "1.0",
    };
    const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
    const answer = await fetch(url, options).catch(() => null);
    return answer && [answer.status, answer.headers.get("attache-receipt"), await answer.text()];
}"""


@contextmanager
def site(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def rpc(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def test_only_the_named_app_calls_agents_and_none_the_admin_api(attache, demo_url, tmp_path):
    with (
        site(tmp_path) as app,
        site(tmp_path) as stranger,
        attache.gateway("--cors-origin", app, "--agent", f"demo={demo_url}") as gateway,
        chromium() as browser,
    ):
        key, page = gateway.json("key", "create", "web")["key"], browser.new_page()

        def fetch(path, body=None, token=key):
            return page.evaluate(FETCH, [gateway.url + path, token, body])

        page.goto(app)
        assert fetch("/agents/demo/.well-known/agent-card.json")[0] == 200
        _, receipt, events = fetch("/agents/demo/", rpc("SendStreamingMessage", saying("echo hi")))
        assert events.count("data:") > 1 and "TASK_STATE_COMPLETED" in events
        assert gateway.json("receipts", "show", receipt)["caller"] == "web"
        assert fetch("/agents/demo/", rpc("ListTasks", {}), "wrong")[0] == 401
        delegate = {"name": "delegate", "arguments": {"agent": "demo", "text": "echo by-mcp"}}
        assert "by-mcp" in fetch("/mcp", rpc("tools/call", delegate))[2]
        for path in ("/api/v1/agents", "/metrics"):
            assert fetch(path, token=gateway.token) is None

        page.goto(stranger)
        assert fetch("/agents/demo/", rpc("ListTasks", {})) is None
        assert fetch("/mcp", rpc("tools/list", {})) is None
