"""Converted checkpoints against transformers, llama.cpp and the gguf package."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.binary import diemux
from support.checkpoints import (
    FAMILIES,
    LLAMA3_ROPE,
    edit_json,
    edit_tensors,
    mtp_tensors,
    random_model,
    random_mtp_head,
    save_tokenizer,
    transformers_drafts,
    transformers_logits,
)
from support.conversion import convert, read
from support.logits import diemux_logits, largest_error, llama_cpp_logits
from support.mock_hub import REPO, MockHub
from support.mtp_reference import draft_logits, read_model

TEXT = "Permission is hereby granted, free of charge: 12345 naïve copies 🙂 it's  done."


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives a family's folder, model and tokenizer, made once."""
    made = {}

    def make(family):
        if family not in made:
            folder = tmp_path_factory.mktemp("convert") / "repo"
            tokenizer = save_tokenizer(FAMILIES[family][1], folder)
            model = random_model(family)
            model.save_pretrained(folder)
            made[family] = folder, model, tokenizer
        return made[family]

    return make


@pytest.fixture
def copy_of(checkpoint, tmp_path):
    return lambda family: Path(shutil.copytree(checkpoint(family)[0], tmp_path / "repo"))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_transformers_tokens_and_logits(checkpoint, tmp_path, family):
    folder, model, tokenizer = checkpoint(family)
    converted = convert(folder, tmp_path / "m.gguf")
    tokens, logits = llama_cpp_logits(converted, TEXT)
    assert tokens == tokenizer.encode(TEXT)
    expected = transformers_logits(model, tokens)
    assert largest_error(logits, expected) < 1e-4
    assert largest_error(diemux_logits(converted, tokens), expected) < 1e-4
    ours = json.loads(diemux("tokenize", "--model", converted, stdin=TEXT).stdout)
    assert ours == tokenizer.encode(TEXT, add_special_tokens=False)


@pytest.mark.parametrize("options", [[], ["--decode"]])
def test_queries_and_keys_near_zero_follow_transformers(copy_of, tmp_path, options):
    """There the delta net's epsilon decides, and llama.cpp b9222 places it differently."""
    folder, model = copy_of("qwen35"), random_model("qwen35")
    for name, parameter in model.named_parameters():
        if name.endswith("in_proj_qkv.weight"):
            parameter.data[: 2 * 2 * 128] *= 1e-4
    model.save_pretrained(folder)
    converted = convert(folder, tmp_path / "m.gguf")
    tokens, other_epsilon = llama_cpp_logits(converted, TEXT)
    expected = transformers_logits(model, tokens)
    assert largest_error(other_epsilon, expected) > 0.1, "the case no longer tells the two apart"
    assert largest_error(diemux_logits(converted, tokens, *options), expected) < 1e-4


