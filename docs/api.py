"""Writes api.md from the code. A test fails when the page is out of date."""

import dataclasses
import importlib
import inspect
import typing
from collections.abc import Iterator
from pathlib import Path

MODULES = {
    "ferrule": "agents.md",
    "ferrule.messages": "agents.md",
    "ferrule.models": "models.md",
    "ferrule.toolkits": "tools.md",
    "ferrule.stores": "journal.md",
    "ferrule.agentfile": "agent-files.md",
    "ferrule.graph": "graphs.md",
    "ferrule.workflow": "workflows.md",
    "ferrule.mcp": "mcp.md",
    "ferrule.tracing": "tracing.md",
    "ferrule.batch": "batch.md",
    "ferrule.evals": "evals.md",
    "ferrule.server": "server.md",
    "ferrule.worker": "deployment.md",
    "ferrule.testing": "testing.md",
}
INTRODUCTION = """\
# API reference

Every public name, generated from the code by `python docs/api.py`. Each module's page explains how they are used, and
the package ships its types. `=…` marks an optional keyword.
"""


def summary(item: object) -> str:
    doc = vars(item).get("__doc__") if inspect.isclass(item) else item.__doc__
    # A dataclass writes its own: its signature, or from Python 3.15 an object that makes that on demand.
    if not isinstance(doc, str) or doc.startswith(f"{getattr(item, '__name__', '')}("):
        return ""
    return " ".join(inspect.cleandoc(doc).split("\n\n")[0].split())


def keywords(function: object, parameter: inspect.Parameter) -> list[str]:
    """The keys behind `**options: Unpack[...]`."""
    hint = parameter.annotation
    if isinstance(hint, str) and hint.startswith("Unpack["):
        hint = eval(hint, inspect.getmodule(function).__dict__)
    shape = next(iter(typing.get_args(hint)), None)
    return (
        [f"{key}=…" for key in shape.__annotations__]
        if typing.is_typeddict(shape)
        else [f"**{parameter.name}"]
    )


def signature(item: object) -> str:
    function = item.__init__ if inspect.isclass(item) else item
    if inspect.isclass(item) and not inspect.isfunction(function) and not hasattr(item, "__struct_fields__"):
        return ""
    if getattr(item, "_is_protocol", False):
        return ""
    parts, starred = [], False
    for parameter in inspect.signature(item).parameters.values():
        if parameter.name == "self":
            continue
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) and not starred:
            parts.append("*")
        starred |= parameter.kind >= parameter.VAR_POSITIONAL
        plain = isinstance(parameter.default, str | int | float | tuple | None)
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}" if plain else "=…"
        if parameter.kind is parameter.VAR_KEYWORD:
            parts += keywords(function, parameter)
        else:
            parts.append("*" * (parameter.kind is parameter.VAR_POSITIONAL) + parameter.name + default)
    return f"({', '.join(parts)})".replace("*, **", "**")


def entry(name: str, item: object, indent: str = "") -> str:
    if isinstance(item, property):
        return f"{indent}- `{name}` {summary(item)}".rstrip()
    if not inspect.isclass(item) and not inspect.isroutine(item):
        return f"{indent}- `{name}`"
    prefix = "await " * inspect.iscoroutinefunction(item)
    return f"{indent}- `{prefix}{name}{signature(item)}` {summary(item)}".rstrip()


def members(kind: type) -> Iterator[str]:
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else ()
    for name, member in vars(kind).items():
        is_method = inspect.isfunction(member) or isinstance(member, classmethod | property)
        if is_method and not name.startswith("_") and name not in fields:
            yield entry(f".{name}", getattr(kind, name), "    ")


def page() -> str:
    lines = [INTRODUCTION]
    for name, manual in MODULES.items():
        module = importlib.import_module(name)
        lines.append(f"## [`{name}`]({manual})\n")
        for public in module.__all__:
            item = getattr(module, public)
            lines += [entry(public, item), *(members(item) if inspect.isclass(item) else ())]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
