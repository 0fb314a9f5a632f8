"""The admin API against its own OpenAPI description."""

import json
import sys
from pathlib import Path

from calls import request
from harness import run

# Any address that schemathesis made up would be looked up and fetched.
OWN_ADDRESSES = """
import schemathesis

NAMES = ("url", "endpoint", "jwks", "issuer", "tokenUrl", "guard")

def replace_addresses(value):
    for name, inner in value.items() if isinstance(value, dict) else []:
        if name in NAMES and isinstance(inner, str):
            value[name] = "{url}"
        elif name in ("replica", "replicas") and isinstance(inner, list):
            value[name] = ["{url}" if isinstance(one, str) else one for one in inner]
    values = list(value.values()) if isinstance(value, dict) else value
    for inner in values if isinstance(values, list) else []:
        replace_addresses(inner)

@schemathesis.hook
def before_call(context, case, kwargs):
    replace_addresses(case.body)
"""


def test_schemathesis_finds_no_fault(attache, demo_url, tmp_path):
    (tmp_path / "hooks.py").write_text(OWN_ADDRESSES.format(url=demo_url))
    settings = Path(__file__).with_name("schemathesis.toml").read_text()
    (tmp_path / "settings.toml").write_text(f'hooks = "{tmp_path}/hooks.py"\n{settings}')
    with attache.gateway("--demo") as gateway:
        attache.json("send", "-a", f"{gateway.url}/agents/legacy", "echo")
        attache.run("task", "get", "none", "-a", f"{gateway.url}/agents/legacy")
        tool = ["env", "-C", tmp_path, Path(sys.executable).with_name("schemathesis")]
        target = [f"{gateway.url}/api/v1/openapi.json", f"-HAuthorization: Bearer {gateway.token}"]
        result = run([*tool, "--config-file", "settings.toml", "run", *target], seconds=900)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_list_pages_to_its_end(attache):
    with attache.gateway("--demo") as gateway:
        for name in "abc":
            gateway.json("key", "create", name)
            gateway.json("operator", "create", name, "--role", "metrics")
            attache.json("send", "-a", f"{gateway.url}/agents/legacy", "echo")

        def page(path, query):
            return json.load(request(gateway.url, f"/api/v1/{path}?{query}", gateway.token))

        for path in ["agents", "search", "keys", "operators", "changes", "receipts"]:
            whole, pages = page(path, "")["items"], [page(path, "limit=2")]
            while pages[-1]["next"]:
                pages.append(page(path, f"limit=2&cursor={pages[-1]['next']}"))
            assert len(pages) > 1 and [one for it in pages for one in it["items"]] == whole, path
