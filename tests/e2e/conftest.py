"""Fixtures that every end-to-end test may use."""

import os
import tempfile
from pathlib import Path

import pytest
from support.binary import diemux

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_runtest_setup(item):
    mark = item.get_closest_marker("unsanitized")
    sanitizer = os.environ.get("DIEMUX_SANITIZER")
    if mark and sanitizer and mark.kwargs.get("only", sanitizer) == sanitizer:
        pytest.skip(f"not with sanitizers: {mark.args[0]}")


@pytest.fixture(scope="session")
def real_checkpoint():
    """The folder of the real model's published files, for the oracles."""
    from huggingface_hub import hf_hub_download

    # One by one, since some mirrors cannot list a commit.
    for name in ("config", "generation_config", "tokenizer", "tokenizer_config"):
        hf_hub_download(REAL_MODEL, f"{name}.json")
    return str(Path(hf_hub_download(REAL_MODEL, "model.safetensors")).parent)


@pytest.fixture(scope="session")
def real_q8():
    """The path of the real model as `diemux pull` converts it by default."""
    return diemux("pull", f"hf:{REAL_MODEL}", timeout=900).stdout.strip()


@pytest.fixture(scope="session")
def real_bf16():
    """The path of the real model, converted without loss."""
    return diemux("pull", f"hf:{REAL_MODEL}:BF16", timeout=900).stdout.strip()


@pytest.fixture(scope="session")
def published(tmp_path_factory):
    """Each case of support.families and support.retrievers, by its name."""
    from support.conversion import publish_all

    return publish_all(tmp_path_factory.mktemp("published"))


@pytest.fixture
def open_folder():
    """A temporary folder that, unlike tmp_path, other users can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
