"""Models that requests load, their aliases and defaults, and a request's progress."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.binary import diemux
from support.clients import anthropic_client, ollama_client
from support.daemon import CHAT, TEXT, Daemon, read_events, user_turn, wait_for
from support.mock_hub import REPO, MockHub
from support.processes import descendants
from support.scripted_model import scripted_model
from support.timed_model import ENDLESS, TIMED, sparse_model

HI = user_turn("Hi")
NAMES = ["ann", "bob", "cyd"]
# Set it for a longer run.
MIXED_SECONDS = float(os.environ.get("DIEMUX_MIXED_SECONDS", 6))


def save(folder, name):
    """A model that says its own name."""
    return scripted_model(scripts={"hello": ["I am ", name]}).save(folder / f"{name}.gguf")


def configure(folder, *entries, top=""):
    """Each entry is a model's name and further lines."""
    text = top + "\n"
    for name, lines in entries:
        text += f'[[model]]\nsource = "{save(folder, name)}"\nctx = 256\n{lines}\n'
    (folder / "diemux.toml").write_text(text)
    return ("--config", folder / "diemux.toml", "--threads", 1, "--listen", "0")


def rivals(folder):
    return configure(folder, *((name, "die_ids = [0]") for name in NAMES))


def resident(daemon):
    return [model["name"] for model in daemon.status()["models"] if model["state"] == "ready"]


def listed(daemon):
    return [card["id"] for card in daemon.call("/v1/models")[1]["data"]]


def test_a_request_loads_its_model_in_every_dialect(tmp_path):
    with Daemon(*rivals(tmp_path)) as daemon:
        assert (resident(daemon), listed(daemon)) == (["ann"], NAMES)
        assert "bob: loads on request" in daemon.command("status").stdout
        with (
            anthropic_client(daemon) as client,
            client.messages.stream(model="bob", messages=HI, max_tokens=9) as stream,
        ):
            assert stream.get_final_text() == "I am bob"
        ollama = ollama_client(daemon)
        lines = list(ollama.chat("cyd:latest", HI, stream=True))
        assert "".join(line.message.content for line in lines) == "I am cyd"
        assert lines[-1].load_duration > 0
        assert ollama.generate("ann").done_reason == "load"
        assert [model.name for model in ollama.ps().models] == ["ann"]

        # Its headers have gone out before the model could count its tokens.
        *_, last = daemon.stream(CHAT, model="bob", messages=user_turn("x" * 300))
        assert last["error"]["code"] == "context_length_exceeded"
        assert daemon.call(CHAT, {"model": "cyd", "messages": user_turn("x" * 300)})[0] == 400


def test_busy_models_take_turns_and_nothing_leaks(tmp_path):
    def client(name):
        answers = 0
        while time.monotonic() < end or answers < 2:
            asked = time.monotonic()
            assert daemon.ask("Hi", model=name) == f"I am {name}"
            waits.append(time.monotonic() - asked)
            assert daemon.call("/health")[0] == 200
            answers += 1
        return answers

    waits = []

    def holdings():
        return len(list(descriptors.iterdir())), len(descendants(daemon.process.pid))

    with Daemon(*rivals(tmp_path)) as daemon, ThreadPoolExecutor(6) as pool:
        descriptors = Path(f"/proc/{daemon.status()['server_pid']}/fd")
        wait_for(lambda: len(daemon.status()["models"]) == 1, "the others to withdraw")
        before, end = holdings(), time.monotonic() + MIXED_SECONDS
        answers = list(pool.map(client, NAMES * 2))
        loads = daemon.log().count("is loaded for a request")
        print(f"{sum(answers)} answers, {loads} loads, the longest wait {max(waits):.1f} s")
        assert 2 <= loads < sum(answers) / 4
        wait_for(lambda: all(a <= b for a, b in zip(holdings(), before, strict=True)), "the same")


