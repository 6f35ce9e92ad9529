"""Drafters with weights: their logits, their files, and their room on the dies."""

import json

import numpy as np
import pytest
from support.accuracy_cases import random_tokens
from support.binary import diemux
from support.logits import assert_same_bits, diemux_logits, largest_error
from support.tiny_model import VOCABULARY, Spec, Tensor, TinyModel

DRAFTS = 4
HEADS = {
    "dense": Spec("qwen35", mtp=True),
    "dense-tied": Spec("qwen35", "BF16", mtp=True, tied=True).narrow(),
    "experts": Spec("qwen35moe", "Q8_0", mtp=True, layers=4).narrow(),
    "own-vocabulary": Spec("qwen35", mtp=True, mtp_embedding=True, mtp_output=True).narrow(),
}


def drafted(path, tokens, *options, backend="cpu"):
    """The model's greedy token after `tokens`, and the logits of the drafts after that."""
    rows = diemux_logits(path, tokens, "--draft-tokens", DRAFTS, *options, backend=backend)
    return int(rows[len(tokens) - 1].argmax()), rows[len(tokens) :]


def plan(path, *options, expect=0):
    rig = ("--rig", "sim", "--sim-timed")
    result = diemux("plan", "--model", path, *rig, "--json", *options, expect=expect)
    return result.stderr if expect else json.loads(result.stdout)


@pytest.mark.parametrize("case", HEADS)
def test_mtp_drafts_match_the_float64_reference(case, tmp_path):
    from support.mtp_reference import draft_logits

    model = TinyModel(HEADS[case])
    path, tokens = model.save(tmp_path / "m.gguf"), random_tokens(254)
    token, found = drafted(path, tokens, "--chunk", 100)
    error = largest_error(found, np.array(draft_logits(model, [*tokens, token], DRAFTS)))
    print(f"largest error: {error:.1e}")
    assert error < 1e-4
    assert_same_bits(drafted(path, tokens, "--chunk", 37, "--dies", 2)[1], found)


@pytest.mark.gpu
@pytest.mark.parametrize("case", HEADS)
def test_mtp_drafts_on_cuda_match_the_cpu(case, tmp_path):
    path, tokens = TinyModel(HEADS[case]).save(tmp_path / "m.gguf"), random_tokens(254)
    found = drafted(path, tokens, "--dies", 2, backend="cuda")[1]
    error = largest_error(found, drafted(path, tokens)[1])
    print(f"largest error: {error:.1e}")
    assert error < 8e-5


def test_a_separate_head_drafts_as_one_in_the_file(tmp_path):
    model, tokens = TinyModel(HEADS["experts"]), random_tokens(9)
    expected = drafted(model.save(tmp_path / "m.gguf"), tokens)[1]
    trunk = model.trunk_alone().save(tmp_path / "trunk.gguf")
    head = model.head_alone().save(tmp_path / "head.gguf")
    assert_same_bits(drafted(trunk, tokens, "--draft", head)[1], expected)
    assert plan(trunk)["speculation"] == "lookup"
    assert plan(trunk, "--draft", head)["speculation"] == "lookup and mtp"
    assert "has no MTP head" in plan(trunk, "--speculate", "mtp", expect=1)
    dense = TinyModel(HEADS["dense"]).trunk_alone().save(tmp_path / "dense.gguf")
    assert "MTP head is not one that" in plan(dense, "--draft", head, expect=1)
    assert "is a whole model" in plan(trunk, "--speculate", "mtp", "--draft", dense, expect=1)


def test_a_head_that_cannot_run_costs_only_itself(tmp_path):
    model = TinyModel(HEADS["dense"])
    del model.tensors["blk.2.attn_q.weight"]
    path = model.save(tmp_path / "m.gguf")
    assert plan(path)["speculation"] == "lookup"
    assert "blk.2.attn_q.weight" in plan(path, "--speculate", "mtp", expect=1)


