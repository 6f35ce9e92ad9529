"""The owner, the server and the workers: who runs as whom, how they end, and what faults do."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.binary import DIEMUX, diemux
from support.processes import descendants, endless_bench, is_alive, named, status, wait_until

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
TOKENS = "1,2,3,4"
NOBODY = 65534

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("processes") / "tiny.gguf"
    diemux("synth", "--shape", "tiny-llama", "--layers", 16, "--out", path)
    path.chmod(0o600)
    return path


def sim(backend, dies):
    return ["--rig", "sim", "--backend", backend, "--dies", dies, "--threads", 1]


def logits(model, out, *options, expect=0):
    arguments = ["--model", model, "--tokens", TOKENS, "--decode", "--out", out, *options]
    return diemux("logits", *arguments, expect=expect)


@as_root
@pytest.mark.parametrize("backend", BACKENDS)
def test_only_the_owner_stays_root(model, backend):
    with endless_bench(model, *sim(backend, 2)) as owner:
        children = descendants(owner.pid)
        assert len(named(children, "diemux-server")) == 1
        assert len(named(children, "diemux-die-")) == 2
        assert status(owner.pid)["Threads"] == "1"
        for lines in children.values():
            assert "0" not in " ".join(lines[key] for key in ("Uid", "Gid", "Groups")).split()
            assert int(lines["CapPrm"], 16) == 0
            # Some sandboxes that lend GPUs do not show it.
            if backend == "cpu" or "NoNewPrivs" in lines:
                assert lines["NoNewPrivs"] == "1"
        for pid in named(children, "diemux-die-") + named(children, "diemux-server"):
            assert os.getsid(pid) == pid


def test_workers_out_of_the_slot_are_stopped(model):
    with endless_bench(model, *sim("cpu", 4)) as owner:
        children = descendants(owner.pid)
        for _ in range(5):
            # A stopped owner moves nothing, so the states belong together.
            owner.send_signal(signal.SIGSTOP)
            try:
                wait_until(lambda: status(owner.pid)["State"][0] == "T")
                workers = [status(pid)["State"][0] for pid in named(children, "diemux-die-")]
                dies = [status(pid)["State"][0] for pid in named(children, "diemux-sim-die")]
            finally:
                owner.send_signal(signal.SIGCONT)
            assert len(workers) == 4 and workers.count("T") >= 3
            assert len(dies) == 4 and "T" not in dies


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_mid_decode_leaves_no_process(model, backend, number):
    with endless_bench(model, *sim(backend, 4)) as owner:
        children = descendants(owner.pid)
        owner.send_signal(number)
        assert owner.wait(60) == 1
        assert [pid for pid in children if status(pid)] == []
        assert owner.stderr.read() == "diemux: interrupted\n"


@pytest.mark.parametrize("rig", ["sim", "mapped"])
@pytest.mark.parametrize(
    ("victim", "words"),
    [
        ("diemux-server", "the server was killed by signal 9"),
        ("diemux-die-1", "die 1 (0000:04:00.0): its worker was killed by signal 9"),
    ],
)
def test_a_killed_child_is_named_and_the_rest_are_retired(model, rig, victim, words):
    with endless_bench(model, "--rig", rig, "--backend", "cpu", "--dies", 3) as owner:
        children = descendants(owner.pid)
        os.kill(named(children, victim)[0], signal.SIGKILL)
        assert owner.wait(60) == 1
        assert words in owner.stderr.read()
        assert [pid for pid in children if status(pid)] == []


def test_a_killed_owner_takes_simulated_dies_with_it(model):
    with endless_bench(model, *sim("cpu", 3)) as owner:
        children = descendants(owner.pid)
        owner.kill()
        wait_until(lambda: not any(map(is_alive, children)))


def test_a_mapped_die_that_stops_answering_fails_within_the_deadline(model):
    options = ["--rig", "mapped", "--backend", "cpu", "--dies", 2, "--die-timeout", 3]
    with endless_bench(model, *options) as owner:
        os.kill(named(descendants(owner.pid), "diemux-die-1")[0], signal.SIGSTOP)
        assert owner.wait(60) == 1
        assert "die 1 (0000:04:00.0): it hung" in owner.stderr.read()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [
        ("hand-off:1:3", [], "die 1 (0000:04:00.0): step 3: the hand-off"),
        ("hand-off:0:2", [], "die 0 (0000:03:00.0): step 2: its control block"),
        ("crash:1:2", [], "die 1 (0000:04:00.0): its worker was killed"),
        ("hang:1:2", ["--die-timeout", 3], "die 1 (0000:04:00.0): it hung"),
        ("hang:1:2", ["--die-timeout", 3, "--overlap", "off"], "die 1 (0000:04:00.0): it hung"),
        ("swap-fail:1:3", [], "the swap to die 1 failed"),
        ("same-die:1", [], "the device at 0000:03:00.0 answered in its place"),
        ("context-lost:1", [], "die 1 (0000:04:00.0): its context did not survive"),
        ("out-of-slot:1", [], "device call for die 1 outside the slot"),
    ],
)
def test_a_fault_is_an_error_that_names_it(model, backend, fault, options, words, tmp_path):
    out = tmp_path / "logits"
    out.write_text("earlier results")
    result = logits(model, out, *sim(backend, 2), "--sim-fault", fault, *options, expect=1)
    assert words in result.stderr
    assert out.read_text() == "earlier results"


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_rig_changes_no_bit(model, backend, tmp_path):
    ways = [
        ["--rig", "mapped", "--backend", backend],
        sim(backend, 3),
        [*sim(backend, 3), "--overlap", "off"],
        [*sim(backend, 2), "--die-ids", "9,4"],
        [*sim(backend, 2), "--trace", tmp_path / "trace", "--trace-ops"],
        [*sim(backend, 16), "--sim-swap-us", 0],
    ]
    found = set()
    for options in ways:
        logits(model, tmp_path / "logits", *options)
        found.add((tmp_path / "logits").read_bytes())
    assert len(found) == 1 and any(found.pop())


@as_root
@pytest.mark.parametrize("backend", BACKENDS)
def test_mapped_needs_no_root(model, backend, tmp_path):
    options = ["--rig", "mapped", "--backend", backend]
    logits(model, tmp_path / "logits", *options)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        home = Path(name)
        for path in (DIEMUX, model):
            os.chown(shutil.copy(path, home), NOBODY, NOBODY)
        os.chown(home, NOBODY, NOBODY)
        arguments = ["--model", model.name, "--tokens", TOKENS, "--decode", "--out", "logits"]
        subprocess.run(
            ["./diemux", "logits", *arguments, *options],
            cwd=home,
            env={**os.environ, "HOME": name},
            user=NOBODY,
            group=NOBODY,
            extra_groups=[],
            check=True,
            timeout=600,
        )
        assert (home / "logits").read_bytes() == (tmp_path / "logits").read_bytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--dies", 0], "--dies is from 1 to 16"),
        (["--die-ids", "0,99"], "no die '99'"),
        (["--ctx", 2], "4 tokens do not fit --ctx 2"),
        (["--chunk", 0], "--chunk"),
        (["--tokens", 10**6], "outside the vocabulary"),
        (["--sim-fault", "melt:1"], "'melt' is not one of"),
        (["--sim-fault", "hang:1:0"], "hang:DIE[:STEP]"),
        (["--rig", "mapped", "--sim-fault", "hang:1"], "needs --rig sim"),
        (["--trace-ops"], "needs --trace"),
    ],
)
def test_wrong_usage_is_explained(model, options, words, tmp_path):
    result = logits(model, tmp_path / "logits", "--backend", "cpu", *options, expect=2)
    assert words in result.stderr
    assert list(tmp_path.iterdir()) == []


def sparse_7b(folder, layers):
    path = folder / f"{layers}.gguf"
    shape = ["--shape", "llama2-7b", "--quant", "Q4_0", "--layers", layers]
    diemux("synth", *shape, "--sparse", "--out", path)
    return path


@pytest.mark.unsanitized("they take memory of their own")
def test_weights_pass_through_bounded_memory(tmp_path):
    """A CPU die's own memory stands for VRAM here; everything else is what the host pays."""
    model = sparse_7b(tmp_path, 3)
    with endless_bench(model, *sim("cpu", 2), "--chunk", 8) as owner:
        children = descendants(owner.pid)
        on_host = [owner.pid, *named(children, "diemux-server"), *named(children, "diemux-die-")]
        peaks = [int(status(pid)["VmHWM"].split()[0]) << 10 for pid in on_host]
    assert model.stat().st_size > 500e6
    assert len(peaks) == 4 and max(peaks) < 80e6


@pytest.mark.gpu
def test_host_memory_does_not_grow_with_the_model(tmp_path):
    def load(layers):
        arguments = ["--model", sparse_7b(tmp_path, layers), "--rig", "mapped", "--brief", "--json"]
        result = diemux("bench", *arguments, "--prompt", 0, "--generate", 1, "--repeat", 1)
        return json.loads(result.stdout)["loads"][0]

    small, large = load(2), load(64)
    assert large["weight_bytes"] > 7e9
    assert 0 < large["peak_host_bytes"] < 1.5e9
    # What does grow is the driver's copy of each layer's graph nodes.
    assert large["peak_host_bytes"] - small["peak_host_bytes"] < large["weight_bytes"] / 20
