"""An agent on Strands: strands_agent.py PORT [compliant].

By default it streams its words in status updates, and with `compliant` as chunks of an artifact.
"""

import sys

from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer


@tool(context=True)
def pay(amount: int, tool_context: ToolContext) -> str:
    """Pays a bill."""
    answer = tool_context.interrupt("confirm", reason="Shall I pay?")
    return f"paid {amount}" if answer == "yes" else "not paid"


def cashier(context_id: str) -> Agent:
    return Agent(
        name="cashier",
        description="Pays bills, once that is confirmed.",
        model=OpenAIModel(model_id="mock"),
        tools=[pay],
        callback_handler=None,
    )


A2AServer(
    agent_factory=cashier,
    host="127.0.0.1",
    port=int(sys.argv[1]),
    enable_a2a_compliant_streaming="compliant" in sys.argv[2:],
).serve()
