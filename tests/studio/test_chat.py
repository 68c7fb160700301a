"""The chat, the sessions view and the way in, in Chromium."""

import re
import threading

import pytest

from tests.support.provider import Raw, call, chunk, error, sse

expect = pytest.importorskip("playwright.sync_api").expect


def test_markdown_streams_calls_expand_and_skills_load(launch, visit, provider, folder):
    skill = folder / ".agents/skills/limerick/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: limerick\ndescription: Writes limericks.\n---\nUse five lines.")
    more = threading.Event()

    def slowly():
        yield sse(chunk(content="**Five** lines"))
        more.wait(120)
        yield sse(
            chunk(content=" &amp; a table:\n\n| a | b |\n|--:|---|\n| 1 | 2 |"), chunk("stop"), "[DONE]"
        )

    provider.script += [
        call("load_skill", name="limerick"),
        Raw(slowly(), headers={"Content-Type": "text/event-stream"}),
    ]
    ui = visit(launch())
    expect(ui.chat.get_by_role("list", name="Skills")).to_have_text("limerick")
    ui.say("A limerick, please.")
    expect(ui.chat.locator("strong")).to_have_text("Five")
    ui.page.reload()
    expect(ui.chat.locator(".markdown")).to_have_text("Five lines")
    more.set()
    expect(ui.chat.get_by_role("cell")).to_have_text(["1", "2"])
    expect(ui.chat.locator(".markdown p")).to_have_text("Five lines & a table:")
    expect(ui.chat.get_by_text("Use five lines.")).to_be_hidden()
    ui.chat.get_by_text("load_skill").click()
    expect(ui.chat.get_by_text("Use five lines.")).to_be_visible()


def test_a_change_waits_for_approval_and_a_denied_one_never_runs(ui, provider, folder):
    provider.script += [call("write_file", path="a.txt", content="a\u202eb"), "Wrote it."]
    provider.script += [call("write_file", path="b.txt", content="b"), "As you wish."]
    ui.say("Write a.")
    expect(ui.chat.get_by_role("region", name="Run write_file?")).to_contain_text("a\\u{202e}b")
    assert not (folder / "a.txt").exists()
    (folder / "a.txt").write_text("mine")
    ui.button("Approve").click()
    expect(ui.chat).to_contain_text("has changed since it was approved")
    (folder / "a.txt").unlink()
    ui.button("Approve").click()
    expect(ui.chat.get_by_role("region", name="Run write_file?")).to_contain_text("/dev/null")
    ui.button("Approve").click()
    expect(ui.chat).to_contain_text("Wrote it.")
    assert (folder / "a.txt").exists()

    ui.say("Write b.")
    expect(ui.button("Deny")).to_be_visible()
    ui.show_sessions()
    ui.page.get_by_role("button", name=re.compile("^write_file Write a")).click()
    ui.button("Deny", ui.timeline).click()
    expect(ui.chat).to_contain_text("As you wish.")
    expect(ui.chat.locator(".call .status").last).to_have_text("Denied")
    expect(ui.page.get_by_text("Waiting for you")).to_have_count(0)
    assert not (folder / "b.txt").exists()


def test_a_long_change_is_shown_whole_before_it_is_approved(ui, provider):
    lines = [f"line {n} of a long file" for n in range(1200)]
    provider.script.append(call("write_file", path="long.txt", content="\n".join(lines)))
    ui.say("Write it.")
    arguments = ui.chat.get_by_role("region", name="Run write_file?").locator("details pre")
    expect(arguments).to_be_visible()
    assert "\\n".join(lines) in arguments.inner_text()


def test_a_newer_session_does_not_take_the_place_of_the_one_on_show(ui, provider):
    provider.script += [call("write_file", path=name, content="") for name in ("first.txt", "second.txt")]
    ui.say("One.")
    expect(ui.button("Approve")).to_be_visible()
    ui.show_sessions()
    expect(ui.timeline).to_contain_text("first.txt")
    ui.button("New chat").click()
    ui.say("Two.")
    expect(ui.page.get_by_role("button", name="write_file Two.")).to_be_visible()
    expect(ui.page.get_by_role("navigation", name="Sessions").locator(".status")).to_have_count(2)
    expect(ui.timeline).to_contain_text("first.txt")


def test_a_failed_reply_resumes_and_a_running_one_stops(ui, provider):
    released = threading.Event()
    provider.script += [error(400, "Out of ink."), "Refilled.", lambda body: released.wait(120) and "Late."]
    ui.say("Hello")
    expect(ui.chat).to_contain_text("Out of ink.")
    ui.button("Resume").click()
    expect(ui.chat).to_contain_text("Refilled.")
    expect(ui.chat).not_to_contain_text("Out of ink.")
    ui.say("More")
    ui.button("Stop the reply").click()
    expect(ui.chat.locator(".stopped")).to_contain_text("Stopped")
    released.set()


