import asyncio
import threading

import pytest

from ferrule import Agent, Budget, ConfigError, Hook, LimitReached, ModelError, RunContext, ToolResult, tool
from ferrule.messages import AIMessage, HumanMessage, ToolMessage, Usage
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import CalculatorTools
from tests.support import provider as wire


def stock(sku: str) -> int:
    return 17


def results(result):
    return [message.content for message in result.messages if isinstance(message, ToolMessage)]


def test_a_call_and_an_answer_over_http():
    with wire.Provider([wire.call("multiply", a=23, b=47), "It is 1081."]) as provider:
        agent = Agent(provider.model(), instructions="Be brief.", markdown=True, tools=[CalculatorTools()])
        result = agent.run("What is 23 * 47?")
    assert (result.status, result.content, result.truncated) == ("completed", "It is 1081.", False)
    assert [message.role for message in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert (result.usage.input_tokens, result.usage.output_tokens) == (20, 10)
    system, *_, answer = provider.requests[1]["messages"]
    assert system["content"] == "Be brief.\n\nFormat your answers in Markdown."
    assert answer["content"] == "1081"
    assert not provider.requests[0].get("stream")


def test_a_session_continues_and_an_unnamed_run_leaves_nothing():
    model = ScriptedModel(["Hello.", "You said hi.", "Who?"])
    agent = Agent(model)
    agent.run("hi", session="chat")
    second = agent.run("What did I say?", session="chat")
    assert [m.content for m in model.requests[1].messages] == ["hi", "Hello.", "What did I say?"]
    assert (len(second.messages), len(second.new_messages)) == (4, 2)
    unnamed = agent.run("Remember me?")
    assert (unnamed.session, len(unnamed.messages)) == (None, 2)
    assert [info.id for info in agent.sessions.list()] == ["chat"]


def test_mistakes_go_back_to_the_model():
    broken = tool(lambda: 1 / 0, name="broken")
    cut_off = {**call("stock"), "error": "The arguments were cut off."}
    mistakes = [call("get_stock_level", sku="K7"), call("stock", code="K7"), cut_off, call("broken")]
    result = Agent(ScriptedModel([mistakes, "Sorry."]), tools=[stock, broken]).run("Count K7.")
    unknown, invalid, cut, raised = results(result)
    assert "no tool named 'get_stock_level'" in unknown and "broken, stock" in unknown
    assert "sku: Field required" in invalid
    assert cut == "Error: The arguments were cut off."
    assert raised == "Error: ZeroDivisionError: division by zero"
    assert result.content == "Sorry."


def test_read_only_calls_run_together_and_results_keep_the_models_order():
    both = threading.Barrier(2, timeout=60)

    @tool(read_only=True)
    def meet(name: str):
        both.wait()
        return name

    result = Agent(ScriptedModel([[call("meet", name="a"), call("meet", name="b")], "ok"]), tools=meet).run(
        "go"
    )
    assert results(result) == ["a", "b"]


async def test_other_calls_run_alone_in_the_models_order():
    log = []

    async def step(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0)
        log.append(f"-{name}")

    tools = [tool(step, name="read", read_only=True), tool(step, name="write", effects=["write"]), step]
    turn = [call(name, name=str(n)) for n, name in enumerate(["read", "read", "write", "step", "read"])]
    await Agent(ScriptedModel([turn, "ok"]), tools=tools).arun("go")
    assert " ".join(log) == "+0 +1 -0 -1 +2 -2 +3 -3 +4 -4"


def test_repeated_call_ids_are_made_unique():
    same = {"id": "call_0", "name": "stock", "args": {"sku": "K7"}}
    result = Agent(ScriptedModel([[same, same], same, "ok"]), tools=stock).run("go")
    assert len({made["id"] for made in result.tool_calls}) == len(results(result)) == 3


def test_a_tool_cannot_change_the_history():
    def pop(items: list, extra):
        return items.pop(), extra.clear()

    result = Agent(ScriptedModel([call("pop", items=[1], extra={"a": 1}), "ok"]), tools=pop).run("go")
    assert result.tool_calls[0]["args"] == {"items": [1], "extra": {"a": 1}}


def test_truncated_and_refused_answers_are_marked():
    agent = Agent(
        ScriptedModel([AIMessage("Once upon", finish="length"), AIMessage("No.", finish="refusal")])
    )
    assert agent.run("A story").truncated
    assert agent.run("Something else").refused


def test_the_step_limit_names_a_session_that_resumes():
    agent = Agent(ScriptedModel([call("stock", sku="K7")] * 3 + ["17"]), tools=stock, max_steps=2)
    with pytest.raises(LimitReached, match="max_steps") as caught:
        agent.run("go")
    assert caught.value.limit == "steps" and caught.value.session in str(caught.value)
    assert results(agent.resume(caught.value.session)) == ["17"] * 3


@pytest.mark.parametrize("budget", [Budget(tokens=150), Budget(cost=0.015)])
def test_budgets_stop_before_the_next_request(budget):
    costly = AIMessage("", [call("stock", sku="K7")], usage=Usage(90, 10, billed=0.01))
    model = ScriptedModel([costly, costly, "17"])
    agent = Agent(model, tools=stock, budget=budget)
    with pytest.raises(LimitReached, match="of a budget of") as caught:
        agent.run("go")
    assert len(model.requests) == 2
    assert agent.resume(caught.value.session).content == "17"


def test_a_budget_in_money_needs_a_price():
    unpriced = AIMessage("", [call("stock", sku="K7")], usage=Usage(90, 10, model="openai:home-made"))
    with pytest.raises(ConfigError, match="price of openai:home-made is unknown"):
        Agent(ScriptedModel([unpriced]), tools=stock, budget=Budget(cost=1)).run("go")


def test_the_time_budget_stops_a_stalled_model():
    agent = Agent(ScriptedModel([lambda request: asyncio.Event().wait(), "late"]), budget=Budget(seconds=0.5))
    with pytest.raises(LimitReached) as caught:
        agent.run("go")
    assert caught.value.limit == "seconds"
    assert agent.replace(budget=None).resume(caught.value.session).status == "completed"


def test_a_model_that_repeats_a_failing_call_is_stopped():
    model = ScriptedModel(lambda request: call("stock", code="K7"))
    with pytest.raises(LimitReached, match=r"repeated stock.* 5 times.*Field required"):
        Agent(model, tools=stock).run("go")
    assert len(model.requests) == 5


def test_failures_with_progress_between_them_are_no_repetition():
    script = [call("stock", code="K7"), call("stock", sku="K7")] * 6
    assert Agent(ScriptedModel([*script, "ok"]), tools=stock).run("go").content == "ok"


def test_a_failed_run_keeps_its_session_only_when_there_is_work_to_lose():
    agent = Agent(
        ScriptedModel([ModelError("down"), call("stock", sku="K7"), ModelError("down"), "17"]), tools=stock
    )
    with pytest.raises(ModelError) as before_any_call:
        agent.run("go")
    with pytest.raises(ModelError) as after_a_call:
        agent.run("go")
    assert before_any_call.value.session is None
    assert results(agent.resume(after_a_call.value.session)) == ["17"]


def test_a_run_id_makes_a_retried_start_safe():
    agent = Agent(ScriptedModel(["first", "second"]))
    assert [agent.run("go", "s", run_id="r1").content for _ in range(2)] == ["first", "first"]
    assert agent.run("go", "s", run_id="r2").content == "second"
    with pytest.raises(ConfigError, match="other runs since"):
        agent.run("go", "s", run_id="r1")


def test_clean_ups_run_for_unnamed_sessions_only():
    cleaned = []

    def hold(context: RunContext):
        context.on_discard(lambda: cleaned.append(context.session))

    agent = Agent(ScriptedModel([call("hold"), "ok"] * 2), tools=hold)
    agent.run("go", session="kept")
    assert cleaned == []
    agent.run("go")
    assert len(cleaned) == 1


def test_hooks_wrap_runs_requests_and_calls_outermost_first():
    log = []

    class Logger(Hook):
        async def around_run(self, context, proceed):
            log.append(f"run {context.deps}")
            return await proceed()

        async def around_model(self, request, context, proceed):
            log.append(f"model {len(request.messages)}")
            return await proceed(request)

        async def around_tool(self, call, context, proceed):
            result = await proceed(call)
            log.append(f"tool {result.content or result.error}")
            return result

    class Gate(Hook):
        async def around_tool(self, call, context, proceed):
            if call["args"]["sku"] == "secret":
                return ToolResult(False, error="blocked")
            return await proceed({**call, "args": {"sku": call["args"]["sku"].upper()}})

    echo = tool(lambda sku: sku, name="echo")
    model = ScriptedModel([[call("echo", sku="k7"), call("echo", sku="secret")], "ok"])
    Agent(model, tools=echo, hooks=[Logger(), Gate()]).run("go", deps=7)
    assert log == ["run 7", "model 1", "tool K7", "tool blocked", "model 4"]


def test_any_object_with_generate_is_a_model():
    class Echo:
        async def generate(self, request, emit):
            return AIMessage(request.messages[-1].content)

    assert [e.text for e in Agent(Echo()).stream("hi") if e.type == "text_delta"] == ["hi"]


def test_the_hand_driven_path():
    multiply = tool(lambda a, b: a * b, name="multiply")
    with wire.Provider([wire.call("multiply", a=3, b=5), "15입니다."]) as provider:
        model = provider.model().bind_tools([multiply])
        messages = [HumanMessage("3 곱하기 5는")]
        messages.append(model.invoke(messages))
        messages.append(multiply.invoke(messages[-1].tool_calls[0]))
        assert model.invoke(messages).content == "15입니다."
    assert provider.requests[1]["messages"][-1]["content"] == "15"


def test_a_history_with_an_orphaned_call_is_repaired():
    orphan = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "count K7"},
        {"role": "assistant", "tool_calls": [orphan]},
        {"role": "user", "content": "hello?"},
    ]
    with wire.Provider(["Hello.", "Hello."]) as provider:
        Agent(provider.model(), tools=stock).run(history)
        provider.model().invoke(history)
    for request in provider.requests:
        assert request["messages"][2]["tool_call_id"] == "c1"
        assert "outcome unknown" in request["messages"][2]["content"]


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda agent: agent.run(" "), "prompt is empty"),
        (lambda agent: agent.run(None), "is not a message"),
        (lambda agent: agent.run("hi", session=""), "cannot name a session"),
        (lambda agent: agent.run("hi", stream=True), "no option 'stream'"),
        (lambda agent: agent.run("hi", context=object()), "deps="),
        (lambda agent: agent.run(HumanMessage(["hi"])), "must be text"),
        (lambda agent: agent.resume("s", ["call_1"]), "maps pending ids"),
        (lambda agent: agent.replace(approval=lambda args: True), "lambda tool, args"),
        (lambda agent: agent.replace(model=ScriptedModel), "is not a model"),
        (lambda agent: agent.replace(max_steps=0), "1 or more"),
        (lambda agent: agent.replace(approval=["wirte"]), "Did you mean 'write'"),
        (lambda agent: agent.replace(store="redis://localhost"), "no store for 'redis'"),
    ],
)
def test_mistakes_say_what_to_do(use, message):
    with pytest.raises(ConfigError, match=message):
        use(Agent(ScriptedModel([])))


def test_the_time_budget_stops_an_async_generator():
    async def endless():
        yield await asyncio.Event().wait()

    with pytest.raises(LimitReached, match="time"):
        Agent(ScriptedModel([call("endless")]), tools=endless, budget=Budget(seconds=0.5)).run("go")
