from contextlib import ExitStack
from functools import cache

import pytest

from browser import chromium
from console import open_console
from harness import Attache, official_agent
from postgres import running_postgres


@pytest.fixture(scope="session")
def attache():
    return Attache.build()


@pytest.fixture(scope="session")
def demo_url(attache):
    with attache.demo_server() as url:
        yield url


@pytest.fixture(scope="session")
def agent_url():
    """`agent_url(sdk, *options)` starts that official agent on first use, and keeps it running."""
    with ExitStack() as running:
        yield cache(lambda sdk, *options: running.enter_context(official_agent(sdk, *options)))


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    """The flags of a gateway. There are none for SQLite."""
    if request.param == "sqlite":
        yield ()
        return
    with running_postgres() as server:
        yield ("--database-url", server.url, "--secret-key", "0123456789abcdef" * 2)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, so it must not outlast the module that uses it."""
    with chromium() as running:
        yield running


@pytest.fixture
def demo_gateway(attache):
    with attache.gateway("--demo") as running:
        yield running


@pytest.fixture
def console(browser, demo_gateway):
    """The console of a gateway that has the demo's agents."""
    with open_console(browser, demo_gateway) as opened:
        yield opened
