"""An agent on Google ADK: adk_agent.py PORT."""

import sys

import uvicorn
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import Agent
from google.adk.integrations.openai import OpenAILlm
from google.adk.tools import FunctionTool


def pay(amount: int) -> str:
    """Pays a bill."""
    return f"paid {amount}"


port = int(sys.argv[1])
cashier = Agent(
    name="cashier",
    description="Pays bills, once that is confirmed.",
    model=OpenAILlm(model="mock"),
    tools=[FunctionTool(pay, require_confirmation=True)],
)
uvicorn.run(to_a2a(cashier, host="127.0.0.1", port=port), host="127.0.0.1", port=port)
