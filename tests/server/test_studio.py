"""The studio's command and routes, against a real process. tests/studio/ has the page."""

import json
import os
import subprocess
import sys
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import quote

import pytest

from ferrule import Agent, Sessions
from ferrule.errors import ConfigError
from ferrule.server.studio import static
from ferrule.server.studio.folder import Folder
from ferrule.testing import ScriptedModel
from ferrule.workflow import Workflow, example_files
from tests.studio.running import RunningStudio
from tests.support.provider import Provider, call

DOCUMENT = {"nodes": [{"id": "words", "type": "TextInput", "inputs": {"text": "안녕"}, "position": [1, 2]}]}


def ask(studio, method, path, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", studio.port, timeout=120)
    usual = {"Authorization": f"Bearer {studio.token}", "Content-Type": "application/json"}
    connection.request(method, path, None if body is None else json.dumps(body), usual | headers)
    reply = connection.getresponse()
    reply.text = reply.read().decode()
    is_json = reply.text and reply.headers.get_content_type() == "application/json"
    reply.json = json.loads(reply.text) if is_json else None
    connection.close()
    return reply


def save(studio, path, revision=None, document=DOCUMENT):
    return ask(studio, "PUT", "/studio/file", {"path": path, "revision": revision, "document": document})


class _Models(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            b'{"data": [{"id": "qwen3"}, {"id": "gemma"}]}' if self.path == "/v1/models" else b"<html>"
        )

    def log_message(self, *args):
        pass


@pytest.fixture(scope="module")
def provider():
    def answer(body):
        done = body["messages"][-1]["role"] == "tool"
        return "Done." if done else call("write_file", path=body["messages"][-1]["content"], content="x")

    with Provider(answer) as provider:
        yield provider


@pytest.fixture(scope="module")
def studio(tmp_path_factory, provider):
    """Its browser is a script that notes the link that it was given."""
    top = tmp_path_factory.mktemp("studio")
    (top / "project").mkdir()
    (top / "browser").write_text(f'#!/bin/sh\necho "$1" > "{top}/half" && mv "{top}/half" "{top}/link"\n')
    (top / "browser").chmod(0o755)
    with HTTPServer(("127.0.0.1", 0), _Models) as models:
        threading.Thread(target=models.serve_forever, args=[0.01], daemon=True).start()
        env = {
            **provider.environment,
            "OPENAI_API_KEY": "",
            "BROWSER": str(top / "browser"),
            "OLLAMA_BASE_URL": f"http://127.0.0.1:{models.server_port}/v1",
            "VLLM_BASE_URL": f"http://127.0.0.1:{models.server_port}/other",
        }
        with RunningStudio(top / "project", "--store", "s.db", env=env, browser=True, cwd=top) as studio:
            yield studio
        models.shutdown()


def test_only_the_page_is_open_without_the_token(studio):
    page = ask(studio, "GET", "/", Authorization="")
    assert page.status == 200 and studio.token not in page.text
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert page.headers["Referrer-Policy"] == "no-referrer"
    for route in ("/studio/catalog", "/studio/files", "/studio/file?path=a.json", "/v1/sessions"):
        assert ask(studio, "GET", route, Authorization="Bearer wrong").status == 401
    for route in ("/studio/runs", "/studio/check", "/studio/sessions/a/resume", "/v1/agents/chat/runs"):
        assert ask(studio, "POST", route, {}, Authorization="").status == 401
    for route in (
        "/assets/..",
        "/assets/../../static.py",
        "/assets/..%2f..%2fstatic.py",
        "/assets/../studio/files",
    ):
        assert ask(studio, "GET", route, Authorization="").status == 404
    assert ask(studio, "GET", "/studio/files", Origin="https://other.example").status == 403
    assert ask(studio, "GET", "/", Host="other.example").status == 403
    assert studio.token not in studio.log


def test_the_browser_is_started_with_a_ticket_that_works_once(studio):
    while not (noted := studio.folder.parent / "link").exists():
        time.sleep(0.02)
    url, ticket = noted.read_text().strip().split("/#ticket=")
    assert url == studio.url and ticket != studio.token

    def enter(ticket):
        return ask(studio, "POST", "/studio/enter", {"ticket": ticket}, Authorization="")

    assert enter("틀림").status == 401
    assert enter(ticket).json == {"token": studio.token}
    assert (enter(ticket).status, enter("").status) == (401, 401)


@pytest.mark.parametrize(
    "path",
    [
        *("../outside.json", "a/../../outside.json", "{top}/outside.json", "link.json", "door/outside.json"),
        *(".hidden.json", ".git/x.json", "code.py", "", "a\0.json", "pipe.json", "folder.json", "loop.json"),
        "x" * 300 + ".json",
    ],
    ids=lambda path: ascii(path[:24]),
)
def test_files_outside_the_folder_and_other_things_are_refused(studio, path):
    top = studio.folder.parent
    (top / "outside.json").write_text(outside := '{"nodes": {}, "name": "private"}')
    if not (studio.folder / "door").exists():
        (studio.folder / "door").symlink_to(top)
        (studio.folder / "link.json").symlink_to(top / "outside.json")
        (studio.folder / "loop.json").symlink_to("loop.json")
        (studio.folder / "folder.json").mkdir()
        os.mkfifo(studio.folder / "pipe.json")
    path = path.format(top=top)
    for route in ("file", "revision"):
        assert ask(studio, "GET", f"/studio/{route}?path={quote(path)}").status == 422
    assert save(studio, path).status == 422
    assert path not in ask(studio, "GET", "/studio/files").json
    assert (top / "outside.json").read_text() == outside


def test_a_save_replaces_only_the_content_that_was_read(studio):
    path = studio.folder / "새/words.yaml"
    first = save(studio, "새/words.yaml").json["revision"]
    assert Workflow.load(path).run()["words"]["text"] == "안녕"
    assert save(studio, "새/words.yaml").status == 409
    assert save(studio, "새/words.yaml", first).status == 200

    path.write_text("nodes: [")
    assert save(studio, "새/words.yaml", first).json["error"]["code"] == "file_changed"
    assert (
        "line 2" in ask(studio, "GET", f"/studio/file?path={quote('새/words.yaml')}").json["error"]["message"]
    )
    assert "새/words.yaml" in ask(studio, "GET", "/studio/files").json
    assert [file.read_text() for file in path.parent.iterdir()] == ["nodes: ["]
    path.unlink()
    assert save(studio, "새/words.yaml", first).status == 409


@pytest.mark.parametrize("name", example_files())
def test_opening_and_saving_changes_no_byte(studio, name):
    Workflow.load(example_files()[name]).save(path := studio.folder / f"{name}.yaml")
    before = path.read_bytes()
    opened = ask(studio, "GET", f"/studio/file?path={name}.yaml").json
    assert not opened["file"]["comments"]
    assert save(studio, path.name, opened["file"]["revision"], opened["document"]).status == 200
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "nodes",
    [
        [{"id": "a/b", "type": "Display"}],
        [{"id": "a", "type": "Display"}] * 2,
        [{"id": "a", "type": "Display", "position": [1e300, 0]}],
        [{"id": "a", "type": "Agent", "inputs": {"prompt": "sk-0123456789abcdefghijklmnop"}}],
    ],
)
def test_a_canvas_that_no_file_may_hold_is_neither_saved_nor_run(studio, nodes):
    for reply in (
        save(studio, "bad.json", document={"nodes": nodes}),
        ask(studio, "POST", "/studio/runs", {"document": {"nodes": nodes}}),
    ):
        assert reply.status == 422 and "0123456789" not in reply.text
    assert not (studio.folder / "bad.json").exists()


