"""What the canvas shows of a run, and how it keeps that true while the workflow is edited."""

import json
import os
import re
import threading

import pytest

from ferrule.workflow import Workflow
from tests.studio.test_editor import DETAILS, write
from tests.studio.test_journal import LONG_ID
from tests.support.provider import call, error

expect = pytest.importorskip("playwright.sync_api").expect


def status(ui, id):
    return ui.node(id).locator("header .status")


def test_a_result_belongs_to_its_node_and_is_marked_when_out_of_date(ui, folder):
    text = r"2*3*4 __init__.py C:\a\_x"
    nodes = {
        "words": {"type": "TextInput", "inputs": {"text": text}},
        "display": {"type": "Display"},
        "pick": {"type": "PickValue", "inputs": {"json": "{}", "path": "a"}},
    }
    write(folder / "w.json", nodes, [["words.text", "display.value"], ["display.value", "pick.path"]])
    ui.open("w.json")
    ui.run("Failed")
    expect(ui.result("display")).to_have_text(text)
    ui.button("Markdown").click()
    expect(ui.result("display").locator("strong")).to_have_text("init")

    ui.rename("pick", "chosen")
    ui.page.on("dialog", lambda dialog: dialog.accept())
    ui.page.reload()
    expect(ui.node("chosen").get_by_role("alert")).to_contain_text("The data has nothing")
    expect(status(ui, "display")).to_contain_text("Done")
    ui.field("words.text").fill("other")
    expect(status(ui, "display")).to_have_text("Out of date")
    ui.button("Undo").click()
    expect(status(ui, "display")).to_contain_text("Done")

    ui.select("display")
    ui.button("Delete").click()
    ui.page.get_by_role("option", name="Display", exact=True).click()
    expect(ui.node("display")).to_be_visible()
    expect(ui.node("display").locator(".result, .status")).to_have_count(0)


def test_fields_keep_long_numbers_end_at_enter_and_warn_of_unfilled_braces(ui, folder):
    nodes = {
        "pair": {"type": "KeyValuePair", "inputs": {"key": "k", "value": LONG_ID}, "position": [0, 0]},
        "poet": {"type": "Agent", "inputs": {"prompt": "About {{topic}}"}, "position": [500, 0]},
    }
    write(folder / "w.json", nodes)
    ui.open("w.json")
    expect(ui.field("pair.value")).to_have_value(str(LONG_ID))
    expect(ui.node("poet").get_by_role("note")).to_contain_text("Nothing fills {{topic}}")
    ui.connect("pair.dictionary", "poet.additional_context")
    expect(ui.node("poet").get_by_role("note")).to_have_count(0)
    ui.field("pair.key").fill("topic")
    ui.page.keyboard.press("Enter")
    expect(ui.node("pair")).to_be_focused()
    ui.select("pair")
    ui.button("Duplicate").click()
    ui.field("pair.value").fill(str(LONG_ID - 1))  # The same number, to a float.
    ui.button("Save").click()
    expect(ui.toast).to_have_text("Saved w.json")
    saved = Workflow.load(folder / "w.json").nodes
    assert saved["pair"].inputs == {"key": "topic", "value": LONG_ID - 1}
    assert saved["pair_2"].inputs == {"key": "topic", "value": LONG_ID}


def test_a_run_that_is_not_over_is_never_left_unasked(ui, provider, folder):
    released = threading.Event()
    provider.script += [call("write_file", path="a.txt", content="a")]
    provider.script += [lambda body: released.wait(120) and call("write_file", path="b.txt", content="b")] * 2
    nodes = {
        "files": {"type": "FileTools", "inputs": {"approval": ["write"]}},
        "writer": {"type": "Agent", "inputs": {"prompt": "Write."}},
    }
    write(folder / "w.json", nodes, [["files.tools", "writer.tools"]])
    ui.open("w.json")
    ui.run("Waiting")
    ui.rename("writer", "author")
    expect(ui.button("Approve", ui.node("author"))).to_be_in_viewport()
    ui.button("Undo").click()

    ui.button("Run").click()
    expect(ui.dialog).to_contain_text("still waiting")
    with ui.holding("**/studio/runs") as wait:
        ui.button("Stop it").click()
        wait()
        ui.button("Stop").click()
    ui.expect_outcome("Stopped")

    ui.button("Run").click()
    expect(status(ui, "writer")).to_have_text("Running")
    ui.button("New").click()
    expect(ui.dialog).to_contain_text("still running")
    ui.button("Stop it").click()
    expect(ui.nodes).to_have_count(0)
    ui.show_sessions()
    expect(ui.listed.locator(".status")).to_have_text(["Stopped"] * 3)
    released.set()


