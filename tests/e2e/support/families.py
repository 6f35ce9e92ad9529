"""Tiny random checkpoints of the families with windows, sinks, latents or their own routing."""

import copy
from typing import NamedTuple

import numpy as np

from support.checkpoints import edit_json, edit_tensors, save_tokenizer

# llama.cpp's converter cuts Gemma's embedding to this, its count of the tokenizer's tokens.
VOCABULARY = 604
# Over twice as long as every window here.
TOKENS = np.random.default_rng(0).integers(3, 600, 101).tolist()

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 40,
    "max_position_embeddings": 1024,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 32}


def _layer_types(pattern):
    return ["sliding_attention" if letter == "w" else "full_attention" for letter in pattern]


GEMMA3 = {
    "num_hidden_layers": 7,
    "sliding_window": 24,
    "query_pre_attn_scalar": 40,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 5000.0},
    },
}
# A file does not hold the attention's scale. At 62 layers it follows the width, as in the 27B.
GEMMA3_DEEP = GEMMA3 | {
    "num_hidden_layers": 62,
    "hidden_size": 64,
    "intermediate_size": 32,
    "head_dim": 8,
    "query_pre_attn_scalar": 16,
}
GEMMA4 = {
    "num_hidden_layers": 5,
    "layer_types": _layer_types("wwgwg"),
    "sliding_window": 24,
    "global_head_dim": 80,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "final_logit_softcapping": 30.0,
}
GEMMA4_WIDE_HEADS = GEMMA4 | {"head_dim": 256, "global_head_dim": 512}
GEMMA4_MOE = GEMMA4 | {
    "enable_moe_block": True,
    "num_experts": 7,
    "top_k_experts": 3,
    "moe_intermediate_size": 224,
}
GEMMA4_E4B = GEMMA4 | {
    "num_hidden_layers": 8,
    "layer_types": _layer_types("wwgwwgwg"),
    "sliding_window": 40,
    "attention_k_eq_v": False,
    "num_global_key_value_heads": None,
    "num_kv_shared_layers": 4,
    "hidden_size_per_layer_input": 32,
    "vocab_size_per_layer_input": VOCABULARY,
}
GEMMA4_E2B = GEMMA4_E4B | {"num_key_value_heads": 1, "use_double_wide_mlp": True}
GPT_OSS = {
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "head_dim": 64,
    "intermediate_size": 160,
    "sliding_window": 24,
    "num_local_experts": 7,
    "num_experts_per_tok": 4,
    "rope_parameters": YARN
    | {
        "rope_theta": 150000.0,
        "original_max_position_embeddings": 256,
        "beta_fast": 32.0,
        "beta_slow": 1.0,
        "truncate": False,
    },
    "max_position_embeddings": 8192,
}
# Three value heads to a key head: with two, a wrong pairing could be its own inverse.
QWEN3_NEXT = {
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "num_experts": 13,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 160,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5e6},
}
GLM_EXPERTS = {
    "n_routed_experts": 7,
    "num_experts_per_tok": 3,
    "intermediate_size": 224,
    "moe_intermediate_size": 160,
    "routed_scaling_factor": 1.8,
    "first_k_dense_replace": 1,
    "num_nextn_predict_layers": 0,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
}
GLM4_MOE = GLM_EXPERTS | {"head_dim": 48, "attention_bias": True, "num_nextn_predict_layers": 1}
GLM4_MOE_NORMED = GLM_EXPERTS | {
    "head_dim": 48,
    "attention_bias": True,
    "use_qk_norm": True,
    "first_k_dense_replace": 2,
    "n_shared_experts": 2,
}
# transformers gives the two latent norms 1e-6 whatever rms_norm_eps says; other engines follow it.
LATENT = GLM_EXPERTS | {
    "rms_norm_eps": 1e-6,
    "num_attention_heads": 5,
    "num_key_value_heads": 5,
    "head_dim": None,
    "q_lora_rank": 64,
    "kv_lora_rank": 160,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 64,
}
# As GLM-4.7-Flash was published: with an MTP block, and no word of how experts are scored.
LATENT_512 = LATENT | {
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "v_head_dim": 256,
    "num_nextn_predict_layers": 1,
}
MINISTRAL3 = {
    "rope_parameters": YARN
    | {
        "rope_theta": 1e4,
        "beta_fast": 4.0,
        "beta_slow": 1.0,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.1,
    }
}

TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 16,
}
GEMMA4_TOWER = TOWER | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 8}


class Case(NamedTuple):
    model_type: str
    settings: dict
    wrapper: str | None = None  # The model_type of a multimodal model around it.
    tower: dict | None = None
    mxfp4: bool = False


CASES = {
    "gemma3": Case("gemma3_text", GEMMA3),
    "gemma3-deep": Case("gemma3_text", GEMMA3_DEEP),
    "gemma3-vision": Case("gemma3_text", GEMMA3, "gemma3", TOWER),
    "gemma4": Case("gemma4_text", GEMMA4),
    "gemma4-512": Case("gemma4_unified_text", GEMMA4_WIDE_HEADS, "gemma4_unified"),
    "gemma4-moe": Case("gemma4_text", GEMMA4_MOE, "gemma4", GEMMA4_TOWER),
    "gemma4-e2b": Case("gemma4_text", GEMMA4_E2B, "gemma4"),
    "gemma4-e4b": Case("gemma4_text", GEMMA4_E4B),
    "gpt-oss": Case("gpt_oss", GPT_OSS),
    "gpt-oss-mxfp4": Case("gpt_oss", GPT_OSS, mxfp4=True),
    "qwen3next": Case("qwen3_next", QWEN3_NEXT),
    "glm4moe": Case("glm4_moe", GLM4_MOE),
    "glm4moe-normed": Case("glm4_moe", GLM4_MOE_NORMED),
    "deepseek2": Case("glm4_moe_lite", LATENT | {"scoring_func": "sigmoid"}),
    "deepseek2-512": Case("glm4_moe_lite", LATENT_512),
    "mistral3": Case("ministral3", MINISTRAL3),
    "mistral3-vision": Case("ministral3", MINISTRAL3, "mistral3", TOWER),
    "mistral3-small": Case("mistral", {"sliding_window": None}, "mistral3", TOWER),
    "qwen3-yarn": Case("qwen3", {"rope_parameters": YARN | {"rope_theta": 1e4}}),
}


def _untrained(case):
    import transformers

    settings = {
        key: value
        for key, value in copy.deepcopy(COMMON | case.settings).items()
        if value is not None or key != "head_dim"
    }
    config = transformers.AutoConfig.for_model(case.model_type, **settings)
    plain = {"attn_implementation": "eager", "experts_implementation": "eager"}
    if not case.wrapper:
        return transformers.AutoModelForCausalLM.from_config(config, **plain)
    config = transformers.AutoConfig.for_model(
        case.wrapper,
        text_config=config,
        vision_config=case.tower and dict(case.tower),
        tie_word_embeddings=case.model_type != "mistral",
    )
    return transformers.AutoModelForImageTextToText.from_config(config, **plain)


def randomize(model):
    """Everything that a checkpoint holds: transformers leaves norms, biases and scales neutral."""
    import torch

    model_type = model.config.get_text_config().model_type
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or tensor.ndim == 0:
            continue
        if name.endswith(("A_log", "dt_bias")):
            tensor.normal_(-1, 0.5)
        elif name.endswith("sinks"):
            tensor.normal_(1, 1.5)
        elif name.endswith("bias"):
            tensor.normal_(0, 0.2)
        elif name.endswith("k_norm.weight") and model_type.startswith("gemma4"):
            # Gemma 4 has no attention scale, and learns one in this norm.
            tensor.normal_(1.5, 0.3).mul_(len(tensor) ** -0.5)
        elif tensor.ndim == 1:
            tensor += 0.2 * torch.randn_like(tensor)
        elif model_type == "gpt_oss" and "experts" in name:
            # These are stored [in, out]. Gates are large enough to reach the clamp at 7.
            tensor.normal_(0, (4 if "gate_up" in name else 0.1) * tensor.shape[1] ** -0.5)
        else:
            tensor.normal_(0, tensor.shape[-1] ** -0.5)
    return model.eval()


