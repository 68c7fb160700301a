"""Programs as LangGraph's users write them, with only the imports and the checkpointer changed."""

import operator
from typing import Annotated, Literal, TypedDict

import pytest

from ferrule import Agent, ConfigError, ModelError, RunContext, tool
from ferrule.graph import (
    END,
    START,
    Command,
    MessagesState,
    RetryPolicy,
    StateGraph,
    ToolNode,
    create_react_agent,
    interrupt,
)
from ferrule.messages import AIMessage, HumanMessage, ToolMessage
from ferrule.testing import ScriptedModel, call
from tests.guarantees.shapes import planned
from tests.support.graphs import graph_of

CONFIG = {"configurable": {"thread_id": "1"}}


@pytest.fixture(params=["memory", "sqlite"])
def checkpointer(request, tmp_path):
    return tmp_path / "runs.db" if request.param == "sqlite" else None


def test_time_travel(checkpointer):
    class State(TypedDict, total=False):
        topic: str
        joke: str

    model = ScriptedModel(lambda request: "socks" if "topic" in request.messages[0].content else "Ha.")

    def generate_topic(state: State):
        return {"topic": model.invoke("Give me a topic").content}

    def write_joke(state: State):
        return {"joke": f"{state['topic']}: {model.invoke('A joke').content}"}

    builder = StateGraph(State).add_sequence([generate_topic, write_joke]).add_edge(START, "generate_topic")
    graph = builder.add_edge("write_joke", END).compile(checkpointer=checkpointer)
    assert graph.invoke({}, CONFIG)["joke"] == "socks: Ha."
    states = list(graph.get_state_history(CONFIG))
    assert [(s.next, s.metadata["step"]) for s in states] == [
        ((), 2),
        (("write_joke",), 1),
        (("generate_topic",), 0),
        ((START,), -1),
    ]
    assert states[0] == graph.get_state(CONFIG) and graph.get_state(states[1].config) == states[1]

    new_config = graph.update_state(states[1].config, values={"topic": "chickens"})
    assert graph.get_state(new_config).next == ("write_joke",)
    assert graph.invoke(None, new_config) == {"topic": "chickens", "joke": "chickens: Ha."}
    assert graph.invoke(None, states[1].config) == {"topic": "socks", "joke": "socks: Ha."}
    assert graph.invoke(None, states[3].config)["joke"] == "socks: Ha."
    assert len(model.requests) == 6
    assert "chickens: Ha." in [state.values.get("joke") for state in graph.get_state_history(CONFIG)]
    with pytest.raises(ConfigError, match="no checkpoint 'abc'"):
        graph.invoke(None, {"configurable": {"thread_id": "1", "checkpoint_id": "abc"}})


def test_going_back_never_reuses_an_approval(checkpointer):
    paid = []
    builder = (
        graph_of("START>a").add_node("pay", lambda state: paid.append(1), approval=True).add_edge("a", "pay")
    )
    graph = builder.compile(checkpointer)
    graph.invoke({}, CONFIG)
    graph.resume(CONFIG, {"pay": True})
    for count in range(4, len(graph.sessions.records("1")) - 3):
        earlier = {"configurable": {"thread_id": "1", "checkpoint_id": count}}
        assert graph.invoke(None, earlier).status == "paused"
    assert paid == [1]


def test_editing_the_state_at_a_stop_chooses_the_route_again(checkpointer):
    builder = graph_of("START>a b>END c>END").add_conditional_edges("a", lambda s: s["value"], ["b", "c"])
    graph = builder.compile(checkpointer, interrupt_after=["a"])
    assert graph.invoke({"value": "b"}, CONFIG).status == "paused"
    assert graph.get_state(CONFIG).next == ("b",)
    graph.update_state(CONFIG, {"value": "c", "log": ["edited"]})
    assert graph.invoke(None, CONFIG)["log"] == ["a", "edited", "c"]


def test_an_update_as_a_node_stands_in_for_it(checkpointer):
    graph = graph_of("START>a a>human human>c").compile(checkpointer, interrupt_before=["human"])
    graph.invoke({}, CONFIG)
    graph.update_state(CONFIG, {"log": ["typed"]}, as_node="human")
    assert graph.invoke(None, CONFIG)["log"] == ["a", "typed", "c"]
    with pytest.raises(ConfigError, match="as_node='nobody' is no node"):
        graph.update_state(CONFIG, {}, as_node="nobody")


def test_an_update_leaves_a_waiting_question_and_can_seed_a_thread(checkpointer):
    graph = graph_of("START>a", a=lambda state: {"log": [state["value"], interrupt()]}).compile(checkpointer)
    graph.update_state(CONFIG, {"value": 1})
    graph.invoke(None, CONFIG)
    graph.update_state(CONFIG, {"value": 2})
    assert graph.invoke(Command(resume="ok"), CONFIG)["log"] == [2, "ok"]


