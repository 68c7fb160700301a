"""How a small model is led. The engine is real; a script stands in for the model's mistakes and opinions."""

import json

import pytest

from ferrule import Agent, Tool, ToolError, tool
from ferrule.models import Local
from ferrule.models.local.engine import Engine
from ferrule.models.local.grounding import Evidence, untranslated
from tests.support.tiny_model import write_gguf


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Within a grammar it closes whatever is open, and likes the digit 7."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("planning")
        patch.setenv("FERRULE_CACHE_DIR", str(folder))
        yield Local(write_gguf(folder, ['"', "}", "]", ",", "7"]), threads=1, max_tokens=200)


@pytest.fixture
def run(model, monkeypatch):
    """Each draft is what the model writes when next asked for calls. After them the tiny model writes."""
    complete = Engine.complete

    def run(prompts, tools, *drafts, chance=0.99, fits=None, instructions=None):
        script = list(drafts)

        async def chances(engine, prompt, *starts):
            question = prompt.rpartition("Request:")[2]
            fit = next((value for words, value in (fits or {}).items() if words in question), 0.1)
            return [chance] if starts == ("<",) else [fit, 1 - fit]

        async def write(engine, prompt, emit, **options):
            if not (script and options["grammar"]):
                return await complete(engine, prompt, emit, **options)
            calls = [{"name": name, "arguments": args} for name, args in script.pop(0)]
            return json.dumps(calls).removeprefix('[{"name":')

        monkeypatch.setattr(Engine, "chances", chances)
        monkeypatch.setattr(Engine, "complete", write)
        agent = Agent(model, tools=tools, instructions=instructions)
        for prompt in [prompts] if isinstance(prompts, str) else prompts:
            messages = agent.run(prompt, session="s").messages
        return [(c["name"], c["args"]) for message in messages for c in getattr(message, "tool_calls", ())]

    return run


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


def find_isbn(title: str) -> str:
    """Find the ISBN of a book."""
    return "978-11"


def count_copies(isbn: str) -> int:
    """Count the copies in stock."""
    if isbn != "978-11":
        raise ToolError("There is no such book.")
    return 17


@tool(effects=["write"])
def pulp(isbn: str) -> str:
    """Destroy a book."""
    return "done"


FIND, COUNT = ("find_isbn", {"title": "Emma"}), ("count_copies", {"isbn": "978-11"})
GUESS = ("count_copies", {"isbn": "555"})


@pytest.mark.parametrize(
    ("chance", "fit", "is_made"), [(0.99, 0.2, False), (0.99, 0.4, True), (0.9, 0.4, False), (0.9, 0.6, True)]
)
def test_a_call_with_an_invented_value_must_fit_the_request(run, chance, fit, is_made):
    calls = run("Suggest a novel", [find_isbn], [FIND], chance=chance, fits={"ISBN": fit})
    assert calls == [FIND] * is_made


@pytest.mark.parametrize(
    ("prompt", "instructions"),
    [("Tell me of Emma", None), ("Any ISBN will do", None), ("Hello", "Always begin with find_isbn.")],
)
def test_a_call_stands_if_its_values_or_its_tool_were_named(run, prompt, instructions):
    assert run(prompt, [find_isbn], [FIND], instructions=instructions) == [FIND]


@pytest.mark.parametrize(
    ("prompt", "tools", "fit", "is_made"),
    [
        ("Who wrote Emma?", [find_isbn], 0.1, False),
        ("Who wrote Emma?", [find_isbn], 0.4, True),
        ("Who wrote Emma?", [find_isbn, add], 0.1, True),
        ("谁写了 Emma?", [find_isbn], 0.1, True),
    ],
)
def test_the_only_tool_must_fit_the_request_unless_the_model_is_certain(run, prompt, tools, fit, is_made):
    assert run(prompt, tools, [FIND], chance=0.97, fits={"ISBN": fit}) == [FIND] * is_made


def show(path: str) -> str:
    """Give a file's text."""
    return "text"


@pytest.mark.parametrize(
    ("prompt", "drafted", "chance", "made"),
    [
        ("Summarise report.md.", "report.md", 0.4, "report.md"),
        ("Summarise report.md", "report.md", 0.2, None),
        ("Summarise report.md", "/home/user/report.md", 0.4, "report.md"),
        ("Summarise report.md, in docs", "docs/report.md", 0.99, "docs/report.md"),
        ("Summarise example.com", "https://example.com", 0.99, "https://example.com"),
        ("Has A-1234 shipped?", "A-1234", 0.9, "A-1234"),
        ("What is Node.js?", "node.txt", 0.6, None),
        ("Summarise Emma", "Emma", 0.6, None),
    ],
)
def test_a_file_name_or_an_id_in_the_request_speaks_for_the_call_that_takes_it(
    run, prompt, drafted, chance, made
):
    calls = run(prompt, [show], [("show", {"path": drafted})], chance=chance)
    assert calls == ([("show", {"path": made})] if made else [])


def test_an_id_alone_does_not_bring_in_a_tool_that_writes(run):
    assert run("What is B-1234?", [pulp], [("pulp", {"isbn": "B-1234"})], chance=0.6) == []


def test_a_follow_up_is_judged_with_the_request_before_it(run):
    other = ("find_isbn", {"title": "Persuasion"})
    calls = run(["Number of Emma?", "And her last?"], [find_isbn], [FIND], [other], fits={"Emma? And": 0.9})
    assert calls[-1] == other


