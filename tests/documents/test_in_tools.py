"""Documents through `read_file`, `grep`, `http_get` and `--attach`."""

# ruff: noqa: F811
import json

import pytest

from ferrule import ConfigError
from ferrule.documents.viewing import with_attachments
from ferrule.models import Ollama
from ferrule.toolkits import FileTools, HttpTools
from tests.cli.conftest import ferrule, provider  # noqa: F401
from tests.support.documents import SCAN, docx, pdf, png
from tests.support.web import web  # noqa: F401


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "report.pdf": pdf("Nothing here.", "The walnut harvest\nwas good.", SCAN),
        "memo.docx": docx("First.", "A walnut tree."),
        "broken.pdf": b"%PDF-1.7 and no more",
        "page.html": b"<p>walnut</p>",
        "dot.png": png(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)


async def call(name, **arguments):
    return await FileTools()[name].execute(**arguments)


async def test_grep_finds_words_in_documents_and_names_what_it_could_not_read():
    *hits, note = (await call("grep", pattern="walnut")).content.splitlines()
    assert hits == [
        "memo.docx:3:A walnut tree.",
        "page.html:1:<p>walnut</p>",
        "report.pdf:4:[page 2] The walnut harvest",
    ]
    assert "broken.pdf (it is damaged" in note and "report.pdf (page 3: only pictures, as in a scan)" in note


async def test_read_file_goes_to_a_page_or_to_the_line_that_grep_gave():
    assert (await call("read_file", path="report.pdf", offset=4)).content.startswith("4|The walnut harvest\n")
    assert (await call("read_file", path="report.pdf", page=2, limit=2)).content.splitlines() == [
        "3|[Page 2]",
        "4|The walnut harvest",
        "[More follows. Continue with offset=5.]",
    ]
    assert "no page 9. Its last is page 3" in (await call("read_file", path="report.pdf", page=9)).error
    assert "has no pages" in (await call("read_file", path="memo.docx", page=2)).error
    assert (await call("read_file", path="broken.pdf")).error.startswith("broken.pdf is damaged")


async def test_read_file_shows_an_image_and_the_source_of_a_web_page():
    [image] = (await call("read_file", path="dot.png")).media
    assert (image.mime, image.data, image.name) == ("image/png", png(), "dot.png")
    assert (await call("read_file", path="page.html")).content == "1|<p>walnut</p>"


async def test_http_get_reads_documents_whatever_their_type_says(web):
    site = web.site()

    async def get(path, body, content_type, **settings):
        return await HttpTools([site.host], **settings)["http_get"].execute(
            url=site.add(path, body, content_type)
        )

    assert (await get("/a", pdf("Walnuts"), "application/pdf")).content == "[Page 1]\nWalnuts"
    assert (await get("/b", docx("Walnuts"), "application/octet-stream")).content == "Walnuts"
    assert (await get("/login.pdf", "<p>Sign in", "text/html")).content == "Sign in"
    assert "scan.pdf has no text" in (await get("/scan.pdf", pdf(SCAN), "application/pdf")).error
    assert (
        "max_response_size" in (await get("/c", pdf("Long"), "application/pdf", max_response_size=99)).error
    )


def test_attach_sends_a_pdf_as_it_is_and_other_documents_as_text(ferrule, provider):
    provider.script += ["Fine."]
    assert ferrule("run", "Sum up", "--attach", "memo.docx", "--attach", "report.pdf").exit_code == 0
    sent = json.dumps(provider.requests[0])
    assert "Sum up" in sent and r"The file memo.docx:\nFirst.\n\nA walnut tree." in sent
    assert "data:application/pdf;base64" in sent


def test_a_model_that_takes_no_pdf_gets_its_text():
    model = Ollama("any", "http://127.0.0.1:9")
    [text] = with_attachments("Sum up", ["report.pdf"], model)
    assert "[Page 2]\nThe walnut harvest" in text and "[Page 3]\n[Not read" in text
    with pytest.raises(ConfigError, match=r"broken\.pdf is damaged"):
        with_attachments("Sum up", ["broken.pdf"], model)
