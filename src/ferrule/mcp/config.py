"""The `mcpServers` table that many clients share."""

import io
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

from ferrule.errors import ConfigError, suggest
from ferrule.mcp.endpoints import split_command
from ferrule.mcp.oauth import ClientCredentials, OAuth
from ferrule.runtime.secrets import protect_if_secret
from ferrule.text.datafile import DataFile, parse_datafile, read_data, read_datafile
from ferrule.text.decoding import decode_text
from ferrule.text.variables import Variable, fill_variables

T = TypeVar("T")

MAX_TIMEOUT = 3600

_OWN = {
    "include",
    "exclude",
    "approval",
    "prefix",
    "instructions",
    "trust_hints",
    "resources",
    "max_result_chars",
}
_LISTS = {"args", "command", "include", "exclude", "approval"}
_SECONDS = {"timeout", "connect_timeout"}
_KEYS = {
    "command",
    "args",
    "env",
    "envFile",
    "cwd",
    "url",
    "headers",
    "oauth",
    "disabled",
    "enabled",
    *_OWN,
    *_SECONDS,
}
_SYNONYMS = {
    "serverUrl": "url",
    "httpUrl": "url",
    "includeTools": "include",
    "excludeTools": "exclude",
    "disabledTools": "exclude",
    "enabledTools": "include",
    "tools": "include",
    "environment": "env",
    "auth": "oauth",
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
    "gallery",
    "version",
    "dev",
    "icon",
    "source",
    "watchPaths",
}
# In lower case and without underscores, as clients spell them in three ways. The rest is found by discovery.
_IGNORED_IN_OAUTH = {"authorizationurl", "tokenurl", "authservermetadataurl", "audiences", "tokenparamname"}

# A text is matched first, so that what looks like a comment inside it stays.
_TEXT = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_TEXT}|//.*|/\*(?s:.*?)(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_TEXT}|,(?=\s*+[]}}])")


def _read_file(path: str) -> DataFile:
    """Editors allow comments and trailing commas in their JSON. Every line keeps its number."""
    if not path.lower().endswith((".json", ".jsonc")):
        return read_datafile(path)
    text = re.sub("\r\n?", "\n", decode_text(read_data(path)))
    for extra in (_COMMENT, _LAST_COMMA):
        text = extra.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    return parse_datafile(text, path)


def read_servers(source: Mapping[str, Any] | str | os.PathLike[str], build: Callable[..., T]) -> list[T]:
    if not isinstance(source, Mapping | str | os.PathLike):
        raise ConfigError("from_config() takes the path of an mcpServers file, or its content as a dict.")
    file = None if isinstance(source, Mapping) else _read_file(os.fspath(source))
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
        if settings.get("include") in ("*", ["*"]):
            del settings["include"]
        if path := settings.pop("envFile", None):
            settings["env"] = self._env_file(path) | settings.get("env", {})
        if "command" in settings:
            settings["command"] = [*self._program(settings["command"], alone=not arguments), *arguments]
            if self._file and "cwd" in settings:
                settings["cwd"] = self._beside_file(settings["cwd"])
        return settings

    def _beside_file(self, path: str) -> str:
        folder = os.path.dirname(os.path.expanduser(self._file.name)) if self._file else ""
        return os.path.join(folder, os.path.expanduser(path))

    def _env_file(self, path: str) -> dict[str, str]:
        from dotenv import dotenv_values

        # Editors keep this file in a folder such as .vscode, and mean a path from the project's root.
        beside = self._beside_file(path)
        try:
            text = decode_text(read_data(beside if os.path.exists(beside) else path))
        except ConfigError as error:
            raise self.error(str(error), "envFile") from None
        values = dotenv_values(stream=io.StringIO(text, newline=None), interpolate=False)
        return {name: value for name, value in values.items() if value is not None}

    def _oauth(self, table: Any, key: str) -> OAuth | ClientCredentials | bool:
        if isinstance(table, bool) or table == "oauth":
            return bool(table)
        if not isinstance(table, Mapping):
            raise self.error(f"{key} must be a table of OAuth settings, or false.", key)
        spelt = {str(name).lower().replace("_", ""): name for name in table if table[name] is not None}
        if table.get(spelt.pop("enabled", None)) is False:
            return False
        grant = table.get(spelt.pop("granttype", None), "authorization_code")
        if grant not in ("authorization_code", "client_credentials"):
            raise self.error("grantType must be authorization_code or client_credentials.", key)
        kind = OAuth if grant == "authorization_code" else ClientCredentials
        known = {
            field.name.replace("_", ""): field.name for field in fields(kind) if field.name != "assertion"
        }
        settings: dict[str, Any] = {"client_id": "", "issuer": ""} if kind is ClientCredentials else {}
        for plain, name in spelt.items():
            value = table[name]
            if plain in ("scope", "scopes"):
                listed = value if isinstance(value, list | tuple) else [value]
                settings["scopes"] = [self._text(scope, key, name) for scope in listed]
            elif plain == "callbackport" and kind is OAuth:
                settings["redirect_uri"] = f"http://localhost:{self._text(value, key, name)}/callback"
            elif plain in known:
                settings[known[plain]] = self._text(value, key, name)
            elif plain not in _IGNORED_IN_OAUTH:
                raise self.error(
                    f"{key} has no key {name!r}. {suggest(str(name), known.values())}", key, name
                )
        try:
            return kind(**settings) if settings else True
        except ConfigError as error:
            raise self.error(str(error), key) from None

    def _program(self, command: str | list[str], *, alone: bool) -> list[str]:
        """Some clients take a whole command line here, but a path may also have spaces."""
        if isinstance(command, list):
            return command
        try:
            return split_command(command) if alone and not shutil.which(command) else [command.strip()]
        except ValueError as error:
            raise self.error(
                f"command cannot be split ({error}). Put its arguments in args.", "command"
            ) from None

    def _value(self, meaning: str, value: Any, key: str) -> Any:
        if meaning == "oauth":
            return self._oauth(value, key)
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
        if meaning in (*_SECONDS, "trust_hints", "resources", "max_result_chars"):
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
