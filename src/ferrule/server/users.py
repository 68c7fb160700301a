"""Who is calling, and what that lets them see and do."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from starlette.requests import Request

from ferrule.errors import ConfigError
from ferrule.run.runnable import check_user

USER_PREFIX = "user-"


@dataclass(frozen=True, init=False)
class User:
    """What `identify` returns. Staff see every session and decide approvals. Others see only their own."""

    id: str
    staff: bool

    def __init__(self, id: str | int, staff: bool = False) -> None:
        if id is None or not isinstance(staff, bool):
            raise ConfigError(
                "User() takes an id, and staff=True or False. For a stranger, return None instead."
            )
        object.__setattr__(self, "id", check_user(id))
        object.__setattr__(self, "staff", staff)


Identify: TypeAlias = Callable[[Request], User | Awaitable[User | None] | None]
DepsFor: TypeAlias = Callable[[Any], Any]
"""From a user's id, sync or async."""


@dataclass(frozen=True)
class Identity:
    user: str | None
    """None where the server knows no callers."""
    prefix: str
    """What the names of this caller's sessions start with in the store."""
    is_customer: bool = False
    """They see no system prompts or tool internals, and decide no approvals."""
    is_staff: bool = False

    @classmethod
    def of(cls, user: User) -> Identity:
        return cls(user.id, "" if user.staff else user_prefix(user.id), not user.staff, user.staff)


def user_prefix(id: str) -> str:
    """A digest, since an id may hold any character, and one may be the start of another."""
    return f"{USER_PREFIX}{hashlib.sha256(id.encode()).hexdigest()[:24]}:"


def is_customers(session: str) -> bool:
    return re.match(rf"{USER_PREFIX}[0-9a-f]{{24}}:", session) is not None
