"""Agno's nearest setting to the others: a run is also stored after each batch of tool calls."""

from subjects import durable_agno
from subjects.durable_agno import run

__all__ = ["build", "run"]


def build(url):
    return durable_agno.build(url, checkpoint="tool-batch")
