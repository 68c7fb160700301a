"""Postgres: a connection and a transaction for each statement. Only a write is ever committed."""

import math
import re
from collections.abc import Mapping
from contextlib import aclosing
from decimal import Decimal
from typing import Any

import msgspec
import psycopg
from psycopg.postgres import types

from ferrule.errors import ToolError
from ferrule.stores.postgres_pool import read_url
from ferrule.text.safe import one_line
from ferrule.toolkits.sql.rows import Parameters, Rows, Scalar

Cursor = psycopg.AsyncRawCursor[tuple[Any, ...]]

# Enough of the grammar to find placeholders and the end. No guard depends on it.
_TOKEN = re.compile(
    r"""(?P<blank> \s+ | --[^\n]* | /\*.*?(?:\*/|\Z) )
    | [eE]'(?:[^'\\]|\\.|'')*+'? | '[^']*'? | "[^"]*"? | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)
    | :: | :\w+ | \$\d+ | \w[\w$]* | .""",
    re.VERBOSE | re.DOTALL,
)
# What can set the role back: one function, those that run a text as SQL, and names written with escapes.
_REGAINS_ROLE = re.compile(
    r'set_config|query_to_xml|\bts_stat\b|\bts_rewrite|crosstab|connectby|xpath_table|\bu&"', re.IGNORECASE
)
_SMALL = {types[name].oid for name in ("bool", "int2", "int4", "int8", "float4", "float8")}
_TEXT = {types[name].oid for name in ("text", "varchar", "bpchar", "name", "numeric")}
_BYTES = types["bytea"].oid
# A number with more digits than a float holds stays text.
_JSON = msgspec.json.Decoder(float_hook=lambda n: float(n) if Decimal(repr(float(n))) == Decimal(n) else n)

_RELATION = """coalesce(
    to_regclass(quote_ident(:name)), (SELECT oid FROM pg_class WHERE oid::regclass::text = :name),
    (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
     WHERE lower(:name) IN (lower(relname), lower(nspname || '.' || relname))
     ORDER BY pg_table_is_visible(c.oid) DESC LIMIT 1))"""


class Postgres:
    dialect = "PostgreSQL"
    tables = """
        SELECT c.oid::regclass::text AS name,
            CASE WHEN relkind IN ('v', 'm') THEN 'view' ELSE 'table' END AS type
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'f', 'v', 'm') AND NOT relispartition
            AND nspname !~ '^pg_' AND nspname != 'information_schema'
            AND has_any_column_privilege(c.oid, 'SELECT')
            AND strpos(lower(c.oid::regclass::text), lower(:contains)) > 0 ORDER BY 1"""
    columns = f"""
        SELECT attname, format_type(atttypid, atttypmod), CASE WHEN attnotnull THEN 'NOT NULL' END,
            pg_get_expr(adbin, adrelid)
        FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attrelid = {_RELATION} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""
    constraints = f"""
        SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {_RELATION} AND contype != 'n'
        UNION ALL
        SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = {_RELATION}
            AND indexrelid NOT IN (SELECT conindid FROM pg_constraint WHERE conrelid = indrelid)"""

    def __init__(self, url: str, timeout: float) -> None:
        self._settings = read_url(url)
        self._milliseconds = min(math.ceil(timeout * 1000), 2**31 - 1)

    async def run(self, sql: str, parameters: Parameters, rows: Rows, *, write: bool = False) -> None:
        statement, verb, values = _prepare(sql, parameters)
        try:
            connection = await psycopg.AsyncConnection.connect(**self._settings)
        except psycopg.Error as error:
            raise ToolError(f"Could not connect to the database: {one_line(str(error), 500)}") from None
        try:
            await connection.set_read_only(not write)
            cursor: Cursor = psycopg.AsyncRawCursor(connection)
            # The server's own limit holds if this process dies. After a query, READ WRITE cannot be set.
            await cursor.execute(f"SELECT set_config('statement_timeout', '{self._milliseconds}', true)")
            if not write and connection.info.parameter_status("is_superuser") == "on":
                await _give_up_superuser(cursor, statement)
            if write or verb in ("explain", "show"):
                # The server refuses to prepare more than one statement.
                await cursor.execute(statement, values, prepare=True)
                if cursor.description:
                    rows.start(column.name for column in cursor.description)
                    all(map(rows.add, await cursor.fetchmany(rows.max_rows + 1)))
            else:
                await _select(cursor, statement, verb, values, rows)
            if write:
                rows.changed = max(cursor.rowcount, 0)
                await connection.commit()
        except psycopg.Error as error:
            if isinstance(error, psycopg.errors.QueryCanceled) and "timeout" in str(error):
                raise TimeoutError from None
            said = (error.diag.message_primary or error, error.diag.message_detail, error.diag.message_hint)
            raise ToolError("Postgres: " + " ".join(f"{str(s).rstrip('.')}." for s in said if s)) from None
        finally:
            await connection.close()


async def _give_up_superuser(cursor: Cursor, statement: str) -> None:
    """Even a read-only transaction lets a superuser read and write the server's files, and end other sessions."""
    if found := _REGAINS_ROLE.search(statement):
        raise ToolError(
            f"The statement has {found[0]}, which is refused when the URL names a superuser. "
            "Write it without, or ask for a role with fewer rights."
        )
    # This role is subject to row security. With that off, a query fails instead of leaving rows out.
    await cursor.execute("SET LOCAL ROLE pg_read_all_data; SET LOCAL row_security = off")


