"""The built-in nodes. Importing this registers them."""

from ferrule.workflow.nodes import agent, data, knowledge, logic, schemas, toolkits

__all__ = ["agent", "data", "knowledge", "logic", "schemas", "toolkits"]
