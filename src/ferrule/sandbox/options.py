"""The options that the shell and Python tools share, and their checks."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, cast

from ferrule.errors import ConfigError, refuse_unknown
from ferrule.runtime.hosts import Site, read_site
from ferrule.sandbox.secret_files import Allowed
from ferrule.tools.toolkit import ToolkitOptions

StrPath: TypeAlias = str | os.PathLike[str]


class SandboxOptions(TypedDict, total=False):
    sandbox: bool
    """False runs commands with all of this program's access."""
    network: bool | Sequence[str]
    """The hosts that commands may reach, or True for the machine's whole network."""
    read_paths: StrPath | Iterable[StrPath]
    """Further files and folders that commands may read."""
    write_paths: StrPath | Iterable[StrPath]
    env: Mapping[str, str]
    """Variables to add. These are not filtered."""
    allow_secrets: Allowed
    """Files such as `.env` that commands may read, or True for all."""
    checkpoints: bool
    """False keeps no copies, so a rewind cannot undo commands."""


class WorkspaceOptions(SandboxOptions, ToolkitOptions, total=False):
    """What a toolkit that runs processes takes."""


def split_options(
    owner: str, options: Mapping[str, Any], *named: str
) -> tuple[SandboxOptions, ToolkitOptions]:
    """The sandbox's options and the toolkit's. `named` are the owner's other parameters, to suggest."""
    refuse_unknown(owner, options, WorkspaceOptions.__optional_keys__, [*named, "workspace"])
    ours = {name: value for name, value in options.items() if name in SandboxOptions.__optional_keys__}
    rest = {name: value for name, value in options.items() if name not in ours}
    return cast(SandboxOptions, ours), cast(ToolkitOptions, rest)


def describe_sandbox(options: SandboxOptions) -> str:
    """The end of a tool's description."""
    if not options.get("sandbox", True):
        return ""
    network = options.get("network", False)
    reach = " There is no network beyond localhost."
    if network:
        reach = (
            "" if network is True else f" Besides localhost, only these hosts are open: {', '.join(network)}."
        )
    return (
        " It runs in a sandbox: only the working directory is writable, other user files are hidden, and "
        f"secret files such as .env are withheld. Your calls share /tmp and localhost.{reach}"
    )


def read_network(network: object) -> tuple[Site, ...]:
    if isinstance(network, bool):
        return ()
    if isinstance(network, str) or not isinstance(network, Collection):
        raise ConfigError(f"network= must be True or False, or a list of hosts, not {network!r}.")
    return tuple(read_site(entry, "network") for entry in network)


def existing_path(option: str, path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"{option}= takes a path, not {path!r}.")
    full = Path(os.path.expanduser(path)).absolute()
    if not os.path.exists(full):
        raise ConfigError(f"{option}= names {str(full)!r}, which does not exist. Create it, or fix the path.")
    return full


def existing_paths(option: str, paths: StrPath | Iterable[StrPath] | None) -> list[Path]:
    if paths is None:
        return []
    several = isinstance(paths, Iterable) and not isinstance(paths, str)
    listed: Any = paths if several else [paths]
    return [existing_path(option, path) for path in listed]


def read_variables(env: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(env, Mapping):
        raise ConfigError('env= takes a dict of names and values, such as {"DEBUG": "1"}.')
    for name, value in env.items():
        if not isinstance(name, str) or not isinstance(value, str) or "=" in name or "\0" in name + value:
            raise ConfigError(f"env= cannot pass {name!r}. Give a name without '=' and a value that is text.")
    return dict(env)
