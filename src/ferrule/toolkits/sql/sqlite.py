"""SQLite: a connection for each statement, on a worker thread."""

import os
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

from ferrule.errors import ConfigError, ToolError
from ferrule.runtime.protected import is_protected_file
from ferrule.runtime.threads import in_thread
from ferrule.toolkits.sql.rows import Parameters, Rows

MAX_VALUE_BYTES = 64 * 1024 * 1024
LOCK_SECONDS = 5

# The other pragmas change settings, some of them for the whole process.
_DESCRIBING_PRAGMAS = {
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
}
_READABLE_PRAGMAS = {
    *("data_version", "schema_version", "user_version", "application_id", "encoding", "journal_mode"),
    *("page_size", "page_count", "freelist_count", "foreign_keys", "function_list", "compile_options"),
}
_HINTS = {
    "SQLITE_READONLY": "This tool can only read.",
    "SQLITE_AUTH": "ATTACH, transaction control and pragmas that change settings are not available.",
    "SQLITE_BUSY": "Another program is writing to it. Try again shortly.",
    "SQLITE_TOOBIG": f"One value or row may hold {MAX_VALUE_BYTES:,} bytes.",
}


class Sqlite:
    dialect = "SQLite"
    tables = r"""
        SELECT name, type FROM sqlite_master
        WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
            AND instr(lower(name), lower(:contains)) ORDER BY name"""
    columns = """
        SELECT name, type, CASE WHEN "notnull" THEN 'NOT NULL' END, dflt_value
        FROM pragma_table_xinfo(:name) WHERE hidden != 1 ORDER BY cid"""
    constraints = """
        SELECT 'PRIMARY KEY (' || group_concat(name, ', ') || ')'
        FROM (SELECT name FROM pragma_table_info(:name) WHERE pk ORDER BY pk) GROUP BY NULL
        UNION ALL
        SELECT 'FOREIGN KEY (' || group_concat("from", ', ') || ') REFERENCES ' || "table"
            || coalesce('(' || group_concat("to", ', ') || ')', '')
        FROM pragma_foreign_key_list(:name) GROUP BY id
        UNION ALL
        SELECT CASE WHEN list."unique" THEN 'UNIQUE' ELSE 'INDEX' END
            || ' (' || group_concat(coalesce(info.name, 'an expression'), ', ') || ')'
        FROM pragma_index_list(:name) AS list, pragma_index_info(list.name) AS info
        WHERE list.origin != 'pk' GROUP BY list.name"""

    def __init__(self, path: str, *, may_create: bool) -> None:
        if path in ("", ":memory:"):
            raise ConfigError("SqlTools connects anew for each call, so it needs a file. Pass its path.")
        self._path = Path(os.path.realpath(os.path.expanduser(path)))
        if not self._path.is_file() and not (may_create and self._path.parent.is_dir()):
            raise ConfigError(f"There is no SQLite database at {self._path}. Check the path.")
        self._may_create = may_create

    async def run(self, sql: str, parameters: Parameters, rows: Rows, *, write: bool = False) -> None:
        if write and is_protected_file(str(self._path)):
            raise ToolError("This file holds the agent's own sessions, so it cannot be changed.")
        stop = threading.Event()
        try:
            await in_thread(self._run, sql, parameters, rows, write, stop)
        except (sqlite3.Error, OverflowError) as error:
            hint = _HINTS.get(getattr(error, "sqlite_errorname", ""), "")
            raise ToolError(f"SQLite: {str(error).rstrip('.')}. {hint}".strip()) from None
        finally:
            stop.set()

    def _run(self, sql: str, parameters: Parameters, rows: Rows, write: bool, stop: threading.Event) -> None:
        uri = f"{self._path.as_uri()}?mode={'rwc' if write else 'ro'}"
        if self._may_create and not write and not self._path.exists():
            uri = ":memory:"  # It reads as empty until the first write makes it.
        with closing(
            sqlite3.connect(uri, timeout=LOCK_SECONDS, isolation_level=None, uri=True)
        ) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
            connection.execute("PRAGMA foreign_keys = ON" if write else "PRAGMA query_only = ON")
            connection.execute("BEGIN")  # Also rules out VACUUM INTO, which writes a file even in mode=ro.
            connection.set_authorizer(_authorize)
            connection.set_progress_handler(stop.is_set, 1000)
            with closing(connection.execute(sql, parameters)) as cursor:
                rows.start(column[0] for column in cursor.description or ())
                all(map(rows.add, cursor))
            # A write that waited for a lock must not land after its caller has given up.
            if write and not stop.is_set():
                connection.set_authorizer(None)
                [rows.changed] = connection.execute("SELECT changes()").fetchone()
                connection.commit()


def _authorize(action: int, name: str | None, argument: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        pragma = (name or "").lower()
        allowed = pragma in _DESCRIBING_PRAGMAS or (pragma in _READABLE_PRAGMAS and argument is None)
    else:
        allowed = action not in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
