"""What comes back from a request. The guards are in test_http_guards.py."""

# ruff: noqa: F811
import asyncio
import codecs
import gzip
import re
import threading
import tracemalloc
import zlib

import pytest

from ferrule.toolkits import HttpTools
from tests.support.web import web  # noqa: F401


@pytest.fixture
def site(web):
    return web.site()


async def get(site, body, content_type="text/html", *, status=200, headers=None, **settings):
    url = site.add("/docs/page", body, content_type, status=status, headers=headers)
    return await HttpTools([site.host], **settings)["http_get"].execute(url=url)


async def test_json_comes_back_as_it_is(site):
    result = await get(site, '{"city": "서울"}', "application/json")
    assert (result.success, result.content) == (True, '{"city": "서울"}')


async def test_html_becomes_markdown(site):
    page = """<!doctype html><title>Tea &amp; cake</title><style>p {color: red}</style>
        <script>document.write("<p>no")</script><svg><title>icon</title><path/></svg>
        <h1>Menu</h1><p>See <a href="../shop?a=1&amp;b=2">the <b>shop</b></a>, 1 &lt; snake_case
        <p><img src="data:image/png;base64,AAAA"><a href="javascript:go()">Go</a>
        <ul><li>Green<ul><li>Sencha</ul><li>Black</ul>
        <div>One</div> <div> Two</div><![if x]>
        <table><thead><tr><th>Tea<th>Price<tbody><tr><td><div>Green</div><td>3</table>
        <pre>if a:\n    b()</pre>"""
    assert (await get(site, page)).content.split("\n\n") == [
        "Title: Tea & cake",
        "# Menu",
        f"See [the **shop**]({site.url}/shop?a=1&b=2), 1 < snake_case",
        "Go",
        "- Green\n  - Sencha\n- Black",
        "One\nTwo",
        "| Tea | Price |\n| --- | --- |\n| Green | 3 |",
        "```\nif a:\n    b()\n```",
    ]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<div><b><blockquote>" * 5_000 + "deep", "deep"),
        ("<ol>" + "<li>x" * 250 + "<li>last", "251. last"),
        ("first" + "<a " * 100_000, "first"),
        ("<script>app()</script>", "may need JavaScript"),
    ],
    ids=["deep", "long list", "unfinished tags", "empty"],
)
async def test_awkward_pages_are_read(site, page, expected):
    assert expected in (await get(site, page)).content


async def test_a_page_of_too_many_elements_says_so(site, monkeypatch):
    monkeypatch.setattr("ferrule.documents.html.MAX_ELEMENTS", 100)
    monkeypatch.setattr("ferrule.documents.html.MAX_TOKENS", 1000)
    for filler in ("<i></i>" * 101, "</x>" * 1001):
        result = await get(site, f"first{filler}last")
        assert result.content == "first\n\n[The page goes on, beyond the size that can be converted.]"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("gb2312", "gb18030", "朱镕基 𠮷"),
        ("EUC-KR", "cp949", "똠방각하"),
        ("ks_c_5601-1987", "cp949", "안녕"),
        ("cp949", "cp949", "뷁"),
        ("Shift_JIS", "cp932", "①髙"),
        ("iso-8859-1", "cp1252", "“5 €”"),
        ("koi8-r", "koi8_r", "да"),
        ("big5", "big5", "臺灣"),
    ],
)
async def test_every_way_of_declaring_a_charset(site, label, codec, text):
    for content_type, start in [
        (f'text/plain; Charset="{label}"', ""),
        (f"text/html;charset={label}", '<meta charset="utf-8">'),
        ("text/html", f"<!-- <meta charset=utf-8> {'x' * 2000} --><META CHARSET={label}>"),
        (
            "text/html; charset=nonsense",
            f"<meta content='text/html; charset={label}' http-equiv=Content-Type>",
        ),
        ("application/xhtml+xml", f"<?xml version='1.0' encoding='{label}'?>"),
        ("application/rss+xml", f'<?xml version="1.0" encoding="{label}"?>'),
    ]:
        result = await get(site, f"{start}<p>{text}</p>".encode(codec), content_type)
        assert text in result.content, content_type


@pytest.mark.parametrize(
    ("data", "content_type"),
    [
        (codecs.BOM_UTF8 + "안녕하세요".encode(), "text/plain; charset=iso-8859-1"),
        (codecs.BOM_UTF16_BE + "안녕하세요".encode("utf-16-be"), "text/html; charset=utf-8"),
        ("안녕하세요".encode("utf-16-le"), "text/plain; charset=utf-16"),
        ("<meta charset=utf-16>안녕하세요".encode(), "text/html"),
        ("안녕하세요".encode("cp949"), "text/plain"),
        ("<html><p>안녕하세요".encode(), None),
    ],
)
async def test_marks_win_and_undeclared_text_is_detected(site, data, content_type):
    assert (await get(site, data, content_type)).content == "안녕하세요"


@pytest.mark.parametrize("content_type", ["image/png", "text/plain; charset=utf-8", None])
async def test_binary_is_named_not_shown(site, content_type):
    result = await get(site, b"\x89PNG\r\n\x1a\n\0\0\0\r", content_type)
    assert re.match(r"\(Binary data of type .*, 12 bytes", result.content)


async def test_a_stray_nul_does_not_make_text_binary(site):
    assert (await get(site, "Café\0 notes", "text/plain")).content == "Café␀ notes"


