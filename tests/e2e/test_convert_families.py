"""Converted checkpoints against the files of llama.cpp's converter."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.binary import diemux
from support.checkpoints import edit_json, edit_tensors
from support.conversion import convert, read
from support.families import CASES, YARN
from support.mock_hub import REPO, MockHub
from support.retrievers import REAL_ENCODER, RETRIEVERS, save_modules

# What llama.cpp's converter writes for these architectures, and no reader needs.
UNREAD_KEYS = {
    "gpt-oss": {"feed_forward_length"},
    "qwen3next": {"feed_forward_length", "attention.recurrent_layers"},
    "bert": {"classifier.output_labels"},
}
# Where it leaves these out, its readers work them out or guess them.
IMPLIED_KEYS = {
    "vocab_size",
    "rope.dimension_count",
    "attention.head_count_kv",
    "attention.key_length",
    "attention.value_length",
    "expert_gating_func",
}


@pytest.fixture
def copy_of(published, tmp_path):
    return lambda name: Path(shutil.copytree(published[name].checkpoint, tmp_path / name))


def model_part(path):
    """The architecture, its keys without their prefix, and the tensors. An MTP block is dropped."""
    keys, tensors = read(path)
    architecture = keys["general.architecture"]
    prefix = architecture + "."
    own = {key.removeprefix(prefix): value for key, value in keys.items() if key.startswith(prefix)}
    own["block_count"] -= own.pop("nextn_predict_layers", 0)
    block = f"blk.{own['block_count']}."
    return architecture, own, {name: t for name, t in tensors.items() if not name.startswith(block)}


@pytest.mark.parametrize("name", [*CASES, *RETRIEVERS])
def test_the_keys_and_tensors_are_llama_cpps(published, tmp_path, name):
    architecture, keys, tensors = model_part(convert(published[name].checkpoint, tmp_path / "m"))
    their_architecture, their_keys, theirs = model_part(published[name].gguf)
    assert architecture == their_architecture
    for key in UNREAD_KEYS.get(architecture, ()):
        their_keys.pop(key, None)
    if name == "bert-reranker":
        # That converter loses the pooler, without which the scores are not the model's.
        pooler = published[name].model.bert.pooler.dense
        for kind in ("weight", "bias"):
            assert np.array_equal(tensors.pop(f"cls.{kind}").data, getattr(pooler, kind).data)
        assert keys.pop("pooling_type") == 4
    if name == "gemma4-e2b":
        unread = [f"attn_{kind}.weight" for kind in ("k", "v", "k_norm")]
        for unread_name in (f"blk.{layer}.{kind}" for layer in range(4, 8) for kind in unread):
            del theirs[unread_name]
    assert {
        key: keys[key] for key in keys.keys() - (IMPLIED_KEYS - their_keys.keys())
    } == their_keys
    assert tensors.keys() == theirs.keys()
    for kind, tensor in tensors.items():
        assert tensor.tensor_type == theirs[kind].tensor_type, kind
        found, expected = tensor.data.squeeze(), theirs[kind].data.squeeze()
        assert found.shape == expected.shape, kind
        # Only that one is computed, with an exponential.
        assert np.allclose(found, expected, rtol=1e-6 if "ssm_a" in kind else 0, atol=0), kind


@pytest.mark.parametrize("name", RETRIEVERS)
def test_a_retriever_frames_its_texts_as_in_llama_cpp(published, tmp_path, name):
    keys = read(convert(published[name].checkpoint, tmp_path / "m.gguf"))[0]
    theirs = read(published[name].gguf)[0]
    framing = ["bos_token_id", "eos_token_id", "seperator_token_id", "add_eos_token"]
    for key in ("chat_template.rerank", *(f"ggml.{key}" for key in framing)):
        assert keys.get(f"tokenizer.{key}") == theirs.get(f"tokenizer.{key}"), key


@pytest.mark.parametrize("quant", ["Q8_0", "BF16"])
def test_mxfp4_experts_stay_as_they_are(published, tmp_path, quant):
    from gguf import dequantize

    case = published["gpt-oss-mxfp4"]
    tensors = read(convert(case.checkpoint, tmp_path / "m.gguf", quant))[1]
    up = tensors["blk.2.ffn_up_exps.weight"]
    assert up.tensor_type.name == "MXFP4"
    expected = case.model.model.layers[2].mlp.experts.gate_up_proj.data[..., 1::2].mT
    assert np.array_equal(dequantize(up.data, up.tensor_type), expected)


def test_damaged_mxfp4_is_refused(copy_of, tmp_path):
    folder, name = copy_of("gpt-oss-mxfp4"), "model.layers.3.mlp.experts.down_proj_scales"

    def error():
        return convert(folder, tmp_path / "m.gguf", expect=1)

    edit_tensors(folder, lambda tensors: tensors[name][6, 95, 4].fill_(255))
    assert f"{name} holds a NaN" in error()
    edit_tensors(folder, lambda tensors: tensors.update({name: tensors[name][:6]}))
    assert "config.json implies [7, 96, 5]" in error()
    edit_tensors(folder, lambda tensors: tensors.update({name: tensors[name].float()}))
    assert f"{name} is stored as F32" in error()


def edit_text_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    if "text_config" in config:
        changes = {"text_config": config["text_config"] | changes}
    edit_json(folder / "config.json", **changes)


NOMIC_NEWER_KEYS = ["hidden_size", "num_hidden_layers", "num_attention_heads", "rope_parameters"]
# How these models were first published, before transformers renamed their settings.
OLDER_SETTINGS = {
    "gemma3-vision": {
        **dict.fromkeys(["rope_parameters", "layer_types", "tie_word_embeddings", "rms_norm_eps"]),
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        "rope_local_base_freq": 5000.0,
    },
    "gemma4-moe": {
        "per_layer_config": None,
        "global_head_dim": 80,
        "num_global_key_value_heads": 1,
    },
    "gpt-oss": {
        "rope_parameters": None,
        "rope_scaling": CASES["gpt-oss"].settings["rope_parameters"] | {"rope_theta": None},
        "rope_theta": 150000,
        "swiglu_limit": 7.0,
    },
    "qwen3next": {"rope_parameters": None, "rope_theta": 5e6, "layer_types": None},
    "deepseek2": {"rope_parameters": None, "rope_theta": 1e6, "mlp_layer_types": None},
    "nomic-bert": dict.fromkeys([*NOMIC_NEWER_KEYS, "intermediate_size", "layer_norm_eps"]),
}


@pytest.mark.parametrize("name", OLDER_SETTINGS)
def test_older_settings_mean_the_same(published, copy_of, tmp_path, name):
    folder = copy_of(name)
    edit_text_config(folder, **OLDER_SETTINGS[name])
    expected = convert(published[name].checkpoint, tmp_path / "new.gguf").read_bytes()
    assert convert(folder, tmp_path / "old.gguf").read_bytes() == expected


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gemma3", "query_pre_attn_scalar", 24),
        ("gemma3", "layer_types", ["full_attention"] * 7),
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("gemma3", "use_bidirectional_attention", True),
        ("gemma3", "hidden_activation", "gelu"),
        ("gemma4", "layer_types", ["full_attention"] * 4),
        ("gemma4", "num_kv_shared_layers", 5),
        ("gemma4", "use_bidirectional_attention", "all"),
        ("gpt-oss", "swiglu_limit", 10.0),
        ("gpt-oss", "layer_types", ["full_attention", "sliding_attention"] * 2),
        ("qwen3next", "norm_topk_prob", False),
        ("glm4moe", "n_group", 2),
        ("deepseek2", "scoring_func", "softmax"),
        ("deepseek2", "rope_interleave", False),
        ("deepseek2", "q_lora_rank", None),
        ("mistral3-vision", "model_type", "mistral4"),
        ("mistral3-vision", "sliding_window", 256),
        ("bert", "hidden_act", "gelu_new"),
        ("bert", "position_embedding_type", "relative_key"),
        ("bert-reranker", "id2label", {"0": "sad", "1": "glad"}),
        ("nomic-bert", "prenorm", True),
        ("nomic-bert", "moe_every_n_layers", 2),
    ],
)
def test_a_setting_that_a_file_cannot_hold_is_refused(copy_of, tmp_path, name, key, value):
    folder = copy_of(name)
    edit_text_config(folder, **{key: value})
    assert f"config.json: {key} is " in convert(folder, tmp_path / "m.gguf", expect=1)


@pytest.mark.parametrize("key", ["attention_factor", "mscale_all_dim", "factor"])
def test_a_yarn_that_a_file_cannot_hold_is_refused(copy_of, tmp_path, key):
    folder = copy_of("qwen3-yarn")
    edit_text_config(folder, rope_parameters=YARN | {key: 0.5})
    assert f"config.json: {key} is 0.5" in convert(folder, tmp_path / "m.gguf", expect=1)


def test_a_layer_too_many_is_not_taken_for_an_mtp_head(copy_of, tmp_path):
    folder = copy_of("glm4moe")
    edit_text_config(folder, num_hidden_layers=2)
    assert "model.layers.2." in convert(folder, tmp_path / "m.gguf", expect=1)


def test_the_pooling_is_sentence_transformers(copy_of, tmp_path):
    folder = copy_of("bert-first")
    settings = folder / "1_Pooling" / "config.json"

    def pooling():
        return read(convert(folder, tmp_path / "m.gguf"))[0]["bert.pooling_type"]

    def error():
        return convert(folder, tmp_path / "none.gguf", expect=1)

    edit_json(settings, pooling_mode_max_tokens=True)
    assert "pooling must take" in error()
    settings.write_text('{"pooling_mode": "lasttoken"}')
    assert pooling() == 3
    settings.unlink()
    assert "has no 1_Pooling/config.json" in error()
    save_modules(folder, "Pooling", "Dense")
    assert "models.Dense" in error()
    (folder / "modules.json").unlink()
    assert pooling() == 1


def test_a_pull_fetches_the_pooling_and_leaves_only_the_model(published, tmp_path):
    folder = published["qwen3-embedding"].checkpoint
    with MockHub() as hub:
        files = (path for path in folder.rglob("*") if path.is_file())
        hub.files = {str(path.relative_to(folder)): path.read_bytes() for path in files}
        env = {"HF_ENDPOINT": hub.url, "DIEMUX_CACHE": str(tmp_path), "no_proxy": "*"}
        path = Path(diemux("pull", f"hf:{REPO}", env=env).stdout.strip())
    assert read(path)[0]["qwen3.pooling_type"] == 3
    assert list(path.parent.iterdir()) == [path]


def test_the_real_encoder_converts():
    keys, tensors = read(diemux("pull", f"hf:{REAL_ENCODER}:F32", timeout=900).stdout.strip())
    assert (keys["bert.pooling_type"], keys["tokenizer.ggml.eos_token_id"]) == (1, 102)
    # Its published 22,713,216, less the pooler that it does not use.
    assert sum(tensor.n_elements for tensor in tensors.values()) == 22_713_216 - 385 * 384
