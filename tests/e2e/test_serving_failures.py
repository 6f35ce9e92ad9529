"""What clients and operators are told when a die fails or the daemon stops."""

import os
import signal

import pytest
from support.daemon import CHAT, PATIENCE_S, TEXT, Daemon, read_events, user_turn
from support.processes import descendants, is_alive
from support.scripted_model import scripted_model
from support.timed_model import ENDLESS, TIMED, sparse_model

HELLO = "Hello there."


@pytest.fixture
def model(tmp_path):
    return scripted_model().save(tmp_path / "first.gguf")


def error_of(events):
    """The message that ends a stream, which must have had no normal end before it."""
    *chunks, last = events
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
    return last["error"]["message"]


def test_sigterm_drains_and_leaves_nothing(tmp_path):
    with Daemon("--model", sparse_model(tmp_path, layers=4), "--dies", 2, rig=TIMED) as daemon:
        family = descendants(daemon.process.pid)
        with (
            daemon.open(TEXT, ENDLESS) as long,
            daemon.open(TEXT, ENDLESS | {"max_tokens": 20}) as short,
        ):
            daemon.process.terminate()
            daemon.wait_for_health("stopping")
            assert daemon.call("/health")[0] == 503
            assert daemon.status()["models"][0]["running"] >= 1
            status, refusal = daemon.call(TEXT, {"prompt": "x"})
            assert (status, refusal["error"]["code"]) == (503, "daemon_stopping")
            assert list(read_events(short))[-1] == "[DONE]"
            assert "stopping" in error_of(read_events(long))
        assert daemon.process.wait(PATIENCE_S) == 0
        assert not daemon.socket.exists()
        assert not list(filter(is_alive, family))


def test_a_damaged_hand_off_fails_one_request(model):
    with Daemon("--model", model, "--dies", 2, "--sim-fault", "hand-off:1:3") as daemon:
        assert "damaged" in error_of(daemon.stream(CHAT, messages=user_turn("Hi"), temperature=0))
        assert daemon.ask("Hi") == HELLO


@pytest.mark.parametrize("fault", ["crash", "hang"])
def test_a_failed_die_fails_its_model_and_no_other(fault, model, tmp_path):
    config = tmp_path / "diemux.toml"
    config.write_text(
        '[[model]]\nname = "a"\nsource = "first.gguf"\n'
        '[[model]]\nname = "b"\nsource = "first.gguf"\ndie_ids = [0, 1]\n'
    )
    request = {"model": "b", "messages": user_turn("Hi"), "temperature": 0}
    with Daemon("--config", config, "--sim-fault", f"{fault}:1:3", "--die-timeout", 4) as daemon:
        assert [die["model"] for die in daemon.status()["dies"]] == ["b", "b", "a"]
        events = daemon.stream(CHAT, **request)
        assert events[1]["choices"][0]["delta"]["content"] == "Hello"
        assert "die 1" in error_of(events)
        assert daemon.call("/health") == (200, {"status": "degraded"})
        assert "b: failed: die 1" in daemon.command("status").stdout
        assert [card["id"] for card in daemon.call("/v1/models")[1]["data"]] == ["a"]
        assert daemon.call(CHAT, request)[0] == 503
        assert daemon.ask("Hi", model="a") == HELLO


def test_health_notices_a_worker_that_dies_while_idle(model):
    with Daemon("--model", model) as daemon:
        os.kill(daemon.status()["dies"][0]["pid"], signal.SIGKILL)
        daemon.wait_for_health("unavailable")
        assert "die 0" in daemon.status()["models"][0]["error"]
