import json
import os
import re
import shlex
import urllib.request
from pathlib import Path

import pytest
from click.testing import CliRunner

from ferrule import Agent, ConfigError
from ferrule.cli import main
from ferrule.mcp import ClientCredentials, MCPTools, OAuth, SignInRequired
from ferrule.testing import ScriptedModel, call
from ferrule.toolkits import FileTools
from tests.support.mcp_issuer import SECRET, Issuer
from tests.support.mcp_sites import browser, hosted


@pytest.fixture
def issuer():
    with hosted(issuer := Issuer()) as origin:
        issuer.origin, issuer.url = origin, f"{origin}/mcp"
        yield issuer


@pytest.fixture
def ferrule(monkeypatch):
    """Runs a command line, with a browser that follows redirects."""
    monkeypatch.setattr("webbrowser.open", lambda url: urllib.request.urlopen(url).close())

    def run(line):
        result = CliRunner().invoke(main, shlex.split(line.removeprefix("ferrule ")))
        return result.exit_code, result.output

    return run


def data_files():
    return [path for path in Path(os.environ["FERRULE_DATA_DIR"]).rglob("*") if path.is_file()]


def advice(error):
    return re.search("ferrule mcp login.*", str(error))[0]


async def use(issuer, name="whoami", **options):
    async with MCPTools(url=issuer.url, **options) as tools:
        return await tools[name].execute()


def test_the_error_names_the_command_that_signs_in_and_no_token_is_stored_in_a_journal(
    issuer, ferrule, tmp_path
):
    tracker = MCPTools(url=issuer.url)
    agent = Agent(ScriptedModel([call("whoami"), "Done."]), tools=tracker, store=tmp_path / "s.db")
    with pytest.raises(SignInRequired) as raised:
        agent.run("Go.")
    assert set(issuer.paths) == {"/mcp"} and data_files() == []
    assert ferrule(advice(raised.value))[0] == 0
    assert "You sent" in agent.run("Go.", session="a").messages[-2].content
    tracker.close()
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"You sent" in stored and not any(token.encode() in stored for token in issuer.issued)
    [tokens] = data_files()
    assert (tokens.stat().st_mode & 0o777, tokens.parent.stat().st_mode & 0o777) == (0o600, 0o700)


async def test_tokens_are_refreshed_until_they_are_revoked(issuer):
    tracker = MCPTools(url=issuer.url)
    await tracker.alogin(browser=browser)
    async with tracker:
        for _ in range(2):
            issuer.access.clear()
            assert (await tracker["whoami"].execute()).success
        assert (await use(issuer)).success
        assert [form["grant_type"] for form in issuer.forms] == ["authorization_code", *["refresh_token"] * 2]
        issuer.access.clear()
        issuer.refresh.clear()
        assert "ferrule mcp login" in (await tracker["whoami"].execute()).error
        await MCPTools(url=issuer.url).alogin(browser=browser)
        assert (await tracker["whoami"].execute()).success


async def test_a_call_that_needs_more_names_the_scope_to_ask_for(issuer, ferrule):
    await MCPTools(url=issuer.url).alogin(browser=browser)
    assert ferrule(advice((await use(issuer, "close_issue")).error))[0] == 0
    assert (await use(issuer, "close_issue")).content == "closed"
    assert issuer.access[issuer.issued[-2]] == "read write"


async def test_logout_revokes_and_deletes(issuer, ferrule):
    await MCPTools(url=issuer.url).alogin(browser=browser)
    assert "Signed out" in ferrule(f"mcp logout {issuer.url}")[1] and not issuer.refresh
    assert issuer.issued[0].encode() not in data_files()[0].read_bytes()
    assert "no sign-in" in ferrule(f"mcp logout {issuer.url}")[1]
    with pytest.raises(SignInRequired):
        await use(issuer)


async def test_tokens_stay_away_from_other_addresses_and_from_tools(issuer):
    await MCPTools(url=issuer.url).alogin(browser=browser)
    with pytest.raises(SignInRequired) as raised:
        await MCPTools(url=f"{issuer.url}?tenant=hush").load()
    assert "hush" not in str(raised.value)
    with pytest.raises(ConfigError, match="HTTP 401"):
        await use(issuer, oauth=False)
    [tokens] = data_files()
    files = FileTools(tokens.parent, allow_secrets=[str(tokens)])
    assert "cannot touch" in (await files["read_file"].execute(path=tokens.name)).error


