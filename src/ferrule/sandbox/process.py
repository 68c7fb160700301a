"""Moved to `ferrule.runtime.process`."""

from ferrule.runtime.process import Launch, Process, under_keeper

__all__ = ["Launch", "Process", "under_keeper"]
