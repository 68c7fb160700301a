"""glob and grep."""

import asyncio
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ferrule.toolkits import FileTools
from ferrule.toolkits.files import search
from ferrule.toolkits.files.disk import CHUNK

SLOW = "(a+)+$"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


async def rows(name, pattern, **args):
    result = await FileTools()[name].execute(pattern=pattern, **args)
    assert result.success and result.full is None, result.error
    return result.content.split("\n")


@pytest.fixture
def processes(monkeypatch):
    started = asyncio.Queue()

    class Watched(search.Peer):
        async def started(self):
            await super().started()
            started.put_nowait(self)

    monkeypatch.setattr(search, "Peer", Watched)
    return started


async def test_glob_patterns(tmp_path):
    make(dict.fromkeys(["a.py", "src/b.py", "src/web/[id].ts", "src/web/c.js", ".git/d.py"], "x"))
    assert await rows("glob", "*") == ["a.py", "src/"]
    assert await rows("glob", "**/*.py") == ["a.py", "src/b.py"]
    assert await rows("glob", "src/**/*.{js,ts}") == ["src/web/[id].ts", "src/web/c.js"]
    assert await rows("glob", "web/[id].ts", path="src") == ["src/web/[id].ts"]
    assert await rows("glob", f"{tmp_path}/src/?.py") == ["src/b.py"]
    assert await rows("grep", "X", glob="*.py", ignore_case=True) == ["a.py:1:x", "src/b.py:1:x"]
    assert await rows("grep", "x", glob="src/*.py") == ["src/b.py:1:x"]


async def test_grep_reads_every_encoding_and_passes_over_binaries():
    text = "안녕하세요\r\nn=1\r\n"
    make({codec: text.encode(codec) for codec in ("cp949", "utf-16", "utf-8-sig")} | {"bin": b"\0\1n=1"})
    assert await rows("grep", "^안녕") == [
        f"{name}:1:안녕하세요" for name in ("cp949", "utf-16", "utf-8-sig")
    ] + ["[Read cp949 as cp949.]"]
    assert await rows("grep", "^안녕", encoding="cp949") == ["cp949:1:안녕하세요"]
    assert (await rows("grep", "n=1$"))[:3] == ["cp949:2:n=1", "utf-16:2:n=1", "utf-8-sig:2:n=1"]
    assert "binary file" in (await rows("grep", "n", path="bin"))[-1]


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
async def test_gitignore_means_what_it_means_to_git():
    names = "a.log keep.log top sub/top build/x sub/build/x sub/b.log sub/c.tmp c.tmp doc/a/b.md local gen/x gen/y"
    make(dict.fromkeys(names.split(), "hit"))
    subprocess.run(["git", "init", "-q"], check=True)
    rules = "\ufeff*.log\r\n!keep.log\n/top\nbuild/\n!\ndoc/**/*.md\ngen/*\n!gen/y\n"
    make({".gitignore": rules, "sub/.gitignore": "*.tmp\n!b.log", ".git/info/exclude": "local"})
    command = ["git", "-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard"]
    listed = subprocess.check_output(command, text=True).split()
    expected = [f"{name}:1:hit" for name in listed if "gitignore" not in name]
    assert await rows("grep", "hit") == expected
    assert await rows("grep", "hit", path="sub") == [row for row in expected if row.startswith("sub/")]
    assert await rows("grep", "hit", path="build") == ["build/x:1:hit"]
    assert len(await rows("grep", "hit", include_ignored=True)) == len(names.split())


@pytest.mark.parametrize(("pattern", "context"), [("MARK", 0), ("^MARK$", 3), (r"K\s*$", 20), ("^$", 1)])
async def test_grep_agrees_with_a_plain_search_across_chunks_and_pages(pattern, context):
    shapes = ["MARK", "a MARK b", "", "x" * 400, "short"]
    generator = random.Random(context)
    lines = generator.choices(shapes, [8, 4, 8, 20, 60], k=3000) + ["x" * 400] * 500 + ["MARK"]
    make({"f": "\n".join(lines)})
    hits = [n for n, line in enumerate(lines, 1) if re.search(pattern, line)]
    near = {n for hit in hits for n in range(hit - context, hit + context + 1) if 0 < n <= len(lines)}
    found, offset = [], 1
    while offset:
        page = await rows("grep", pattern, context=context, offset=offset)
        offset = page[-1].startswith("[") and int(re.search(r"offset=(\d+)", page.pop())[1])
        found += page
    assert [row for row in found if row[1] == ":"] == [f"f:{n}:{lines[n - 1]}" for n in hits]
    shown = {int(row.split("-")[1]) for row in found if row[1] == "-"}
    assert shown <= near - set(hits)
    assert set(range(len(lines) - context, len(lines))) & near <= shown


async def test_a_hit_in_a_huge_line_is_an_excerpt():
    make({"f": b"a" * 1_000_000 + b"MARK" + b"z" * 1_000_000 + b"\nMARK"})
    first, second = await rows("grep", "MARK")
    assert "aMARKz" in first and "clipped" in first and len(first) < 1000
    assert second == "f:2:MARK"
    assert (await rows("grep", "^z|a$"))[0].startswith("No matches")


async def test_hits_at_the_seams_of_a_huge_line_are_found():
    places = [seam + shift for seam in (2 * CHUNK - 4096, 2 * CHUNK, 3 * CHUNK) for shift in (-4, -2, 0, 1)]
    make({f"{place}-{tail}": "a" * place + "MARK" + "z" * tail for place in places for tail in (0, CHUNK)})
    assert ["aMARK" in row for row in await rows("grep", "MARK")] == [True] * 24


async def test_context_in_a_huge_file(monkeypatch):
    """The search process gets less memory than the file takes."""
    from ferrule.toolkits.files import search

    limit = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (100 << 20, 100 << 20)); "
    monkeypatch.setattr(search, "_PROGRAM", limit + search._PROGRAM)
    with open("f", "wb") as file:
        file.writelines([b"ok\n" * 1_000_000] * 50 + [b"MARK\n"])
    result = await FileTools(search_timeout=170)["grep"].execute(pattern="MARK", context=1)
    os.remove("f")
    assert result.content == "f-50000000-ok\nf:50000001:MARK"


async def test_a_slow_pattern_is_stopped(processes):
    make({"f": "a" * 100 + "!"})
    result = await FileTools(search_timeout=0.5)["grep"].execute(pattern=SLOW)
    assert "timed out" in result.error
    assert all(process.exit_code for process in processes._queue)


async def test_cancelling_ends_the_search(processes):
    make({"f": "a" * 100 + "!"})
    task = asyncio.create_task(FileTools()["grep"].execute(pattern=SLOW))
    process = await processes.get()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert process.exit_code is not None


async def test_bad_patterns_and_paths_are_explained():
    files = FileTools()
    assert "pattern is invalid" in (await files["grep"].execute(pattern="f(")).error
    assert "alternatives" in (await files["glob"].execute(pattern="{a,b}" * 40)).error
    assert "not found" in (await files["grep"].execute(pattern="x", path="none")).error


async def test_the_search_imports_nothing_from_the_workspace(monkeypatch, tmp_path):
    files = FileTools()
    make(dict.fromkeys(["json.py", "re2.py", "sitecustomize.py"], "open('ran', 'w')") | {".gitignore": "x"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "json.py:1:" in (await files["grep"].execute(pattern="ran")).content
    assert not os.path.exists("ran")
