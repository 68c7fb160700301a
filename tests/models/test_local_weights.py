"""Finding, downloading and converting models, against a hub on loopback."""

import os
import random
import subprocess
import sys

import pytest

from ferrule.errors import ConfigError, ModelError
from ferrule.models import Local
from ferrule.models.local import gguf_path
from ferrule.models.local.weights import DEFAULT, FALLBACK
from tests.support.tiny_model import Hub, repository

WEIGHTS = random.Random(0).randbytes(6_000_000)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_TOKEN", "stand-in")
        monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
        server.repos["acme/big"] = {"m.gguf": WEIGHTS}
        yield server
        server.open.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("acme/m-GGUF", "m-Q4_K_M.gguf"),
        ("acme/m-GGUF:q8_0", "m-Q8_0.gguf"),
        ("acme/m-GGUF:F16", "F16/m-F16-00001-of-00002.gguf"),
        ("acme/m-GGUF/m-BF16.gguf", "m-BF16.gguf"),
    ],
)
def test_a_hub_name_finds_its_file_and_then_costs_no_request(hub, name, file):
    names = ["README.md", "mmproj-F16.gguf", "m-BF16.gguf", "m-Q8_0.gguf", "m-Q4_K_M.gguf", "../Q4_K_M.gguf"]
    names += ["F16/m-F16-00002-of-00002.gguf", "F16/m-F16-00001-of-00002.gguf"]
    hub.repos["acme/m-GGUF"] = {name: name.encode() for name in names}
    path = gguf_path(name)
    assert path.read_text() == file
    assert len(list(path.parent.glob("*.gguf"))) == (2 if "-of-" in file else 1)
    hub.requests.clear()
    assert gguf_path(name) == path
    assert hub.requests == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("acme/big:Q2_K", "no Q2_K file.*m.gguf"),
        ("acme/text", "has no GGUF file"),
        ("models/missing.gguf", "neither a file nor"),
        ("qwen3", "neither a file nor"),
        ("acme/big/../../x.gguf", "neither a file nor"),
    ],
)
def test_a_wrong_name_says_what_would_work(hub, name, words):
    hub.repos["acme/text"] = {"README.md": b"."}
    with pytest.raises(ConfigError, match=words):
        gguf_path(name)


def test_a_refused_model_is_not_replaced_by_another(hub):
    with pytest.raises(ModelError, match=r"refused acme/gated .*HF_TOKEN"):
        gguf_path("acme/gated")


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_an_interrupted_download_goes_on_where_it_stopped(hub, capsys, monkeypatch, honours_ranges):
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 500_000)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    hub.break_at = 2_500_000
    with pytest.raises(ModelError, match="goes on where it stopped"):
        gguf_path("acme/big/m.gguf")
    hub.break_at, hub.honours_ranges = None, honours_ranges
    assert gguf_path("acme/big/m.gguf").read_bytes() == WEIGHTS
    assert hub.downloads[-1][1] == (2_500_000 if honours_ranges else 0)
    printed = capsys.readouterr()
    assert "Downloading acme/big/m.gguf (6 MB)" in printed.err
    assert printed.out == ""


def test_a_damaged_download_is_discarded(hub):
    hub.damages = True
    with pytest.raises(ModelError, match="damaged"):
        gguf_path("acme/big/m.gguf")
    hub.damages = False
    assert gguf_path("acme/big/m.gguf").read_bytes() == WEIGHTS


def test_two_processes_download_once(hub):
    hub.open.clear()
    code = "from ferrule.models.local import gguf_path; print(gguf_path('acme/big/m.gguf').stat().st_size)"

    def start():
        return subprocess.Popen([sys.executable, "-c", code], stdout=-1, stderr=-1, text=True)

    first = start()
    assert "Downloading" in first.stderr.readline()
    second = start()
    assert "Waiting for another process" in second.stderr.readline()
    hub.open.set()
    assert [int(process.communicate()[0]) for process in (first, second)] == [len(WEIGHTS)] * 2
    assert len(hub.downloads) == 1


def test_the_default_is_qwen_where_the_hub_has_it(hub):
    repo, _, file = DEFAULT.rpartition("/")
    hub.repos[repo] = {file: b"qwen"}
    assert gguf_path().read_bytes() == b"qwen"
    assert Local().id == DEFAULT


def test_a_refused_default_gives_way_to_smollm_converted_once(hub, capsys):
    hub.repos[FALLBACK] = repository("a", model_type="smollm3")
    model = Local(max_tokens=3, threads=1)
    assert hub.requests == []
    reply = model.invoke("Hello")
    assert (reply.content, reply.usage.model, model.id) == ("aaa", f"local:{FALLBACK}", FALLBACK)
    (line,) = capsys.readouterr().err.splitlines()
    assert "refused" in line and FALLBACK in line
    hub.requests.clear()
    assert [name for name in os.listdir(gguf_path().parent) if name[0] != "."] == ["converted-v1.gguf"]
    assert Local().id == FALLBACK
    assert hub.requests == []


def test_a_cached_smollm2_serves_until_smollm3_can_be_had_and_is_kept(hub, capsys):
    smollm2 = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    hub.repos[smollm2] = repository("a")
    cached = gguf_path(smollm2)
    assert gguf_path() == cached
    assert f"Meanwhile the embedded model is {smollm2}" in capsys.readouterr().err
    hub.status = 400
    assert gguf_path() == cached
    hub.status, hub.repos[FALLBACK] = None, repository("a", model_type="smollm3")
    assert gguf_path() == gguf_path(FALLBACK) != cached
    assert cached.exists()


def test_a_hub_that_is_down_does_not_change_the_default(hub):
    hub.status = 400
    with pytest.raises(ModelError, match="Could not download"):
        gguf_path()
    assert not any("SmolLM" in path for _, path, _ in hub.requests)


def test_a_cache_folder_that_cannot_be_made_is_named(hub, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    with pytest.raises(ModelError, match="FERRULE_CACHE_DIR"):
        gguf_path("acme/big/m.gguf")
