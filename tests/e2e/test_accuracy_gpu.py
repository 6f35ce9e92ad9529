"""The cuda backend against the cpu one, which test_accuracy.py ties to the oracles."""

import pytest
from support.accuracy_cases import CASES, DEEP_CASES, random_tokens
from support.logits import assert_same_bits, diemux_logits, largest_error
from support.tiny_model import TinyModel

pytestmark = pytest.mark.gpu


def check_against_cpu(path, tokens, kv, limit):
    expected = diemux_logits(path, tokens, kv=kv)
    prefill = largest_error(diemux_logits(path, tokens, backend="cuda", kv=kv), expected)
    decode = largest_error(diemux_logits(path, tokens, "--decode", backend="cuda", kv=kv), expected)
    print(f"largest error: {prefill:.1e} in prefill, {decode:.1e} in decode")
    assert prefill <= limit
    assert decode <= limit


# The cpu backend is within 1e-5 of llama.cpp, so this keeps the cuda backend within 1e-4 of it.
@pytest.mark.parametrize("case", CASES)
def test_cuda_matches_cpu(case, tmp_path):
    path = TinyModel(CASES[case]).save(tmp_path / "m.gguf")
    check_against_cpu(path, random_tokens(24), "f32", 8e-5)


# A value near a rounding boundary may be stored one step apart by the two backends.
@pytest.mark.parametrize(("kv", "limit"), [("f32", 8e-5), ("f16", 3e-3), ("q8_0", 3e-2)])
def test_cuda_matches_cpu_beyond_one_page(kv, limit, tmp_path):
    path = TinyModel(CASES["real-head-sizes"]).save(tmp_path / "m.gguf")
    check_against_cpu(path, random_tokens(530), kv, limit)


@pytest.mark.parametrize("case", DEEP_CASES)
def test_splits_and_chunks_change_no_bit(case, tmp_path):
    path = TinyModel(DEEP_CASES[case]).save(tmp_path / "m.gguf")
    tokens = random_tokens(270)

    def logits(*options):
        return diemux_logits(path, tokens, *options, backend="cuda", kv="f16")

    expected = logits("--dies", 1)
    # Sixteen contexts take a while to start, and one architecture has every operation.
    for dies, chunk in [(2, 1), (3, 37), *([(16, 100)] if case == "qwen35moe" else [])]:
        assert_same_bits(logits("--dies", dies, "--chunk", chunk), expected)
    assert_same_bits(logits("--dies", 2, "--decode"), logits("--dies", 1, "--decode"))