async def _select(cursor: Cursor, statement: str, verb: str, values: list[Scalar], rows: Rows) -> None:
    try:
        # A cursor takes only a query. That rules out COPY and DO, which a read-only transaction would run.
        await cursor.execute(f"DECLARE shape CURSOR FOR {statement}", values, prepare=True)
    except psycopg.errors.SyntaxError:
        if verb in ("select", "with", "values", "table", "("):
            raise
        raise ToolError("This tool can only read. Send one SELECT, WITH, VALUES, EXPLAIN or SHOW.") from None
    await cursor.execute("FETCH 0 FROM shape")
    columns = cursor.description or []
    if not columns:
        return
    rows.start(column.name for column in columns)
    # The server cuts each value, so that a huge one never reaches this process.
    kinds, size = [column.type_code for column in columns], rows.max_value_chars + 1
    names = [f"c{index}" for index in range(len(kinds))]
    cut = ", ".join(_cut(name, kind, size) for name, kind in zip(names, kinds, strict=True))
    query = f"SELECT {cut} FROM ({statement}\n) AS q({', '.join(names)}) LIMIT {rows.max_rows + 1}"
    stream: Any = cursor.stream(query, values)
    async with aclosing(stream):
        async for row in stream:
            if not rows.add(_load(value, kind, size) for value, kind in zip(row, kinds, strict=True)):
                break


def _cut(name: str, kind: int, size: int) -> str:
    if kind in _SMALL:
        return name
    if kind == _BYTES:
        return f"substr({name}, 1, {size})"
    # JSON gives ISO dates, real arrays, and a reading of types that the driver does not know.
    return f"left({name if kind in _TEXT else f'to_json({name})'}::text, {size})"


def _load(value: Any, kind: int, size: int) -> Any:
    whole_json = isinstance(value, str) and kind not in _TEXT and len(value) < size
    return _JSON.decode(value) if whole_json else value


def _prepare(sql: str, parameters: Parameters) -> tuple[str, str, list[Scalar]]:
    """The statement with `?` or `:name` as `$1` and no final semicolon, its first word, and its values."""
    tokens = [" " if match["blank"] and match[0][0] == "-" else match[0] for match in _TOKEN.finditer(sql)]
    while tokens and (tokens[-1] == ";" or _is_blank(tokens[-1])):
        tokens.pop()
    verb = next((token.lower() for token in tokens if not _is_blank(token)), "")
    if isinstance(parameters, Mapping):
        for token in () if "[" in tokens else tokens:  # In brackets, a colon may mark a slice.
            if token[0] == ":" and token[1:].isidentifier() and token[1:] not in parameters:
                raise ToolError(f"The statement uses {token}, and parameters has no value for it.")
        used = [name for name in parameters if f":{name}" in tokens]
        numbers = {f":{name}": f"${number}" for number, name in enumerate(used, 1)}
        return "".join(numbers.get(token, token) for token in tokens), verb, [parameters[n] for n in used]
    if parameters and "$1" not in tokens:  # Otherwise ? is an operator on JSON.
        places = [index for index, token in enumerate(tokens) if token == "?"]
        if len(places) != len(parameters):
            raise ToolError(f"The statement has {len(places)} ? placeholders for {len(parameters)} values.")
        for number, index in enumerate(places, 1):
            tokens[index] = f" ${number} "
    return "".join(tokens), verb, list(parameters)


def _is_blank(token: str) -> bool:
    return token.isspace() or token.startswith("/*")
