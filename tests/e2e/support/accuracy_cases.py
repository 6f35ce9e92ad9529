"""The tiny models that both backends are checked on."""

from dataclasses import replace

import numpy as np

from support.tiny_model import ARCHITECTURES, TYPES, VOCABULARY, Spec

# As in the real models, each slice of the product after a mixer has whole heads, or key heads.
SLICED_HEADS = Spec("qwen35", "Q4_K", heads=8, head_size=256, key_heads=16, state_size=128)

CASES = {
    **{name: Spec(name) for name in ARCHITECTURES},
    **{f"{name}-narrow": Spec(name, "Q4_1").narrow() for name in ARCHITECTURES},
    # This architecture has every operation, and so every use of a type.
    **{name: Spec("qwen35moe", name) for name in TYPES if name != "F32"},
    "tied-head": Spec("qwen3", "Q6_K", tied=True),
    "rope-factors": Spec("llama", rope_factors=True).narrow(),
    "llama-biases": Spec("llama", biases=True).narrow(),
    "mixtral": Spec("llama", mixtral=True).narrow(),
    "small-heads": Spec("llama").narrow(heads=12, head_size=8),
    "fused-experts": Spec("qwen35moe", "Q5_0", fused_experts=True).narrow(),
    "mtp": Spec("qwen35moe", mtp=True).narrow(),
    "real-head-sizes": Spec("qwen35", "Q8_0").narrow(head_size=256, state_size=128),
    "state-size-64": Spec("qwen35", "Q8_0").narrow(state_size=64),
    "sliced-heads": SLICED_HEADS,
}

# Enough layers for 16 dies.
DEEP_CASES = {
    name: Spec(name, "Q4_0", layers=16, tied=name == "llama").narrow() for name in ARCHITECTURES
}

# Dies, and the ranks of each stage.
SPLITS = [(2, 2), (4, 4), (8, 8), (6, 2)]

RANK_CASES = {
    **{name: Spec(name, "Q4_0", layers=3, tied=name == "llama").narrow() for name in ARCHITECTURES},
    "one-kv-head": Spec("qwen3", "Q8_0", layers=3).narrow(heads=5, kv_heads=1),
    "two-kv-heads": Spec("qwen3", "Q8_0", layers=3).narrow(heads=14, kv_heads=2),
    "three-kv-heads": Spec("llama", layers=3, biases=True).narrow(heads=9, kv_heads=3),
    "eleven-kv-heads": Spec("qwen3", "Q5_0", layers=3).narrow(heads=11, kv_heads=11),
    "three-key-heads": Spec("qwen35", "Q4_1", layers=3).narrow(key_heads=3),
    "mixtral": Spec("llama", layers=3, mixtral=True).narrow(),
    "fused-experts": Spec("qwen35moe", "Q4_K", layers=3, fused_experts=True),
    # Nine blocks of columns, which the ranks sum in eight slices.
    "wide-ffn": Spec("qwen35", "Q6_K", layers=3, hidden=9 * 256),
    "sliced-heads": replace(SLICED_HEADS, layers=3),
}


def random_tokens(count):
    return np.random.default_rng(count).integers(0, VOCABULARY, count).tolist()
