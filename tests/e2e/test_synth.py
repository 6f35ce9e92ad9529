"""`diemux synth` against llama.cpp and the gguf package."""

import itertools
import re
import subprocess

import numpy as np
import pytest
from support.binary import REPO, diemux
from support.logits import assert_same_bits, diemux_logits, llama_cpp_logits, run_tool

ARCHITECTURES = ["llama", "qwen2", "qwen3", "qwen3moe", "qwen35", "qwen35moe"]
ARCHITECTURES += ["deepseek2", "gemma3", "gemma4", "gemma4-e", "gemma4-moe", "glm4moe", "gpt-oss"]
ARCHITECTURES += ["mistral3", "qwen3next"]
# Parameter counts, in billions, without what sees, hears or drafts.
PARAMETERS = {
    "gemma3-27b": 27.01,
    "gemma4-12b": 11.91,
    "gemma4-26b-a4b": 25.23,
    "gemma4-31b": 30.70,
    "gemma4-e2b": 4.63,
    "gemma4-e4b": 7.46,
    "glm4.5-air": 106.85,
    "glm4.7-flash": 29.94,
    "gpt-oss-20b": 20.91,
    "gpt-oss-120b": 116.83,
    "llama2-7b": 6.74,
    "llama3-70b": 70.55,
    "ministral3-8b": 8.49,
    "qwen35-27b": 26.9,
    "qwen35-35b-a3b": 34.66,
    "qwen3next-80b-a3b": 79.67,
}
TENSOR_LINE = re.compile(r"\] (\S+) +- \[([\d, ]+)\], type = +(\w+)(?:.*\((\w+)\))?")


def synth(path, shape, quant, *options):
    diemux("synth", "--shape", shape, "--quant", quant, "--out", path, *options)
    return path


def dry_run(path, quant):
    """Each tensor's name, weight count, type, and the type that llama-quantize would give it."""
    command = ["llama-quantize", "--dry-run", "--allow-requantize", path, quant]
    log = subprocess.run(command, capture_output=True, check=True, timeout=300).stderr
    return [
        (name, np.prod([int(extent) for extent in shape.split(",")]), own, chosen or own)
        for name, shape, own, chosen in TENSOR_LINE.findall(log.decode(errors="replace"))
    ]


@pytest.mark.parametrize(
    ("shape", "quant"),
    [
        *itertools.product(PARAMETERS, ["Q4_0", "Q8_0", "Q4_K_M", "Q3_K_M"]),
        *itertools.product(["gpt-oss-20b", "gemma4-26b-a4b"], ["MXFP4_MOE"]),
    ],
)
def test_the_real_shapes_have_llama_quantizes_mixes(tmp_path, shape, quant):
    path = synth(tmp_path / "m.gguf", shape, quant, "--sparse")
    assert path.stat().st_blocks * 512 < 32 << 20
    names, weights, own, chosen = zip(*dry_run(path, quant), strict=True)
    assert dict(zip(names, own, strict=True)) == dict(zip(names, chosen, strict=True))
    assert round(sum(weights) / 1e9, 2) == PARAMETERS[shape]


@pytest.mark.parametrize("quant", ["Q4_0", "Q8_0", "Q4_K_M", "Q3_K_M"])
@pytest.mark.parametrize(("shape", "block"), [("qwen35-27b", 64), ("qwen35-35b-a3b", 40)])
def test_the_mtp_block_has_llama_quantizes_mix(tmp_path, shape, block, quant):
    path = synth(tmp_path / "m.gguf", shape, quant, "--sparse", "--mtp")
    names, _, own, chosen = zip(*dry_run(path, quant), strict=True)
    assert dict(zip(names, own, strict=True)) == dict(zip(names, chosen, strict=True))
    assert sum(name.startswith(f"blk.{block}.") for name in names) == (15 if block == 64 else 20)


