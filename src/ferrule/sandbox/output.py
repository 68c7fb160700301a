"""Moved to `ferrule.runtime.output`."""

from ferrule.runtime.output import Captured

__all__ = ["Captured"]