def test_without_a_browser_the_address_is_pasted(issuer, ferrule, monkeypatch):
    shown = []
    monkeypatch.setattr("ferrule.cli.mcp_client.remark", shown.append)
    monkeypatch.setattr("click.prompt", lambda *_, **__: browser(re.search(r"http\S+", shown[0])[0]) + " ")
    assert ferrule(f"mcp login {issuer.url} --no-browser")[0] == 0
    assert "whoami" in ferrule(f"mcp list {issuer.url}")[1]


def test_a_refusal_or_a_wrong_paste_stores_no_tokens(issuer, ferrule):
    with pytest.raises(ConfigError, match="Signing in"):
        MCPTools(url=issuer.url).login(browser=lambda url: "the wrong thing")
    issuer.refuses = True
    code, output = ferrule(f"mcp login {issuer.url}")
    assert code == 2 and "denied" in output and not issuer.issued


def test_a_files_settings_are_used_by_the_command_that_its_error_names(issuer, ferrule, tmp_path):
    entry = {"url": issuer.url, "oauth": {"enabled": True, "clientId": "ours", "scopes": "read write"}}
    (tmp_path / "my mcp.json").write_text(json.dumps({"mcpServers": {"tracker": entry}}))
    [tracker] = MCPTools.from_config(tmp_path / "my mcp.json")
    with pytest.raises(SignInRequired) as raised:
        list(tracker)
    assert ferrule(advice(raised.value))[0] == 0
    issuer.access.clear()
    with tracker:
        assert (
            tracker["close_issue"].invoke({"id": "1", "name": "close_issue", "args": {}}).content == "closed"
        )
    assert {form["client_id"] for form in issuer.forms} == {"ours"} and "/register" not in issuer.paths


def test_a_secret_goes_only_to_an_issuer_that_the_user_named(issuer):
    with pytest.raises(ConfigError, match=f"secret to be sent to {issuer.origin}"):
        MCPTools(url=issuer.url, oauth=OAuth(client_id="ours", client_secret=SECRET)).login(browser=browser)
    assert issuer.forms == []
    settings = OAuth(client_id="ours", client_secret=SECRET, issuer=issuer.origin)
    MCPTools(url=issuer.url, oauth=settings).login(browser=browser)
    assert issuer.forms[0]["client_secret"] == SECRET
    assert SECRET not in repr(settings) and SECRET.encode() not in data_files()[0].read_bytes()


async def test_a_service_signs_in_by_itself_and_stores_nothing(issuer, monkeypatch):
    monkeypatch.setenv("TRACKER_SECRET", SECRET)
    oauth = {"grantType": "client_credentials", "clientId": "ci", "clientSecret": "${TRACKER_SECRET}"}
    oauth |= {"issuer": issuer.origin, "scopes": ["write"]}
    [tracker] = MCPTools.from_config({"tracker": {"url": issuer.url, "oauth": oauth}})
    async with tracker:
        issuer.access.clear()
        assert (await tracker["close_issue"].execute()).content == "closed"
    assert data_files() == []
    wrong = ClientCredentials(client_id="ci", client_secret="wrong-0123456789", issuer=issuer.origin)
    with pytest.raises(ConfigError, match="invalid_client") as raised:
        await use(issuer, oauth=wrong)
    assert "wrong-0123456789" not in str(raised.value)


@pytest.mark.parametrize(
    "build",
    [
        lambda: OAuth(client_secret="s"),
        lambda: OAuth(client_id=7),
        lambda: OAuth(scopes=[1]),
        lambda: ClientCredentials(client_id="a", issuer="https://a.example"),
        lambda: MCPTools(["server"], oauth=OAuth()),
        lambda: MCPTools(["server"]).login(),
        lambda: MCPTools(url="https://a.example", oauth={"client_id": "a"}),
        lambda: MCPTools(url="https://a.example", oauth=OAuth(), headers={"authorization": "Bearer a"}),
    ],
)
def test_mistaken_settings_are_refused(build):
    with pytest.raises(ConfigError):
        build()
