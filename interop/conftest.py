from contextlib import ExitStack
from functools import cache

import pytest

from harness import Attache, official_agent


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
