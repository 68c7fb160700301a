"""Questions that take text, answers that hooks change, and scripts, as a person sees them."""

import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace

from ferrule import Agent, Hook, RunContext, interrupt, once, tool
from ferrule.graph import START, MessagesState, StateGraph
from ferrule.testing import ScriptedModel
from ferrule.testing import call as scripted
from ferrule.toolkits import CodeMode
from tests.support.provider import call
from tests.support.terminal import FERRULE, Terminal

AGENTS = """
from dataclasses import replace
from ferrule import Agent, Hook, interrupt
from ferrule.toolkits import AskTools

def book(city: str) -> str:
    return f"Booked {city} for {interrupt('Which day?')}."

class Masking(Hook):
    async def around_run(self, context, proceed):
        return replace(await proceed(), content="The code is ****.")

travel = Agent(tools=[AskTools(), book])
masked = Agent(hooks=Masking())
"""
ASK = call("ask_user", question="Where to?", choices=["Oslo", "Rome"])


@pytest.fixture(autouse=True)
def agents(provider):
    Path("asking_agents.py").write_text(AGENTS)


def results(provider):
    return [message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize("command", [("run", "Plan."), ("chat",)])
def test_a_terminal_asks_and_takes_a_number_or_text(provider, tmp_path, command):
    provider.script += [ASK, call("book", city="Rome"), "All set."]
    line = [*FERRULE, *command, "--agent", "asking_agents.py:travel"]
    with Terminal(line, tmp_path, provider.environment) as terminal:
        if command == ("chat",):
            terminal.ready()
            terminal.send("Plan.")
        assert "Where to?\n  1. Oslo\n  2. Rome" in terminal.expect("or your own answer:")
        terminal.send("2")
        assert "book asks:\n  Which day?" in terminal.expect("Your answer:")
        terminal.send("no Mondays")
        terminal.expect("All set.")
    assert results(provider) == ["Rome", "Booked Rome for no Mondays."]


def test_the_printed_advice_answers_from_a_pipe(ferrule, provider):
    provider.script += [ASK, call("book", city="Oslo"), "All set."]
    done = ferrule("run", "Plan.", "--agent", "asking_agents.py:travel", "--session", "trip")
    assert "1. Oslo" in done.stderr and "--approve" not in done.stderr
    assert "ID=TEXT" in ferrule("resume", "trip", "--answer", "Oslo").stderr
    for text in ("1", "day=3 or 4"):
        assert done.exit_code == 3
        *advice, answer = shlex.split(done.stderr.partition("To answer: ferrule")[2])
        done = ferrule(*advice, answer.replace("TEXT", text))
    assert (done.exit_code, done.stdout) == (0, "All set.\n")
    assert results(provider) == ["Oslo", "Booked Oslo for day=3 or 4."]


def test_text_is_no_approval(ferrule, provider):
    provider.script += [asked := call("add", a=1, b=2)]
    ferrule("run", "Add.", "--ask", "all", "--session", "s")
    done = ferrule("resume", "s", "--answer", f"{asked['id']}=yes")
    assert done.exit_code == 2 and "Use --approve or --deny" in done.stderr


def test_a_pipe_gets_only_the_delivered_answer(ferrule, provider):
    provider.script += ["The code is 1234."]
    done = ferrule("run", "Code?", "--agent", "asking_agents.py:masked", "--session", "s")
    assert done.stdout == "The code is ****.\n" and "1234" not in done.stderr
    assert "assistant The code is ****." in ferrule("sessions", "show", "s").stdout


def test_print_response_shows_the_delivered_answer_after_the_streamed_one(capsys):
    class Masking(Hook):
        async def around_model(self, request, context, proceed):
            return replace(await proceed(request), content="It is ****.")

    Agent(ScriptedModel("It is 1234."), hooks=Masking()).print_response("Code?")
    Agent(ScriptedModel("Unchanged.")).print_response("Code?")
    assert capsys.readouterr().out == "It is 1234.\nThat answer was changed to:\nIt is ****.\nUnchanged.\n"


def test_a_script_is_shown_with_its_changes_and_a_count_of_its_reads(capsys):
    @tool(read_only=True)
    def price(sku: int) -> int:
        return sku * 2

    @tool(effects=["write"])
    def order(sku: int) -> str:
        return "ordered"

    code = "for sku in range(25):\n    await price(sku=sku)\nawait order(sku=7)"
    model = ScriptedModel([scripted("run_code", code=code), "Done."])
    Agent(model, tools=CodeMode([price, order])).print_response("Order.")
    shown = capsys.readouterr().out
    assert shown.startswith("● run_code()\n  │ for sku in range(25):\n  │     await price(sku=sku)\n")
    assert "  · price(sku=9) → 18\n● run_code › order(sku=7)\n  → ordered\n  · and 15 × price\n" in shown


def test_a_script_is_shown_once_however_often_it_asks(capsys, monkeypatch):
    @tool(approval=True)
    def order(sku: int) -> str:
        return "ordered"

    monkeypatch.setattr("ferrule.terminal.Screen.can_ask", True)
    monkeypatch.setattr("ferrule.terminal.Screen.ask", lambda screen, pending: True)
    model = ScriptedModel(
        [scripted("run_code", code="for sku in (1, 2):\n    await order(sku=sku)"), "Done."]
    )
    Agent(model, tools=CodeMode([order])).print_response("Order.")
    shown = capsys.readouterr().out
    assert (shown.count("│ for sku"), shown.count("→ ordered")) == (1, 2)


def test_sessions_show_prints_state_answers_and_nodes(ferrule, tmp_path):
    def book(context: RunContext) -> str:
        context.state["seat"] = once(lambda: "12A")
        return interrupt("Which day?")

    agent = Agent(ScriptedModel([scripted("book"), "Done."]), tools=book, store=tmp_path / "runs.db")
    agent.resume("a", {agent.run("Go.", "a", user="mina").pending[0].id: "Friday"}, user="mina")
    builder = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [interrupt("Name?")]})
    graph = builder.add_edge(START, "ask").compile(tmp_path / "runs.db")
    graph.resume("g", {graph.invoke({"messages": []}, "g").pending[0].id: "Ada"})
    shown = " ".join(
        " ".join(ferrule("sessions", "show", s, "--store", "runs.db").stdout for s in "ag").split()
    )
    for line in ("for mina", "kept call_1: 12A", "Which day?", "by mina: Friday", 'state seat="12A"'):
        assert line in shown
    for line in (
        "next ask",
        "started ask",
        "): Name?",
        "answered ask",
        "result ask: messages=",
        "next the end",
    ):
        assert line in shown
