"""Keys, Host and Origin, and the limits."""

import pytest

from ferrule import Agent, ConfigError, ModelError, Sessions, tool
from ferrule.runtime.paths import default_store
from ferrule.server import Access, Limits, create_app, serve
from ferrule.testing import ScriptedModel, call
from tests.support.server import Client, Typist, running

ALICE, BOB = "first-key-0123456789", "second-key-0123456789"
JSON = {"Content-Type": "application/json"}
RUNS = "/v1/agents/agent/runs"


def app_with(model=None, **options):
    return create_app(Agent(model or ScriptedModel(lambda request: "Hi.")), **options)


async def test_every_route_needs_the_key(monkeypatch):
    monkeypatch.setenv("FERRULE_API_KEY", ALICE)
    async with running(app_with()) as client:
        paths = (await client.get("/openapi.json"))["paths"]
        assert (await client.get("/health")).body == {"status": "ok"} and paths.pop("/health")
        for path, methods in paths.items():
            for method in methods:
                assert (await client.request(method, path)).refusal == (401, "invalid_api_key")
        for wrong in (f"Bearer {ALICE}x", f"Basic {ALICE}", "Bearer ", "Bearer é", ALICE):
            assert (await client.get("/v1/agents", {"Authorization": wrong})).status == 401
        assert (await client.get("/v1/agents", {"Authorization": f"bearer {ALICE}"})).status == 200


async def test_each_key_sees_only_its_own_sessions(monkeypatch):
    monkeypatch.setenv("FERRULE_API_KEY", f"{ALICE}, {BOB},")
    pay = tool(lambda: "paid", name="pay", approval=True)
    app = create_app(Agent(ScriptedModel([call("pay"), "For the second."]), tools=pay))
    sessions, key = Sessions(default_store()), {"Idempotency-Key": "1"}
    async with running(app, ALICE) as alice, Client(alice.url, BOB) as bob:
        await alice.run(f"My key is {ALICE}", key, session="s")
        [stored] = [info.id for info in await sessions.alist()]
        assert ALICE not in stored + await sessions.aexport(stored)
        assert (await bob.get("/v1/sessions")).body == (await bob.get("/v1/approvals")).body == []
        for name in ("s", stored):
            for route in ("", "/records", "/messages", "/events"):
                assert (await bob.get(f"/v1/sessions/{name}{route}")).status == 404
            for route in ("resume", "cancel", "fork"):
                assert (await bob.post(f"/v1/sessions/{name}/{route}")).status == 404
            assert (await bob.request("DELETE", f"/v1/sessions/{name}")).status == 404
        assert (await bob.run("mine", key, session="s"))["content"] == "For the second."
        await alice.post("/v1/sessions/s/fork", name="twin")
        assert [info["id"] for info in (await bob.get("/v1/sessions")).body] == ["s"]
        assert {approval["session"] for approval in (await alice.get("/v1/approvals")).body} == {"s", "twin"}
        assert "session 'gone'" in (await alice.get("/v1/sessions/gone"))["error"]["message"]


async def test_no_answer_holds_a_key():
    app = app_with(ScriptedModel([f"It is {ALICE}", ModelError(f"Bad {ALICE}")]), access=Access(keys=ALICE))
    async with running(app, ALICE) as client:
        assert ALICE not in str([await (await client.start()).until(), (await client.run()).body])
    assert ALICE not in repr(app.access)


async def test_added_routes_are_guarded_unless_public():
    await Agent(ScriptedModel(["Hi."]), store=default_store()).arun("go", "earlier")
    app = app_with(access=Access(keys=[ALICE], shared=True, public=["/assets/*"]))
    for path in ("/assets/page", "/private"):
        app.get(path)(lambda: "here")
    async with running(app) as stranger, Client(stranger.url, ALICE) as owner:
        assert (await stranger.get("/assets/page")).body == (await owner.get("/private")).body == "here"
        assert (await stranger.get("/private")).status == 401
        assert (await stranger.get("/assets/page", {"Host": "other.test"})).status == 403
        assert (await owner.get("/v1/sessions/earlier")).status == 200