def test_models_are_suggested_from_a_local_server_or_the_price_list(studio):
    def models(provider):
        return ask(studio, "GET", f"/studio/models?provider={provider}").json

    assert models("ollama") == ["gemma", "qwen3"]
    assert models("vllm") == models("custom") == []
    assert "gpt-6-luna" in models("openai") and "gpt-4o" not in models("openai")


def test_a_command_line_run_resumes_only_in_its_own_folder_with_its_own_agent(studio, provider):
    top = studio.folder.parent
    for session, place in (("here", studio.folder), ("there", top)):
        flags = ["--tools", "files", "--ask", "all", "--session", session, "--store", top / "s.db"]
        command = [sys.executable, "-m", "ferrule", "run", f"{session}.txt", *flags]
        env = {**os.environ, **provider.environment}
        assert subprocess.run(command, cwd=place, env=env, capture_output=True).returncode == 3
    replies = {}
    for waiting in ask(studio, "GET", "/v1/approvals").json:
        body = {"decisions": {waiting["id"]: True}}
        replies[waiting["session"]] = ask(
            studio, "POST", f"/studio/resume?session={waiting['session']}", body
        ).json
    assert replies["here"]["content"] == "Done."
    assert "read_file" in str(provider.requests[-1]) and "calculate" not in str(provider.requests[-1])
    assert "ferrule resume there" in replies["there"]["error"]["message"]
    assert [path.name for path in top.rglob("*here.txt")] == ["here.txt"]


