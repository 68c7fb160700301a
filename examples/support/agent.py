"""The support agent: its tools, its checks and the type of its answer."""

import re

from pydantic import BaseModel
from shop import Account, Order

from ferrule import Agent, Blocked, Guardrail, Retry, RunContext, ToolError, tool
from ferrule.toolkits import AskTools


class Reply(BaseModel):
    text: str
    resolved: bool


@tool(read_only=True)
def list_orders(context: RunContext[Account]) -> list[Order]:
    """The customer's orders."""
    return context.deps.orders()


@tool(effects=["write"], idempotent=True, approval=True)
def refund(order_id: int, context: RunContext[Account]) -> str:
    """Refund one of the customer's orders in full."""
    order = next((order for order in context.deps.orders() if order.id == order_id), None)
    if order is None:
        raise ToolError("This customer has no such order.")
    context.deps.refund(order, context.idempotency_key)
    context.state.setdefault("refunded", []).append(order.id)
    return f"Refunded {order.euros} euros."


def no_card_numbers(text: str, context: RunContext[Account]) -> None:
    if re.search(r"(?:\d[ -]?){13,19}", text):
        raise Blocked("Please never send us a card number.")


def no_promises(reply: Reply, context: RunContext[Account]) -> None:
    if "guarantee" in reply.text.lower():
        raise Retry("Promise nothing. Say only what was done.")


agent = Agent(
    name="support",
    instructions=[
        "You help a shop's customers. If it is not clear which order they mean, ask.",
        lambda context: f"You serve {context.user}.",
    ],
    tools=[list_orders, refund, AskTools()],
    deps_type=Account,
    output_schema=Reply,
    hooks=Guardrail(input=no_card_numbers, output=no_promises),
)
