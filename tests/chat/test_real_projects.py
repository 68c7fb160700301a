"""A day's work in a terminal: install, serve, test, wipe and undo. The package index is the test's own."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.provider import Provider, call
from tests.support.terminal import FERRULE, Terminal
from tests.support.web import Site
from tests.support.workspace import GIT, sh, tree, work  # noqa: F401 (a fixture)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="about bubblewrap")


@pytest.fixture
def index():
    site = Site()
    yield site
    site.close()


def python_project(index):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeting.py", "TEXT = 'hello from the index'")
        archive.writestr(
            "greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n"
        )
        archive.writestr(
            "greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("greeting-1.dist-info/RECORD", "")
    link = index.add("/greeting-1-py3-none-any.whl", wheel.getvalue(), "application/zip")
    index.add("/simple/greeting/", f'<a href="{link}">greeting-1-py3-none-any.whl</a>', "text/html")
    Path("app.py").write_text("""
import greeting, pathlib
from wsgiref.simple_server import make_server
server = make_server("127.0.0.1", 0, lambda _, start: start("200 OK", []) and [greeting.TEXT.encode()])
pathlib.Path("/tmp/port").write_text(str(server.server_port))
server.serve_forever()""")
    Path("test_app.py").write_text("""
import greeting, unittest
class T(unittest.TestCase):
    def test_text(self): self.assertIn("hello", greeting.TEXT)""")
    pip = f"pip install --isolated --disable-pip-version-check -i {index.url}/simple greeting"
    return f"python -m venv .venv && .venv/bin/{pip}", "python app.py", "python -m unittest"


def npm_project(index):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    manifest, package = {"name": "greeting", "version": "1.0.0"}, io.BytesIO()
    with tarfile.open(fileobj=package, mode="w:gz") as archive:
        for name, text in (
            ("package.json", json.dumps(manifest)),
            ("index.js", "exports.text = 'hello from the index'"),
        ):
            (entry := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    release = manifest | {
        "dist": {"tarball": index.add("/greeting.tgz", package.getvalue(), "application/gzip")}
    }
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    index.add("/greeting", json.dumps(listing), "application/json")
    Path("package.json").write_text(
        json.dumps({"scripts": {"start": "node app.js", "test": "node check.js"}})
    )
    Path("app.js").write_text("""
const server = require('http').createServer((_, reply) => reply.end(require('greeting').text))
server.listen(0, '127.0.0.1', () => require('fs').writeFileSync('/tmp/port', `${server.address().port}`))""")
    Path("check.js").write_text("require('assert').match(require('greeting').text, /hello/)")
    Path(".npmrc").write_text(f"registry={index.url}\naudit=false\nupdate-notifier=false\n")
    return "npm install greeting", "npm start", "npm test"


@pytest.mark.parametrize("project", [python_project, npm_project])
def test_install_serve_test_wipe_and_undo(project, index):
    install, serve, check = project(index)
    sh(f"""printf '.venv\\nnode_modules\\n*.log\\n' > .gitignore; git init -q; git add -A; {GIT} commit -qm first
    echo ignored > run.log; echo uncommitted > notes.txt""")
    before = tree()
    fetch = (
        "import urllib.request as u; print(u.urlopen('http://127.0.0.1:' + open('/tmp/port').read()).read())"
    )
    script = [
        call("bash", command=install),
        call("bash", command=serve, run_in_background=True),
        call("bash", command=f'until [ -s /tmp/port ]; do sleep 0.05; done; python -c "{fetch}"', timeout=30),
        call("bash", command=check),
        call("bash", command="find . -mindepth 1 -delete 2>/dev/null; ls"),
        "All gone.",
    ]
    command = [*FERRULE, "chat", "--network", index.host]
    with Provider(script) as provider, Terminal(command, Path.cwd(), provider.environment) as terminal:
        terminal.ready()
        terminal.say("Do it all", "All gone.")
        results = [
            message["content"] for message in provider.requests[-1]["messages"] if message["role"] == "tool"
        ]
        assert not any(result.startswith("Error") for result in results), results
        assert "hello from the index" in results[2]
        assert [path.name for path in Path().iterdir()] == [".git"]
        assert subprocess.run(["git", "log"], capture_output=True).returncode
        terminal.say("/undo", "Restored")
        assert tree() == before
        terminal.leave()
