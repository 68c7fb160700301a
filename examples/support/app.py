"""A shop's FastAPI app with a support agent in it. The agent needs no routes of the app's own.

    FERRULE_MODEL=provider:id SHOP_STAFF_TOKEN=... SHOP_CUSTOMER_1_TOKEN=... SHOP_CUSTOMER_2_TOKEN=... uvicorn app:app

A chat front end talks AG-UI to /agents/v1/agents/support/ag-ui. Staff list /agents/v1/approvals, and decide with
POST /agents/v1/sessions/SESSION/resume.
"""

import hmac
import os
from pathlib import Path

from agent import agent
from fastapi import FastAPI, Request
from shop import Account

from ferrule.server import User, create_app

DATA = Path(os.environ.get("SHOP_DATA", "."))
USERS = {
    "SHOP_CUSTOMER_1_TOKEN": User("customer-1"),
    "SHOP_CUSTOMER_2_TOKEN": User("customer-2"),
    "SHOP_STAFF_TOKEN": User("staff-1", staff=True),
}


def identify(request: Request) -> User | None:
    """Stands in for the app's own login."""
    given = request.headers.get("authorization", "").removeprefix("Bearer ").encode()
    for variable, user in USERS.items():
        if given and hmac.compare_digest(given, os.environ.get(variable, "").encode()):
            return user
    return None


agents = create_app(
    agent, store=DATA / "runs.db", identify=identify, deps_for=lambda user: Account(DATA / "shop.db", user)
)
app = FastAPI(lifespan=agents.lifespan)
app.mount("/agents", agents)
