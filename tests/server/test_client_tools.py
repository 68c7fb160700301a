"""What a Chat Completions client may bring to a run: its own tools, its settings and its history."""

import pytest

from ferrule import Agent, tool
from ferrule.server import create_app
from ferrule.testing import ScriptedModel, call
from tests.support.server import running

openai = pytest.importorskip("openai", reason="pip install openai")


WEATHER = {
    "type": "function",
    "function": {"name": "weather", "parameters": {"type": "object", "properties": {}}},
}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_clients_tool_pauses_the_run_and_its_result_goes_on_with_it(stream):
    booked = []
    model = ScriptedModel(
        [call("book"), call("weather"), lambda request: f"It is {request.messages[-1].content}."]
    )
    agent = Agent(model, tools=tool(lambda: booked.append(1), name="book"))
    async with (
        running(create_app(agent)) as client,
        openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="-") as sdk,
    ):

        async def complete(messages):
            request = {
                "model": "agent",
                "messages": messages,
                "tools": [WEATHER],
                "temperature": 0.5,
                "stop": "END",
            }
            if not stream:
                return (await sdk.chat.completions.create(**request)).choices[0]
            async with sdk.chat.completions.stream(**request) as chunks:
                return (await chunks.get_final_completion()).choices[0]

        history = [{"role": "user", "content": "Book it."}]
        asked = await complete(history)
        (wanted,) = asked.message.tool_calls
        assert (asked.finish_reason, wanted.function.name) == ("tool_calls", "weather")
        history += [asked.message.to_dict(), {"role": "tool", "tool_call_id": wanted.id, "content": "sunny"}]
        assert [(await complete(history)).message.content for _ in range(2)] == ["It is sunny."] * 2
    assert booked == [1]
    assert model.requests[-1].sampling == {"temperature": 0.5, "stop": ["END"]}


async def test_with_tool_choice_none_no_tool_runs_and_any_history_is_made_acceptable():
    booked = []
    model = ScriptedModel([call("book"), "A title."])
    history = [{"role": "assistant", "content": text} for text in ("Hello!", "")]
    history += [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Well,"}]
    async with running(create_app(Agent(model, tools=tool(lambda: booked.append(1), name="book")))) as client:
        await client.post("/v1/chat/completions", model="agent", messages=history, tool_choice="none")
    assert (booked, model.requests[0].tool_choice) == ([], "none")
    assert [message.role for message in model.requests[0].messages] == ["user", "assistant"] * 2 + ["user"]
