"""GGUF files that other programs wrote, whole and damaged."""

import os

import numpy as np
import pytest
from support.binary import diemux
from support.logits import assert_same_bits, diemux_logits, run_tool

TOKENS = [5, 300, 17]


@pytest.fixture
def model(tmp_path):
    diemux("synth", "--shape", "tiny-llama", "--quant", "Q4_K_M", "--out", tmp_path / "m.gguf")
    return tmp_path / "m.gguf"


def split(model):
    run_tool("llama-gguf-split", "--split-max-tensors", 15, model, model.with_name("part"))
    return sorted(model.parent.glob("part-*-of-00003.gguf"))


def refusal(path):
    """What a command that would load the model says."""
    return diemux(
        "logits",
        "--model",
        path,
        "--tokens",
        1,
        "--out",
        path.with_suffix(".out"),
        "--rig",
        "sim",
        "--backend",
        "cpu",
        expect=1,
    ).stderr


def test_a_rewrite_by_the_gguf_package_with_extra_tensors_is_the_same_model(model):
    from gguf import GGMLQuantizationType, GGUFReader, GGUFValueType, GGUFWriter

    reader, writer = GGUFReader(model), GGUFWriter(model.with_name("other.gguf"), "llama")
    writer.add_custom_alignment(256)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for kind in set(GGUFValueType) - {GGUFValueType.ARRAY, GGUFValueType.STRING}:
        writer.add_key_value(f"one.{kind.name}", 1, kind)
        writer.add_key_value(f"many.{kind.name}", [0, 1, 1], GGUFValueType.ARRAY, kind)
    writer.add_tensor(
        "v.blk.0.ffn_up.weight", np.ones((3, 17), np.uint8), raw_dtype=GGMLQuantizationType.MXFP4
    )
    for tensor in reversed(reader.tensors):
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_same_bits(diemux_logits(writer.path, TOKENS), diemux_logits(model, TOKENS))


def test_shards_are_the_same_model_and_all_are_needed(model):
    first, second, third = split(model)
    assert_same_bits(diemux_logits(first, TOKENS), diemux_logits(model, TOKENS))
    run_tool("llama-gguf-split", "--merge", first, model.with_name("merged.gguf"))
    diemux("pull", model.with_name("merged.gguf"))
    os.truncate(third, third.stat().st_size - 1)
    assert f"{third} is cut short" in refusal(first)
    second.unlink()
    assert f"{second} is missing" in refusal(first)


def test_what_a_failed_download_leaves_is_named(model):
    os.truncate(model, model.stat().st_size - 1)
    assert f"{model} is cut short" in refusal(model)
    model.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    assert f"{model} is not a GGUF file: it is a Git LFS pointer" in refusal(model)
    model.write_text("<!DOCTYPE html>\n<html><body>Sign in</body></html>")
    assert f"{model} is not a GGUF file: it is an HTML page" in refusal(model)
