"""The safetensors weights of SmolLM2 and SmolLM3, rewritten as a GGUF file without torch."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from ferrule.models.local.metadata import smollm3_template

_Kind = gguf.GGMLQuantizationType
_Token = gguf.TokenType
# Narrower models than this lose too much at four bits.
_FOUR_BIT_WIDTH = 2048
# Quantising makes several passes over its input, which are quick while it fits the CPU's cache.
_ROWS_AT_ONCE = 64


def convert(sources: dict[str, Path], target: Path, advance: Callable[[int], None]) -> None:
    """Write `target` from the repository's files, given by name. `advance` is told of the bytes read."""
    config = json.loads(sources["config.json"].read_bytes())
    writer = gguf.GGUFWriter(target, "smollm3" if config.get("model_type") == "smollm3" else "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, config, sources)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _tensors([path for name, path in sources.items() if name.endswith(".safetensors")]):
        if count := heads.get(name.split(".")[-2]):
            # Transformers rotates the two halves of a head; llama.cpp rotates neighbouring pairs.
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        new_name = names.get_name(name, try_suffixes=(".weight",)) or name
        if tensor.ndim == 1:
            writer.add_tensor(new_name, _widen(tensor))
        else:
            coarse = config["hidden_size"] >= _FOUR_BIT_WIDTH and "layers" in name
            kind = _Kind.Q4_0 if coarse else _Kind.Q8_0
            writer.add_tensor(new_name, _quantize(tensor, kind), raw_dtype=kind)
        advance(tensor.nbytes)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(shards: list[Path]) -> Iterator[tuple[str, NDArray[Any]]]:
    for shard in shards:
        weights = np.memmap(shard, np.uint8, "r")
        start = 8 + int.from_bytes(weights[:8].tobytes(), "little")
        entries = json.loads(weights[8:start].tobytes())
        entries.pop("__metadata__", None)
        for name, entry in entries.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}, not BF16")
            first, last = entry["data_offsets"]
            yield (
                name,
                np.asarray(weights[start + first : start + last]).view(np.uint16).reshape(entry["shape"]),
            )


def _widen(bfloat16: NDArray[Any]) -> NDArray[np.float32]:
    return (bfloat16.astype(np.uint32) << 16).view(np.float32)


def _quantize(tensor: NDArray[Any], kind: _Kind) -> NDArray[Any]:
    starts = range(0, len(tensor), _ROWS_AT_ONCE)
    return np.concatenate([gguf.quantize(_widen(tensor[row : row + _ROWS_AT_ONCE]), kind) for row in starts])


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name("SmolLM3" if writer.arch == "smollm3" else "SmolLM2")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], sources: dict[str, Path]) -> None:
    tokenizer = json.loads(sources["tokenizer.json"].read_bytes())
    added, merges = tokenizer["added_tokens"], tokenizer["model"]["merges"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    tokens = sorted(vocabulary, key=vocabulary.get)
    # The engine leaves control tokens out of a reply's text, and keeps user-defined ones, such as <tool_call>.
    kinds = {token["content"]: _Token.CONTROL if token["special"] else _Token.USER_DEFINED for token in added}
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, _Token.NORMAL) for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if writer.arch == "smollm3":
        writer.add_tokenizer_pre("llama-bpe")
        writer.add_chat_template(smollm3_template())
    else:
        writer.add_tokenizer_pre("smollm")
        writer.add_chat_template(json.loads(sources["tokenizer_config.json"].read_bytes())["chat_template"])
