"""`diemux plan` says what `diemux serve` then allocates, or refuses with the numbers."""

import json
import re

import pytest
from support.binary import diemux
from support.daemon import Daemon
from support.scripted_model import chat_model
from support.tiny_model import Spec

MIB = 1 << 20
BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# Planning for simulated cuda dies needs no GPU.
K80S = ("--rig", "sim", "--backend", "cuda")


def synth(folder, shape, quant, *options):
    path = folder / "m.gguf"
    diemux("synth", "--shape", shape, "--quant", quant, "--out", path, *options)
    return path


def plan(*options):
    return json.loads(diemux("plan", "--json", *options).stdout)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("context", [8192, 131072])
def test_planned_bytes_are_the_allocated_bytes(context, backend, tmp_path):
    rig = ("--rig", "sim", "--backend", backend, "--sim-vram-mib", 700)
    model = synth(tmp_path, "tiny-qwen35moe", "Q4_K_M")
    options = ("--model", model, "--dies", 2, "--ctx", context, "--parallel", 2)
    planned = plan(*rig, *options)
    assert planned["context"] == context
    assert sum(die["kv_bytes"] for die in planned["dies"]) >= context * 2048
    with Daemon(*options, rig=rig) as daemon:
        assert daemon.ask("Hello", max_tokens=4) is not None
        loaded = daemon.status()["dies"]
    assert [(die["index"], die["layers"], die["allocated_bytes"]) for die in loaded] == [
        (die["index"], die["layers"], die["total_bytes"]) for die in planned["dies"]
    ]


def test_the_target_model_takes_one_card_at_32k(tmp_path):
    options = (*K80S, "--model", synth(tmp_path, "qwen35-35b-a3b", "Q3_K_M", "--sparse"))
    found = plan(*options, "--ctx", 32768)
    first, second = found["dies"]
    assert first["card"] == second["card"]
    assert first["layers"] + second["layers"] == list(range(40))
    assert max(first["total_bytes"], second["total_bytes"]) < 11441 * MIB
    assert first["weight_bytes"] + second["weight_bytes"] <= 1.04 * found["weight_bytes"]

    text = diemux("plan", *options, "--ctx", 32768).stdout
    assert "context  32768 tokens" in text
    assert re.search(rf"0-{first['layers'][-1]} .* {first['total_bytes'] / MIB:.1f} +11441", text)


def test_the_70b_shape_takes_the_fewest_dies_or_those_asked_for(tmp_path):
    options = (*K80S, "--model", synth(tmp_path, "llama3-70b", "Q4_0", "--sparse"))
    assert len(plan(*options)["dies"]) == 4
    assert len(plan(*options, "--dies", 16)["dies"]) == 16
    assert [die["index"] for die in plan(*options, "--die-ids", "9,2,5,4")["dies"]] == [9, 2, 5, 4]


@pytest.mark.parametrize("command", ["plan", "bench"])
def test_a_context_that_does_not_fit_is_refused_with_the_numbers(command, tmp_path):
    model = synth(tmp_path, "llama2-7b", "Q4_0", "--sparse")
    result = diemux(command, *K80S, "--model", model, "--dies", 1, "--ctx", 131072, expect=1)
    assert re.search(r"KV 65536.* 1 die has \d+ MiB free.*--ctx \d+", result.stderr)
    assert result.stdout == ""


def test_cpu_dies_share_the_hosts_memory(tmp_path):
    options = ("--model", synth(tmp_path, "llama2-7b", "Q4_0", "--sparse"), "--ctx", 16_000_000)
    rig = ("--rig", "sim", "--backend", "cpu", "--sim-vram-mib", 1_000_000)
    assert "in the memory they draw on" in diemux("plan", *rig, *options, expect=1).stderr


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({}, ""),
        ({"tokenizer.ggml.model": "rwkv"}, "would refuse this model"),
        ({"tokenizer.chat_template": "{% if %}"}, "would refuse chats"),
    ],
)
def test_it_warns_of_what_serve_would_refuse(tmp_path, keys, warning):
    model = chat_model(Spec("llama"))
    model.keys |= keys
    path = model.save(tmp_path / "m.gguf")
    messages = diemux("plan", "--model", path, "--rig", "sim", "--backend", "cpu").stderr
    assert warning in messages and ("warning" in messages) == bool(warning)


def timed_plan(path, *options):
    return json.loads(
        diemux("plan", "--json", "--rig", "sim", "--sim-timed", "--model", path, *options).stdout
    )


def test_gpt_oss_120b_fits_eight_dies_with_a_long_context(tmp_path):
    path = synth(tmp_path, "gpt-oss-120b", "MXFP4_MOE", "--sparse")
    found = timed_plan(path, "--dies", 8, "--ctx", 65536, "--split", "layers")
    # Only the 18 layers without a window keep every token: 8 heads of 64 keys and values, in F16.
    assert sum(die["kv_bytes"] for die in found["dies"]) == found["kv_tokens"] * 18 * 8 * 64 * 2 * 2
    assert found["context"] == 65536


def test_windows_leave_room_for_a_context(tmp_path):
    found = timed_plan(
        synth(tmp_path, "gemma4-26b-a4b", "Q4_K_M", "--sparse"), "--dies", 2, "--split", "layers"
    )
    assert found["context"] >= 32768 and found["snapshots"] >= 4


def test_layers_that_share_keys_stay_on_one_die(tmp_path):
    path = synth(tmp_path, "gemma4-e2b", "Q4_K_M", "--sparse")
    found = timed_plan(path, "--dies", 4, "--split", "layers")
    assert set(range(13, 35)) <= set(found["dies"][-1]["layers"])
    refused = diemux(
        "plan",
        "--rig",
        "sim",
        "--sim-timed",
        "--model",
        path,
        "--dies",
        15,
        "--split",
        "layers",
        expect=1,
    )
    assert "share their keys" in refused.stderr and "--dies 14" in refused.stderr