@pytest.mark.parametrize(
    ("error", "tries"), [(ConnectionError(), 3), (ModelError("busy", retryable=True), 3), (KeyError(), 1)]
)
def test_a_retry_policy(error, tries):
    tried = []

    def flaky(state):
        tried.append(1)
        raise error

    builder = StateGraph(MessagesState).add_node(flaky, retry_policy=RetryPolicy(initial_interval=0))
    with pytest.raises(type(error)):
        builder.set_entry_point("flaky").compile().invoke({})
    assert len(tried) == tries


def test_a_command_from_a_tool_updates_and_steers(checkpointer):
    class State(MessagesState):
        names: Annotated[list[str], operator.add]

    @tool
    def look_up(name: str, context: RunContext) -> Command:
        found = ToolMessage(f"Found {name}.", context.call_id)
        return Command(update={"names": [name], "messages": [found]}, goto="greet")

    builder = StateGraph(State).add_node(ToolNode([look_up], approval=True)).set_entry_point("tools")
    graph = builder.add_node("greet", lambda state: {"messages": f"Hi {state['names']}"}).compile(
        checkpointer
    )
    calls = [{**call("look_up", name=name), "id": name} for name in "ab"]
    graph.invoke({"messages": AIMessage("", calls)}, CONFIG)
    graph.resume(CONFIG, {"tools/a": True})
    said = [message.content for message in graph.resume(CONFIG, {"tools/b": True})["messages"]]
    assert said == ["", "Found a.", "Found b.", "Hi ['a', 'b']"]


def test_a_graph_without_messages_as_a_tool():
    class Sum(TypedDict):
        numbers: list[int]

    class Total(Sum):
        total: int

    def add(state: Total) -> Command[Literal["__end__"]]:
        return Command(update={"total": sum(state["numbers"])}, goto=END)

    adder = (
        StateGraph(Total, input_schema=Sum)
        .add_node(add)
        .set_entry_point("add")
        .compile(name="adder")
        .as_tool()
    )
    assert [*adder.parameters["properties"]] == ["numbers"]
    assert (
        Agent(planned(("adder", {"numbers": [1, 2]})), tools=adder).run("go").content
        == '{"numbers":[1,2],"total":3}'
    )


def test_what_is_not_honoured_is_refused():
    graph = graph_of("START>a").compile()
    with pytest.raises(ConfigError, match="callbacks"):
        graph.invoke({}, {"callbacks": [print]})
    with pytest.raises(ConfigError, match="no option 'debug'"):
        graph.stream({}, debug=True)


def test_a_supervisor(checkpointer):
    @tool
    def population(city: str) -> int:
        """Look up how many people live in a city."""
        return 700_000

    members = ["researcher", "writer"]
    routes = [f'{{"next": "{name}"}}' for name in (*members, "FINISH")]
    llm = ScriptedModel(
        [routes[0], call("population", city="Oslo"), "700,000.", routes[1], "Big.", routes[2]]
    )

    class Router(TypedDict):
        """The worker to act next, or FINISH."""

        next: Literal[*members, "FINISH"]

    class State(MessagesState):
        next: str

    def supervisor(state: State) -> Command[Literal[*members, "__end__"]]:
        messages = [{"role": "system", "content": f"You manage {members}."}] + state["messages"]
        goto = llm.with_structured_output(Router).invoke(messages)["next"]
        return Command(goto=END if goto == "FINISH" else goto, update={"next": goto})

    def worker(name, tools):
        agent = create_react_agent(llm, tools=tools, prompt=f"You are the {name}.")

        def node(state: State) -> Command[Literal["supervisor"]]:
            said = agent.invoke(state)["messages"][-1].content
            return Command(update={"messages": [HumanMessage(content=said, name=name)]}, goto="supervisor")

        return node

    builder = StateGraph(State)
    builder.add_edge(START, "supervisor")
    builder.add_node("supervisor", supervisor)
    builder.add_node("researcher", worker("researcher", [population]))
    builder.add_node("writer", worker("writer", []))
    graph = builder.compile(checkpointer=checkpointer)

    stream = graph.stream({"messages": [("user", "Describe Oslo.")]}, CONFIG, subgraphs=True)
    chunks = list(stream)
    assert [name for path, update in chunks for name in update if not path][1::2] == members
    assert [(path, update["agent"]["messages"][-1].content) for path, update in chunks if path] == [
        (("researcher",), "700,000."),
        (("writer",), "Big."),
    ]
    said = [(m.name, m.content) for m in graph.get_state(CONFIG).values["messages"]]
    assert said == [(None, "Describe Oslo."), ("researcher", "700,000."), ("writer", "Big.")]
    assert [m.name for m in llm.requests[-1].messages[2:]] == members
    assert len(stream.result.usage.parts) == len(llm.requests) == 6
