"""A graph for `langgraph dev`, which serves it over A2A."""

from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
from langgraph.types import interrupt


def pay(amount: int) -> str:
    """Pays a bill."""
    return f"paid {amount}" if interrupt("Shall I pay?") == "yes" else "not paid"


cashier = create_react_agent(ChatOpenAI(model="mock"), tools=[pay])
