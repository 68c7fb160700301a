"""What would fail half way through a script, or run unlike Python, is refused before its first call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator

from ferrule.errors import suggest

MODULES = (
    "asyncio, collections, csv, datetime, decimal, functools, itertools, json, math, random, re, statistics"
)
_NO_SYSTEM = "Scripts have no files, network or environment. Call a tool instead."
_SYSTEM_MODULES = {"os", "pathlib"}


def first_problem(code: str, tools: Collection[str], works: Callable[[str], bool]) -> str | None:
    """`works` tries a line in the interpreter, and so knows its modules and the variables of earlier scripts."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return f"Line {getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', error)}."
    problems = [*_misused_calls(tree, tools), *_missing(tree, tools, works)]
    return "Line {}: {}".format(*min(problems)) if problems else None


def called_tools(code: str, tools: Collection[str]) -> set[str]:
    return {name for node in ast.walk(ast.parse(code)) if (name := _called(node, tools))}


def _misused_calls(tree: ast.AST, tools: Collection[str]) -> Iterator[tuple[int, str]]:
    callers = {*tools, *(node.name for node in ast.walk(tree) if isinstance(node, ast.AsyncFunctionDef))}
    unpacked = {node.value for node in ast.walk(tree) if isinstance(node, ast.Starred)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and (name := _called(node.value, callers)):
            yield node.lineno, f"{name}() would never run. Write `await {name}(...)`."
        elif isinstance(node, ast.keyword) and node.arg == "return_exceptions":
            yield (
                node.lineno,
                "gather() has no return_exceptions here. Gather an async def that catches the error.",
            )
        elif isinstance(node, ast.GeneratorExp) and node not in unpacked:
            source = set(ast.walk(node.generators[0].iter))  # Python, too, evaluates this part at once.
            if any(
                isinstance(n, ast.Await) or _called(n, callers) for n in ast.walk(node) if n not in source
            ):
                advice = "Use a for loop, or a list comprehension if every call should run."
                yield node.lineno, f"A generator expression here makes all its calls at once. {advice}"


def _called(node: ast.AST, names: Collection[str]) -> str | None:
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names
    return node.func.id if is_call else None  # type: ignore[attr-defined]


def _missing(
    tree: ast.AST, tools: Collection[str], works: Callable[[str], bool]
) -> Iterator[tuple[int, str]]:
    nodes = list(ast.walk(tree))
    guarded = {line for node in nodes if _catches_imports(node) for line in ast.walk(node)}
    bound = {*tools, *(name for node in nodes for name in _binds(node))}
    modules: dict[str, str] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and node not in guarded:
            names = (
                [node.module or ""] if isinstance(node, ast.ImportFrom) else [one.name for one in node.names]
            )
            if _SYSTEM_MODULES.intersection(name.partition(".")[0] for name in names):
                yield node.lineno, _NO_SYSTEM
            elif not works(ast.unparse(node)):
                yield (
                    node.lineno,
                    f"`{ast.unparse(node)}` is not available here. These modules are: {MODULES}.",
                )
            elif isinstance(node, ast.Import):
                modules |= {one.asname or one.name: one.name for one in node.names}
    assigned = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    tried: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in bound and node.id not in tried:
            tried.add(node.id)
            if node.id in ("open", "input"):
                yield node.lineno, _NO_SYSTEM
            elif not works(node.id):
                yield node.lineno, f"{node.id!r} is not defined. {suggest(node.id, tools)}"
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = None if node.value.id in assigned else modules.get(node.value.id)
            if module and (name := f"{module}.{node.attr}") not in tried:
                tried.add(name)
                if not works(f"import {module}; {name}"):
                    yield node.lineno, f"{name} is not available here. Write it in plain Python."


def _catches_imports(node: ast.AST) -> bool:
    caught = [ast.unparse(handler.type) for handler in getattr(node, "handlers", ()) if handler.type]
    return any("ImportError" in names or "ModuleNotFoundError" in names for names in caught)


def _binds(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [(node.asname or node.name).partition(".")[0]]
    names = (getattr(node, field, None) for field in ("name", "rest"))
    return [node.arg] if isinstance(node, ast.arg) else [name for name in names if isinstance(name, str)]
