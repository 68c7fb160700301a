"""The user's compilers and version managers, which mostly live in the hidden home folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from ferrule.sandbox.layout import real

# The variable that names a manager's folder, its usual place, and the parts of it that hold no logins.
_MANAGERS = (
    ("RUSTUP_HOME", ".rustup", ""),
    ("PYENV_ROOT", ".pyenv", ""),
    ("RBENV_ROOT", ".rbenv", ""),
    ("NODENV_ROOT", ".nodenv", ""),
    ("NVM_DIR", ".nvm", "versions alias nvm.sh"),
    ("FNM_DIR", ".local/share/fnm", ""),
    ("VOLTA_HOME", ".volta", ""),
    ("ASDF_DATA_DIR", ".asdf", ""),
    ("MISE_DATA_DIR", ".local/share/mise", ""),
    ("SDKMAN_DIR", ".sdkman", "candidates"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", ""),
    ("", ".local/share/uv/tools", ""),
    ("", ".local/share/pipx/venvs", ""),
    ("", ".local/pipx/venvs", ""),
)
_PREFIX_PARTS = ("lib", "lib64", "libexec", "include", "Cellar", "opt")
_GO_PARTS = ("pkg", "src", "VERSION", "go.env")
_SETTINGS = ("RUSTUP_TOOLCHAIN", "PYENV_VERSION", "RBENV_VERSION", "GOROOT")


def toolchains(home: Path, writable: list[Path]) -> tuple[list[Path], dict[str, str]]:
    """Paths to show read-only, and the variables by which tools find them under another HOME."""
    paths = list(_on_path(home, writable))
    variables = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    for variable, usual, parts in _MANAGERS:
        folder = Path(os.environ.get(variable) or home / usual)
        if folder.is_absolute() and os.path.isdir(folder) and not home.is_relative_to(real(folder)):
            paths += [folder / part for part in parts.split()] or [folder]
            variables |= {variable: str(folder)} if variable else {}
    return [path for path in paths if not any(map(real(path).is_relative_to, writable))], variables


def _on_path(home: Path, writable: list[Path]) -> Iterator[Path]:
    for folder in map(Path, os.get_exec_path()):
        # A command may have made anything in a writable folder a link to anywhere.
        is_exposed = any(
            real(step).is_relative_to(root) for step in (folder, *folder.parents) for root in writable
        )
        if folder.is_absolute() and folder.name in ("bin", "sbin", "shims") and not is_exposed:
            yield folder
            # Never a whole prefix: ~/.cargo also holds a registry's token.
            prefix = real(folder).parent
            if not home.is_relative_to(prefix) and prefix != home / ".local":
                is_go = os.path.isfile(prefix / "go.env")
                yield from (prefix / part for part in (*_PREFIX_PARTS, *(_GO_PARTS if is_go else ())))


def cargo_cache(home: Path) -> Path:
    """The crates that the user has downloaded, which a build without a network needs."""
    return Path(os.environ.get("CARGO_HOME") or home / ".cargo") / "registry"
