"""What a person at a terminal is asked about."""

from ferrule.tools.approval import NamedRule
from ferrule.tools.base import Arguments, Tool


class AskFirst(NamedRule):
    """Besides what --ask names: deleting, and writing to another system, such as by SQL, MCP or a POST."""

    def __call__(self, tool: Tool, arguments: Arguments) -> bool:
        return (
            "delete" in tool.effects
            or {"network", "write"} <= tool.effects
            or super().__call__(tool, arguments)
        )
