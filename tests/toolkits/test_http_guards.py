"""Addresses other than loopback appear only as arguments of pure functions. Nothing can connect to them."""

# ruff: noqa: F811
import json
import ssl
import subprocess
from shutil import which

import pytest

from ferrule.errors import ConfigError, ToolError
from ferrule.runtime.protected import redact
from ferrule.toolkits import HttpTools
from ferrule.toolkits.http.guard import Guard, as_address, is_public, read_url
from tests.support.web import web  # noqa: F401

TOKEN = "Bearer s3cr3t/t0ken+value=="


async def get(url, allowed=None, **settings):
    return await HttpTools(allowed, **settings)["http_get"].execute(url=url)


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_the_list_is_checked_on_every_redirect(web, status):
    a, b = web.site(), web.site()
    a.redirect("/hop", b.add("/secret", "secret"), status)
    refused = await get(a.redirect("/old", "/hop", status), [a.host])
    assert not refused.success
    assert f"{b.url} is not an allowed domain" in refused.error
    assert b.requests == []
    moved = await get(a.redirect("/moved", a.add("/new", "here"), status), [a.host])
    assert moved.content == f"here\n[Redirected to {a.url}/new]"


async def test_another_name_for_the_same_server_is_another_host(web):
    site = web.site()
    result = await get(site.redirect("/old", f"//localhost:{site.port}/new"), ["127.0.0.1"])
    assert "localhost" in result.error
    assert [request.path for request in site.requests] == ["/old"]


async def test_redirects_end(web):
    site = web.site()
    assert "more than 10 times" in (await get(site.redirect("/loop", "/loop"), [site.host])).error
    assert "not a full http" in (await get(site.redirect("/file", "file:///nothing"), [site.host])).error


async def test_a_posted_body_stays_with_its_origin(web):
    a, b = web.site(), web.site()
    post = HttpTools([a.host, b.host])["http_post"]
    await post.execute(url=a.redirect("/same", a.add("/new"), 307), body="x")
    assert a.requests[-1][:2] == ("POST", "/new")
    assert "not sent on" in (await post.execute(url=a.redirect("/away", b.add("/"), 307), body="x")).error
    await post.execute(url=a.redirect("/done", b.url, 303), body="x")
    assert [(request.method, request.body) for request in b.requests] == [("GET", b"")]


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "127.0.0.1.", "１２７.0.0.1"),
        *("[::ffff:127.0.0.1]", "[::ffff:7f00:1]", "localhost", "LOCALHOST.", "app.localhost", "inside.test"),
    ],
)
async def test_loopback_is_refused_however_it_is_spelt(web, host):
    site = web.site()
    web.names.add("inside.test")
    assert "private, loopback or reserved" in (await get(f"http://{host}:{site.port}/")).error
    assert site.requests == []


async def test_only_a_host_that_is_itself_listed_may_be_private(web):
    site = web.site()
    site.add("/", "hello")
    web.names |= {"inside.test", "sub.inside.test"}
    assert (await get(f"http://inside.test:{site.port}/", ["*", "inside.test"])).content == "hello"
    assert web.lookups == ["inside.test"]  # One answer is both judged and used.
    assert "private" in (await get(f"http://sub.inside.test:{site.port}/", ["inside.test"])).error
    assert len(site.requests) == 1
    assert "unknown.test was not found" in (await get(f"http://unknown.test:{site.port}/")).error


async def test_a_public_site_is_reached_but_cannot_redirect_inwards(web, monkeypatch):
    public, private = web.site(), web.site()
    web.names.add("public.test")
    monkeypatch.setattr("ferrule.toolkits.http.guard.is_public", lambda address: True)
    public.redirect("/old", f"http://localhost:{private.port}/")
    assert "private" in (await get(f"http://public.test:{public.port}/old")).error
    assert (len(public.requests), private.requests) == (1, [])


def test_which_addresses_are_public():
    hidden = """0 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 169.254.1.1 192.0.0.9 198.18.0.1
        224.0.0.1 240.0.0.1 255.255.255.255 0xa.1 012.1
        :: ::1 ::10.0.0.1 ::ffff:10.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1
        64:ff9b:1::1 2002:a00:1:: 2001::1 2001:db8::1 fc00::1 fe80::1 fe80::1%lo fec0::1 ff0e::1"""
    assert [host for host in hidden.split() if is_public(as_address(host))] == []
    assert all(
        is_public(as_address(host)) for host in ("11.0.0.1", "2a00::1", "::ffff:b00:1", "64:ff9b::b00:1")
    )
    assert not Guard(["a.test"], None).may_connect(read_url("http://a.test"), "169.254.1.1")
    assert Guard(["169.254.1.1"], None).may_connect(read_url("http://169.254.1.1"), "169.254.1.1")


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("A.test", "http://a.test https://x.y.A.test.:8443", "http://nota.test http://a.test.b.test"),
        (
            "a.test",
            "http://a.test#@b.test",
            r"http://a.test@b.test http://b.test\.a.test ftp://a.test a.test",
        ),
        ("*.a.test", "http://x.a.test", "http://a.test"),
        ("a.test:443", "https://a.test", "http://a.test https://a.test:444"),
        ("a.test:80", "http://a.test", "http://a.test:81"),
        ("https://a.test/", "https://a.test", "http://a.test:443 https://a.test:444"),
        ("예시.test", "http://예시.test http://xn--vv4b11d.test", "http://test"),
        ("::1", "http://[0::1]:1", "http://127.0.0.1"),
        ("[::1]:8000", "http://[::1]:8000", "http://[::1]"),
    ],
)
def test_what_an_entry_covers(entry, allowed, refused):
    guard = Guard([entry], None)
    for url in allowed.split():
        guard.check(read_url(url))
    for url in refused.split():
        with pytest.raises(ToolError):
            guard.check(read_url(url))


