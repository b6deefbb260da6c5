"""A tiny Llama. No two of its KV axes have the same length, so each is known by its length."""

from __future__ import annotations

import json
from pathlib import Path

LAYERS, HEADS, HEAD_SIZE, BLOCK = 3, 4, 64, 16
VOCABULARY = 32_000
WIDTH = 2 * HEADS * HEAD_SIZE
"""The KV values of one token in one layer."""


def write(folder: str = "model") -> str:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "hidden_size": HEADS * HEAD_SIZE,
        "intermediate_size": 2 * HEADS * HEAD_SIZE,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 131_072,
        "torch_dtype": "float16",
    }
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "config.json").write_text(json.dumps(config))
    return folder
