"""Tools that read, search and change files. Loaded lazily, so that the search process starts quickly."""

from typing import TYPE_CHECKING

from ferrule.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from ferrule.toolkits.files.tools import EditTool, FileTools, ReadTool, WriteTool

__all__ = ["EditTool", "FileTools", "ReadTool", "WriteTool"]

__getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, ".tools"))
