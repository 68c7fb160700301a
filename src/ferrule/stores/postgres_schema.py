"""The tables in Postgres. A released migration never changes: add another."""

from typing import Any

from psycopg import AsyncConnection

from ferrule.errors import StoreError
from ferrule.stores.landmarks import HEAD, IS_LANDMARK

OWNER = "split_part(name, ':', 1)"
HAS_OWNER = "strpos(name, ':') > 0"

MIGRATIONS = (
    # A record is text because jsonb refuses NUL. A session's row exists from its first claim, with length 0.
    """CREATE TABLE ferrule_sessions (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text COLLATE "C" NOT NULL UNIQUE,
        title text NOT NULL DEFAULT '', status text NOT NULL DEFAULT '', length integer NOT NULL DEFAULT 0,
        created float8 NOT NULL DEFAULT 0, updated float8 NOT NULL DEFAULT 0,
        token text, lease_ends timestamptz);
    CREATE INDEX ON ferrule_sessions (updated);
    CREATE INDEX ON ferrule_sessions (status, updated);
    CREATE TABLE ferrule_records (
        session bigint NOT NULL, position integer NOT NULL, record text NOT NULL,
        PRIMARY KEY (session, position))""",
    f"""CREATE TABLE ferrule_bookmarks (session bigint PRIMARY KEY, position integer NOT NULL, bookmark text NOT NULL);
    CREATE INDEX ON ferrule_sessions ({OWNER}, updated) WHERE {HAS_OWNER};
    CREATE INDEX ON ferrule_records (session, ({HEAD}) COLLATE "C") WHERE {IS_LANDMARK}""",
)

_MIGRATION_LOCK = 0x4645524C  # "FERL"


async def prepare(connection: AsyncConnection[Any], where: str, *, create: bool) -> bool:
    """Bring the tables up to date. False if there are none and `create` is not set."""
    version = await _version(connection, where)
    if version == len(MIGRATIONS) or not (version or create):
        return bool(version)
    encoding = connection.info.parameter_status("server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"{where} has the encoding {encoding}, which cannot hold every language. "
            "Create a database with ENCODING 'UTF8'."
        )
    async with connection.transaction():
        # Whoever waited for the lock must see the winner's tables, and a frozen winner must let go.
        await connection.execute(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s'"
        )
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
        await connection.execute(
            "CREATE TABLE IF NOT EXISTS ferrule_migrations "
            "(version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())"
        )
        for done in range(await _version(connection, where), len(MIGRATIONS)):
            await connection.execute(MIGRATIONS[done])
            await connection.execute("INSERT INTO ferrule_migrations VALUES (%s)", [done + 1])
    return True


async def _version(connection: AsyncConnection[Any], where: str) -> int:
    found = await connection.execute("SELECT 1 WHERE to_regclass('ferrule_migrations') IS NOT NULL")
    if not found.rowcount:
        return 0
    applied = await connection.execute("SELECT version FROM ferrule_migrations")
    version: int = max((row[0] for row in await applied.fetchall()), default=0)
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{where} has tables of format {version}, written by a newer Ferrule; "
            f"this one reads up to format {len(MIGRATIONS)}. Upgrade Ferrule to open it."
        )
    return version
