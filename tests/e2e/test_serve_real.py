"""The real model, served."""

import os
import shutil

import pytest
from support.daemon import TEXT, Daemon

QUESTION = "What is the capital of France, and what is it known for?"
NOBODY = 65534


@pytest.fixture(scope="module")
def model(request):
    return os.environ.get("DIEMUX_TEST_MODEL") or request.getfixturevalue("real_q8")


def greedy_answer(model, rig, backend, dies, max_tokens, user=None):
    options = ("--model", model, "--dies", dies, "--ctx", 512)
    with Daemon(*options, rig=("--rig", rig, "--backend", backend), user=user) as daemon:
        status = daemon.status()
        assert (status["rig"], status["backend"], len(status["dies"])) == (rig, backend, dies)
        return daemon.ask(QUESTION, max_tokens=max_tokens)


def test_two_simulated_dies_give_a_sensible_answer(model):
    assert "Paris" in greedy_answer(model, "sim", "cpu", 2, max_tokens=12)


def test_scored_answers_have_the_likelihoods_that_transformers_gives(real_bf16, real_checkpoint):
    """The request is lm-eval's, for a question with several choices."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    encode = AutoTokenizer.from_pretrained(real_checkpoint).encode
    reference = AutoModelForCausalLM.from_pretrained(real_checkpoint, dtype=torch.float32)
    question = encode("Question: What do bees make?\nAnswer:")
    prompts = [question + encode(answer) for answer in (" honey", " steel beams", " warm milk")]
    with Daemon("--model", real_bf16, "--ctx", 256, "--kv", "f32") as daemon:
        fields = {"echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
        choices = daemon.post(TEXT, prompt=prompts, **fields)["choices"]
    for prompt, choice in zip(prompts, choices, strict=True):
        with torch.no_grad():
            logprobs = reference(torch.tensor([prompt])).logits[0].log_softmax(-1)
        expected = [logprobs[at, token].item() for at, token in enumerate(prompt[1:])]
        scores = choice["logprobs"]["token_logprobs"][1:-1]
        print("worst difference:", max(abs(a - b) for a, b in zip(scores, expected, strict=True)))
        assert scores == pytest.approx(expected, abs=1e-3)
        assert sum(scores) == pytest.approx(sum(expected), abs=1e-3)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_greedy_answer(model, open_folder):
    expected = greedy_answer(model, "sim", "cpu", 1, max_tokens=40)
    print(expected)
    assert "Paris" in expected
    assert greedy_answer(model, "sim", "cuda", 2, max_tokens=40) == expected
    copy = shutil.copyfile(model, open_folder / "model.gguf")
    user = NOBODY if os.geteuid() == 0 else None
    assert greedy_answer(copy, "mapped", "cuda", 1, max_tokens=40, user=user) == expected
