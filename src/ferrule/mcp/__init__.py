"""The Model Context Protocol in both directions. The SDK loads when a connection is first needed."""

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