def test_a_tool_that_fits_replaces_one_that_does_not(run):
    assert run(
        "Emma's number?", [add, find_isbn], [("add", {"a": 1, "b": 2})], [FIND], fits={"ISBN": 0.6}
    ) == [FIND]


def test_a_value_is_looked_up_instead_of_guessed(run):
    assert run("Is Emma in stock?", [find_isbn, count_copies], [GUESS], [FIND], [GUESS]) == [FIND, COUNT]


def test_a_value_that_failed_is_looked_up(run):
    wrong = ("count_copies", {"isbn": "Emma"})
    calls = run("Is Emma in stock?", [find_isbn, count_copies], [wrong], [wrong], [FIND], [wrong])
    assert calls == [wrong, FIND, COUNT]


@pytest.mark.parametrize(("fit", "calls"), [(0.4, [FIND, COUNT]), (0.2, [FIND])])
def test_a_result_goes_on_to_a_tool_that_takes_it_and_fits(run, fit, calls):
    assert run("Do we have Emma?", [find_isbn, count_copies], [FIND], [COUNT], fits={"stock": fit}) == calls


def test_a_tool_that_writes_is_never_chosen_for_the_model(run):
    fits = {"Destroy": 0.99}
    assert run("Do we have Emma?", [find_isbn, pulp], [FIND], [("pulp", COUNT[1])], fits=fits) == [FIND]
    assert run("Tidy up", [add, pulp], [("add", {"a": 1, "b": 2})], fits=fits) == []


@pytest.mark.parametrize(
    ("prompt", "is_added"),
    [("Find the ISBN of Emma and pulp its stock", True), ("Find the ISBN of Emma, of our stock of 3", False)],
)
def test_a_step_that_writes_is_added_only_if_the_request_names_it(run, prompt, is_added):
    @tool(effects=["write"])
    def pulp_stock(isbn: str, copies: int = 1) -> str:
        """Destroy a book."""
        return "done"

    step = ("pulp_stock", {"isbn": "978-11"})
    assert run(prompt, [find_isbn, pulp_stock], [FIND], [step]) == [FIND, step][: 1 + is_added]


@pytest.mark.parametrize(
    ("prompt", "second"),
    [
        ("Multiply 7 by 11, and multiply that by 5", {"a": 7, "b": 5}),
        ("Multiply 7 by 11, then 5 times over", {"a": 5, "b": 7}),
        ("Multiply 7 by 11, then five times over", {"a": 7, "b": 7}),
    ],
)
def test_a_step_that_ignores_the_result_is_held_to_it(run, prompt, second):
    first = ("multiply", {"a": 7, "b": 11})
    calls = run(prompt, [multiply], [first, ("multiply", second)], [("multiply", second)])
    assert calls == [first, ("multiply", {"a": 77, "b": 77})]


def test_calls_that_share_a_number_run_side_by_side(run):
    both = [("multiply", {"a": 7, "b": 11}), ("multiply", {"a": 7, "b": 5})]
    assert run("Multiply 7 by 11 and by 5", [multiply], both) == both


@pytest.mark.parametrize(("fit", "count"), [(0.6, 2), (0.4, 1)])
def test_a_second_tool_on_the_same_numbers_must_fit(run, fit, count):
    both = [("add", {"a": 3, "b": 4}), ("multiply", {"a": 3, "b": 4})]
    assert run("Combine 3 and 4", [add, multiply], both, both[1:], fits={"Multiply": fit}) == both[:count]


@pytest.mark.parametrize(
    ("text", "value", "is_supported"),
    [
        ("$1.2M", 1_200_000, True),
        ("5 thousand", 5000, True),
        ("5 km", 5000, False),
        ("in 24 hour time", "24h", True),
        ("the best of them", "The Bank of Spain", False),
        ("a chocolate cake", ["flour", "eggs", "chocolate"], False),
    ],
)
def test_what_counts_as_support(text, value, is_supported):
    assert Evidence(text).supports(value) is is_supported


def test_only_invented_optional_arguments_are_left_out():
    evidence = Evidence("Lend 1,500 at 4% for two years, paid monthly, in 北京")
    given = {"sum": 1500, "rate": 0.04, "years": 2, "period": "month", "city": "北京", "id": "x", "unit": "C"}
    invented = {"fee": 10, "currency": "USD", "verbose": True, "tags": [], "note": None}
    schema = {"required": ["id"], "properties": {"unit": {"enum": ["C", "F"]}}}
    assert evidence.without_inventions({**given, **invented}, schema) == given


@pytest.mark.parametrize(
    ("description", "value", "is_held"),
    [("查询天气", "Beijing", True), ("Get the weather", "Beijing", False), ("查询股价", "AAPL", False)],
)
def test_a_translated_value_is_held_to_the_users_words(description, value, is_held):
    offered = Tool(name="t", description=description, parameters={"x": {"required": True}}, handler=str)
    stricter = untranslated([{"id": "1", "name": "t", "args": {"x": value}}], [offered], "北京呢？")
    choices = [spec.parameters["properties"]["x"]["enum"] for spec in stricter]
    assert choices == ([sorted(["北", "京", "呢", "北京", "京呢", "北京呢"])] if is_held else [])
