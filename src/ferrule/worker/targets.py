"""What submitters and workers must agree on about an agent, a graph or a workflow."""

from typing import Any, TypeAlias

from ferrule.errors import ConfigError
from ferrule.journal.store import Store
from ferrule.run.runnable import Runnable

Target: TypeAlias = Runnable[Any, Any]

_LEASE_SECONDS = 15
_LEAST_PATIENCE_SECONDS = 3


def route(target: Target, name: str | None = None) -> str:
    """Each has a queue of its own, so a run goes only to a worker that has its code."""
    if not isinstance(target, Runnable):
        raise ConfigError(
            f"Workers run an agent, a compiled graph or a workflow, not a {type(target).__name__}."
        )
    own = getattr(target, "id", "") or getattr(target, "name", "")
    return f"{target.kind}/{name or own or target.kind}"


def shared(store: Store) -> Store:
    if not store.durable:
        raise ConfigError(
            "Workers and submitters need a store in common. Give both store='postgresql://...', "
            "or a SQLite path if they are on one machine."
        )
    return store


def patience(store: Store) -> float:
    """How long a worker may be silent. Its runs are handed on just as their leases run out."""
    return max(getattr(store, "lease_seconds", None) or _LEASE_SECONDS, _LEAST_PATIENCE_SECONDS)
