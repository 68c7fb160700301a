"""Which hosts and addresses a request may reach, and which headers go with it. No I/O happens here."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import TypeAlias
from urllib.parse import quote, quote_plus

from yarl import URL

from ferrule.errors import ConfigError, ToolError
from ferrule.runtime.hosts import Site, as_address, canonical, is_local, is_public, read_site
from ferrule.runtime.protected import redact
from ferrule.runtime.secrets import protect_if_secret
from ferrule.text.safe import one_line
from ferrule.tools.result import Refused

MAX_URL_CHARS = 16_000

Headers: TypeAlias = Mapping[str, str] | Mapping[str, Mapping[str, str]]

_LONE_PERCENT = re.compile("%(?![0-9a-fA-F]{2})")
_URL_MARKS = "%:/?#[]@!$&'()*+,;="
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PLAIN_HEADERS = {"accept", "accept-language", "cache-control", "content-type", "user-agent"}
_SHORTEST_SECRET = 4


def read_url(text: str, base: URL | None = None) -> URL:
    if len(text) > MAX_URL_CHARS:
        raise Refused(f"The URL is longer than {MAX_URL_CHARS:,} characters. Shorten it.")
    try:
        join = (base or URL()).join
        url = canonical(join(URL(text.strip())))
        # yarl undoes escapes that it finds needless, such as %2F in a query. That breaks a signed link.
        escaped = quote(_LONE_PERCENT.sub("%25", text.strip()), _URL_MARKS, errors="surrogateescape")
        written = join(URL(escaped, encoded=True))
    except ValueError:
        raise Refused(f"{one_line(text, 200)!r} is not a full http:// or https:// URL.") from None
    if url.user or url.password:
        raise Refused(f"The URL for {url.host} holds a user name or password, which is not allowed.")
    path = url.raw_path if "/." in written.path else written.raw_path
    return URL(f"{url.origin()}{path}?{written.raw_query_string}", encoded=True)


class Guard:
    def __init__(self, allowed_domains: Iterable[str] | None, headers: Headers | None) -> None:
        entries = ["*"] if allowed_domains is None else allowed_domains
        self.entries = [entries] if isinstance(entries, str) else list(entries)
        self._sites = [read_site(entry, "allowed_domains") for entry in self.entries]
        self._headers: list[tuple[Site, dict[str, str]]] = []
        self._secrets: set[str] = set()
        for owner, fields in self._by_owner(headers or {}).items():
            self._headers.append((_read_owner(owner), dict(fields)))
            for name, value in fields.items():
                self._keep_secret(name, value)

    def _by_owner(self, headers: Headers) -> dict[str, Mapping[str, str]]:
        nested = {owner: fields for owner, fields in headers.items() if isinstance(fields, Mapping)}
        if len(nested) == len(headers):
            return nested
        if nested or len(self._sites) != 1 or "*" in self._sites[0].host:
            raise ConfigError(
                "Say which host the headers are for, so that no other gets them: "
                "headers={'api.example.com': {'Authorization': ...}}, or list exactly one allowed domain."
            )
        return {self.entries[0]: headers}  # type: ignore[dict-item]

    def _keep_secret(self, name: str, value: str) -> None:
        if not isinstance(name, str) or not _HEADER_NAME.fullmatch(name):
            raise ConfigError("A name in headers= is no header name. Write {'Name': 'value'}.")
        if not isinstance(value, str) or not value.isprintable():
            raise ConfigError(
                f"Header {name} needs one line of text. Is it unset, or does it end in a newline?"
            )
        if name.lower() in _PLAIN_HEADERS:
            return
        # A server may echo the token without its "Bearer", or one cookie alone.
        parts = {value.strip(), value.strip().rpartition(" ")[2]}
        if name.lower() == "cookie":
            parts |= {cookie.partition("=")[2].strip() for cookie in value.split(";")}
        for part in parts:
            if len(part) >= _SHORTEST_SECRET:
                slashed = part.replace("\\", "\\\\").replace('"', '\\"')
                self._secrets |= {part, escape(part), slashed, slashed.replace("/", "\\/")}
                self._secrets |= {quote(part), quote(part, safe=""), quote_plus(part)}
            protect_if_secret(name, part)

    def hide(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[redacted]")
        return redact(text)

    def headers_for(self, url: URL) -> dict[str, str]:
        return next((fields for owner, fields in self._headers if owner.is_exactly(url)), {})

    def lists_exactly(self, url: URL) -> bool:
        """Whether an entry names this very host, and so allows it even at a private address."""
        return any(site.is_exactly(url) for site in self._sites)

    def needs_no_approval(self, address: str) -> bool:
        """Whether a call needs no question: its host is listed by name, or it will be refused anyway."""
        try:
            self.check(url := read_url(address))
        except ToolError:
            return True
        owners = (owner for owner, _ in self._headers)
        return any(site.host != "*" and site.covers(url) for site in (*self._sites, *owners))

    def check(self, url: URL) -> None:
        """Refuse what the URL alone shows to be out of bounds."""
        if not any(site.covers(url) for site in self._sites):
            allowed = ", ".join(self.entries) or "none"
            raise Refused(f"{url.origin()} is not an allowed domain. Allowed: {allowed}.")
        host = url.raw_host or ""
        address = as_address(host)
        if not self.lists_exactly(url) and (is_local(host) or (address and not is_public(address))):
            raise not_public(url)

    def may_connect(self, url: URL, host_address: str) -> bool:
        address = as_address(host_address)
        if address is None:
            return False
        # Cloud credentials are served at link-local addresses, so there a listed name is not enough.
        vouched = self.lists_exactly(url) and (
            not address.is_link_local or as_address(url.raw_host or "") == address
        )
        return vouched or is_public(address)


def not_public(url: URL) -> Refused:
    return Refused(
        f"{url.origin()} is at a private, loopback or reserved address, so it was refused. "
        "The user can permit it by naming it in allowed_domains."
    )


def _read_owner(entry: str) -> Site:
    """Headers belong to one origin. Unless told otherwise, they leave the machine only over TLS."""
    site = read_site(entry, "headers")
    local = is_local(site.host)
    if "*" in site.host or (local and site.port is None):
        raise ConfigError(f"Headers go to one server only, and {entry!r} could be many. Write its host:port.")
    return Site(site.host, site.port or 443, site.scheme or (None if local else "https"))
