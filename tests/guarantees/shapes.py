"""Every kind of runnable, each with the same clerk somewhere inside. What holds for the clerk must hold for all."""

from ferrule import Agent
from ferrule.graph import MessagesState, StateGraph, once
from ferrule.messages import AIMessage, ToolMessage
from ferrule.testing import ScriptedModel
from ferrule.toolkits import CodeMode
from ferrule.usage import Usage
from ferrule.workflow import Workflow, node

TOKENS_A_REPLY = 10


def planned(*calls):
    """Makes these calls in turn, then repeats the last result. It keeps no state, so any process can go on."""

    def reply(request):
        results = [m for m in request.messages if isinstance(m, ToolMessage) and "transfer" not in m.name]
        usage = Usage(TOKENS_A_REPLY - 1, 1)
        if len(results) >= len(calls):
            return AIMessage(results[-1].content if results else "Done.", usage=usage)
        name, args = calls[len(results)]
        return AIMessage("", [{"id": f"{name}-{len(results)}", "name": name, "args": args}], usage=usage)

    return ScriptedModel(reply)


def _graph(action, **settings):
    return StateGraph(MessagesState).add_node("work", action).set_entry_point("work").compile(**settings)


def agent(clerk, **settings):
    return clerk.replace(**settings)


def delegate(clerk, **settings):
    return Agent(planned(("clerk", {"task": "go"})), tools=clerk.as_tool(), **settings)


def hand_off(clerk, **settings):
    return Agent(planned(("transfer_to_clerk", {})), name="desk", tools=clerk.as_handoff(), **settings)


def agent_node(clerk, **settings):
    return _graph(clerk, **settings)


def subgraph(clerk, **settings):
    return _graph(_graph(clerk), **settings)


def graph_as_tool(clerk, **settings):
    return Agent(planned(("office", {"task": "go"})), tools=_graph(clerk).as_tool("office"), **settings)


def script(clerk, **settings):
    code = "try:\n    said = await clerk('go')\nexcept RuntimeError as error:\n    said = str(error)\nsaid"
    return Agent(planned(("run_code", {"code": code})), tools=CodeMode(clerk.as_tool()), **settings)


def called_by_a_node(clerk, **settings):
    def work(state):
        return {"messages": AIMessage(clerk.run(state["messages"]).content)}

    return _graph(work, **settings)


_workflows_clerk = None


@node(name="GuaranteesClerk")
async def _ask_clerk() -> str:
    async def ask() -> str:
        return (await _workflows_clerk.arun("go")).content

    return await once(ask)


def workflow(clerk, store):
    global _workflows_clerk
    _workflows_clerk = clerk
    return Workflow(store=store).add("work", _ask_clerk)


SHAPES = [agent, delegate, hand_off, agent_node, subgraph, graph_as_tool, script, called_by_a_node, workflow]
IN_USERS_CODE = (called_by_a_node, workflow)
"""The step around the clerk is a function that may have done anything, so after a crash it asks as well."""
