"""Everyday work in the sandbox. Every server here is the test's own, and every name has a stand-in resolver."""

import os
import shutil
import socket
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from ferrule.errors import ConfigError
from ferrule.testing import call
from ferrule.toolkits import PythonTools, ShellTools
from tests.support.web import Site
from tests.support.workspace import GIT, Chat, bash, sh, work  # noqa: F401 (a fixture)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="about bubblewrap")

SERVER = """python -c "
import http.server as h
server = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)
print(server.server_port, file=open('/tmp/port', 'w'), flush=True)
server.serve_forever()" """


def fetch(url):
    return f'python -c "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())" {url}'


@pytest.fixture
def site(monkeypatch):
    """Every name leads here."""
    site = Site()
    site.add("/", "from outside")
    site.resolved = []

    def resolve(host, port, *_, **__):
        site.resolved.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    yield site
    site.close()


def test_a_sessions_commands_share_tmp_and_loopback_and_other_sessions_do_not():
    Path("page").write_text("served")
    chat = Chat([ShellTools(), PythonTools()])
    started, page, port = chat.turn(
        bash(SERVER, run_in_background=True),
        bash(
            f"until [ -s /tmp/port ]; do sleep 0.02; done; {fetch('http://127.0.0.1:$(cat /tmp/port)/page')}"
        ),
        call("run_python", code="print(open('/tmp/port').read().strip(), end='')"),
    )
    assert page == "served\n"
    (other,) = chat.turn(bash(f"cat /tmp/port; {fetch(f'http://127.0.0.1:{port}/page')}"), session="other")
    assert "No such file" in other and "Connection refused" in other
    chat.turn(call("bash_kill", bash_id=started.split("bash_id ")[1].split(".")[0]))


