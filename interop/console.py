"""Drives the console in a browser as an operator would, and slows or fails its requests."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from playwright.sync_api import Browser, Error, Locator, Page, Route, expect

from browser import PATIENCE_MS
from calls import call, eventually, request, saying
from harness import ENV, Gateway

MARKUP = "<img src=x onerror=\"document.title='broken'\"><script>alert(1)</script>"
# JSON.parse would make 12345678901234567000 of it.
LARGE = 12345678901234567891


@cache
def axe_source() -> str:
    return (ENV / "lint/node_modules/axe-core/axe.min.js").read_text()


@dataclass
class Held:
    """Requests that the browser has made, and that wait until the test lets them go."""

    page: Page
    routes: list[Route] = field(default_factory=list)
    is_holding: bool = True

    def wait(self) -> None:
        # Playwright hands over a request only during one of its own calls.
        eventually(lambda: self.page.evaluate("true") and self.routes)

    def release(self) -> None:
        self.wait()
        self.is_holding = False
        for route in self.routes:
            # The page may have cancelled it.
            with suppress(Error):
                route.continue_()


@dataclass
class Console:
    page: Page
    gateway: Gateway

    def sign_in(self, place: str = "", token: str = "") -> None:
        self.page.goto(f"{self.gateway.url}/#/{place}")
        self.page.get_by_label("Operator token").fill(token or self.gateway.token)
        self.page.keyboard.press("Enter")
        self.wait_for_page()

    def sign_in_as(self, role: str, *flags: str, place: str = "") -> None:
        made = self.gateway.json("operator", "create", f"the-{role}", "--role", role, *flags)
        self.sign_in(place, made["key"])

    def wait_for_page(self) -> None:
        expect(self.page.locator("main[aria-busy=false]")).to_be_visible()

    def visit(self, place: str) -> None:
        """Goes there within the running console, and waits until the page is drawn."""
        script = """place => new Promise((arrived) => {
            addEventListener("hashchange", () => setTimeout(arrived), { once: true });
            if (location.hash === place) arrived();
            location.hash = place;
        })"""
        self.page.evaluate(script, f"#/{place}")
        self.wait_for_page()

    @property
    def front(self) -> Locator:
        """The topmost dialog, or else the whole page."""
        return self.page.locator("body, dialog").last

    @property
    def rows(self) -> Locator:
        return self.page.locator("tbody tr")

    @property
    def title(self) -> Locator:
        return self.page.get_by_role("heading", level=1)

    @property
    def announcements(self) -> Locator:
        return self.page.get_by_role("region", name="Messages")

    def panel(self, title: str) -> Locator:
        heading = self.page.get_by_role("heading", name=re.compile(f"^{title}"), level=2)
        return self.page.locator("section").filter(has=heading)

    def field(self, label: str) -> Locator:
        return self.front.get_by_label(label, exact=True).filter(visible=True)

    def click(self, name: str, role: Any = "button") -> None:
        self.front.get_by_role(role, name=name, exact=True).click()

    def follow(self, name: str) -> None:
        self.click(name, "link")
        self.wait_for_page()

    def fill(self, values: dict[str, str | bool]) -> None:
        for label, value in values.items():
            control = self.field(label)
            if isinstance(value, bool):
                control.set_checked(value)
            elif control.evaluate("it => it.tagName") == "SELECT":
                control.select_option(value)
            else:
                control.fill(value)

    def unfold(self, summary: str) -> None:
        self.front.locator("summary", has_text=summary).click()

    def submit(self, opener: str, values: dict[str, str | bool], button: str) -> None:
        """Opens a dialog, fills it in, and waits until its work has succeeded."""
        self.click(opener)
        self.fill(values)
        self.finish(button)

    def finish(self, button: str) -> None:
        self.click(button)
        expect(self.page.locator("dialog form")).to_have_count(0)

    def take_secret(self) -> str:
        secret = self.page.locator(".secret pre").inner_text()
        self.click("I have saved it")
        return secret

    def saved_by(self, button: str) -> bytes:
        with self.page.expect_download() as download:
            self.click(button)
        return download.value.path().read_bytes()

    def hold(self, method: str, pattern: str) -> Held:
        """`pattern` is a regular expression for what follows `/api/v1/`."""
        held = Held(self.page)

        def handle(route: Route) -> None:
            if held.is_holding and route.request.method == method:
                held.routes.append(route)
            else:
                route.fallback()

        self.page.route(re.compile(f"/api/v1/{pattern}"), handle)
        return held

    @contextmanager
    def failing(self, pattern: str, status: int = 0) -> Iterator[None]:
        """Those requests get `status` as from a proxy, or without one lose their connection."""
        address = re.compile(f"/api/v1/{pattern}")
        self.page.route(address, lambda it: it.fulfill(status=status) if status else it.abort())
        yield
        self.page.unroute(address)

    def axe_violations(self) -> list[str]:
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(axe_source())
        # Without `preload`, axe would fetch the style sheets, which the policy refuses.
        # Behind a dialog the page is inert, so only the dialog is looked at.
        script = """it => axe.run(it.matches("dialog") ? it : document,
            { preload: false, resultTypes: ["violations"] })"""
        found = self.front.evaluate(script)
        return [f"{it['id']}: {one['html']}" for it in found["violations"] for one in it["nodes"]]

    def api(self, path: str, body: Any = None, method: str = "") -> Any:
        with request(self.gateway.url, f"/api/v1/{path}", self.gateway.token, body, method) as it:
            text = it.read()
            if it.status >= 400:
                raise AssertionError(f"{path}: {text!r}")
            return json.loads(text or "null")

    def send(self, agent: str, text: str, key: str = "", data: Any = None, **config: Any) -> Any:
        """Sends a message as a caller does, and gives the result."""
        params = saying(text) | {"configuration": config}
        params["message"]["parts"] += [{"data": data}] if data else []
        answer = json.load(call(self.gateway.url, key, "SendMessage", params, agent))
        return answer.get("result") or answer


@contextmanager
def open_console(browser: Browser, gateway: Gateway) -> Iterator[Console]:
    """Fails if a script throws, the policy refuses anything, or another host is asked."""
    faults: list[object] = []
    hosts: set[str] = set()
    # Far from UTC, so that a time which is taken for the wrong zone shows.
    with browser.new_context(timezone_id="Asia/Tokyo", locale="en-GB") as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda it: faults.append(it.text) if "Policy" in it.text else None)
        context.on("request", lambda one: hosts.add(one.url.split("/")[2].split(":")[0]))
        yield Console(context.new_page(), gateway)
    if faults or hosts != {"127.0.0.1"}:
        raise AssertionError(f"faults: {faults}; hosts: {hosts}")