async def test_an_error_keeps_its_status_and_body(site):
    result = await get(site, "<h1>Slow down</h1>", status=429, headers={"Retry-After": "7"})
    assert (result.success, result.error) == (False, f"HTTP 429 Too Many Requests from {site.url}")
    assert result.content == "# Slow down\n[Retry-After: 7]"
    assert (await get(site, "", status=204)).content == "[HTTP 204 No Content, with an empty body]"


async def test_a_broken_reply_is_a_failure(site):
    assert "broke off" in (await get(site, "half", headers={"Content-Length": "99"})).error
    assert not (await get(site, "not gzip", headers={"Content-Encoding": "gzip"})).success


async def test_a_long_reply_is_read_in_parts(site):
    text = "".join(f"{n}," for n in range(8_000))
    first = await get(site, text, "text/plain")
    start, _, note = first.content.partition("\n")
    offset = re.search(r"offset=(\d+)", note)[1]
    fetch = HttpTools([site.host])["http_get"]
    assert start + (await fetch.execute(url=f"{site.url}/docs/page", offset=offset)).content == text
    assert "past the end" in (await fetch.execute(url=f"{site.url}/docs/page", offset=10**6)).error


async def test_size_is_capped_after_decompression(site):
    assert (await get(site, gzip.compress(b"small"), headers={"Content-Encoding": "gzip"})).content == "small"
    packer = zlib.compressobj(wbits=31)
    bomb = b"".join(packer.compress(b"a" * 1_000_000) for _ in range(100)) + packer.flush()
    tracemalloc.start()
    try:
        result = await get(
            site, bomb, "text/plain", headers={"Content-Encoding": "gzip"}, max_response_size=999
        )
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()
    assert (
        result.content
        == "a" * 999 + "\n[The reply is larger than the limit of 999 bytes, and was cut there.]"
    )


def drip(started, hung_up):
    def body(request):
        started.set()
        try:
            while not hung_up.wait(0.02):
                yield b"."
        finally:
            hung_up.set()

    return body


async def test_a_slow_drip_meets_the_timeout(site):
    result = await get(site, drip(threading.Event(), threading.Event()), timeout=0.3)
    assert "timed out after 0.3 s" in result.error


async def test_cancelling_hangs_up(site):
    started, hung_up = threading.Event(), threading.Event()
    task = asyncio.create_task(get(site, drip(started, hung_up), timeout=600))
    assert await asyncio.to_thread(started.wait, 60)
    task.cancel()
    assert await asyncio.to_thread(hung_up.wait, 60)


@pytest.mark.parametrize(
    ("args", "sent", "content_type"),
    [
        ({"body": {"이름": [1, None]}}, '{"이름":[1,null]}', "application/json"),
        ({"body": '{"a":  1}'}, '{"a":  1}', "application/json"),
        ({"body": []}, "[]", "application/json"),
        ({"body": "{hello"}, "{hello", "text/plain; charset=utf-8"),
        ({"body": "a,b", "content_type": "text/csv"}, "a,b", "text/csv"),
        ({}, "", "text/plain; charset=utf-8"),
    ],
)
async def test_post_bodies(site, args, sent, content_type):
    result = await HttpTools([site.host])["http_post"].execute(url=site.add("/", "ok", status=201), **args)
    assert result.content == "ok\n[HTTP 201 Created]"
    [request] = site.requests
    assert (request.method, request.body.decode(), request.headers["content-type"]) == (
        "POST",
        sent,
        content_type,
    )


async def test_post_declares_a_write_and_shows_what_it_would_send(site):
    tools = HttpTools([site.host], approval="write")
    assert (tools["http_get"].effects, tools["http_post"].effects) == (
        {"read", "network"},
        {"network", "write"},
    )
    args = {"url": site.add("/"), "body": {"a": 1}}
    assert tools["http_post"].preview(args) == f'POST {site.url}/\n\n{{"a":1}}'
    message = await tools["http_post"].ainvoke({"id": "1", "name": "http_post", "args": args})
    assert "approval" in message.content
    smuggled = await tools["http_post"].execute(url=site.url, content_type="a/b\r\nX: y")
    assert not smuggled.success
    assert site.requests == []


async def test_a_signed_link_is_requested_as_written_also_after_a_redirect(site):
    signed = "/a%3Ab%40c?Credential=k%2F2030%2Fs3&sig=x%3a%2B%3D&q=a+b"
    site.add(signed.partition("?")[0], "file")
    tool = HttpTools([site.host])["http_get"]
    for url in (site.url + signed, site.redirect("/old", signed), site.redirect("/far", site.url + signed)):
        assert (await tool.execute(url=url)).content.startswith("file")
        assert site.requests[-1].path == signed
    await tool.execute(url=f"{site.url}/x/../한 글?rate=5%&q=é#part")
    assert site.requests[-1].path == "/%ED%95%9C%20%EA%B8%80?rate=5%25&q=%C3%A9"


async def test_an_object_is_sent_as_a_form_when_the_type_says_so(site):
    body, form = {"q": "a b&c", "n": [1, 2], "on": True, "none": None}, "application/x-www-form-urlencoded"
    await HttpTools([site.host])["http_post"].execute(url=site.add("/form"), body=body, content_type=form)
    assert site.requests[0].body == b"q=a+b%26c&n=1&n=2&on=true&none="


async def test_a_bar_in_a_cell_does_not_start_a_column(site):
    page = "<table><tr><th>a|b<th>Default<tr><td><code>int | None</code><td>3</table>"
    assert (await get(site, page)).content == "| a\\|b | Default |\n| --- | --- |\n| `int \\| None` | 3 |"
