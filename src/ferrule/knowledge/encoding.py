"""The process in which the embedded model turns texts into vectors."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import tiktoken

from ferrule.knowledge.modernbert import Encoder

MAX_TOKENS = 1024
MAX_THREADS = 16

# tokenizer.json writes each byte as a visible character: itself, or else the next one from U+0100 on.
_VISIBLE = {*range(33, 127), *range(161, 173), *range(174, 256)}
_AS_BYTES = dict(enumerate((byte for byte in range(256) if byte not in _VISIBLE), 256))


class _Vocabulary(msgspec.Struct):
    vocab: dict[str, int]


class _TokenizerFile(msgspec.Struct):
    model: _Vocabulary
    pre_tokenizer: dict[str, Any]


class _Model:
    def __init__(self, config: str, tokenizer: str, weights: str) -> None:
        self._config = json.loads(Path(config).read_bytes())
        self._tokenizer = self._read_tokenizer(Path(tokenizer))
        self._encoder = Encoder(self._config, Path(weights))

    def _read_tokenizer(self, path: Path) -> tiktoken.Encoding:
        """The vocabulary is cut from one of tiktoken's, which holds it in a third of the memory of `tokenizers`."""
        file = msgspec.json.decode(path.read_bytes(), type=_TokenizerFile)
        ids = {token.translate(_AS_BYTES).encode("latin-1"): id for token, id in file.model.vocab.items()}
        for byte in range(256):  # tiktoken needs every byte. Those that the model lacks are dropped later.
            ids.setdefault(bytes([byte]), self._config["vocab_size"] + byte)
        pattern = file.pre_tokenizer["pretokenizers"][0]["pattern"]["Regex"]
        del file
        tokenizer = tiktoken.Encoding(path.name, pat_str=pattern, mergeable_ranks=ids, special_tokens={})
        ids.clear()  # It has made a copy, and keeps this one only for pickling.
        return tokenizer

    def embed(self, text: str) -> bytes:
        config = self._config
        ids = [id for id in self._tokenizer.encode_ordinary(text) if id < config["vocab_size"]]
        return self._encoder.encode(
            [config["bos_token_id"], *ids[:MAX_TOKENS], config["eos_token_id"]]
        ).tobytes()


_load = cache(_Model)
_threads = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS))


def answer(request: tuple[list[str], list[str]]) -> list[bytes]:
    files, texts = request
    return list(_threads.map(_load(*files).embed, texts))
