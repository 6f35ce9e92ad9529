"""A daemon whose processes are killed. DIEMUX_KILLS sets how many random kills it must bear."""

import contextlib
import os
import random
import signal
import socket
import statistics
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.binary import diemux
from support.daemon import CHAT, PATIENCE_S, Daemon, read_events, wait_for
from support.processes import descendants, is_alive, status
from support.witness import answer, attempt, error_of, question

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
LONG = 3000


def synth(path, *options):
    diemux("synth", "--shape", "tiny-llama", "--layers", 8, "--out", path, *options)
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("recovery") / "tiny.gguf")


def serve(model, dies, *options, rig="sim", backend="cpu"):
    options = ("--model", model, "--dies", dies, "--ctx", 4096, "--threads", 1, *options)
    return Daemon(*options, rig=("--rig", rig, "--backend", backend))


def workers(daemon):
    return {die["index"]: die["pid"] for die in daemon.status()["dies"]}


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not is_alive(pid), "a process to die")


@contextlib.contextmanager
def in_mid_reply(daemon):
    """Gives the rest of a long reply's events."""
    with daemon.open(CHAT, question(1, LONG)) as response:
        events = read_events(response)
        for _ in range(3):
            next(events)
        yield events


@pytest.mark.parametrize(
    ("rig", "backend"),
    [("sim", "cpu"), ("mapped", "cpu"), pytest.param("sim", "cuda", marks=pytest.mark.gpu)],
)
def test_a_new_server_takes_over_the_loaded_dies(model, rig, backend):
    with serve(model, 3, rig=rig, backend=backend) as daemon:
        expected, before = answer(daemon), workers(daemon)
        for restarts in (1, 2):
            with in_mid_reply(daemon), in_mid_reply(daemon):
                kill(daemon.status()["server_pid"])
            daemon.wait_for_health("ok")
            assert answer(daemon) == expected
            assert workers(daemon) == before
            assert daemon.status()["server_restarts"] == restarts
        if backend == "cpu":
            counters = Path(f"/proc/{daemon.status()['server_pid']}/io").read_text().split()
            assert int(counters[counters.index("rchar:") + 1]) < model.stat().st_size / 8


def test_a_new_server_serves_what_was_loaded_and_notices_a_replaced_file(tmp_path):
    first, second, third = (synth(tmp_path / f"{name}.gguf") for name in "abc")
    with serve(first, 1, "--model-folder", tmp_path) as daemon:
        daemon.command("load", second, "--name", 'two "dies"', "--die-ids", "5,3", "--ctx", 300)
        daemon.command("load", third, "--ctx", 300)
        daemon.command("unload", "a")
        expected, before = answer(daemon, model="c"), workers(daemon)
        synth(tmp_path / "new.gguf", "--quant", "Q4_0").rename(second)
        kill(daemon.status()["server_pid"])
        daemon.wait_for_health("ok")
        models = {entry["name"]: entry["context"] for entry in daemon.status()["models"]}
        assert models == {'two "dies"': 300, "c": 300}
        changed = {die for die, pid in workers(daemon).items() if before[die] != pid}
        assert changed == {3, 5}
        assert answer(daemon, model="c") == expected != answer(daemon, model='two "dies"')


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_killed_worker_fails_its_requests_and_is_replaced(model, backend):
    with serve(model, 2, backend=backend) as daemon:
        expected, before = answer(daemon), workers(daemon)
        with in_mid_reply(daemon) as events:
            kill(before[1])
            assert "die 1 (0000:04:00.0): its worker was killed" in error_of(events)
        daemon.wait_for_health("ok")
        assert answer(daemon) == expected
        assert workers(daemon).keys() == before.keys() and workers(daemon)[1] != before[1]

        idle = workers(daemon)[0]
        kill(idle)
        wait_for(lambda: workers(daemon).get(0, 0) not in (0, idle), "a new worker")
        daemon.wait_for_health("ok")
        assert answer(daemon) == expected


def test_sigterm_in_mid_decode_retires_four_dies_one_by_one(model):
    with serve(model, 4) as daemon:
        family = descendants(daemon.process.pid)
        with in_mid_reply(daemon) as events:
            daemon.process.terminate()
            assert "stopping" in error_of(events)
        assert daemon.process.wait(PATIENCE_S) == 0
        assert not list(filter(status, family)) and not daemon.socket.exists()
        assert "outside the slot" not in daemon.log()


