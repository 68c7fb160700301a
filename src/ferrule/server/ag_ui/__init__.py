"""AG-UI 1.0, so that chat front ends can talk to any served agent. A thread is a session."""

from ferrule.server.ag_ui.route import router

__all__ = ["router"]
