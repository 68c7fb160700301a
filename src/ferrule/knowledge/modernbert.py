"""The forward pass of a ModernBERT encoder, from its published weights.

It is a few matrix products, so NumPy runs it with no inference engine and no converted copy of the model.
llama.cpp gave the same vectors at half the speed, in twice the memory.
"""

import json
import threading
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


class Encoder:
    def __init__(self, config: dict[str, Any], weights: Path) -> None:
        if (config["model_type"], config["hidden_activation"]) != ("modernbert", "silu"):
            raise ValueError("it is not a ModernBERT model with SiLU activations")
        self._config = config
        places = _places(weights)
        self._table = places.pop("embeddings.tok_embeddings.weight")
        self._file, self._file_lock = weights.open("rb", buffering=0), threading.Lock()
        # Transposed once, which makes the products for a short text a third quicker.
        self._weights = {
            name: _floats(np.memmap(weights, mode="r", **at)).T.copy() for name, at in places.items()
        }

    def encode(self, ids: list[int]) -> Floats:
        """The final state of the first token, which stands for the whole text."""
        config, places = self._config, np.arange(len(ids))
        too_far = np.abs(places[:, None] - places) > config["local_attention"] // 2
        window = np.where(too_far, np.float32(-np.inf), np.float32(0))
        angles = {kind: self._angles(len(ids), config[f"{kind}_rope_theta"]) for kind in ("global", "local")}
        state = self._normalized(self._token_rows(ids), "embeddings.norm")
        for number in range(config["num_hidden_layers"]):
            layer, is_local = f"layers.{number}", number % config["global_attn_every_n_layers"]
            seen = self._normalized(state, f"{layer}.attn_norm") if number else state
            how = (angles["local"], window) if is_local else (angles["global"], None)
            state += self._linear(self._attend(seen, layer, *how), f"{layer}.attn.Wo")
            if number == config["num_hidden_layers"] - 1:
                state = state[:1]
            widened = self._linear(self._normalized(state, f"{layer}.mlp_norm"), f"{layer}.mlp.Wi")
            value, gate = np.split(widened, 2, axis=1)
            half = value * 0.5
            activated = (np.tanh(half) + 1) * half  # SiLU, without overflow.
            state += self._linear(activated * gate, f"{layer}.mlp.Wo")
        first: Floats = self._normalized(state, "final_norm")[0]
        return first

    def _token_rows(self, ids: list[int]) -> Floats:
        """The table is most of the file, and a text needs few rows. Mapped, each would bring its neighbours too."""
        rows = np.empty((len(ids), self._table["shape"][1]), self._table["dtype"])
        with self._file_lock:
            for id, row in zip(ids, rows, strict=True):
                self._file.seek(self._table["offset"] + id * row.nbytes)
                row[:] = np.frombuffer(self._file.read(row.nbytes), row.dtype)
        return _floats(rows)

    def _attend(self, state: Floats, layer: str, angles: Floats, window: Floats | None) -> Floats:
        parts = self._linear(state, f"{layer}.attn.Wqkv")
        heads = self._config["num_attention_heads"]
        query, key, value = parts.reshape(len(state), 3, heads, -1).transpose(1, 2, 0, 3)
        scores = _rotated(query * query.shape[-1] ** -0.5, angles) @ _rotated(key, angles).transpose(0, 2, 1)
        if window is not None:
            scores += window
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        mixed: Floats = scores @ value / scores.sum(axis=-1, keepdims=True)
        return mixed.transpose(1, 0, 2).reshape(state.shape)

    def _angles(self, length: int, theta: float) -> Floats:
        """The cosines and sines that tell attention each token's position."""
        size = self._config["hidden_size"] // self._config["num_attention_heads"]
        turns = np.outer(np.arange(length), theta ** -(np.arange(0, size, 2) / size))
        return np.array([np.cos(turns), np.sin(turns)], np.float32)

    def _linear(self, state: Floats, name: str) -> Floats:
        return state @ self._weights[f"{name}.weight"]

    def _normalized(self, state: Floats, name: str) -> Floats:
        centred = state - state.mean(axis=-1, keepdims=True)
        spread = np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + self._config["norm_eps"])
        scaled: Floats = centred / spread * self._weights[f"{name}.weight"]
        return scaled


def _rotated(heads: Floats, angles: Floats) -> Floats:
    (first, second), (cos, sin) = np.split(heads, 2, axis=-1), angles
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def _places(path: Path) -> dict[str, dict[str, Any]]:
    """Where each tensor is in a safetensors file. That format's library cannot give NumPy bfloat16."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, 1 << 24)))
    header.pop("__metadata__", None)
    return {
        name: {
            "dtype": _STORED_AS[entry["dtype"]],
            "offset": 8 + length + entry["data_offsets"][0],
            "shape": tuple(entry["shape"]),
        }
        for name, entry in header.items()
    }


def _floats(stored: NDArray[Any]) -> Floats:
    if stored.dtype == np.uint16:  # A bfloat16 is the upper half of a float32.
        return (np.array(stored, np.uint32) << 16).view(np.float32)
    return np.array(stored, np.float32)
