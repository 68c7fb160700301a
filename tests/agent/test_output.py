import dataclasses
import typing

import pytest
from pydantic import BaseModel

from ferrule import Agent, ConfigError, OutputError, tool
from ferrule.messages import AIMessage
from ferrule.testing import ScriptedModel, call
from tests.support import provider as wire


class Stock(BaseModel):
    units: int


@dataclasses.dataclass
class StockRecord:
    units: int


class StockDict(typing.TypedDict):
    units: int


SCHEMA = {"type": "object", "properties": {"units": {"type": "integer"}}, "required": ["units"]}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (Stock, Stock(units=17)),
        (StockRecord, StockRecord(17)),
        (StockDict, {"units": 17}),
        (SCHEMA, {"units": 17}),
    ],
)
def test_a_mismatch_goes_back_with_its_errors(schema, value):
    model = ScriptedModel(['{"units": "many"}', '{"units": 17}'])
    assert Agent(model, output_schema=schema).run("Count.").output == value
    assert "units:" in model.requests[1].messages[-1].content


@pytest.mark.parametrize(
    "text",
    [
        'Counted {as asked}:\n```\n[{"units": 1}]\n```',
        '```json\n[{"units": 1}]\n```',
        'Here you are: [{"units": 1}]. Enjoy!',
    ],
)
def test_json_is_found_in_a_fence_or_prose(text):
    assert Agent(ScriptedModel([text])).run("Count.", output_schema=list[Stock]).output == [Stock(units=1)]


def test_retries_are_bounded_and_the_last_reply_is_attached():
    agent = Agent(ScriptedModel(["one", "two", "three", '{"units": 4}']), output_schema=Stock)
    with pytest.raises(OutputError, match="3 tries") as caught:
        agent.run("Count.", session="s")
    assert caught.value.reply.content == "three"
    assert agent.resume("s").output == Stock(units=4)


def test_a_refusal_is_not_retried_and_a_cut_off_number_is_not_accepted():
    with pytest.raises(OutputError, match="refused"):
        Agent(ScriptedModel([AIMessage("No.", finish="refusal")]), output_schema=Stock).run("Count.")
    assert (
        Agent(ScriptedModel([AIMessage("12", finish="length"), "1234"]), output_schema=int).run("?").output
        == 1234
    )


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "list"},
        {"name": "string"},
        Stock(units=1),
        {"$ref": "https://schemas.invalid/a"},
        '{"a": 1}',
        Agent,
    ],
)
def test_an_invalid_schema_is_refused_up_front(schema):
    with pytest.raises(ConfigError, match="output_schema"):
        Agent(ScriptedModel([]), output_schema=schema)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_schema_does_not_keep_tools_from_running(streamed):
    def strict_server(body):
        if "response_format" in body:
            return '{"units":0}'
        last = body["messages"][-1]
        return f'{{"units":{last["content"]}}}' if last["role"] == "tool" else wire.call("stock")

    with wire.Provider(strict_server) as provider:
        agent = Agent(provider.model(), tools=tool(lambda: 17, name="stock"), output_schema=Stock)
        if streamed:
            list(stream := agent.stream("Count."))
        assert (stream.result if streamed else agent.run("Count.")).output.units == 17


def test_a_retry_after_tools_has_the_provider_enforce_the_schema():
    with wire.Provider([wire.call("stock"), "Seventeen.", '{"units":17}']) as provider:
        Agent(provider.model(), tools=tool(lambda: 17, name="stock"), output_schema=Stock).run("Count.")
    assert ["response_format" in request for request in provider.requests] == [False, False, True]
    assert provider.requests[2]["tool_choice"] == "none"


def test_an_open_dict_is_sent_as_non_strict_and_checked_here():
    class Tally(BaseModel):
        counts: dict[str, int]

    with wire.Provider(['{"counts":{"K7":2}}']) as provider:
        assert Agent(provider.model(), output_schema=Tally).run("Count.").output.counts == {"K7": 2}
    assert not provider.requests[0]["response_format"]["json_schema"].get("strict")


def test_a_runs_own_schema_outlasts_a_pause_and_not_the_run():
    model = ScriptedModel([call("pay"), "no", '{"units": 1}', "prose"])
    agent = Agent(model, tools=tool(lambda: 1, name="pay", approval=True))
    paused = agent.run("Pay.", "s", output_schema=Stock)
    assert agent.resume("s", {paused.pending[0].id: True}).output == {"units": 1}
    assert agent.run("Thanks.", "s").output is None
