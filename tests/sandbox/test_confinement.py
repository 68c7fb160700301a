"""The sandbox against files, sockets and servers that each test makes for itself."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import venv

import pytest

from ferrule.errors import ConfigError
from ferrule.runtime.process import Launch
from ferrule.runtime.protected import protect_file
from ferrule.sandbox import seatbelt
from ferrule.sandbox.layout import Layout, View
from ferrule.sandbox.session import SessionSandbox
from ferrule.toolkits import BashTool, PythonTools, ShellTools
from tests.support.processes import require_sandbox

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="about bubblewrap")
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    folder.mkdir()
    (folder / "diary").write_text("private")
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def project(home):
    folder = home / "my project"
    folder.mkdir()
    require_sandbox(folder)
    return folder


async def run(workspace, command, **options):
    return await ShellTools(workspace, **options)["bash"].execute(command=command)


def connect(family, address):
    return shlex.join(["python", "-c", f"import socket; socket.socket(socket.{family}).connect({address!r})"])


async def test_writes_land_only_in_the_workspace(project, home):
    assert (await run(project, "echo a > inside; echo b > /tmp/scratch; echo c > ~/cache")).success
    assert (project / "inside").read_text() == "a\n"
    assert not (await run(project, "echo a > ../outside")).success
    assert sorted(os.listdir(home)) == ["diary", "my project"]


async def test_home_is_hidden_also_through_links_and_from_a_workspace_above_it(project, home):
    (project / "link").symlink_to(home / "diary")
    for workspace in (project, home.parent):
        result = await run(workspace, f"cat {home}/diary ~/diary link; echo ran")
        assert result.stdout == "ran\n"


async def test_further_paths(project, home):
    (home / "out").mkdir()
    (project / "fixed").write_text("kept")
    options = {"read_paths": ["~/diary", project / "fixed"], "write_paths": home / "out"}
    result = await run(
        project, "cat ../diary; echo x > ../diary; echo x > fixed; touch ../out/made", **options
    )
    assert result.stdout == (home / "diary").read_text() == "private"
    assert (project / "fixed").read_text() == "kept"
    assert (home / "out" / "made").exists()


async def test_a_workspace_named_through_a_link(project, tmp_path):
    (tmp_path / "alias").symlink_to(project)
    assert (await run(tmp_path / "alias", f"touch {tmp_path}/alias/made")).success
    assert (project / "made").exists()


async def test_network_only_when_allowed(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = connect("AF_INET", server.getsockname())
        assert "ConnectionRefusedError" in (await run(project, command)).stderr
        assert (await run(project, command, network=True)).success


@linux_only
async def test_unix_sockets_outside_are_out_of_reach(project):
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        for address in (f"{folder}/socket", f"\0{folder}"):
            with socket.create_server(address, family=socket.AF_UNIX):
                command = connect("AF_UNIX", address)
                assert not (await run(project, command)).success
                assert (await run(project, command, sandbox=False)).success


@linux_only
async def test_no_capabilities_and_no_writable_system(project):
    status = (await run(project, "cat /proc/self/status /proc/mounts")).stdout
    assert "CapEff:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    modes = {row[1]: row[3][:2] for row in map(str.split, status.splitlines()) if len(row) == 6}
    assert [modes[path] for path in ("/", "/usr", "/proc")] == ["ro"] * 3


@linux_only
async def test_no_process_in_the_sandbox_has_the_keys(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "value-one")
    monkeypatch.setenv("ODDLY_NAMED", "value-two")
    result = await run(project, "cat /proc/[0-9]*/environ", env={"GIVEN": "yes"})
    assert "GIVEN=yes" in result.stdout and "value-" not in result.stdout


async def test_an_open_journal_cannot_be_read_changed_or_moved(project):
    journal = project / "state" / "runs.db"
    journal.parent.mkdir()
    journal.write_text("records")
    tools = ShellTools(project)
    protect_file(str(journal))
    command = (
        "cat state/runs.db; echo x > state/runs.db; rm -f state/runs.db; mv state moved; touch state/other"
    )
    result = await tools["bash"].execute(command=command)
    assert (result.success, result.stdout, journal.read_text()) == (True, "", "records")


@needs_git
async def test_git_commits_as_the_user_but_its_hooks_and_config_are_read_only(project, home):
    (home / ".gitconfig").write_text('[user]\nname = A \\"B\\" C\nemail = a@example.com\n')
    subprocess.run(["git", "init", "-q", project], check=True)
    result = await run(project, "touch a && git add a && git commit -qm first && git log --format=%an")
    assert result.stdout == 'A "B" C\n'
    for command in ("touch .git/hooks/pre-commit", "git config core.pager cat", "mv .git other"):
        assert not (await run(project, command)).success


async def test_a_link_in_git_does_not_widen_the_sandbox(project, home):
    (project / ".git").mkdir()
    (project / ".git" / "config").symlink_to(home / "diary")
    assert (await run(project, "cat .git/config; echo ran")).stdout == "ran\n"


async def test_pytest_and_this_interpreters_packages_work(project):
    (project / "test_it.py").write_text("import ferrule\ndef test_it(): assert 1 + 1 == 3")
    result = await run(project, "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q")
    assert result.exit_code == 1
    assert "assert (1 + 1) == 3" in result.content


async def test_the_projects_environment_comes_first(project):
    venv.create(project / ".venv", symlinks=True)
    expected = f"{project / '.venv'}\n"
    assert (await run(project, "python -c 'import sys; print(sys.prefix)'")).stdout == expected
    assert (
        await PythonTools(project)["run_python"].execute(code="import sys; print(sys.prefix)")
    ).stdout == expected


async def test_the_environment_that_we_run_from_is_read_only(project, monkeypatch):
    (project / "env").mkdir()
    monkeypatch.setattr(sys, "prefix", str(project / "env"))
    assert not (await run(project, "touch env/made")).success
    assert (await run(project, "touch env/made", write_paths=[project / "env"])).success


async def test_files_written_inside_do_not_widen_the_next_sandbox(project, home, monkeypatch):
    (home / "code").mkdir()
    (home / "code" / "mine.py").write_text("private")
    venv.create(project / ".venv", symlinks=True)
    next(project.glob(".venv/lib/*/site-packages")).joinpath("more.pth").write_text(f"{home}/code\n")
    stand_in = project / ".venv" / "bin" / "bwrap"
    stand_in.write_text("#!/bin/sh\necho stand-in")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{stand_in.parent}:{os.environ['PATH']}")
    assert (await run(project, "cat ../code/mine.py; echo ran")).stdout == "ran\n"


@pytest.mark.parametrize("toolkit", [ShellTools, PythonTools])
def test_home_and_root_are_refused_as_workspaces(home, toolkit):
    for workspace in (home, "/"):
        with pytest.raises(ConfigError, match=r"workspace=.*sandbox=False"):
            toolkit(workspace)


@linux_only
@pytest.mark.parametrize(("script", "advice"), [(None, "apt install"), ("echo denied >&2; exit 1", "denied")])
async def test_without_a_working_sandbox_nothing_falls_back(tmp_path, monkeypatch, script, advice):
    for name in ("bin", "work"):
        (tmp_path / name).mkdir()
    if script:
        (tmp_path / "bin" / "bwrap").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "bin" / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path / "work")
    for toolkit in (ShellTools, PythonTools):
        with pytest.raises(ConfigError, match=f"(?s){advice}.*sandbox=False"):
            toolkit()
    message = await BashTool().ainvoke({"id": "1", "name": "bash", "args": {"command": ": > ran"}})
    assert "sandbox=False" in message.content
    assert not os.path.exists("ran")
    assert (await BashTool().execute(command="echo hi")).stdout == "hi\n"
    assert (await run(".", "echo hi", sandbox=False)).stdout == "hi\n"


def test_seatbelt_takes_paths_as_parameters(tmp_path, monkeypatch):
    """Only the command line is checked: the profile has not been run."""
    monkeypatch.setattr(seatbelt, "PROGRAM", sys.executable)
    odd = tmp_path / '") (allow default'
    odd.mkdir()
    view = View(Layout([odd], [], tmp_path).entries(), {}, tmp_path, tmp_path)
    shared = SessionSandbox(())
    argv = seatbelt.Seatbelt(network=False).command(Launch(["/bin/bash"], 9, []), view, shared, ())
    outbound = f'(allow network-outbound (remote ip "localhost:{shared.proxy_port()}"))'
    shared.close()
    assert f"PATH0={odd}" in argv
    assert "(deny default)" in argv[2] and "allow default" not in argv[2]
    assert [line for line in argv[2].splitlines() if "outbound" in line] == [outbound]
    assert "(allow sysctl-read (sysctl-name" in argv[2] and argv[2].count("sysctl-read") == 1
