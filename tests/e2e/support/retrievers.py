"""Tiny random checkpoints of the models that embed or rerank, and transformers' results."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.binary import REPO
from support.checkpoints import SPECIAL, edit_json, save_tokenizer
from support.families import COMMON, TOKENS, in_float64, randomize

REAL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# A pair's second text begins here.
TOKEN_TYPES = [int(position >= 37) for position in range(len(TOKENS))]

BERT = {
    "vocab_size": COMMON["vocab_size"],
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "max_position_embeddings": 200,
}
NOMIC = BERT | {"max_position_embeddings": 2048}
# The same settings, as nomic-embed-text was published with them.
NOMIC_PUBLISHED = {
    "n_embd": 96,
    "n_inner": 160,
    "n_layer": 3,
    "n_head": 4,
    "n_positions": 8192,
    "max_trained_positions": 2048,
    "layer_norm_epsilon": 1e-12,
    "activation_function": "swiglu",
    "rotary_emb_base": 1000,
    "rotary_emb_fraction": 1.0,
    "rotary_emb_scale_base": None,
    **dict.fromkeys(["rotary_emb_interleaved", "causal", "prenorm"], False),
    **dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False),
}
QWEN3 = COMMON | {"tie_word_embeddings": True}


class Retriever(NamedTuple):
    model_type: str
    settings: dict
    pooling: str  # sentence-transformers' name for it, or "rank".


RETRIEVERS = {
    "bert": Retriever("bert", BERT, "mean_tokens"),
    "bert-first": Retriever("bert", BERT, "cls_token"),
    "bert-reranker": Retriever("bert", BERT | {"num_labels": 1}, "rank"),
    "nomic-bert": Retriever("nomic_bert", NOMIC, "mean_tokens"),
    "qwen3-embedding": Retriever("qwen3", QWEN3, "lasttoken"),
    # Only a folder's or a repository's name tells this one from a model that chats.
    "qwen3-reranker": Retriever("qwen3", QWEN3, "rank"),
}


def _save_word_pieces(folder):
    from transformers import BertTokenizer

    corpus = (REPO / "LICENSE").read_text().splitlines()
    BertTokenizer().train_new_from_iterator([corpus], 600).save_pretrained(folder)


def _save_qwen3_tokenizer(case, folder):
    from tokenizers import processors

    tokenizer = save_tokenizer("qwen2", folder)
    if case.pooling == "rank":
        tokenizer.add_tokens(["yes", "no"])
    else:
        tokenizer.backend_tokenizer.post_processor = processors.Sequence(
            [
                processors.ByteLevel(),
                processors.TemplateProcessing(f"$A {SPECIAL[0]}", special_tokens=[(SPECIAL[0], 0)]),
            ]
        )
    tokenizer.save_pretrained(folder)


def save_modules(folder, *kinds):
    """sentence-transformers' list of what follows the model."""
    modules = [
        {"path": f"{index}_{kind}" if index else "", "type": f"sentence_transformers.models.{kind}"}
        for index, kind in enumerate(("Transformer", *kinds))
    ]
    (folder / "modules.json").write_text(json.dumps(modules))


def save_retriever(name, folder):
    """Writes the case of that name to `folder`, and returns its model."""
    import torch
    import transformers

    case = RETRIEVERS[name]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    kind = transformers.AutoModel
    if case.model_type == "qwen3":
        _save_qwen3_tokenizer(case, folder)
        kind = transformers.AutoModelForCausalLM if case.pooling == "rank" else kind
    else:
        _save_word_pieces(folder)
        kind = transformers.AutoModelForSequenceClassification if case.pooling == "rank" else kind
    config = transformers.AutoConfig.for_model(case.model_type, **case.settings)
    model = randomize(kind.from_config(config, attn_implementation="eager"))
    model.save_pretrained(folder)
    if case.model_type == "nomic_bert":
        edit_json(folder / "config.json", **NOMIC_PUBLISHED)
    if case.pooling != "rank":
        save_modules(folder, "Pooling", "Normalize")
        modes = ("cls_token", "mean_tokens", "max_tokens", "lasttoken")
        pooling = {f"pooling_mode_{mode}": mode == case.pooling for mode in modes}
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))
    return model


def real_encoder_checkpoint():
    """The folder of its published files."""
    from huggingface_hub import hf_hub_download

    for name in ("config", "modules", "1_Pooling/config", "tokenizer", "tokenizer_config"):
        hf_hub_download(REAL_ENCODER, f"{name}.json")
    return Path(hf_hub_download(REAL_ENCODER, "model.safetensors")).parent


def reference_states(model, tokens):
    return in_float64(model, input_ids=tokens).last_hidden_state[0].numpy()


def reference_vector(model, pooling, tokens):
    """Of length 1."""
    states = reference_states(model, tokens)
    pooled = {"mean_tokens": states.mean(0), "cls_token": states[0], "lasttoken": states[-1]}
    return pooled[pooling] / np.linalg.norm(pooled[pooling])


def reference_pair_logit(model, tokens, token_types):
    """A BERT reranker's score, before the sigmoid."""
    return in_float64(model, input_ids=tokens, token_type_ids=token_types).logits[0].numpy()


def reference_verdict_logits(model, tokenizer, tokens):
    """Qwen3-Reranker's logits for "yes" and "no"."""
    logits = in_float64(model, input_ids=tokens).logits[0, -1].numpy()
    return logits[tokenizer.convert_tokens_to_ids(["yes", "no"])]
