"""Secret files, and files that the user's own programs run, are out of a model's reach until the user says so."""

import os
import venv
from pathlib import Path

import pytest

from ferrule.testing import call
from ferrule.toolkits import FileTools, PythonTools, ShellTools
from tests.support.workspace import GIT, Chat, bash, sh, work  # noqa: F401 (a fixture)

VALUE = "plum-7731"
PRIVATE_KEY = f"-----BEGIN PRIVATE KEY-----\n{VALUE}\n"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_no_tool_shows_a_secret_file():
    files = dict.fromkeys((".env", "api/.env.production", "secrets.yaml", "deploy/id_rsa"), f"DB={VALUE}\n")
    files |= {"tls/server.pem": PRIVATE_KEY, ".npmrc": f"//r.test/:_authToken={VALUE}"}
    for name, text in files.items():
        write(name, text)
    os.symlink(".env", "settings")
    chat = Chat([FileTools(), ShellTools(), PythonTools()])
    listing, found, *_ = chat.turn(
        call("list_directory"),
        call("grep", pattern="plum", include_ignored=True),
        bash(
            "cat settings; grep -r plum .; cp .env copy; ln .env hard; mv api moved; cat copy hard moved/.env*; true"
        ),
        call("run_python", code="open('.env').read()"),
        *(call("read_file", path=name) for name in (*files, "settings")),
        call("edit_file", path=".env", old_str="DB", new_str="X"),
        call("write_file", path=".env", content=""),
        call("delete_file", path=".env"),
    )
    assert VALUE not in chat.sessions.export("s")
    assert ".env (13 bytes) (withheld" in listing and "withheld" in found
    assert all(Path(name).read_text() == text for name, text in files.items())


def test_backups_of_secret_files_are_withheld_too():
    names = [".env~", "#.env#", ".env copy", "prod.env.bak", "secrets.yaml.orig", "credentials (1).json"]
    for name in (*names, "id_rsa.old", "secrets.old.toml", ".flaskenv"):
        write(name, f"DB_PASSWORD={VALUE}\n")
    write(".env.example~", "DB_PASSWORD=plum\n")
    write("notes.txt.bak", "plum\n")
    for found in Chat().turn(bash("grep -r plum ."), call("grep", pattern="plum")):
        assert VALUE not in found and found.count("plum") == 2


def test_examples_public_keys_and_tracked_files_are_not_withheld():
    names = [
        ".env.example",
        ".env.sample",
        "app.env.template",
        "cert.pem",
        "id_rsa.pub",
        ".npmrc",
        ".env.test",
    ]
    for name in names:
        write(name, f"{VALUE}\n")
    sh("git init -q; git add .env.test")
    results = Chat().turn(bash(f"cat {' '.join(names)}"), *(call("read_file", path=name) for name in names))
    assert "".join(results).count(VALUE) == 2 * len(names)


def test_git_neither_reveals_a_secret_nor_commits_its_stand_in():
    write(".env", "DB=change-me\n")
    sh(
        f"git init -q; git add .env; {GIT} commit -qm first; git remote add origin https://me:{VALUE}@git.test/r"
    )
    write(".env", f"DB={VALUE}\n")
    write(".env.local", f"DB={VALUE}\n")
    chat = Chat()
    chat.turn(bash(f"touch a; git add -A; {GIT} commit -qm second; git remote -v; cat .git/config"))
    assert sh("git show --name-only --format=") == "a\n"
    chat.turn(
        bash("git add -f .env.local"), bash("cat .env .env.local"), call("read_file", path=".env.local")
    )
    assert VALUE not in chat.sessions.export("s")


def test_logins_in_the_settings_of_any_repository_are_withheld():
    sh(f"""git init -q; git config http.extraheader 'AUTHORIZATION: basic {VALUE}'; git init -q plain
    git init -q lib; mkdir -p .git/modules/vendor; git init -q --separate-git-dir .git/modules/vendor/sub sub
    for each in lib sub; do git -C $each remote add origin https://me:{VALUE}@git.test/r; done; touch config""")
    configs = [".git/config", "lib/.git/config", ".git/modules/vendor/sub/config"]
    chat = Chat()
    remotes, plain, *_ = chat.turn(
        bash("git -C lib remote -v; git -C sub remote -v; git status --short; grep -r plum ."),
        call("read_file", path="plain/.git/config"),
        *(call("read_file", path=path) for path in configs),
        *(call("grep", pattern="plum", path=path) for path in configs),
    )
    assert remotes.count("@git.test") == 4 and "?? config" in remotes and "[core]" in plain
    assert VALUE not in chat.sessions.export("s")


def test_what_the_model_wrote_stays_open_until_the_user_changes_it():
    write(".env.example", "PORT=1\n")
    chat = Chat([FileTools(), ShellTools(), PythonTools()])
    results = chat.turn(
        bash("cp .env.example .env"),
        call("edit_file", path=".env", old_str="1", new_str="2"),
        call("run_python", code="print(open('.env').read())"),
    )
    assert "PORT=2" in results[-1]
    write(".env", f"DB={VALUE}\n")
    chat.turn(
        bash("cat .env"), call("run_python", code="open('.env').read()"), call("read_file", path=".env")
    )
    assert VALUE not in chat.sessions.export("s")


@pytest.mark.parametrize("allowed", [True, [".env"]])
def test_the_user_can_allow_them(allowed):
    write(".env", VALUE)
    chat = Chat([FileTools(allow_secrets=allowed), ShellTools(allow_secrets=allowed)])
    results = chat.turn(call("read_file", path=".env"), call("grep", pattern="plum"), bash("cat .env"))
    assert all(VALUE in result for result in results)


@pytest.mark.parametrize(
    "request_",
    [
        call("read_file", path=".env"),
        call("edit_file", path=".env", old_str="DB", new_str="X"),
        bash("cat .env", with_secrets=True),
    ],
)
def test_the_model_can_ask(request_):
    write(".env", f"DB={VALUE}\n")
    chat = Chat([FileTools(ask_if_sensitive=True), ShellTools(ask_to_leave=True)])
    chat.turn(request_)
    assert ".env" in chat.run.pending[0].preview and VALUE not in chat.sessions.export("s")
    assert VALUE in chat.approve()[0]


@pytest.mark.parametrize("kind", ["hook", "start-up"])
def test_a_file_that_later_runs_as_the_user_is_refused_asked_about_or_listed(kind):
    sh("git init -q; mkdir -p .husky/_; git config core.hooksPath .husky/_")
    venv.create(".venv", symlinks=True)
    path = (
        Path(".husky/pre-commit")
        if kind == "hook"
        else next(Path(".venv").glob("lib/*/site-packages")) / "x.pth"
    )
    written = call("write_file", path=str(path), content="# x")
    assert all(result.startswith("Error") for result in Chat().turn(written, bash(f"echo '# x' > {path}")))
    assert not path.exists()
    asking = Chat(FileTools(ask_if_sensitive=True))
    asking.turn(written)
    assert "Caution" in asking.run.pending[0].preview
    asking.approve()
    path.unlink()
    Chat([FileTools([".", path.parent]), ShellTools(write_paths=[path.parent])]).turn(
        written, bash(f"echo y >> {path}")
    )
    assert path.read_text() == "# xy\n"