def test_the_timeline_shows_each_step_and_forks_from_any(launch, visit, provider):
    provider.script += [call("calculate", expression="6 * 7"), "It is 42.", "Forty-two.", "Bye."]
    ui = visit(launch("--tools", "calculator", "--model", "openai:gpt-4o"))
    ui.say("What is 6 times 7?")
    expect(ui.chat).to_contain_text("It is 42.")
    ui.button("Timeline of this chat").click()
    expect(ui.timeline.locator(".run > header")).to_contain_text("30 tokens · $0.000")
    step = ui.timeline.get_by_role("listitem", name="calculate")
    expect(step.locator(".time")).to_have_text(re.compile(r"\d m?s"))
    step.get_by_role("button", expanded=False).first.click()
    expect(step.locator("pre")).to_have_text([re.compile(r"6 \* 7"), re.compile("42")])

    ui.button("Fork from here", step).click()
    ui.button("Resume", ui.timeline).click()
    expect(ui.timeline).to_contain_text("Forty-two.")
    expect(ui.chat).to_contain_text("Forty-two.")
    ui.say("Thanks.")
    expect(ui.timeline).to_contain_text("Bye.")
    assert "It is 42." not in str(provider.requests[3]["messages"])

    listed = ui.page.get_by_role("navigation", name="Sessions").get_by_role("button")
    expect(listed).to_have_count(2)
    ui.button("Delete session").click()
    ui.button("Delete", ui.dialog).click()
    expect(listed).to_have_count(1)


def test_a_workflow_forks_at_a_node_and_shows_its_agents_steps(ui, provider):
    provider.script += ["First haiku.", "Second haiku."]
    ui.page.get_by_role("button", name="Haiku").click()
    ui.run()
    ui.page.get_by_title("Show the timeline").click()
    poet = ui.timeline.get_by_role("listitem", name="poet")
    poet.get_by_role("button").first.click()
    expect(poet.get_by_role("listitem", name="Prompt")).to_contain_text("haiku about swimming")
    ui.button("Fork from here", ui.timeline.get_by_role("listitem", name="topic")).click()
    ui.button("Resume").click()
    expect(ui.timeline.get_by_role("listitem", name="haiku", exact=True)).to_contain_text("Second haiku.")


def test_enter_does_not_send_during_a_composition(ui, provider):
    provider.script.append("네.")
    message = ui.chat.get_by_label("Message")
    message.click()
    ui.compose("ㅇ", "아", "안")("안")
    commit = ui.compose("ㄴ", "녀", "녕")
    message.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    commit("녕")
    message.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # As Safari ends one.
    ui.page.keyboard.press("Shift+Enter")
    ui.compose("ni hao")("你好")
    ui.page.keyboard.press("Enter")
    expect(ui.chat).to_contain_text("네.")
    assert [request["messages"][-1]["content"] for request in provider.requests] == ["안녕\n你好"]


def test_text_from_models_tools_and_files_stays_text(ui, provider, folder):
    hostile = (
        f'<img src="{provider.origin}/a.png" onerror="window.hit=1"><script>window.hit=1</script>\n\n'
        f"![secret]({provider.origin}/b.png) [one](javascript:window.hit=1) [two](JaVaScRiPt&colon;window.hit=1) "
        f"[three](data:text/html,x) [four](/studio/files) [fine]({provider.origin}/page)\n\n"
        + ">" * 3000
        + " deep"
    )
    shallow = hostile.partition("\n\n>>>")[0]
    (folder / "page.html").write_text(shallow)
    provider.script += [call("read_file", path="page.html"), shallow, shallow, hostile]
    ui.say(shallow)
    expect(ui.chat.locator(".markdown")).to_contain_text("<script>window.hit=1</script>")
    ui.chat.get_by_text("read_file").click()
    expect(ui.chat.get_by_role("link")).to_have_text(["[image: secret]", "fine"])
    expect(ui.chat.get_by_role("link").last).to_have_attribute("rel", "noopener noreferrer")
    ui.chat.get_by_text("one", exact=True).click()

    ui.page.get_by_role("button", name="Haiku").click()
    ui.run()
    expect(ui.result("haiku")).to_contain_text("<script>")
    ui.button("Timeline of this chat").click()
    ui.timeline.get_by_role("listitem").last.get_by_role("button").first.click()
    expect(ui.timeline.locator(".markdown")).to_contain_text("<script>")
    assert ui.page.locator("main img, main script, .chat img, .chat script").count() == 0
    assert ui.page.evaluate("window.hit") is None

    ui.say("Again")
    expect(ui.chat).to_contain_text("deep")


def test_the_token_leaves_the_address_bar_and_the_theme_is_kept(launch, visit, browser):
    studio = launch()
    ui = visit(studio)
    assert ui.page.url == f"{studio.url}/"
    assert ui.page.context.cookies() == []
    assert studio.token not in studio.log

    def background():
        return ui.page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    light = background()
    ui.page.emulate_media(color_scheme="dark")
    dark = background()
    ui.page.emulate_media(color_scheme="light")
    ui.button("Theme: system").click()
    ui.page.reload()
    expect(ui.button("Theme: dark")).to_be_visible()
    assert background() == dark != light

    with browser.new_context() as stranger:
        page = stranger.new_page()
        page.goto(studio.url)
        expect(page.get_by_role("heading")).to_have_text("The studio is locked")
        page.goto(studio.link)
        expect(page.get_by_role("button", name="Run", exact=True)).to_be_visible()
        assert page.url == f"{studio.url}/"
