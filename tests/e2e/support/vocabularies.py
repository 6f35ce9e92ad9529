"""Writes reference tokenizers as GGUF files, with the gguf package."""

import json


def write_vocabulary(path, model, tokens, types, **fields):
    """Each field goes to the GGUFWriter method add_<name>."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    for name, value in fields.items():
        getattr(writer, f"add_{name}")(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_byte_pairs(path, tokenizer, split, **fields):
    """From a tokenizer of the tokenizers package."""
    from gguf import TokenType

    vocabulary = tokenizer.get_vocab()
    types = [TokenType.NORMAL] * len(vocabulary)
    for index, added in tokenizer.get_added_tokens_decoder().items():
        types[index] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    merges = [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]
    tokens = sorted(vocabulary, key=vocabulary.get)
    return write_vocabulary(
        path, "gpt2", tokens, types, tokenizer_pre=split, token_merges=merges, **fields
    )


def train_byte_pairs(texts, size):
    """A vocabulary and its merges. They cross word boundaries, so a wrong split changes the ids."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def chat_tokenizer(path, texts, size, **fields):
    """Writes a Qwen-like vocabulary that also has Llama 3's control tokens. Returns its oracle."""
    from transformers import Qwen2Tokenizer

    vocabulary, merges = train_byte_pairs(texts, size)
    tokenizer = Qwen2Tokenizer(vocab=vocabulary, merges=merges).backend_tokenizer
    controls = (
        "im_start im_end begin_of_text start_header_id end_header_id eot_id user end assistant"
    )
    tokenizer.add_special_tokens([f"<|{name}|>" for name in controls.split()])
    markers = ["think", "tool_call", "tool_response"]
    tokenizer.add_tokens([f"<{slash}{name}>" for name in markers for slash in ("", "/")])
    fields["bos_token_id"] = tokenizer.token_to_id("<|begin_of_text|>")
    fields["eos_token_id"] = tokenizer.token_to_id("<|im_end|>")
    write_byte_pairs(path, tokenizer, "qwen2", **fields)
    return tokenizer
