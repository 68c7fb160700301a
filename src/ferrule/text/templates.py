"""`{{name}}` templates: the part of Jinja whose cost can be bounded, in Jinja's sandbox.

Values are inserted as text and never evaluated.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ferrule.errors import ConfigError, suggest
from ferrule.text.values import to_text

MAX_RENDERED_CHARS = 20_000_000
MAX_LOOP_STEPS = 100_000

_PLACEHOLDER = re.compile(r"\{%-?\s*raw\s*-?%\}.*?(?:endraw|\Z)|\{\{([^{}]{1,500})\}\}", re.DOTALL)
_RESERVED = ("true", "false", "none", "not", "self")
_ALLOWED = (
    *(nodes.Output, nodes.TemplateData, nodes.Name, nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.Const),
    *(nodes.List, nodes.Tuple, nodes.If, nodes.For, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.Neg),
    *(nodes.And, nodes.Or, nodes.Not, nodes.Filter, nodes.Test, nodes.Keyword, nodes.Call),
)
_FILTERS = (
    *("capitalize", "default", "first", "float", "int", "items", "last"),
    *("length", "lower", "sort", "title", "trim", "truncate", "upper"),
)


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the order's key of that name, where it has one, and not the method of a dict."""
        has_key = isinstance(obj, Mapping) and attribute in obj
        return obj[attribute] if has_key else super().getattr(obj, attribute)


def _as_text(value: Any) -> Any:
    if isinstance(value, Undefined):
        return value
    if callable(value):
        raise ValueError(f"it inserts the function {getattr(value, '__name__', '')}, not a value")
    return to_text(value)


def _bounded(parts: Iterable[str], separator: str = "") -> str:
    kept, size = [], 0
    for part in parts:
        size += len(part) + len(separator)
        if size > MAX_RENDERED_CHARS:
            raise ValueError(f"it grows past {MAX_RENDERED_CHARS:,} characters")
        kept.append(part)
    return separator.join(kept)


def _loop_counter() -> Callable[[Iterable[Any]], Iterator[Any]]:
    steps = count(1)

    def counted(items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if next(steps) > MAX_LOOP_STEPS:
                raise ValueError(f"its loops take over {MAX_LOOP_STEPS:,} steps")
            yield item

    return counted


_environment = _Environment(
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    finalize=_as_text,
    # Prompts hold code, such as bash's ${#list}, that must not open a comment.
    comment_start_string="{#\0",
)
_environment.globals.clear()
_environment.filters = {name: _environment.filters[name] for name in _FILTERS}
_environment.filters["join"] = lambda items, separator="": _bounded(map(to_text, items), separator)


def _has_arguments(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Call) and bool(node.args or node.kwargs or node.dyn_args or node.dyn_kwargs)


@lru_cache(maxsize=256)
def _compile(source: str) -> tuple[Template, frozenset[str]]:
    try:
        tree = _environment.parse(source)
        names = frozenset(meta.find_undeclared_variables(tree))
        for node in tree.find_all(nodes.Node):
            if not isinstance(node, _ALLOWED) or _has_arguments(node):
                allowed = "names, if, for, comparisons, filters and methods without arguments"
                raise TemplateSyntaxError(f"only {allowed} are available", node.lineno)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = nodes.Call(
                nodes.Name("_counted", "load"), [loop.iter], [], None, None, lineno=loop.lineno
            )
        return _environment.from_string(tree), names
    except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
        where = (
            f" on line {error.lineno}: {error.message}"
            if isinstance(error, TemplateSyntaxError)
            else ": too deep"
        )
        raise ConfigError(
            f"The template is invalid{where.rstrip('.')}. "
            "Check the name, or put literal braces between {% raw %} and {% endraw %}."
        ) from error


def fill(template: str, values: Mapping[Any, Any]) -> tuple[str, set[Any]]:
    """The filled template, and the keys that it used. A key may be any text, such as `{{First name}}`."""
    keys = {str(key): key for key in values}
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        name = (match[1] or "").strip()
        if not match[1] or name not in keys or (name.isidentifier() and name.lower() not in _RESERVED):
            return match[0]
        return f"{{{{ {aliases.setdefault(name, f'_key{len(aliases)}')} }}}}"

    compiled, names = _compile(_PLACEHOLDER.sub(alias, template))
    used = {name for name in names if name not in aliases.values()} | aliases.keys()
    scope = {aliases.get(name, name): values[keys[name]] for name in used & keys.keys()}
    try:
        text = _bounded(compiled.generate({**scope, "_counted": _loop_counter()}))
    except Exception as error:
        for missing in (name for name in sorted(used - keys.keys()) if repr(name) in str(error)):
            raise ConfigError(
                f"The template uses {{{{{missing}}}}}, which has no value. {suggest(missing, keys)}"
            ) from error
        raise ConfigError(f"The template cannot be filled: {error}.") from error
    return text, {keys[name] for name in used & keys.keys()}