def test_a_model_that_was_unloaded_by_hand_stays_out_even_after_a_crash(tmp_path):
    with Daemon(*rivals(tmp_path)) as daemon:
        daemon.command("unload", "ann")
        daemon.command("unload", "bob")
        os.kill(daemon.status()["server_pid"], signal.SIGKILL)
        wait_for(lambda: restarted(daemon), "a restart")
        assert listed(daemon) == ["cyd"]
        assert daemon.call(CHAT, {"model": "ann", "messages": HI})[0] == 404
        daemon.command("load", "ann")
        assert [daemon.ask("Hi", model=name) for name in ("cyd", "ann")] == ["I am cyd", "I am ann"]


def restarted(daemon):
    try:
        return daemon.status()["server_restarts"]
    except OSError:
        return False


def test_only_what_is_in_the_way_leaves_and_nothing_for_what_cannot_fit(tmp_path):
    large = f'[[model]]\nsource = "{sparse_model(tmp_path, layers=2)}"\nname = "large"\ndies = 1'
    entries = [("ann", "die_ids = [0]"), ("bob", "die_ids = [1]")]
    entries += [("cyd", f"die_ids = [1]\npreload = false\n{large}\npreload = false")]
    with Daemon(*configure(tmp_path, *entries), "--sim-vram-mib", 200) as daemon:
        assert daemon.ask("Hi", model="cyd") == "I am cyd"
        status, answer = daemon.call(TEXT, {"model": "large", "prompt": "x"})
        assert (status, answer["error"]["code"]) == (503, "model_failed")
        assert resident(daemon) == ["ann", "cyd"]


def test_a_request_waits_with_keep_alives_for_a_reply_that_is_under_way(tmp_path):
    model = sparse_model(tmp_path, layers=4)
    entry = f'[[model]]\nsource = "{model}"\ndie_ids = [0]\nqueue = 1\n'
    (tmp_path / "diemux.toml").write_text(f'{entry}name = "a"\n{entry}name = "b"\n')
    with Daemon("--config", tmp_path / "diemux.toml", rig=TIMED) as daemon:
        brief = {"model": "b", "prompt": "x", "max_tokens": 1, "stream": True}
        with daemon.open(TEXT, ENDLESS | {"model": "a"}) as first:
            with daemon.open(TEXT, brief) as second:
                assert second.readline() == b": keep-alive\n"
                assert daemon.call(TEXT, brief)[0] == 429
                assert "1 waiting for its turn" in daemon.command("status").stdout
            wait_for(lambda: len(daemon.status()["models"]) == 1, "b to withdraw")
            with daemon.open(TEXT, brief) as third:
                assert "error" not in next(read_events(first))
                assert resident(daemon) == ["a"]
                daemon.command("unload", "a")
                assert list(read_events(third))[-1] == "[DONE]"


def test_files_load_on_request_only_if_that_is_turned_on(open_folder, monkeypatch):
    monkeypatch.setenv("DIEMUX_CACHE", str(open_folder / "cache"))
    options = ("--model", save(open_folder, "ann"), "--model-folder", open_folder)
    save(open_folder, "bob")
    with Daemon(*options) as daemon:
        assert (listed(daemon), daemon.ask("Hi", model="bob")) == (["ann"], "I am ann")
    with Daemon(*options, "--load-unlisted") as daemon:
        assert daemon.call(CHAT, {"model": "typo", "messages": HI})[0] == 404
        assert (listed(daemon), daemon.ask("Hi", model="bob")) == (NAMES[:2], "I am bob")
        daemon.command("unload", "bob")
        save(open_folder, "cyd")
        wait_for(lambda: "cyd" in listed(daemon), "the new file")
        assert daemon.call(CHAT, {"model": "bob", "messages": HI})[0] == 404


