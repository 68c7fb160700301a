"""The HTTP client: one pool of connections for each event loop. It loads aiohttp, so import it late."""

import asyncio
import atexit
import contextlib
import io
import os
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Mapping
from functools import lru_cache
from ipaddress import ip_address

import aiohttp
from yarl import URL

from ferrule.errors import ConfigError

CONNECT_SECONDS = 15
FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)
Response = aiohttp.ClientResponse

# aiohttp warns of a larger body unless it can send it in pieces.
_LARGE_BODY = 2**20
_PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")

_Pool = tuple[aiohttp.ClientSession, AsyncGenerator[None, None]]
_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
_inherited: list[_Pool] = []


async def session() -> aiohttp.ClientSession:
    """The running loop's client, which closes with the loop. Give it `proxy=` and `ssl=` on each request."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        _close_orphans()
        client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )
        keeper = _keep_open(loop, client)
        _pools[loop] = client, keeper
        await anext(keeper)
    return _pools[loop][0]


async def _keep_open(
    loop: asyncio.AbstractEventLoop, client: aiohttp.ClientSession
) -> AsyncGenerator[None, None]:
    """A loop has no hook for its end, but it does close the generators that are suspended on it."""
    try:
        yield
    finally:
        _pools.pop(loop, None)
        await client.close()


def _close_orphans() -> None:
    """Drop the pools of loops that were closed by hand, without `shutdown_asyncgens`."""
    for loop in list(_pools):
        if loop.is_closed() and (pool := _pools.pop(loop, None)):
            with contextlib.suppress(StopIteration, RuntimeError):
                pool[1].aclose().send(None)


@atexit.register
def _close_at_exit() -> None:
    _close_orphans()
    for loop, (_, keeper) in list(_pools.items()):
        if not loop.is_running():
            loop.run_until_complete(keeper.aclose())


def _forget_after_fork() -> None:
    for client, keeper in _pools.values():
        # Really closing them would take the parent's sockets out of the poller that both processes share.
        if client.connector is not None:
            client.connector._closed = True
        _inherited.append((client, keeper))
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


async def post(
    url: str, headers: Mapping[str, str], body: bytes, *, timeout: float | None, stream: bool
) -> Response:
    """Start a request. `timeout` bounds the whole reply, or each silence in a stream.

    Redirects are not followed, because the headers hold a key.
    """
    target = _parse(url)
    return await (await session()).post(
        target,
        data=body if len(body) < _LARGE_BODY else io.BytesIO(body),
        headers=headers,
        timeout=_limits(timeout, stream),
        allow_redirects=False,
        proxy=proxy_for(target),
        ssl=ssl_context() if target.scheme == "https" else True,
    )


_parse = lru_cache(maxsize=256)(URL)


@lru_cache(maxsize=32)
def _limits(seconds: float | None, stream: bool) -> aiohttp.ClientTimeout:
    whole, silence = (None, seconds) if stream else (seconds, None)
    return aiohttp.ClientTimeout(total=whole, sock_read=silence, sock_connect=CONNECT_SECONDS)


def explain(error: BaseException, url: str, timeout: float | None) -> tuple[str, bool]:
    """One of `FAILURES` in plain words, and whether to retry. aiohttp's own texts can quote a password."""
    where = _parse(url).origin()
    retryable = True
    if isinstance(error, aiohttp.ClientSSLError):
        retryable = False
        text = (
            f"No secure connection to {where} ({error.os_error}). "
            "Check http against https, or set SSL_CERT_FILE to the certificate of your own authority."
        )
    elif isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        text = f"The proxy gave no connection to {where}. Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY."
    elif isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        local = is_loopback(where.host or "")
        advice = "Is the server running? Start it, or correct" if local else "Check the network and"
        text = f"Cannot connect to {where}. {advice} the base URL."
    elif isinstance(error, TimeoutError):
        text = f"The request to {where} timed out after {timeout} s. Try again, or raise timeout=."
    else:
        text = f"The connection to {where} broke before the reply ended ({type(error).__name__}). Try again."
    return text, retryable


def proxy_for(url: URL | str) -> str | None:
    """The proxy that HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY give `url`. Loopback needs none."""
    url = URL(url) if isinstance(url, str) else url
    # urllib goes through the whole environment, twice, which would cost more than encoding the request.
    if is_loopback(url.host or "") or not any(map(os.environ.get, _PROXY_VARIABLES)):
        return None
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(f"{url.host}:{url.port}", proxies):  # type: ignore[attr-defined]
        return None
    scheme, found, _ = proxy.partition("://")
    if found and scheme.lower() not in ("http", "https"):
        raise ConfigError(
            f"The environment names a {scheme} proxy, and only HTTP proxies work. "
            f"Set {url.scheme.upper()}_PROXY to an http:// address, or add {url.host} to NO_PROXY."
        )
    return proxy if found else f"http://{proxy}"


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def ssl_context() -> ssl.SSLContext | bool:
    """For aiohttp's `ssl=`: the authorities that a CA variable names, or True for the system's own."""
    for name in _CA_VARIABLES:
        if path := os.environ.get(name):
            return _load_authorities(name, path)
    return True


@lru_cache(maxsize=8)
def _load_authorities(variable: str, path: str) -> ssl.SSLContext:
    try:
        if variable == "SSL_CERT_DIR" or os.path.isdir(path):
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ConfigError(
            f"{variable} names {path}, which gives no certificates ({error.strerror}). Correct or unset it."
        ) from error
