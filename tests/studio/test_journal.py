"""The chat and the timeline say what the journal says, whoever wrote it."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ferrule import Agent, Sessions, tool
from ferrule.citations import passage, to_line
from ferrule.journal import records as r
from ferrule.journal.journal import Journal
from ferrule.messages import AIMessage, HumanMessage
from ferrule.runtime.paths import default_store
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel
from ferrule.testing import call as scripted_call
from ferrule.usage import Usage
from tests.support.documents import docx, paragraph, png
from tests.support.provider import Raw, call, chunk, sse

expect = pytest.importorskip("playwright.sync_api").expect

LONG_ID = 1234567890123456789
STREAM = {"Content-Type": "text/event-stream"}
TWO_CLICKS = """async () => {
    const click = () => document.querySelector(".approval .primary")?.click();
    click();
    await new Promise((resolve) => setTimeout(() => resolve(click()), 400));
}"""
AGENT = '''
from ferrule import Agent, tool
from ferrule.graph import interrupt

@tool(approval=True)
def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded {order}."

@tool(approval=True)
async def wait() -> str:
    """Take a long time."""
    import asyncio
    await asyncio.sleep(600)

@tool
def broken() -> str:
    """Fail."""
    raise ValueError("No.")

@tool
def pick() -> str:
    """Ask."""
    return "They said " + interrupt("Which colour?")

@tool(timeout=0.05)
async def slow() -> str:
    """Take too long."""
    import asyncio
    await asyncio.sleep(600)

agent = Agent(tools=[refund, wait, broken, pick, slow], approval=False, instructions="Be exact.")
'''
GRAPH = """
import operator
from typing import Annotated, TypedDict
from ferrule.graph import END, START, StateGraph, interrupt

class State(TypedDict):
    seen: Annotated[list[str], operator.add]

builder = StateGraph(State)
builder.add_node("first", lambda state: {"seen": ["one"]})
builder.add_node("second", lambda state: {"seen": [interrupt("And then?")]})
for edge in [(START, "first"), ("first", "second"), ("second", END)]:
    builder.add_edge(*edge)
counting = builder.compile()

class Latest(TypedDict):
    seen: list

builder = StateGraph(Latest)
builder.add_node("first", lambda state: {"seen": ["one"]})
builder.add_node("second", lambda state: {"seen": [interrupt({"charge": 12})]})
for edge in [(START, "first"), ("first", "second"), ("second", END)]:
    builder.add_edge(*edge)
