"""A second opinion from the same model: is this tool the right one for that request?

Asked to use tools, a small model uses whatever it is given. Asked this one question after worked examples,
it tells a near miss from a match far better.
"""

from ferrule.models.local.engine import Engine
from ferrule.protocols import ToolSpec
from ferrule.text.safe import one_line

_EXAMPLES = [
    ("When does the bakery on Mill Lane close?", "Get the opening hours of a shop.", " yes"),
    ("Who owns the bakery on Mill Lane?", "Get the opening hours of a shop.", " no"),
    ("What is the surface area of a sphere of radius 4?", "Calculate the volume of a cylinder.", " no"),
    ("Why is the sea salty?", "Search the web.", " yes"),
    ("Book me a taxi for 8 pm.", "Book a table in a restaurant.", " no"),
    ("Which programs are open?", "Run a command or a query.", " yes"),
    (
        "A train covers 90 km in 2 hours. How fast is it?",
        "Calculate the speed from distance and time.",
        " yes",
    ),
]
_QUESTION = "Request: {}\nTool: {}\nRight tool:"
_OPENING = "Is the tool the right one for the request?\n\n" + "".join(
    f"{_QUESTION.format(request, tool)}{verdict}\n\n" for request, tool, verdict in _EXAMPLES
)
MAX_REQUEST_CHARS = 400
MAX_DESCRIPTION_CHARS = 200


async def fit(engine: Engine, request: str, tool: ToolSpec) -> float:
    """The probability of a yes."""
    question = _QUESTION.format(
        one_line(request, MAX_REQUEST_CHARS), one_line(tool.description or tool.name, MAX_DESCRIPTION_CHARS)
    )
    await engine.recall(_OPENING)
    yes, no = await engine.chances(_OPENING + engine.process.metadata.defuse(question), " yes", " no")
    # A model that says neither has no objection.
    return yes / (yes + no) if yes + no else 1.0
