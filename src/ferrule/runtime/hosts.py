"""Hosts as users list them, and which addresses are public. No I/O happens here."""

import re
import socket
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, TypeAlias

from yarl import URL

from ferrule.errors import ConfigError

Address: TypeAlias = IPv4Address | IPv6Address

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some supported versions of Python call these global. The last is Azure's platform address.
_NOT_PUBLIC = [ip_network(n) for n in ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")]
_HOST_NAME = re.compile(r"[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")


def as_address(host: str) -> Address | None:
    """The address that `host` spells, in any form that a resolver takes: 127.1, 0x7f000001, ::ffff:7f00:1."""
    with suppress(ValueError):
        address = ip_address(host)
        return getattr(address, "ipv4_mapped", None) or address
    if re.fullmatch(r"[0-9a-fx.]+", host):
        with suppress(OSError):
            return IPv4Address(socket.inet_aton(host))
    return None


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _GLOBAL_UNICAST or address.sixtofour or address.teredo:
            return False
    return address.is_global and not address.is_multicast and not any(address in n for n in _NOT_PUBLIC)


def is_local(host: str) -> bool:
    address = as_address(host)
    return address.is_loopback if address else f".{host}".endswith(".localhost")


def canonical(url: URL) -> URL:
    """One spelling of the host, which is both judged and requested. Raises ValueError."""
    host = (url.raw_host or "").lower().removesuffix(".")
    address = as_address(host)
    if url.scheme not in ("http", "https") or not (address or _HOST_NAME.fullmatch(host)):
        raise ValueError(host)
    return url.with_host(str(address or host)).with_fragment(None)


class Site(NamedTuple):
    """An entry of `allowed_domains` or `network`, or the owner of some headers. None stands for any."""

    host: str
    port: int | None
    scheme: str | None

    def is_exactly(self, url: URL) -> bool:
        return self.host == url.raw_host and self._fits(url)

    def covers(self, url: URL) -> bool:
        host = url.raw_host or ""
        below = host.endswith(f".{self.host.removeprefix('*.')}") and not as_address(host)
        return (below or self.host in (host, "*")) and self._fits(url)

    def _fits(self, url: URL) -> bool:
        return self.port in (None, url.port) and self.scheme in (None, url.scheme)


def read_site(entry: str, setting: str) -> Site:
    if entry == "*":
        return Site("*", None, None)
    try:
        scheme, _, rest = entry.strip().lower().rpartition("://")
        name = rest.removeprefix("*.")
        bracketed = f"[{name}]" if ":" in name and as_address(name) else name
        url = canonical(URL(f"{scheme or 'other'}://{bracketed}").with_scheme(scheme or "http"))
        if url.path_qs == "/" and "@" not in name:
            port = url.port if scheme else URL(f"//{bracketed}").explicit_port
            return Site("*." * (name != rest) + str(url.raw_host), port, scheme or None)
    except (ValueError, AttributeError):
        pass
    shown = entry.rpartition("@")[2].partition("?")[0] if isinstance(entry, str) else entry
    raise ConfigError(
        f"{setting} holds {shown!r}. Write a host, host:port or an IP address, with no path or user: "
        "'example.com', 'localhost:8000', '[::1]:8000'."
    )
