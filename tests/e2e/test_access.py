"""Who may ask the daemon for what."""

import http.client
import json
import os
import stat
import subprocess
from contextlib import closing

import pytest
from support.daemon import CHAT, TEXT, Daemon, user_turn
from support.scripted_model import scripted_model

HELLO = "Hello there."
STRANGER = 54321


@pytest.fixture
def model(tmp_path):
    return scripted_model().save(tmp_path / "first.gguf")


def test_tcp_needs_the_key_and_offers_no_control(model, tmp_path):
    (tmp_path / "keys").write_bytes(b"# for the editor\r\nfirst-key\r\nsecond-key\r\n")
    options = ("--listen", "127.0.0.1:0", "--api-key-file", tmp_path / "keys")
    with Daemon("--model", model, *options) as daemon:

        def status(path, key=None, body=None):
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            return daemon.call(path, body, headers=headers, tcp=True)[0]

        keys = [None, "first-ke", "first-keyfirst-key", "first-key", "second-key"]
        assert [status("/v1/models", key) for key in keys] == [401, 401, 401, 200, 200]
        assert daemon.call("/api/tags", headers={"X-Api-Key": "first-key"}, tcp=True)[0] == 200
        assert daemon.call("/api/tags", headers={"X-Api-Key": "first"}, tcp=True)[0] == 401
        assert (status("/metrics"), status("/health")) == (401, 200)
        assert status("/status", "first-key") == 404
        assert status("/control/unload", "first-key", {"model": "first"}) == 404
        assert daemon.ask("The socket needs no key") == HELLO


def from_page(daemon, origin, **headers):
    """The statuses of a preflight and of a stream, each with whether the page may read it."""
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "x-api-key",
    }
    seen = []
    for method, body, more in (
        ("OPTIONS", None, asking),
        ("POST", '{"prompt": "x", "stream": true}', {}),
    ):
        with closing(http.client.HTTPConnection("127.0.0.1", daemon.port)) as connection:
            connection.request(method, TEXT, body, {"Origin": origin, **headers, **more})
            response = connection.getresponse()
            response.read()
        seen.append((response.status, response.getheader("Access-Control-Allow-Origin") == "*"))
        if (method, response.status) == ("OPTIONS", 200):
            assert response.getheader("Access-Control-Allow-Headers") == "x-api-key"
    return seen


def test_any_web_page_may_use_a_key(model, tmp_path):
    (tmp_path / "keys").write_text("key\n")
    options = ("--listen", "127.0.0.1:0", "--api-key-file", tmp_path / "keys")
    with Daemon("--model", model, *options) as daemon:
        page = "https://page.invalid"
        assert from_page(daemon, page, Authorization="Bearer key") == [(200, True)] * 2
        assert from_page(daemon, page) == [(200, True), (401, True)]


def test_without_keys_only_its_own_and_listed_pages_may_use_a_daemon(model):
    listed = ("--allow-origin", "http://chat.invalid:3000")
    with Daemon("--model", model, "--listen", "127.0.0.1:0", *listed) as daemon:
        for origin in (listed[1], f"http://127.0.0.1:{daemon.port}"):
            assert from_page(daemon, origin) == [(200, True)] * 2
        for origin in ("http://page.invalid", "http://chat.invalid", "http://127.0.0.1:1", "null"):
            assert from_page(daemon, origin) == [(403, False)] * 2
        # A name whose owner has pointed it at the loopback address.
        host = f"page.invalid:{daemon.port}"
        assert from_page(daemon, f"http://{host}", Host=host) == [(403, False)] * 2
        assert daemon.call(TEXT, {"prompt": "x"}, tcp=True)[0] == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can ask as other users")
def test_the_group_may_ask_but_neither_control_nor_read_files(model, open_folder):
    def curl(path, body=None, group="users"):
        command = ["curl", "-qs", "-w%{http_code}", "--path-as-is", "--unix-socket", daemon.socket]
        command += [f"http://localhost{path}", *(["-d", json.dumps(body)] if body else [])]
        identity = {"user": STRANGER, "group": group, "extra_groups": []}
        answer = subprocess.run(command, capture_output=True, env={}, **identity).stdout
        assert b"private-words" not in answer
        return int(answer[-3:])

    # The server could read both, so only its refusal keeps them from the client.
    secret = open_folder / "secret.json"
    secret.write_text('{"const": "private-words"}')
    second = scripted_model().save(open_folder / "second.gguf")
    options = ("--socket-group", "users", "--model-folder", open_folder)
    with Daemon("--model", model, *options) as daemon:
        assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o660
        assert curl("/health", group=STRANGER) == 0
        assert curl(TEXT, {"prompt": "x"}) == curl("/status") == 200
        assert curl("/control/load", {"model": str(second)}) == 403
        assert curl("/control/unload", {"model": "first"}) == 403
        assert curl("/control/die", {"index": 0, "enabled": False}) == 403

        hi = {"messages": user_turn("Hi")}
        assert curl(CHAT, {**hi, "model": str(second)}) == 200
        assert [entry["name"] for entry in daemon.status()["models"]] == ["first"]
        assert curl(str(secret)) == curl(f"/v1/../..{secret}") == 404
        schema = {"name": "x", "schema": {"$ref": secret.as_uri()}}
        image = [{"type": "image_url", "image_url": {"url": secret.as_uri()}}]
        for fields in (
            {"response_format": {"type": "json_schema", "json_schema": schema}},
            {"messages": user_turn(image)},
            {"chat_template": f"{{% include '{secret}' %}}"},
        ):
            assert curl(CHAT, hi | fields) == 400
