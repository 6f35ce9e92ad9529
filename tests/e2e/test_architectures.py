"""What cannot run exactly is refused by name, and what has no part in the logits is skipped."""

import numpy as np
import pytest
from support.binary import diemux
from support.logits import assert_same_bits, diemux_logits
from support.tiny_model import Spec, Tensor, TinyModel, f32

TOKENS = [5, 6, 7]


def tiny(architecture="llama", **changes):
    return TinyModel(Spec(architecture).narrow(**changes))


def refusal(model, tmp_path, *options):
    """`plan` starts no worker, so what it refuses is refused before any upload."""
    path = model.save(tmp_path / "m.gguf")
    error = diemux("plan", "--rig", "sim", "--model", path, *options, expect=1).stderr
    assert "m.gguf" in error
    return error


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("general.architecture", "phi3", "architecture 'phi3' is not supported"),
        ("qwen35moe.rope.scaling.type", "longrope", "rope scaling 'longrope'"),
        ("qwen35moe.rope.scaling.factor", -4.0, "scaling.factor is -4"),
        ("qwen35moe.rope.scaling.yarn_log_multiplier", 0.1, "yarn_log_multiplier is 0.1"),
        ("qwen35moe.ssm.v_head_reordered", False, "order of value heads"),
        ("qwen35moe.rope.freq_base", float("nan"), "freq_base is nan"),
        ("qwen35moe.rope.dimension_count", 7, "must be even"),
        ("qwen35moe.attention.sliding_window", 512, "sliding window"),
        ("qwen35moe.attention.causal", False, "attention.causal"),
        ("qwen35moe.final_logit_softcapping", 30.0, "final_logit_softcapping is 30"),
        ("qwen35moe.attention.head_count", 0, "head_count is 0"),
        ("qwen35moe.attention.head_count_kv", 3, "head_count_kv is 3"),
        ("qwen35moe.attention.head_count_kv", [2, 0], "head_count_kv is 0"),
        ("qwen35moe.attention.head_count_kv", [2], "no entry for layer 1"),
        ("qwen35moe.attention.key_length", 1024, "key_length is 1024"),
        ("qwen35moe.attention.value_length", 64, "value_length is 64"),
        ("qwen35moe.ssm.conv_kernel", 3, "conv_kernel is 3"),
        ("qwen35moe.ssm.state_size", 16, "state_size is 16"),
        ("qwen35moe.expert_used_count", 8, "expert_used_count is 8"),
        ("qwen35moe.block_count", 3, "blk.2.attn_norm.weight"),
        ("qwen35moe.block_count", 1, "tensor blk.1."),
        ("qwen35moe.block_count", 2**32 - 1, "block_count is 4294967295"),
        ("qwen35moe.nextn_predict_layers", 2, "nextn_predict_layers is 2"),
        ("qwen35moe.embedding_length", 128, "has the shape [96, 301]"),
    ],
)
def test_refuses_a_key_by_name(key, value, words, tmp_path):
    model = tiny("qwen35moe")
    model.keys[key] = value
    assert words in refusal(model, tmp_path)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("blk.1.ffn_up.weight", None, "blk.1.ffn_up.weight"),
        ("blk.1.ffn_up.weight", f32(np.ones((96, 160))), "[160, 96]"),
        ("blk.1.ffn_up.weight", Tensor((96, 160), 9, bytes(3 * 36 * 160)), "Q8_1"),
        ("blk.1.attn_q_norm.weight", f32(np.ones(32)), "would change the result"),
        ("output.bias", f32(np.ones(301)), "would change the result"),
    ],
)
def test_refuses_a_tensor_by_name(name, tensor, words, tmp_path):
    model = tiny()
    model.tensors[name] = tensor
    if tensor is None:
        del model.tensors[name]
    error = refusal(model, tmp_path)
    assert name in error
    assert words in error


def test_refuses_shapes_that_no_kernel_takes(tmp_path):
    assert "multiples of 32" in refusal(tiny(width=80), tmp_path)
    assert "--kv f16" in refusal(tiny(head_size=16), tmp_path, "--kv", "q8_0")


def test_a_sliding_window_is_harmless_in_a_context_that_it_covers(tmp_path):
    model = tiny()
    expected = diemux_logits(model.save(tmp_path / "plain.gguf"), TOKENS)
    model.set("attention.", sliding_window=512)
    assert "use --ctx 512" in refusal(model, tmp_path, "--ctx", 513)
    assert_same_bits(diemux_logits(tmp_path / "m.gguf", TOKENS, "--ctx", 512), expected)


def test_skips_vision_and_mtp_tensors_of_any_type(tmp_path):
    model = tiny("qwen35moe", mtp=True)
    model.tensors["blk.2.ffn_gate_inp.weight"] = Tensor((96, 7), 9, bytes(3 * 36 * 7))
    model.tensors["v.blk.0.attn_q.weight"] = model.tensors["mm.0.weight"] = f32(np.ones((5, 7)))
    assert_same_bits(
        diemux_logits(model.save(tmp_path / "m.gguf"), TOKENS),
        diemux_logits(tiny("qwen35moe").save(tmp_path / "plain.gguf"), TOKENS),
    )


def test_takes_vectors_stored_in_f16(tmp_path):
    model, wide = tiny("qwen35"), tiny("qwen35")
    for name in ("blk.0.attn_norm.weight", "blk.0.ssm_conv1d.weight"):
        shape, _, data = model.tensors[name]
        halves = np.frombuffer(data, "<f4").astype("<f2").reshape(shape[::-1])
        model.tensors[name], wide.tensors[name] = Tensor(shape, 1, halves.tobytes()), f32(halves)
    assert_same_bits(
        diemux_logits(model.save(tmp_path / "m.gguf"), TOKENS),
        diemux_logits(wide.save(tmp_path / "wide.gguf"), TOKENS),
    )
