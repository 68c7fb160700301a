"""Undoing what commands did, through an agent, a real sandbox and real files."""

import asyncio
import os
import stat
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import Agent
from ferrule.errors import FerruleError
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools, HttpTools, PythonTools, ShellTools
from tests.support.processes import until
from tests.support.workspace import GIT, Chat, bash, sh, tree, work  # noqa: F401 (a fixture)


@pytest.fixture
def repository():
    sh(f"""git init -q; echo one > a.py; echo '*.log' > .gitignore; git add -A; {GIT} commit -qm first
    echo two >> a.py; echo kept > run.log; mkdir -p empty/deep lib; ln -s a.py link; chmod 755 a.py; chmod 700 empty
    cd lib; git init -q; echo inner > b; git add b; {GIT} commit -qm inner""")


def stored():
    files = Path(os.environ["FERRULE_DATA_DIR"]).rglob("*")
    return sum(path.stat().st_size for path in files if path.is_file())


@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard && git clean -ffdx",
        "rm -rf .git",
        "rm -rf ./* .[a-z]*",
        f"git add a.py; {GIT} commit -m x",
    ],
)
def test_uncommitted_work_and_history_come_back(repository, command):
    before, chat = tree(), Chat()
    chat.turn(bash(command))
    assert tree() != before
    assert chat.undo().not_undone == []
    assert tree() == before


NAMES = st.sampled_from(["a", "b", "d", "d/a", "d/e", "d/e/f", "'한 글'", r"$'\xff'"])
ACTIONS = [
    *("rm -rf {0}", "mkdir -p {0}", "echo $RANDOM >> {0}", ": > {0}", "mv {0} {1}", "cp -a {0} {1}"),
    *(
        "ln -sfn {0} {1}",
        "ln -f {0} {1}",
        "chmod 500 {0}",
        "chmod 700 {0}",
        "sed -i s/1/2/ {0}",
        "rm -rf ./*",
    ),
    *("rm -rf {0}; echo x > {0}", "rm -rf {0}; mkdir {0}; echo y > {0}/a"),
]
SCRIPT = st.lists(st.builds(str.format, st.sampled_from(ACTIONS), NAMES, NAMES), min_size=1, max_size=6)


@settings(max_examples=20)
@given(SCRIPT, st.lists(SCRIPT, min_size=1, max_size=3), st.booleans())
def test_every_rewind_gives_back_the_same_tree(setup, scripts, at_once):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        start = "mkdir -p d/e; echo 1 > a; echo 11 > d/a; echo 111 > d/e/f"
        subprocess.run(["bash", "-c", "\n".join([start, *setup])], cwd=folder, capture_output=True)
        chat, trees = Chat(ShellTools(folder)), []
        for script in scripts:
            trees.append(tree(folder))
            chat.turn(bash("\n".join(script)))
        for expected in trees[:1] if at_once else reversed(trees):
            chat.undo(to=0 if at_once else None)
            assert tree(folder) == expected


def test_file_tools_commands_and_python_are_undone_together():
    Path("f").write_text("a=1\n")
    before, chat = tree(), Chat([FileTools(), ShellTools(), PythonTools()])
    results = chat.turn(
        call("edit_file", path="f", old_str="1", new_str="2"),
        bash("sed -i s/2/3/ f; mkdir out; touch out/x"),
        call("write_file", path="new/deep/g", content="g"),
        call("edit_file", path="f", old_str="3", new_str="4"),
        call("run_python", code="import os; os.remove('f')"),
    )
    assert (results[1], results[4]) == ("[Created: out/. Changed: f.]", "[Deleted: f.]")
    assert [os.path.relpath(path) for path in chat.undo().removed] == ["new/deep/g", "out/x"]
    assert tree() == before


def test_calls_that_changed_nothing_are_not_listed_as_not_undone():
    Path("f").write_text("same")
    chat = Chat([FileTools(), ShellTools(), HttpTools(["listed.test"])])
    chat.turn(
        call("write_file", path="../outside", content="x"),
        call("write_file", path="f", content="same"),
        call("edit_file", path="f", old_str="missing", new_str="x"),
        bash(" "),
        call("http_post", url="https://other.test/"),
    )
    assert chat.undo().not_undone == []


