"""The files that Python needs in a sandbox. They often lie in the home folder, which stays hidden."""

import ast
import os
import re
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ferrule.sandbox.layout import real

# Never a whole prefix, which may be ~/.local or the home folder itself.
_PREFIX_PARTS = ("bin", "lib", "lib64", "include", "ssl", "pyvenv.cfg", "Python", "Resources")
_FINDER_MAPPING = re.compile(r"^MAPPING\b.*?= (\{.*\})$", re.MULTILINE)


def project_environment(workspace: Path) -> Path | None:
    return next(
        (workspace / n for n in (".venv", "venv") if os.path.isfile(workspace / n / "pyvenv.cfg")), None
    )


def environment_for(workspace: Path) -> Path | None:
    """The environment that the user activated, else the project's. The project's wins over Ferrule's own."""
    project = project_environment(workspace)
    venv, conda = os.environ.get("VIRTUAL_ENV", ""), os.environ.get("CONDA_PREFIX", "")
    active = Path(venv or conda)
    if not active.is_absolute() or not os.path.exists(active / "bin" / "python"):
        return project
    is_incidental = real(active) == real(Path(sys.prefix)) or not venv  # conda activates its base by itself.
    return project if project and is_incidental else active


def python_paths(workspace: Path, writable: list[Path], executables: list[Path]) -> Iterator[Path]:
    """Paths to show read-only: for this interpreter, the project's, and `executables`.

    An earlier command may have written anything in the writable folders. So a link there counts only if it
    leads to a real Python installation, and a `.pth` file there does not count at all.
    """

    def trusted(path: Path) -> bool:
        return not any(real(path).is_relative_to(root) for root in writable)

    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    executables = [Path(sys.executable), *executables]
    if project := environment_for(workspace):
        executables.append(project / "bin" / "python")
    for executable in executables:
        base = real(executable).parent.parent
        if trusted(base) and any(base.glob("lib*/py*/os.py")):
            prefixes.add(base)
            yield executable
        if os.path.isfile(executable.parent.parent / "pyvenv.cfg"):
            prefixes.add(executable.parent.parent)
    # This program goes on importing from its own environment, outside the sandbox. So that stays read-only.
    yield from (own for own in map(Path, (sys.prefix, sys.base_prefix)) if not trusted(own))
    packages = [Path(site.getusersitepackages())] if site.ENABLE_USER_SITE else []
    yield from filter(trusted, packages)
    for prefix in filter(trusted, prefixes):
        yield from (prefix / part for part in _PREFIX_PARTS)
        packages.extend(prefix.glob("lib/python*/site-packages"))
    for folder in filter(trusted, packages):
        # In a project that is installed in editable mode, a link may lead anywhere.
        yield from (path for path in _editable_sources(folder) if not path.is_symlink() and trusted(path))


def _editable_sources(packages: Path) -> Iterator[Path]:
    """Only what can be imported: the rest of such a project may hold its `.env`."""
    for listing in packages.glob("*.pth"):
        with suppress(OSError, ValueError):
            for line in listing.read_text().splitlines():
                if line.startswith("/") and os.path.isdir(line):
                    yield from Path(line).glob("*.py")
                    yield from (marker.parent for marker in Path(line).glob("*/__init__.py"))
    for finder in packages.glob("__editable__*_finder.py"):
        with suppress(OSError, ValueError, SyntaxError):
            for mapping in _FINDER_MAPPING.findall(finder.read_text()):
                for source in ast.literal_eval(mapping).values():
                    yield from (Path(source), Path(f"{source}.py"))