def test_the_real_model_runs_in_llama_cpp_as_in_transformers(real_checkpoint, real_bf16, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    (tmp_path / "m.gguf").symlink_to(real_bf16)
    tokens, logits = llama_cpp_logits(tmp_path / "m.gguf", TEXT)
    assert tokens == AutoTokenizer.from_pretrained(real_checkpoint).encode(TEXT)
    model = AutoModelForCausalLM.from_pretrained(real_checkpoint, dtype=torch.float32)
    assert largest_error(logits, transformers_logits(model, tokens)) < 1e-3


def test_llama_cpp_chats_with_the_real_model_and_it_stops(real_q8):
    command = [
        "llama-completion",
        "-m",
        real_q8,
        "--jinja",
        "-cnv",
        "-st",
        "--temp",
        "0",
        "-t",
        "1",
    ]
    command += ["-c", "256", "-n", "64", "-p", "What is the capital of France?"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=300, stdin=subprocess.DEVNULL
    )
    assert "Paris" in result.stdout and "[end of text]" in result.stdout


def test_q8_0_is_the_gguf_packages_and_spares_norms_and_routers(checkpoint, tmp_path):
    from gguf import GGMLQuantizationType, quantize

    folder = checkpoint("qwen35moe")[0]
    exact = read(convert(folder, tmp_path / "f32.gguf"))[1]
    diemux("pull", folder, "--out", tmp_path / "default.gguf")
    for name, tensor in read(tmp_path / "default.gguf")[1].items():
        spared = len(tensor.shape) == 1 or "conv1d" in name or "gate_inp" in name
        kind = GGMLQuantizationType.F32 if spared else GGMLQuantizationType.Q8_0
        assert tensor.tensor_type == kind, name
        assert tensor.data.tobytes() == quantize(np.array(exact[name].data), kind).tobytes(), name


@pytest.mark.parametrize(
    ("dtype", "stored"), [("bfloat16", "BF16"), ("float16", "F16"), ("float32", "F32")]
)
def test_bf16_loses_nothing(copy_of, tmp_path, dtype, stored):
    import torch
    from gguf import dequantize

    folder = copy_of("qwen2")
    model = random_model("qwen2").to(getattr(torch, dtype))
    model.save_pretrained(folder)
    tensors = read(convert(folder, tmp_path / "m.gguf", "BF16"))[1]
    found = tensors["blk.1.attn_q.weight"]
    assert found.tensor_type.name == stored
    expected = model.model.layers[1].self_attn.q_proj.weight.data.float().numpy()
    assert np.array_equal(dequantize(found.data, found.tensor_type), expected)


def test_every_way_to_store_a_model_gives_the_same_file(checkpoint, copy_of, tmp_path):
    """Experts one by one or stacked, in one file or in shards, from a folder or from a hub."""
    original, model, _ = checkpoint("qwen35moe")
    assert b"experts.4.up_proj" in (original / "model.safetensors").read_bytes()
    expected = convert(original, tmp_path / "m.gguf").read_bytes()

    folder = copy_of("qwen35moe")
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="2MB", save_original_format=False)
    assert "experts.gate_up_proj" in (folder / "model.safetensors.index.json").read_text()
    with MockHub() as hub:
        hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        hub.files["consolidated.safetensors"] = b"the same weights again"
        env = {"HF_ENDPOINT": hub.url, "DIEMUX_CACHE": str(tmp_path / "cache"), "no_proxy": "*"}
        path = Path(diemux("pull", f"hf:{REPO}:F32", env=env).stdout.strip())
    assert path.read_bytes() == expected
    assert list(path.parent.iterdir()) == [path]
    assert ("consolidated.safetensors", None) not in hub.downloads()

    second = next(folder.glob("model-00002-*"))
    second.unlink()
    assert f"has no {second.name}" in convert(folder, tmp_path / "none.gguf", expect=1)


def test_the_rope_settings_of_transformers_4_mean_the_same(checkpoint, copy_of, tmp_path):
    folder = copy_of("llama3")
    scaling = {key: value for key, value in LLAMA3_ROPE.items() if key != "rope_theta"}
    edit_json(folder / "config.json", rope_parameters=None, rope_scaling=scaling, rope_theta=5000)
    expected = convert(checkpoint("llama3")[0], tmp_path / "new.gguf").read_bytes()
    assert convert(folder, tmp_path / "old.gguf").read_bytes() == expected


def test_an_older_sentencepiece_file_means_the_same(checkpoint, copy_of, tmp_path):
    from tokenizers import normalizers

    folder = copy_of("llama2")
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    normalizer = json.loads(marks.__getstate__())
    edit_json(folder / "tokenizer.json", pre_tokenizer=None, normalizer=normalizer, model=model)
    expected = convert(checkpoint("llama2")[0], tmp_path / "new.gguf").read_bytes()
    assert convert(folder, tmp_path / "old.gguf").read_bytes() == expected

    edit_json(folder / "tokenizer.json", model=model | {"merges": model["merges"][1:]})
    assert "not SentencePiece's" in convert(folder, tmp_path / "none.gguf", expect=1)


