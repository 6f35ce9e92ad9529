"""Logits from diemux and from llama.cpp, and how to compare them."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from support.binary import diemux


def diemux_logits(model, tokens, *options, backend="cpu", kv="f32"):
    """One row for each token, and one for each draft."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "logits"
        diemux(
            *("logits", "--model", model, "--out", out, "--tokens", ",".join(map(str, tokens))),
            *("--rig", "sim", "--backend", backend, "--kv", kv, *options),
        )
        drafts = options[options.index("--draft-tokens") + 1] if "--draft-tokens" in options else 0
        return np.fromfile(out, "<f4").reshape(len(tokens) + drafts, -1)


def run_tool(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-3000:]


def llama_cpp_logits(model, text):
    """The ids of `text` and their logits.

    llama.cpp rounds activations to match quantized weights, and that noise would hide real
    mistakes. So it runs the same weights expanded to F32.
    """
    from gguf import GGUFReader

    expanded, out = model.with_suffix(".f32.gguf"), model.with_suffix(".results.gguf")
    run_tool("llama-quantize", "--allow-requantize", model, expanded, "F32", 1)
    run_tool(
        *("llama-results", "-m", expanded, "-p", text, "-o", out, "-t", 1, "-c", 1024),
        *("-fa", "off", "-ctk", "f32", "-ctv", "f32"),
    )
    found = {tensor.name: np.array(tensor.data) for tensor in GGUFReader(out).tensors}
    assert {tensor.tensor_type.name for tensor in GGUFReader(expanded).tensors} == {"F32"}
    expanded.unlink()
    tokens = found["tokens"].ravel().tolist()
    return tokens, found["logits"].reshape(len(tokens), -1)


def largest_error(found, expected):
    """NaN if either has one, which then fails every comparison."""
    assert found.shape == expected.shape
    assert expected.std() > 0.1, "logits this flat would agree with anything"
    return float(np.abs(found - expected).max())


def assert_same_bits(found, expected):
    assert largest_error(found, expected) == 0
    assert found.tobytes() == expected.tobytes()
