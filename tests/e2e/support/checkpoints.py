"""Tiny random checkpoints, written by transformers."""

import json

from support.binary import REPO

VOCABULARY = 704
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 1024,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
# Three value heads to a key head: with two, their reordering would be its own inverse.
DELTA_NET = {
    "num_hidden_layers": 4,
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [11, 11, 10]},
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
QWEN35_MOE = DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 96}

# Each family's model_type, tokenizer and own settings.
FAMILIES = {
    "llama2": ("llama", "sentencepiece", {}),
    "llama3": ("llama", "llama-bpe", {"rope_parameters": LLAMA3_ROPE, "tie_word_embeddings": True}),
    "mistral": ("mistral", "sentencepiece", {"sliding_window": None}),
    "qwen2": ("qwen2", "qwen2", {"hidden_size": 256}),
    "qwen3": ("qwen3", "qwen2", {"tie_word_embeddings": True}),
    "qwen3moe": ("qwen3_moe", "qwen2", EXPERTS | {"norm_topk_prob": True}),
    "qwen35": ("qwen3_5_text", "qwen35", DELTA_NET),
    "qwen35moe": ("qwen3_5_moe_text", "qwen35", QWEN35_MOE),
    "qwen35moe-vision": ("qwen3_5_moe", "qwen35", QWEN35_MOE),
}


def _corpus():
    return (REPO / "LICENSE").read_text().splitlines() + ["12345 678 90"] * 20


def _sentencepiece_tokenizer(folder):
    import sentencepiece
    from transformers import LlamaTokenizer
    from transformers.convert_slow_tokenizer import generate_merges

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_corpus()),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=600,
        byte_fallback=True,
        num_threads=1,
        minloglevel=2,
    )
    trained = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    ids = {trained.id_to_piece(i): i for i in range(len(trained))}
    merges = generate_merges(ids, {piece: trained.get_score(i) for piece, i in ids.items()})
    return LlamaTokenizer(vocab=ids, merges=merges, add_bos_token=True)


def _byte_level_tokenizer(split):
    """The split's definition comes from transformers."""
    import transformers
    from tokenizers import Regex, pre_tokenizers, processors, trainers
    from transformers.convert_slow_tokenizer import TikTokenConverter

    classes = {"qwen2": "Qwen2Tokenizer", "qwen35": "Qwen3_5Tokenizer"}
    backend = getattr(transformers, classes.get(split, "GPT2Tokenizer"))().backend_tokenizer
    if split == "llama-bpe":
        backend.model.ignore_merges = True
        backend.pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        begin = processors.TemplateProcessing(f"{SPECIAL[0]} $A", special_tokens=[(SPECIAL[0], 0)])
        backend.post_processor = processors.Sequence([processors.ByteLevel(), begin])
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(_corpus(), trainer)
    backend.add_tokens(["<think>"])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=SPECIAL[0], eos_token=SPECIAL[2]
    )


def save_tokenizer(kind, folder):
    folder.mkdir(exist_ok=True)
    is_sentencepiece = kind == "sentencepiece"
    tokenizer = (
        _sentencepiece_tokenizer(folder) if is_sentencepiece else _byte_level_tokenizer(kind)
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def random_model(family):
    """Every parameter is random: transformers' own start leaves norms and biases neutral."""
    import torch
    import transformers

    model_type, _, settings = FAMILIES[family]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    if family.endswith("vision"):
        vision = {
            "depth": 1,
            "hidden_size": 32,
            "intermediate_size": 32,
            "num_heads": 2,
            "out_hidden_size": 96,
        }
        config = transformers.AutoConfig.for_model(
            model_type, text_config=COMMON | settings, vision_config=vision
        )
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        config = transformers.AutoConfig.for_model(model_type, **COMMON | settings)
        model = transformers.AutoModelForCausalLM.from_config(config)
    return _randomized(model)


def _randomized(model):
    import torch

    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            parameter.data.normal_(0, parameter.shape[-1] ** -0.5)
        elif name.endswith(("A_log", "dt_bias")):
            parameter.data.normal_(-1, 0.5)
        else:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model.eval()


def transformers_logits(model, tokens):
    import torch

    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def random_mtp_head(model):
    """transformers' generic MTP layer, around one of `model`'s attention layers."""
    from transformers.modeling_layers import MtpLayer

    trunk = model.get_decoder()
    last = len(trunk.layers) - 1
    return _randomized(MtpLayer(trunk.config, type(trunk.layers[last]), type(trunk.norm), last))


def mtp_tensors(head):
    """Under the names that Qwen's checkpoints use. Experts are stacked."""
    names = {
        "eh_proj": "fc",
        "enorm": "pre_fc_norm_embedding",
        "hnorm": "pre_fc_norm_hidden",
        "post_norm": "norm",
        "mtp_block": "layers.0",
    }
    parts = ((*name.split(".", 1), tensor) for name, tensor in head.state_dict().items())
    return {f"mtp.{names[module]}.{rest}": tensor.clone() for module, rest, tensor in parts}


def transformers_drafts(model, head, tokens, count):
    """Greedy drafts' logits. As in transformers, the head's positions begin at 1."""
    import torch

    trunk, drafts = model.get_decoder(), []
    with torch.no_grad():
        states = trunk(torch.tensor([tokens[:-1]])).last_hidden_state
        following = tokens[1:]
        for _ in range(count):
            rows = len(following)
            positions = torch.arange(1, rows + 1).expand(3, 1, rows)
            last = head(
                trunk.embed_tokens(torch.tensor([following])),
                states,
                position_embeddings=trunk.rotary_emb(states, positions),
                attention_mask=torch.full((rows, rows), -torch.inf).triu(1)[None, None],
                position_ids=None,
                past_key_values=None,
            )[:, -1:]
            drafts.append(model.lm_head(last)[0, 0].numpy())
            following = [*following, int(drafts[-1].argmax())]
            states = torch.cat([states, last], 1)
    return drafts


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(folder, change):
    from safetensors.torch import load_file, save_file

    tensors = {
        name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()
    }
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
