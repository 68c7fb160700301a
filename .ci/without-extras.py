"""Run by install-check in the base install: what needs no extra works, and the rest names its extra."""

import asyncio
import base64
import io
from importlib.util import find_spec
from pathlib import Path

from ferrule import ConfigError, toolkits
from ferrule.codecs.media import Unfit, fit
from ferrule.codecs.profiles import Profile
from ferrule.documents import read_document
from ferrule.messages import Media

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def use(toolkit, tool, **arguments):
    return asyncio.run(toolkit[tool].execute(**arguments))


def refusal(action):
    try:
        return str(action().error)
    except (ConfigError, Unfit) as error:
        return str(error)


assert not find_spec("PIL") and not find_spec("numpy")
for name, data in {
    "a.png": PNG,
    "a.bmp": b"BM" + bytes(60),
    "a.pdf": b"%PDF-1.4",
    "a.csv": b"n\n2\n3\n",
}.items():
    Path(name).write_bytes(data)
files, image = toolkits.FileTools("."), Media("image/png", PNG)

assert use(files, "read_file", path="a.png").success and fit(image, Profile()) == image
assert "[[5]]" in use(toolkits.SqlTools("a.csv"), "query", sql="SELECT sum(n) FROM a").content
assert read_document(io.BytesIO(b"<h1>Tea</h1>"), "a.html").text == "# Tea"
for extra, action in [
    ("images", lambda: use(files, "read_file", path="a.bmp")),
    ("images", lambda: fit(image, Profile(max_image_bytes=9))),
    ("documents", lambda: use(files, "read_file", path="a.pdf")),
    ("documents", lambda: toolkits.KnowledgeTools(".")),
    ("postgres", lambda: toolkits.SqlTools("postgresql://127.0.0.1/none")),
    ("code", lambda: toolkits.CodeMode(toolkits.CalculatorTools())),
    ("search", lambda: toolkits.DuckDuckGoTools()),
    ("finance", lambda: toolkits.YFinanceTools()),
]:
    assert f"'{extra}' extra" in (said := refusal(action)), said
