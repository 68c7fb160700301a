"""Ollama's window, against a stand-in and against a real server with very small models."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import time

import pytest
from click.testing import CliRunner

from ferrule import Agent, Hook, tool
from ferrule.cli import main
from ferrule.errors import ContextOverflow, ModelError
from ferrule.models import Ollama
from tests.support.provider import Raw


@pytest.mark.parametrize(
    ("trained", "parameters", "variable", "settings", "window"),
    [
        (262_144, "", "", {}, 32_768),
        (8192, "", "", {}, 8192),
        (262_144, "", "65536", {}, 65_536),
        (262_144, "top_k 20\nnum_ctx     16384", "65536", {}, 16_384),
        (262_144, "num_ctx 16384", "", {"context_window": 100_000}, 100_000),
        (8192, "", "", {"context_window": 100_000}, 8192),
        (262_144, "", "", {"extra_body": {"options": {"num_ctx": 5000}}}, 5000),
        (None, "", "many", {}, 32_768),
    ],
)
def test_the_window_is_asked_for_and_known(
    serve, monkeypatch, trained, parameters, variable, settings, window
):
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    provider = serve("Done")
    provider.description["model_info"]["qwen3.context_length"] = trained
    provider.description["parameters"] = parameters
    model = Ollama("qwen3", provider.url, **settings)
    model.invoke("Hi")
    [body] = provider.requests
    assert (body["options"], body["truncate"], body["shift"]) == ({"num_ctx": window}, False, False)
    assert model.context_window == window


def test_a_window_that_does_not_fit_in_memory_is_halved(serve):
    too_large = Raw({"error": "model requires more system memory (9.1 GiB) than is available (7.0 GiB)"}, 500)
    provider = serve(too_large, "Done", "Done")
    model = Ollama("qwen3", provider.url)
    assert "more system memory" in next(event.text for event in list(model.stream("Hi")))
    model.invoke("Hi")
    assert [body["options"]["num_ctx"] for body in provider.requests] == [32_768, 16_384, 16_384]
    assert model.context_window == 16_384


# SmolLM2's own template leaves tools out. This one is ChatML with calls in the Hermes form.
MODELFILE = '''
PARAMETER temperature 0
PARAMETER num_thread 1
TEMPLATE """{{- if or .System .Tools }}<|im_start|>system
{{ .System }}{{ if .Tools }}
You can call these functions:
<tools>
{{ range .Tools }}{{ json . }}
{{ end }}</tools>
To call one, reply with:
<tool_call>
{"name": NAME, "arguments": OBJECT}
</tool_call>{{ end }}<|im_end|>
{{ end }}
{{- range .Messages }}
{{- if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
<tool_response>
{{ .Content }}
</tool_response><|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}
{{- end }}<|im_start|>assistant
"""
'''


@pytest.fixture(scope="module")
def real_ollama(tmp_path_factory):
    """The address of a server that has the models `small` and `tiny`."""
    from ferrule.models.local import gguf_path
    from tests.support.tiny_model import NEWLINE, write_gguf

    if not shutil.which("ollama"):
        pytest.skip("needs ollama on PATH")
    home = tmp_path_factory.mktemp("ollama")
    files = {
        "small": gguf_path("HuggingFaceTB/SmolLM2-135M-Instruct"),
        # It says "K", and reads thousands of tokens in a moment, for which `small` takes minutes.
        "tiny": write_gguf(
            home, ["<|im_end|>", "}", '"', ":", ",", "{"], follows=[(NEWLINE, "K"), ("K", "<|im_end|>")]
        ),
    }
    log = home / "server.log"
    settings = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_NO_CLOUD": "1"}
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["ollama", "serve"], env={**settings, "OLLAMA_HOST": "127.0.0.1:0"}, stdout=output, stderr=output
        ) as server,
    ):
        try:
            while not (listening := re.search(r"Listening on (127\.0\.0\.1:\d+)", log.read_text())):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            settings["OLLAMA_HOST"] = listening[1]
            for name, file in files.items():
                (home / "Modelfile").write_text(f"FROM {file}{MODELFILE}")
                subprocess.run(
                    ["ollama", "create", name], cwd=home, env=settings, check=True, capture_output=True
                )
            yield listening[1]
        finally:
            server.terminate()


@pytest.fixture
def small(real_ollama, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", real_ollama)
    return "small"


@pytest.mark.embedded
def test_a_run_of_several_steps_keeps_a_history_beyond_ollamas_default_window(small):
    pages = []

    @tool
    def next_page() -> str:
        """Read the next page of the log."""
        pages.append(" ".join(f"Entry {number}: all is well." for number in range(100, 250)))
        return pages[-1]

    class ReadTwoPages(Hook):
        """A model this small calls no tool unless it must."""

        async def around_model(self, request, context, proceed):
            return await proceed(
                dataclasses.replace(request, tool_choice="required" if len(pages) < 2 else "none")
            )

    model = Ollama("tiny", max_tokens=200)
    result = Agent(model, tools=[next_page], hooks=ReadTwoPages()).run(
        "Read the log, and say how things are."
    )
    read = [message.usage.input_tokens for message in result.messages if message.role == "assistant"]
    assert (model.context_window, len(pages), result.content) == (32_768, 2, "K")
    assert read[0] + len(pages[0]) < read[1] and len("".join(pages)) < read[2] > 7000


@pytest.mark.embedded
def test_a_real_ollama_refuses_what_does_not_fit_and_cuts_nothing(small):
    history = [("user", "word " * 300), ("assistant", "Noted.")] * 4
    with pytest.raises(ContextOverflow):
        Ollama(small, context_window=512).invoke([*history, "Go on."])
    with pytest.raises(ModelError, match="ollama pull absent"):
        Ollama("absent").invoke("Hi")


@pytest.mark.embedded
def test_the_check_passes_against_a_real_ollama(small):
    done = CliRunner().invoke(main, ["models", "check", f"ollama:{small}", "--max-tokens", "40", "--json"])
    outcomes = {one["name"]: one["outcome"] for one in json.loads(done.stdout)["checks"]}
    assert (done.exit_code, outcomes["image"]) == (0, "unable")
    assert {outcomes[name] for name in ("answer", "stream", "schema")} == {"ok"}
