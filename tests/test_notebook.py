"""`print_response` in a real Jupyter kernel."""

import pytest

PRELUDE = """
from ferrule import Agent, tool
from ferrule.testing import ScriptedModel, call
"""


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs code, and returns what was printed and the last state of each display."""
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), connection_file=str(folder / "kernel.json")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(folder))
        manager.start_kernel(cwd=folder)
    client = manager.client()

    def run(code):
        printed, displays = [], {}

        def collect(message):
            content = message["content"]
            printed.append(content.get("text", ""))
            if "display_data" in message["msg_type"]:
                displays[content["transient"]["display_id"]] = content["data"]["text/html"]

        reply = client.execute_interactive(PRELUDE + code, output_hook=collect, timeout=90)["content"]
        assert reply["status"] == "ok", reply.get("evalue")
        return "".join(printed), list(displays.values())

    try:
        client.start_channels()
        client.wait_for_ready(90)
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_markdown_is_rendered_and_a_models_html_is_not(cell):
    answer = "A **bold** List<T>.\n\n<img src=x> ![a](http://example.invalid/a.png)\n\n| a |\n|---|\n| 1 |"
    printed, [html] = cell(f"_ = Agent(ScriptedModel([{answer!r}])).print_response('Hi')")
    assert "<strong>bold</strong> List&lt;T&gt;" in html and "<td>1</td>" in html
    assert "<img" not in html and not printed


def test_a_pause_prints_the_line_that_resumes_it(cell):
    printed, _ = cell("""
pay = tool(lambda: "paid", name="pay", approval=True)
agent = Agent(ScriptedModel([call("pay"), "Done."]), tools=pay)
_ = agent.print_response("Pay.")
""")
    assert "pay needs approval" in printed
    printed, _ = cell(f"result = {printed.partition('To go on: ')[2]}print(result.messages[2].content)")
    assert printed == "paid\n"


def test_a_tool_with_the_notebooks_session_points_to_arun_where_it_works(cell):
    cell("""
import aiohttp
from aiohttp import test_utils, web

async def hello(request):
    return web.Response(text="fetched")

app = web.Application()
app.router.add_get("/", hello)
server = test_utils.TestServer(app, host="127.0.0.1")
await server.start_server()
http = aiohttp.ClientSession()

async def fetch() -> str:
    async with http.get(server.make_url("/")) as response:
        return await response.text()

agent = Agent(ScriptedModel([call("fetch"), "Done."] * 2), tools=fetch)
""")
    assert "await agent.arun" in cell("_ = agent.print_response('Fetch.')")[0]
    assert cell("print((await agent.arun('Fetch.')).messages[2].content)")[0] == "fetched\n"
