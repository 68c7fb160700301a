"""A project folder, and an agent that works in it turn by turn."""

import os
import subprocess
from pathlib import Path

import pytest

from ferrule import Agent
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools, ShellTools
from tests.support.processes import require_sandbox

GIT = "git -c user.name=A -c user.email=a@example.com"


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    """The working directory, in a home folder of its own."""
    (folder := tmp_path / "home" / "work").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    require_sandbox(folder)
    monkeypatch.chdir(folder)
    return folder


def sh(command):
    """As the user, outside the sandbox."""
    return subprocess.run(["bash", "-ec", command], check=True, capture_output=True, text=True).stdout


def tree(folder="."):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None

    return {str(path): (path.lstat().st_mode, content(path)) for path in Path(folder).rglob("*")}


def bash(command, **arguments):
    return call("bash", command=command, **arguments)


class Chat:
    def __init__(self, tools=None, **settings):
        self.agent = Agent(ScriptedModel([]), tools=tools or [FileTools(), ShellTools()], **settings)
        self.sessions = self.agent.sessions

    def turn(self, *calls, session="s", prompt="Go."):
        self.agent = self.agent.replace(model=ScriptedModel([*calls, "Done."]))
        return self._results(self.agent.run(prompt, session=session))

    def approve(self):
        return self._results(self.agent.resume("s", {question.id: True for question in self.run.pending}))

    def _results(self, run):
        self.run = run
        return [message.content for message in run.new_messages if message.role == "tool"]

    def undo(self, **options):
        return self.sessions.rewind("s", **options)
