"""The cpu backend's logits against programs that we did not write."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from support.accuracy_cases import CASES, DEEP_CASES, random_tokens
from support.binary import DIEMUX, diemux
from support.daemon import Daemon
from support.logits import (
    assert_same_bits,
    diemux_logits,
    largest_error,
    llama_cpp_logits,
    run_tool,
)
from support.tiny_model import TYPES, Spec, TinyModel, f32

TEXT = "Kepler αβ, 2014!"
# More than one KV page, at a token for each character.
LONG_TEXT = "".join(f"{n * n}," for n in range(66))
needs_qemu = pytest.mark.skipif(
    not shutil.which("qemu-x86_64"), reason="qemu-user is not installed"
)


def check_against_llama_cpp(path, text=TEXT):
    tokens, expected = llama_cpp_logits(path, text)
    prefill = largest_error(diemux_logits(path, tokens), expected)
    decode = largest_error(diemux_logits(path, tokens, "--decode"), expected)
    print(f"largest error: {prefill:.1e} in prefill, {decode:.1e} in decode")
    assert prefill <= 1e-4
    assert decode <= 1e-4
    return tokens


@pytest.mark.parametrize("case", CASES)
def test_matches_llama_cpp(case, tmp_path):
    check_against_llama_cpp(TinyModel(CASES[case]).save(tmp_path / "m.gguf"))


@pytest.mark.parametrize("case", ["llama-narrow", "qwen35moe-narrow"])
def test_matches_llama_cpp_beyond_one_page(case, tmp_path):
    tokens = check_against_llama_cpp(TinyModel(CASES[case]).save(tmp_path / "m.gguf"), LONG_TEXT)
    assert len(tokens) > 256


# Where a width is no multiple of 256, llama.cpp falls back to other types, tensor by tensor.
@pytest.mark.parametrize(("mix", "width"), [("Q3_K_M", 256), ("Q4_K_M", 288), ("Q2_K", 288)])
def test_matches_llama_cpp_on_its_own_mixes(mix, width, tmp_path):
    source = TinyModel(Spec("qwen35moe", width=width)).save(tmp_path / "f32.gguf")
    run_tool("llama-quantize", source, tmp_path / "m.gguf", mix, 1)
    check_against_llama_cpp(tmp_path / "m.gguf")


def save_importances(model, path):
    """The smallest mixes are made only with these. Here all columns matter alike."""
    from gguf import GGUFWriter

    writer = GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for name, tensor in model.tensors.items():
        if len(tensor.shape) > 1:
            experts = tensor.shape[2] if len(tensor.shape) > 2 else 1
            writer.add_tensor(f"{name}.in_sum2", np.ones((experts, tensor.shape[0]), np.float32))
            writer.add_tensor(f"{name}.counts", np.ones((experts, 1), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantizer_mixes():
    usage = subprocess.run(["llama-quantize", "--help"], capture_output=True, text=True).stdout
    return [name for name in re.findall(r"^ +\d+ +or +(\w+)", usage, re.M) if name[:2] != "TQ"]


def test_every_mix_but_the_ternary_ones_matches_llama_cpp(tmp_path):
    model = TinyModel(Spec("llama", layers=1, mixtral=True))
    source, importances = model.save(tmp_path / "f32.gguf"), save_importances(model, tmp_path / "i")
    mixes = quantizer_mixes()
    assert {"IQ1_M", "IQ3_M", "MXFP4_MOE", "Q4_K_M"} < set(mixes)
    for mix in mixes:
        print(mix, end=": ")
        run_tool("llama-quantize", "--imatrix", importances, source, tmp_path / "m.gguf", mix, 2)
        check_against_llama_cpp(tmp_path / "m.gguf")


# The package cannot decode Q1_0.
@pytest.mark.parametrize("type_name", [name for name in TYPES if name not in ("F32", "Q1_0")])
def test_weights_decode_exactly_as_the_gguf_package_does(type_name, tmp_path):
    from gguf import GGMLQuantizationType, dequantize

    model = TinyModel(Spec("llama", type_name, layers=1))
    found = diemux_logits(model.save(tmp_path / "m.gguf"), random_tokens(4))
    for name, (shape, type_id, data) in model.tensors.items():
        values = dequantize(np.frombuffer(data, np.uint8), GGMLQuantizationType(type_id))
        model.tensors[name] = f32(values.reshape(shape[::-1]))
    assert_same_bits(found, diemux_logits(model.save(tmp_path / "f32.gguf"), random_tokens(4)))


def test_delta_net_norm_fades_out_near_zero(tmp_path):
    """q and k are divided by sqrt(sum + epsilon), as in transformers, not by max(norm, epsilon).

    Then keys far below epsilon write nothing. The other rule would scale them back up to length 1.
    """

    def logits(key_scale):
        model = TinyModel(Spec("qwen35").narrow())
        shape, _, data = model.tensors["blk.0.ssm_conv1d.weight"]
        taps = np.frombuffer(data, "<f4").reshape(shape[::-1]).copy()
        keys = model.spec.key_heads * model.spec.state_size
        taps[keys : 2 * keys] *= key_scale
        model.tensors["blk.0.ssm_conv1d.weight"] = f32(taps)
        return diemux_logits(model.save(tmp_path / "m.gguf"), random_tokens(8))

    silent = logits(0)
    assert largest_error(logits(1), silent) > 0.5
    assert largest_error(logits(1e-10), silent) < 1e-3


@pytest.mark.parametrize(("kv", "limit"), [("f16", 1e-2), ("q8_0", 1e-1)])
@pytest.mark.parametrize("case", ["llama", "qwen35"])
def test_a_smaller_kv_type_only_rounds(case, kv, limit, tmp_path):
    path = TinyModel(CASES[case]).save(tmp_path / "m.gguf")
    tokens = random_tokens(270)
    found = diemux_logits(path, tokens, kv=kv)
    error = largest_error(found, diemux_logits(path, tokens))
    print(f"largest error: {error:.1e}")
    assert 0 < error <= limit
    assert_same_bits(diemux_logits(path, tokens, "--dies", 2, "--chunk", 33, kv=kv), found)


def test_real_model_matches_transformers(real_checkpoint, real_bf16):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = "The Tesla K80 has two GK210 dies on one card. In 2014 it cost $5,000; today it costs"
    tokens = AutoTokenizer.from_pretrained(real_checkpoint)(text)["input_ids"]
    model = AutoModelForCausalLM.from_pretrained(real_checkpoint, dtype=torch.float32)
    with torch.no_grad():
        expected = model(torch.tensor([tokens])).logits[0].numpy()
    for options in (["--dies", 2], ["--decode"]):
        error = largest_error(diemux_logits(real_bf16, tokens, *options), expected)
        print(f"largest error: {error:.1e}")
        assert error <= 1e-3


@pytest.mark.parametrize("case", DEEP_CASES)
def test_splits_and_chunks_change_no_bit(case, tmp_path):
    path = TinyModel(DEEP_CASES[case]).save(tmp_path / "m.gguf")
    tokens = random_tokens(41)
    expected = diemux_logits(path, tokens, "--dies", 1, kv="f16")
    for dies, chunk in [(2, 1), (3, 7), (16, 32)]:
        found = diemux_logits(path, tokens, "--dies", dies, "--chunk", chunk, kv="f16")
        assert_same_bits(found, expected)
    assert_same_bits(diemux_logits(path, tokens, "--dies", 3, "--decode", kv="f16"), expected)


@needs_qemu
@pytest.mark.unsanitized("qemu-user cannot map their shadow memory")
def test_runs_on_a_cpu_without_avx_f16c_fma_or_bmi(tmp_path):
    model = TinyModel(Spec("qwen35moe", layers=4))
    quantized = [TinyModel(Spec("qwen35moe", name, layers=4)).tensors for name in TYPES]
    matrices = [name for name, tensor in quantized[1].items() if tensor.type_id != 0]
    assert len(matrices) >= len(TYPES)
    for index, name in enumerate(matrices):
        model.tensors[name] = quantized[index % len(TYPES)][name]
    path, out, tokens = model.save(tmp_path / "m.gguf"), tmp_path / "logits", random_tokens(5)

    command = ["qemu-x86_64", "-cpu", "core2duo", DIEMUX, "logits", "--model", path, "--out", out]
    command += ["--rig", "sim", "--backend", "cpu", "--dies", "2"]
    subprocess.run([*command, "--tokens", ",".join(map(str, tokens))], check=True, timeout=300)
    found = np.fromfile(out, "<f4").reshape(len(tokens), -1)
    assert_same_bits(found, diemux_logits(path, tokens, kv="f16"))


@needs_qemu
@pytest.mark.unsanitized("qemu-user cannot map their shadow memory")
def test_serves_the_same_answer_on_such_a_cpu(tmp_path, monkeypatch):
    """Every process of the daemon is forked, so all stay on the emulated CPU."""
    model, emulated = tmp_path / "m.gguf", tmp_path / "emulated"
    diemux("synth", "--shape", "tiny-qwen35moe", "--quant", "Q3_K_M", "--out", model)
    emulated.write_text(f"#!/bin/sh\nexec qemu-x86_64 -cpu core2duo '{DIEMUX}' \"$@\"\n")
    emulated.chmod(0o755)
    request = {"max_tokens": 4, "response_format": {"type": "json_object"}}

    def answer():
        with Daemon("--model", model, "--dies", 2, "--ctx", 256) as daemon:
            return daemon.ask("é", **request)

    native = answer()
    monkeypatch.setattr("support.daemon.DIEMUX", emulated)
    assert answer() == native
    assert native.startswith("{")
