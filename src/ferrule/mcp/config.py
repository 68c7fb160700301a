"""The `mcpServers` table that many clients share."""

import os
import shlex
import shutil
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ferrule.errors import ConfigError, suggest
from ferrule.runtime.secrets import protect_if_secret
from ferrule.text.datafile import DataFile, read_datafile
from ferrule.text.variables import Variable, fill_variables

T = TypeVar("T")

MAX_TIMEOUT = 3600

_OWN = {"include", "exclude", "approval", "prefix", "instructions", "trust_hints", "max_result_chars"}
_LISTS = {"args", "command", "include", "exclude", "approval"}
_SECONDS = {"timeout", "connect_timeout"}
_KEYS = {"command", "args", "env", "cwd", "url", "headers", "disabled", "enabled", *_OWN, *_SECONDS}
_SYNONYMS = {
    "serverUrl": "url",
    "httpUrl": "url",
    "includeTools": "include",
    "excludeTools": "exclude",
    "disabledTools": "exclude",
}
# Other clients' keys that restrict nothing. The transport is found by trying.
_IGNORED = {
    "type",
    "transport",
    "transportType",
    "name",
    "description",
    "autoApprove",
    "alwaysAllow",
    "trust",
}


def read_servers(source: Mapping[str, Any] | str | os.PathLike[str], build: Callable[..., T]) -> list[T]:
    if not isinstance(source, Mapping | str | os.PathLike):
        raise ConfigError("from_config() takes the path of an mcpServers file, or its content as a dict.")
    file = None if isinstance(source, Mapping) else read_datafile(source)
    table: Any = source if file is None else file.value
    root = [key for key in ("mcpServers", "servers") if isinstance(table, Mapping) and key in table][:1]
    if root:
        table = {} if table[root[0]] is None else table[root[0]]
    if not isinstance(table, Mapping):
        message = 'There is no table of servers. Write {"mcpServers": {"NAME": {"command": ...}}}.'
        raise file.error(message, *root) if file else ConfigError(message)
    built = []
    for name, entry in table.items():
        server = _Server(name, file, [*root, name])
        if (settings := server.read(entry)) is not None:
            try:
                built.append(build(name=name, **settings))
            except ConfigError as error:
                raise server.error(str(error)) from None
    return built


class _Server:
    def __init__(self, name: str, file: DataFile | None, path: list[str]) -> None:
        self._name, self._file, self._path = name, file, path

    def error(self, message: str, *steps: str | int) -> ConfigError:
        message = f"MCP server {self._name!r}: {message}"
        return self._file.error(message, *self._path, *steps) if self._file else ConfigError(message)

    def read(self, entry: Any) -> dict[str, Any] | None:
        """The toolkit's arguments, or None for a server that is switched off."""
        if not isinstance(entry, Mapping):
            raise self.error('It must be a table with "command" or "url".')
        given = {key: value for key, value in entry.items() if value is not None and key not in _IGNORED}
        for key in ("disabled", "enabled"):
            if not isinstance(given.get(key, False), bool):
                raise self.error(f"{key} must be true or false, without quotes.", key)
        if given.pop("disabled", False) or not given.pop("enabled", True):
            return None
        settings: dict[str, Any] = {}
        for key, value in given.items():
            if (ours := _SYNONYMS.get(key, key)) not in _KEYS:
                raise self.error(f"There is no key {key!r}. {suggest(str(key), _KEYS)}", key)
            if ours in settings:
                raise self.error(f"{key} says again what another key says. Keep one of them.", key)
            settings[ours] = self._value(ours, value, key)
        arguments = settings.pop("args", [])
        if "command" in settings:
            settings["command"] = [*self._program(settings["command"], alone=not arguments), *arguments]
            if self._file and "cwd" in settings:
                folder = os.path.dirname(os.path.expanduser(self._file.name))
                settings["cwd"] = os.path.join(folder, os.path.expanduser(settings["cwd"]))
        return settings

    def _program(self, command: str | list[str], *, alone: bool) -> list[str]:
        """Some clients take a whole command line here, but a path may also have spaces."""
        if isinstance(command, list):
            return command
        try:
            return shlex.split(command) if alone and not shutil.which(command) else [command.strip()]
        except ValueError as error:
            raise self.error(
                f"command cannot be split ({error}). Put its arguments in args.", "command"
            ) from None

    def _value(self, meaning: str, value: Any, key: str) -> Any:
        if meaning in ("env", "headers"):
            if not isinstance(value, Mapping):
                raise self.error(f"{key} must be a table of names and values.", key)
            return {name: self._text(item, key, name) for name, item in value.items()}
        if meaning in _LISTS and isinstance(value, list | tuple):
            return [self._text(item, key, at) for at, item in enumerate(value)]
        if meaning == "args":
            raise self.error("args must be a list, with an item for each argument.", key)
        if meaning in _SECONDS and isinstance(value, int | float) and value > MAX_TIMEOUT:
            raise self.error(f"{key} is in seconds, up to {MAX_TIMEOUT}. Divide milliseconds by 1000.", key)
        if meaning in (*_SECONDS, "trust_hints", "max_result_chars"):
            return value
        return value if meaning == "approval" and isinstance(value, bool) else self._text(value, key)

    def _text(self, value: Any, *steps: str | int) -> str:
        if isinstance(value, int | float):
            spelling = self._file.spelling(*self._path, *steps) if self._file else None
            return spelling or str(value).lower()
        if not isinstance(value, str | os.PathLike):
            raise self.error(f"{'.'.join(map(str, steps))} must be text.", *steps)
        try:
            return fill_variables(os.fspath(value), _protected, {"workspaceFolder": os.getcwd()})
        except ConfigError as error:
            raise self.error(str(error), *steps) from None


def _protected(variable: Variable) -> str:
    protect_if_secret("password" if variable.is_password else variable.name, variable.value)
    return variable.value