def test_the_command_line_resumes_a_chat(studio, provider):
    paused = ask(studio, "POST", "/v1/agents/chat/runs", {"prompt": "chat.txt"}).json
    flags = ["--approve", paused["pending"][0]["id"], "--store", studio.folder.parent / "s.db"]
    command = [sys.executable, "-m", "ferrule", "resume", paused["session"], *flags]
    subprocess.run(command, env={**os.environ, **provider.environment}, capture_output=True, check=True)
    assert (studio.folder / "chat.txt").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_workflows_are_listed_however_they_were_saved(tmp_path, encoding, newline):
    (tmp_path / "A.YAML").write_text("name: 'No. #1'\nnodes: {}\n", encoding=encoding, newline=newline)
    (tmp_path / "b.json").write_text('{\n  "nodes": {}\n}', encoding=encoding, newline=newline)
    (tmp_path / "package.json").write_text('{"name": "nodes"}')
    folder = Folder(tmp_path)
    assert folder.names() == ["A.YAML", "b.json"]
    workflow, _, comments = folder.open("A.YAML")
    assert (workflow.name, comments) == ("No. #1", False)


def test_a_missing_page_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(static, "PAGE", tmp_path)
    (tmp_path / "problem.txt").write_text("Node.js v18.0.0 is too old.")
    with pytest.raises(ConfigError, match=r"(?s)v18.0.0 is too old.*pip install"):
        static.check_page()


def finished(studio, session):
    while (found := ask(studio, "GET", f"/studio/journal?session={session}").json)["run"][
        "status"
    ] == "running":
        time.sleep(0.02)
    return found


def test_a_message_keeps_a_sessions_own_agent_and_never_moves_it_to_this_folder(studio, provider):
    top, env = studio.folder.parent, {**os.environ, **provider.environment}
    for session, place in (("mine", studio.folder), ("theirs", top)):
        flags = ["--tools=files", "--ask=all", "--instructions=Rhyme.", "--session", session]
        command = [sys.executable, "-m", "ferrule", "run", "a.txt", *flags, "--store", top / "s.db"]
        assert subprocess.run(command, cwd=place, env=env, capture_output=True).returncode == 3
    refusal = ask(studio, "POST", "/studio/chat", {"prompt": "b.txt", "session": "theirs"})
    assert (refusal.status, f"another folder, {top}." in refusal.text) == (409, True)
    assert len(finished(studio, "theirs")["run"]["pending"]) == 1
    for prompt in ("b.txt", "c.txt"):
        assert ask(studio, "POST", "/studio/chat", {"prompt": prompt, "session": "mine"}).status < 300
        # The token must not become a user, or notes would be lost at each restart.
        assert finished(studio, "mine")["run"]["user"] is None
        assert "Rhyme." in str(provider.requests[-1]) and "calculate" not in str(provider.requests[-1])


def test_a_title_is_kept_in_the_store_and_goes_with_its_session(studio):
    store = studio.folder.parent / "s.db"
    Agent(ScriptedModel(["Hello."]), store=store).run("Hi.", "titled")
    for title in ("First-title", "Second-title"):
        assert ask(studio, "PUT", "/studio/title?session=titled", {"title": title}).status == 204
    sessions = Sessions(store)
    assert finished(studio, "titled")["about"]["title"] == "Second-title"
    assert finished(studio, sessions.fork("titled"))["about"]["title"] == "Hi."
    assert sessions.rewind("titled").not_undone == []
    sessions.delete("titled")
    assert not any(b"-title" in file.read_bytes() for file in store.parent.glob("s.db*") if file.is_file())
