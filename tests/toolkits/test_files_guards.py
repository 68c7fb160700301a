"""What the file tools refuse."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ferrule import Agent
from ferrule.errors import ConfigError
from ferrule.runtime import protected
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import EditTool, FileTools, ReadTool, WriteTool

CALLS = {
    "read_file": {},
    "write_file": {"content": "x"},
    "edit_file": {"old_str": "secret", "new_str": "x"},
    "delete_file": {},
    "list_directory": {},
    "glob": {"pattern": "*"},
    "grep": {"pattern": "secret"},
}
CHANGING = ["write_file", "edit_file", "delete_file"]


@pytest.fixture(autouse=True)
def secret(tmp_path, monkeypatch):
    """A file beside the working directory, in a folder whose name starts the same."""
    for name in ("work", "work-other"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    path = tmp_path / "work-other" / "secret.txt"
    path.write_text("secret")
    yield path
    assert os.listdir(path.parent) == ["secret.txt"] and path.read_text() == "secret"


def from_model(tool, **args):
    return tool.ainvoke({"id": "1", "name": tool.name, "args": args})


@pytest.mark.parametrize("name", CALLS)
async def test_no_path_leaves_the_roots(name, secret):
    os.symlink(secret.parent, "out")
    os.symlink("loop", "loop")
    tool = FileTools()[name]
    for path in (
        str(secret),
        "../work-other/secret.txt",
        "out/secret.txt",
        "out/new/x",
        "none/../../work-other",
    ):
        assert "outside the allowed paths" in (await tool.execute(path=path, **CALLS[name])).error
    assert "loop" in (await tool.execute(path="loop/../out/secret.txt", **CALLS[name])).error
    assert "not a path" in (await tool.execute(path="a\0b", **CALLS[name])).error


async def test_a_link_to_outside_is_not_followed_but_can_be_deleted(secret):
    os.symlink(secret, "link")
    os.symlink(secret.with_name("new.txt"), "dangling")
    os.symlink(secret.parent, "out")
    files = FileTools()
    assert "outside" in (await files["read_file"].execute(path="link")).error
    assert "outside" in (await files["write_file"].execute(path="dangling", content="x")).error
    assert "No matches" in (await files["grep"].execute(pattern="secret")).content
    for pattern in ("**/*.txt", "*/../../*/*", "{..,out}/*"):
        assert "No matches" in (await files["glob"].execute(pattern=pattern)).content
    assert "outside" in (await files["glob"].execute(pattern="../*/*")).error
    assert (await files["delete_file"].execute(path="link")).success


async def test_relative_paths_with_a_data_folder(tmp_path):
    os.mkdir("data")
    os.mkdir("src")
    Path("data/report.txt").write_text("report")
    Path("setup.py").write_text("code")
    files = FileTools(allowed_paths=["./data"])
    os.chdir(tmp_path)
    for path in ("./data/report.txt", "data/report.txt", "report.txt", "data/../data//report.txt"):
        assert (await files["read_file"].execute(path=path)).content == "1|report"
    assert "data/mean.txt" in (await files["write_file"].execute(path="mean.txt", content="3")).content
    for path in ("setup.py", "src/new.py", "data/../new.py", "../new.py"):
        assert "outside" in (await files["write_file"].execute(path=path, content="")).error
    assert (await files["list_directory"].execute()).content == "mean.txt (1 bytes)\nreport.txt (6 bytes)"
    assert (await files["glob"].execute(pattern="r*")).content == "data/report.txt"


async def test_roots_may_be_several_links_files_or_not_there_yet(secret):
    os.symlink(secret.parent, "shared")
    Path("one.txt").write_text("secret too")
    files = FileTools(allowed_paths=["shared", Path("one.txt"), "later"], exclude=["delete_file"])
    assert (await files["read_file"].execute(path="shared/secret.txt")).success
    assert (
        await files["grep"].execute(pattern="secret")
    ).content == f"{secret}:1:secret\none.txt:1:secret too"
    assert (await files["write_file"].execute(path="later/a", content="")).success


@pytest.mark.parametrize(
    "settings",
    [{"allowed_paths": []}, {"allowed_paths": [3]}, {"max_file_size": "1MB"}, {"search_timeout": 0}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        FileTools(**settings)


def test_effects_and_read_only_mode():
    assert {tool.name: set(tool.effects) for tool in FileTools() if not tool.read_only} == {
        "write_file": {"write"},
        "edit_file": {"write"},
        "delete_file": {"delete"},
    }
    names = [tool.name for tool in FileTools(read_only=True, exclude="glob")]
    assert names == ["read_file", "list_directory", "grep"]


async def test_the_size_limit():
    Path("big").write_text("secret" * 10)
    Path("small").write_text("secret")
    files = FileTools(max_file_size=10)
    for name in ("read_file", "write_file", "edit_file"):
        assert "too large" in (await files[name].execute(path="big", **CALLS[name])).error
    assert "too large" in (await files["write_file"].execute(path="new", content="한" * 4)).error
    assert "too large" in (await files["edit_file"].execute(path="small", old_str="s", new_str="s" * 9)).error
    found = (await files["grep"].execute(pattern="secret")).content
    assert found.startswith("small:1:secret\n[Not searched:") and "big (over max_file_size)" in found
    assert "too large" in (await ReadTool(max_file_size=10).execute(path="big")).error


@pytest.mark.parametrize("name", ["read_file", *CHANGING])
async def test_things_that_are_not_files(name):
    os.mkdir("folder")
    os.mkfifo("pipe")
    Path("file").touch()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    causes = {"folder": "directory", "pipe": "pipe", "socket": "socket", "file/x": "is a file"}
    for path, cause in causes.items():
        assert cause in (await FileTools()[name].execute(path=path, **CALLS[name])).error.partition(":")[2]
    assert "No matches" in (await FileTools()["grep"].execute(pattern="x")).content


@pytest.mark.parametrize("name", CHANGING)
async def test_git_internals_and_read_only_files_are_not_changed(name):
    os.makedirs("repo/.git/hooks")
    os.symlink("repo/.git", "alias")
    Path("repo/.git/config").write_text("secret")
    Path("locked").write_text("secret")
    os.chmod("locked", 0o444)
    tool = FileTools()[name]
    for path in (
        "repo/.git/config",
        "repo/.git/hooks/pre-commit",
        "alias/config",
        "repo/.GIT/config",
        ".git",
    ):
        assert "inside .git" in (await tool.execute(path=path, **CALLS[name])).error
    assert "read-only" in (await tool.execute(path="locked", **CALLS[name])).error
    assert Path("locked").read_text() == Path("repo/.git/config").read_text() == "secret"
    assert (await FileTools("repo/.git")[name].execute(path="config", **CALLS[name])).success


async def test_the_session_store_is_out_of_reach():
    Path("store.db").write_text("secret")
    protected.protect_file("store.db")
    os.symlink("store.db", "alias")
    files = FileTools()
    for name in ("read_file", *CHANGING):
        assert "session store" in (await files[name].execute(path="store.db", **CALLS[name])).error
    assert "session store" in (await ReadTool().execute(path="alias")).error
    assert "No matches" in (await files["grep"].execute(pattern="secret")).content
    os.link("store.db", "twin")
    assert "session store" in (await ReadTool().execute(path="twin")).error


async def test_a_redacted_key_is_not_written_back():
    protected.protect_key("sk-files-test-0123456789")
    Path(".env").write_text("KEY=sk-files-test-0123456789\n")
    files = FileTools(allow_secrets=True)
    assert (await files["read_file"].execute(path=".env")).content == "1|KEY=[redacted]"
    assert "erase" in (await files["write_file"].execute(path=".env", content="KEY=[redacted]\nA=1\n")).error


@pytest.mark.parametrize(("name", "args"), [("delete_file", {}), ("write_file", {"content": "x = 1\n"})])
def test_a_key_does_not_reach_the_journal_as_undo_data(name, args):
    protected.protect_key("sk-files-test-0123456789")
    Path("app.py").write_text(text := 'KEY = "sk-files-test-0123456789"\n')
    model = ScriptedModel([call("read_file", path="app.py"), call(name, path="app.py", **args), "Done."])
    agent = Agent(model, tools=FileTools())
    assert "API key" in agent.run("Go.", "s").messages[-2].content
    assert Path("app.py").read_text() == text and "file_changed" not in agent.sessions.export("s")


@pytest.mark.parametrize("single", [ReadTool, WriteTool, EditTool])
async def test_single_tools_guard_a_model_and_any_given_roots(single, secret):
    args = {"path": str(secret), **CALLS[single().name]}
    assert "outside" in (await from_model(single(), **args)).content
    assert "outside" in (await single(allowed_paths=["."]).execute(**args)).error


async def test_single_tools_hold_a_model_to_unique_edits_and_fresh_reads():
    Path("f").write_text("a a")
    assert "2 matches" in (await from_model(EditTool(), path="f", old_str="a", new_str="b")).content
    await from_model(ReadTool(), path="f")
    Path("f").write_text("b b")
    assert "changed since" in (await from_model(WriteTool(), path="f", content="c")).content


async def test_a_file_that_changed_since_it_was_read_is_not_overwritten():
    files = FileTools()
    Path("f").write_text("a b b 1")
    await files["read_file"].execute(path="f")
    Path("f").write_text("a b b 2")
    # An edit of one exact match loses nothing, but it does not count as having seen the rest.
    assert (
        "changed elsewhere" in (await files["edit_file"].execute(path="f", old_str="a", new_str="x")).content
    )
    blind = {**CALLS, "edit_file": {"old_str": "b", "new_str": "y", "replace_all": True}}
    for name in CHANGING:
        assert "changed since you read it" in (await files[name].execute(path="f", **blind[name])).error
    assert Path("f").read_text() == "x b b 2"
    await files["read_file"].execute(path="f")
    for content in ("first", "second"):
        assert (await files["write_file"].execute(path="f", content=content)).success


def test_edits_from_many_tasks_and_loops_are_all_kept():
    Path("f").write_text("".join(f"<{n}>" for n in range(24)))

    async def edit_some(first):
        tool = FileTools()["edit_file"]
        edits = [tool.execute(path="f", old_str=f"<{n}>", new_str=f"[{n}]") for n in range(first, 24, 3)]
        return [result.error for result in await asyncio.gather(*edits)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda first: asyncio.run(edit_some(first)), range(3))) == [[None] * 8] * 3
    assert Path("f").read_text() == "".join(f"[{n}]" for n in range(24))


async def test_previews_show_the_diff_and_change_nothing(secret):
    Path("f").write_text("a\nsecret\n")
    files = FileTools()

    def preview(name, path):
        return files[name].preview(files[name].validate({"path": path, **CALLS[name]}))

    assert await preview("edit_file", "f") == "--- f\n+++ f\n@@ -1,2 +1,2 @@\n a\n-secret\n+x"
    assert await preview("write_file", "d/new") == "--- /dev/null\n+++ d/new\n@@ -0,0 +1 @@\n+x"
    assert (await preview("delete_file", "f")).endswith("\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-secret")
    assert "would fail" in await preview("delete_file", str(secret))
    assert os.listdir() == ["f"] and Path("f").read_text() == "a\nsecret\n"
    Path("f").write_text("line\n" * 500_000)
    large = await preview("write_file", "f")
    assert len(large) < 21_000 and "clipped" in large
