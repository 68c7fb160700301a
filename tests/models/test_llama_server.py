"""The HTTP client against a real llama.cpp server."""

import http.client
import json
import shutil
import socket
import subprocess
import time

import pytest
from click.testing import CliRunner

from ferrule import Agent, tool
from ferrule.cli import main
from ferrule.errors import ContextOverflow
from ferrule.models import OpenAIChat

pytestmark = [
    pytest.mark.embedded,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server (llama.cpp) on PATH"),
]

# SmolLM2's own template leaves tools out. This one is ChatML with calls in the Hermes form.
TEMPLATE = r"""
{%- if tools -%}
{{ '<|im_start|>system\nYou can call these functions:\n<tools>\n' }}
{%- for tool in tools %}{{ tool.function | tojson }}{{ '\n' }}{% endfor -%}
{{ '</tools>\nTo call one, reply with:\n<tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>\n' }}
{{- 'Once you have its result, answer in one plain sentence.<|im_end|>\n' }}
{%- endif -%}
{%- for message in messages -%}
{%- if message.role == 'tool' -%}
{{ '<|im_start|>user\nThe result is ' + message.content + '. Tell me in words.<|im_end|>\n' }}
{%- else -%}
{{ '<|im_start|>' + message.role + '\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] -%}
{{ '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}\n</tool_call>' }}
{%- endfor -%}
{{ '<|im_end|>\n' }}
{%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif -%}
"""


def is_ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture
def base_url(tmp_path, request):
    from ferrule.models.local.weights import gguf_path

    small = getattr(request, "param", None)
    template, log = tmp_path / "tools.jinja", tmp_path / "server.log"
    template.write_text(TEMPLATE)
    command = ["llama-server", "-m", gguf_path(small), "--jinja"]
    command += ["--chat-template-file", template] if small else []
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command += [
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--ctx-size",
        "1024",
        "--parallel",
        "1",
        "--threads",
        "1",
    ]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not is_ready(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_a_tool_call_through_llama_server(base_url):
    asked = []

    @tool
    def stock(sku: str) -> int:
        """Count the units in stock of one SKU."""
        asked.append(sku)
        return 4817

    model = OpenAIChat("any", base_url, temperature=0, max_tokens=60)
    with Agent(model, tools=[stock], max_steps=3).stream("How many units of SKU K7 are in stock?") as events:
        shown = "".join(event.text for event in events if event.type == "text_delta")
    assert asked == ["K7"]
    assert "4817" in events.result.content.replace(",", "")
    assert "tool_call" not in shown
    assert events.result.usage.input_tokens > 100
    with pytest.raises(ContextOverflow):
        model.invoke("word " * 2000)


@pytest.mark.parametrize("base_url", ["HuggingFaceTB/SmolLM2-135M-Instruct"], indirect=True)
def test_the_check_passes_against_llama_server(base_url):
    words = ["models", "check", "llamacpp:any", "--base-url", base_url, "--max-tokens", "40", "--json"]
    done = CliRunner().invoke(main, words)
    outcomes = {one["name"]: one["outcome"] for one in json.loads(done.stdout)["checks"]}
    assert (done.exit_code, outcomes["image"], outcomes["stream"], outcomes["schema"]) == (
        0,
        "unable",
        "ok",
        "ok",
    )
