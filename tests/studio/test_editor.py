"""The editor, in Chromium."""

import json
import re
import subprocess
import sys
import threading

import pytest

from ferrule.workflow import Workflow
from tests.support.provider import Raw, call, chunk, error, sse

expect = pytest.importorskip("playwright.sync_api").expect

HAIKU = "Cool water parting"
DETAILS = {
    "restaurant_name": "The Copper Ladle",
    "rating": 4,
    "price_range": "moderate",
    "cuisine_type": "Thai",
    "recommended_dishes": ["green curry"],
}
NODES = '''
from ferrule.graph import interrupt
from ferrule.workflow import node

@node
def repeat(word: str, times: int = 2, loud: bool = False) -> str:
    """Says it again."""
    return " ".join([word.upper() if loud else word] * times)

@node
def ask_someone(question: str) -> str:
    return interrupt(question)
'''


def write(path, nodes, edges=()):
    path.write_text(json.dumps({"version": 1, "nodes": nodes, "edges": edges}))


def test_the_haiku_workflow_is_built_by_pointer_run_saved_and_reopened(launch, visit, provider, folder):
    more = threading.Event()

    def slowly():
        yield sse(chunk(content="Cool water"))
        more.wait(120)
        yield sse(chunk(content=" parting"), chunk("stop"), "[DONE]")

    provider.script += [Raw(slowly(), headers={"Content-Type": "text/event-stream"}), HAIKU]
    studio = launch()
    ui = visit(studio)
    ui.drop("KeyValuePair", 180, 100)
    ui.drop("Agent", 600, 100)
    ui.field("key_value_pair.key").fill("topic")
    ui.field("key_value_pair.value").fill("swimming")
    ui.field("agent.prompt").fill("Write me a haiku about {{topic}}")
    expect(ui.node("agent").get_by_role("note")).to_be_visible()
    ui.connect("key_value_pair.dictionary", "agent.additional_context")

    ui.button("Run").click()
    expect(ui.result("agent")).to_have_text("Cool water")
    expect(ui.node("agent").locator(".status")).to_have_text("Running")
    expect(ui.node("key_value_pair").locator(".status")).to_contain_text("Done")
    more.set()
    ui.expect_outcome("Done")
    expect(ui.result("agent")).to_have_text(HAIKU)
    assert provider.requests[0]["messages"][-1]["content"] == "Write me a haiku about swimming"

    ui.save_as("haiku.yaml")
    saved = (folder / "haiku.yaml").read_text()
    assert "- [key_value_pair.dictionary, agent.additional_context]\n" in saved
    again = visit(studio)
    again.button("haiku.yaml").click()
    expect(again.field("key_value_pair.value")).to_have_value("swimming")
    expect(again.edges).to_have_count(1)
    again.field("key_value_pair.value").fill("rowing")
    again.button("Save").click()
    expect(again.toast).to_have_text("Saved haiku.yaml")
    assert (folder / "haiku.yaml").read_text() == saved.replace("swimming", "rowing")

    command = [sys.executable, "-m", "ferrule", "workflow", "run", folder / "haiku.yaml"]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in provider.environment.items():
            patch.setenv(name, value)
        assert HAIKU in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_restaurant_workflow_is_built_by_pointer_run_saved_and_reopened(ui, provider, folder):
    provider.script += [json.dumps(DETAILS)] * 2
    kinds = ["string", "integer", "string", "string", "list"]
    ids = ["schema_field", *(f"schema_field_{number}" for number in range(2, 6))]
    ui.drop("CreateSchema", 520, 300)
    ui.drop("Agent", 860, 60)
    for row, (id, name, kind) in enumerate(zip(ids, DETAILS, kinds, strict=True)):
        ui.drop("SchemaField", 190, 30 + 172 * row)
        ui.field(f"{id}.name").fill(name)
        ui.field(f"{id}.type").select_option(label=kind)
        ui.connect(f"{id}.field", "create_schema.fields")
    ui.field("schema_field_5.list_type").select_option(label="string")
    ui.connect("create_schema.schema", "agent.output_schema")
    ui.field("agent.prompt").fill("Extract restaurant information from this review: Good Thai food.")
    ui.run()
    assert json.loads(ui.result("agent").inner_text()) == DETAILS
    properties = {name: {"type": kind} for name, kind in zip(DETAILS, kinds, strict=True)}
    properties["recommended_dishes"] = {"type": "array", "items": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "required": list(DETAILS)}
    assert json.loads(ui.result("create_schema").inner_text()) == schema

    ui.save_as("food/restaurant.json")
    assert Workflow.load(folder / "food/restaurant.json").check() == []
    ui.button("New").click()
    expect(ui.nodes).to_have_count(0)
    ui.open("food/restaurant.json")
    expect(ui.edges).to_have_count(6)
    for id in (*ids, "agent"):
        expect(ui.node(id)).to_be_in_viewport(ratio=0.99)
    ui.run()
    assert json.loads(ui.result("agent").inner_text()) == DETAILS


def test_wrong_connections_are_refused_with_the_reason(ui):
    ui.drop("KeyValuePair", 180, 60)
    ui.drop("Agent", 530, 60)
    ui.drop("Agent", 880, 60)
    ui.drag_wire("key_value_pair.dictionary", "agent.tools")
    expect(ui.toast).to_have_text("agent.tools takes tools, but key_value_pair.dictionary gives object.")
    ui.connect("agent.agent", "agent_2.agent")
    ui.drag_wire("agent_2.output", "agent.prompt")
    expect(ui.toast).to_have_text("That would form a cycle.")
    expect(ui.edges).to_have_count(1)

    ui.drop("TextInput", 180, 400)
    ui.connect("text_input.text", "agent_2.prompt")
    ui.connect("agent.output", "agent_2.prompt")  # It takes one edge, so this replaces the other.
    expect(ui.edges).to_have_count(2)


def test_undo_redo_copy_and_paste(ui, folder):
    keys = ui.page.keyboard
    ui.page.get_by_role("button", name="Haiku").click()
    ui.field("topic.value").press_sequentially(" in rain")
    before = ui.node("topic").bounding_box()
    ui.move("topic", 0, 150)
    assert ui.node("topic").bounding_box()["y"] > before["y"] + 100
    keys.press("Delete")
    expect(ui.edges).to_have_count(1)

    ui.button("Undo").click()
    expect(ui.edges).to_have_count(2)
    keys.press("Control+z")
    keys.press("Control+z")
    expect(ui.field("topic.value")).to_have_value("swimming")
    assert ui.node("topic").bounding_box() == before
    expect(ui.button("Undo")).to_be_disabled()
    expect(ui.page.get_by_text("Unsaved")).to_have_count(0)
    keys.press("Control+Shift+z")
    expect(ui.field("topic.value")).to_have_value(re.compile("in rain"))

    ui.select("topic")
    ui.select("poet", modifiers=["Control"])
    keys.press("Control+c")
    keys.press("Control+v")
    expect(ui.nodes).to_have_count(5)
    ui.button("Rename poet_2").click()
    ui.dialog.get_by_role("textbox").fill("poet")
    keys.press("Enter")
    expect(ui.dialog).to_contain_text("Another node is called poet.")
    ui.dialog.get_by_role("textbox").fill("시인")
    keys.press("Enter")
    ui.page.get_by_title("Name and description").click()
    ui.dialog.get_by_label("Name").fill("Two poets")
    ui.button("Apply").click()
    ui.save_as("two.json")
    workflow = Workflow.load(folder / "two.json")
    assert workflow.name == "Two poets"
    assert workflow.nodes["시인"].inputs == workflow.nodes["poet"].inputs
    assert workflow.edges[2:] == [("topic_2.dictionary", "시인.additional_context")]


