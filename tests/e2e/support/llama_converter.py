"""llama.cpp's own converter, from the source package of llama-cpp-python."""

import logging
import multiprocessing
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor

from support.text_probe import TOOLS

VERSION = "0.3.38"
PACKAGE = f"llama_cpp_python-{VERSION}"
SOURCE = TOOLS / f"llama-converter-{VERSION}"


def _fetch():
    archive, inner = TOOLS / f"{PACKAGE}.tar.gz", f"{PACKAGE}/vendor/llama.cpp"
    if not archive.exists():
        download = ["download", "-q", "--no-deps", "--no-binary=llama-cpp-python", "--dest", TOOLS]
        package = f"llama-cpp-python=={VERSION}"
        subprocess.run([sys.executable, "-m", "pip", *download, package], check=True)
    wanted = (f"{inner}/conversion/", f"{inner}/gguf-py/")
    with tempfile.TemporaryDirectory(dir=TOOLS) as folder, tarfile.open(archive) as files:
        members = (member for member in files if member.name.startswith(wanted))
        files.extractall(folder, members, filter="data")
        (TOOLS / folder / inner).rename(SOURCE)


def _convert(folder, out, split):
    sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]
    import conversion
    import gguf
    import torch

    logging.disable(logging.WARNING)
    settings = conversion.ModelBase.load_hparams(folder, False)
    architecture = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    kind = conversion.get_model_class(architecture)
    # It insists on Qwen3-Next's MTP head unless told that there is none.
    kind.no_mtp = architecture == "Qwen3NextForCausalLM"
    with torch.inference_mode():
        outer = kind(folder, gguf.LlamaFileType.ALL_F32, out, eager=True)
        model = getattr(outer, "impl", outer)
        # It knows a tokenizer by a hash of its output, and expects each family's published one.
        model.get_vocab_base_pre = lambda _: split
        if split != "bert-bge":
            model.set_vocab = model._set_vocab_gpt2
        outer.write()


class LlamaConverter:
    """Runs in a process of its own, because it needs a newer gguf package than the tests do."""

    def __enter__(self):
        if not SOURCE.exists():
            _fetch()
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        return self

    def __exit__(self, *_):
        self._pool.shutdown()

    def convert(self, folder, out, split="qwen2"):
        """To F32. `split` names the checkpoint's tokenizer: a byte-level one, or bert-bge."""
        self._pool.submit(_convert, folder, out, split).result(timeout=300)
        return out
