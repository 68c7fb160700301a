"""Every ```python block of the manual and every example runs, with a stand-in for real models."""

import ast
import asyncio
import inspect
import json
import re
import runpy
import sys
import types
from pathlib import Path

import pytest

from ferrule import Sessions, models
from ferrule.models.hosted import HostedModel
from ferrule.testing import ScriptedModel, call
from tests.support.processes import require_sandbox

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SANDBOXED = re.compile(r"\b(Shell|Python)Tools\(")


def sample(schema, root):
    """The plainest value that fits a schema."""
    if "$ref" in schema:
        return sample(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return sample(options[0], root)
    match schema.get("type"):
        case "object":
            return {key: sample(field, root) for key, field in schema.get("properties", {}).items()}
        case "array":
            return [sample(schema.get("items", {}), root)] * max(schema.get("minItems", 1), 1)
        case "integer" | "number":
            return schema.get("minimum", 1)
        case "boolean":
            return True
    return "text"


def short_answer(request):
    schema = request.output_schema
    return json.dumps(sample(schema, schema)) if schema else "A short answer."


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    stand_in = ScriptedModel(short_answer)
    for kind in (HostedModel, models.Local):
        monkeypatch.setattr(kind, "generate", staticmethod(stand_in.generate))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page_runs(page, monkeypatch, tmp_path):
    text = page.read_text("utf-8")
    if any(map(SANDBOXED.search, BLOCK.findall(text))):
        require_sandbox(tmp_path)
    module = types.ModuleType("manual_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with asyncio.Runner() as runner:
        for block in BLOCK.finditer(text):
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            code = compile(source, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(outcome := eval(code, vars(module))):
                runner.run(outcome)


def test_the_readme_example_pauses_and_refunds_only_once_approved(monkeypatch, capsys):
    model = ScriptedModel(
        [call("refund", order=17, amount=250), lambda request: request.messages[-1].content]
    )
    monkeypatch.setattr(models.Local, "generate", staticmethod(model.generate))
    (example,) = BLOCK.findall((ROOT / "README.md").read_text("utf-8"))
    exec(example, names := {})
    assert capsys.readouterr().out == "paused\nRefunded 250 euros on order 17.\n"
    records = [record.type for record in Sessions("runs.db").records(names["result"].session)]
    assert records.index("approval_asked") < records.index("decided") < records.index("call_started")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_runs(example, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples/README.md"], ids=lambda path: path.name)
def test_links_lead_to_files(page):
    """The site's build checks links to pages and their anchors, but not those to other files or to folders."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).is_file()] == []
