"""The float64 reference itself. test_convert.py compares its drafts with transformers'."""

import numpy as np
import pytest
from support.logits import assert_same_bits, largest_error, llama_cpp_logits
from support.mtp_reference import draft_logits, trunk_logits
from support.tiny_model import Spec, TinyModel

TOKENS = [1, 80, 7, 300, 41, 80, 7]
CASES = {
    "dense": Spec("qwen35", mtp=True),
    "dense-tied": Spec("qwen35", "BF16", mtp=True, tied=True).narrow(),
    "experts": Spec("qwen35moe", "Q8_0", mtp=True, layers=4).narrow(),
    "fused-experts": Spec("qwen35moe", "F16", mtp=True, fused_experts=True).narrow(),
}


def drafts(model, tokens=TOKENS, count=3):
    return np.array(draft_logits(model, tokens, count))


@pytest.mark.parametrize("case", CASES)
def test_the_trunk_matches_llama_cpp(case, tmp_path):
    model = TinyModel(CASES[case])
    tokens, expected = llama_cpp_logits(model.save(tmp_path / "m.gguf"), "Kepler αβ, 2014!")
    assert largest_error(trunk_logits(model, tokens), expected) < 1e-4
    assert_same_bits(
        llama_cpp_logits(model.trunk_alone().save(tmp_path / "t.gguf"), "Kepler αβ, 2014!")[1],
        expected,
    )


@pytest.mark.parametrize(
    ("option", "own", "shared"),
    [("mtp_embedding", "embed_tokens", "token_embd"), ("mtp_output", "shared_head_head", "output")],
)
def test_a_matrix_of_the_heads_own_replaces_the_trunks(option, own, shared):
    model = TinyModel(Spec("qwen35", mtp=True, **{option: True}).narrow())
    plain = drafts(TinyModel(Spec("qwen35", mtp=True).narrow()))
    assert largest_error(drafts(model), plain) > 0.1
    model.tensors[f"blk.2.nextn.{own}.weight"] = model.tensors[f"{shared}.weight"]
    assert_same_bits(drafts(model), plain)
