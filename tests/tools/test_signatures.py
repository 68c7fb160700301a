from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import inspect
import json
import socket
import subprocess
import sys
import typing
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from ferrule import Agent, ConfigError, RunContext, Tool, Toolkit, tool
from ferrule.testing import ScriptedModel
from ferrule.tools.plain import PlainValidator, is_plain
from ferrule.tools.validator import Validator


class Box(BaseModel):
    kg: float


class Tier(enum.Enum):
    LOW = 1
    HIGH = 2


class Part(BaseModel):
    code: str
    parts: list[Part] = []


class Address(typing.TypedDict, total=False):
    city: typing.Required[str]
    floor: int


async def test_a_tool_is_still_a_function_and_describes_itself():
    @tool
    def add(a: int, b: int = 2) -> int:
        """숫자 a와 b를 더합니다."""
        return a + b

    assert (add(1, 2), add.name, add.description) == (3, "add", "숫자 a와 b를 더합니다.")
    assert add.parameters == {
        "type": "object",
        "properties": {"a": {"type": "integer"}, "b": {"type": "integer", "default": 2}},
        "required": ["a"],
        "additionalProperties": False,
    }
    result = await add.execute(a=1)
    assert (result.success, result.content, result.error, result.value) == (True, "3", None, 3)


async def test_postponed_annotations_resolve():
    @tool
    def ship(box: Box, memo: str | None = None) -> float:
        return box.kg

    box = ship.parameters["properties"]["box"]
    assert (box["type"], box["required"], box["properties"]) == ("object", ["kg"], {"kg": {"type": "number"}})
    assert (await ship.execute(box={"kg": 2})).content == "2.0"


def test_an_unresolvable_name_fails_at_registration():
    def ship(crate: Crate) -> Unknown: ...  # noqa: F821

    with pytest.raises(ConfigError, match=r"'crate'.*Crate"):
        Agent(ScriptedModel([]), tools=[ship])


async def test_local_classes_resolve_and_the_return_type_need_not():
    @dataclasses.dataclass
    class Point:
        x: int

    @tool
    def first(points: list[Point]) -> OnlyForTypeCheckers:  # noqa: F821
        return points[0].x

    assert (await first.execute(points=[{"x": 4}])).content == "4"


