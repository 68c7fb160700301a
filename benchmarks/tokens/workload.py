"""The conversation that every subject has: 50 turns of a question, a tool call and an answer, so 100 steps."""

TURNS = 50
SEARCH_EVERY = 5
"""In the workload of many tools, every fifth turn needs a tool that has not been used yet."""
WINDOW = 60
MODELS = {"claude": "claude-sonnet-5-5", "gpt": "gpt-6-luna", "automatic": "any-other-model"}


def filler(subject: str, tokens: int) -> str:
    return " ".join(f"{subject} {number}." for number in range(tokens))[: tokens * 4]


SYSTEM = filler("Rule", 1000)
ANSWER = filler("Finding", 60)
CATALOGUE = {f"report_{number}": filler(f"Builds report topic{number}", 60) for number in range(200)}
"""Each tool's name and description."""


def question(turn: int) -> str:
    return f"Question {turn}. {filler('Detail', 30)}"


def changing_instruction(turn: int) -> str:
    return f"The customer has asked {turn} questions so far."


def look_up(key: str) -> str:
    """Look up a record."""
    return filler(f"Row of {key}", 200)


def script(feature: str) -> list[list[tuple[str, dict]]]:
    """The calls of each reply. A reply with none is an answer."""
    names = [
        f"report_{turn // SEARCH_EVERY * 20}" if feature == "search" else "look_up" for turn in range(TURNS)
    ]
    return [calls for turn, name in enumerate(names) for calls in ([(name, {"key": f"k{turn}"})], [])]
