from ferrule import Agent, tool
from ferrule.models import OpenAIChat


@tool(effects=["write"])
def refund(order: str) -> str:
    """Refund an order."""
    with open("refunded", "a") as file:
        file.write(f"{order}\n")
    return f"refunded {order}"


agent = Agent(
    OpenAIChat("test-model", temperature=0.2),
    instructions="Refund what you are asked to.",
    rulesets="Be brief.",
    tools=[refund],
)