def test_a_small_window_keeps_run_results_and_new_nodes_in_sight(ui, provider, folder):
    provider.script.append(json.dumps(DETAILS | {"mood": "happy"}))
    ui.page.set_viewport_size({"width": 1100, "height": 620})
    ui.page.get_by_role("button", name="Restaurant").click()
    ui.run()
    expect(ui.button("Run")).to_be_in_viewport(ratio=1)
    expect(ui.result("reader")).to_be_in_viewport(ratio=0.99)
    assert json.loads(ui.result("reader").inner_text()) == DETAILS

    nodes = {
        "each": {"type": "ForEach", "inputs": {"items": [{"a": 1}, {"b": 2}]}},
        "pick": {"type": "PickValue", "inputs": {"path": "a"}},
    }
    write(folder / "w.json", nodes, [["each.item", "pick.json"]])
    ui.open("w.json")
    ui.run("Failed")
    expect(ui.node("pick").get_by_role("alert")).to_contain_text(re.compile(r'Item 2 of 2 \(\{"b"'))

    ui.button("New").click()
    for count in (1, 2):
        ui.page.get_by_role("option", name="TextInput", exact=True).click()
        expect(ui.nodes.nth(count - 1)).to_be_focused()
    for node in ui.nodes.all():
        expect(node).to_be_in_viewport(ratio=0.99)


def test_a_script_waits_for_approval_on_its_node_and_shows_its_inner_calls(ui, provider, folder):
    pytest.importorskip("pydantic_monty", reason="needs the 'code' extra")
    script = 'total = await calculate(expression="6 * 7")\nawait write_file(path="n.txt", content=str(total))'
    provider.script += [call("run_code", code=script), "Saved."]
    nodes = {
        "files": {"type": "FileTools", "inputs": {"approval": ["write"]}},
        "code": {"type": "CodeMode", "inputs": {"tools": ["calculator"]}},
        "writer": {"type": "Agent", "inputs": {"prompt": "Write."}},
    }
    write(folder / "w.json", nodes, [["files.tools", "code.tools"], ["code.tools", "writer.tools"]])
    ui.open("w.json")
    ui.run("Waiting")
    ui.button("Approve", ui.node("writer").get_by_role("region", name="Run write_file?")).click()
    expect(ui.result("writer")).to_have_text("Saved.")
    assert (folder / "n.txt").read_text() == "42"
    ui.page.get_by_title("Show the timeline").click()
    ui.expand("writer")
    inner = ui.expand("run_code").get_by_role("listitem")
    expect(inner.locator(".name")).to_contain_text(["calculate", "write_file"])
    expect(ui.expand("write_file").locator(".added")).to_have_text("+42")


def test_a_button_tests_the_model_and_its_advice_fits_the_editor(ui, provider):
    provider.script += [error(401, "You didn't provide an API key.", type="invalid_request_error"), "OK"]
    ui.page.set_viewport_size({"width": 1440, "height": 680})
    ui.drop("Agent", 400, 60)
    ui.field("agent.provider").select_option(label="custom")
    ui.field("agent.base_url").fill(provider.url)
    outcome = ui.node("agent").get_by_role("status")
    ui.button("Test the model").click()
    ui.button("Run", ui.dialog).click()
    expect(outcome).to_contain_text("model: Name the model")
    ui.field("agent.model").fill("m")
    ui.button("Test the model").click()
    expect(outcome).to_contain_text("name in this node's api_key_env")
    expect(outcome).to_be_in_viewport(ratio=0.99)
    ui.button("Test the model").click()
    expect(outcome).to_contain_text("m answered in")


@pytest.mark.embedded
def test_a_workflow_runs_from_the_page_on_the_embedded_model(launch, visit):
    pytest.importorskip("xllamacpp", reason="needs the 'local' extra")
    home = os.path.expanduser("~")  # The weights are cached there.
    ui = visit(launch(env={"FERRULE_MODEL": "", "HOME": home}))
    ui.page.get_by_role("button", name="Haiku").click()
    ui.button("Run").click()
    expect(ui.page.get_by_title("Show the timeline")).to_contain_text("Done", timeout=800_000)
    expect(ui.node("poet")).to_contain_text("embedded model")
    assert len(ui.result("haiku").inner_text().split()) > 5
