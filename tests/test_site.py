"""The manual as a site: it builds strictly, shows what GitHub shows, and is searched with no other host."""

import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from markdown_it import MarkdownIt

import dev
from tests.studio.conftest import browser  # noqa: F401 (a fixture)
from tests.test_docs import PAGES, ROOT

pytest.importorskip("zensical", reason="pip install zensical")
pytestmark = pytest.mark.xdist_group("site")


def copy_manual(folder):
    dev.copy_manual(folder / "site/pages")
    shutil.copy(ROOT / "zensical.toml", folder)


def build(folder):
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    copy_manual(folder)
    done = build(folder)
    assert done.returncode == 0, done.stdout
    return folder / "site/html"


def address(page):
    return "" if page.name == "README.md" else f"{page.relative_to(ROOT).with_suffix('')}/"


def test_a_broken_link_or_anchor_fails_the_build(tmp_path):
    copy_manual(tmp_path)
    with (tmp_path / "site/pages/docs/tools.md").open("a") as page:
        page.write("\n[One](no-such-page.md) and [two](agents.md#no-such-heading).\n")
    done = build(tmp_path)
    assert done.returncode and "page does not exist" in done.stdout and "anchor does not exist" in done.stdout


def test_every_page_is_in_the_menu_and_in_the_readme():
    menu, readme = (ROOT / "zensical.toml").read_text("utf-8"), (ROOT / "README.md").read_text("utf-8")
    names = [page.relative_to(ROOT).as_posix() for page in PAGES if page.name != "README.md"]
    assert [name for name in names if f'"{name}"' not in menu or f"]({name})" not in readme] == []


def test_pages_have_the_same_lists_tables_and_code_as_on_github(site):
    """The site's Markdown is stricter: a list needs a blank line before it, and four spaces to nest."""

    def outline(html):
        return re.findall(r"<(h[1-6]|ul|ol|li|table|tr|pre)\b", html)

    def differs(page):
        built = (site / address(page) / "index.html").read_text("utf-8")
        article = built[built.index("<article") : built.index("</article>")]
        return outline(article) != outline(MarkdownIt().enable("table").render(page.read_text("utf-8")))

    assert [page.name for page in PAGES if differs(page)] == []


def test_a_search_leads_to_its_section_and_no_other_host_is_asked(site, browser):  # noqa: F811
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin, foreign = f"http://127.0.0.1:{server.server_port}/", []
        try:
            page = browser.new_page()
            page.route(
                lambda url: not url.startswith(origin),
                lambda route: (foreign.append(route.request.url), route.abort()),
            )
            page.goto(origin)
            page.get_by_role("button", name="Search").click()
            page.get_by_role("combobox").fill("Idempotency-Key header")
            page.get_by_role("option", name="Retries").first.click()
            page.wait_for_url(re.compile(r"/docs/server/.*#retries"))
        finally:
            server.shutdown()
    assert foreign == []