def test_tmp_ends_with_an_unnamed_session(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    assert Chat().turn(bash("echo x > /tmp/f"), bash("cat /tmp/f"), session=None)[1] == "x\n"
    assert os.listdir(scratch) == []


def test_only_the_listed_hosts_are_reached(site):
    chat = Chat(ShellTools(network=[f"index.test:{site.port}", "*.wild.test"]))
    tunnel = f"""python -c "
import http.client as h, os
c = h.HTTPConnection(os.environ['https_proxy'][7:]); c.set_tunnel('index.test', {site.port}); c.request('GET', '/')
print(c.getresponse().read().decode())" """
    refused = [
        f"http://{host}:{site.port}/" for host in ("other.test", "sub.index.test", "a.wild.test", "127.0.0.1")
    ]
    plain, tunnelled, *results = chat.turn(
        bash(fetch(f"http://index.test:{site.port}/")), bash(tunnel), *(bash(fetch(url)) for url in refused)
    )
    assert plain == tunnelled == "from outside\n"
    assert f"blocked the network for other.test:{site.port}" in results[0]
    assert all(result.startswith("Error") for result in results) and len(site.requests) == 2
    assert "other.test" not in site.resolved
    assert len(chat.undo().not_undone) == 2


@pytest.mark.parametrize("entry", ["127.0.0.1:{}", "localhost:{}"])
def test_a_listed_port_of_this_machine_is_reached(site, entry):
    (result,) = Chat(ShellTools(network=[entry.format(site.port)])).turn(bash(fetch(site.url)))
    assert result == "from outside\n"


def test_a_port_that_is_not_listed_is_explained(site):
    code = f"import socket; socket.create_connection(('127.0.0.1', {site.port}))"
    *refused, other = Chat([ShellTools(), PythonTools()]).turn(
        bash(fetch(site.url)),
        bash(f"{fetch(site.url)} | cat"),
        call("run_python", code=code),
        bash("echo 'The log says: connection refused'"),
    )
    assert all("allow localhost:PORT" in result for result in refused) and site.requests == []
    assert "sandbox" not in other


def test_the_users_own_proxy_is_used(site, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@{site.host}")
    site.add("http://index.test/", "through the proxy")
    (result,) = Chat(ShellTools(network=["index.test"])).turn(
        bash(f"{fetch('http://index.test/')}; echo $HTTP_PROXY")
    )
    assert result.startswith("through the proxy") and "pw" not in result
    assert site.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
def test_an_install_without_a_network_is_told_what_was_blocked(site):
    (result,) = Chat().turn(bash("npm install --registry https://registry.test left-pad", timeout=60))
    assert "blocked the network for registry.test" in result and "timed out" not in result
    assert site.resolved == []


@pytest.mark.parametrize(
    "settings",
    [{"network": "a.test"}, {"network": ["a.test/path"]}, {"network": ["a.test"], "sandbox": False}],
)
def test_a_network_that_cannot_be_kept_is_refused(settings):
    with pytest.raises(ConfigError, match="network"):
        ShellTools(**settings)


def test_git_has_the_users_settings_but_not_their_logins():
    (Path.home() / "patterns").write_text("*.private\n")
    (Path.home() / "more").write_text("[alias]\nshort = status --short\n")
    sh("""git config --global core.excludesFile '~/patterns'; git config --global include.path '~/more'
    git config --global http.extraHeader 'Authorization: hunter2'; git config --global github.token hunter2
    git config --global url.https://me:hunter2@git.test/.insteadOf gh:; git init -q; touch a b.private""")
    (result,) = Chat().turn(bash("git short; git config --list"))
    assert result.startswith("?? a\n") and "b.private" not in result and "hunter2" not in result


def test_git_works_from_a_subfolder_and_a_worktree():
    sh(f"""git init -q; mkdir sub scratch; echo scratch > .gitignore
    touch top sub/a; git add -A; {GIT} commit -qm first
    git worktree add -q ../tree; echo private > notes; echo x > sub/a; echo x > ../tree/top""")
    (result,) = Chat(ShellTools("sub")).turn(bash("git status --short; cat ../notes; echo x > ../top; true"))
    assert result.startswith(" M a\n") and "private" not in result and Path("top").read_text() == ""
    assert Chat(ShellTools("../tree")).turn(bash("git status --short; git log --format=%s")) == [
        " M top\nfirst\n"
    ]
    assert "not a git repository" in Chat(ShellTools("scratch")).turn(bash("git status"))[0]


def test_a_git_file_that_names_another_repository_does_not_show_it():
    sh(f"git init -q ../other; {GIT} -C ../other commit -q --allow-empty -m private")
    Path(".git").write_text(f"gitdir: {os.path.abspath('../other/.git')}")
    assert "private" not in Chat().turn(bash("git log"))[0]


def test_toolchains_in_the_home_folder_work_read_only_and_without_their_tokens(monkeypatch):
    sh("""cd ~; mkdir -p .cargo/bin .rustup/toolchains; echo token > .cargo/credentials.toml
    echo 1.99 > .rustup/toolchains/v
    printf '#!/bin/sh\\ncat "$RUSTUP_HOME/toolchains/v"' > .cargo/bin/cargo; chmod +x .cargo/bin/cargo""")
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    monkeypatch.setenv("PATH", f"{Path.home()}/.cargo/bin:{os.environ['PATH']}")
    (result,) = Chat().turn(bash("cargo; cat ../.cargo/credentials.toml; touch ../.cargo/bin/x; true"))
    assert result.startswith("1.99\n[stderr]") and "No such file" in result and "Read-only" in result


@pytest.mark.parametrize("place", [".venv", "../../beside"])
def test_python_is_the_projects_or_the_activated_one_inside_and_outside(monkeypatch, place):
    venv.create(environment := os.path.abspath(place), symlinks=True)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix if place == ".venv" else environment)
    code = "import sys; print(sys.prefix)"
    chat = Chat([ShellTools(ask_to_leave=True), PythonTools()])
    command = f"python -c '{code}'"
    inside = chat.turn(bash(command), call("run_python", code=code), bash(command, outside_sandbox=True))
    assert [*inside[:2], chat.approve()[-1]] == [f"{environment}\n"] * 3


async def test_an_environment_under_tmp_beside_the_workspace_starts(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    tools = PythonTools(python=tmp_path / "env" / "bin" / "python")
    assert (await tools["run_python"].execute(code="1 + 1")).content == "2"


@pytest.mark.parametrize("bars", [3, 40_000])
async def test_the_model_sees_what_a_terminal_would_show(bars):
    Path("noisy.py").write_text(f"""
for stage in ("fetch", "build"):
    for n in range({bars}):
        print(f"\\r\\x1b[K\\x1b[32m{{stage}} {{'#' * 40}} {{n}}\\x1b[0m", end="")
    print(f"\\r\\x1b[2K{{stage}} done\\n" + "warning: old lock file\\n" * (stage == "fetch"), end="")
print("a 1%\\nb 1%\\n\\x1b[2Aa 100%\\nb 100%")
""")
    result = await ShellTools()["bash"].execute(command="python noisy.py")
    assert result.content == "fetch done\nwarning: old lock file\nbuild done\na 100%\nb 100%\n"


def test_the_tmp_of_a_killed_process_is_removed_by_the_next(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    code = (
        "import asyncio, os, ferrule.toolkits as t; asyncio.run(t.ShellTools()['bash'].execute(command=':'))"
    )
    environment = os.environ | {"TMPDIR": str(scratch)}
    subprocess.run([sys.executable, "-c", f"{code}; os.kill(os.getpid(), 9)"], env=environment)
    (left,) = scratch.iterdir()
    os.utime(left, (0, 0))
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert os.listdir(scratch) == []
