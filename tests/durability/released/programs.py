"""The programs whose sessions version 0.1.0 left here. They use only names that its manual shows."""

import operator
import os
from typing import Annotated, TypedDict

from ferrule import Agent, tool
from ferrule.graph import START, MessagesState, StateGraph, ToolNode, interrupt, once
from ferrule.messages import AIMessage
from ferrule.testing import ScriptedModel
from ferrule.toolkits import FileTools
from ferrule.workflow import Workflow, node

FOLDER = "/tmp/ferrule-released"
effects = []
crashing = set()


def scripted(*turns):
    """Its reply follows from the history alone, so that another process can go on with it."""

    def reply(request):
        turn = sum(isinstance(message, AIMessage) for message in request.messages)
        if turn >= len(turns):
            return f"Done: {request.messages[-1].content}"
        name, args = turns[turn]
        return {"id": f"{name}-{turn}", "name": name, "args": args}

    return ScriptedModel(reply)


@tool(effects=["write"], approval=True)
def pay(amount: int) -> str:
    effects.append(f"pay {amount}")
    return f"paid {amount}"


@tool(effects=["write"])
def ship(order: int) -> str:
    effects.append(f"ship {order}")
    if "ship" in crashing:
        os._exit(0)
    return f"shipped {order}"


def clerk():
    return Agent(scripted(("ship", {"order": 1}), ("pay", {"amount": 50})), name="clerk", tools=[ship, pay])


def delegating(store):
    return Agent(scripted(("clerk", {"task": "Settle order 1."})), tools=clerk().as_tool(), store=store)


def handing_off(store):
    billing = Agent(scripted(None, ("pay", {"amount": 7})), name="billing", tools=pay)
    return Agent(scripted(("transfer_to_billing", {})), name="desk", tools=billing.as_handoff(), store=store)


def shipping(store):
    return Agent(scripted(("ship", {"order": 2})), tools=ship, store=store)


def editing(store, folder):
    edit = {"path": "kept.txt", "old_str": "before", "new_str": "after"}
    model = scripted(("write_file", {"path": "new.txt", "content": "new"}), ("edit_file", edit))
    return Agent(model, tools=FileTools(folder), store=store)


class Log(TypedDict):
    log: Annotated[list, operator.add]


def asking(store):
    def review(state):
        once(effects.append, "notify")
        return {"log": [interrupt("First?"), interrupt("Second?")]}

    def publish(state):
        effects.append("publish")
        if "publish" in crashing:
            os._exit(0)
        return {"log": [("published", 1)]}

    graph = StateGraph(Log).add_node(review).add_node(publish, approval=True)
    return graph.add_edge(START, "review").add_edge("review", "publish").compile(store=store)


def chatting(store):
    """An agent inside a subgraph."""
    inner = StateGraph(MessagesState).add_node(clerk()).set_entry_point("clerk").compile()
    return StateGraph(MessagesState).add_node("office", inner).set_entry_point("office").compile(store=store)


def calling(store):
    def ask(state):
        return {"messages": [AIMessage("", [{"id": "c", "name": "pay", "args": {"amount": 9}}])]}

    graph = StateGraph(MessagesState).add_node(ask).add_node(ToolNode([pay]))
    return graph.add_edge(START, "ask").add_edge("ask", "tools").compile(store=store)


@node
def confirm_order(text: str) -> str:
    return f"{text}: {interrupt('Confirm?')}"


def confirming(store):
    workflow = Workflow("Confirm", store=store).add("order", "TextInput", text="order 3")
    return workflow.add("confirm", confirm_order).connect("order.text", "confirm.text")
