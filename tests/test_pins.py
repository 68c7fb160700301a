"""`dev.py` installs the versions in constraints.txt, so one that needs a later Python breaks the README's commands."""

import tomllib
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def test_every_installed_pin_allows_the_oldest_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    oldest = project["requires-python"].removeprefix(">=")
    python = {"python_version": oldest, "python_full_version": f"{oldest}.0"}
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    pinned = {
        canonicalize_name(p.name): p.specifier for p in pins if not p.marker or p.marker.evaluate(python)
    }
    needs = {
        package.name: SpecifierSet(package.metadata.get("Requires-Python", ""))
        for package in distributions()
        if (pin := pinned.get(canonicalize_name(package.name))) and package.version in pin
    }
    assert needs
    assert {name: str(need) for name, need in needs.items() if f"{oldest}.0" not in need} == {}
