"""Building the package, with stand-ins for Node and npm."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

pytest.importorskip("hatchling")

ROOT = Path(__file__).parents[2]
PAGE = "ferrule/server/studio/page"
WORKING_NPM = f'[ "$1" = ci ] || {{ /bin/mkdir -p ../src/{PAGE}; echo built > ../src/{PAGE}/index.html; }}'


@pytest.fixture
def project(tmp_path):
    project = tmp_path / "project"
    shutil.copytree(ROOT / "studio", project / "studio", ignore=shutil.ignore_patterns("node_modules"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    (project / "src/ferrule").mkdir(parents=True)
    (project / "src/ferrule/__init__.py").touch()
    return project


def build(project, target="wheel", **programs):
    """Only `programs` are on the PATH."""
    programs_folder = project.parent / f"bin-{os.urandom(4).hex()}"
    programs_folder.mkdir()
    for name, script in programs.items():
        (programs_folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs_folder / name).chmod(0o755)
    command = [sys.executable, "-m", "hatchling", "build", "-t", target]
    subprocess.run(command, cwd=project, env={"PATH": str(programs_folder)}, check=True, capture_output=True)
    return next((project / "dist").glob("*.whl" if target == "wheel" else "*.tar.gz"))


def page_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {Path(name).name: archive.read(name).decode() for name in archive.namelist() if PAGE in name}


@pytest.mark.parametrize(
    ("programs", "problem"),
    [
        ({}, "Node.js was not found."),
        ({"node": "echo v18.19.0", "npm": WORKING_NPM}, "Node.js v18.19.0 is too old."),
        (
            {
                "node": "echo v24.0.0",
                "npm": "echo no answer from https://me:secret@packages.example/x >&2; exit 1",
            },
            "`npm ci --omit=dev` failed: no answer from <address>",
        ),
    ],
)
def test_the_package_builds_without_the_page_and_notes_why(project, programs, problem):
    assert page_of(build(project, **programs)) == {"problem.txt": problem}


def test_the_page_is_built_once_and_travels_through_the_sdist(project, tmp_path):
    with tarfile.open(build(project, "sdist", node="echo v20.19.0", npm=WORKING_NPM)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
        archive.extractall(tmp_path / "unpacked")
    unpacked = next((tmp_path / "unpacked").iterdir())
    assert page_of(build(unpacked))["index.html"] == "built\n"
    (unpacked / "studio/src/App.tsx").write_text("changed")
    assert "index.html" not in page_of(build(unpacked))


def test_versions_are_exact_and_the_lock_names_no_registry():
    package = json.loads((ROOT / "studio/package.json").read_text())
    locked = json.loads((ROOT / "studio/package-lock.json").read_text())["packages"]
    for name, version in (package["dependencies"] | package["devDependencies"]).items():
        assert locked[f"node_modules/{name}"]["version"] == version
    assert not [name for name, entry in locked.items() if "resolved" in entry]