def test_a_workflow_is_built_run_and_saved_by_keyboard_alone(ui, folder):
    keys = ui.page.keyboard

    def tab_to(target):
        for _ in range(20):
            if target.evaluate("element => element === document.activeElement"):
                return
            keys.press("Tab")
        pytest.fail(f"Tab does not reach {target}")

    def add(query, id):
        keys.press("Control+k")
        keys.type(query)
        keys.press("Enter")
        expect(ui.node(id)).to_be_focused()

    add("text in", "text_input")
    tab_to(ui.field("text_input.text"))
    keys.type("by keys / only")
    add("disp", "display")
    keys.press("Shift+ArrowDown")
    tab_to(ui.button("Connect input value"))
    keys.press("Enter")
    expect(ui.dialog.get_by_role("option")).to_have_text([re.compile("text_input.text")])
    keys.press("Enter")
    expect(ui.button("Connect input value")).to_be_focused()
    keys.press("Control+Enter")
    expect(ui.result("display")).to_have_text("by keys / only")
    keys.press("Control+s")
    expect(ui.dialog.get_by_role("textbox")).to_be_focused()
    keys.type("keys")
    keys.press("Enter")
    expect(ui.toast).to_have_text("Saved keys.yaml")
    nodes = Workflow.load(folder / "keys.yaml").nodes
    assert nodes["display"].position[1] > nodes["text_input"].position[1]

    keys.press("Enter")
    expect(ui.dialog.get_by_role("option")).to_have_text(["Disconnect text_input.text"])
    keys.press("Enter")
    expect(ui.edges).to_have_count(0)


def test_the_view_follows_the_focus(ui):
    ui.page.get_by_role("button", name="Memory").click()
    for _ in range(6):
        ui.button("Zoom in").click()
    expect(ui.node("style")).not_to_be_in_viewport()
    ui.node("assistant").focus()
    ui.page.keyboard.press("Shift+Tab")
    expect(ui.field("style.text")).to_be_focused()
    expect(ui.field("style.text")).to_be_in_viewport()
    assert ui.page.locator(".react-flow").evaluate("canvas => canvas.scrollLeft") == 0


def test_a_loop_shows_every_item_and_a_branch_not_taken_is_marked(ui, folder):
    nodes = {
        "each": {"type": "ForEach", "inputs": {"items": ["a", "b"]}},
        "test": {"type": "IfElse"},
        "yes": {"type": "Display"},
        "no": {"type": "Display"},
    }
    edges = [["each.item", "test.condition"], ["test.then", "yes.value"], ["test.otherwise", "no.value"]]
    write(folder / "loop.json", nodes, edges)
    ui.open("loop.json")
    ui.run()
    assert json.loads(ui.result("yes").inner_text()) == ["a", "b"]
    expect(ui.node("no").locator(".status")).to_have_text("Skipped")


def test_problems_and_failures_stand_on_the_node_at_fault(ui, provider):
    provider.script.append(error(400, "No such poet."))
    ui.page.get_by_role("button", name="Haiku").click()
    ui.field("topic.key").fill("")
    ui.button("Run").click()
    expect(ui.node("topic").get_by_role("alert")).to_contain_text("This input is required")
    assert not provider.requests
    ui.field("topic.key").fill("topic")
    expect(ui.page.get_by_role("alert")).to_have_count(0)

    ui.run("Failed")
    expect(ui.node("poet").get_by_role("alert")).to_contain_text("No such poet.")
    expect(ui.page.get_by_role("alert")).to_have_count(1)

    released = threading.Event()
    provider.script.append(lambda body: released.wait(120) and "Too late.")
    ui.button("Run").click()
    expect(ui.node("poet").locator(".status")).to_have_text("Running")
    ui.page.reload()  # The run outlives the page.
    expect(ui.node("poet").locator(".status")).to_have_text("Running")
    ui.button("Stop").click()
    expect(ui.node("poet").locator(".status")).to_have_text("Stopped")
    released.set()


