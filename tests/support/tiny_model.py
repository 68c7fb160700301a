"""Models of a few kilobytes for the real engine, and a model hub on loopback.

A tiny model reads one token a byte. It likes its `favourites` best, in their order, so it writes the first
of them for ever unless a grammar forbids that, or a pair in `follows` names what comes after a token.
"""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

np = pytest.importorskip("numpy", reason="needs the 'local' extra")
pytest.importorskip("xllamacpp", reason="needs the 'local' extra")

WIDTH = 64
NEWLINE = "Ċ"
PLAIN = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WITH_TOOLS = (
    "{% if tools %}<|im_start|>system\n{% for t in tools %}{{ t | tojson }}\n{% endfor %}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    '{% for c in m.tool_calls or [] %}<tool_call>\n{"name": "{{ c.function.name }}", '
    '"arguments": {{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}'
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
OTHER_FORM = WITH_TOOLS.replace("tool_call>", "function_call>")


def repository(favourites, template=PLAIN, follows=(), model_type="llama"):
    """The files of a SmolLM2 repository by name, or of a SmolLM3 one, whose weights come in two."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>", "</tool_call>"]
    special += ["<function_call>", "</function_call>"]
    special = [token for token in special if token.startswith("<|") or token in template]
    tokens = [*special, *map(chr, visible), *map(chr, range(256, 512 - len(visible))), "ÿÿ"]
    meaning, liking = np.zeros((2, len(tokens), WIDTH))
    meaning[:, 0] = 1
    for rank, token in enumerate(favourites):
        liking[tokens.index(token), 0] = 12 - rank
    for n, (before, after) in enumerate(follows, 1):
        meaning[tokens.index(before), n] = 1
        liking[tokens.index(after), n] = 20
    layer = [f"self_attn.{n}_proj" for n in "qkvo"] + [f"mlp.{n}_proj" for n in ("gate", "up", "down")]
    norms = ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm")
    tensors = {
        "embed_tokens": meaning,
        "lm_head": liking,
        **{name: np.ones(WIDTH) for name in norms},
        **{f"layers.0.{name}": np.zeros((WIDTH, WIDTH)) for name in layer},
    }
    documents = {
        "config.json": {
            **dict.fromkeys(["hidden_size", "intermediate_size"], WIDTH),
            **dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1),
            "model_type": model_type,
            "max_position_embeddings": 200_000,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10000,
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        "tokenizer.json": {
            "model": {"vocab": {token: n for n, token in enumerate(tokens)}, "merges": ["ÿ ÿ"]},
            "added_tokens": [
                {"id": n, "content": token, "special": token.startswith("<|")}
                for n, token in enumerate(special)
            ],
        },
        "tokenizer_config.json": {"chat_template": template},
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    if model_type == "llama":
        return {**files, "model.safetensors": _safetensors(tensors.items())}
    halves = {f"model-0000{n + 1}-of-00002.safetensors": list(tensors.items())[n::2] for n in range(2)}
    return files | {name: _safetensors(half) for name, half in halves.items()}


def _safetensors(tensors):
    header, data = {}, b""
    for name, tensor in tensors:
        raw = (tensor.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        full = "lm_head.weight" if name == "lm_head" else f"model.{name}.weight"
        header[full] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": offsets}
        data += raw
    index = json.dumps(header).encode()
    index += b" " * (-len(index) % 8)
    return len(index).to_bytes(8, "little") + index + data


def write_gguf(folder, favourites, template=PLAIN, follows=(), model_type="llama"):
    from ferrule.models.local.convert import convert

    sources = {}
    for name, content in repository(favourites, template, follows, model_type).items():
        sources[name] = folder / name
        sources[name].write_bytes(content)
    convert(sources, folder / "tiny.gguf", lambda count: None)
    return folder / "tiny.gguf"


class Hub(ThreadingHTTPServer):
    """Serves `repos`, a dict of files for each name, and refuses every other repository."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}
        self.requests = []
        self.break_at = None
        """No byte of a file beyond this position is sent."""
        self.honours_ranges = True
        self.damages = False
        self.status = None
        self.open = threading.Event()
        """Downloads wait while this is clear."""
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def downloads(self):
        """The path and the first byte of each."""
        return [
            (path, start) for method, path, start in self.requests if method == "GET" and "/resolve/" in path
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honours_ranges else 0
        hub.requests.append((self.command, self.path, start))
        repo, _, name = self.path.removeprefix("/api/models").strip("/").partition("/resolve/main/")
        files = hub.repos.get(repo)
        if hub.status or files is None or (name and name not in files):
            self.send_error(hub.status or (403 if files is None else 404))
            return
        listing = {"id": repo, "siblings": [{"rfilename": file} for file in files]}
        body = files[name] if name else json.dumps(listing).encode()
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        if self.command == "GET":
            hub.open.wait()
            self.wfile.write((body[::-1] if hub.damages else body)[start : hub.break_at])

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass
