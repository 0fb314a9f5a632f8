from contextlib import ExitStack
from functools import cache

import pytest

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
