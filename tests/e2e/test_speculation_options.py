"""The settings of speculation as flags, as keys and in a load; and how its counts are shown."""

import json
import os
import signal
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import pytest
from support.binary import diemux
from support.daemon import TEXT, Daemon
from support.mock_hub import REPO, MockHub
from support.scripted_model import scripted_model

SIM = ("--rig", "sim", "--backend", "cpu")
NONSENSE = [
    ({"speculate": "draft"}, "draft", "must name a small model"),
    ({"speculate": "off", "draft": "first.gguf"}, "draft", "has no use when speculate is off"),
    ({"speculate": "lookup", "draft": "first.gguf"}, "draft", "has no use"),
    ({"speculate": "off", "draft_tokens": 2}, "draft_tokens", "has no use"),
    ({"draft_tokens": 0}, "draft_tokens", "from 1 to 7"),
    ({"draft_tokens": 8}, "draft_tokens", "from 1 to 7"),
    ({"speculate": "eagle"}, "speculate", "lookup"),
]


@pytest.fixture
def model(tmp_path):
    return scripted_model().save(tmp_path / "first.gguf")


def flag(key):
    return "--" + key.replace("_", "-")


def configuration(folder, **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    (folder / "diemux.toml").write_text("\n".join(["[[model]]", *lines, ""]))
    return "--config", folder / "diemux.toml"


def settings(daemon):
    keys = ("speculate", "draft", "draft_tokens")
    return {entry["name"]: tuple(map(entry.get, keys)) for entry in daemon.status()["models"]}


@pytest.mark.parametrize(("wrong", "key", "problem"), NONSENSE)
def test_nonsense_is_refused_as_flags_and_as_keys(tmp_path, wrong, key, problem):
    flags = [word for name, value in wrong.items() for word in (flag(name), value)]
    for command in (
        ("serve", "--check"),
        ("plan", *SIM),
        ("forecast",),
        ("bench", *SIM),
        ("logits", *SIM, "--tokens", 1, "--out", tmp_path / "out"),
    ):
        error = diemux(*command, "--model", "unread.gguf", *flags, expect=2).stderr
        assert flag(key) in error and problem in error, command
    file = configuration(tmp_path, source="unread.gguf", **wrong)
    error = diemux("serve", "--check", *file, expect=1).stderr
    assert "diemux.toml:" in error and f"`{key}`" in error and problem in error


def test_nonsense_is_refused_by_the_load_route(model):
    with Daemon("--model", model) as daemon:
        for wrong, key, problem in [*NONSENSE, ({"draft": "a\0"}, "draft", "model folder")]:
            status, answer = daemon.call("/control/load", {"model": "first", "name": "b", **wrong})
            assert (status, answer["error"]["param"]) == (400, key)
            assert problem in answer["error"]["message"]
        assert settings(daemon) == {"first": ("auto", None, None)}


@pytest.mark.parametrize(("draft", "meant"), [("a/../d.gguf", "~/d.gguf"), ("hf:a/b", "hf:a/b")])
def test_a_configured_draft_is_named_like_a_source(tmp_path, draft, meant):
    file = configuration(tmp_path, source="m.gguf", speculate="draft", draft=draft, draft_tokens=7)
    printed = diemux("serve", "--check", *file).stdout.replace(str(tmp_path), "~")
    assert printed.endswith(f"  speculate draft, draft {meant}, draft_tokens 7\n")
    assert "need --model" in diemux("serve", "--check", *file, "--draft-tokens", 2, expect=2).stderr


def test_loaded_settings_outlast_the_server(model, tmp_path):
    small = scripted_model().save(tmp_path / 'a "small" one.gguf')
    file = configuration(tmp_path, source=model.name, draft=small.name, draft_tokens=3, ctx=256)
    with Daemon(*file, "--model-folder", tmp_path) as daemon:
        daemon.command("load", "first", "--name", "off", "--speculate", "off")
        daemon.command("load", "first", "--name", "lookup", "--speculate", "lookup")
        daemon.command("load", "first", "--name", "self", "--draft", "first", "--draft-tokens", 7)
        daemon.command("load", "first", "--name", "bare", "--draft", model.name)
        expected = {
            "first": ("auto", str(small), 3),
            "off": ("off", None, None),
            "lookup": ("lookup", None, 3),
            "self": ("auto", str(model), 7),
            "bare": ("auto", model.name, 3),
        }
        assert settings(daemon) == expected
        os.kill(daemon.status()["server_pid"], signal.SIGKILL)
        daemon.wait_for_health("ok")
        assert (daemon.status()["server_restarts"], settings(daemon)) == (1, expected)


def test_a_load_may_name_as_a_draft_only_what_it_could_load(model, tmp_path):
    outside = scripted_model().save(tmp_path / "outside.gguf")
    with Daemon("--model", model) as daemon:
        for draft in (outside, "hf:a/b"):
            refusal = daemon.command("load", "first", "--name", "b", "--draft", draft, expect=1)
            assert "folder" in refusal.stderr


def test_plan_opens_the_draft_as_it_does_the_model(model, tmp_path):
    def plan(draft, **options):
        return diemux("plan", *SIM, "--model", model, "--draft", draft, **options)

    assert "gone.gguf" in plan(tmp_path / "gone.gguf", expect=1).stderr
    # If root runs this, the account that parses the file could not open it.
    private = scripted_model().save(tmp_path / "private.gguf")
    private.chmod(0o600)
    plan(private)
    with MockHub() as hub:
        hub.files = {"small.gguf": private.read_bytes()}
        env = {"HF_ENDPOINT": hub.url, "DIEMUX_CACHE": str(tmp_path / "cache"), "no_proxy": "*"}
        plan(f"hf:{REPO}", env=env)
    assert hub.downloads() == [("small.gguf", None)]


def test_timings_agree_with_the_usage(model):
    with Daemon("--model", model, "--speculate", "off") as daemon:
        request = {"prompt": "a long prompt", "max_tokens": 6, "ignore_eos": True}
        whole = daemon.post(TEXT, **request)
        *_, streamed, _ = daemon.stream(TEXT, stream_options={"include_usage": True}, **request)
        assert daemon.metric("drafted_tokens_total") == 0
        assert daemon.metric("accepted_draft_tokens_total") == 0
        assert "accepted" not in daemon.command("status").stdout
    for reply in (whole, streamed):
        timings, usage = reply["timings"], reply["usage"]
        assert timings["cache_n"] == usage["prompt_tokens_details"]["cached_tokens"]
        assert timings["cache_n"] + timings["prompt_n"] == usage["prompt_tokens"]
        assert timings["predicted_n"] == 6 and "draft_n" not in timings
        assert timings["prompt_per_second"] * timings["prompt_ms"] == pytest.approx(
            1000 * timings["prompt_n"]
        )
        assert timings["predicted_per_second"] * timings["predicted_ms"] == pytest.approx(5000)


def test_status_shows_all_acceptance_and_top_the_latest(model, open_folder):
    with Daemon("--model", model) as daemon:
        status = daemon.status()
    counts = iter([(200, 150), (200, 150), (300, 160)])

    class Replay(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            entry = status["models"][0]
            entry["drafted_tokens"], entry["accepted_draft_tokens"] = next(counts)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(status).encode())

    socket = open_folder / "socket"
    with socketserver.UnixStreamServer(str(socket), Replay) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        total = diemux("status", "--socket", socket).stdout
        latest = diemux("top", "--socket", socket, "--frames", 1, "--interval", 0.05).stdout
        server.shutdown()
    assert "; 200 drafts, 75% accepted\n" in total
    assert " drafts/s, 10% accepted\n" in latest