def _pack_experts(model, folder):
    """Replaces gpt-oss's experts with random MXFP4 ones, in the model and in its checkpoint."""
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    def pack(tensors):
        for name, weights in model.state_dict().items():
            if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
                continue
            count, columns, rows = weights.shape
            least = 122 if "gate_up" in name else 117
            blocks = torch.randint(256, (count, rows, columns // 32, 16), dtype=torch.uint8)
            scales = torch.randint(least, least + 4, blocks.shape[:-1], dtype=torch.uint8)
            weights.copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))
            del tensors[name]
            tensors.update({f"{name}_blocks": blocks, f"{name}_scales": scales})

    edit_tensors(folder, pack)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})


def _add_glm_mtp_block(tensors, layers):
    """transformers saves none. It is a layer after the last, with a few more tensors."""
    last, block = f"model.layers.{layers - 1}.", f"model.layers.{layers}."
    norm, embedding = tensors["model.norm.weight"], tensors["model.embed_tokens.weight"]
    more = {name.removeprefix(last): tensors[name] for name in tensors if name.startswith(last)}
    more |= {f"{name}.weight": norm for name in ("enorm", "hnorm", "shared_head.norm")}
    more |= {f"{name}.weight": embedding for name in ("embed_tokens", "shared_head.head")}
    more["eh_proj.weight"] = embedding[: len(norm)].repeat(1, 2)
    tensors.update({block + name: tensor.clone() for name, tensor in more.items()})


def _add_unused_keys(tensors, first_shared, layers):
    """Gemma 4 was published with keys and values even in the layers that share another's."""
    stem = "model.language_model.layers.{}.self_attn.{}.weight"
    for layer in range(first_shared, layers):
        head_size = len(tensors[stem.format(layer, "q_norm")])
        queries = tensors[stem.format(layer, "q_proj")]
        tensors[stem.format(layer, "k_norm")] = tensors[stem.format(layer, "q_norm")].clone()
        tensors[stem.format(layer, "k_proj")] = queries[:head_size].clone()
        tensors[stem.format(layer, "v_proj")] = queries[-head_size:].clone()


def save_checkpoint(name, folder):
    """Writes the case of that name to `folder`, and returns its model."""
    import torch

    case = CASES[name]
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = randomize(_untrained(case))
    save_tokenizer("qwen2", folder)
    model.save_pretrained(folder)
    if case.mxfp4:
        _pack_experts(model, folder)
    layers = model.config.get_text_config().num_hidden_layers
    if case.wrapper and (shared := case.settings.get("num_kv_shared_layers")):
        edit_tensors(folder, lambda tensors: _add_unused_keys(tensors, layers - shared, layers))
    if case.settings.get("num_nextn_predict_layers"):
        edit_tensors(folder, lambda tensors: _add_glm_mtp_block(tensors, layers))
    return model


def in_float64(model, **inputs):
    """The model's output, in float64 even where its code asks for float32."""
    import torch

    def widened(value):
        return torch.float64 if value is torch.float32 else value

    class Widening(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            function = torch.Tensor.double if function is torch.Tensor.float else function
            options = {key: widened(value) for key, value in (kwargs or {}).items()}
            return function(*map(widened, args), **options)

    wide = copy.deepcopy(model).double()
    with torch.no_grad(), Widening():
        return wide(**{key: torch.tensor([value]) for key, value in inputs.items()})


def reference_logits(model, tokens=TOKENS):
    return in_float64(model, input_ids=tokens).logits[0].float().numpy()