replacing = builder.compile()
"""


@pytest.fixture
def shop(launch, visit, tmp_path):
    (tmp_path / "shop.py").write_text(AGENT)
    return visit(launch("--agent", f"{tmp_path}/shop.py:agent"))


@pytest.fixture
def terminal(provider, folder):
    started = []

    def start(*words, cwd=folder):
        command, env = [sys.executable, "-m", "ferrule", *words], {**os.environ, **provider.environment}
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        started.append(subprocess.Popen(command, cwd=cwd, env=env, **quiet))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_long_numbers_are_exact_and_two_clicks_approve_once(shop, provider):
    ui = shop
    provider.script += [[call("refund", order=LONG_ID), call("refund", order=2)], "Both."]
    ui.say("Refund them.")
    cards = ui.chat.get_by_role("region", name="Run refund?")
    expect(cards.first).to_contain_text(str(LONG_ID))
    expect(ui.button("Approve").first).to_be_enabled()
    ui.page.evaluate(TWO_CLICKS)
    expect(ui.calls.first).to_contain_text("Done")
    expect(ui.button("Approve")).to_be_enabled()
    expect(ui.calls.last).to_contain_text("Waiting")

    ui.button("Timeline of this chat").click()
    first = ui.expand("refund")
    expect(first.locator("pre")).to_have_text(
        [re.compile(str(LONG_ID)), "Approved refund", f"Refunded {LONG_ID}."]
    )


def test_each_call_says_what_became_of_it(shop, provider):
    ui = shop
    provider.script += [[call("broken"), call("refund", order=1), call("refund", order=2)]]
    ui.say("Go.")
    expect(ui.calls.first).to_contain_text(re.compile(r"Failed\d+ ms"))
    expect(ui.button("Approve")).to_have_count(2)
    ui.button("Approve").last.click()
    expect(ui.calls.last).to_contain_text("Approved, not yet run")

    provider.script += [call("wait"), call("pick"), "Blue it is."]
    ui.say("Never mind.")
    expect(ui.calls.locator(".status")).to_have_text(["Failed", "Dropped", "Dropped", "Waiting"])
    ui.button("Approve").click()
    expect(ui.calls.last).to_contain_text("Running")
    ui.button("Stop the reply").click()
    expect(ui.calls.last).to_contain_text("Stopped")
    ui.button("Resume").click()
    ui.button("Deny", ui.chat.get_by_role("region", name="Run wait again?")).click()
    expect(ui.calls.nth(3)).to_contain_text("Interrupted, not run again")

    expect(ui.chat.get_by_role("region", name="pick asks")).to_contain_text("Which colour?")
    ui.chat.get_by_label("Answer").fill("blue")
    ui.button("Answer").click()
    expect(ui.chat).to_contain_text("Blue it is.")
    assert provider.requests[-1]["messages"][-1]["content"] == "They said blue"
    ui.button("Timeline of this chat").click()
    expect(ui.expand("Instructions")).to_contain_text("Be exact.")


def test_a_timed_out_call_has_a_duration_and_an_empty_reply_is_said(shop, provider):
    ui = shop
    provider.script = lambda body: call("slow") if len(body["messages"]) == 2 else ""
    ui.say("Go.")
    expect(ui.calls).to_contain_text(re.compile(r"Failed[\d.]+ m?s"))
    ui.calls.locator("summary").click()
    expect(ui.calls).to_contain_text("0.05 s")
    expect(ui.chat).to_contain_text("gave only empty replies")
    provider.script = ["Here now."]
    ui.button("Resume").click()
    expect(ui.chat).to_contain_text("Here now.")
    expect(ui.chat).not_to_contain_text("empty replies")


def test_views_follow_a_terminal_and_leave_another_folders_session_alone(ui, provider, terminal, folder):
    provider.script += [call("write_file", path="a.txt", content="a"), "Wrote it."]
    ui.say("Write a.")
    expect(ui.button("Approve")).to_be_visible()
    sessions = Sessions(default_store())
    with ThreadPoolExecutor() as pool:  # Playwright's event loop is on this thread.
        session = pool.submit(sessions.list).result()[0].id
        (question,) = pool.submit(sessions.pending, session).result()
    assert terminal("resume", session, "--approve", question.id).wait() == 0
    expect(ui.chat).to_contain_text("Wrote it.")
    expect(ui.button("Approve")).to_have_count(0)

    released = threading.Event()
    provider.script.append(lambda body: released.wait(120) and call("write_file", path="b.txt", content="b"))
    (elsewhere := folder.parent / "elsewhere").mkdir()
    terminal("run", "Write b.", "--tools=files", "--ask=all", "--session=team/records", cwd=elsewhere)
    ui.show_sessions()
    ui.listed.filter(has_text="in elsewhere").click()
    expect(ui.timeline.locator(".run > header")).to_contain_text("Running")
    expect(ui.listed.first).to_contain_text("Running")
    expect(ui.button("Resume")).to_have_count(0)
    released.set()
    expect(ui.timeline).to_contain_text("Go on with: ferrule resume team/records")
    ui.button("Open in chat").click()
    expect(ui.toast).to_contain_text(f"another folder, {elsewhere}")
    expect(ui.chat).not_to_contain_text("Write b.")


def test_the_chat_follows_a_fork_which_is_marked_and_can_be_renamed_and_found(ui, provider):
    provider.script += ["A pelican.", "A heron.", "An egret."]
    for prompt, reply in (("A bird?", "A pelican."), ("Another?", "A heron.")):
        ui.say(prompt)
        expect(ui.chat).to_contain_text(reply)
    ui.button("Timeline of this chat").click()
    ui.button("Fork from here", ui.timeline.get_by_role("listitem").filter(has_text="A pelican.")).dblclick()
    expect(ui.listed.locator(".name")).to_have_text(["Fork 1: A bird?", "A bird?"])
    expect(ui.listed.first).to_contain_text("Done")
    ui.say("A white one?")
    expect(ui.timeline).to_contain_text("An egret.")
    assert "heron" not in str(provider.requests[-1])

    ui.button("Rename session").click()
    ui.dialog.get_by_role("textbox").fill("Waders")
    ui.button("Rename", ui.dialog).click()
    expect(ui.timeline.get_by_role("heading", level=2)).to_have_text("Waders")
    ui.button("Fork from here").first.click()
    expect(ui.listed.first).to_contain_text("Forked")
    forks = ui.timeline.get_by_role("navigation", name="Forks")
    expect(forks.locator("li li .clipped")).to_have_text(["Waders", "Fork 2: Waders"])
    expect(forks.locator("li li li")).to_have_count(1)
    for query, found in (("HERON", ["A bird?"]), ("wader", ["Fork 2: Waders", "Waders"])):
        ui.page.get_by_label("Search sessions").fill(query)
        expect(ui.listed.locator(".name")).to_have_text(found)


def test_a_reply_that_is_stopped_filtered_or_in_chinese_is_shown_as_it_is(ui, provider):
    released = threading.Event()

    def halting():
        yield sse(chunk(content="Once upon a time"))
        released.wait(120)

    text = "**注意：**这是 **파이썬(Python)**은 https://example.com/文档。见https://example.org，或https://example.net에서"
    provider.script += [text, Raw(sse(chunk("content_filter"), "[DONE]"), headers=STREAM)]
    provider.script += [Raw(halting(), headers=STREAM), lambda body: released.wait(120) and "Late."]
    ui.say("One.")
    expect(ui.chat.locator("strong")).to_have_text(["注意：", "파이썬(Python)"])
    links = ["https://example.com/文档", "https://example.org", "https://example.net"]
    expect(ui.chat.get_by_role("link")).to_have_text(links)
    ui.say("Two.")
    expect(ui.chat).to_contain_text("declined to answer")
    ui.say("Three.")
    expect(ui.chat).to_contain_text("Once upon a time")
    ui.button("Stop the reply").click()
    expect(ui.button("Resume")).to_be_visible()
    ui.page.reload()
    expect(ui.chat).to_contain_text("Once upon a timeThe reply was cut short")

    ui.button("New chat").click()
    with ui.holding("**/studio/chat"):
        ui.say("Four.")
        ui.button("Stop the reply").click()
    expect(ui.chat.locator(".stopped")).to_contain_text("Stopped")
    released.set()


def test_changed_files_have_diffs_and_a_rewind_restores_them(launch, visit, provider, folder):
    (notes := folder / "notes.txt").write_text("one\ntwo\n")
    edits = [
        call("edit_file", path="notes.txt", old_str=old, new_str=new)
        for old, new in (("one", "1"), ("two", "2"))
    ]
    provider.script += [
        call("read_file", path="notes.txt"),
        *edits,
        call("bash", command="echo 3 >> notes.txt"),
        call("write_file", path="new/folder/a.txt", content="a"),
        "Done.",
    ]
    ui = visit(launch("--ask", "none"))
    ui.say("Use digits.")
    expect(ui.chat).to_contain_text("Done.")
    ui.button("Timeline of this chat").click()
    edit = ui.expand("edit_file")
    expect(edit).to_contain_text("1 file changed")
    expect(edit.locator(".removed, .added")).to_have_text(["-one", "+1"])
    expect(ui.expand("bash").locator(".removed, .added")).to_have_text(["+3"])
    nested = ui.expand("write_file")
    expect(nested).to_contain_text("1 file changed")
    expect(nested.locator(".added")).to_have_text(["+a"])
    expect(nested).not_to_contain_text("No diff")
    ui.button("Rewind to here", edit).click()
    ui.button("Restore the files").click()
    expect(ui.dialog).to_contain_text("What was replaced is in")
    ui.dialog.press("Escape")
    expect(ui.timeline.get_by_role("listitem", name="edit_file")).to_have_count(1)
    assert notes.read_text() == "1\ntwo\n"
    notes.write_text("mine")
    ui.button("Rewind to before this run").click()
    ui.button("Restore the files").click()
    expect(ui.dialog).to_contain_text("notes.txt")
    ui.button("Restore the others").click()
    expect(ui.dialog).to_contain_text("Left as they are")
    expect(ui.chat.locator(".bubble")).to_have_count(0)
    assert notes.read_text() == "mine"


def test_attachments_reach_the_model_and_one_that_cannot_be_read_is_handed_back(ui, provider):
    provider.script += [call("ask_user", question="Which year?", choices=["This", "Next"]), "Seen."]
    files = {"plan.docx": docx(paragraph("Launch in May.")), "dot.png": png(), "odd.bin": bytes(range(256))}
    ui.chat.locator("[type=file]").set_input_files(
        [
            {"name": name, "mimeType": "application/octet-stream", "buffer": data}
            for name, data in files.items()
        ]
    )
    ui.say("When?")
    expect(ui.toast).to_contain_text("odd.bin is neither text nor")
    ui.button("Remove odd.bin").click()
    ui.button("Send").click()
    ui.button("Next").click()
    expect(ui.chat).to_contain_text("Seen.")
    assert provider.requests[1]["messages"][-1]["content"] == "Next"
    expect(ui.chat.locator(".file")).to_have_text(["plan.docx", "dot.png"])
    sent = json.dumps(provider.requests[0]["messages"])
    assert "Launch in May." in sent and "data:image/png;base64," in sent
    ui.button("Timeline of this chat").click()
    expect(ui.expand("plan.docx")).to_contain_text("Launch in May.")


def test_a_programs_session_shows_its_user_its_nested_runs_and_the_passages_it_cites(launch, visit):
    found = passage("docs/terms.pdf", 3, "Refunds take five days.")

    @tool(read_only=True)
    def search_knowledge() -> str:
        """Search."""
        for word in ("First", "Second"):
            Agent(ScriptedModel([f"{word} helper."])).run("Help.")
        return to_line(found)

    model = ScriptedModel([scripted_call("search_knowledge"), f"Five days [{found.id}], or [s000000]."])
    agent = Agent(model, tools=[search_knowledge], store=default_store())
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.run, "How long?", session="s", user="u-17").result()
    ui = visit(launch())
    ui.show_sessions()
    expect(ui.listed).to_contain_text("for u-17")
    expect(ui.expand("search_knowledge")).to_contain_text(re.compile("First helper.*Second helper"))
    reply = ui.timeline.get_by_role("listitem").filter(has_text="Five days [")
    reply.get_by_role("button").first.click()
    expect(reply.locator(".markdown")).to_have_text("Five days [terms.pdf, page 3], or [s000000].")
    ui.button("terms.pdf, page 3").click()
    expect(ui.dialog).to_contain_text("Refunds take five days.")


def test_the_rarer_records_are_shown_and_a_killed_run_is_not_called_running(launch, visit):
    calls = [{"id": id, "name": id, "args": {}} for id in ("ship", "bill")]
    records = [
        r.RunStarted("r", [HumanMessage("Go.")]),
        r.Steered(HumanMessage("Quickly.")),
        r.HandoffRefused("triage"),
        r.ModelUsed(Usage(7, 0)),
        r.StateChanged({"cart": LONG_ID}),
        r.RunEnded("failed", "It broke."),
        r.Resumed(retries=True),
        r.ModelReplied(AIMessage("Shipping.", calls)),
        r.CallStarted("ship", "ship", {}),
        r.CallKept("ship", 0, "label-9"),
    ]

    async def write():
        async with await Journal.open(open_store(default_store()), "s") as journal:
            await journal.read()
            await journal.append(*records)

    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, write()).result()
    ui = visit(launch())
    ui.show_sessions()
    shown = ["Go.", "Quickly.", "so triage goes on", "7 tokens", "State changed", "Resumed", "Shipping."]
    expect(ui.timeline.get_by_role("listitem")).to_contain_text([*shown, "Interrupted", "Not started"])
    expect(ui.timeline.locator(".run > header")).to_contain_text("Unfinished")
    expect(ui.expand("State changed")).to_contain_text(str(LONG_ID))
    expect(ui.expand("ship")).to_contain_text("label-9")


def test_a_graph_runs_from_the_page_and_shows_its_state_at_each_step(launch, visit, tmp_path):
    (tmp_path / "flows.py").write_text(GRAPH)
    ui = visit(launch("--graph", f"{tmp_path}/flows.py:counting"))
    ui.show_sessions()
    ui.button("Run counting").click()
    ui.dialog.get_by_role("textbox").fill('{"seen": ["zero"]}')
    ui.button("Run", ui.dialog).click()
    ui.timeline.get_by_label("Answer").fill("two")
    ui.button("Answer").click()
    expect(ui.timeline.locator(".run > header")).to_contain_text("Done")
    states = ui.timeline.get_by_role("listitem", name="State")
    for row in states.all():
        row.get_by_role("button").first.click()
    expect(states.locator("pre")).to_have_count(3)
    seen = [json.loads(text)["seen"] for text in states.locator("pre").all_inner_texts()]
    assert seen == [["zero"], ["zero", "one"], ["zero", "one", "two"]]


def test_graphs_of_one_shape_are_told_apart_and_take_answers_that_are_not_text(launch, visit, tmp_path):
    (tmp_path / "flows.py").write_text(GRAPH)
    ui = visit(launch(*(f"--graph={tmp_path}/flows.py:{name}" for name in ("counting", "replacing"))))
    ui.show_sessions()
    for typed, button, answer in (("no", "No", False), (f"[{LONG_ID}]", "Send as JSON", [LONG_ID])):
        ui.button("Run replacing").click()
        ui.dialog.get_by_role("textbox").fill("[]")
        ui.button("Run", ui.dialog).click()
        expect(ui.dialog).to_contain_text('such as {"seen": []}')
        ui.dialog.get_by_role("textbox").fill("{}")
        ui.button("Run", ui.dialog).click()
        question = ui.timeline.get_by_role("region", name="second asks")
        expect(question).to_contain_text('"charge": 12')
        question.get_by_label("Answer").fill(typed)
        expect(question.get_by_role("alert")).to_have_count(int(typed == "no"))
        ui.button(button).click()
        expect(ui.timeline.locator(".run > header")).to_contain_text("Done")
        state = ui.timeline.get_by_role("listitem", name="State").last
        state.get_by_role("button").first.click()
        assert json.loads(state.locator("pre").inner_text()) == {"seen": [answer]}
    expect(ui.listed.locator(".name")).to_have_text(["replacing"] * 2)


def test_a_reply_a_run_and_the_session_show_their_cached_share_and_cost(launch, visit):
    usages = [Usage(20_000, 300, cached, model="anthropic:claude-sonnet-5-5") for cached in (0, 19_000)]
    agent = Agent(
        ScriptedModel([AIMessage("Hello.", usage=usage) for usage in usages]), store=default_store()
    )
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(agent.run, ["Hi.", "Again."], "ss"))
    ui = visit(launch())
    ui.show_sessions()
    expect(ui.timeline.get_by_text(f"20,300 tokens · 95% cached · ${usages[1].cost:.4f}")).to_have_count(2)
    expect(ui.timeline.get_by_text("40,600 tokens · 47% cached")).to_be_visible()
