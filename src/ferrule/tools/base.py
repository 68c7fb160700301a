"""The contract of a tool, and tools written by hand."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, TypedDict, Unpack, cast, get_args

from ferrule.errors import ConfigError, FerruleError, ToolError, refuse_unknown, suggest, warn
from ferrule.messages import ToolCall, ToolMessage
from ferrule.runtime.blocking import call_user_function, on_callers_thread, run_blocking
from ferrule.runtime.signatures import inspect_signature
from ferrule.runtime.threads import in_thread_soon
from ferrule.tools.context import RunContext
from ferrule.tools.result import MAX_RESULT_CHARS, TimedOut, ToolResult, to_failure, to_result
from ferrule.tools.schema import Schema, compile_schema, object_schema, repair

Effect: TypeAlias = Literal["read", "write", "delete", "execute", "network"]
EFFECTS: frozenset[str] = frozenset(get_args(Effect))
_HARMLESS = frozenset({"read", "network"})

Arguments: TypeAlias = dict[str, Any]
ApprovalTest: TypeAlias = (
    Callable[[Arguments], bool | Awaitable[bool]] | Callable[[Arguments, RunContext], bool | Awaitable[bool]]
)
Rule: TypeAlias = Callable[..., bool | Awaitable[bool]]
"""A function of the tool and its validated arguments, and perhaps the `RunContext`."""

# How asyncio and aiohttp say so. Blocking calls run on a loop of their own, and the caller's is held up meanwhile.
_OTHER_LOOP = re.compile(r"different (event )?loop|should be used inside a task")
_USE_ARUN = (
    "It uses an object of another event loop, such as a notebook's HTTP session, and may have partly run. "
    "Start the run on that loop, with `await agent.arun(...)` or `agent.astream(...)`"
)


class ToolOptions(TypedDict, total=False):
    read_only: bool
    """It changes nothing, so it may run beside other such calls, and again after a crash."""
    effects: Iterable[Effect]
    idempotent: bool
    """Running it twice with one `idempotency_key` does no more than running it once."""
    approval: bool | ApprovalTest
    """Pause for a decision: always, or when this function of the validated arguments says so.

    It may be async, and may take the `RunContext` as well.
    """
    caution: Callable[[Arguments, RunContext], Awaitable[str]] | None
    """Gives a reason why this call must wait for approval, which the person is shown, or else ""."""
    preview: Callable[[Arguments], str | Awaitable[str]] | None
    """What a person sees when asked for approval."""
    timeout: float | None
    max_result_chars: int


class RunInterrupt(Exception):
    """Carries an error through a tool to end the run that called it. Any other exception becomes a result."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@dataclass(frozen=True)
class UnderRule:
    """The approval test of a tool that a toolkit's policy covers too."""

    tool: Tool
    rule: Rule

    def __call__(self, arguments: Arguments, /) -> bool:
        return self.tool.needs_approval(arguments, self.rule)


