import asyncio
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from ferrule import Agent, ModelError, tool
from ferrule.runtime.protected import protect_key
from ferrule.testing import ScriptedModel, call
from ferrule.tracing import CONTENT_VARIABLE, Tracing


class Traces:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def agent(self, script, tools=(), content=None):
        hook = Tracing(tracer_provider=self.provider, content=content)
        return Agent(
            ScriptedModel(script), name="boss", instructions="private rules", tools=tools, hooks=hook
        )

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def tree(self):
        names = {span.context.span_id: span.name for span in self.spans}
        return [(span.name, span.parent and names[span.parent.span_id]) for span in self.spans]


@pytest.fixture
def traces(monkeypatch):
    monkeypatch.delenv(CONTENT_VARIABLE, raising=False)
    return Traces()


def look(word: str) -> str:
    return "private result"


def fail() -> str:
    raise ValueError("private failure")


@pytest.mark.parametrize("how", ["run", "arun", "stream"])
def test_spans_nest_under_the_caller_and_through_delegates(traces, how):
    def query() -> None:
        with traces.span("database"):
            pass

    helper = Agent(ScriptedModel([call("query"), "Found."]), name="helper", tools=query)
    boss = traces.agent([call("helper", task="Look."), "Done."], helper.as_tool())
    with traces.span("request"):
        outcome = getattr(boss, how)("Go.")
        if how != "run":
            asyncio.run(outcome) if how == "arun" else list(outcome)
    assert traces.tree() == [
        ("request", None),
        ("invoke_agent boss", "request"),
        ("chat scripted", "invoke_agent boss"),
        ("execute_tool helper", "invoke_agent boss"),
        ("invoke_agent helper", "execute_tool helper"),
        ("chat scripted", "invoke_agent helper"),
        ("execute_tool query", "invoke_agent helper"),
        ("database", "execute_tool query"),
        ("chat scripted", "invoke_agent helper"),
        ("chat scripted", "invoke_agent boss"),
    ]


def test_attributes_follow_the_conventions(traces):
    result = traces.agent([call("look", word="a"), "Done."], look, content=True).run("Go.", session="s")
    run, chat, used, _ = traces.spans
    known = {
        *(value for value in vars(gen_ai_attributes).values() if isinstance(value, str)),
        "ferrule.run.status",
    }
    assert {key for span in traces.spans for key in span.attributes} <= known
    assert run.attributes["gen_ai.usage.input_tokens"] == result.usage.input_tokens
    assert (chat.kind, chat.attributes["gen_ai.response.finish_reasons"]) == (SpanKind.CLIENT, ("tool_call",))
    assert (used.attributes["gen_ai.tool.call.id"], used.attributes["gen_ai.conversation.id"]) == (
        "call_1",
        "s",
    )


def test_failures_are_marked_and_no_content_is_recorded_or_logged(traces, caplog):
    script = [call("look", word="private word"), call("fail"), ModelError("private refusal")]
    with caplog.at_level(logging.INFO, "ferrule"), pytest.raises(ModelError):
        traces.agent(script, [look, fail]).run("private prompt")
    failed = [
        (s.name, s.attributes["error.type"]) for s in traces.spans if s.status.status_code is StatusCode.ERROR
    ]
    assert failed == [
        ("invoke_agent boss", "ModelError"),
        ("execute_tool fail", "tool_error"),
        ("chat scripted", "ModelError"),
    ]
    assert "private" not in "".join(span.to_json() for span in traces.spans) + caplog.text


def test_content_can_be_turned_on_and_holds_no_keys(traces, monkeypatch):
    monkeypatch.setenv(CONTENT_VARIABLE, "true")
    protect_key("trace-secret-0123456789")
    traces.agent([call("look", word="trace-secret-0123456789"), "Done."], look).run("x" * 50_000)
    _, _, used, chat = traces.spans
    asked = json.loads(chat.attributes["gen_ai.input.messages"])
    assert [message["parts"][0]["type"] for message in asked] == ["text", "tool_call", "tool_call_response"]
    assert len(asked[0]["parts"][0]["content"]) <= 10_000
    assert json.loads(chat.attributes["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert used.attributes["gen_ai.tool.call.result"] == "private result"
    assert "trace-secret" not in "".join(span.to_json() for span in traces.spans)


def test_a_pause_is_no_failure(traces):
    helper = Agent(ScriptedModel([call("look", word="a")]), name="helper", tools=tool(look, approval=True))
    traces.agent([call("helper", task="Look.")], helper.as_tool()).run("Go.")
    assert traces.spans[0].attributes["ferrule.run.status"] == "paused"
    assert all(span.status.is_ok for span in traces.spans)


def test_it_costs_no_import_and_starts_by_itself_with_a_provider():
    code = """
import logging, sys
from ferrule import Agent
from ferrule.testing import ScriptedModel
agent = Agent(ScriptedModel(lambda request: "Hi."))
agent.run("Go.")
assert "opentelemetry" not in sys.modules
logging.getLogger("ferrule.tools").warning("unheard")

from opentelemetry import trace
from tests.test_tracing import Traces, Tracing
traces = Traces()
agent.run("Go.")
trace.set_tracer_provider(traces.provider)
agent.run("Go.")
agent.replace(hooks=Tracing()).run("Go.")
assert [span.name for span in traces.spans] == ["invoke_agent", "chat scripted"] * 2
"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[1]
    )
    assert (done.returncode, done.stderr) == (0, "")
