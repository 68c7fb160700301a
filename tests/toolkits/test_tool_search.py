import pytest

from ferrule import Agent, ConfigError, KeepLast, Tool, Toolkit, tool
from ferrule.mcp import MCPTools
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import ToolSearch
from tests.support.mcp_stand_in import command


def made(name, description, parameters=None):
    return Tool(name, description, parameters, lambda args: f"{name} ran " + "." * 3000)


def catalogue():
    return [
        made("getWeather", "Report the forecast for a city."),
        made("billing.refund", "Give money back.", {"invoice": {"type": "string"}}),
        made("查询库存", "查询仓库里商品的库存数量"),
        *(made(f"filler_{n}", f"Placeholder {n}.") for n in range(300)),
    ]


def search(query):
    return call("search_tools", query=query)


def offers(model):
    return [[item.name for item in request.tools] for request in model.requests]


def test_definitions_appear_when_found_and_only_ever_at_the_end():
    model = ScriptedModel(
        [search("refund"), search("weather"), search("refund"), call("getWeather"), "Done."]
    )
    run = Agent(model, tools=[ToolSearch(catalogue()), tool(lambda: 1, name="always")]).run("Go.")
    base = ["always", "search_tools"]
    assert offers(model) == [base, [*base, "billing.refund"], *[[*base, "billing.refund", "getWeather"]] * 3]
    assert run.messages[-2].content.startswith("getWeather ran")


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("forecasts", "getWeather"),
        ("invoice", "billing.refund"),
        ("库存", "查询库存"),
        ("filler_217", "filler_217"),
    ],
)
def test_names_descriptions_and_parameters_are_searched(query, name):
    assert ToolSearch(catalogue()).find(query)[0].name == name


def test_a_fruitless_or_invalid_search_helps_and_loads_nothing():
    model = ScriptedModel([search("zzz"), call("search_tools"), "Done."])
    run = Agent(model, tools=ToolSearch(catalogue())).run("Go.")
    assert "getWeather" in run.messages[2].content and offers(model)[-1] == ["search_tools"]


def test_what_was_found_survives_a_pause_a_restart_and_compaction(tmp_path):
    def agent(model):
        tools = ToolSearch(catalogue(), approval="billing.refund")
        return Agent(model, tools=tools, store=tmp_path / "sessions.db")

    first = ScriptedModel([search("weather"), search("refund"), call("billing.refund")])
    paused = agent(first).run("Go.", session="s")
    assert paused.status == "paused"
    second = ScriptedModel(["Long answer. " * 1000, "Short.", "A summary.", "Done."])
    agent(second).resume("s", {paused.pending[0].id: True})
    agent(second).run("And?", session="s")
    agent(second).compact("s")
    agent(second).run("Again.", session="s")
    assert not any(message.role == "tool" for message in second.requests[-1].messages)
    assert offers(second)[0] == offers(first)[-1]
    assert {"getWeather", "billing.refund"} < set(offers(second)[-1])


def test_sessions_share_nothing_and_the_longest_unused_give_way():
    script = [search("weather"), search("refund"), call("getWeather"), search("库存"), "Done.", "Done."]
    model = ScriptedModel(script)
    agent = Agent(model, tools=ToolSearch(catalogue(), limit=1, max_loaded=2), hooks=KeepLast(1))
    agent.run("Go.")
    agent.run("Another.")
    assert offers(model)[-2:] == [["search_tools", "getWeather", "查询库存"], ["search_tools"]]


def test_toolkits_inside_keep_their_instructions_and_may_connect_late():
    model = ScriptedModel([search("environment"), call("pid"), "Done."])
    with MCPTools(command()) as depot:
        tools = ToolSearch([depot, Toolkit("kit", catalogue(), instructions="Be careful.")], exclude="die")
        run = Agent(model, tools=tools).run("Go.")
    assert offers(model)[-1] == ["search_tools", "environment", "pid"] and run.messages[-2].content.isdigit()
    assert "Be careful." in model.requests[0].messages[0].content and "die" not in tools


def test_mistakes_are_refused():
    with pytest.raises(ConfigError, match="Did you mean"):
        ToolSearch(catalogue(), approval="billing.refnd")
    with pytest.raises(ConfigError, match="beside"):
        ToolSearch(Agent(ScriptedModel([]), name="other").as_handoff())


def test_found_tools_give_way_in_blocks_and_stay_away_in_another_process(tmp_path):
    model = ScriptedModel([step for n in range(12) for step in (search(f"filler_{n}"), "Done.")])
    for _ in range(12):
        tools = ToolSearch(catalogue(), limit=1, max_loaded=6)
        Agent(model, tools=tools, store=tmp_path / "sessions.db").run("Go.", "s")
    assert [len(names) - 1 for names in offers(model)[1::2]] == [1, 2, 3, 4, 5, 6, 4, 5, 6, 4, 5, 6]
    assert offers(model)[2::2] == offers(model)[1:-1:2]
    assert offers(model)[-1][1:] == [f"filler_{n}" for n in range(6, 12)]