class Tool:
    """A tool from a JSON Schema, or a table of parameters, and a handler that takes a dict.

    A handler with a second required parameter also gets the `RunContext`. An `external` tool has no handler:
    the run pauses with the reason "input", and the answer is the call's result.
    """

    external = False
    takes_context = False
    unprefixed_name = ""
    """Its own name, where a clash gave it a prefix. An approval policy goes by either."""

    def __init__(
        self,
        name: str,
        description: str = "",
        parameters: Mapping[str, Any] | None = None,
        handler: Callable[..., Any] | None = None,
        *,
        external: bool = False,
        **options: Unpack[ToolOptions],
    ) -> None:
        if external and handler is not None:
            raise ConfigError(
                f"Tool {name!r} is external, so its handler would never run. Drop one of the two."
            )
        if external:
            self.external, handler = True, _runs_elsewhere
            options["idempotent"] = True  # All that happens here is that its result is handed over.
        if not callable(handler):
            raise ConfigError(f"Tool {name!r} needs handler=, a function that takes a dict of arguments.")
        if not isinstance(parameters, Mapping | None):
            raise ConfigError(f"The parameters of tool {name!r} must be a dict: a JSON Schema or a table.")
        self._describe(name, description, object_schema(parameters), handler, options)
        if self.parameters["type"] != "object":
            raise ConfigError(
                f"The schema of tool {name!r} must have type 'object', with a property for each."
            )
        self._problems = compile_schema(self.parameters, f"The schema of tool {name!r}")
        self.takes_context = _takes_context(handler, name)

    def _describe(
        self,
        name: str,
        description: str,
        parameters: Schema,
        function: Callable[..., Any],
        options: ToolOptions,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ConfigError(f"{name!r} cannot name a tool. Pass name= with some printable text.")
        self.name = name
        self.description = description
        self.parameters = parameters
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.stoppable = self.is_async or _is_async_inside(function)
        refuse_unknown("A tool", options, ToolOptions.__optional_keys__)
        self.effects = _read_effects(name, options)
        self.read_only = "read" in self.effects and self.effects <= _HARMLESS
        self.idempotent = options.get("idempotent", self.read_only)
        self.approval = options.get("approval", False)
        self.caution = options.get("caution")
        self.preview = options.get("preview")
        self.timeout = options.get("timeout")
        self.max_result_chars = options.get("max_result_chars", MAX_RESULT_CHARS)
        for option, value in (("timeout", self.timeout), ("max_result_chars", self.max_result_chars)):
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ConfigError(f"{option}= of tool {name!r} must be a positive number, not {value!r}.")
        if callable(self.approval):
            check_predicate(self.approval, f"approval= of tool {name!r}", "args")

    @property
    def options(self) -> ToolOptions:
        return {
            "effects": cast("frozenset[Effect]", self.effects),
            "idempotent": self.idempotent,
            "approval": self.approval,
            "caution": self.caution,
            "preview": self.preview,
            "timeout": self.timeout,
            "max_result_chars": self.max_result_chars,
        }

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def _check(self, args: Arguments) -> tuple[Arguments, list[str]]:
        return args, self._problems(args)

    def _call(self, arguments: Arguments, context: RunContext) -> Any:
        return self.function(arguments, context) if self.takes_context else self.function(arguments)

    def validate(self, args: Arguments) -> Arguments:
        """The arguments as the function will get them. Raises a `ToolError` that a model can act on."""
        try:
            # A copy, so that a tool that changes its arguments does not change the history.
            arguments, problems = self._check(_copy(args))
            if problems and (repaired := repair(args, self.parameters, self.parameters)) != args:
                arguments, problems = self._check(_copy(repaired))
        except Exception as error:  # From a user's own validator, or from nesting too deep to follow.
            arguments, problems = args, [f"{type(error).__name__}: {error}"]
        if problems:
            expected = ", ".join(self.parameters.get("properties", ())) or "none"
            raise ToolError(
                f"Invalid arguments for {self.name}: {'; '.join(problems)}. Parameters: {expected}."
            )
        return arguments

    def needs_approval(self, arguments: Arguments, *rules: Rule) -> bool:
        """By the tool's own setting or any of `rules`. A test that fails, or that needs a run, counts as a yes."""
        try:
            return any(
                _wants_context(test, args) or inspect.iscoroutinefunction(test) or test(*args)
                for test, args in self._approval_tests(arguments, rules)
            )
        except Exception as error:
            warn(f"The approval test of {self.name} failed, so the call waits", error)
            return True

    async def must_wait(self, arguments: Arguments, context: RunContext, *rules: Rule) -> bool:
        """`needs_approval` within a run, where tests may be async and take the context."""
        try:
            for test, args in self._approval_tests(arguments, rules):
                if await call_user_function(test, *args, *([context] if _wants_context(test, args) else ())):
                    return True
            return bool(self.caution and await self.caution(arguments, context))
        except Exception as error:
            warn(f"The approval test of {self.name} failed, so the call waits", error)
            return True

    def _approval_tests(
        self, arguments: Arguments, rules: Iterable[Rule]
    ) -> Iterator[tuple[Rule, tuple[Any, ...]]]:
        if isinstance(own := self.approval, UnderRule):
            yield from own.tool._approval_tests(arguments, [own.rule])
        elif own:
            yield (own, (arguments,)) if callable(own) else (_always, ())
        yield from ((rule, (self, arguments)) for rule in rules)

    async def run(self, arguments: Arguments, context: RunContext) -> ToolResult:
        """Run with arguments from `validate`. Only cancellation raises."""
        if self.timeout is None:
            return await self._attempt(arguments, context)
        try:
            async with asyncio.timeout(self.timeout):
                return await self._attempt(arguments, context)
        except TimeoutError:
            fate = "It was stopped and may have partly run" if self.stoppable else "It may still be running"
            return TimedOut(False, error=f"{self.name} timed out after {self.timeout:g} s. {fate}.")

    async def _attempt(self, arguments: Arguments, context: RunContext) -> ToolResult:
        try:
            if self.is_async:
                outcome = self._call(arguments, context)
            else:
                place = in_thread_soon if self.read_only or self.timeout else on_callers_thread
                outcome = await place(self._call_plain, arguments, context)
                if isinstance(outcome, ToolResult):
                    return outcome
            value = [item async for item in outcome] if inspect.isasyncgen(outcome) else await outcome
            return to_result(value, self.max_result_chars)
        except RunInterrupt:
            raise
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            return to_failure(error)  # Something that the tool awaited was cancelled; the run was not.
        except (Exception, SystemExit) as error:
            if isinstance(error, RuntimeError) and _OTHER_LOOP.search(str(error)):
                warn(f"The tool {self.name} failed. {_USE_ARUN}", error)
                return to_failure(ToolError(_USE_ARUN + "."), self.max_result_chars)
            if not isinstance(error, FerruleError):
                warn(f"The tool {self.name} raised an exception, which went back to the model", error)
            return to_failure(error, self.max_result_chars)

    def _call_plain(self, arguments: Arguments, context: RunContext) -> Any:
        """Serialises on the function's own thread, because a cursor or a generator may be tied to it."""
        try:
            value = self._call(arguments, context)
        except SystemExit as error:
            return to_failure(error)
        if inspect.isawaitable(value) or inspect.isasyncgen(value):
            return value
        return to_result(value, self.max_result_chars)

    async def execute(self, /, **args: Any) -> ToolResult:
        """Validate and run, with no model. A failure is a result, not an exception."""
        try:
            arguments = self.validate(args)
        except ToolError as error:
            return to_failure(error)
        return await self.run(arguments, RunContext())

    async def ainvoke(self, call: ToolCall, *, deps: Any = None, approved: bool = False) -> ToolMessage:
        """Answer one call from a model. A call that needs approval is refused unless `approved` is set."""
        if not isinstance(call, Mapping) or not {"id", "name", "args"} <= call.keys():
            raise ConfigError(
                "invoke() takes one of a reply's tool_calls: a dict with 'id', 'name' and 'args'. "
                "To pass plain arguments, call the tool or await its execute()."
            )
        try:
            if call["name"] != self.name:
                raise ToolError(f"This call is for {call['name']!r}, but it was given to {self.name!r}.")
            if "error" in call:
                raise ToolError(call["error"])
            arguments = self.validate(call["args"])
            context = RunContext(deps=deps, call_id=call["id"], from_model=True, approved=approved)
            if not approved and await self.must_wait(arguments, context):
                raise ToolError(f"{self.name} was not run, because this call needs a person's approval.")
        except ToolError as error:
            return to_failure(error).to_message(call)
        result = await self.run(arguments, context)
        return result.to_message(call)

    def invoke(self, call: ToolCall, *, deps: Any = None, approved: bool = False) -> ToolMessage:
        return run_blocking(self.ainvoke(call, deps=deps, approved=approved))


def _always() -> bool:
    return True


def _runs_elsewhere(args: Arguments) -> None:
    raise ToolError("This tool is external: only a run can wait for its result.")


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect_signature(function).bind(*[None] * count)
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # A built-in, which cannot be checked.
    return True


def _wants_context(test: Callable[..., Any], args: tuple[Any, ...]) -> bool:
    return not _accepts(test, len(args))


def check_parameters(function: Callable[..., Any], what: str, *parameters: str) -> None:
    if not _accepts(function, len(parameters)):
        raise ConfigError(f"{what} must be a function like `lambda {', '.join(parameters)}: ...`.")


def check_predicate(predicate: Callable[..., Any], what: str, *parameters: str) -> None:
    """It may take the context after these parameters."""
    if not _accepts(predicate, len(parameters) + 1):
        check_parameters(predicate, what, *parameters)


def _is_async_inside(function: Any) -> bool:
    """An async generator, an object with an async `__call__`, or an async function under a decorator."""
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        return inspect.isasyncgenfunction(function)
    inner = inspect.unwrap(getattr(function, "func", function))
    return any(
        inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in (inner, type(inner).__call__)
    )


def _copy(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if type(value) is list else value


def _read_effects(name: str, options: ToolOptions) -> frozenset[str]:
    declared = options.get("effects", ())
    effects = frozenset([declared] if isinstance(declared, str) else declared)
    for unknown in effects - EFFECTS:
        raise ConfigError(
            f"Tool {name!r} declares the unknown effect {unknown!r}. {suggest(unknown, EFFECTS)}"
        )
    if not options.get("read_only"):
        return effects
    if effects - _HARMLESS:
        raise ConfigError(f"Tool {name!r} cannot be read_only and also {min(effects - _HARMLESS)}. Drop one.")
    return effects | {"read"}


def _takes_context(handler: Callable[..., Any], name: str) -> bool:
    try:
        signature = inspect_signature(handler)
    except ValueError:
        return False
    for count in (1, 2):
        try:
            signature.bind(*[None] * count)
        except TypeError:
            continue
        return count == 2
    raise ConfigError(
        f"The handler of tool {name!r} must take one dict of arguments, and optionally a RunContext. "
        "For a function with named parameters, use @tool."
    )
