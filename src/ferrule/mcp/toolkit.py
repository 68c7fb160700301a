"""An MCP server's tools as a toolkit."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, Unpack, get_args

import msgspec

from ferrule.errors import ConfigError
from ferrule.mcp.connection import Connection
from ferrule.mcp.endpoints import address, program
from ferrule.mcp.results import read_result
from ferrule.runtime.blocking import run_blocking
from ferrule.text.safe import clip, one_line, storable
from ferrule.toolkits.settings import require_positive
from ferrule.tools.base import EFFECTS, Effect, Tool
from ferrule.tools.result import MAX_RESULT_CHARS, ToolResult
from ferrule.tools.toolkit import Toolkit, ToolkitOptions
from ferrule.tracing import logger

MAX_DESCRIPTION_CHARS = 10_000
MAX_SCHEMA_BYTES = 200_000


class MCPTools(Toolkit):
    """The tools of the server that `command` starts, or of the one at `url`. It connects on first use.

    Args:
        env: Variables for the program, which inherits only ordinary ones such as PATH and HOME.
        headers: Sent with every request to `url`.
        name: Names the server in errors, and goes before a tool's name when that is taken.
        prefix: Goes before every tool's name.
        timeout: Seconds for one call.
        connect_timeout: Seconds to start or reach the server, and again to list its tools.
        trust_hints: Believe the server when it says that a tool is read-only or idempotent.
    """

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        name: str | None = None,
        prefix: str = "",
        instructions: str = "",
        timeout: float = 120,
        connect_timeout: float = 60,
        trust_hints: bool = False,
        max_result_chars: int = MAX_RESULT_CHARS,
        **options: Unpack[ToolkitOptions],
    ) -> None:
        self._options: dict[str, Any] = {
            k: list(v) if isinstance(v, Iterator) else v for k, v in options.items()
        }
        super().__init__(name, [], instructions=instructions, **self._options)
        if (command is None) == (url is None):
            raise ConfigError(
                "MCPTools needs either command=, a program to start, or url=, a server's address."
            )
        if (headers and url is None) or (command is None and (env or cwd)):
            raise ConfigError(
                "env= and cwd= go with command=, and headers= with url=. Leave out the other kind."
            )
        if not isinstance(trust_hints, bool):
            raise ConfigError(f"trust_hints= must be True or False, not {trust_hints!r}.")
        require_positive(float, timeout=timeout, connect_timeout=connect_timeout)
        require_positive(int, max_result_chars=max_result_chars)
        endpoint = address(url or "", headers) if command is None else program(command, env, cwd)
        self.problems: list[str] = []
        """Why tools that the server listed were left out."""
        self._named, self._label = bool(name), name or endpoint.label
        self._connection = Connection(endpoint, repr(self._label), connect_timeout)
        self._prefix = prefix if not prefix or prefix[-1] in "_-." else f"{prefix}_"
        self._timeout, self._trust_hints, self._max_result_chars = timeout, trust_hints, max_result_chars
        self._definitions: list[Any] | None = None

    @classmethod
    def from_config(
        cls, source: Mapping[str, Any] | str | os.PathLike[str], *, cwd: str | os.PathLike[str] | None = None
    ) -> list[Self]:
        """A toolkit for each server in an `mcpServers` file, in its content, or in its table of servers.

        Commands that name no `cwd` of their own start in `cwd`, by default the working directory.
        """
        from ferrule.mcp.config import read_servers

        def build(**settings: Any) -> Any:
            return cls(**({"cwd": cwd} | settings if "command" in settings else settings))

        return read_servers(source, build)

    async def load(self) -> Iterable[Tool]:
        server_name, definitions = await self._connection.list_tools()
        if definitions != self._definitions:
            if not self._named:
                self.name = re.sub(r"\W+", "_", server_name[:40]).strip("_") or "mcp"
            self._adopt(definitions)
        self._definitions = definitions
        return list(self._tools.values())

    def _adopt(self, definitions: list[Any]) -> None:
        tools: dict[str, Tool] = {}
        problems: dict[str, str] = {}
        for entry in definitions:
            name = entry.get("name") if isinstance(entry, dict) else None
            try:
                if not isinstance(name, str):
                    raise ConfigError("It has no name.")
                if name not in tools:  # A server whose cursor repeats also repeats a page.
                    tools[name] = self._tool(name, entry)
            except (ConfigError, RecursionError) as error:
                problems[str(name)] = f"Tool {one_line(repr(name))} was left out. {one_line(str(error), 400)}"
        options = dict(self._options)
        for key, value in options.items():
            if isinstance(value, Iterable):  # Names may be written with the prefix or without it.
                names = [value] if isinstance(value, str) else value
                kept = EFFECTS if key == "approval" else ()
                known = [n for n in names if n not in problems]
                options[key] = [tools[n].name if n in tools and n not in kept else n for n in known]
        try:
            self._tools = {tool.name: tool for tool in Toolkit(self.name, tools.values(), **options)}
        except ConfigError as error:
            raise ConfigError(str(error).replace("Toolkit", f"The MCP server {self._label!r}", 1)) from None
        self.problems = list(problems.values())
        for problem in self.problems:
            logger.warning("MCP server %r: %s", self._label, problem)

    def _tool(self, name: str, entry: dict[str, Any]) -> Tool:
        schema = entry.get("inputSchema") or {}
        if not isinstance(schema, dict) or len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
            raise ConfigError(f"Its inputSchema must be a JSON object of at most {MAX_SCHEMA_BYTES:,} bytes.")
        hints = entry.get("annotations")
        hints = hints if self._trust_hints and isinstance(hints, dict) else {}
        read_only = hints.get("readOnlyHint") is True
        connection = self._connection

        async def call(arguments: dict[str, Any]) -> ToolResult:
            return read_result(await connection.call(name, arguments))

        return Tool(
            self._prefix + name,
            clip(storable(str(entry.get("description") or entry.get("title") or "")), MAX_DESCRIPTION_CHARS),
            # Servers written in Go send null for what is empty.
            {"type": "object", **{key: value for key, value in schema.items() if value is not None}},
            call,
            read_only=read_only,
            # Its results are outside text, and without trusted hints it could do anything.
            effects=["network"] if read_only else get_args(Effect),
            idempotent=read_only or hints.get("idempotentHint") is True,
            timeout=self._timeout,
            max_result_chars=self._max_result_chars,
        )

    def _ensure_listed(self) -> None:
        if self._definitions is None:
            run_blocking(self.load())

    def __iter__(self) -> Iterator[Tool]:
        self._ensure_listed()
        return super().__iter__()

    def __contains__(self, name: object) -> bool:
        self._ensure_listed()
        return super().__contains__(name)

    def __getitem__(self, name: str) -> Tool:
        self._ensure_listed()
        return super().__getitem__(name)

    def __repr__(self) -> str:
        return f"<MCPTools {self._label}: {', '.join(self._tools) or 'no tools listed yet'}>"

    async def aclose(self) -> None:
        """Disconnect, and wait until the program has gone. The next use connects again."""
        await self._connection.close()

    def close(self) -> None:
        run_blocking(self.aclose())

    async def __aenter__(self) -> Self:
        try:
            await self.load()
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return run_blocking(self.__aenter__())

    def __exit__(self, *error: object) -> None:
        self.close()