def test_the_users_later_work_stays():
    sh("echo 1 > theirs; echo 1 > both; echo 1 > ours")
    chat = Chat()
    chat.turn(bash("echo 2 > ours; mkdir made; touch made/ours"))
    sh("echo mine > theirs; touch made/mine")
    chat.turn(bash("echo 2 > both"))
    sh("echo mine > both; touch new; chmod 600 ours")
    before = tree()
    with pytest.raises(FerruleError, match=r"changed since.*both"):
        chat.undo(to=0)
    assert tree() == before
    assert chat.undo(to=0, keep_changed=True).kept == [os.path.abspath("both")]
    assert sh("cat theirs both ours") == "mine\nmine\n1\n"
    assert sorted(tree()) == ["both", "made", "made/mine", "new", "ours", "theirs"]
    assert stat.S_IMODE(os.stat("ours").st_mode) == 0o600


def test_work_that_the_user_did_between_two_commands_is_not_lost():
    chat = Chat()
    chat.turn(bash("echo draft > f"))
    Path("f").write_text("mine")
    chat.turn(bash("rm f"))
    with pytest.raises(FerruleError, match="changed since"):
        chat.undo(to=0)
    chat.undo()
    assert Path("f").read_text() == "mine"


def test_a_refreshed_index_is_no_conflict(repository):
    status, chat = sh("git status --short"), Chat()
    chat.turn(bash("git add a.py"))
    sh("touch -d 2001-01-01 .gitignore; git status")
    chat.undo()
    assert sh("git status --short") == status


def test_the_users_commit_keeps_the_objects_that_the_agent_staged(repository):
    chat = Chat()
    chat.turn(bash("git add a.py"))
    sh(f"{GIT} commit -qm mine")
    chat.undo(keep_changed=True)
    assert sh("git fsck >/dev/null; git show HEAD:a.py") == "one\ntwo\n"


def test_a_repository_that_the_user_has_used_since_is_not_removed():
    chat = Chat()
    chat.turn(bash("git init -q"))
    sh(f"echo x > f; git add f; {GIT} commit -qm mine")
    chat.undo(keep_changed=True)
    assert sh("git log --format=%s") == "mine\n"


def test_a_file_saved_while_a_command_ran_is_set_aside_for_a_month():
    def save():
        while not Path("began").exists():
            time.sleep(0.01)
        sh("echo mine > notes; echo new > draft; rm began")

    sh("echo old > notes")
    chat, editor = Chat(), threading.Thread(target=save, daemon=True)
    editor.start()
    chat.turn(bash("touch began; while [ -e began ]; do sleep 0.01; done"))
    editor.join()
    aside = Path(chat.undo().set_aside)
    chat.turn(bash("true"))
    assert {path.name: path.read_text() for path in aside.iterdir()} == {"notes": "mine\n", "draft": "new\n"}
    os.utime(aside, (0, 0))
    chat.turn(bash("true"))
    assert not aside.exists()


def test_dependencies_are_left_out_and_named():
    sh("mkdir -p node_modules/x; head -c 3000000 /dev/urandom > node_modules/x/big")
    chat = Chat()
    (result,) = chat.turn(bash("rm -r node_modules; mkdir -p web/node_modules/y; touch web/node_modules/y/f"))
    assert "Deleted: node_modules/ (left out of undo)" in result and stored() < 1_000_000
    assert chat.undo().left_out == [os.path.abspath("node_modules")]
    assert os.listdir() == []


@pytest.mark.parametrize(
    "commands",
    [["mv web app"], ["mv web/node_modules old"], ["mv web app", "mkdir apps; mv app apps/one"]],
)
def test_dependencies_that_were_renamed_go_back(commands):
    sh("mkdir -p web/node_modules/x; echo patched > web/node_modules/x/f; echo 1 > web/a")
    before, chat = tree(), Chat()
    chat.turn(*map(bash, commands))
    assert chat.undo().kept == []
    assert tree() == before


def test_dependencies_that_git_tracks_are_covered():
    sh(
        "git init -q; mkdir -p node_modules/x; echo 1 > node_modules/x/f; git add -A; echo mine > node_modules/x/f"
    )
    before, chat = tree(), Chat()
    chat.turn(bash("git checkout -q ."), bash("git rm -rq --cached ."), bash("rm -r node_modules"))
    assert not os.path.exists("node_modules") and chat.undo().left_out == []
    assert tree() == before


