"""What a model is given, who may see what, and where the sources show."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from ferrule import Agent
from ferrule.agentfile import load_agent
from ferrule.cli import main
from ferrule.knowledge import progress
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import CodeMode, KnowledgeTools
from ferrule.workflow import Workflow
from tests.support import provider as wire
from tests.support.documents import SCAN, pdf
from tests.support.embedding import Topics

pytestmark = pytest.mark.usefixtures("own_cache")


def cite_first(text):
    return f"See [{re.search(r's[0-9a-f]{6}', text)[0]}] and [s000000]."


def seen(knowledge, user=None, question="salary", **arguments):
    model = ScriptedModel([call("search_knowledge", question=question, **arguments), "Done."])
    return Agent(model, tools=knowledge).run("Go.", user=user).messages[2].content


def paths_in(result):
    return sorted(json.loads(line)["path"] for line in result.splitlines() if line.startswith("{"))


def test_an_answer_cites_what_was_retrieved_and_the_model_hears_what_was_not_read(write):
    write({"pay.pdf": pdf("Contents", "The salary is paid monthly."), "scan.pdf": pdf(SCAN)})
    script = [
        call("search_knowledge", question="wage"),
        lambda request: cite_first(request.messages[-1].content),
    ]
    result = Agent(ScriptedModel(script), tools=KnowledgeTools("docs", embedder=Topics())).run("When?")
    assert [(one.path, one.page, one.text) for one in result.citations] == [
        ("docs/pay.pdf", 2, "The salary is paid monthly.")
    ]
    assert result.messages[2].content.splitlines()[-1].startswith("[docs/scan.pdf has no text")


def test_a_user_reaches_shared_files_and_their_own_whatever_the_model_asks(write, index):
    write(dict.fromkeys(("all.txt", "users/mina/m.txt", "users/joon/j.txt", "users/stray.txt"), "salary"))
    write({"users/joon/secret name.pdf": b"broken"})
    knowledge = KnowledgeTools(["docs", "docs/users/{user}"], index, Topics())
    assert paths_in(seen(knowledge, "joon")) == ["docs/all.txt", "docs/users/joon/j.txt"]
    for path in ("", "docs/users/joon", "../joon", "j.txt", "/"):
        result = seen(knowledge, "mina", path=path)
        assert paths_in(result) == ["docs/all.txt", "docs/users/mina/m.txt"] and "secret" not in result
    for user in (None, "nobody", ".", "..", "mina/../joon", "*", "JOON", "joon/"):
        assert [one.path for one in knowledge.search("salary", user=user)] == ["docs/all.txt"]
    assert paths_in(seen(knowledge, "mina", path="./users/mina/")) == ["docs/users/mina/m.txt"]


def test_erasing_a_user_takes_their_text_out_of_the_index(write, index):
    write({"mina/a.txt": "Diagnosis", "joon/b.txt": "Recipe"})
    knowledge = KnowledgeTools("docs/{user}", index, Topics())
    assert [knowledge.update(user=user).embedded for user in ("mina", "joon")] == [1, 1]
    asyncio.run(knowledge.erase_user("mina"))
    assert isinstance(index, str) or b"Diagnosis" not in index.read_bytes()
    assert [knowledge.update(user=user).embedded for user in ("mina", "joon")] == [1, 0]


def test_a_user_may_be_a_number_as_in_a_run(write):
    write({"42/a.txt": "Diagnosis"})
    knowledge = KnowledgeTools("docs/{user}", "index.db", None, allow=lambda path, user: user == "42")
    assert knowledge.update(user=42).files == 1
    assert [one.path for one in knowledge.search("diagnosis", user=42)] == ["docs/42/a.txt"]
    asyncio.run(knowledge.erase_user(42))
    assert b"Diagnosis" not in Path("index.db").read_bytes()


def test_a_whole_path_narrows_a_search_and_opens_nothing(write):
    write(dict.fromkeys(("a.txt", "hr/b.txt", "users/mina/m.txt", "users/joon/j.txt"), "salary"))
    knowledge = KnowledgeTools(["docs", "docs/users/{user}"], "index.db", None)

    def found(path):
        return [one.path for one in knowledge.search("salary", path=Path(path).absolute(), user="mina")]

    assert found("docs/a.txt") == ["docs/a.txt"]
    assert found("docs/hr") == ["docs/hr/b.txt"]
    assert found("docs/users") == ["docs/users/mina/m.txt"]
    assert found("docs/users/joon") == found("docs/\0") == []


def test_allow_decides_for_each_file_before_the_best_are_chosen(write, index):
    write(
        {f"hr/{number}.txt": "salary salary" for number in range(9)}
        | {"faq.txt": "A salary.", "hr/x.pdf": b""}
    )
    knowledge = KnowledgeTools(
        "docs", index, Topics(), limit=2, allow=lambda path, user: user == "boss" or "/hr/" not in path
    )
    assert all("/hr/" in path for path in paths_in(seen(knowledge, "boss")))
    result = seen(knowledge, "mina", path="hr")
    assert paths_in(result) == ["docs/faq.txt"] and "x.pdf" not in result


def test_an_agent_file_on_the_command_line_shows_its_sources(write, monkeypatch):
    write(
        {
            "pay.pdf": pdf("Contents", "The salary is paid monthly."),
            "a.yaml": "knowledge: {paths: pay.pdf, embedder: none}",
        }
    )

    def answer(body):
        last = body["messages"][-1]
        return (
            cite_first(last["content"])
            if last["role"] == "tool"
            else wire.call("search_knowledge", question="salary")
        )

    with wire.Provider(answer) as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        shown, as_json = (
            CliRunner().invoke(main, ["run", "When?", "--agent", "docs/a.yaml", *more])
            for more in ([], ["--json"])
        )
    assert re.search(r"\n\[s\w{6}\] \S*docs/pay.pdf, page 2: The salary is paid monthly.\n$", shown.stderr)
    assert [one["page"] for one in json.loads(as_json.stdout)["citations"]] == [2]


@pytest.mark.parametrize("text", ["knowledge: docs", "knowledge: [docs]", "tools: [{knowledge: docs}]"])
def test_the_ways_to_name_documents_in_an_agent_file(write, text):
    Path("a.yaml").write_text(text)
    assert "search_knowledge" in load_agent("a.yaml", model=ScriptedModel([])).settings["tools"][0]


def test_a_workflow_searches_in_a_node_or_gives_an_agent_the_tool(write):
    write({"pay.pdf": pdf("Contents", "The salary is paid monthly.")})
    flow = Workflow()
    flow.add("found", "Knowledge", paths=["docs"], question="salary", embedder="none")
    flow.add("tools", "KnowledgeTools", paths=["docs"], embedder="none")
    flow.add("agent", "Agent", prompt="When?")
    flow.connect("found.text", "agent.additional_context")
    flow.connect("tools.tools", "agent.tools")
    model = ScriptedModel(["Monthly."])
    result = flow.run(model=model)
    [request] = model.requests
    assert request.messages[-1].content.endswith("From docs/pay.pdf, page 2:\nThe salary is paid monthly.")
    assert [tool.name for tool in request.tools] == ["search_knowledge"]
    assert result["found"]["passages"][0]["page"] == 2


@pytest.mark.parametrize("through", ["delegate", "script"])
def test_a_passage_that_a_nested_run_found_is_cited_also_from_the_stored_session(write, tmp_path, through):
    write({"pay.txt": "The salary is paid monthly."})
    knowledge = KnowledgeTools("docs", embedder=Topics())

    def cite(request):
        return cite_first(request.messages[-1].content)

    if through == "delegate":
        inner = ScriptedModel([call("search_knowledge", question="salary"), cite])
        tools = Agent(inner, name="clerk", tools=knowledge).as_tool(description="Looks things up.")
        first = call("clerk", task="When?")
    else:
        tools, first = CodeMode(knowledge), call("run_code", code="await search_knowledge(question='salary')")
    store = str(tmp_path / "runs.db")
    result = Agent(ScriptedModel([first, cite]), tools=tools, store=store).run("When?", session="s")
    assert [(one.path, one.text) for one in result.citations] == [
        ("docs/pay.txt", "The salary is paid monthly.")
    ]
    later = Agent(ScriptedModel([result.content]), tools=tools, store=store).run("Again?", session="s")
    assert later.citations == result.citations


def test_a_passages_heading_stands_apart_from_its_text_on_the_terminal(write, capsys):
    write({"pay.md": "# Pay\nThe salary is paid monthly."})
    model = ScriptedModel([call("search_knowledge", question="salary"), "Done."])
    Agent(model, tools=KnowledgeTools("docs", embedder=None)).print_response("When?")
    assert "docs/pay.md: Pay - The salary is paid monthly.\n" in capsys.readouterr().out


def test_unread_files_are_named_once_in_a_run_and_passages_are_shown_as_text(write, monkeypatch, capsys):
    monkeypatch.setattr(progress, "FIRST_SECONDS", 0)
    write({"pay.pdf": pdf("Contents", "The salary is paid monthly."), "scan.pdf": pdf(SCAN)})
    script = [call("search_knowledge", question="salary"), call("search_knowledge", question="paid"), "Done."]
    agent = Agent(ScriptedModel(script * 2), tools=KnowledgeTools("docs", embedder=None))
    agent.print_response("When?")
    shown = capsys.readouterr().out
    assert (
        "Indexing docs" in shown and shown.count("● search_knowledge") == 2 and shown.count("scan.pdf") == 1
    )
    assert len(re.findall(r"→ \[s\w{6}\] docs/pay.pdf, page 2: The salary is paid monthly.\n", shown)) == 2
    results = [one.content for one in agent.run("Again.").messages if one.role == "tool"]
    assert ["scan.pdf" in one for one in results] == [True, False]
