"""The built-in toolkits. Each loads when first named."""

from typing import TYPE_CHECKING

from ferrule.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from ferrule.toolkits.ask import AskTools
    from ferrule.toolkits.calculator import CalculatorTools
    from ferrule.toolkits.code import CodeMode
    from ferrule.toolkits.exposure import ask_before_sending
    from ferrule.toolkits.files import EditTool, FileTools, ReadTool, WriteTool
    from ferrule.toolkits.finance import YFinanceTools
    from ferrule.toolkits.http import HttpTools
    from ferrule.toolkits.knowledge import KnowledgeTools
    from ferrule.toolkits.notes import NoteTools
    from ferrule.toolkits.python import PythonTools
    from ferrule.toolkits.search import DuckDuckGoTools
    from ferrule.toolkits.shell import BashKillTool, BashOutputTool, BashTool, ShellTools
    from ferrule.toolkits.skills import SkillTools
    from ferrule.toolkits.sql import SqlTools
    from ferrule.toolkits.tool_search import ToolSearch

__all__ = [
    "AskTools",
    "BashKillTool",
    "BashOutputTool",
    "BashTool",
    "CalculatorTools",
    "CodeMode",
    "DuckDuckGoTools",
    "EditTool",
    "FileTools",
    "HttpTools",
    "KnowledgeTools",
    "NoteTools",
    "PythonTools",
    "ReadTool",
    "ShellTools",
    "SkillTools",
    "SqlTools",
    "ToolSearch",
    "WriteTool",
    "YFinanceTools",
    "ask_before_sending",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "AskTools": ".ask",
        "BashKillTool": ".shell",
        "BashOutputTool": ".shell",
        "BashTool": ".shell",
        "CalculatorTools": ".calculator",
        "CodeMode": ".code",
        "DuckDuckGoTools": ".search",
        "EditTool": ".files",
        "FileTools": ".files",
        "HttpTools": ".http",
        "KnowledgeTools": ".knowledge",
        "NoteTools": ".notes",
        "PythonTools": ".python",
        "ReadTool": ".files",
        "ShellTools": ".shell",
        "SkillTools": ".skills",
        "SqlTools": ".sql",
        "ToolSearch": ".tool_search",
        "WriteTool": ".files",
        "YFinanceTools": ".finance",
        "ask_before_sending": ".exposure",
    },
)
