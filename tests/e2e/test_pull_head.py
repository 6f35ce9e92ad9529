"""`diemux pull` and a repository's separate MTP head."""

import json
from pathlib import Path

import pytest
from support.binary import diemux
from support.daemon import TEXT, Daemon
from support.mock_hub import REPO, MockHub
from support.tiny_model import Spec, TinyModel

MODEL = f"hf:{REPO}"
NAME, HEAD = "m-Q4_K_M.gguf", "mtp-m-Q8_0.gguf"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    model = TinyModel(Spec("qwen35", mtp=True).narrow())
    models = {
        "whole": model,
        "trunk": model.trunk_alone(),
        "head": model.head_alone(),
        "llama": TinyModel(Spec("llama")),
        "narrower": TinyModel(Spec("qwen35", mtp=True).narrow(width=64)).head_alone(),
        "headless": TinyModel(Spec("qwen35", layers=0).narrow()),
    }
    path = tmp_path_factory.mktemp("heads") / "m.gguf"
    return {name: made.save(path).read_bytes() for name, made in models.items()}


@pytest.fixture
def hub(files, tmp_path, monkeypatch):
    with MockHub() as hub:
        hub.files = {NAME: files["trunk"], f"MTP/{HEAD}": files["head"]}
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("DIEMUX_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield hub


def pull(*options, model=MODEL):
    """The model's path, the bytes of the head that the cache has for it, and the messages."""
    result = diemux("pull", model, *options)
    path = Path(result.stdout.strip())
    repository = path.parent.parent
    reference = repository / "heads" / path.parent.name
    head = (repository / reference.read_text().strip()).read_bytes() if reference.exists() else None
    return path, head, result.stderr


def test_the_head_comes_with_the_model_once(hub, files):
    path, head, messages = pull()
    assert (path.read_bytes(), head) == (files["trunk"], files["head"])
    assert "warning" not in messages
    assert pull("--update")[:2] == (path, head)
    assert hub.downloads() == [(NAME, None), (HEAD, None)]


def test_the_fetched_head_drafts(hub):
    with Daemon("--model", MODEL, "--speculate", "mtp", "--draft-tokens", 2) as daemon:
        assert daemon.post(TEXT, prompt=[5, 6], max_tokens=8)["timings"]["draft_n"] > 0


def test_a_cached_head_that_was_cut_costs_only_itself(hub, tmp_path):
    def drafters():
        plan = diemux("plan", "--model", MODEL, "--rig", "sim", "--backend", "cpu", "--json")
        return json.loads(plan.stdout)["speculation"]

    assert drafters() == "lookup and mtp"
    (head,) = tmp_path.rglob(HEAD)
    head.write_bytes(head.read_bytes()[:-100])
    assert drafters() == "lookup"


@pytest.mark.parametrize("model", ["whole", "llama"])
def test_a_model_that_has_no_use_for_it_gets_none(hub, files, model):
    hub.files[NAME] = files[model]
    assert pull()[1] is None
    assert hub.downloads() == [(NAME, None)]


def test_a_model_cached_without_its_head_gets_it_only_on_update(hub, files):
    del hub.files[f"MTP/{HEAD}"]
    path = pull()[0]
    hub.files[HEAD] = files["head"]
    hub.requests.clear()
    assert pull()[:2] == (path, None)
    assert hub.requests == []
    assert pull("--update")[:2] == (path, files["head"])
    assert hub.downloads() == [(HEAD, None)]


def test_a_new_version_does_not_inherit_the_old_ones_head(hub, files):
    pull()
    hub.files = {NAME: files["trunk"][:-1] + b"\x01"}
    assert pull("--update")[1] is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [("narrower", "another model"), ("headless", "no MTP block"), ("text", "not a GGUF")],
)
def test_a_file_that_is_not_its_head_is_a_warning(hub, files, content, cause):
    hub.files[f"MTP/{HEAD}"] = files.get(content, b"some words that are long enough for a header")
    path, head, messages = pull()
    assert (path.read_bytes(), head) == (files["trunk"], None)
    assert f"will run without the MTP head MTP/{HEAD}" in messages and cause in messages


def test_a_failed_download_is_a_warning(hub, files):
    hub.served[f"MTP/{HEAD}"] = bytes(len(files["head"]))
    _, head, messages = pull()
    assert head is None and "wrong checksum" in messages
    hub.served.clear()
    assert pull("--update")[1] == files["head"]


def test_a_head_is_pulled_alone_by_its_whole_name(hub, files):
    assert pull(model=f"{MODEL}:{HEAD}")[0].read_bytes() == files["head"]
    assert hub.downloads() == [(HEAD, None)]
