"""OAuth, by the SDK. A connection uses and refreshes stored tokens; only `login` involves a person."""

import re
import secrets
import shlex
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from mcp.client import oauth as sdk

from ferrule.errors import ConfigError
from ferrule.mcp.oauth import ClientCredentials, OAuth, SignInRequired, token_file
from ferrule.runtime.blocking import call_user_function
from ferrule.runtime.protected import protect_file
from ferrule.runtime.secrets import hide_secrets
from ferrule.text.safe import one_line

Browser = Callable[[str], str | Awaitable[str]]

LOGIN_SECONDS = 300
# Nothing listens here: the person copies the address out of a browser that may be on another machine.
_PASTED_REDIRECT = "http://127.0.0.1:8976/{issuer_hash}/callback"
# Some hosts put a key in the path or the query, and our errors are stored.
_PLAIN_URL = re.compile(r"https?://[\w.:\[\]-]+(/[\w.-]{0,15})*")


class _Tokens(sdk.FileOAuthStore):
    def __init__(self) -> None:
        self._file = token_file()
        # A key stored beside the file would add nothing to the file's permissions.
        super().__init__(self._file.parent, encryption_key=None)
        protect_file(str(self._file))

    async def get(self, key: sdk.StoreKey) -> str | None:
        """Reading creates nothing, so a server without sign-in works where the data folder is read-only."""
        return await super().get(key) if self._file.exists() else None


class _OwnClient(sdk.OAuthSteps):
    """For a registered app whose issuer was not given, as in other clients' files."""

    def __init__(self, client_id: str, has_secret: bool) -> None:
        self._client_id, self._has_secret = client_id, has_secret

    async def get_client(
        self, ctx: sdk.StepContext, discovery: sdk.Discovery, scopes: Sequence[str], /
    ) -> sdk.RegisteredClient:
        issuer = discovery.authorization_server.issuer
        if self._has_secret:
            raise sdk.OAuthError(
                f"It asks for your client secret to be sent to {issuer}. "
                "If you registered there, give that address as issuer in the OAuth settings"
            )
        return sdk.RegisteredClient(issuer=issuer, client_id=self._client_id)