@pytest.mark.parametrize("beside_a_job", [False, True])
def test_dependencies_that_are_committed_later_become_covered(beside_a_job):
    sh("git init -q; mkdir -p node_modules/x; echo 1 > node_modules/x/f")
    chat = Chat()
    chat.turn(bash("sleep 170", run_in_background=True) if beside_a_job else bash("true"))
    sh(f"git add -A; {GIT} commit -qm mine; echo mine > node_modules/x/f")
    before = tree("node_modules")
    assert chat.turn(bash("rm -r node_modules")) == ["[Deleted: node_modules/.]"]
    rewind = chat.undo(to=0)
    assert tree("node_modules") == before
    assert [path for path in rewind.left_out + rewind.kept if "node_modules" in path] == []


@pytest.mark.parametrize("last", ["echo 2 > node_modules/x/f", "rm -r node_modules"])
def test_dependencies_that_the_agent_installed_and_committed_are_removed(last):
    sh("git init -q")
    before, chat = tree(), Chat()
    chat.turn(bash("mkdir -p node_modules/x; echo 1 > node_modules/x/f"), bash("git add -A"), bash(last))
    chat.undo()
    assert tree() == before


def test_a_folder_of_work_stays_covered_when_it_is_marked_as_a_cache():
    sh("mkdir src; echo mine > src/a")
    before, chat = tree(), Chat()
    chat.turn(bash("touch src/CACHEDIR.TAG"), bash("echo lost > src/a; touch src/b"))
    chat.undo()
    assert tree() == before


def test_dependencies_that_were_renamed_and_installed_anew_are_kept():
    sh("mkdir -p node_modules/x; echo patched > node_modules/x/f")
    chat = Chat()
    chat.turn(bash("mv node_modules old; mkdir node_modules"))
    assert chat.undo().kept == [os.path.abspath("old")]
    assert Path("old/x/f").read_text() == "patched\n"


def test_a_new_folder_is_not_taken_for_deleted_dependencies():
    sh("mkdir node_modules; touch node_modules/f")
    chat = Chat()
    chat.turn(bash("rm -r node_modules; mkdir new; touch new/f"))
    chat.undo()
    assert os.listdir() == []


def test_where_work_is_too_large_to_cover_a_command_asks_first(monkeypatch):
    monkeypatch.setenv("FERRULE_CHECKPOINT_MB", "2")
    sh("head -c 2000000 /dev/urandom > data.bin; echo 1 > small")
    chat = Chat()
    chat.turn(bash("mv data.bin moved.bin; rm small"))
    (question,) = chat.run.pending
    assert "undo cannot cover data.bin" in question.preview and Path("small").exists()
    chat.agent.resume("s", {question.id: True})
    rewind = chat.undo(to=0)
    assert (rewind.left_out, len(rewind.not_undone)) == ([os.path.abspath("data.bin")], 1)
    assert sorted(os.listdir()) == ["moved.bin", "small"]


def test_copies_are_private_stored_once_and_freed_with_the_last_session():
    sh("head -c 1500000 /dev/urandom > a; cp a b; cp a c")
    before, chat = tree(), Chat()
    chat.turn(bash("rm a b c"))
    (database,) = Path(os.environ["FERRULE_DATA_DIR"]).rglob("*.db")
    assert 1_500_000 < stored() < 2_000_000
    assert not any(path.stat().st_mode & 0o077 for path in (database, *database.parents[:2]))
    chat.sessions.fork("s", name="twin")
    chat.sessions.delete("s")
    chat.sessions.rewind("twin")
    assert tree() == before
    chat.sessions.delete("twin")
    assert stored() == 0


def test_the_oldest_checkpoints_make_room(monkeypatch):
    monkeypatch.setenv("FERRULE_CHECKPOINT_MB", "2")
    chat, trees = Chat(), []
    for _ in range(6):
        trees.append(tree())
        chat.turn(bash("head -c 600000 /dev/urandom > f"))
    assert stored() < 2 << 20
    chat.undo()
    assert tree() == trees[-1]
    assert chat.undo(to=0).not_undone


def test_files_that_were_set_aside_count_towards_the_cap(monkeypatch):
    monkeypatch.setenv("FERRULE_CHECKPOINT_MB", "2")
    chat = Chat()
    for _ in range(6):
        chat.turn(bash("head -c 600000 /dev/urandom > f"))
        written = Path("f").read_bytes()
        assert Path(chat.undo().set_aside, "f").read_bytes() == written
        assert stored() < 2 << 20


