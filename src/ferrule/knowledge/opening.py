"""The database at a path or a URL."""

import os
from pathlib import Path

from ferrule.errors import ConfigError, needs_extra
from ferrule.knowledge.database import Database, Schema
from ferrule.knowledge.sqlite import SqliteFile


def open_database(location: str | os.PathLike[str], schema: Schema) -> Database:
    if not isinstance(location, str | os.PathLike) or not (text := os.fspath(location)):
        raise ConfigError(f"Give the {schema.name} the path of a SQLite file, or a postgresql:// URL.")
    if text.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres", f"Keeping the {schema.name} on Postgres"):
            from ferrule.knowledge.postgres import Postgres
        return Postgres(text, schema)
    if "://" in text.removeprefix("sqlite:///") or text == ":memory:":  # Not quoted: it may hold a password.
        raise ConfigError(f"Give the {schema.name} the path of a SQLite file, or a postgresql:// URL.")
    return SqliteFile(Path(text.removeprefix("sqlite:///")).expanduser().absolute(), schema)