class SignIn:
    def __init__(self, url: str, settings: OAuth | ClientCredentials, label: str, target: str) -> None:
        """`target` is how `ferrule mcp login` finds these settings, if they come from a file."""
        self._url, self._settings, self._label = url, settings, label
        self._target = target or (shlex.quote(url) if _PLAIN_URL.fullmatch(url) else "URL")
        self._is_in_code = not target and settings != OAuth()
        self._challenge: sdk.Challenge | None = None
        try:
            app = _for_person(url, settings) if isinstance(settings, OAuth) else _for_service(url, settings)
            self.auth = app.auth(url, user_id="local")
        except (ValueError, sdk.OAuthError) as error:
            raise ConfigError(f"The OAuth settings of the MCP server {label} are wrong: {error}") from None

    def explain(self, error: sdk.OAuthError) -> ConfigError:
        if isinstance(error, sdk.AuthorizationRequiredError) and isinstance(self._settings, OAuth):
            return self._ask_to_sign_in(error.challenge)
        # The SDK's advice names classes that our users do not have.
        why = ". ".join(part for part in str(error).split(". ") if "ServerSettings" not in part)
        if isinstance(error, sdk.PreRegistrationRequiredError):
            why = (
                f"{error.issuer} takes only registered apps. Register one there with a redirect such as "
                "http://localhost:8976/callback, and give its client_id and redirect_uri in the OAuth settings"
            )
        elif error.reason == "resource_mismatch":
            why += ". If you trust the server, give that address as resource in the OAuth settings"
        elif error.description:
            why += f" ({one_line(error.description, 300)})"
        return ConfigError(f"Signing in to the MCP server {self._label} failed: {hide_secrets(why)}.")

    def _ask_to_sign_in(self, challenge: sdk.Challenge | None) -> SignInRequired:
        self._challenge = challenge  # The next login asks for what was missing.
        command = f"ferrule mcp login {self._target}"
        if challenge and challenge.insufficient_scope:
            scopes = one_line(" ".join(challenge.scopes), 500)
            wants = f"more permissions ({scopes})"
            command += f" --scope {shlex.quote(scopes)}"
        else:
            wants = "a sign-in (HTTP 401), or a valid key in headers="
        how = "Call login() on its toolkit." if self._is_in_code else f"To sign in, run: {command}"
        return SignInRequired(f"The MCP server {self._label} wants {wants}. {how}")

    async def login(self, scopes: Sequence[str], browser: Browser | None) -> None:
        if not isinstance(self._settings, OAuth):
            raise ConfigError(f"The MCP server {self._label} has client credentials, so it needs no login.")
        challenge = self._challenge
        if scopes:
            params = challenge.params if challenge else {}
            wanted = " ".join([*(challenge.scopes if challenge else ()), *scopes])
            more = {"error": "insufficient_scope", "scope": wanted}
            challenge = sdk.Challenge(server_url=self._url, params=params | more)
        try:
            if browser is None:
                await sdk.authorize_in_browser(self.auth, challenge, timeout=LOGIN_SECONDS)
            else:
                session, redirect = secrets.token_hex(16), self._settings.redirect_uri or _PASTED_REDIRECT
                request = await self.auth.start_authorization(
                    challenge, session_id=session, redirect_uri=redirect
                )
                landed = await call_user_function(browser, request.url)
                await self.auth.finish_authorization(landed.strip(), session_id=session)
        except sdk.OAuthError as error:
            raise self.explain(error) from None
        self._challenge = None

    async def logout(self) -> bool:
        try:
            had_tokens = await self.auth.get_tokens() is not None
            if had_tokens:
                await self.auth.delete_tokens()
        except sdk.OAuthError as error:
            raise self.explain(error) from None
        return had_tokens


def _for_person(url: str, given: OAuth) -> sdk.OAuthApp:
    client = steps = None
    if given.client_id and given.issuer:
        client = sdk.RegisteredClient(
            issuer=given.issuer, client_id=given.client_id, client_secret=given.client_secret
        )
    elif given.client_id:
        steps = _OwnClient(given.client_id, bool(given.client_secret))
    settings = sdk.ServerSettings(
        client=client,
        issuer=given.issuer,
        scopes=given.scopes,
        resource=given.resource,
        redirect_uri=given.redirect_uri,
        allow_fixed_redirect_uri=bool(given.redirect_uri),
    )
    return sdk.OAuthApp(
        "Ferrule",
        store=_Tokens(),
        client_metadata_url=given.client_metadata_url,
        server_settings={url: settings},
        steps=steps,
    )


def _for_service(url: str, given: ClientCredentials) -> sdk.OAuthApp:
    async def get_assertion(grant: sdk.GrantContext) -> Any:
        assert given.assertion
        return await call_user_function(given.assertion, grant.issuer, grant.resource)

    signer = None
    if given.private_key:
        from mcp.client.auth.extensions.client_credentials import SignedJWTParameters

        signer = SignedJWTParameters(
            issuer=given.client_id,
            subject=given.client_id,
            signing_key=given.private_key,
            signing_algorithm=given.algorithm,
        ).create_assertion_provider()
    client = sdk.RegisteredClient(
        issuer=given.issuer,
        client_id=given.client_id,
        client_secret=given.client_secret,
        assertion_provider=signer,
    )
    grant = sdk.jwt_bearer(get_assertion) if given.assertion else sdk.client_credentials
    settings = sdk.ServerSettings(
        client=client, issuer=given.issuer, grant=grant, scopes=given.scopes, resource=given.resource
    )
    return sdk.OAuthApp("Ferrule", store=sdk.InMemoryOAuthStore(), server_settings={url: settings})
