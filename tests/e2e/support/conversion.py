"""Converting checkpoints, and reading the result."""

from pathlib import Path
from typing import Any, NamedTuple

from support.binary import diemux
from support.families import CASES, save_checkpoint
from support.llama_converter import LlamaConverter
from support.retrievers import RETRIEVERS, save_retriever


def convert(folder, out, quant="F32", expect=0):
    result = diemux("pull", folder, "--quant", quant, "--out", out, expect=expect)
    assert out.exists() == (expect == 0)
    return result.stderr if expect else out


def read(path):
    """A GGUF's keys and tensors, as the gguf package sees them."""
    from gguf import GGUFReader

    reader = GGUFReader(path)
    keys = {key: field.contents() for key, field in reader.fields.items()}
    return keys, {tensor.name: tensor for tensor in reader.tensors}


class Published(NamedTuple):
    """A model in the two forms in which people find one."""

    checkpoint: Path
    gguf: Path  # From llama.cpp's converter.
    model: Any


def publish_all(folder):
    """All at once, since the converter takes longer to start than to convert them."""
    published = {}
    with LlamaConverter() as converter:
        for name in [*CASES, *RETRIEVERS]:
            model = (save_checkpoint if name in CASES else save_retriever)(name, folder / name)
            split = "bert-bge" if "bert" in name else "qwen2"
            gguf = converter.convert(folder / name, folder / f"{name}.gguf", split)
            published[name] = Published(folder / name, gguf, model)
    return published
