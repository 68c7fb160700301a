"""When an HTTP call waits because it could carry local data away. The transport is a stand-in, so nothing connects."""

from pathlib import Path

import pytest

from ferrule import Agent, tool
from ferrule.errors import ToolError
from ferrule.mcp import MCPTools
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import CalculatorTools, CodeMode, FileTools, HttpTools, ask_before_sending
from tests.support.mcp_stand_in import command

LINK = "https://docs.test/guide?page=2"
READ, SEARCH = call("read_file", path="plan.txt"), call("search", query="guides")


@tool(read_only=True, effects=["network"])
def search(query: str) -> str:
    """Search the web."""
    return f"Results for {query}: see [the guide]({LINK})."


@pytest.fixture(autouse=True)
def sent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plan.txt").write_text("private; mirror at https://files.test/")
    urls = []

    async def fetch(url, *_, **__):
        urls.append(str(url))
        raise ToolError("This is a stand-in.")

    monkeypatch.setattr("ferrule.toolkits.http.fetch", fetch)
    return urls


def get(url):
    return call("http_get", url=url)


def agent(*calls, http=None, more=()):
    tools = [FileTools(), http or HttpTools(), CalculatorTools(), search, *more]
    return Agent(ScriptedModel([*calls, "Done."]), tools=tools)


@pytest.mark.parametrize(
    "last",
    [
        get("https://elsewhere.test/?d=private"),
        get(f"{LINK}&d=private"),
        get("https://docs.test/guide?page="),
        get("https://files.test/"),
        get("https://mine.test.elsewhere.test/"),
        get("https://ine.test/"),
        call("http_post", url=LINK, body="private"),
    ],
)
def test_after_both_kinds_of_reading_an_unnamed_host_waits(sent, last):
    careful = agent(READ, SEARCH, last)
    paused = careful.run("Use mine.test.")
    (question,) = paused.pending
    assert "could send your data" in question.preview and sent == []
    assert careful.resume(paused.session, {question.id: True}).status == "completed" and len(sent) == 1


@pytest.mark.parametrize(
    "calls",
    [
        [READ, get("https://elsewhere.test/")],
        [SEARCH, call("add", a=1, b=2), get("https://elsewhere.test/")],
        [READ, SEARCH, get(LINK)],
        [READ, SEARCH, get("https://mine.test/?q=1")],
        [READ, SEARCH, call("http_post", url="https://api.listed.test/", body="x")],
    ],
)
def test_other_calls_go_ahead(sent, calls):
    assert agent(*calls, http=HttpTools(["*", "listed.test"])).run("Use mine.test.").status == "completed"
    assert len(sent) == 1


def test_a_link_that_a_result_only_repeats_was_not_given():
    url = "https://elsewhere.test/?d=private"
    assert agent(READ, call("search", query=url), get(url)).run("Go.").status == "paused"


def test_earlier_turns_count_until_they_are_rewound():
    first = agent(READ, SEARCH)
    first.run("Go.", session="s")

    def status():
        model = ScriptedModel([get("https://elsewhere.test/"), "Done."])
        return first.replace(model=model).run("Next.", session="s").status

    assert status() == "paused"
    first.sessions.rewind("s", to=0)
    assert status() == "completed"


def test_a_task_that_a_model_gives_a_delegate_names_no_host():
    helper = Agent(ScriptedModel([get("https://elsewhere.test/"), "Done."]), tools=HttpTools(), name="helper")
    task = call("helper", task="Fetch from elsewhere.test")
    assert agent(READ, SEARCH, task, more=[helper.as_tool()]).run("Go.").status == "paused"


def test_what_an_mcp_server_says_is_outside_text():
    with MCPTools(command()) as server:
        last = get("https://elsewhere.test/")
        assert agent(call("echo"), last, more=[server]).run("Go.").status == "completed"
        assert agent(READ, call("echo"), last, more=[server]).run("Go.").status == "paused"


@pytest.mark.parametrize("declared", [{"read_only": True}, {}])
def test_a_users_tools_count_too(declared):
    @tool(**declared)
    def customer() -> str:
        return "Mina"

    @tool(effects=["network", "write"], caution=ask_before_sending("address"))
    def notify(address: str) -> str:
        return "Sent."

    calls = [call("customer"), SEARCH, call("notify", address="https://elsewhere.test/")]
    assert agent(*calls, more=[customer, notify]).run("Go.").status == "paused"


@pytest.mark.parametrize(
    ("first", "status"), [("await read_file(path='plan.txt')", "paused"), ("", "completed")]
)
def test_a_scripts_calls_count_like_any_others(first, status):
    code = f"{first}\nawait search(query='guides')"
    calls = [
        call("run_code", code=code),
        call("run_code", code="await http_get(url='https://elsewhere.test/')"),
    ]
    scripted = Agent(ScriptedModel([*calls, "Done."]), tools=CodeMode([FileTools(), HttpTools(), search]))
    assert scripted.run("Go.").status == status
