"""Tiny models with a chat template: one that recites known replies, and random ones.

In the scripted model each token depends on the one before it alone. It starts the reply "hello",
unless a logit bias favours the first token of another script.
"""

from itertools import pairwise

import numpy as np

from support.tiny_model import Spec, TinyModel, f32

XML_CALL = "<tool_call>\n<function={}>\n{}</function>\n</tool_call>"
XML_PARAMETER = "<parameter={}>\n{}\n</parameter>\n"
SCRIPTS = {
    "hello": ["Hello", " there", "."],
    "stop": ["a E", "N", "D b"],
    "half_stop": ["a E", "N"],
    "emoji": [bytes([byte]) for byte in "😀".encode()],
    "think": ["<think>", "Let me see.", "</think>", "\n\nDone."],
    "json": ['{"city": "Par', 'is", "days": 3}'],
    "xml_calls": [
        "<tool_call>\n<function=weather>\n<parameter=ci",
        "ty>\nParis\n</parameter>\n</function>\n</tool_call>",
        "\n" + XML_CALL.format("weather", XML_PARAMETER.format("city", "Rome")),
    ],
    "call_in_think": [
        "<think>I will look it up.\n",
        XML_CALL.format(
            "weather", XML_PARAMETER.format("days", "3") + XML_PARAMETER.format("city", "007")
        ),
    ],
    "json_call": [
        '<tool_call>\n{"name": "weather", ',
        '"arguments": {"city": "Paris"}}\n</tool_call>',
    ],
    "llama_call": ['{"name": "weather", ', '"parameters": {"city": "Paris"}}'],
}
CONTROLS = ["<|im_start|>", "<|im_end|>"]
FIRST_BYTE, IM_END = 3, 260

CALL_TEMPLATES = {
    "xml": "{{ '<tool_call>\\n<function=' + call.name + '>\\n' }}"
    "{% for key, value in call.arguments.items() %}"
    "{{ '<parameter=' + key + '>\\n' ~ value ~ '\\n</parameter>\\n' }}{% endfor %}"
    "{{ '</function>\\n</tool_call>' }}",
    "json": "{{ '<tool_call>\\n' }}{{ {'name': call.name, 'arguments': call.arguments} | tojson }}"
    "{{ '\\n</tool_call>' }}",
    "llama": "<|end_header_id|>{{ {'name': call.name, 'parameters': call.arguments} | tojson }}",
}


def chat_template(syntax):
    return (
        "{% if tools %}{{ '<|im_start|>system\\nTools: ' + tools | tojson + '<|im_end|>\\n' }}"
        "{% endif %}{% for message in messages %}"
        "{{ '<|im_start|>' + message.role + '\\n' + (message.content or '') }}"
        "{% for entry in message.tool_calls or [] %}{% set call = entry.function %}"
        + CALL_TEMPLATES[syntax]
        + "{% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' }}"
        "{% if enable_thinking is false %}{{ '<think></think>\\n' }}{% endif %}"
    )


def _lay_out(scripts):
    """The vocabulary, and each script as token ids."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *CONTROLS]
    chains = {name: [] for name in scripts}
    for name, pieces in scripts.items():
        for piece in pieces:
            if isinstance(piece, bytes):
                chains[name].append(FIRST_BYTE + piece[0])
            else:
                chains[name].append(len(tokens))
                tokens.append(piece.replace(" ", "▁"))
    return tokens + [f"<pad{i}>" for i in range(len(tokens), 301)], chains


TOKENS, CHAINS = _lay_out(SCRIPTS)


def script(name):
    """The request fields that make the scripted model recite this."""
    return {"logit_bias": {str(CHAINS[name][0]): 40}, "temperature": 0}


def chat_model(spec, syntax="xml", tokens=TOKENS):
    """Has random weights."""
    model = TinyModel(spec)
    model.set(context_length=8192)
    model.keys |= {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256]
        + [3 if token.startswith("<|") else 1 for token in tokens[FIRST_BYTE + 256 :]],
        "tokenizer.ggml.eos_token_id": IM_END,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": chat_template(syntax),
    }
    return model


def scripted_model(syntax="xml", scripts=SCRIPTS):
    width = 64
    tokens, chains = _lay_out(scripts)
    model = chat_model(Spec("llama", width=width, hidden=32, heads=2, head_size=32), syntax, tokens)
    for name, tensor in model.tensors.items():
        if name.endswith(("attn_output.weight", "ffn_down.weight")):
            model.tensors[name] = f32(np.zeros(tensor.shape[::-1]))
    # Each scripted token has a dimension to itself, and all others share the first.
    embedding, logits = np.zeros((2, len(tokens), width))
    embedding[:, 0] = 1
    logits[chains["hello"][0], 0] = 20
    links = [pair for chain in chains.values() for pair in pairwise([*chain, IM_END])]
    for dimension, (token, following) in enumerate(links, start=1):
        embedding[token] = np.eye(width)[dimension]
        logits[following, dimension] = 80
    model.tensors |= {
        "token_embd.weight": f32(embedding),
        "output_norm.weight": f32(np.full(width, width**-0.5)),
        "output.weight": f32(logits),
    }
    return model
