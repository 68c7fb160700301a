"""With the real packages."""

import asyncio
import json
import sqlite3
import subprocess
import sys
from typing import Annotated

import pytest
from pydantic import BaseModel

from ferrule import Agent, ConfigError, Toolkit
from ferrule.testing import ScriptedModel, call


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    for name in ("AGNO_TELEMETRY", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def langchain():
    return pytest.importorskip("langchain_core.tools")


@pytest.fixture
def agno():
    return pytest.importorskip("agno.tools")


class Parcel(BaseModel):
    kilos: float


def use(tools, *calls):
    run = Agent(ScriptedModel([*calls, "Done."]), tools=tools).run("Go.")
    assert run.status == "completed"
    return [message.content for message in run.messages if message.role == "tool"]


def waits(tools, request):
    return Agent(ScriptedModel([request, "Done."]), tools=tools).run("Go.").status == "paused"


def test_ordinary_functions_load_nothing_of_this():
    code = (
        "import sys; from ferrule import Agent; from ferrule.testing import ScriptedModel\n"
        "def f(): ...\n"
        "Agent(ScriptedModel([]), tools=[f])\n"
        "assert not {'ferrule.tools.foreign', 'agno', 'langchain_core'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_langchain_functions_keep_their_schema_types_and_thread(langchain):
    db = sqlite3.connect(":memory:")

    @langchain.tool
    def postage(parcel: Parcel, user: Annotated[str, langchain.InjectedToolArg] = "nobody") -> float:
        """Price a parcel."""
        return db.execute("SELECT ? * 2", [parcel.kilos]).fetchone()[0]

    @langchain.tool
    async def ping() -> str:
        """Ping."""
        await asyncio.sleep(0)
        return "pong"

    [ours] = Agent(ScriptedModel([]), tools=postage).tools
    assert (ours.description, list(ours.parameters["properties"])) == ("Price a parcel.", ["parcel"])
    price, invalid, pong = use(
        [postage, ping], call("postage", parcel={"kilos": 2}), call("postage"), call("ping")
    )
    db.close()
    assert "Invalid arguments" in use(postage, call("postage", parcel={"kilos": 2}, user="someone"))[0]
    assert (price, pong) == ("4.0", "pong") and "Invalid arguments" in invalid


def test_langchain_classes_toolkits_and_single_text_tools(langchain):
    class Shout(langchain.BaseTool):
        name: str = "shout"
        description: str = "Shout."

        def _run(self, word: str) -> str:
            return word.upper()

    class Kit(langchain.BaseToolkit):
        def get_tools(self):
            raw = {"type": "object", "properties": {"n": {"type": "integer"}}}
            return [
                Shout(),
                langchain.Tool(name="flip", func=lambda text: text[::-1], description="Flip."),
                langchain.StructuredTool(name="twice", description="", args_schema=raw, func=lambda n: n * 2),
            ]

    calls = [call("shout", word="a"), call("flip", tool_input="ab"), call("twice", n=2)]
    assert use(Kit(), *calls) == ["A", "ba", "4"]


def test_langchain_failures_artifacts_and_flags(langchain):
    @langchain.tool
    def fail() -> str:
        """Fail."""
        raise langchain.ToolException("no stock")

    @langchain.tool(response_format="content_and_artifact")
    def report() -> tuple[str, bytes]:
        """Report."""
        return "summary", b"not for the model"

    assert use([fail, report], call("fail"), call("report")) == ["Error: ToolException: no stock", "summary"]
    fail.handle_tool_error = True
    assert use(fail, call("fail")) == ["Error: no stock"]
    report.metadata = {"requires_confirmation": True}
    assert waits(report, call("report"))


def test_an_agno_toolkit_with_its_filters_and_confirmations(agno):
    from agno.tools.calculator import CalculatorTools

    kit = CalculatorTools(include_tools=["add", "divide"], requires_confirmation_tools=["divide"])
    assert [item.name for item in Agent(ScriptedModel([]), tools=kit).tools] == ["add", "divide"]
    assert json.loads(use(kit, call("add", a=2, b=3))[0])["result"] == 5
    assert waits(kit, call("divide", a=1, b=2))


def test_an_agno_subclass_with_instructions_and_decorated_methods(agno):
    class Depot(agno.Toolkit):
        def __init__(self):
            self.units = 7
            super().__init__(
                "depot", tools=[self.stock, self.later], instructions="Count.", add_instructions=True
            )

        @agno.tool
        def stock(self, extra: int) -> int:
            """Count the stock."""
            return self.units + extra

        async def later(self) -> str:
            """Wait."""
            return "later"

    assert use(Depot(), call("stock", extra=1), call("later")) == ["8", "later"]
    model = ScriptedModel(["Done."])
    Agent(model, tools=Depot()).run("Go.")
    assert model.requests[0].messages[0].content == "Count."


def test_agno_functions_keep_their_hooks_flags_and_results(agno):
    from agno.media import Image
    from agno.tools.function import ToolResult

    seen = []

    @agno.tool(pre_hook=lambda fc: seen.append(fc.arguments))
    def weigh(parcel: Parcel):
        """Weigh."""
        yield "It weighs "
        yield str(parcel.kilos)

    @agno.tool
    def fail():
        """Fail."""
        raise ValueError("no stock")

    @agno.tool
    def draw():
        """Draw."""
        return ToolResult(content="A chart.", images=[Image(content=b"PNG", mime_type="image/png")])

    assert use([weigh, fail], call("weigh", parcel={"kilos": 2}), call("fail")) == [
        "It weighs 2.0",
        "Error: no stock",
    ]
    assert len(seen) == 1
    drawn = Toolkit("mixed", [draw])["draw"].invoke(call("draw"))
    assert (drawn.content, drawn.media[0].data) == ("A chart.", b"PNG")
    assert waits(agno.tool(name="wipe", requires_confirmation=True)(lambda: "wiped"), call("wipe"))
    with pytest.raises(ConfigError, match="only Agno"):
        Agent(ScriptedModel([]), tools=agno.tool(name="form", requires_user_input=True)(lambda: ""))


def test_an_async_agno_hook_guards_a_plain_function(agno):
    async def guard(function_name, function_call, arguments):
        raise PermissionError("not today")

    ran = []
    guarded = agno.tool(name="wipe", tool_hooks=[guard])(lambda: ran.append(1))
    assert use(guarded, call("wipe")) == ["Error: not today"] and not ran


def test_agno_tools_that_wait_for_a_person_or_a_program_pause(agno):
    from agno.tools.user_control_flow import UserControlFlowTools
    from agno.tools.user_feedback import UserFeedbackTools

    field = {"field_name": "city", "field_type": "str", "field_description": "Which city?"}
    question = {"question": "Size?", "header": "Size", "options": [{"label": "S"}, {"label": "L"}]}
    calls = [call("get_user_input", user_input_fields=[field]), call("ask_user", questions=[question])]
    outside = agno.tool(name="locate", external_execution=True)(lambda: "never")
    model = ScriptedModel([*calls, call("locate"), "Done."])
    agent = Agent(model, tools=[UserControlFlowTools(), UserFeedbackTools(), outside])
    run = agent.run("Go.")
    for shown, answer in (("Which city?", "Oslo"), ("Size? (S, L)", "L"), ("", "59N")):
        [pending] = run.pending
        assert (pending.reason, pending.preview or "") == ("input", shown)
        run = agent.resume(run.session, {pending.id: answer})
    assert [message.content for message in run.messages if message.role == "tool"] == ["Oslo", "L", "59N"]


def test_agnos_reasoning_lasts_for_a_run_and_survives_a_pause(agno, tmp_path):
    from agno.tools.reasoning import ReasoningTools

    def agent(*replies):
        tools = [ReasoningTools(requires_confirmation_tools=["analyze"])]
        return Agent(ScriptedModel(replies), tools=tools, store=tmp_path / "runs.db")

    analyze = call("analyze", title="Second", result="r", analysis="a")
    paused = agent(call("think", title="First", thought="t"), analyze).run("Go.", "s")
    steps = agent("Done.").resume("s", {paused.pending[0].id: True}).messages[-2].content
    assert "First" in steps and "Second" in steps
    steps = agent(call("think", title="Third", thought="t"), "Done.").run("Again.", "s").messages[-2].content
    assert "Third" in steps and "First" not in steps


def test_agnos_memory_and_knowledge_belong_to_the_runs_user(agno):
    from agno.db.in_memory import InMemoryDb
    from agno.knowledge.document import Document
    from agno.knowledge.knowledge import Knowledge
    from agno.tools.knowledge import KnowledgeTools
    from agno.tools.memory import MemoryTools

    class Shelf(Knowledge):
        def search(self, query, user_id=None, **options):
            return [Document(content=f"{query} for {user_id}")]

    tools = [MemoryTools(InMemoryDb(), enable_think=False, enable_analyze=False), KnowledgeTools(Shelf())]

    def result(user, request):
        return (
            Agent(ScriptedModel([request, "Done."]), tools=tools).run("Go.", user=user).messages[-2].content
        )

    assert json.loads(result("mina", call("add_memory", memory="Likes tea", topics=["food"])))["success"]
    assert "Likes tea" in result("mina", call("get_memories"))
    assert json.loads(result("omar", call("get_memories"))) == []
    assert json.loads(result(None, call("get_memories"))) == []
    assert "Refunds for mina" in result("mina", call("search_knowledge", query="Refunds"))
    assert "Look it up" in result("mina", call("think", thought="Look it up"))
