"""The client scenarios of `@modelcontextprotocol/conformance`.

The suite starts a command for each scenario. To save 26 starts of Ferrule, that command only relays its scenario to
this process, where `act` does what a user of the public interface would.
"""

import json
import os
import re
import socketserver
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import httpx2
import pytest

from ferrule import Agent, Approve
from ferrule.mcp import ClientCredentials, MCPTools, OAuth, SignInRequired
from ferrule.testing import ScriptedModel, call
from tests.support.mcp_sites import browser

# Its metadata names another issuer than the one that was asked, which today's specification tells clients to refuse.
KNOWN_FAILURES = {"auth/2025-03-26-oauth-metadata-backcompat"}
MUST_STOP = {"auth/scope-retry-limit", "auth/resource-mismatch"}

RELAY = """
import json, os, socket, sys
given = [os.environ["MCP_CONFORMANCE_SCENARIO"], sys.argv[2], os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")]
line = socket.create_connection(("127.0.0.1", int(sys.argv[1]))).makefile("rw")
print(json.dumps(given), file=line, flush=True)
sys.exit(line.read() or 0)
"""


def settings(scenario, url, given):
    if scenario == "auth/basic-cimd":  # The address is only a name: nothing fetches it.
        document = "https://conformance-test.local/client-metadata.json"
        return OAuth(client_metadata_url=document, redirect_uri="http://127.0.0.1:8976/callback")
    if "client_id" not in given:
        return True
    # Whoever registers a client is told its issuer. The suite does not say, so it is looked up.
    metadata = httpx2.get(url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")).json()
    client = {key: given.get(key) for key in ("client_id", "client_secret")}
    client["issuer"] = metadata["authorization_servers"][0]
    if scenario == "auth/pre-registration":
        return OAuth(**client)

    def from_identity_provider(issuer, resource):
        exchange = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": "urn:ietf:params:oauth:token-type:id-jag",
            "subject_token_type": "urn:ietf:params:oauth:token-type:id_token",
            "subject_token": given["idp_id_token"],
            "client_id": given["idp_client_id"],
            "audience": issuer,
            "resource": resource,
        }
        return httpx2.post(given["idp_token_endpoint"], data=exchange).json()["access_token"]

    return ClientCredentials(
        **client,
        private_key=given.get("private_key_pem"),
        algorithm=given.get("signing_algorithm", "RS256"),
        assertion=from_identity_provider if "idp_id_token" in given else None,
    )


def call_each(tools):
    for tool in tools:
        arguments = dict.fromkeys(tool.parameters.get("required", ()), 2)
        agent = Agent(ScriptedModel([call(tool.name, **arguments), "Done."]), tools=tools)
        run = agent.run("Go.")
        if run.pending:
            run = agent.resume(run.session, {run.pending[0].id: Approve()})
        if (result := run.messages[-2]).is_error:
            raise (SignInRequired if "login" in result.content else AssertionError)(result.content)


def act(scenario, url, given):
    """Sign in when told to, and once more if a call asks for further permissions."""
    tools = MCPTools(url=url, oauth=settings(scenario, url, given))
    try:
        for _ in range(2):
            try:
                return call_each(tools)
            except SignInRequired:
                tools.login(browser=browser)
        call_each(tools)
    finally:
        tools.close()


class Relayed(socketserver.StreamRequestHandler):
    def handle(self):
        scenario, url, given = json.loads(self.rfile.readline())
        try:
            act(scenario, url, json.loads(given))
        except Exception:
            self.server.stopped.add(scenario)
            self.wfile.write(traceback.format_exc().encode())


def test_the_official_client_scenarios(tmp_path):
    folder = Path(
        os.environ.get("FERRULE_TEST_MCP_CONFORMANCE")
        or pytest.skip(
            "set FERRULE_TEST_MCP_CONFORMANCE to a folder with Node 22 and the suite, as .ci/run does"
        )
    )
    (tmp_path / "relay.py").write_text(RELAY)
    node = [folder / "bin/node", "--require", Path(__file__).parents[1] / "support/loopback_only.cjs"]
    suite = folder / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
    # One at a time, because a scenario measures how long the client waits before it reconnects.
    with socketserver.TCPServer(("127.0.0.1", 0), Relayed, bind_and_activate=False) as server:
        server.request_queue_size, server.stopped = 64, set()
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        relay = f"{sys.executable} -S relay.py {server.server_address[1]}"
        options = ["--suite", "all", "--command", relay, "--timeout", "150000", "--output-dir", "results"]
        done = subprocess.run(
            [*node, suite, "client", *options], cwd=tmp_path, capture_output=True, text=True
        )
        server.shutdown()
    marks = re.findall(r"(?m)^([✓✗]) (\S+): \d+ passed", done.stdout)
    assert len(marks) == 26, done.stdout + done.stderr
    assert {name for mark, name in marks if mark == "✗"} == KNOWN_FAILURES, done.stdout + done.stderr
    assert server.stopped == KNOWN_FAILURES | MUST_STOP, done.stdout + done.stderr