async def test_unions_literals_and_enums():
    @tool
    def route(ref: int | str, tier: Tier, via: Literal["air", "sea"]):
        return [ref, tier is Tier.HIGH]

    fields = route.parameters["properties"]
    assert fields["ref"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert (fields["tier"]["enum"], fields["via"]["enum"]) == ([1, 2], ["air", "sea"])
    assert (await route.execute(ref="7", tier=2, via="air")).value == ["7", True]
    refused = await route.execute(ref=1, tier=2, via="rail")
    assert not refused.success and "via" in refused.error


async def test_recursive_models_keep_their_references():
    def count(root: Part) -> int:
        return 1 + sum(map(count, root.parts))

    counted = tool(count)
    assert counted.parameters["properties"]["root"] == {"$ref": "#/$defs/Part"}
    tree = {"code": "a", "parts": [{"code": "b", "parts": [{"code": "c"}]}]}
    assert (await counted.execute(root=tree)).content == "3"


async def test_star_parameters_are_hidden():
    @tool
    def label(sku: str, *rest: str, **extra: int) -> str:
        return sku

    assert label.parameters["required"] == list(label.parameters["properties"]) == ["sku"]
    assert (await label.execute(sku="K7")).content == "K7"


async def test_methods_bind_to_their_instance():
    class Depot:
        def __init__(self, n):
            self.n = n

        @tool
        def stock(self, sku: str) -> int:
            return self.n

    a, b = Depot(3), Depot(8)
    assert list(a.stock.parameters["properties"]) == ["sku"]
    assert [(await depot.stock.execute(sku="K7")).content for depot in (a, b)] == ["3", "8"]
    assert a.stock("K7") == 3
    with pytest.raises(ConfigError, match="without an instance"):
        Agent(ScriptedModel([]), tools=Depot.stock)


async def test_containers_sent_as_strings_are_decoded_and_text_is_not():
    @tool
    def reserve(skus: list[str], note: str, box: Box | None = None):
        return skus, note, box

    result = await reserve.execute(skus='["K7","M2"]', note='{"a":1}', box='{"kg": 1}')
    assert result.value == (["K7", "M2"], '{"a":1}', Box(kg=1))


async def test_null_for_an_optional_parameter_means_its_default():
    @tool
    def page(size: int = 10, after: int | None = 5):
        return [size, after]

    assert (await page.execute(size=None, after=None)).value == [10, None]


async def test_any_legal_parameter_name():
    @tool
    def odd(first: int, /, self: int, _private: int, model_config: int, schema: int, title: int, 城市: str):
        return [first, self, _private, model_config, schema, title, 城市]

    args = {"first": 1, "self": 2, "_private": 3, "model_config": 4, "schema": 5, "title": 6, "城市": "北京"}
    assert list(odd.parameters["properties"]) == list(args)
    assert (await odd.execute(**args)).value == list(args.values())


async def test_fields_typed_dicts_and_strict_models():
    class Booking(BaseModel):
        model_config = ConfigDict(strict=True)
        day: datetime.date

    @tool
    def book(to: Address, booking: Booking, n: Annotated[int, Field(gt=0)] = 1, m: int = Field(3, le=5)):
        return [to, booking.day.year, n, m]

    args = {"to": {"city": "Oslo"}, "booking": {"day": "2030-01-02"}}
    assert (await book.execute(**args)).value == [{"city": "Oslo"}, 2030, 1, 3]
    assert not (await book.execute(**args, n=0)).success
    assert not (await book.execute(**args, m=6)).success


async def test_a_partials_bound_arguments_are_hidden_and_cannot_be_overridden():
    async def query(connection: socket.socket, sql: str, token: str):
        """Run a query."""
        return [connection, sql, token]

    bound = tool(functools.partial(query, "db", token="secret"))
    assert (bound.name, bound.description, list(bound.parameters["properties"])) == (
        "query",
        "Run a query.",
        ["sql"],
    )
    assert (await bound.execute(sql="x")).value == ["db", "x", "secret"]
    assert not (await bound.execute(sql="x", token="other")).success


async def test_callable_objects_and_decorated_functions():
    class Doubler:
        async def __call__(self, n: int) -> int:
            return n * 2

    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @tool
    @logged
    async def weigh(box: Box):
        return box.kg

    assert (await tool(Doubler()).execute(n=2)).value == 4
    assert (await weigh.execute(box={"kg": 1})).value == 1


@pytest.mark.parametrize(
    "doc",
    [
        "计算两个数的和\n\nArgs:\n    a: 第一个数\n\nReturns:\n    和",
        "计算两个数的和\n\n参数：\n    a：第一个数\n\n返回：\n    和",
        "计算两个数的和\n\nParameters\n----------\na : float\n    第一个数",
        "计算两个数的和\n\n:param a: 第一个数\n:returns: 和",
    ],
)
def test_docstring_styles(doc):
    def add(a: float): ...

    add.__doc__ = doc
    made = tool(add)
    assert (made.description, made.parameters["properties"]["a"]["description"]) == (
        "计算两个数的和",
        "第一个数",
    )


def test_the_context_is_injected_by_type_and_hidden():
    @tool
    def whoami(run: RunContext[dict], loud: bool = False):
        return run.deps["user"]

    assert list(whoami.parameters["properties"]) == ["loud"]
    assert whoami.invoke({"id": "1", "name": "whoami", "args": {}}, deps={"user": "root"}).content == "root"
    assert whoami.invoke({"id": "1", "name": "whoami", "args": {"run": 1}}).is_error


def takes_socket(connection: socket.socket): ...
def plain(a: int): ...


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tool(takes_socket), "'connection' of takes_socket"),
        (lambda: tool(lambda a: a), "lambda has no name"),
        (lambda: tool("name"), r"@tool\(name="),
        (lambda: tool(plain, readonly=True), "Did you mean 'read_only'"),
        (lambda: tool(plain, effects=["writes"]), "Did you mean 'write'"),
        (lambda: tool(plain, read_only=True, effects=["write"]), "cannot be read_only"),
        (
            lambda: Agent(ScriptedModel([]), tools=[plain, Toolkit("kit", [plain])]),
            "Two tools are named 'plain'",
        ),
        (lambda: Agent(ScriptedModel([]), tools=[Toolkit]), "Pass an instance"),
        (lambda: Agent(ScriptedModel([]), tools="calculator"), "is not a tool"),
        (lambda: Toolkit("kit", [plain], include=["plan"]), "Did you mean 'plain'"),
        (
            lambda: Tool("t", "", {"type": "object", "properties": {"a": {"type": "word"}}}, print),
            "not a valid",
        ),
        (lambda: Tool("t", "", {"$ref": "https://schemas.invalid/a.json"}, print), "not a valid"),
        (lambda: Tool("t", "", {}, lambda: 1), "must take one dict"),
    ],
)
def test_what_cannot_work_fails_at_registration(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


@tool(approval=True, effects=["delete"])
def drop(table: str, database: str) -> str:
    """Drop a table."""
    return f"{database}.{table}"


@pytest.mark.parametrize(
    "wrapped",
    [functools.partial(drop, database="prod"), drop, functools.wraps(drop)(lambda **args: drop(**args))],
)
def test_wrapping_a_tool_keeps_its_approval_and_effects(wrapped):
    again = tool(wrapped, name="again")
    assert (again.approval, again.effects, again.description) == (True, {"delete"}, "Drop a table.")


def test_a_tool_pickles_and_introspects_like_its_function():
    assert drop.__reduce__() == drop.__qualname__ == "drop"
    assert typing.get_type_hints(drop) == {"table": str, "database": str, "return": str}


SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text(st.characters(), max_size=3)
)
KINDS = st.sampled_from([str, int, float, bool, str | None, float | None, typing.Optional[int]])  # noqa: UP045
NAMES = st.sampled_from(["b", "a", "title", "_c"])


