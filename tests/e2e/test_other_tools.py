"""Files as other tools write and keep them."""

import hashlib
import json
import struct

import pytest
from support.accuracy_cases import random_tokens
from support.binary import diemux
from support.daemon import Daemon
from support.logits import assert_same_bits, diemux_logits, largest_error, llama_cpp_logits
from support.tiny_model import Spec, TinyModel, f32

# llama-results miscounts its memory for some numbers of tokens.
TEXT = "".join(f"{n * n}," for n in range(66))
YARN = {"type": "yarn", "factor": 4.0, "original_context_length": 256}


@pytest.mark.parametrize(
    ("architecture", "scaling"),
    [
        ("llama", {"type": "linear", "factor": 8.0}),
        ("llama", YARN),
        ("qwen2", YARN),
        ("qwen3moe", {"type": "yarn", "factor": 2.5}),
        ("qwen35", YARN),  # It turns only a quarter of each head.
    ],
)
def test_rope_scaling_matches_llama_cpp(architecture, scaling, tmp_path):
    model = TinyModel(Spec(architecture).narrow())
    plain = model.save(tmp_path / "plain.gguf")
    model.set("rope.scaling.", **scaling)
    tokens, expected = llama_cpp_logits(model.save(tmp_path / "m.gguf"), TEXT)
    found = diemux_logits(tmp_path / "m.gguf", tokens)
    assert largest_error(found, expected) <= 1e-4
    assert largest_error(diemux_logits(plain, tokens), expected) > 1e-2
    assert_same_bits(diemux_logits(tmp_path / "m.gguf", tokens, "--ranks", 2), found)


@pytest.mark.parametrize("architecture", ["qwen35", "qwen35moe"])
def test_ollamas_layout_of_qwen35_gives_the_usual_logits(architecture, tmp_path):
    model = TinyModel(Spec(architecture, layers=4).narrow())
    expected = diemux_logits(model.save(tmp_path / "usual.gguf"), random_tokens(9))
    model.set("attention.", head_count_kv=[0, 2, 0, 2])
    model.set("rope.", dimension_sections=[2, 1, 1], mrope_interleaved=True)
    model.set("ssm.", v_head_reordered=True)
    model.tensors = {name.replace("_dt.bias", "_dt"): each for name, each in model.tensors.items()}
    for name in ("v.patch_embed.bias", "mtp.norm.weight"):
        model.tensors[name] = f32(expected[0])
    assert_same_bits(diemux_logits(model.save(tmp_path / "m.gguf"), random_tokens(9)), expected)


def with_key(path, name, value):
    """Puts the key first. A further one pads it, so that the tensors stay aligned."""

    def string(text):
        return struct.pack("<Q", len(text)) + text

    data, keys = path.read_bytes(), string(name) + value + string(b"pad") + struct.pack("<I", 8)
    keys += string(b" " * (-(len(keys) + 8) % 32))
    (count,) = struct.unpack_from("<Q", data, 16)
    changed = path.with_name("changed.gguf")
    changed.write_bytes(data[:16] + struct.pack("<Q", count + 2) + keys + data[24:])
    return changed


def test_arrays_of_arrays_matter_only_in_a_key_that_is_used(tmp_path):
    def nested(depth):
        leaves = struct.pack("<IQ3H", 2, 3, 1, 2, 3) + struct.pack("<IQQ2s", 8, 1, 2, b"ok")
        return (
            struct.pack("<I", 9)
            + struct.pack("<IQ", 9, 1) * depth
            + struct.pack("<IQ", 9, 2)
            + leaves
        )

    def refusal(name, depth):
        changed = with_key(path, name, nested(depth))
        return diemux("plan", "--rig", "sim", "--model", changed, expect=1).stderr

    path = TinyModel(Spec("llama").narrow()).save(tmp_path / "m.gguf")
    found = diemux_logits(with_key(path, b"general.notes", nested(3)), [1, 2])
    assert_same_bits(found, diemux_logits(path, [1, 2]))
    assert "llama.expert_count" in refusal(b"llama.expert_count", 0)
    assert "past the limit of 64" in refusal(b"general.notes", 100_000)


class Store:
    """A folder as `ollama pull` leaves it."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "blobs").mkdir(parents=True)

    def add(self, name, **layers):
        listed = []
        for kind, data in layers.items():
            digest = hashlib.sha256(data).hexdigest()
            (self.folder / f"blobs/sha256-{digest}").write_bytes(data)
            media_type = f"application/vnd.ollama.image.{kind}"
            listed.append(
                {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)}
            )
        manifest = self.folder / "manifests" / name
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"schemaVersion": 2, "layers": listed}))
        return manifest


@pytest.fixture
def weights(tmp_path):
    diemux("synth", "--shape", "tiny-qwen3", "--out", tmp_path / "m.gguf")
    return (tmp_path / "m.gguf").read_bytes()


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return Store(tmp_path / "store")


@pytest.mark.parametrize(
    ("name", "manifest"),
    [
        ("tiny", "host.test/library/tiny/latest"),
        ("tiny3.5:8b-q4_K_M", "host.test/library/tiny3.5/8b-q4_K_M"),
        ("owner/tiny:v2", "host.test/owner/tiny/v2"),
        ("other.test/owner/tiny", "other.test/owner/tiny/latest"),
    ],
)
def test_a_model_is_found_by_the_name_that_ollama_lists(name, manifest, store, weights, tmp_path):
    store.add("host.test/owner/tiny/latest", model=b"another")
    store.add(manifest, template=b"{{ .Prompt }}", model=weights, license=b"none")
    found = diemux_logits(f"ollama:{name}", [1, 2])
    assert_same_bits(found, diemux_logits(tmp_path / "m.gguf", [1, 2]))
    assert diemux("pull", f"ollama:{name}").stdout.startswith(f"{store.folder}/blobs/sha256-")


def test_the_daemon_serves_it_from_the_users_own_store(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    Store(tmp_path / ".ollama/models").add("host.test/library/tiny/1b", model=weights)
    (tmp_path / "diemux.toml").write_text('[[model]]\nsource = "ollama:tiny:1b"\nctx = 256\n')
    with Daemon("--config", tmp_path / "diemux.toml") as daemon:
        assert daemon.post("/v1/completions", prompt="Hi", max_tokens=2)["model"] == "tiny:1b"
        assert "configured models" in daemon.command("load", "ollama:other", expect=1).stderr


def test_each_mistake_is_named(store, weights):
    def refusal(name):
        return diemux("plan", "--rig", "sim", "--model", f"ollama:{name}", expect=1).stderr

    assert f"is not in {store.folder}" in refusal("absent")
    for name in ("", "a:", ":b", "../a", "a/../b", "/a", "a/b/c/d", "a:b:c", "a\x1bb"):
        assert "not of the form" in refusal(name), name
    store.add("one.test/library/twice/latest", model=weights)
    store.add("two.test/library/twice/latest", model=weights)
    assert "ollama:HOST/library/twice:latest" in refusal("twice")
    store.add("one.test/library/tuned/latest", model=weights, adapter=b"lora")
    assert "adapter" in refusal("tuned")
    manifest = store.add("one.test/library/odd/latest", license=b"only")
    assert "names no GGUF file" in refusal("odd")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "../../m.gguf"}
    for text, words in [
        (json.dumps({"layers": [layer]}), "names no GGUF file"),
        ('{"layers": [{"mediaType": 1}]}', "damaged"),
        ("{", "damaged"),
        ("[" * 70_000, "64 KiB"),
    ]:
        manifest.write_text(text)
        assert words in refusal("odd")
