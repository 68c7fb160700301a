"""Folders that a tool can make again: installed dependencies and caches."""

import os
from collections.abc import Collection

CACHES = frozenset({"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".next", ".turbo"})
_DEPENDENCIES = frozenset({"node_modules", ".tox", ".nox", ".terraform"})
# People also run `python -m venv .` in a folder of their own work, so anything else in it makes it theirs.
_ENVIRONMENT = {"pyvenv.cfg", "bin", "lib", "lib64", "include", "share", "etc", "man"}
_ENVIRONMENT |= {".gitignore", ".lock", "CACHEDIR.TAG"}


def is_rebuildable(folder: str, names: Collection[str] = ()) -> bool:
    """By its name, or by the `names` in it. CACHEDIR.TAG is the standard mark, which cargo and uv write."""
    name = os.path.basename(folder)
    if name in CACHES or name in _DEPENDENCIES:
        return f"{os.sep}.git{os.sep}" not in folder  # There it is the name of a branch.
    return _ENVIRONMENT.issuperset(names) if "pyvenv.cfg" in names else "CACHEDIR.TAG" in names
