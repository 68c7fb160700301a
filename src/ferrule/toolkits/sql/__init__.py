"""Questions to a SQLite or Postgres database, which the database itself keeps read-only."""

from __future__ import annotations

import asyncio
import os
import re
from typing import TYPE_CHECKING, Any, Unpack

from ferrule.errors import ConfigError, ToolError, needs_extra, suggest
from ferrule.toolkits.settings import require_positive, require_switch
from ferrule.toolkits.sql.data_files import DataFiles, is_data
from ferrule.toolkits.sql.rows import Parameters, Rows, Scalar
from ferrule.toolkits.sql.sqlite import Sqlite
from ferrule.tools import Tool, Toolkit, tool
from ferrule.tools.toolkit import ToolkitOptions

if TYPE_CHECKING:
    from ferrule.toolkits.sql.postgres import Postgres

MAX_STATEMENT_CHARS = 1_000_000
_MAX_CATALOG_ROWS = 2_000


def _preview(arguments: dict[str, Any]) -> str:
    values = arguments.get("parameters")
    return f"{arguments['sql']}\nParameters: {values}" if values else str(arguments["sql"])


class SqlTools(Toolkit):
    """`url` is a SQLite, CSV, xlsx or Parquet file, a folder of the last three, or a database's URL."""

    def __init__(
        self,
        url: str | os.PathLike[str],
        *,
        read_only: bool = True,
        max_rows: int = 200,
        max_value_chars: int = 2_000,
        timeout: float = 30,
        **options: Unpack[ToolkitOptions],
    ) -> None:
        require_positive(int, max_rows=max_rows, max_value_chars=max_value_chars)
        require_positive(float, timeout=timeout)
        require_switch(read_only=read_only)
        self._database = _open(url, read_only, timeout)
        self._limits = (max_rows, max_value_chars)
        self._timeout = timeout
        runners: list[Tool] = [self.query] if read_only else [self.query, self.execute_statement]
        for item in runners:
            item.description += f" The dialect is {self._database.dialect}."
        super().__init__("sql", [self.list_tables, self.describe_table, *runners], **options)

    @tool(read_only=True)
    async def list_tables(self, contains: str = "") -> str:
        """List the tables and views of the database.

        Args:
            contains: List only names that contain this text.
        """
        found = await self._catalog(self._database.tables, contains=contains)
        lines = [name if kind == "table" else f"{name} (view)" for name, kind in found.rows]
        if found.left_out:
            lines.append("(There are more. Narrow the list with contains.)")
        lines += [f"({remark})" for remark in self._remarks]
        return "\n".join(lines) or f"There are no tables{f' with {contains!r} in the name' * bool(contains)}."

    @tool(read_only=True)
    async def describe_table(self, table: str) -> str:
        """Show the columns, types, keys and indexes of a table or view. Do this before querying it.

        Args:
            table: A name from list_tables.
        """
        columns = await self._catalog(self._database.columns, name=table)
        if not columns.rows:
            names = [name for name, _ in (await self._catalog(self._database.tables, contains="")).rows]
            raise ToolError(f"There is no table {table!r}. {suggest(table, names)}")
        lines = [
            " ".join(filter(None, [_quoted(name), kind, required, default and f"DEFAULT {default}"]))
            for name, kind, required, default in columns.rows
        ]
        if columns.left_out:
            lines.append("(There are more columns than fit here.)")
        constraints = await self._catalog(self._database.constraints, name=table)
        return "\n".join([*lines, *(line for [line] in constraints.rows)])

    @tool(read_only=True)
    async def query(
        self, sql: str, parameters: list[Scalar] | dict[str, Scalar] | None = None
    ) -> dict[str, Any]:
        """Run one SQL statement that only reads, and get its columns and rows.

        Args:
            sql: The statement. Write ? or :name in place of each value.
            parameters: The values: a list for ?, or an object for :name.
        """
        rows = await self._run(sql, parameters or (), Rows(*self._limits))
        remarks = self._remarks
        return {"columns": [], "rows": [], **rows.report(), **({"remarks": remarks} if remarks else {})}

    @tool(effects=["write", "delete"], preview=_preview)
    async def execute_statement(
        self, sql: str, parameters: list[Scalar] | dict[str, Scalar] | None = None
    ) -> dict[str, Any]:
        """Run one SQL statement that changes data or tables. It is committed at once, or not at all.

        Args:
            sql: The statement. Write ? or :name in place of each value.
            parameters: The values: a list for ?, or an object for :name.
        """
        rows = await self._run(sql, parameters or (), Rows(*self._limits), write=True)
        return {"committed": True, "rows_changed": rows.changed, **rows.report()}

    @property
    def _remarks(self) -> list[str]:
        return self._database.remarks if isinstance(self._database, DataFiles) else []

    async def _catalog(self, sql: str, **parameters: str) -> Rows:
        return await self._run(sql, parameters, Rows(_MAX_CATALOG_ROWS, 1_000))

    async def _run(self, sql: str, parameters: Parameters, rows: Rows, *, write: bool = False) -> Rows:
        if not sql.strip() or "\0" in sql or len(sql) > MAX_STATEMENT_CHARS:
            raise ToolError(f"Send one statement of 1 to {MAX_STATEMENT_CHARS:,} characters, without NUL.")
        if isinstance(self._database, DataFiles):
            await self._database.load()
        try:
            async with asyncio.timeout(self._timeout):
                await self._database.run(sql, parameters, rows, write=write)
        except TimeoutError:
            advice = "Check whether it took effect before you repeat it" if write else "Ask for less"
            raise ToolError(f"The statement timed out after {self._timeout:g} s. {advice}.") from None
        return rows


def _open(url: str | os.PathLike[str], read_only: bool, timeout: float) -> Sqlite | Postgres:
    if not isinstance(url, str | os.PathLike):
        raise ConfigError(f"SqlTools takes a path or a URL, not a {type(url).__name__}.")
    location = os.fspath(url).strip()
    scheme, is_url, rest = location.partition("://")
    kind = scheme.lower().partition("+")[0]  # SQLAlchemy's URLs name a driver after the plus.
    if is_url and kind in ("postgres", "postgresql"):
        with needs_extra("postgres", "SqlTools on Postgres"):
            from ferrule.toolkits.sql.postgres import Postgres
        return Postgres(f"postgresql://{rest}", timeout)
    if is_url and kind == "sqlite" and rest[:1] in ("", "/"):
        return Sqlite(rest[1:].partition("?")[0], may_create=not read_only)
    if is_url or re.search(r"password\s*=|:.*@[^/]+/", location):  # Not quoted back: it may hold a password.
        raise ConfigError(
            "SqlTools works with SQLite and Postgres. Pass a file's path, sqlite:///relative.db, "
            "sqlite:////absolute.db or postgresql://user:password@host/database."
        )
    if is_data(location):
        return DataFiles(location, read_only=read_only)
    return Sqlite(location, may_create=not read_only)


def _quoted(name: str) -> str:
    return name if name.isidentifier() and name == name.lower() else '"' + name.replace('"', '""') + '"'