@pytest.mark.parametrize("shape", ["tiny-qwen35", "tiny-qwen35moe"])
def test_the_mtp_block_loads_in_llama_cpp_and_leaves_the_trunk_alone(tmp_path, shape):
    plain = synth(tmp_path / "plain.gguf", shape, "Q8_0")
    headed = synth(tmp_path / "headed.gguf", shape, "Q8_0", "--mtp")
    assert headed.stat().st_size > plain.stat().st_size
    tokens, expected = llama_cpp_logits(plain, "a ab")
    assert_same_bits(llama_cpp_logits(headed, "a ab")[1], expected)
    assert_same_bits(diemux_logits(headed, tokens), diemux_logits(plain, tokens))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_llama_cpp_runs_each_tiny_shape(tmp_path, architecture):
    # llama-quantize would not expand that one's BF16 projection.
    quant = "F32" if architecture == "gemma4-e" else "Q3_K_M"
    path = synth(tmp_path / "m.gguf", f"tiny-{architecture}", quant)
    tokens, logits = llama_cpp_logits(path, "é a ab")
    assert tokens == [0xC3, 0xA9, 256, 283]
    assert 0.7 < logits.std() < 1.4


def test_routing_varies_and_activations_stay_moderate_at_depth(tmp_path):
    from gguf import GGUFReader

    path = synth(tmp_path / "m.gguf", "tiny-qwen35moe", "Q4_K_M", "--layers", 40)
    run_tool(
        *("llama-imatrix", "-m", path, "-f", REPO / "LICENSE", "-o", tmp_path / "use.gguf"),
        *("-c", 128, "--chunks", 1, "-t", 1, "--no-ppl"),
    )
    seen = {tensor.name: tensor.data for tensor in GGUFReader(tmp_path / "use.gguf").tensors}
    for layer in range(40):
        uses = seen[f"blk.{layer}.ffn_down_exps.weight.counts"].ravel()
        assert (uses > 0).sum() >= 10 and uses.max() < 0.9 * 128, layer
        assert 0.01 < seen[f"blk.{layer}.ffn_down_exps.weight.in_sum2"].mean() / uses.mean() < 10


def test_a_single_type_is_used_throughout(tmp_path):
    from gguf import GGUFReader, dequantize

    for quant in ("Q4_0", "Q5_1", "IQ3_XXS", "BF16"):
        reader = GGUFReader(synth(tmp_path / "m.gguf", "tiny-llama", quant, "--pure"))
        matrices = {tensor.name: tensor for tensor in reader.tensors if len(tensor.shape) > 1}
        assert {tensor.tensor_type.name for tensor in matrices.values()} == {quant}
        head = matrices["output.weight"]
        assert dequantize(head.data, head.tensor_type).std() == pytest.approx(1 / 16, rel=0.1)


def test_a_type_gives_way_where_its_blocks_do_not_fill_a_row(tmp_path):
    path = synth(tmp_path / "m.gguf", "gemma4-26b-a4b", "IQ3_S", "--sparse", "--layers", 1)
    types = {name: own for name, _, own, _ in dry_run(path, "Q8_0")}
    assert types["blk.0.ffn_gate_up_exps.weight"] == "iq3_s"
    assert types["blk.0.ffn_down_exps.weight"] == "iq4_nl"


def test_a_sparse_file_keeps_its_rope_factors(tmp_path):
    from gguf import GGUFReader

    factors = GGUFReader(synth(tmp_path / "m.gguf", "tiny-gemma4", "Q8_0", "--sparse")).tensors[-1]
    assert factors.name == "rope_freqs.weight"
    assert np.array_equal(factors.data, np.float32([1] * 64 + [1e30] * 192))


def test_the_seed_decides_the_bytes(tmp_path):
    first, same, other = (
        synth(tmp_path / "m.gguf", "tiny-qwen2", "Q8_0", "--seed", seed).read_bytes()
        for seed in (1, 1, 2)
    )
    assert first == same != other


@pytest.mark.parametrize(
    "wrong", [["--layers", 0], ["--quant", "Q9"], ["--mtp"], ["--quant", "Q4_K_M", "--pure"]]
)
def test_a_wrong_request_writes_nothing(tmp_path, wrong):
    diemux("synth", "--shape", "tiny-llama", "--out", tmp_path / "m.gguf", *wrong, expect=2)
    assert list(tmp_path.iterdir()) == []
