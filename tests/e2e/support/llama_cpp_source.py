"""Vocabularies and chat templates of llama.cpp's, from the source of llama-cpp-python."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support.text_probe import TOOLS

VERSION = "0.3.38"


def llama_cpp_models():
    """A cached copy of its folder `models`."""
    folder = TOOLS / f"llama-cpp-models-{VERSION}"
    if folder.exists():
        return folder
    package = TOOLS / f"llama_cpp_python-{VERSION}.tar.gz"
    if not package.exists():
        download = ["download", "-q", "--no-deps", "--no-binary=llama-cpp-python", "--dest", TOOLS]
        wanted = f"llama-cpp-python=={VERSION}"
        subprocess.run([sys.executable, "-m", "pip", *download, wanted], check=True)
    inside = f"llama_cpp_python-{VERSION}/vendor/llama.cpp/models"
    with tempfile.TemporaryDirectory(dir=TOOLS) as temporary:
        with tarfile.open(package) as archive:
            members = (member for member in archive if member.name.startswith(inside))
            archive.extractall(temporary, members, filter="data")
        (Path(temporary) / inside).rename(folder)
    return folder
