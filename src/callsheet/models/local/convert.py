"""Turns a dense Llama or Granite model in safetensors into a Q8_0 GGUF, without torch.

Anything that would convert into a model that loads but computes something else is refused.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from callsheet.errors import ModelError
from callsheet.jsontext import Json

Tensor = NDArray[Any]
Q8_0 = gguf.GGMLQuantizationType.Q8_0
_ARCHITECTURES = {"llama": "llama", "granite": "granite", "granitemoehybrid": "granite"}
_DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
# GGUF has no room for the pattern that splits text, only for llama.cpp's name for it.
_SPLITTERS = {
    ("Digits", "ByteLevel"): "smollm",
    (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
        "ByteLevel",
    ): "dbrx",
}


def describe(folder: Path) -> gguf.GGUFWriter:
    """All of the GGUF but its weights, so a model can be refused before they are downloaded."""
    config = json.loads((folder / "config.json").read_bytes())
    rope = config.get("rope_parameters") or config
    if config.get("model_type") not in _ARCHITECTURES:
        raise _refusal(f"its type is {config.get('model_type')!r}")
    if config.get("num_local_experts") or set(config.get("layer_types") or ()) - {"attention"}:
        raise _refusal("it has expert or Mamba layers")
    if (
        config.get("rope_scaling")
        or rope.get("rope_type", "default") != "default"
        or config.get("position_embedding_type", "rope") != "rope"
    ):
        raise _refusal("its positions are not plain RoPE")

    writer = gguf.GGUFWriter(None, _ARCHITECTURES[config["model_type"]])
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(
        config.get("shared_intermediate_size") or config["intermediate_size"]
    )
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads", heads))
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(rope.get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if writer.arch == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    _add_vocabulary(writer, folder, config["vocab_size"])
    return writer


def write(writer: gguf.GGUFWriter, folder: Path, path: Path) -> None:
    """Add the folder's weights to what `describe` made of it, and write the file."""
    facts = {key.partition(".")[2]: fact.value for key, fact in writer.kv_data[0].items()}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, facts["block_count"])
    for source, tensor in _weights(folder):
        name = names.get_name(source, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise _refusal(f"its tensor {source} is unknown")
        if ".attn_q." in name or ".attn_k." in name:
            # transformers rotates a head's two halves together, and llama.cpp its neighbours.
            halves = tensor.reshape(-1, 2, facts["attention.key_length"] // 2, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if tensor.ndim == 2 and tensor.shape[1] % gguf.GGML_QUANT_SIZES[Q8_0][0] == 0:
            writer.add_tensor(name, gguf.quantize(tensor, Q8_0), raw_dtype=Q8_0)
        else:
            writer.add_tensor(name, tensor)
    writer.write_header_to_file(path)
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    splitter: Json = tokenizer.get("pre_tokenizer") or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex") or step.get("type")
        for step in splitter.get("pretokenizers", [splitter])
    )
    if steps not in _SPLITTERS:
        raise _refusal("its tokenizer is of another kind")
    tokens = [f"[PAD{number}]" for number in range(size)]
    types = [gguf.TokenType.UNUSED] * size
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number], types[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], types[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_SPLITTERS[steps])
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    specials = gguf.SpecialVocab(folder, load_merges=True)
    if not specials.chat_template:
        raise _refusal("it has no chat template")
    specials.add_special_token.setdefault("bos", False)
    specials.add_to_gguf(writer, quiet=True)


def _weights(folder: Path) -> Iterator[tuple[str, Tensor]]:
    """Each tensor as float32, under its name in a plain Llama."""
    for file in sorted(folder.glob("model*.safetensors")):
        data = np.memmap(file, mode="r")
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] not in _DTYPES:
                raise _refusal(f"its weights are {entry['dtype']}")
            begin, end = entry["data_offsets"]
            raw = np.asarray(data[start + begin : start + end]).view(_DTYPES[entry["dtype"]])
            if entry["dtype"] == "BF16":  # the upper half of a float32
                raw = np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
            tensor = raw.astype(np.float32, copy=False).reshape(entry["shape"])
            if "shared_mlp.input_linear" in name:
                for part, half in zip(("gate", "up"), np.split(tensor, 2), strict=True):
                    yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
            else:
                yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor


def _refusal(reason: str) -> ModelError:
    return ModelError(
        f"callsheet converts only dense Llama and Granite chat models, and can't convert this one:"
        f" {reason}. Name a GGUF of it instead, as local:owner/repo/FILE.gguf."
    )
