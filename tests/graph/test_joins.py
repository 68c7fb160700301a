from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.graph import END, START, Command, Send, StateGraph
from tests.support.graphs import Log, graph_of, logs


def steps(builder):
    """The nodes of each step, as in "a b+c d"."""
    events = builder.compile().stream({}, stream_mode="events")
    return " ".join("+".join(t.node for t in e.tasks) for e in events if e.type == "routed" and e.tasks)


def until(node, times, again, then):
    return lambda state: again if state["log"].count(node) < times else then


def test_a_join_runs_once_after_branches_of_unequal_length():
    graph = graph_of("START>price START>fetch fetch>clean price>report clean>report").compile()
    assert graph.invoke({})["log"] == ["price", "fetch", "clean", "report"]


def test_a_join_does_not_wait_for_a_branch_that_was_not_taken():
    builder = graph_of("START>a START>b c>d").add_node("join", logs("join")).add_edge(["a", "d"], "join")
    assert steps(builder.add_conditional_edges("b", lambda state: END, ["c", END])) == "a+b join"


def test_a_join_waits_for_a_router_that_its_annotation_declares():
    def route(state) -> Literal["join"]:
        return "JOIN".lower()

    assert steps(graph_of("START>a START>b b>c a>join").add_conditional_edges("c", route)) == "a+b c join"


def test_a_join_inside_a_cycle_runs_once_a_round():
    builder = graph_of("START>split split>a split>b b>c c>d a>join d>join")
    builder.add_conditional_edges("join", until("join", 2, "split", END), ["split", END])
    assert steps(builder) == "split a+b c d join split a+b c d join"


def test_a_join_waits_for_a_branch_with_its_own_cycle():
    builder = graph_of("START>a START>agent tools>agent a>join")
    builder.add_conditional_edges("agent", until("agent", 3, "tools", "join"), ["tools", "join"])
    assert steps(builder) == "a+agent tools agent tools agent join"


def test_a_join_may_send_one_branch_back():
    builder = graph_of("START>a START>b a>a2 a2>review b>review")
    builder.add_conditional_edges("review", until("review", 2, "b", END), ["a", "b", END])
    assert steps(builder) == "a+b a2 review b review"


def test_the_head_of_a_cycle_waits_for_all_its_branches():
    builder = graph_of("START>head a>head b>c c>head")
    builder.add_conditional_edges("head", until("head", 2, ["a", "b"], END), ["a", "b", END])
    assert steps(builder) == "head a+b c head"


def test_a_join_waits_for_sent_tasks():
    builder = graph_of("START>a START>b work>join a>join")
    assert steps(builder.add_conditional_edges("b", lambda s: [Send("work", 1)] * 2)) == "a+b work+work join"


@pytest.mark.parametrize("rounds", [1, 3])
@given(st.data())
def test_in_any_round_each_live_node_runs_once_and_after_its_live_sources(rounds, data):
    size = data.draw(st.integers(2, 9))
    sources = {n: data.draw(st.sets(st.integers(0, n - 1), min_size=1)) for n in range(1, size)}
    taken = {(a, b) for b in sources for a in sorted(sources[b]) if data.draw(st.integers(0, 3))}
    builder = StateGraph(Log).add_node("last", logs("last")).add_edge(START, "0")
    for n in range(size):
        may = [str(b) for b in sources if n in sources[b]]
        chosen = [b for b in may if (n, int(b)) in taken] or "last"
        builder.add_node(str(n), logs(n)).add_conditional_edges(
            str(n), lambda s, to=chosen: to, [*may, "last"]
        )
    builder.add_conditional_edges("last", until("last", rounds, "0", END), ["0", END])
    log = builder.compile().invoke({})["log"]
    live = {0}
    for n in sources:
        live |= {n} if any((a, n) in taken for a in live) else set()
    one = log[: len(live) + 1]
    assert log == one * rounds
    assert (set(one[:-1]), one[-1]) == (live, "last")
    assert all(one.index(a) < one.index(b) for a, b in taken if a in live)


def through_a_variable(state):
    target = "z"
    return target  # noqa: RET504


@pytest.mark.parametrize(
    "router",
    [
        through_a_variable,
        lambda state: "Z".lower(),
        lambda state: "z" if state["log"] else END,
        lambda state: ["z", END] if state["log"] else ("z", "z", "z"),
        lambda state: [Send("z", state) for _ in range(1)],
    ],
)
def test_a_router_that_declares_nothing_holds_no_other_branch_up(router):
    builder = graph_of("START>a a>b b>c START>x x>y").add_node("z", logs("z"))
    assert steps(builder.add_conditional_edges("y", router)) == "a+x b+y c+z"


def go_to(node):
    return Command(goto=node)


@pytest.mark.parametrize("node", [lambda state: go_to("d"), lambda state: Command(goto="d")])
def test_a_join_runs_once_however_a_command_is_made(node):
    assert steps(graph_of("START>a START>b b>c a>join d>join", c=node)) == "a+b c d join"
