"""Toolkits by name, for `--tools`, agent files and workflow nodes."""

from collections.abc import Mapping
from inspect import Parameter, signature
from typing import Any, get_args, get_type_hints

from ferrule import toolkits
from ferrule.errors import ConfigError, suggest
from ferrule.tools.toolkit import Toolkit, ToolkitOptions, Tools

TOOLKITS = {
    "calculator": "CalculatorTools",
    "files": "FileTools",
    "shell": "ShellTools",
    "python": "PythonTools",
    "http": "HttpTools",
    "sql": "SqlTools",
    "search": "DuckDuckGoTools",
    "finance": "YFinanceTools",
    "skills": "SkillTools",
    "knowledge": "KnowledgeTools",
    "notes": "NoteTools",
    "ask": "AskTools",
}
CODE = "code"
"""Not a toolkit itself: it puts the others that are listed with it behind `run_code`."""
_ALIASES = {"duckduckgo": "search", "yfinance": "finance", "file": "files", "bash": "shell"}
_ALIASES |= {kind.lower(): name for name, kind in TOOLKITS.items()}


def toolkit_class(name: str) -> type[Toolkit]:
    key = name.strip().lower()
    key = _ALIASES.get(key, key)
    if key not in TOOLKITS:
        raise ConfigError(f"There is no toolkit named {name!r}. {suggest(name, [*TOOLKITS, CODE])}")
    found: type[Toolkit] = getattr(toolkits, TOOLKITS[key])
    return found


def toolkit_settings(name: str) -> dict[str, Parameter]:
    """The toolkit's own settings, with resolved types. Each also takes `include`, `exclude` and `approval`."""
    kind = toolkit_class(name)
    hints = get_type_hints(kind.__init__)
    settings = {}
    for key, parameter in signature(kind).parameters.items():
        if parameter.kind is not Parameter.VAR_KEYWORD:
            settings[key] = parameter.replace(annotation=hints.get(key, Any))
            continue
        for option, hint in get_type_hints(get_args(hints[key])[0]).items():
            if option not in ToolkitOptions.__optional_keys__:
                settings[option] = Parameter(option, Parameter.KEYWORD_ONLY, default=None, annotation=hint)
    return settings


def build_toolkit(name: str, settings: Mapping[str, Any] | None = None) -> Toolkit:
    settings = settings or {}
    own = toolkit_settings(name)
    known = own.keys() | ToolkitOptions.__optional_keys__
    for unknown in settings.keys() - known:
        raise ConfigError(f"The {name} toolkit has no setting {unknown!r}. {suggest(str(unknown), known)}")
    for key, parameter in own.items():
        if parameter.default is parameter.empty and key not in settings:
            raise ConfigError(
                f"The {name} toolkit needs its {key!r}. On the command line, write {name}=VALUE."
            )
    return toolkit_class(name)(**settings)


def in_code_mode(tools: Tools) -> Toolkit:
    return toolkits.CodeMode(tools)
