"""The daemon as its operator sees it: starting, models, clients, metrics, balancing."""

import json
import os
import pty
import re
import select
import signal
import socket
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.binary import DIEMUX, REPO, diemux
from support.crowd import Crowd, serve_for_a_crowd
from support.daemon import CHAT, PATIENCE_S, TEXT, Daemon, user_turn, wait_for
from support.debian import program
from support.processes import descendants
from support.scripted_model import scripted_model
from support.timed_model import TIMED, sparse_model

HELLO = "Hello there."
SIM = ("--rig", "sim", "--backend", "cpu")


@pytest.fixture
def model(tmp_path):
    return scripted_model().save(tmp_path / "first.gguf")


def test_a_start_that_cannot_work_says_why(model, tmp_path):
    serve = ("serve", *SIM, "--socket", tmp_path / "s")
    assert "gone.gguf" in diemux(*serve, "--model", tmp_path / "gone.gguf", expect=1).stderr
    assert "--die-ids" in diemux(*serve, "--model", model, "--die-ids", 99, expect=2).stderr
    assert "nothing to serve" in diemux(*serve, expect=2).stderr
    beyond = diemux(*serve, "--model", model, "--listen", "0.0.0.0:0", "--check", expect=2)
    assert "needs an API key" in beyond.stderr
    assert not (tmp_path / "s").exists()
    assert "no daemon listens" in diemux("status", "--socket", tmp_path / "s", expect=1).stderr


def test_status_names_the_processes_and_their_layers(model):
    with Daemon("--model", model, "--dies", 2) as daemon:
        status = json.loads(daemon.command("status", "--json").stdout)
        dies = [(die["index"], die["state"], die["layers"]) for die in status["dies"]]
        assert dies == [(0, "ready", [0]), (1, "ready", [1])]
        pids = {status["server_pid"], *(die["pid"] for die in status["dies"])}
        assert len(pids & descendants(daemon.process.pid).keys()) == 3


def test_a_crowd_gets_right_answers_and_leaves_nothing_behind(tmp_path):
    with serve_for_a_crowd(tmp_path) as daemon:
        descriptors = Path(f"/proc/{daemon.status()['server_pid']}/fd")
        before = len(list(descriptors.iterdir()))
        crowd = Crowd(daemon, rest_s=0.5, rush_s=1)
        with crowd.running(64) as stopped:
            wait_for(lambda: crowd.visits.total() > 200 or stopped.is_set(), "200 visits")
        assert len(crowd.visits) == len(Crowd.HABITS)
        wait_for(lambda: len(list(descriptors.iterdir())) <= before, "every connection to close")


def test_models_are_loaded_and_unloaded_while_serving(model, tmp_path):
    folder = tmp_path / "modèles"
    folder.mkdir()
    scripted_model().save(folder / "second.gguf")
    outside = scripted_model().save(tmp_path / "outside.gguf")
    (folder / "link.gguf").symlink_to(outside)
    with Daemon("--model", model, "--model-folder", folder) as daemon:
        assert daemon.command("load", "second.gguf", "--dies", 2, "--ctx", 300).stdout == "second\n"
        cards = daemon.call("/v1/models")[1]["data"]
        assert [(c["id"], c["context_length"]) for c in cards] == [("first", 8192), ("second", 300)]
        assert daemon.post(CHAT, model="second", messages=user_turn("Hi"))["model"] == "second"
        assert daemon.call(CHAT, {"model": "third", "messages": user_turn("Hi")})[0] == 404
        assert "already" in daemon.command("load", "second.gguf", expect=1).stderr
        for source in (outside, "../outside.gguf", "link.gguf", "hf:a/b"):
            assert "folder" in daemon.command("load", source, expect=1).stderr

        daemon.command("unload", "first")
        assert [die["model"] for die in daemon.status()["dies"]] == ["second"] * 2
        assert daemon.call(CHAT, {"model": "first", "messages": user_turn("Hi")})[0] == 404
        daemon.command("load", "first")
        assert daemon.ask("Hi", model="first") == HELLO


def test_a_long_load_shows_progress_and_can_be_cancelled(tmp_path):
    path = sparse_model(tmp_path, layers=8).rename(tmp_path / "large.gguf")
    # With swaps this slow, the load would take minutes.
    options = ("--model", path, "--dies", 2, "--ctx", 256, "--sim-swap-us", 500_000)
    with Daemon(*options, wait=False) as daemon:
        wait_for(lambda: daemon.status()["models"][0]["progress"]["done_bytes"], "progress")
        assert daemon.call("/health") == (503, {"status": "loading"})
        assert re.search(r"large: loading \(.*\d+ of \d+ MiB", daemon.command("status").stdout)
        assert daemon.call(TEXT, {"prompt": "x"})[1]["error"]["code"] == "model_loading"
        daemon.command("unload", "large")
        assert daemon.status()["dies"] == []
        assert "large is ready" not in daemon.log()