@given(
    st.dictionaries(NAMES, st.tuples(KINDS, st.just(inspect.Parameter.empty) | SCALARS)),
    st.lists(st.dictionaries(NAMES, SCALARS), max_size=8),
)
def test_the_short_cut_for_plain_signatures_agrees_with_pydantic(fields, calls):
    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in fields.items()
    ]
    parameters = list(filter(is_plain, parameters))
    plain, general = PlainValidator(parameters, "f"), Validator(parameters, "f")
    assert json.dumps(plain.schema) == json.dumps(general.schema)
    assert [plain.shown_default(name) for name in fields] == [general.shown_default(name) for name in fields]
    for args in calls:
        ours, theirs = (
            (problems, {name: repr(value) for name, value in values.items()})
            for values, problems in (plain.check(args), general.check(args))
        )
        assert ours == theirs


def test_pydantic_loads_only_when_a_plain_signature_gets_other_arguments():
    source = """if True:
        import sys, ferrule
        @ferrule.tool
        def add(a: int, b: float = 2.0, note: str | None = None): ...
        assert add.validate({"a": 1}) == {"a": 1, "b": 2.0, "note": None} and "pydantic" not in sys.modules
        assert repr(add.validate({"a": "1", "b": 3})["b"]) == "3.0"
    """
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0


def test_tools_can_be_the_values_of_a_dict():
    by_name = {"one": tool(lambda: 1, name="one"), "two": tool(lambda: 2, name="two")}
    assert Agent(ScriptedModel([]), tools=by_name.values()).tools == list(by_name.values())


@pytest.mark.parametrize("amount", ["NaN", "inf", "-Infinity", "1e999"])
async def test_text_that_is_no_finite_number_is_refused(amount):
    """NaN is neither above nor below a limit, so it would slip past an approval test."""

    @tool
    def refund(amount: float, parts: tuple[float, ...] = ()) -> str:
        return "Refunded."

    assert "finite" in (await refund.execute(amount=amount)).error
    assert "finite" in (await refund.execute(amount=1, parts=[amount])).error