def test_the_cache_is_listed_loaded_and_emptied_but_no_request_fills_it(open_folder, monkeypatch):
    name = f"hf:{REPO}"
    (open_folder / "diemux.toml").write_text(f'[[model]]\nsource = "{name}"\npreload = false\n')
    with MockHub() as hub:
        hub.files = {
            f"m-{quant}.gguf": save(open_folder, who).read_bytes()
            for quant, who in (("Q4_K_M", "ann"), ("Q8_0", "bob"))
        }
        cache = open_folder / "cache"
        for key, value in {"HF_ENDPOINT": hub.url, "DIEMUX_CACHE": cache, "no_proxy": "*"}.items():
            monkeypatch.setenv(key, str(value))
        with Daemon("--config", open_folder / "diemux.toml") as daemon:
            answer = daemon.call(CHAT, {"messages": HI})[1]
            assert f"run `diemux pull {name}` first" in answer["error"]["message"]
            assert not hub.requests
            diemux("pull", REPO)
            diemux("pull", f"{name}:Q8_0")
            loaded = daemon.command("load", f"{name}:Q8_0").stdout.strip()
            assert daemon.ask("Hi", model=loaded) == "I am bob"

        def cached():
            return [line.split()[0] for line in diemux("list").stdout.splitlines()]

        assert sorted(cached()) == [name, f"{name}:Q8_0"]
        assert "no such model" in diemux("rm", f"{name}:Q2_K", expect=1).stderr
        diemux("rm", f"{name}:Q4_K_M")
        assert (cached(), len(list(cache.rglob("*.gguf")))) == ([f"{name}:Q8_0"], 1)
        diemux("rm", f"{name}:Q8_0")
        assert (cached(), list(cache.rglob("*.gguf"))) == ([], [])


def test_aliases_and_defaults_hold_in_every_dialect(tmp_path):
    lines = 'aliases = ["gpt-4o"]\ndefaults = { reasoning_effort = "none", max_tokens = 1 }'
    with Daemon(*configure(tmp_path, ("ann", lines), ("bob", ""))) as daemon:

        def prompt_tokens(model, **fields):
            body = {"model": model, "messages": HI, **fields}
            return daemon.post("/v1/messages/count_tokens", **body)["input_tokens"]

        assert daemon.ask("Hi", model="gpt-4o") == "I am "
        assert daemon.ask("Hi", model="gpt-4o", max_tokens=-1) == "I am ann"
        assert ollama_client(daemon).generate("gpt-4o", "Hi").response == "I am "
        assert prompt_tokens("ann") == prompt_tokens("bob") + len("<think></think>\n")
        assert prompt_tokens("ann", thinking={"type": "enabled"}) == prompt_tokens("bob")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("defaults = { stream = true }", "in the defaults of bob, `stream` is not one of"),
        ("defaults = { temperature = 3 }", "`temperature` must be a number from 0 to 2"),
        ('aliases = ["ann"]', "`aliases` must differ"),
    ],
)
def test_wrong_aliases_and_defaults_are_refused(lines, message, tmp_path):
    options = configure(tmp_path, ("ann", ""), ("bob", lines))
    assert message in diemux("serve", "--check", *options, expect=1).stderr


def test_a_long_prompt_shows_its_share_and_the_time_left(tmp_path):
    with Daemon("--model", sparse_model(tmp_path, layers=4), "--dies", 2, rig=TIMED) as daemon:
        body = {"prompt": [5] * 4000, "max_tokens": 1, "stream": True, "return_progress": True}
        seen, shown = [], ""
        with daemon.open(TEXT, body) as response:
            for event in read_events(response):
                progress = event.get("progress", {}) if event != "[DONE]" else {}
                if progress.get("seconds_left") is not None:
                    seen.append(progress["share_done"])
                    shown = shown or daemon.command("status").stdout
        assert "reading a prompt: " in shown and " s left" in shown
        assert 0 < seen[0] < 1 and seen[-1] < 1
        assert "reading" not in daemon.status()["models"][0]
