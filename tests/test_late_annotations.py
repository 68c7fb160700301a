"""A type that is imported for checkers alone, whether annotations are postponed or, from Python 3.14, lazy."""

import subprocess
import sys
import textwrap

import pytest

HEAD = """
from typing import TYPE_CHECKING, Annotated, TypedDict
from ferrule import Agent, RunContext, Tool, tool
from ferrule.errors import ConfigError
from ferrule.graph import END, START, StateGraph
from ferrule.testing import ScriptedModel, call
from ferrule.workflow import Workflow, node
if TYPE_CHECKING:
    from checkers_only import Amount

def result_of(price):
    return Agent(ScriptedModel([call("price", n=2), "Done."]), tools=price).run("Go.").messages[2].content
"""
USES = {
    "function": """
        @tool
        def price(n: int, context: RunContext) -> Amount:
            return n * 3
        print(result_of(price))
    """,
    "method": """
        class Shop:
            @tool
            def price(self, n: int) -> Amount:
                return n * 3
        print(result_of(Shop().price))
    """,
    "handler and approval": """
        def handler(args: dict[str, Amount]):
            return args["n"] * 3
        def is_large(args: dict[str, Amount]):
            return args["n"] > 100
        schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
        print(result_of(Tool("price", "", schema, handler, approval=is_large)))
    """,
    "graph": """
        def times(old: Amount, new: Amount):
            return (old or 1) * new
        class State(TypedDict):
            n: Annotated[int, times]
        def triple(state: State) -> dict[str, Amount]:
            return {"n": 3}
        def route(state: dict[str, Amount]):
            return END
        graph = StateGraph(State)
        graph.add_node("triple", triple)
        graph.add_edge(START, "triple")
        graph.add_conditional_edges("triple", route)
        print(graph.compile().invoke({"n": 2})["n"])
    """,
    "workflow": """
        @node
        def price(n: int) -> Amount:
            return n * 3
        print(Workflow().add("price", price, n=2).run()["price"]["output"])
    """,
}


def printed(tmp_path, body):
    future = "from __future__ import annotations" if sys.version_info < (3, 14) else ""
    script = tmp_path / "script.py"
    script.write_text(future + HEAD + textwrap.dedent(body))
    return subprocess.check_output([sys.executable, script], text=True)


@pytest.mark.parametrize("use", USES)
def test_a_missing_type_that_nothing_needs_does_no_harm(tmp_path, use):
    assert printed(tmp_path, USES[use]) == "6\n"


def test_a_missing_type_of_a_tools_parameter_is_named(tmp_path):
    body = """
        def price(n: int, amount: Amount): ...
        try:
            tool(price)
        except ConfigError as error:
            print(error)
    """
    assert "parameter 'amount' of price cannot be resolved: name 'Amount'" in printed(tmp_path, body)
