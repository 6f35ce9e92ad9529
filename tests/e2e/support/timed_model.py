"""Models for timed dies, on which they take a K80's time and no processor's."""

from support.binary import diemux

TIMED = ("--rig", "sim", "--sim-timed")
# With four layers of the 7B shape, this reply goes on for most of a minute.
ENDLESS = {"prompt": "x", "stream": True, "ignore_eos": True}


def sparse_model(folder, shape="llama2-7b", layers=None):
    path = folder / f"{shape}.gguf"
    options = ("--layers", layers) if layers else ()
    diemux("synth", "--shape", shape, "--quant", "Q4_K_M", "--sparse", "--out", path, *options)
    return path
