"""A model that embeds, on the same die as one that generates."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.daemon import TEXT, Daemon, wait_for
from support.families import TOKENS
from support.processes import descendants, kill, named
from support.timed_model import TIMED, sparse_model
from support.tiny_model import Spec, TinyModel

CPU = ("--rig", "sim", "--backend", "cpu")


def serve(folder, writer, embedder, rig=CPU, embedder_keys=""):
    settings = folder / "diemux.toml"
    settings.write_text(
        f'[[model]]\nname = "writer"\nsource = "{writer}"\ndie_ids = [0]\n'
        f'[[model]]\nname = "embedder"\nsource = "{embedder}"\ndie_ids = [0]\n{embedder_keys}'
    )
    return Daemon("--config", settings, rig=rig)


def write(daemon):
    fields = {"prompt": TOKENS[:9], "max_tokens": 40, "seed": 1, "ignore_eos": True}
    return daemon.post(TEXT, model="writer", **fields)["choices"]


def embed(daemon):
    return daemon.post("/v1/embeddings", model="embedder", input=[TOKENS] * 9)["data"]


def workers(daemon):
    (die,) = daemon.status()["dies"]
    assert (die["model"], die["guest"]["model"]) == ("writer", "embedder")
    return [die["pid"], die["guest"]["pid"]]


@pytest.mark.parametrize("rig", ["sim", "mapped"])
def test_both_answer_at_once_and_outlive_each_others_faults(published, tmp_path, rig):
    files = published["gemma3"].gguf, published["bert"].gguf
    with serve(tmp_path, *files, rig=("--rig", rig, "--backend", "cpu")) as daemon:
        expected = [write(daemon), embed(daemon)]

        def check():
            with ThreadPoolExecutor(6) as pool:
                assert list(pool.map(lambda ask: ask(daemon), [write, embed] * 3)) == expected * 3

        check()
        for victim in (0, 1):
            before = workers(daemon)
            kill(before[victim])
            check()
            assert [a == b for a, b in zip(before, workers(daemon), strict=True)] == [
                victim == 1,
                victim == 0,
            ]

        before = workers(daemon)
        kill(*named(descendants(daemon.process.pid), "diemux-server"))
        daemon.wait_for_health("ok")
        check()
        assert workers(daemon) == before

        daemon.command("unload", "writer")
        assert embed(daemon) == expected[1]
        assert [die["model"] for die in daemon.status()["dies"]] == ["embedder"]


@pytest.fixture(scope="module")
def large_embedder(tmp_path_factory):
    """With a long context, it takes a good part of a die."""
    model = TinyModel(Spec("qwen3"))
    model.keys["qwen3.pooling_type"] = 3
    return model.save(tmp_path_factory.mktemp("embedder") / "m.gguf")


@pytest.mark.parametrize("preload", ["true", "false"])
def test_a_model_that_would_fill_the_die_leaves_room_for_its_guest(
    large_embedder, tmp_path, preload
):
    writer = sparse_model(tmp_path)
    keys = f"ctx = 2000000\npreload = {preload}\n"
    with serve(tmp_path, writer, large_embedder, TIMED, keys) as daemon:
        daemon.post("/v1/embeddings", model="embedder", input=[5, 6])
        daemon.post(TEXT, model="writer", prompt=[5, 6], max_tokens=2)
        die = wait_for(lambda: [d for d in daemon.status()["dies"] if "guest" in d], "both")[0]
        # Timed dies allocate nothing, but the log has each plan.
        planned = [int(mib) << 20 for mib in re.findall(r"layers \S+, (\d+) MiB", daemon.log())]
        assert planned[-2] > 1 << 30
        assert 0.8 < sum(planned[-2:]) / die["memory_bytes"] < 0.94
        assert ("makes room" in daemon.log()) == (preload == "false")
