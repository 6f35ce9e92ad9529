"""What `auto` chooses for timed K80s, and how a model gives its spare dies back."""

import json

import pytest
from support.binary import diemux
from support.daemon import TEXT, Daemon, read_events, wait_for
from support.timed_model import TIMED, sparse_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("spare")


@pytest.fixture(scope="module")
def dense(folder):
    return sparse_model(folder, "qwen35-27b")


@pytest.fixture(scope="module")
def mixture(folder):
    return sparse_model(folder, "qwen35-35b-a3b")


def report(command, *options):
    return json.loads(diemux(command, "--json", *options).stdout)


def test_plan_shows_what_it_chose_among(dense):
    options = (*TIMED, "--model", dense, "--dies", 4, "--ctx", 4096)
    found = report("plan", *options)
    by_ranks = {each["ranks"]: each for each in found["alternatives"]}
    assert sorted(by_ranks) == [1, 2, 4]
    chosen = min(by_ranks.values(), key=lambda each: each["modelled_turn_s"])
    assert chosen["chosen"] and chosen["ranks"] == found["ranks"] > 1
    for key, order in [("reply", [1, 2, 4]), ("prompt", [4, 2, 1])]:
        assert sorted(order, key=lambda n: by_ranks[n][f"modelled_{key}_tokens_per_s"]) == order
    assert "assumed links of 0.4 GB/s" in diemux("plan", *options).stdout


def test_the_forecast_gains_from_ranks_peers_and_faster_links(dense):
    def rate(*options):
        options = ("--model", dense, "--dies", 4, "--prompt", 512, "--users", 1, *options)
        return report("forecast", *options)["one_user_tokens_per_s"]

    ranks = ("--ranks", 4, "--rig", "mapped")
    rates = [
        rate("--split", "layers"),
        rate(*ranks, "--link-duplex", "off"),
        rate(*ranks),
        rate(*ranks, "--peer-writes", "on"),
        rate(*ranks, "--peer-writes", "on", "--link-gbs", 12),
    ]
    assert all(1.02 * slower < faster for slower, faster in zip(rates, rates[1:], strict=False))
    assert "--link-gbs" in diemux("forecast", "--model", dense, "--link-gbs", 0, expect=2).stderr


def test_cpu_dies_take_no_more_than_fits(folder):
    diemux("synth", "--shape", "tiny-llama", "--out", folder / "tiny.gguf")
    found = report("plan", "--rig", "sim", "--backend", "cpu", "--model", folder / "tiny.gguf")
    assert len(found["dies"]) == 1


def serve(folder, model):
    settings = folder / "diemux.toml"
    settings.write_text(
        f'model_folders = ["{folder}"]\n[[model]]\nname = "a"\nsource = "{model}"\n'
    )
    return Daemon("--config", settings, rig=TIMED)


def dies_of(daemon, name):
    return [die["index"] for die in daemon.status()["dies"] if die["model"] == name]


def finish(events):
    *chunks, last = events
    assert last == "[DONE]", last
    return chunks[-1]["usage"]["completion_tokens"]


def request(tokens, prompt="x"):
    usage = {"include_usage": True}
    fields = {"stream": True, "ignore_eos": True, "stream_options": usage}
    return {"model": "a", "prompt": prompt, "max_tokens": tokens, **fields}


def test_a_model_gives_its_spare_dies_back_in_mid_reply(folder, mixture):
    with serve(folder, mixture) as daemon:
        assert len(dies_of(daemon, "a")) == 3
        assert daemon.status()["models"][0]["context"] >= 65536
        with daemon.open(TEXT, request(300)) as response:
            events = read_events(response)
            first = next(events)
            daemon.command("load", mixture, "--name", "b", "--dies", 14, "--ctx", 1024)
            assert finish([first, *events]) == 300
        assert (len(dies_of(daemon, "a")), len(dies_of(daemon, "b"))) == (2, 14)


def test_a_model_keeps_spare_dies_that_nobody_misses(folder, mixture):
    with serve(folder, mixture) as daemon:
        before = daemon.status()["dies"]
        daemon.command("load", mixture, "--name", "b", "--dies", 13, "--ctx", 1024)
        kept = [die for die in daemon.status()["dies"] if die["model"] == "a"]
        assert [die["pid"] for die in kept] == [die["pid"] for die in before]


def test_a_request_too_long_for_fewer_dies_ends_first(folder, mixture):
    frugal = report("plan", *TIMED, "--model", mixture, "--dies", 2)["context"]
    with serve(folder, mixture) as daemon:
        with daemon.open(TEXT, request(1, [5] * (frugal + 1))):
            wait_for(lambda: daemon.status()["models"][0]["running"], "the request to start")
            load = {"model": str(mixture), "name": "b", "dies": 14, "ctx": 1024}
            assert daemon.call("/control/load", load)[0] == 202
            wait_for(lambda: "give their spare dies back" in daemon.log(), "the model to ask")
            rows = daemon.status()["models"][0]["prefill_rows"]
            wait_for(lambda: daemon.status()["models"][0]["prefill_rows"] > rows + 1024, "progress")
            assert len(dies_of(daemon, "a")) == 3
        daemon.wait_for_health("ok")
        wait_for(lambda: len(dies_of(daemon, "b")) == 14, "the dies to be given back")


def test_models_that_start_together_all_load(folder, mixture):
    settings = folder / "eight.toml"
    models = (f'[[model]]\nname = "m{number}"\nsource = "{mixture}"\n' for number in range(8))
    settings.write_text("".join(models))
    with Daemon("--config", settings, rig=TIMED) as daemon:
        wait_for(lambda: {m["state"] for m in daemon.status()["models"]} == {"ready"}, "all")
        assert [len(dies_of(daemon, f"m{number}")) for number in range(8)] == [2] * 8
