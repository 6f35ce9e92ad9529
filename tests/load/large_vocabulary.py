"""Models for timed dies, with a vocabulary as large as Qwen3.5's and that family's template."""

import random

import gguf
import numpy as np
from support.binary import diemux
from support.text_probe import published_templates
from support.timed_model import sparse_model
from support.tiny_model import Spec, TinyModel, f32

VOCABULARY = 248_320
# A timed die samples token 0, whatever the mask says. This spelling of it opens a call's value the
# first time, and adds a word to that value each further time, so every step needs a new mask.
REPEATED_TOKEN = "<function=f><parameter=a>word "


def tokenizer_keys():
    """SmolLM2's tokens, then as many pairs of its words and runs of Chinese as it takes."""
    real = diemux("pull", "hf:HuggingFaceTB/SmolLM2-135M-Instruct", timeout=900).stdout.strip()
    fields = gguf.GGUFReader(real).fields
    wanted = ("model", "pre", "tokens", "token_type", "merges", "eos_token_id")
    keys = {name: fields[f"tokenizer.ggml.{name}"].contents() for name in wanted}
    spelling = gguf.vocab.bytes_to_unicode()

    def spell(text):
        return "".join(spelling[byte] for byte in text.encode())

    tokens = dict.fromkeys([spell(REPEATED_TOKEN), *keys["tokens"][1:]])
    words = [token for token in tokens if token.isalpha()]
    endings = [word for word in words if word.isascii() and len(word) <= 4]
    chance = random.Random(1)
    while len(tokens) < VOCABULARY:
        chinese = "".join(map(chr, chance.choices(range(0x4E00, 0x6000), k=chance.randint(1, 3))))
        pair = chance.choice(words) + chance.choice(endings)
        tokens[chance.choice([spell(chinese), pair])] = None
    types = [gguf.TokenType.NORMAL.value] * VOCABULARY
    types[1 : len(keys["tokens"])] = keys["token_type"][1:]
    keys |= {"tokens": list(tokens), "token_type": types}
    template = {"tokenizer.chat_template": published_templates()["qwen3_6"]}
    return {f"tokenizer.ggml.{name}": value for name, value in keys.items()} | template


def tiny_model(path, tokenizer):
    model = TinyModel(Spec("qwen35", width=64, hidden=32, heads=2, head_size=32, tied=True))
    model.keys = {key: value for key, value in model.keys.items() if "tokenizer" not in key}
    model.keys |= tokenizer
    model.set(context_length=262144)
    model.tensors["token_embd.weight"] = f32(np.zeros((VOCABULARY, 64)))
    return model.save(path)


def full_size_model(path, tokenizer):
    """Of the 35B-A3B shape. Its weights are a hole in the file."""
    source = gguf.GGUFReader(sparse_model(path.parent, "qwen35-35b-a3b"))
    architecture = source.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in source.fields.items():
        if key.startswith(architecture):
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in tokenizer.items():
        kind = gguf.GGUFValueType.UINT32 if isinstance(value, int) else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    for tensor in source.tensors:
        data = tensor.data
        writer.add_tensor_info(tensor.name, data.shape, data.dtype, data.nbytes, tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        header_bytes = writer.ggml_pad(path.stat().st_size, writer.data_alignment)
        file.truncate(header_bytes + source.data.size - source.data_offset)
    return path
