"""What every request passes before it reaches a route: Host, Origin, key or user, rate, concurrency and size."""

import asyncio
import hashlib
import hmac
import ipaddress
import math
import re
import time
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ferrule.runtime.blocking import call_user_function
from ferrule.runtime.net import is_loopback
from ferrule.server.problems import Problem
from ferrule.server.recent import Recent
from ferrule.server.settings import Access, Limits
from ferrule.server.users import Identify, Identity, User
from ferrule.text.safe import one_line

COUNTED_CALLERS = 100_000
MAX_JSON_DEPTH = 64
MAX_UPLOAD_SECONDS = 300
_PUBLIC_BODY_BYTES = 16 * 1024
_PUBLIC = ("/health", "/openapi.json")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


def key_prefix(key: str) -> str:
    """What the names of a key's sessions start with in the store. The hash is slow, to hinder guessing."""
    return f"key-{hashlib.pbkdf2_hmac('sha256', key.encode(), b'ferrule sessions 1', 50_000, 8).hex()}:"


class _Allowance:
    """What is left of one caller's rate, and how many requests they have open."""

    def __init__(self, per_minute: int) -> None:
        self.open = 0
        self._per_minute = per_minute
        self._allowance, self._counted_at = float(per_minute), time.monotonic()

    def count_request(self) -> None:
        now, rate = time.monotonic(), self._per_minute / 60
        self._allowance = min(self._per_minute, self._allowance + (now - self._counted_at) * rate)
        self._counted_at = now
        if self._allowance < 1:
            wait = math.ceil((1 - self._allowance) / rate)
            message = (
                f"This is over the limit of {self._per_minute} requests a minute. Try again in {wait} s."
            )
            raise Problem(429, "rate_limit_exceeded", message, {"Retry-After": str(wait)})
        self._allowance -= 1


class Guard:
    """ASGI middleware. It leaves the caller's `Identity` in `request.state.ferrule_caller`."""

    def __init__(self, app: ASGIApp, access: Access, limits: Limits, identify: Identify | None) -> None:
        self._app, self._access, self._limits, self._identify = app, access, limits, identify
        self._hosts = {_host_name(host) or host.lower() for host in access.hosts}
        self._keys: dict[bytes, Identity] = {}
        for key in access.keys:
            prefix = key_prefix(key)
            identity = Identity(
                prefix.removesuffix(":"), "" if access.shared else prefix, is_staff=access.shared
            )
            self._keys[hashlib.sha256(key.encode()).digest()] = identity
        self._allowances: Recent[_Allowance] = Recent(COUNTED_CALLERS)
        self._open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close", "code": 1008})
        counted = None
        try:
            try:
                counted = await self._admit(scope, Headers(scope=scope))
                most = self._limits.body_bytes if counted else _PUBLIC_BODY_BYTES
                body = await _read_body(Request(scope, receive), most)
            except Problem as problem:
                return await problem.response()(scope, receive, send)
            except ClientDisconnect:
                return None
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._app(scope, replay, send)
        finally:
            if counted:
                self._open, counted.open = self._open - 1, counted.open - 1

    async def _admit(self, scope: Scope, headers: Headers) -> _Allowance | None:
        """None for a public path, which counts against no limit, so that strangers cannot use one up."""
        path, limits = scope["path"].removeprefix(scope.get("root_path", "")), self._limits
        if not self._access.is_authenticated and _arrived_by_network(scope):
            raise Problem(403, "key_required", "A server on a network address needs FERRULE_API_KEY set.")
        if path != "/health":  # A load balancer asks by address, and learns nothing.
            self._check_site(headers)
        if any(fnmatchcase(path, pattern) for pattern in (*_PUBLIC, *self._access.public)):
            return None
        caller = await self._find_caller(scope, headers)
        allowance = self._allowances.get(caller.user or "") or _Allowance(limits.requests_per_minute)
        self._allowances.keep(caller.user or "", allowance)
        allowance.count_request()
        if self._open >= limits.open_requests:
            message = f"The server has {limits.open_requests} requests open, its limit. Try again soon."
            raise Problem(429, "too_many_requests", message, {"Retry-After": "1"})
        if caller.is_customer and allowance.open >= limits.open_requests_per_user:
            message = (
                f"This user has {limits.open_requests_per_user} requests open, the limit. Try again soon."
            )
            raise Problem(429, "too_many_requests", message, {"Retry-After": "1"})
        scope.setdefault("state", {})["ferrule_caller"] = caller
        self._open, allowance.open = self._open + 1, allowance.open + 1
        return allowance

    def _check_site(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        name = _host_name(host)
        if not (is_loopback(name) or name in self._hosts or "*" in self._hosts):
            message = f"This server does not answer to {one_line(host)!r}. Name it with --allow-host."
            raise Problem(403, "host_not_allowed", message)
        origin = headers.get("origin")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self._access.origins):
            message = f"Pages of {one_line(origin)!r} may not call this server. Name it with --allow-origin."
            raise Problem(403, "origin_not_allowed", message)

    async def _find_caller(self, scope: Scope, headers: Headers) -> Identity:
        """One of the server's keys, or else whom `identify` names."""
        scheme, _, given = headers.get("authorization", "").partition(" ")
        # Digests have one length, and every key is compared, so the time tells nothing.
        digest = hashlib.sha256(given.strip().encode()).digest()
        matches = [caller for known, caller in self._keys.items() if hmac.compare_digest(known, digest)]
        if matches and scheme.lower() == "bearer":
            return matches[0]
        if self._identify is not None:
            return Identity.of(await _identified(self._identify, scope))
        if self._keys:
            message = "The key is missing or wrong. Send the header Authorization: Bearer KEY."
            raise Problem(401, "invalid_api_key", message, {"WWW-Authenticate": "Bearer"})
        return Identity(None, "", is_staff=True)