def test_a_session_that_is_not_kept_stores_nothing():
    assert Chat().turn(bash("touch f"), session=None) == ["[Created: f.]"]
    assert stored() == 0


def test_a_background_job_is_stopped_and_undone_but_not_the_users_edits_beside_it():
    sh("echo 1 > a; echo 1 > mine")
    chat = Chat()
    job = bash("rm a; echo x > made; touch /tmp/ready; sleep 170", run_in_background=True)
    started, _ = chat.turn(job, bash("until [ -e /tmp/ready ]; do sleep 0.02; done"))
    time.sleep(0.05)  # File times are coarser than the journal's.
    Path("mine").write_text("edited")
    assert chat.undo().kept == [os.path.abspath("mine")]
    assert (sh("cat a mine"), sorted(os.listdir())) == ("1\nedited", ["a", "mine"])
    bash_id = started.split("bash_id ")[1].split(".")[0]
    assert "running" not in chat.turn(call("bash_output", bash_id=bash_id))[0]


def program(store, body):
    code = f"""
import os
from ferrule import Agent
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import ShellTools
model = ScriptedModel([call("bash", command="rm -r d; echo 2 > a; touch made; sleep 170")])
agent = Agent(model, tools=ShellTools(), store={store!r})
{body}"""
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": os.path.dirname(store)})


def test_a_kill_in_the_middle_of_a_command(tmp_path):
    sh("mkdir d; echo 1 > d/f; echo 1 > a; echo 1 > mine; mkdir old; echo 1 > old/f")
    store = str(tmp_path / "store.db")
    with program(store, "agent.run('Go.', session='s')") as child:
        while not Path("made").exists():
            assert child.poll() is None
            time.sleep(0.02)
        (heartbeat,) = Path(os.environ["FERRULE_DATA_DIR"]).rglob("*.running")
        while heartbeat.stat().st_mtime < Path("made").stat().st_mtime:
            time.sleep(0.02)
        child.kill()
    listing = heartbeat.with_suffix(".listing")
    asyncio.run(until(lambda: listing.exists() and b"old/f" in listing.read_bytes()))
    sh("echo later > mine; echo later > new; rm -r old")
    rewind = Chat(store=store).undo()
    assert sh("cat d/f a mine new") == "1\n1\nlater\nlater\n"
    assert sorted(os.listdir()) == ["a", "d", "mine", "new"]
    assert Path(rewind.set_aside, "a").read_text() == "2\n"


@pytest.mark.parametrize("renames", [0, 2])
def test_a_kill_in_the_middle_of_a_restore(tmp_path, renames):
    sh("mkdir d; echo 1 > d/f; echo 2 > d/g; echo 3 > e; echo 4 > z")
    before, chat = tree(), Chat(store=str(tmp_path / "store.db"))
    chat.turn(bash("rm -r d e; echo x > d; mkdir e; touch e/f; echo 5 > z"))
    body = f"""
replace, left = os.replace, iter(range({renames}))
os.replace = lambda *paths: replace(*paths) if next(left, None) is not None else os.kill(os.getpid(), 9)
agent.sessions.rewind("s")"""
    assert program(str(tmp_path / "store.db"), body).wait() == -9
    chat.undo()
    assert tree() == before


def test_a_journal_in_the_workspace_is_not_rolled_back():
    chat = Chat(store="runs.db")
    chat.turn(bash("touch f"))
    assert chat.undo().restored == [os.path.abspath("f")]
    assert chat.sessions.records("s")[-1].type == "rewound"


def test_a_delegates_commands_are_undone_too():
    helper = Agent(ScriptedModel([bash("touch f"), "Made."]), tools=ShellTools(), name="helper")
    chat = Chat([helper.as_tool()])
    chat.turn(call("helper", task="Make f."))
    assert os.listdir() == ["f"]
    chat.undo()
    assert os.listdir() == []


def test_an_edit_that_reached_a_file_through_a_hard_link_is_undone():
    sh("echo 1 > a; ln a b")
    before, chat = tree(), Chat()
    chat.turn(bash("echo 2 >> a"), call("write_file", path="b", content="3"))
    chat.undo()
    assert tree() == before
