"""GET and POST, to the hosts that the user allows."""

import asyncio
from collections.abc import Iterable
from typing import Annotated, Any, Unpack
from urllib.parse import urlencode

import msgspec
from pydantic import Field

from ferrule.errors import ToolError
from ferrule.runtime.threads import in_thread
from ferrule.text.safe import one_line
from ferrule.toolkits.exposure import ask_before_sending
from ferrule.toolkits.http.client import Body, fetch
from ferrule.toolkits.http.content import read_body
from ferrule.toolkits.http.guard import Guard, Headers, read_url
from ferrule.toolkits.settings import require_positive, require_switch
from ferrule.tools import Toolkit, ToolResult, tool
from ferrule.tools.result import Refused
from ferrule.tools.toolkit import ToolkitOptions

PAGE_CHARS = 28_000
MAX_BODY_BYTES = 5_000_000

_FORM = "application/x-www-form-urlencoded"
_SHOWN_HEADERS = ("Location", "Retry-After", "Link")


def _preview(arguments: dict[str, Any]) -> str:
    return f"POST {arguments['url']}\n\n{_as_text(arguments.get('body', ''), arguments.get('content_type'))}"


class HttpTools(Toolkit):
    """Without `allowed_domains`, every public address is allowed, and no other."""

    def __init__(
        self,
        allowed_domains: Iterable[str] | None = None,
        timeout: float = 30,
        *,
        headers: Headers | None = None,
        max_response_size: int = 5_000_000,
        trust_proxy: bool = False,
        **options: Unpack[ToolkitOptions],
    ) -> None:
        require_positive(float, timeout=timeout)
        require_positive(int, max_response_size=max_response_size)
        require_switch(trust_proxy=trust_proxy)
        self._guard = Guard(allowed_domains, headers)
        self._timeout = timeout
        self._limit = max_response_size
        self._trust_proxy = trust_proxy
        super().__init__("http", **options)
        for item in self:
            item.caution = ask_before_sending(
                is_named=self._guard.needs_no_approval, follows_links=item.read_only
            )
        if "*" not in self._guard.entries:
            for item in self:
                item.description += f" Allowed domains: {one_line(', '.join(self._guard.entries), 500)}"

    @tool(read_only=True, effects=["network"])
    async def http_get(self, url: str, offset: Annotated[int, Field(ge=0)] = 0) -> ToolResult:
        """Fetch a web page or an API's reply. Pages come back as Markdown.

        Args:
            url: The full URL, starting with https:// or http://.
            offset: Where to go on reading a long reply, as its last part told you.
        """
        return await self._call(url, None, offset)

    @tool(effects=["network", "write"], preview=_preview)
    async def http_post(
        self, url: str, body: str | dict[str, Any] | list[Any] = "", content_type: str | None = None
    ) -> ToolResult:
        """Send data to a URL with POST, and get the reply.

        Args:
            url: The full URL, starting with https:// or http://.
            body: An object, a list or JSON text is sent as JSON; other text as it is.
            content_type: Only for another type. application/x-www-form-urlencoded sends an object as a form.
        """
        data = _as_text(body, content_type).encode(errors="replace")
        if len(data) > MAX_BODY_BYTES:
            raise Refused(f"The body has {len(data):,} bytes, and the limit is {MAX_BODY_BYTES:,}.")
        if content_type and not (content_type.isascii() and content_type.isprintable()):
            raise Refused("content_type must be one line, such as text/csv.")
        return await self._call(url, Body(data, content_type or _content_type(data)), 0)

    async def _call(self, address: str, body: Body | None, offset: int) -> ToolResult:
        url = read_url(address)
        try:
            async with asyncio.timeout(self._timeout):
                reply = await fetch(url, body, self._guard, limit=self._limit, trust_proxy=self._trust_proxy)
        except TimeoutError:
            fate = " The server may still have acted on it." if body else ""
            raise ToolError(
                f"The request to {url.origin()} timed out after {self._timeout:g} s.{fate}"
            ) from None
        except ToolError as error:
            raise type(error)(self._guard.hide(str(error))) from None
        # Hidden before paging, so that no page can hold half a secret.
        text = await in_thread(lambda: self._guard.hide(read_body(reply)))
        status = one_line(self._guard.hide(f"HTTP {reply.status} {reply.reason}"))
        notes = [f"Redirected to {reply.url}"] if reply.url != url else []
        notes += [f"{name}: {reply.headers[name]}" for name in _SHOWN_HEADERS if name in reply.headers]
        notes = [f"[{one_line(self._guard.hide(note), 400)}]" for note in notes]
        if reply.cut:
            notes.append(f"[The reply is larger than the limit of {self._limit:,} bytes, and was cut there.]")
        page = _page(text, offset, again=body is None)
        if reply.status >= 300:
            return ToolResult(False, "\n".join([page, *notes]).strip(), f"{status} from {reply.url.origin()}")
        if reply.status != 200 or not page:
            notes.insert(0, f"[{status}{'' if page else ', with an empty body'}]")
        return ToolResult(content="\n".join([page, *notes] if page else notes))


def _page(text: str, offset: int, *, again: bool) -> str:
    if offset and offset >= len(text):
        raise ToolError(f"offset {offset} is past the end: the reply has {len(text)} characters.")
    end = offset + PAGE_CHARS
    if end >= len(text):
        return text[offset:]
    advice = f" For more, call http_get with offset={end}." if again else ""
    return f"{text[offset:end]}\n[Showing characters {offset:,} to {end:,} of {len(text):,}.{advice}]"


def _as_text(body: object, content_type: str | None = None) -> str:
    if isinstance(body, dict) and (content_type or "").lower().startswith(_FORM):
        lists = {name: value if isinstance(value, list) else [value] for name, value in body.items()}
        fields = [(name, "" if one is None else _as_text(one)) for name in lists for one in lists[name]]
        return urlencode(fields, errors="replace")
    return body if isinstance(body, str) else msgspec.json.encode(body).decode()


def _content_type(data: bytes) -> str:
    try:
        is_json = isinstance(msgspec.json.decode(data), dict | list)
    except (ValueError, RecursionError):
        is_json = False
    return "application/json" if is_json else "text/plain; charset=utf-8"