def test_users_nodes_get_forms_and_can_ask_a_question(launch, visit, folder, tmp_path):
    (tmp_path / "mine.py").write_text(NODES)
    ui = visit(launch("--nodes", "mine.py", cwd=tmp_path))
    ui.page.get_by_role("combobox", name="Search nodes").fill("says it")
    expect(ui.page.get_by_role("listbox").get_by_role("option")).to_have_count(1)
    ui.drop("repeat", 600, 100)
    ui.drop("ask_someone", 200, 100)
    ui.connect("ask_someone.output", "repeat.word")
    ui.field("ask_someone.question").fill("Which word?")
    ui.field("repeat.times").fill("three")
    ui.field("repeat.loud").check()
    ui.button("Run").click()
    expect(ui.node("repeat").get_by_role("alert")).to_contain_text("integer")
    ui.field("repeat.times").fill("３")
    ui.run("Waiting")
    expect(ui.node("ask_someone").get_by_role("region")).to_contain_text("Which word?")
    ui.field("ask_someone.Answer").fill("ho")
    ui.button("Answer").click()
    expect(ui.result("repeat")).to_have_text("HO HO HO")
    ui.save_as("mine.json")
    assert Workflow.load(folder / "mine.json").nodes["repeat"].inputs == {"times": 3, "loud": True}


def test_a_paused_call_is_approved_on_its_node_even_after_a_restart(launch, visit, provider, folder):
    provider.script += [call("write_file", path="note.txt", content="hello"), "Written."]
    nodes = {
        "files": {"type": "FileTools", "inputs": {"approval": ["write"]}},
        "writer": {
            "type": "Agent",
            "inputs": {"prompt": "Write a note.", "base_url": provider.url, "model": "m"},
        },
    }
    write(folder / "note.json", nodes, [["files.tools", "writer.tools"]])
    first = launch()
    ui = visit(first)
    ui.button("note.json").click()
    ui.button("Run").click()
    expect(ui.dialog).to_contain_text(f"are sent to {provider.url}")
    ui.button("Run", ui.dialog).click()
    expect(ui.node("writer").get_by_role("region", name="Run write_file?")).to_contain_text("hello")
    assert not (folder / "note.txt").exists()

    first.stop()
    expect(ui.page.get_by_role("alert")).to_contain_text("does not answer")
    ui.page.goto(launch(port=first.port).link)
    expect(ui.page.get_by_role("alert")).to_have_count(0)
    ui.button("Approve").click()
    expect(ui.result("writer")).to_have_text("Written.")
    assert (folder / "note.txt").read_text() == "hello"


def test_unsaved_work_and_a_file_changed_on_disk_are_never_lost_silently(ui, folder):
    path = folder / "words.yaml"
    original = "# Keep me.\nnodes:\n  words: {type: TextInput, inputs: {text: first}}\n"
    path.write_text(original)
    (folder / "broken.yaml").write_text("nodes:\n  a: [\n")
    ui.open("broken.yaml")
    expect(ui.toast).to_contain_text("broken.yaml, line 3: This is not valid YAML")
    ui.open("words.yaml")
    ui.field("words.text").fill("mine")

    asked = []
    ui.page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    ui.page.reload()
    expect(ui.field("words.text")).to_have_value("mine")
    assert asked == ["beforeunload"]
    ui.button("New").click()
    expect(ui.dialog).to_contain_text("words.yaml has changes that are not saved.")
    ui.button("Cancel").click()

    path.write_text(theirs := original.replace("first", "theirs"))
    expect(ui.page.get_by_role("alert")).to_contain_text("words.yaml has changed on disk.")
    ui.button("Save").click()
    ui.button("Save without them").click()
    expect(ui.dialog).to_contain_text("words.yaml has changed on disk")
    ui.button("Save under another name").click()
    ui.dialog.get_by_role("textbox").fill("broken.yaml")
    ui.button("Save", ui.dialog).click()
    expect(ui.dialog).to_contain_text("broken.yaml already exists")
    ui.button("Cancel").click()
    assert (path.read_text(), (folder / "broken.yaml").read_text()) == (theirs, "nodes:\n  a: [\n")

    ui.button("Load it").click()
    ui.button("Discard").click()
    expect(ui.field("words.text")).to_have_value("theirs")
    ui.field("words.text").fill("last")
    path.write_text("changed again")
    ui.button("Save").click()
    ui.button("Save without them").click()
    ui.button("Overwrite").click()
    expect(ui.toast).to_have_text("Saved words.yaml")
    assert Workflow.load(path).nodes["words"].inputs == {"text": "last"}