async def test_another_sites_page_cannot_drive_the_server():
    async with running(app_with(access=Access(hosts="Agents.test", origins="https://chat.test"))) as client:
        for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test", "other.test@localhost"):
            assert (await client.run(headers={"Host": host})).refusal == (403, "host_not_allowed")
        for origin in ("https://other.test", "null", "http://127.0.0.1:1"):
            assert (await client.run(headers={"Origin": origin})).refusal == (403, "origin_not_allowed")
        for kind in ("text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
            reply = await client.request("POST", RUNS, None, {"Content-Type": kind}, data='{"prompt": "go"}')
            assert reply.refusal == (415, "json_required")
        assert (await client.get("/v1/sessions")).body == []

        for allowed in (
            {"Host": "localhost:1"},
            {"Host": "[::1]"},
            {"Host": "agents.test"},
            {"Origin": client.url},
        ):
            assert (await client.run(headers=allowed)).status == 200
        asking = {"Origin": "https://chat.test", "Access-Control-Request-Method": "POST"}
        for reply in (await client.request("OPTIONS", RUNS, None, asking), await client.run(headers=asking)):
            assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, "https://chat.test")


async def test_a_network_address_needs_a_key(monkeypatch):
    def on_a_network(app):
        async def outer(scope, receive, send):
            await app({**scope, "server": ("192.0.2.1", 80)}, receive, send)

        return outer

    async with running(on_a_network(app_with())) as client:
        assert (await client.run()).refusal == (403, "key_required")
    async with running(
        on_a_network(app_with(access=Access(authenticated_elsewhere=True, shared=True)))
    ) as client:
        assert (await client.run()).status == 200
    monkeypatch.setattr("socket.create_server", lambda *args, **options: pytest.fail("it began to listen"))
    with pytest.raises(ConfigError, match="FERRULE_API_KEY"):
        serve(app_with(), "192.0.2.1")
    with pytest.raises(ConfigError, match="FERRULE_API_KEY"):
        Access(hosts="*")
    monkeypatch.setenv("FERRULE_API_KEY", " , ")
    with pytest.raises(ConfigError, match="holds no key"):
        Access()


async def test_the_body_is_limited_however_it_is_sent():
    async def pieces():
        for _ in range(3):
            yield b" " * 400

    async with running(app_with(limits=Limits(body_bytes=1000))) as client:
        assert (await client.run("x" * 900)).status == 200
        assert (await client.run("x" * 1000)).refusal == (413, "body_too_large")
        assert (await client.request("POST", RUNS, None, JSON, data=pieces())).status == 413


async def test_only_json_that_a_journal_can_hold_is_taken():
    deep = b'{"prompt": "go", "output_schema": {"const": %s}}'
    async with running(app_with()) as client:
        for body in (b"{", b'{"prompt": "\\ud800"}', b'{"prompt": "\xff"}', deep % b"NaN", b"[" * 50_000):
            assert (await client.request("POST", RUNS, None, JSON, data=body)).refusal == (
                400,
                "invalid_json",
            )
        assert (
            await client.request("POST", RUNS, None, JSON, data=deep % (b"[" * 70 + b"]" * 70))
        ).status == 400
        assert (
            await client.request("POST", RUNS, None, JSON, data=b'\xef\xbb\xbf{"prompt": "go"}')
        ).status == 200


async def test_the_rate_is_limited_for_each_key():
    app = app_with(access=Access(keys=[ALICE, BOB]), limits=Limits(requests_per_minute=1))
    async with running(app, ALICE) as alice, Client(alice.url, BOB) as bob:
        assert (await alice.get("/v1/agents")).status == 200
        refused = await alice.get("/v1/agents")
        assert refused.refusal == (429, "rate_limit_exceeded") and int(refused.headers["Retry-After"]) > 0
        assert (await bob.get("/v1/agents")).status == (await alice.get("/health")).status == 200


async def test_runs_and_open_requests_are_limited():
    model = Typist()
    async with running(app_with(model, limits=Limits(runs=1, open_requests=2))) as client:
        streams = [await client.start()]
        assert (await client.run()).refusal == (429, "too_many_runs")
        streams.append(await client.follow())
        assert (await client.get("/v1/agents")).refusal == (429, "too_many_requests")
        model.finish("One.")
        model.finish("Two.")
        for stream in streams:
            await stream.until()
        assert (await client.run())["content"] == "Two."


async def test_an_allowed_site_either_matches_or_is_refused_at_the_start():
    async with running(app_with(access=Access(origins="https://Chat.test/"))) as client:
        assert (await client.run(headers={"Origin": "https://chat.test"})).status == 200
        assert (await client.request("HEAD", "/health")).status == 200
    for host in ("https://agents.test", "*.agents.test"):
        with pytest.raises(ConfigError, match="not a host's name"):
            Access(hosts=host)


async def test_a_built_in_route_that_is_made_public_reaches_no_session():
    async with running(app_with(access=Access(keys=[ALICE], public=["/v1/*"]))) as client:
        assert (await client.get("/v1/models"))["data"][0]["id"] == "agent"
        for reply in (await client.get("/v1/sessions"), await client.run()):
            assert reply.refusal == (403, "key_required")
