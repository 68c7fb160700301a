"""An MCP server's tools as a toolkit."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, Unpack

from ferrule.errors import ConfigError, ToolError
from ferrule.mcp.catalog import Content, Prompt, Resource, to_content, to_message, to_prompt
from ferrule.mcp.connection import Connection
from ferrule.mcp.dialogue import Dialogue
from ferrule.mcp.endpoints import address, program
from ferrule.mcp.exchanges import Request
from ferrule.mcp.oauth import ClientCredentials, OAuth
from ferrule.mcp.tools import list_resources, resource_tools, server_tool
from ferrule.messages import AIMessage, HumanMessage
from ferrule.runtime.blocking import run_blocking
from ferrule.text.safe import one_line
from ferrule.text.values import to_text
from ferrule.toolkits.settings import require_positive, require_switch
from ferrule.tools.base import EFFECTS, Tool, ToolOptions
from ferrule.tools.result import MAX_RESULT_CHARS
from ferrule.tools.toolkit import Toolkit, ToolkitOptions
from ferrule.tracing import logger


class MCPTools(Toolkit):
    """The tools of the server that `command` starts, or of the one at `url`. It connects on first use.

    Args:
        env: Variables for the program, which inherits only ordinary ones such as PATH and HOME.
        headers: Sent with every request to `url`.
        oauth: How to sign in to `url`. By default it uses what `login` stored, and with False nothing.
        name: Names the server in errors, and goes before a tool's name when that is taken.
        prefix: Goes before every tool's name.
        timeout: Seconds for one call.
        connect_timeout: Seconds to start or reach the server, and again to list its tools.
        trust_hints: Believe the server when it says that a tool is read-only or idempotent.
        resources: Give the model tools that list and read the server's resources.
    """

    def __init__(
        self,
        command: str | Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        oauth: OAuth | ClientCredentials | bool = True,
        name: str | None = None,
        prefix: str = "",
        instructions: str = "",
        timeout: float = 120,
        connect_timeout: float = 60,
        trust_hints: bool = False,
        resources: bool = False,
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
        if ((headers or not isinstance(oauth, bool)) and url is None) or (command is None and (env or cwd)):
            raise ConfigError(
                "env= and cwd= go with command=, and headers= and oauth= with url=. Leave out the other kind."
            )
        require_switch(trust_hints=trust_hints, resources=resources)
        require_positive(float, timeout=timeout, connect_timeout=connect_timeout)
        require_positive(int, max_result_chars=max_result_chars)
        endpoint = address(url or "", headers, oauth) if command is None else program(command, env, cwd)
        self.location = endpoint.label
        """The server's host, or its program. The rest of the address and the arguments may hold keys."""
        self.problems: list[str] = []
        """Why tools that the server listed were left out."""
        self._named, self._label = bool(name), name or endpoint.label
        self._connection = Connection(endpoint, repr(self._label), connect_timeout)
        self._prefix = prefix if not prefix or prefix[-1] in "_-." else f"{prefix}_"
        self._timeout, self._trust_hints, self._max_result_chars = timeout, trust_hints, max_result_chars
        self._wants_resources = resources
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
            toolkit = cls(**({"cwd": cwd} | settings if "command" in settings else settings))
            if not isinstance(source, Mapping):
                path = os.path.abspath(os.path.expanduser(source))
                toolkit._connection.login_target = shlex.join([toolkit.name, "--config", path])
            return toolkit

        return read_servers(source, build)

    async def load(self) -> Iterable[Tool]:
        server_name, definitions, has_resources = await self._connection.list_tools()
        if definitions != self._definitions:
            if not self._named:
                self.name = re.sub(r"\W+", "_", server_name[:40]).strip("_") or "mcp"
            self._adopt(definitions, has_resources)
        self._definitions = definitions
        return list(self._tools.values())

    def _adopt(self, definitions: list[Any], has_resources: bool) -> None:
        tools: dict[str, Tool] = {}
        problems: dict[str, str] = {}
        limits: ToolOptions = {"timeout": self._timeout, "max_result_chars": self._max_result_chars}
        for entry in definitions:
            name = entry.get("name") if isinstance(entry, dict) else None
            try:
                if not isinstance(name, str):
                    raise ConfigError("It has no name.")
                if name not in tools:  # A server whose cursor repeats also repeats a page.
                    tools[name] = server_tool(
                        self._connection, entry, self._prefix, self._trust_hints, limits
                    )
            except (ConfigError, RecursionError) as error:
                problems[str(name)] = f"Tool {one_line(repr(name))} was left out. {one_line(str(error), 400)}"
        if self._wants_resources and has_resources:
            # Where the server has tools of these names, its own stand.
            tools = resource_tools(self._connection, self._prefix, limits) | tools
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

    async def alist_resources(self) -> list[Resource]:
        return await list_resources(self._connection)

    def list_resources(self) -> list[Resource]:
        """What the server offers to read, and then its templates."""
        return run_blocking(self.alist_resources())

    async def aread_resource(self, uri: str) -> list[Content]:
        result = await self._fetch(Request("read_resource", (uri,)))
        return [to_content(part) for part in result.contents]

    def read_resource(self, uri: str) -> list[Content]:
        """The parts of a resource. Most have one."""
        return run_blocking(self.aread_resource(uri))

    async def alist_prompts(self) -> list[Prompt]:
        return [to_prompt(entry) for entry in await self._connection.list_entries("prompts")]

    def list_prompts(self) -> list[Prompt]:
        """The server's prompts, and the arguments of each."""
        return run_blocking(self.alist_prompts())

    async def aget_prompt(self, name: str, /, **arguments: Any) -> list[HumanMessage | AIMessage]:
        texts = {key: to_text(value) for key, value in arguments.items() if value is not None}
        return [
            to_message(entry) for entry in (await self._fetch(Request("get_prompt", (name, texts)))).messages
        ]

    def get_prompt(self, name: str, /, **arguments: Any) -> list[HumanMessage | AIMessage]:
        """A prompt of the server's as messages, which `Agent.run` takes."""
        return run_blocking(self.aget_prompt(name, **arguments))

    async def _fetch(self, request: Request) -> Any:
        try:
            async with asyncio.timeout(self._timeout):
                finished = await Dialogue(self._connection, request).finish()
        except TimeoutError:
            message = f"The MCP server {self._label!r} did not answer in {self._timeout:g} s (timeout=)."
            raise ToolError(message) from None
        if finished.note:
            logger.warning("MCP server %r: %s", self._label, finished.note)
        return finished.result

    async def alogin(
        self, *, scopes: Sequence[str] = (), browser: Callable[[str], str | Awaitable[str]] | None = None
    ) -> None:
        await self._connection.login(OAuth(scopes=scopes).scopes or (), browser)

    def login(
        self, *, scopes: Sequence[str] = (), browser: Callable[[str], str | Awaitable[str]] | None = None
    ) -> None:
        """Sign in through this machine's browser, and store the tokens for later runs and other processes.

        `scopes` are asked for on top of the usual ones. `browser` stands in for the browser: it gets the address
        of the sign-in page, and returns the address to which that page redirected.
        """
        run_blocking(self.alogin(scopes=scopes, browser=browser))

    async def alogout(self) -> bool:
        return await self._connection.logout()

    def logout(self) -> bool:
        """Delete the stored tokens, and ask their issuer to revoke them. False if there were none."""
        return run_blocking(self.alogout())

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
