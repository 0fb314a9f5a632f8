"""Search by words and, with a real model, by meaning, through MCP and the command line."""

from contextlib import ExitStack

import pytest

from searching import MEANING, WORDS, embeddings, registered, search, wait_for_meaning
from test_mcp import caller

# No name or description has a word of the queries that only meaning can answer.
DESCRIPTIONS = {
    "billing": "Issues refunds for paid invoices",
    "deployer": "Deploys Kubernetes services",
    "helpdesk": "Resets passwords and unlocks accounts",
    "kitchen": "Suggests recipes for the ingredients at hand",
    "legal": "Reviews contracts for risky clauses",
    "people": "Approves employees' requests for vacations and sick leave",
    "translator": "Translates documents between English and German",
    "weather": "Forecasts rain, wind and temperature",
}
CARDS = {
    name: {"name": name, "description": text, "skills": [{"id": name, "description": text}]}
    for name, text in DESCRIPTIONS.items()
}


def through_mcp(gateway, query):
    with caller(gateway) as client:
        found = client.call("search_agents", query=query)
    return [match["name"] for match in found["structuredContent"]["agents"]]


def through_command_line(gateway, query):
    return [match["name"] for match in gateway.json("agent", "search", query)]


WAYS = (through_mcp, through_command_line)


@pytest.fixture(scope="module")
def by_words(attache):
    with attache.gateway() as gateway, registered(gateway, CARDS):
        yield gateway


@pytest.fixture(scope="module")
def by_meaning(attache):
    with embeddings() as flags, attache.gateway(*flags) as gateway, registered(gateway, CARDS):
        wait_for_meaning(gateway)
        yield gateway


@pytest.mark.parametrize("find", WAYS)
@pytest.mark.parametrize("query", ["kubernetes", "kube"])
def test_a_word_or_its_start_finds_an_agent(by_words, find, query):
    assert find(by_words, query) == ["deployer"]


def test_without_an_endpoint_the_ranking_is_by_words(by_words):
    assert search(by_words, "kube")["ranking"] == WORDS


@pytest.mark.parametrize("find", WAYS)
@pytest.mark.parametrize(
    ("query", "agent"), [("money back", "billing"), ("holiday", "people"), ("kube", "deployer")]
)
def test_a_real_model_finds_an_agent_by_meaning(by_meaning, find, query, agent):
    assert find(by_meaning, query)[:1] == [agent]
    assert search(by_meaning, query)["ranking"] == MEANING


@pytest.mark.parametrize("find", WAYS)
def test_time_off_finds_the_agent_for_vacations(by_meaning, find):
    """This small model itself puts the weather nearer, with a cosine of 0.21 against 0.16."""
    assert find(by_meaning, "time off")[:2] == ["weather", "people"]


def test_words_still_work_once_the_endpoint_is_down(attache):
    with ExitStack() as endpoint:
        flags = endpoint.enter_context(embeddings())
        with attache.gateway(*flags) as gateway, registered(gateway, CARDS):
            wait_for_meaning(gateway)
            endpoint.close()
            # This query is new to the gateway, so no vector that it kept can answer it.
            for find in WAYS:
                assert find(gateway, "kube") == ["deployer"]
            assert search(gateway, "kube")["ranking"] == WORDS
