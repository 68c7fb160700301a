"""An MCP server that wants OAuth, with its authorization server on the same origin. Everyone agrees at once."""

import base64
import hashlib
import secrets
from urllib.parse import urlencode

from mcp.server.mcpserver import MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

SECRET = "service-secret-0123456789"


class Issuer:
    def __init__(self):
        self.access, self.refresh, self.codes = {}, {}, {}
        self.issued, self.forms, self.paths = [], [], []
        self.refuses = False
        server = MCPServer("tracker", log_level="CRITICAL")
        server.tool(name="whoami")(lambda: f"You sent {self.issued[-2]}.")
        server.tool(name="close_issue")(lambda: "closed")
        self._mcp = server.streamable_http_app(json_response=True)

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._mcp(scope, receive, send)
        request = Request(scope, receive)
        self.paths.append(scope["path"])
        body = await request.body()
        unread = [{"type": "http.request", "body": body}]

        async def replay():
            return unread.pop() if unread else await receive()

        return await (await self._respond(request, body) or self._mcp)(scope, replay, send)

    async def _respond(self, request, body):
        origin, query = str(request.base_url).rstrip("/"), request.query_params
        match request.url.path:
            case "/mcp":
                scopes = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
                if scopes is None:
                    header = f'Bearer resource_metadata="{origin}/resource", scope="read"'
                    return Response(status_code=401, headers={"WWW-Authenticate": header})
                if b"close_issue" in body and "write" not in scopes:
                    header = f'Bearer resource_metadata="{origin}/resource", error="insufficient_scope", scope="write"'
                    return Response(status_code=403, headers={"WWW-Authenticate": header})
                return None
            case "/resource":
                return JSONResponse({"resource": f"{origin}/mcp", "authorization_servers": [origin]})
            case "/.well-known/oauth-authorization-server":
                paths = {
                    "authorization": "authorize",
                    "token": "token",
                    "registration": "register",
                    "revocation": "revoke",
                }
                endpoints = {f"{name}_endpoint": f"{origin}/{path}" for name, path in paths.items()}
                return JSONResponse(
                    {"issuer": origin, "code_challenge_methods_supported": ["S256"], **endpoints}
                )
            case "/register":
                return JSONResponse({**await request.json(), "client_id": "registered"}, 201)
            case "/authorize":
                self.codes[code := secrets.token_hex(8)] = query
                outcome = {"error": "access_denied"} if self.refuses else {"code": code}
                return RedirectResponse(
                    f"{query['redirect_uri']}?{urlencode({**outcome, 'state': query['state']})}"
                )
            case "/token":
                self.forms.append(form := dict(await request.form()))
                if basic := request.headers.get("authorization", "").removeprefix("Basic "):
                    form["client_id"], form["client_secret"] = base64.b64decode(basic).decode().split(":")
                return self._token(form)
            case "/revoke":
                self.refresh.pop((await request.form())["token"], None)
                return Response()
        return Response(status_code=404)

    def _token(self, form):
        scopes = None
        if form["grant_type"] == "refresh_token":
            scopes = self.refresh.pop(form["refresh_token"], None)
        elif form["grant_type"] == "client_credentials":
            if form.get("client_secret") != SECRET:
                return JSONResponse({"error": "invalid_client", "error_description": str(form)}, 401)
            scopes = form.get("scope", "")
        else:
            asked = self.codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).decode().rstrip("=") == asked["code_challenge"]:
                scopes = asked.get("scope", "")
        if scopes is None:
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.issued += [access, refresh]
        self.access[access] = self.refresh[refresh] = scopes
        tokens = {
            "access_token": access,
            "refresh_token": refresh,
            "token_type": "Bearer",
            "expires_in": 3600,
        }
        return JSONResponse({**tokens, "scope": scopes})