def test_promtool_accepts_the_metrics_and_top_shows_the_dies(model):
    promtool = program("usr/bin/promtool", "promtool", "prometheus", alone=True)
    # Die 1 stays at 60 degrees.
    heat = ("--sim-fault", "heat:1:1000", "--temp-slow", 55)
    with Daemon("--model", model, "--dies", 2, "--name", 'a "b" \\', *heat) as daemon:
        for _ in range(2):
            daemon.ask("Hi")
        wait_for(lambda: daemon.status()["dies"][1]["slowed"], "the die to be slowed")
        with daemon.open("/metrics") as response:
            metrics = response.read()
        top = daemon.command("top", "--frames", 1, "--interval", 0.05).stdout
    subprocess.run([*promtool, "check", "metrics"], input=metrics, check=True)

    def values(name):
        return [float(v) for v in re.findall(rf"^diemux_{name}\b.* (\S+)$", metrics.decode(), re.M)]

    assert values("generated_tokens_total") == [8]
    assert values("time_to_first_token_seconds_count") == [2]
    assert values("cached_tokens_total")[0] == values("prompt_tokens_total")[0] / 2 - 1
    assert values("swaps_total")[0] >= 15
    assert [value > 0 for value in values("die_busy_seconds_total")] == [True, True]
    assert (values("die_temperature_celsius"), values("die_slowed")) == ([60], [1])
    rows = re.findall(r"(\w+) +(\d-\d) +\d+ +(\S+) .* \d+%", top)
    assert rows == [("ready", "0-0", "-"), ("slowed", "1-1", "60C")]
    assert top.count("<==") == 1


def test_chat_answers_and_remembers(model):
    with Daemon("--model", model) as daemon:
        once = daemon.command("chat", "Hi")
        assert once.stdout == HELLO + "\n"
        assert "tokens/s" in once.stderr
        talk = daemon.command("chat", stdin="Hi\nHi\n/clear\nHi\n")
        first, second, third = map(int, re.findall(r"(\d+) prompt tokens", talk.stderr))
        assert first == third < second


def test_ctrl_c_in_chat_stops_only_the_answer(tmp_path):
    def expect(text):
        seen = b""
        while text not in seen:
            assert select.select([terminal], [], [], PATIENCE_S)[0], seen
            seen += os.read(terminal, 1)

    terminal, side = pty.openpty()
    with (
        Daemon("--model", sparse_model(tmp_path, layers=4), rig=TIMED) as daemon,
        ExitStack() as stack,
    ):
        command = [DIEMUX, "chat", "--socket", daemon.socket]
        chat = stack.enter_context(subprocess.Popen(command, stdin=side, stdout=side, stderr=side))
        stack.callback(chat.kill)
        expect(b"> ")
        os.write(terminal, b"Hi\n")
        wait_for(lambda: daemon.status()["models"][0]["generated_tokens"], "the answer to begin")
        chat.send_signal(signal.SIGINT)
        expect(b"[stopped]")
        expect(b"> ")
        wait_for(lambda: daemon.status()["models"][0]["running"] == 0, "the request to end")
        os.write(terminal, b"/exit\n")
        assert chat.wait(PATIENCE_S) == 0
    os.close(terminal)
    os.close(side)


def test_the_manuals_balancer_keeps_conversations_and_survives_a_loss(model, tmp_path):
    haproxy = program("usr/sbin/haproxy", "haproxy")
    text = re.search(r"```haproxy\n(.*?)```", (REPO / "docs/serving.md").read_text(), re.S)[1]
    with ExitStack() as stack:
        front = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        rigs = {}
        for name in ("rig1", "rig2"):
            options = ("--model", model, "--name", name, "--listen", "127.0.0.1:0")
            rigs[name] = stack.enter_context(Daemon(*options))
            text = text.replace(f"{name}.lan:8080", f"127.0.0.1:{rigs[name].port}")
        (tmp_path / "haproxy.cfg").write_text(
            text.replace("bind :8080", f"bind fd@{front.fileno()}")
        )
        command = [*haproxy, "-db", "-f", tmp_path / "haproxy.cfg"]
        balancer = stack.enter_context(subprocess.Popen(command, pass_fds=[front.fileno()]))
        stack.callback(balancer.terminate)

        def rig_for(topic, turns):
            messages = [
                {"role": "system", "content": "Be brief. " * 20},
                *user_turn(f'"{topic}" 😀'),
            ]
            messages += [{"role": "assistant", "content": HELLO}, *user_turn("Go on")] * turns
            body = json.dumps({"messages": messages, "seed": turns}).encode()
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            url = f"http://127.0.0.1:{front.getsockname()[1]}{CHAT}"
            with opener.open(url, body, PATIENCE_S) as response:
                return json.load(response)["model"]

        homes = [{rig_for(topic, turns) for turns in range(3)} for topic in range(16)]
        assert all(len(home) == 1 for home in homes)
        assert set.union(*homes) == {"rig1", "rig2"}
        rigs["rig1"].stop()
        assert {rig_for(topic, 3) for topic in range(16)} == {"rig2"}
