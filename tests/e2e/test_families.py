"""Each family gives transformers' logits, and the same bits however it is scheduled."""

import pytest
from support.binary import diemux
from support.conversion import convert
from support.daemon import TEXT, Daemon
from support.families import CASES, TOKENS, reference_logits
from support.logits import assert_same_bits, diemux_logits, largest_error

# The others differ from one of these only in how they are stored, or in a number.
DISTINCT = [
    *("gemma3", "gemma4-512", "gemma4-moe", "gemma4-e2b", "gpt-oss-mxfp4", "qwen3next"),
    *("glm4moe", "deepseek2", "deepseek2-512", "mistral3"),
]
# The tests that use a GPU take synth's shapes, since its machine need not have the oracles.
BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TINY_SHAPES = [
    *("gemma3", "gemma4", "gemma4-moe", "gemma4-e", "gpt-oss", "qwen3next", "glm4moe"),
    *("deepseek2", "mistral3"),
]
TINY_TOKENS = [token % 512 for token in TOKENS]


@pytest.fixture(params=TINY_SHAPES)
def tiny(request, tmp_path):
    path, quant = tmp_path / "m.gguf", "MXFP4_MOE" if request.param == "gpt-oss" else "Q4_K_M"
    diemux("synth", "--shape", f"tiny-{request.param}", "--quant", quant, "--out", path)
    return path


@pytest.mark.parametrize("name", CASES)
def test_both_converters_files_give_transformers_logits(published, tmp_path, name):
    case = published[name]
    expected = reference_logits(case.model)
    ours = convert(case.checkpoint, tmp_path / "m.gguf")
    for path, options in [(case.gguf, []), (ours, []), (ours, ["--decode"])]:
        error = largest_error(diemux_logits(path, TOKENS, *options), expected)
        print(f"largest error: {error:.1e}")
        assert error < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ["--decode"]])
def test_cuda_matches_cpu(tiny, options):
    found = diemux_logits(tiny, TINY_TOKENS, *options, backend="cuda")
    assert largest_error(found, diemux_logits(tiny, TINY_TOKENS)) < 1e-4


def check_schedules(path, tokens, schedules, backend="cpu"):
    def logits(*options):
        return diemux_logits(path, tokens, *options, "--threads", 1, backend=backend, kv="f16")

    prompt, generated = logits("--dies", 1), logits("--dies", 1, "--decode")
    for dies, ranks, chunk in schedules:
        split = ("--dies", dies, "--ranks", ranks)
        assert_same_bits(logits(*split, "--chunk", chunk), prompt)
        assert_same_bits(logits(*split, "--decode"), generated)


@pytest.mark.parametrize("name", DISTINCT)
def test_dies_ranks_and_chunks_change_no_bit(published, name):
    check_schedules(published[name].gguf, TOKENS[:60], [(2, 1, 13), (2, 2, 7), (4, 4, 50)])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_split_changes_no_bit_of_a_quantized_model(tiny, backend):
    check_schedules(tiny, TINY_TOKENS[:45], [(4, 2, 13)], backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_guesses_and_cached_prompts_change_no_reply(tiny, backend):
    """Rejected guesses, and a prompt that is resumed, must leave each window as it was."""
    favourites, long = TINY_TOKENS[:3], TINY_TOKENS * 3
    request = {"max_tokens": 60, "seed": 1, "temperature": 2, "logprobs": 3}
    request["logit_bias"] = {str(token): 20 for token in favourites}
    # They share more than a page of 256, and each comes first once.
    prompts = [long + favourites * 4, long[:290] + favourites * 3]

    def replies(prompts, *options):
        rig = ("--rig", "sim", "--backend", backend)
        with Daemon("--model", tiny, "--ctx", 512, *options, rig=rig) as daemon:
            return [daemon.post(TEXT, prompt=prompt, **request) for prompt in prompts]

    guessed = replies(prompts, "--dies", 2, "--speculate", "lookup", "--draft-tokens", 3)
    plain = replies(prompts[::-1], "--dies", 1, "--speculate", "off")[::-1]
    assert [reply["choices"] for reply in guessed] == [reply["choices"] for reply in plain]
    for reply in guessed:
        assert 0 < reply["timings"]["draft_n_accepted"] < reply["timings"]["draft_n"]