def padded(model, rows):
    """With further ids that mean nothing, and zeros for their weights."""
    model.keys["tokenizer.ggml.tokens"] += [f"[PAD{i}]" for i in range(rows)]
    model.keys["tokenizer.ggml.token_type"] += [5] * rows
    model.keys["tokenizer.ggml.scores"] += [0.0] * rows
    for name in ("token_embd.weight", "output.weight"):
        (width, _), kind, data = model.tensors[name]
        model.tensors[name] = Tensor(
            (width, VOCABULARY + rows), kind, data + bytes(4 * width * rows)
        )
    return model


@pytest.mark.parametrize(("padding", "drafts_padding"), [(0, 0), (200, 0), (0, 200)])
@pytest.mark.parametrize("architecture", ["qwen2", "qwen35"])
def test_a_draft_model_gives_its_own_logits(architecture, padding, drafts_padding, tmp_path):
    spec, tokens = Spec(architecture).narrow(), random_tokens(20)
    path = padded(TinyModel(Spec("llama")), padding).save(tmp_path / "m.gguf")
    draft = padded(TinyModel(spec), drafts_padding).save(tmp_path / "d.gguf")
    token, found = drafted(path, tokens, "--draft", draft, "--dies", 2)
    text = [*tokens, token, *found.argmax(axis=1)[:-1]]
    expected = diemux_logits(TinyModel(spec).save(tmp_path / "plain.gguf"), text)[-DRAFTS:]
    assert largest_error(found[:, :VOCABULARY], expected) < 1e-5
    assert not found[:, VOCABULARY:].any()


def test_another_vocabulary_is_refused(tmp_path):
    path = TinyModel(Spec("llama")).save(tmp_path / "m.gguf")
    other = TinyModel(Spec("llama").narrow())
    other.keys["tokenizer.ggml.tokens"][280] = "x"
    assert "token 280 is" in plan(path, "--draft", other.save(tmp_path / "d.gguf"), expect=1)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "27b.gguf"
    shape = ("--shape", "qwen35-27b", "--quant", "Q4_K_M")
    diemux("synth", *shape, "--mtp", "--sparse", "--out", path)
    return path


@pytest.mark.parametrize(
    ("options", "drafters"),
    [
        ((), "lookup and mtp"),
        (("--dies", 4), "lookup and mtp"),
        (("--dies", 2, "--sim-vram-mib", 9000), "lookup"),
    ],
)
def test_a_head_costs_no_context_and_no_die(large, options, drafters):
    without, with_head = plan(large, *options, "--speculate", "off"), plan(large, *options)
    assert with_head["speculation"] == drafters
    for key in ("context", "parallel"):
        assert with_head[key] == without[key]
    assert len(with_head["dies"]) == len(without["dies"])


def test_a_head_that_is_asked_for_makes_its_own_room(large):
    assert plan(large, "--sim-vram-mib", 9000, "--speculate", "mtp")["speculation"] == "mtp"


def forecast(path, *options):
    result = diemux("forecast", "--model", path, "--prompt", 512, "--json", *options)
    figures = json.loads(result.stdout)
    return figures["speculating_tokens_per_s"] / figures["one_user_tokens_per_s"], figures


def test_forecasts_count_what_a_drafter_costs(large):
    gain, figures = forecast(large, "--accept", 0.75)
    assert (figures["drafter"], figures["assumed_acceptance"]) == ("mtp", 0.75)
    assert forecast(large, "--accept", 0.75, "--speculate", "lookup")[0] > gain > 1
    assert (
        1
        > forecast(large, "--accept", 0)[0]
        > forecast(large, "--accept", 0, "--draft-tokens", 3)[0]
    )
    assert "assumed" in diemux("forecast", "--model", large, "--accept", 0.5).stdout
    assert "0 to 1" in diemux("forecast", "--model", large, "--accept", 75, expect=2).stderr
    assert "--accept" in diemux("forecast", "--model", large, "--speculate", "mtp", expect=2).stderr


def test_more_dies_speed_a_reply_that_can_be_looked_up(large):
    options = ("--accept", 0.95, "--speculate", "lookup", "--split", "layers")
    assert forecast(large, *options, "--dies", 4)[0] > forecast(large, *options, "--dies", 2)[0]
