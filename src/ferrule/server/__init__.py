"""Agents and workflows over HTTP. See docs/server.md.

A request passes `guard`, and then a route in `routes`, `completions` or `ag_ui` acts for its `caller`. To advance a
session it hands a job to `runs`, which calls `advance` and keeps the run's `live` events. Every answer is read from
the journal, by `summary` or, while the run goes on, by `follow`.
"""

from ferrule.errors import needs_extra

with needs_extra("server", "The server"):
    from ferrule.server.app import App, create_app
    from ferrule.server.hosting import serve
    from ferrule.server.settings import Access, Limits
    from ferrule.server.users import User

__all__ = ["Access", "App", "Limits", "User", "create_app", "serve"]