def test_a_daemon_starts_cleanly_after_sigkill_and_refuses_a_second(model):
    with serve(model, 4) as daemon:
        expected, family = answer(daemon), descendants(daemon.process.pid)
        second = subprocess.run(daemon.process.args, capture_output=True, timeout=PATIENCE_S)
        assert second.returncode == 1 and b"already listening" in second.stderr
        with in_mid_reply(daemon) as events:
            daemon.process.kill()
            assert "owner" in error_of(events)
        daemon.process.wait()
        wait_for(lambda: not any(map(is_alive, family)), "the orphans to end")
        assert daemon.socket.exists()
        daemon.process = subprocess.Popen(daemon.process.args)
        daemon.wait_for_health("ok")
        assert answer(daemon) == expected


def test_a_service_manager_hears_of_readiness_life_and_the_stop(model, open_folder, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(open_folder / "notify"))
        manager.settimeout(PATIENCE_S)
        monkeypatch.setenv("NOTIFY_SOCKET", manager.getsockname())
        monkeypatch.setenv("WATCHDOG_USEC", "2000000")
        with serve(model, 1) as daemon:
            assert [manager.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
            manager.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while manager.recv(99):
                    pass
            manager.settimeout(PATIENCE_S)
            daemon.stop()
            wait_for(lambda: manager.recv(99) == b"STOPPING=1", "the last word")


def test_random_kills_cause_no_wrong_token_and_no_stuck_client(model):
    chance, stop, served = random.Random(1), threading.Event(), threading.Event()
    outcomes, kills, restart_seconds = Counter(), Counter(), []
    with serve(model, 3, "--sim-swap-us", 200) as daemon, ThreadPoolExecutor(4) as pool:
        expected = [answer(daemon, number, 12) for number in range(4)]

        def client(number):
            seen = Counter()
            while not stop.is_set():
                outcome = attempt(daemon, number, expected[number])
                seen[outcome] += 1
                if outcome == "whole":
                    served.set()
                else:
                    time.sleep(0.03)
            return seen

        def owner_descriptors():
            return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))

        descriptors = owner_descriptors()
        clients = [pool.submit(client, number) for number in range(4)]
        try:
            while kills.total() < int(os.environ.get("DIEMUX_KILLS", 12)):
                time.sleep(chance.uniform(0, 0.3))
                report = daemon.status()
                victims = [die["pid"] for die in report["dies"] if die["pid"]]
                is_server = not victims or chance.random() < 0.5
                start = time.monotonic()
                with contextlib.suppress(ProcessLookupError):
                    kill(report["server_pid"] if is_server else chance.choice(victims))
                    kills["server" if is_server else "worker"] += 1
                # Every third kill, or so, lands in the recovery from the one before.
                if chance.random() < 0.3:
                    continue
                wait_for(lambda: attempt(daemon, 0, expected[0][:1]) == "whole", "an answer")
                if is_server and workers(daemon) == {d["index"]: d["pid"] for d in report["dies"]}:
                    restart_seconds.append(time.monotonic() - start)
                served.clear()
                assert served.wait(PATIENCE_S), "no client gets a whole answer"
                # Crashes would otherwise add up until every die was set aside.
                for index in range(6):
                    daemon.post("/control/die", index=index, enabled=True)
        finally:
            stop.set()
        for life in clients:
            outcomes += life.result()
        wait_for(lambda: attempt(daemon, 3, expected[3]) == "whole", "the last answer")
        wait_for(lambda: owner_descriptors() == descriptors, "the owner to hold what it did")
        assert len(descendants(daemon.process.pid)) == 1 + 2 * 3
    assert min(kills["server"], kills["worker"], outcomes["whole"], outcomes["disconnected"]) > 0
    print(f"\nkills {dict(kills)}; requests {dict(outcomes)}")
    if restart_seconds:
        middle, longest = statistics.median(restart_seconds), max(restart_seconds)
        print(f"first answer after a killed server: median {middle:.2f} s, longest {longest:.2f} s")


@pytest.mark.unsanitized("TSan adds a thread of its own", only="thread")
def test_an_idle_daemon_with_sixteen_dies_never_wakes(tmp_path):
    path = tmp_path / "deep.gguf"
    diemux("synth", "--shape", "tiny-llama", "--layers", 16, "--out", path)
    with serve(path, 16) as daemon:
        answer(daemon)
        family = [daemon.process.pid, *descendants(daemon.process.pid)]

        def wake_ups():
            threads = [f"{pid}/task/{t}" for pid in family for t in os.listdir(f"/proc/{pid}/task")]
            return sum(int(status(thread)["voluntary_ctxt_switches"]) for thread in threads)

        def is_still():
            before = wake_ups()
            time.sleep(2)
            return wake_ups() == before

        assert len(family) == 2 + 2 * 16
        assert any(is_still() for _ in range(10))
