"""The tutorial, followed as a reader would: its files are saved, its commands run, and its outputs compared."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.provider import Provider, call
from tests.test_docs import ROOT

STUDIO_PAGE = "src/ferrule/server/studio/page"
FENCE = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
BLOCKS = FENCE.findall((ROOT / "docs/tutorial.md").read_text("utf-8"))


def cite_best_passage(request):
    id = re.search(r"\bs[0-9a-f]{6}\b", request["messages"][-1]["content"])[0]
    return f"You may return an item within 45 days of delivery [{id}]."


REPLIES = [
    call("order_status", order=18),
    "Order 18 is a lamp. It has been shipped and is due on Friday.",
    call("refund", order=17, amount=250),
    "I have refunded 250 euros on order 17.",
    call("search_knowledge", question="Within how many days may I return an item?"),
    cite_best_passage,
    call("refund", order=18, amount=120),
    "I have refunded 120 euros on order 18.",
]


class Terminal:
    """Runs each block in a new bash, and carries its variables and its folder over to the next."""

    def __init__(self, folder, env):
        self.folder, self.env = folder, env

    def run(self, commands):
        script = f"{{\n{commands}}} >&2\nenv -0"
        done = subprocess.run(
            ["bash", "-a", "-e", "-o", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, commands + done.stderr
        self.env = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)
        self.folder = Path(self.env["PWD"])
        return done.stderr

    @contextmanager
    def serving(self, command):
        """Gives the line that names the server's address, and ends it with Ctrl-C."""
        words = [*command.split(), "--port", "0"]
        with subprocess.Popen(
            words, cwd=self.folder, env=self.env, stderr=subprocess.PIPE, text=True
        ) as server:
            try:
                yield next(line for line in server.stderr if "http://" in line)
            finally:
                server.send_signal(signal.SIGINT)


def install(commands, tmp_path, env):
    """CI really installs. Elsewhere the tests' own environment stands in, which saves a minute."""
    if os.environ.get("FERRULE_TEST_INSTALL"):
        terminal = Terminal(tmp_path / "ferrule", env | {"PIP_COMPILE": "0"})
        subprocess.run(["git", "clone", "--quiet", ROOT, terminal.folder], check=True)
        shutil.copytree(ROOT / STUDIO_PAGE, terminal.folder / STUDIO_PAGE)  # Or the install builds it again.
        terminal.run(commands)
        return terminal
    activate = tmp_path / "shop/.venv/bin/activate"
    activate.parent.mkdir(parents=True)
    activate.touch()
    return Terminal(tmp_path / "shop", env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"})


def shows(output, example):
    """Whether the example's lines stand in the output in order. An ellipsis stands for any text."""
    return re.search(".*".join(re.escape(part.strip()) for part in example.split("…")), output, re.DOTALL)


@pytest.mark.timeout(900)
def test_every_step_gives_what_the_tutorial_shows(tmp_path):
    with Provider(REPLIES) as provider, ExitStack() as servers:
        (_, _, installation), *steps = BLOCKS
        terminal = install(installation, tmp_path, {**os.environ, "OPENAI_BASE_URL": provider.url})
        output, port = "", "8000"
        for language, name, text in steps:
            if language == "python":
                (terminal.folder / name).write_text(text, "utf-8")
            elif language == "text":
                assert shows(output, text.replace(":8000", f":{port}")), f"{output}\nis not\n{text}"
            elif text.startswith("ferrule serve"):
                output = servers.enter_context(terminal.serving(text))
                port = output.strip().rpartition(":")[2]
            else:
                output = terminal.run(text.replace(":8000", f":{port}"))
            if name == "approve.py":
                assert not (terminal.folder / "refunds.txt").exists()

        ledger = (terminal.folder / "refunds.txt").read_text()
        assert terminal.run("python approve.py\ncat refunds.txt\n").endswith(f"order 17.\n{ledger}")
        assert not provider.script and not provider.rejections
