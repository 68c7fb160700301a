"""The Model Context Protocol in both directions. The SDK loads when a connection is first needed.

As a client: a `toolkit` offers a server's `tools`. Each call is a `dialogue`, a series of `exchanges` with the
server's questions in between. A `connection` carries them from any thread to the MCP event loop, where it keeps
one `link` open over one of the `transports`, and makes a new link if that one dies.

As a server: `serving` starts the `server`, which speaks the protocol for what is `served`.
"""

from ferrule.mcp.catalog import Content, Prompt, Resource
from ferrule.mcp.oauth import ClientCredentials, OAuth, SignInRequired
from ferrule.mcp.serving import aserve, serve
from ferrule.mcp.toolkit import MCPTools

__all__ = [
    "ClientCredentials",
    "Content",
    "MCPTools",
    "OAuth",
    "Prompt",
    "Resource",
    "SignInRequired",
    "aserve",
    "serve",
]