@pytest.mark.parametrize("split", ["gpt-2", "llama-bpe", "qwen2", "qwen35"])
def test_the_split_is_named_from_its_definition(copy_of, tmp_path, split):
    folder = copy_of("qwen2")
    save_tokenizer(split, folder)
    assert read(convert(folder, tmp_path / "m.gguf"))[0]["tokenizer.ggml.pre"] == split


def test_templates_and_special_tokens_are_kept(copy_of, tmp_path):
    folder = copy_of("qwen3")
    templates = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
    edit_json(folder / "tokenizer_config.json", chat_template=templates)
    edit_json(
        folder / "generation_config.json",
        eos_token_id=[0, 2, 1, 9],
        do_sample=True,
        top_k=20,
        min_p=0.25,
    )
    keys = read(convert(folder, tmp_path / "m.gguf"))[0]
    assert [keys["tokenizer.chat_template" + name] for name in ("", ".tool_use")] == ["A", "B"]
    assert [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("eos", "eot", "eom")] == [2, 0, 1]
    assert (keys["diemux.stop_token_ids"], keys["general.sampling.top_k"]) == ([2, 0, 1, 9], 20)
    assert keys["general.sampling.min_p"] == 0.25
    types = dict(zip(keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"], strict=True))
    assert [types[token] for token in ("a", "<|im_end|>", "<think>", "[PAD703]")] == [1, 3, 4, 5]
    (folder / "chat_template.jinja").write_text("C")
    assert read(convert(folder, tmp_path / "m.gguf"))[0]["tokenizer.chat_template"] == "C"


@pytest.mark.parametrize(
    ("family", "file", "changes", "named"),
    [
        ("llama3", "config", {"model_type": "mixtral"}, "mixtral"),
        ("llama3", "config", {"hidden_act": "gelu"}, "gelu"),
        ("llama3", "config", {"attention_bias": True}, "attention_bias"),
        ("llama3", "config", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama3", "config", {"num_attention_heads": 0}, "num_attention_heads"),
        ("llama3", "config", {"hidden_size": "wide"}, "hidden_size"),
        ("llama3", "config", {"intermediate_size": 128}, "config.json implies [128, 96]"),
        ("llama3", "config", {"num_hidden_layers": 1}, "model.layers.1."),
        ("llama3", "config", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("llama3", "config", {"vocab_size": 64}, "only 64 tokens"),
        ("mistral", "config", {"sliding_window": 256}, "sliding_window"),
        ("qwen3", "config", {"rope_scaling": {"type": "longrope"}}, "longrope"),
        ("qwen3", "config", {"quantization_config": {"quant_method": "awq"}}, "awq"),
        ("qwen3moe", "config", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("qwen3moe", "config", {"mlp_only_layers": [0]}, "mlp_only_layers"),
        (
            "qwen35",
            "config",
            {"layer_types": ["full_attention", "linear_attention"] * 2},
            "layer_types",
        ),
        ("qwen3", "tokenizer", {"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ("qwen3", "tokenizer", {"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ("qwen3", "tokenizer", {"model": {"type": "Unigram"}}, "Unigram"),
        (
            "qwen3",
            "tokenizer",
            {"added_tokens": [{"id": 700, "content": "<a>", "rstrip": True}]},
            "rstrip",
        ),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(copy_of, tmp_path, family, file, changes, named):
    folder = copy_of(family)
    edit_json(folder / f"{file}.json", **changes)
    assert named in convert(folder, tmp_path / "m.gguf", expect=1)


def test_damaged_checkpoints_are_refused(copy_of, tmp_path):
    folder = copy_of("qwen3")
    weights, name = folder / "model.safetensors", "model.norm.weight"

    def error():
        return convert(folder, tmp_path / "m.gguf", expect=1)

    edit_tensors(folder, lambda tensors: tensors[name].fill_(float("nan")))
    assert f"{name} holds a NaN" in error()
    edit_tensors(folder, lambda tensors: tensors.update({name: tensors[name].char()}))
    assert f"{name} is stored as I8" in error()
    os.truncate(weights, weights.stat().st_size - 1)
    assert "model.safetensors is cut short" in error()
    weights.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in error()
    (folder / "config.json").write_text("[" * 100_000 + "]" * 100_000)
    assert "config.json has over 64 levels of nesting" in error()
    (folder / "config.json").write_text("[" + "0," * 8_000_000 + "0]")
    assert "config.json has over 8000000 values" in error()
    assert list(tmp_path.iterdir()) == [folder]


def test_a_promised_mtp_head_and_a_stale_index_change_nothing(checkpoint, copy_of, tmp_path):
    folder = copy_of("qwen35")
    edit_tensors(
        folder,
        lambda tensors: tensors.update({"mtp.norm.weight": tensors["lm_head.weight"][0].clone()}),
    )
    edit_json(folder / "config.json", mtp_num_hidden_layers=1)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "gone"}}')
    expected = convert(checkpoint("qwen35")[0], tmp_path / "plain.gguf").read_bytes()
    assert convert(folder, tmp_path / "m.gguf").read_bytes() == expected


@pytest.mark.parametrize("family", ["qwen35", "qwen35moe", "qwen35moe-vision"])
def test_the_mtp_head_drafts_as_in_transformers(checkpoint, copy_of, tmp_path, family):
    folder, model = copy_of(family), checkpoint(family)[1]
    head = random_mtp_head(model)
    edit_tensors(folder, lambda tensors: tensors.update(mtp_tensors(head)))
    converted = convert(folder, tmp_path / "m.gguf")
    keys = read(converted)[0]
    prefix = keys["general.architecture"]
    assert (keys[f"{prefix}.block_count"], keys[f"{prefix}.nextn_predict_layers"]) == (5, 1)

    tokens, logits = llama_cpp_logits(converted, TEXT)
    expected = transformers_logits(model, tokens)
    assert largest_error(logits, expected) < 1e-4
    assert largest_error(diemux_logits(converted, tokens), expected) < 1e-4
    drafts = np.array(draft_logits(read_model(converted), tokens, 3))
    assert largest_error(drafts, np.array(transformers_drafts(model, head, tokens, 3))) < 1e-4


def test_every_way_to_store_an_mtp_head_gives_the_same_file(checkpoint, copy_of, tmp_path):
    folder = copy_of("qwen35moe")
    head = mtp_tensors(random_mtp_head(checkpoint("qwen35moe")[1]))
    edit_tensors(folder, lambda tensors: tensors.update(head))
    expected = convert(folder, tmp_path / "stacked.gguf").read_bytes()

    def unstack_and_rename(tensors):
        experts = "mtp.layers.0.mlp.experts."
        gates, ups = tensors.pop(experts + "gate_up_proj").chunk(2, 1)
        stacks = {"gate": gates, "up": ups, "down": tensors.pop(experts + "down_proj")}
        for kind, stack in stacks.items():
            for i, matrix in enumerate(stack):
                tensors[f"{experts}{i}.{kind}_proj.weight"] = matrix.clone()
        for name in [name for name in tensors if name.startswith("mtp.")]:
            tensors["model." + name] = tensors.pop(name)

    edit_tensors(folder, unstack_and_rename)
    assert convert(folder, tmp_path / "single.gguf").read_bytes() == expected


def test_an_mtp_head_that_does_not_fit_is_left_out_with_a_warning(checkpoint, copy_of, tmp_path):
    folder, out = copy_of("qwen35"), tmp_path / "m.gguf"
    head = mtp_tensors(random_mtp_head(checkpoint("qwen35")[1]))
    del head["mtp.fc.weight"]
    edit_tensors(folder, lambda tensors: tensors.update(head))
    warning = diemux("pull", folder, "--quant", "F32", "--out", out).stderr
    assert "mtp.fc.weight is missing, so the MTP head is left out" in warning
    assert (
        out.read_bytes() == convert(checkpoint("qwen35")[0], tmp_path / "plain.gguf").read_bytes()
    )