async def test_an_empty_list_allows_nothing(web):
    assert "Allowed: none" in (await get(web.site().url, [])).error


@pytest.mark.parametrize(
    "settings",
    [
        *({"allowed_domains": [entry]} for entry in ("", "a.test/path", "a.test,b.test", "a:b", 5)),
        {"allowed_domains": ["me:hunter2@a.test"]},
        {"headers": {"X-Key": "hunter2"}},
        {"headers": {"X-Key": "hunter2"}, "allowed_domains": ["a.test", "b.test"]},
        {"headers": {"localhost": {"X-Key": "hunter2"}}},
        {"headers": {"a.test": {"X-Key": "hunter2\n"}}},
        {"headers": {"a.test": {"X-Key": None}}},
        {"timeout": 0},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ConfigError) as caught:
        HttpTools(**settings)
    assert "hunter2" not in str(caught.value)


async def test_headers_never_cross_hosts(web):
    a, b = web.site(), web.site()
    settings = {"allowed": ["127.0.0.1", "localhost"], "headers": {a.host: {"X-Key": TOKEN}}}
    await get(a.redirect("/old", b.add("/")), **settings)
    await get(b.url, **settings)
    await get(f"http://localhost:{a.port}/", **settings)
    assert [request.headers.get("x-key") for request in a.requests + b.requests] == [TOKEN, None, None, None]


def test_headers_go_only_to_their_own_host_over_tls():
    guard = Guard(["a.test"], {"X-Key": TOKEN})
    urls = [
        "https://a.test/x",
        "http://a.test",
        "http://a.test:443",
        "https://a.test:444",
        "https://x.a.test",
    ]
    assert [url for url in urls if guard.headers_for(read_url(url))] == urls[:1]
    assert Guard(["http://a.test"], {"X-Key": TOKEN}).headers_for(read_url("http://a.test"))


async def test_an_echoed_header_is_hidden(web):
    site = web.site()
    headers = {
        "Authorization": TOKEN,
        "X-Pin": "90817a",
        "Cookie": "a=crumb1; b=crumb2",
        "Accept": "text/x-long-name",
    }
    tools = HttpTools([site.host], headers=headers)
    pages = [
        site.add("/json", lambda request: [json.dumps(request.headers).replace("/", "\\/")], status=401),
        site.add("/html", f"<p>{TOKEN[7:].replace('+', '&#43;')} crumb2", "text/html"),
        site.add("/edge", "." * 27_995 + TOKEN[7:]),
        site.redirect("/query", "/html?t=s3cr3t%2Ft0ken%2Bvalue%3D%3D"),
        site.redirect("/refused", "ftp://90817a"),
    ]
    for url in pages:
        result = await tools["http_get"].execute(url=url)
        shown = f"{result} {tools} {[(tool.description, tool.parameters) for tool in tools]}"
        assert "[reda" in shown, url
        assert not any(secret in shown for secret in ("s3cr", "90817a", "crumb")), url
    assert site.requests[0].headers["authorization"] == TOKEN
    assert redact(f"{TOKEN[7:]} text/x-long-name") == "[redacted] text/x-long-name"


async def test_a_proxy_does_not_get_around_the_guards(web, monkeypatch):
    proxy, private = web.site(), web.site()
    proxy.add("http://a.test/", "proxied")
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://me:hunter2@{proxy.host}")
    assert "trust_proxy=True" in (await get("http://a.test/")).error
    assert "private" in (await get(private.url, trust_proxy=True)).error
    assert proxy.requests == private.requests == []
    assert (await get("http://a.test/", ["a.test"])).content == "proxied"
    assert (await get("http://a.test/", trust_proxy=True)).content == "proxied"
    tunnel = await get("https://a.test/", ["a.test"], headers={"X-Key": TOKEN})
    assert tunnel.error == "The request to https://a.test failed: the proxy answered 404."
    assert "x-key" not in proxy.requests[-1].headers


@pytest.mark.skipif(not which("openssl"), reason="needs openssl to make a certificate")
async def test_certificates_are_checked(web, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a.test"
    extras = ["-addext", "subjectAltName=DNS:a.test", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *extras], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    site = web.site(tls)
    site.add("/", "secure")
    web.names.add("a.test")
    host = f"a.test:{site.port}"
    assert "certificate" in (await get(f"https://{host}/", [host])).error
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert (await get(f"https://{host}/", [host], headers={"X-Key": TOKEN})).content == "secure"
    assert site.requests[0].headers["x-key"] == TOKEN
