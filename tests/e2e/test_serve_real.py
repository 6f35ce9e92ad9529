"""The real model, served."""

import os
import shutil

import pytest
from support.daemon import Daemon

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


@pytest.mark.gpu
def test_a_gpu_gives_the_same_greedy_answer(model, open_folder):
    expected = greedy_answer(model, "sim", "cpu", 1, max_tokens=40)
    print(expected)
    assert "Paris" in expected
    assert greedy_answer(model, "sim", "cuda", 2, max_tokens=40) == expected
    copy = shutil.copyfile(model, open_folder / "model.gguf")
    user = NOBODY if os.geteuid() == 0 else None
    assert greedy_answer(copy, "mapped", "cuda", 1, max_tokens=40, user=user) == expected
