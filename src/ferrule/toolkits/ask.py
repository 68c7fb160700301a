"""A tool with which the model asks the user something, and waits for the answer."""

from typing import Unpack

from ferrule.tools.base import Tool
from ferrule.tools.toolkit import Toolkit, ToolkitOptions

_PARAMETERS = {
    "type": "object",
    "properties": {
        "question": {"type": "string", "minLength": 1},
        "choices": {
            "type": "array",
            "items": {"type": "string"},
            "description": "Answers to offer, if few fit.",
        },
    },
    "required": ["question"],
}


class AskTools(Toolkit):
    """`ask_user` pauses the run with the reason "input". The question is its `preview`."""

    def __init__(self, **options: Unpack[ToolkitOptions]) -> None:
        ask = Tool(
            "ask_user",
            "Ask the user for something that you need and cannot find out yourself.",
            _PARAMETERS,
            external=True,
            read_only=True,
            preview=lambda args: str(args["question"]),
        )
        super().__init__("ask", [ask], **options)
