"""Steps that are launched beforehand: few swaps, the same reply, and no wait without an end."""

import json
import os
import signal
import time

import pytest
from support.binary import diemux
from support.daemon import CHAT, Daemon, read_events, wait_for
from support.processes import descendants, kill, named
from support.witness import answer, question, tokens_of

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
LAPSE = "for a step in vain"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("standby") / "m.gguf"
    diemux("synth", "--shape", "tiny-qwen35", "--layers", 8, "--mtp", "--out", path)
    return path


def serve(model, standby, *options, backend="cpu", dies=4):
    options = ("--dies", dies, "--ctx", 1024, "--threads", 1, "--standby", standby, *options)
    return Daemon("--model", model, *options, rig=("--rig", "sim", "--backend", backend))


@pytest.fixture(scope="module")
def expected(model):
    with serve(model, "off", "--speculate", "off", dies=1) as daemon:
        return answer(daemon, 0, 200)


def wait_until_asleep(daemon):
    """A simulated die that waits for a step keeps waking up to look."""

    def wake_ups():
        time.sleep(0.1)
        processes = descendants(daemon.process.pid)
        dies = named(processes, "diemux-sim-die")
        assert dies
        return {pid: processes[pid]["voluntary_ctxt_switches"] for pid in dies}

    wait_for(lambda: wake_ups() == wake_ups(), "the dies to fall asleep")


def interrupted_answer(daemon, interrupt):
    with daemon.open(CHAT, question(0, 200)) as response:
        events = read_events(response)
        opening = [next(events) for _ in range(30)]
        interrupt()
        return tokens_of([*opening, *events])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "speculation",
    [("--speculate", "off"), ("--speculate", "mtp", "--draft-tokens", 3)],
    ids=["plain", "mtp"],
)
def test_a_reply_on_four_dies_takes_few_swaps_and_keeps_its_bits(model, speculation, backend):
    replies, swaps = {}, {}
    for standby in ("off", "on"):
        with serve(model, standby, *speculation, backend=backend) as daemon:
            swaps_before, steps_before = map(daemon.metric, ("die_swaps_total", "steps_total"))
            replies[standby] = answer(daemon, 0, 300)
            steps = daemon.metric("steps_total") - steps_before
            swaps[standby] = (daemon.metric("die_swaps_total") - swaps_before) / steps
    print(f"\nswaps a step: {swaps}")
    assert replies["on"] == replies["off"]
    assert swaps["off"] > 3.9 and swaps["on"] < 1


def test_steady_decode_takes_at_most_a_swap_for_four_tokens(model):
    with serve(model, "auto", "--speculate", "off") as daemon:
        swaps = [daemon.metric("die_swaps_total")]
        for length in (100, 500):
            answer(daemon, 0, length)
            swaps.append(daemon.metric("die_swaps_total"))
    assert (swaps[2] - swaps[1]) - (swaps[1] - swaps[0]) <= 400 / 4


def test_an_idle_daemon_leaves_nothing_waiting(model, expected):
    with serve(model, "on") as daemon:
        assert answer(daemon, 0, 200) == expected
        wait_until_asleep(daemon)
        # Had they only run out of patience, the next step would find that out.
        assert answer(daemon, 0, 200) == expected
        assert LAPSE not in daemon.log()


def test_dies_give_up_on_a_server_that_stands_still_and_the_reply_goes_on(model, expected):
    with serve(model, "on", "--speculate", "off") as daemon:
        report = daemon.status()

        def stop_the_server():
            os.kill(report["server_pid"], signal.SIGSTOP)
            try:
                wait_until_asleep(daemon)
            finally:
                os.kill(report["server_pid"], signal.SIGCONT)

        assert interrupted_answer(daemon, stop_the_server) == expected
        assert LAPSE in daemon.log() and daemon.metric("faults_total") == 0


def test_launches_that_block_cost_time_but_no_token(model, expected):
    with serve(model, "on", "--speculate", "off", "--sim-fault", "no-standby:1") as daemon:
        assert answer(daemon, 0, 200) == expected
        assert daemon.metric("faults_total") == 0 < daemon.log().count(LAPSE)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_others_stop_waiting_for_a_die_that_is_killed(model, backend):
    with serve(model, "on", "--speculate", "off", backend=backend, dies=3) as daemon:
        whole = answer(daemon, 0, 200)
        before = [die["pid"] for die in daemon.status()["dies"]]
        assert interrupted_answer(daemon, lambda: kill(before[1])) == whole
        after = [die["pid"] for die in daemon.status()["dies"]]
        assert (after[0], after[2]) == (before[0], before[2]) and after[1] != before[1]


def test_the_forecast_counts_the_swaps_that_it_saves(tmp_path):
    path = tmp_path / "35b.gguf"
    diemux("synth", "--shape", "qwen35-35b-a3b", "--quant", "Q3_K_M", "--sparse", "--out", path)

    def rate(*options):
        result = diemux(
            "forecast", "--model", path, "--dies", 4, "--prompt", 512, "--json", *options
        )
        return json.loads(result.stdout)["users_tokens_per_s"]

    assert rate("--rig", "mapped") >= rate() > 1.1 * rate("--standby", "off")