async def _identified(identify: Identify, scope: Scope) -> User:
    try:
        user = await call_user_function(identify, Request(scope))
    except HTTPException as refusal:
        raise Problem(refusal.status_code, "not_signed_in", str(refusal.detail), refusal.headers) from None
    if user is None:
        raise Problem(401, "not_signed_in", "The server does not know who is calling. Sign in first.")
    if not isinstance(user, User):
        raise TypeError(
            f"identify= returned a {type(user).__name__}. It must return a ferrule.server.User, or None."
        )
    return user


async def _read_body(request: Request, most: int) -> bytes:
    too_large = Problem(413, "body_too_large", f"The body is over the limit of {most:,} bytes. Send less.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared[:30]) > most:
        raise too_large
    received = bytearray()
    try:
        async with asyncio.timeout(MAX_UPLOAD_SECONDS):
            async for piece in request.stream():
                received += piece
                if len(received) > most:
                    raise too_large
    except TimeoutError:
        raise Problem(408, "timeout", f"The body took over {MAX_UPLOAD_SECONDS} s. Send it again.") from None
    if not received:
        return b""
    # A page may send other types to any site without asking it first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Problem(415, "json_required", "Send JSON, with the header Content-Type: application/json.")
    body = bytes(received).removeprefix(b"\xef\xbb\xbf")
    _check_json(body)
    return body


def _host_name(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return (match[1] or match[2]) if match else ""


def _arrived_by_network(scope: Scope) -> bool:
    address = (scope.get("server") or ("",))[0]
    try:
        ipaddress.ip_address(address)
    except ValueError:
        return False  # A Unix socket, or a client in this process.
    return not is_loopback(address)


def _check_json(body: bytes) -> None:
    """Stricter than the routes' parser, which takes NaN and half a surrogate pair. No journal can hold those."""
    too_deep = Problem(400, "invalid_json", f"The body nests over {MAX_JSON_DEPTH} levels deep. Flatten it.")
    try:
        level: list[Any] = [msgspec.json.decode(body)]
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Problem(400, "invalid_json", f"The body is not JSON in UTF-8 ({error}).") from None
    for _ in range(MAX_JSON_DEPTH):
        groups = (
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        )
        level = [inner for group in groups for inner in group if type(inner) in (dict, list)]
    if level:
        raise too_deep
