"""Where journals are kept."""

import os
import re
from typing import TYPE_CHECKING, TypeAlias

from ferrule.errors import ConfigError
from ferrule.journal.store import Claim, SessionInfo, Store
from ferrule.runtime.lazy import lazy_exports
from ferrule.stores.memory import MemoryStore

if TYPE_CHECKING:
    from ferrule.stores.postgres import PostgresStore
    from ferrule.stores.sqlite import SqliteStore

__all__ = [
    "Claim",
    "MemoryStore",
    "PostgresStore",
    "SessionInfo",
    "SqliteStore",
    "Store",
    "StoreLike",
    "open_store",
]

__getattr__ = lazy_exports(__name__, {"PostgresStore": ".postgres", "SqliteStore": ".sqlite"})

StoreLike: TypeAlias = Store | str | os.PathLike[str] | None


def open_store(store: StoreLike) -> Store:
    """None is memory, a path SQLite and a URL Postgres. Nothing is created until something is written."""
    if store is None or store == ":memory:":
        return MemoryStore()
    if not isinstance(store, str | os.PathLike):
        if not hasattr(store, "claim"):
            raise ConfigError(f"store= takes a path, a URL or a Store, not a {type(store).__name__}.")
        return store
    location = os.fspath(store).removeprefix("sqlite:///")
    location = re.sub(r"^(postgres(?:ql)?)\+\w+:", r"\1:", location)  # SQLAlchemy's spelling.
    # Also a mistyped URL and libpq's key=value form, which must not become a file named after a password.
    if re.match(r"\s*(postgres(ql)?:|(host|hostaddr|port|dbname|user|password|service)=)", location):
        from ferrule.stores.postgres import PostgresStore

        return PostgresStore(location.strip())
    if "://" in location or not location:
        scheme = re.split(r"[^\w+.-]", location)[0]
        raise ConfigError(
            f"There is no store for {scheme!r} URLs. Pass a file's path or a postgresql:// URL."
        )
    from ferrule.stores.sqlite import SqliteStore

    return SqliteStore(location)
