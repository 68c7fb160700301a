"""One request and its redirects, each judged before any connection is made."""

import socket
from typing import Any, NamedTuple

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from ferrule.errors import ToolError
from ferrule.runtime import net
from ferrule.text.safe import one_line
from ferrule.toolkits.http.guard import Guard, not_public, read_url
from ferrule.tools.result import Refused

MAX_REDIRECTS = 10

_KEEPS_BODY = (307, 308)
_REDIRECTS = (301, 302, 303, *_KEEPS_BODY)
_HEADERS = {"User-Agent": "ferrule", "Accept-Encoding": "gzip, deflate"}


class Body(NamedTuple):
    data: bytes
    content_type: str


class Reply(NamedTuple):
    url: URL
    status: int
    reason: str
    headers: CIMultiDict[str]
    mime: str
    charset: str | None
    data: bytes
    cut: bool


async def fetch(url: URL, body: Body | None, guard: Guard, *, limit: int, trust_proxy: bool) -> Reply:
    reply = await _request(url, body, guard, limit, trust_proxy)
    for _ in range(MAX_REDIRECTS):
        if not _is_redirect(reply.status, reply.headers):
            return reply
        try:
            target = read_url(reply.headers["Location"], reply.url)
            body = body if reply.status in _KEEPS_BODY else None
            if body and target.origin() != reply.url.origin():
                guard.check(target)
                # A person who approved this POST saw one destination.
                raise ToolError(f"The body was not sent on to {target}. Post it there if that is intended.")
            reply = await _request(target, body, guard, limit, trust_proxy)
        except ToolError as error:
            raise ToolError(f"{reply.url} answered with a redirect ({reply.status}). {error}") from None
    if _is_redirect(reply.status, reply.headers):
        raise ToolError(f"{url} redirects more than {MAX_REDIRECTS} times. It may need cookies or a login.")
    return reply


def _is_redirect(status: int, headers: CIMultiDict[str]) -> bool:
    return status in _REDIRECTS and "Location" in headers


async def _request(url: URL, body: Body | None, guard: Guard, limit: int, trust_proxy: bool) -> Reply:
    guard.check(url)
    proxy = net.proxy_for(url)
    if proxy and not (trust_proxy or guard.lists_exactly(url)):
        raise Refused(
            f"{url.origin()} would be reached through a proxy, where its address cannot be checked. "
            "The user can name it in allowed_domains, or pass trust_proxy=True to HttpTools."
        )
    verdicts: list[bool] = []

    def open_socket(info: Any) -> socket.socket:
        """Gets the very address that will be dialled, so a second answer from DNS cannot differ."""
        family, kind, protocol, _, address = info
        verdicts.append(bool(proxy) or guard.may_connect(url, address[0]))
        if not verdicts[-1]:
            raise PermissionError("not a public address")
        return socket.socket(family, kind, protocol)

    headers = CIMultiDict({**_HEADERS, "Content-Type": body.content_type} if body else _HEADERS)
    headers.update(guard.headers_for(url))
    try:
        # Not the shared pool: its open connections were never judged by this guard.
        async with (
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(socket_factory=open_socket, ssl=net.ssl_context()),
                timeout=aiohttp.ClientTimeout(),
                max_field_size=64 * 1024,
            ) as session,
            session.request(
                "POST" if body else "GET",
                url,
                data=body.data if body else None,
                headers=headers,
                proxy=proxy,
                allow_redirects=False,
            ) as response,
        ):
            return await _read(response, url, limit)
    except aiohttp.ClientError as error:
        if verdicts and not any(verdicts):
            raise not_public(url) from None
        raise ToolError(f"The request to {url.origin()} failed: {_explain(error)}.") from None


async def _read(response: aiohttp.ClientResponse, url: URL, limit: int) -> Reply:
    headers, data = response.headers.copy(), bytearray()
    if not _is_redirect(response.status, headers):
        # aiohttp decompresses only as far as it is read.
        while len(data) <= limit and (chunk := await response.content.read(64 * 1024)):
            data += chunk
    mime = headers.get("Content-Type", "").partition(";")[0].strip().lower()
    status, reason, cut = response.status, response.reason or "", len(data) > limit
    return Reply(url, status, reason, headers, mime, response.charset, bytes(data[:limit]), cut)


def _explain(error: aiohttp.ClientError) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):  # Its own text holds the proxy's URL and password.
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.InvalidURL):
        return "the URL, or that of the proxy, is not valid"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"the name {error.host} was not found"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the reply broke off or could not be decompressed"
    text = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    return one_line(text, 300) or type(error).__name__
