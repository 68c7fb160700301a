"""An agent file's keys, each read into the argument of `Agent` that has its name."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_type_hints

from ferrule.agent import Agent
from ferrule.agent.output import OutputSchema
from ferrule.agent.prompt import Ruleset
from ferrule.agentfile.secrets import expand, refuse_secrets
from ferrule.agentfile.values import Node, takes_paths
from ferrule.errors import ConfigError
from ferrule.models.presets import resolve_model
from ferrule.models.settings import Settings, check_setting
from ferrule.protocols import Model
from ferrule.run.budget import Budget
from ferrule.stores import Store, open_store
from ferrule.text.datafile import read_datafile
from ferrule.toolkits.registry import CODE, build_toolkit, in_code_mode, toolkit_settings
from ferrule.tools.approval import read_policy
from ferrule.tools.toolkit import Toolkit, ToolSet

VERSION = 1

_TEXTS: Any = str | list[str]
_POLICY: Any = bool | list[str]
_TOOLKIT_OPTIONS = {"include": list[str], "exclude": list[str], "approval": _POLICY}
_EMBEDDED_SETTINGS = {"context_window": int, "temperature": float, "max_tokens": int, "threads": int}


def read_agent(path: str, overrides: Mapping[str, Any]) -> Agent:
    file = read_datafile(path)
    root = Node(file, (), file.value)
    if not root.table():
        raise ConfigError(f"{path} is empty. Give the agent a setting at least, such as `instructions:`.")
    _check_version(root.table().get("version"))
    for key, node in root.table().items():
        if key in ("model", "tools", "knowledge", "mcpServers", "store", "api_key"):
            refuse_secrets(node)
    nodes = root.table([*_READERS, "version", "knowledge", "mcpServers"])
    settings = {
        key: _READERS[key](node) for key, node in nodes.items() if key in _READERS and key not in overrides
    }
    if "tools" not in overrides:
        documents = [_knowledge(nodes["knowledge"])] if "knowledge" in nodes else []
        own, servers = settings.get("tools", []), _servers(nodes.get("mcpServers"))
        is_code = servers and own and own[0].name == CODE
        settings["tools"] = [in_code_mode([*own[0].nested[0].given, *servers])] if is_code else own + servers
        settings["tools"] += (
            documents  # Beside any scripts, since an answer cites only what the model has read.
        )
    settings = {"name": Path(path).stem, **settings, **overrides}
    if "approval" in nodes and "approval" not in overrides:
        tools = ToolSet(settings["tools"])
        settings["tools"] = tools.given
        with nodes["approval"].blamed():
            read_policy(settings["approval"], None if tools.late else tools.by_name)
    return Agent(**settings)


def read_setting(key: str, node: Node) -> Any:
    """The argument of `Agent` of this name, for another kind of file that has the same key."""
    if key in ("model", "tools"):
        refuse_secrets(node)
    return _READERS[key](node)


def _check_version(node: Node | None) -> None:
    if node is None or (version := node.read(str)) in (str(VERSION), f"{VERSION}.0"):
        return
    if re.fullmatch(r"\d{1,9}(\.\d{1,9})?", version) and float(version) > VERSION:
        raise node.error(
            f"The file has format {version}, and this Ferrule reads format {VERSION}. Upgrade Ferrule."
        )
    raise node.error(f"version is that of the file's format. Write {VERSION}, or leave it out.")


def _model(node: Node) -> Model:
    given = node.table() if isinstance(node.value, dict) else {"id": node}
    name = expand(given["id"], given["id"].read(str)).strip() if "id" in given else None
    provider, _, rest = (name or os.environ.get("FERRULE_MODEL") or "local").partition(":")
    is_embedded = provider.lower() == "local" and "base_url" not in given
    kinds = _EMBEDDED_SETTINGS if is_embedded else {"base_url": str, **get_type_hints(Settings)}
    if isinstance(node.value, dict):
        node.table({"id", *kinds} - {"provider"})
    settings = {key: expand(inner, inner.read(kinds[key])) for key, inner in given.items() if key != "id"}
    if "api_key_env" in given and not re.fullmatch(r"[A-Za-z_]\w*", str(given["api_key_env"].value)):
        raise given["api_key_env"].error("api_key_env takes only a variable's name, such as OPENAI_API_KEY.")
    for key in settings.keys() & Settings.__optional_keys__:
        with given[key].blamed():
            check_setting(key, settings[key])
    if name and is_embedded and rest and (rest.startswith(".") or os.path.exists(node.locate(rest))):
        name = f"local:{node.locate(rest)}"
    with given.get("id", node).blamed():
        return resolve_model(name, **settings)


def _tools(node: Node) -> list[Toolkit]:
    toolkits: list[Toolkit] = []
    has_code = False
    for item in node.items():
        if isinstance(item.value, dict):
            first, *others = item.value or [""]
            with item.blamed():
                misplaced = [name for name in others if name in {*toolkit_settings(first), *_TOOLKIT_OPTIONS}]
            for name in misplaced:
                raise item[name].error(f"{name} is a setting of {first}, so indent it further than {first}.")
            toolkits += [_toolkit(name, item[name], item[name]) for name in item.value]
        else:
            names = [name.strip() for name in item.read(str).split(",")]
            has_code = has_code or CODE in map(str.lower, names)
            toolkits += [_toolkit(name, item, None) for name in names if name.lower() != CODE]
        with item.blamed():
            ToolSet(toolkits)
    return [in_code_mode(toolkits)] if has_code else toolkits


def _knowledge(node: Node) -> Toolkit:
    return _toolkit("knowledge", node, node)


def _toolkit(name: str, place: Node, given: Node | None) -> Toolkit:
    with place.blamed():
        parameters = toolkit_settings(name)
    kinds = {key: parameter.annotation for key, parameter in parameters.items()} | _TOOLKIT_OPTIONS
    if given is None or given.value is None:
        nodes = {}
    elif parameters and not isinstance(given.value, dict | bool):
        nodes = {next(iter(parameters)): given}  # As in `sql: app.db`.
    else:
        nodes = given.table(kinds)
        # Taking the default here could allow more than was meant, as when a list's items are commented out.
        for key in given.value.keys() - nodes.keys():
            raise given[key].error(f"{key} has no value. Give it one, or remove it to get the default.")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in nodes:
            raise place.error(f"The {name} toolkit needs its {key}. Write {name}: {{{key}: ...}}.")
    settings = {}
    for key, node in nodes.items():
        if key == "embedder" and isinstance(node.value, dict):
            settings[key] = _model(node)
            continue
        value = expand(node, node.read(kinds[key]))
        is_program = key == "python" and os.sep not in value
        settings[key] = _located(node, value) if takes_paths(kinds[key]) and not is_program else value
    with place.blamed():
        return build_toolkit(name, settings)


def _located(node: Node, value: Any) -> Any:
    if isinstance(value, list):
        return [_located(node, item) for item in value]
    if not isinstance(value, str):
        return value
    path = value.removeprefix("sqlite:///")
    return value if "://" in path or path == ":memory:" else node.locate(path)


def _servers(node: Node | None) -> list[Toolkit]:
    """A table of servers, or the path of a file that has one."""
    if node is None:
        return []
    from ferrule.mcp import MCPTools

    folder = node.locate(".")
    if not isinstance(node.value, str):  # An agent file is an mcpServers file too.
        return list(MCPTools.from_config(node.file.name, cwd=folder))
    with node.blamed():
        return list(MCPTools.from_config(node.locate(node.value), cwd=folder))


def _rulesets(node: Node) -> list[Ruleset]:
    rulesets = [Ruleset("", [item.read(str) for item in node.items() if not isinstance(item.value, dict)])]
    for item in node.items():
        if not isinstance(item.value, dict):
            continue
        if item.value.keys() & {"name", "rules"}:
            table = item.table(["name", "rules"])
            if "rules" not in table:
                raise item.error("This ruleset has no rules. Add `rules:` with a list of them.")
            rulesets.append(
                Ruleset(table["name"].read(str) if "name" in table else "", table["rules"].read(_TEXTS))
            )
        else:
            rulesets += [Ruleset(name, rules.read(_TEXTS)) for name, rules in item.table().items()]
    return [ruleset for ruleset in rulesets if ruleset.rules]


def _schema(node: Node) -> dict[str, Any]:
    path = node.locate(node.value) if isinstance(node.value, str) else None
    with node.blamed():
        schema = read_datafile(path).value if path else node.value
        if not isinstance(schema, dict):
            raise ConfigError("output_schema must be a JSON Schema, or the path of a file that holds one.")
        OutputSchema(schema)
    return schema


def _steps(node: Node) -> int:
    steps: int = node.read(int)
    if steps < 1:
        raise node.error("max_steps must be 1 or more.")
    return steps


def _budget(node: Node) -> Budget:
    kinds = get_type_hints(Budget)
    limits = {key: inner.read(kinds[key]) for key, inner in node.table(kinds).items()}
    for key, limit in limits.items():
        with node[key].blamed():
            Budget(**{key: limit})
    return Budget(**limits)


def _store(node: Node) -> Store:
    location = _located(node, expand(node, node.read(str)))
    with node.blamed():
        return open_store(location)


def _approval(node: Node) -> bool | list[str]:
    policy: bool | list[str] = node.read(_POLICY)
    return policy == ["all"] if policy in (["all"], ["none"]) else policy


_READERS: dict[str, Callable[[Node], Any]] = {
    "name": lambda node: node.read(str),
    "model": _model,
    "instructions": lambda node: node.read(_TEXTS),
    "markdown": lambda node: node.read(bool),
    "tools": _tools,
    "rulesets": _rulesets,
    "output_schema": _schema,
    "approval": _approval,
    "max_steps": _steps,
    "budget": _budget,
    "store": _store,
}