def test_what_the_editor_does_not_know_is_shown_and_kept(ui, folder):
    nodes = {
        "2": {"type": "KeyValuePair", "inputs": {"key": "k", "value": [1.0, 2**70]}, "position": [0, 0]},
        "1": {"type": "Agent", "inputs": {"prompt_model": "m", "colour": "red"}, "position": [400, 0]},
        "__proto__": {"type": "Missing", "inputs": {"size": 3}, "position": [0, 400]},
    }
    edges = [["2.dictionary", "1.prompt_context"], ["__proto__.out", "1.prompt"], ["gone.out", "1.tools"]]
    write(folder / "odd.json", nodes, edges)
    ui.open("odd.json")
    expect(ui.edges).to_have_count(2)
    expect(ui.field("1.model")).to_have_value("m")
    expect(ui.field("1.colour")).to_have_value("red")
    expect(ui.node("__proto__").get_by_role("alert")).to_contain_text("--nodes")
    ui.save_as("same.json")
    assert repr(json.loads((folder / "same.json").read_text())) == repr(
        json.loads((folder / "odd.json").read_text())
    )
    ui.button("Remove").click()
    ui.save_as("mended.json")
    assert len(Workflow.load(folder / "mended.json").edges) == 2


def test_the_pickers_offer_providers_and_their_models(ui):
    ui.drop("Agent", 400, 100)
    ui.field("agent.provider").select_option(label="anthropic (needs ANTHROPIC_API_KEY)")
    ui.field("agent.model").click()
    expect(ui.node("agent").locator("datalist option[value^=claude]").first).to_be_attached()
    expect(ui.field("agent.base_url")).to_have_count(0)
    ui.field("agent.provider").select_option(label="custom")
    ui.field("agent.api_key_env").fill("sk-0123456789abcdefghijklmnop")
    ui.button("Save").click()
    ui.button("Save", ui.dialog).click()
    expect(ui.node("agent").get_by_role("alert")).to_contain_text("name of an environment variable")


def test_korean_and_chinese_are_composed_in_the_middle_of_a_field(ui, provider, folder):
    keys = ui.page.keyboard
    ui.drop("Agent", 400, 100)
    prompt = ui.field("agent.prompt")
    prompt.fill("[]")
    keys.press("ArrowLeft")
    ui.compose("ㅅ", "수", "숭")("수")
    ui.compose("여", "영")("영")
    commit = ui.compose("y", "you", "you yong")
    keys.press("Control+Enter")
    commit("游泳")
    keys.type("!")
    expect(prompt).to_have_value("[수영游泳!]")

    ui.page.get_by_role("combobox", name="Search nodes").click()
    commit = ui.compose("agent")
    keys.press("Enter")
    commit("agent")

    # With a Korean layout, the S key gives ㄴ.
    ui.node("agent").dispatch_event("keydown", {"key": "ㄴ", "code": "KeyS", "ctrlKey": True})
    ui.dialog.get_by_role("textbox").fill("수영")
    keys.press("Enter")
    expect(ui.toast).to_have_text("Saved 수영.yaml")
    assert "[수영游泳!]" in (folder / "수영.yaml").read_text(encoding="utf-8")
    expect(ui.nodes).to_have_count(1)
    assert not provider.requests
