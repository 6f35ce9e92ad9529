"""The commands, as people type them."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest
from support.binary import DIEMUX, diemux
from support.daemon import PATIENCE_S, Daemon
from support.scripted_model import scripted_model

HELLO = "Hello there."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    scripted_model().save(folder / "first.gguf")
    scripted_model(scripts={"hello": ["Good day."]}).save(folder / "second.gguf")
    return folder


@pytest.fixture
def daemon(folder):
    options = ("--name", "a-model-with-a-long-name", "--listen", 0, "--model-folder", folder)
    with Daemon(folder / "first.gguf", *options) as started:
        yield started


@contextmanager
def on_terminal(daemon, command):
    """Yields a function that types, and returns what is shown until some text appears."""

    def type_and_read(typed, until):
        os.write(terminal, typed.encode())
        seen = b""
        while until.encode() not in seen:
            assert select.select([terminal], [], [], PATIENCE_S)[0], seen
            seen += os.read(terminal, 1)
        return seen.decode()

    terminal, side = pty.openpty()
    fcntl.ioctl(side, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    words = [DIEMUX, command, "--socket", daemon.socket]
    with subprocess.Popen(words, stdin=side, stdout=side, stderr=side) as process:
        try:
            yield type_and_read
            assert process.wait(PATIENCE_S) == 0
            assert termios.tcgetattr(side)[3] & termios.ECHO
        finally:
            process.kill()
            os.close(terminal)
            os.close(side)


def prompt_tokens(text):
    return [int(count) for count in re.findall(r"(\d+) prompt tokens", text)]


def test_chat_sends_its_argument_and_what_is_piped(daemon):
    alone, both = (daemon.command("chat", "Sum up", stdin=text).stderr for text in ("", "this"))
    assert prompt_tokens(both) == [prompt_tokens(alone)[0] + len("\n\nthis")]


def test_pasted_lines_are_one_message(daemon):
    expected = prompt_tokens(daemon.command("chat", "-", stdin="one\ntwo\nthree").stderr)
    with on_terminal(daemon, "chat") as type_and_read:
        type_and_read("", "> ")
        assert prompt_tokens(type_and_read("one\ntwo\nthree\n", "cached]")) == expected
        type_and_read("", "> ")
        type_and_read("/exit\n", "")


def test_chat_changes_its_model(daemon):
    daemon.command("load", "second.gguf")
    typed = "Hi\n/model\n/model second\n/clear\nHi\n"
    talk = daemon.command("chat", "--model", "a-model-with-a-long-name", stdin=typed)
    assert talk.stdout == f"{HELLO}\nGood day.\n"
    assert "a-model-with-a-long-name\nsecond\n" in talk.stderr
    assert "no model" in daemon.command("chat", stdin="/model third\n", expect=1).stderr


def test_top_fits_80_columns_and_q_quits(daemon):
    with on_terminal(daemon, "top") as type_and_read:
        frame = type_and_read("", "Spare dies").removeprefix("\x1b[H\x1b[J")
        type_and_read("q", "")
    assert max(map(len, frame.splitlines())) == 80
    assert re.search(r"ready .* \d+% a-model", frame)


def test_a_load_that_fails_changes_nothing_and_is_escaped_in_the_log(daemon):
    daemon.command("load", "typo\x1b[2J\nforged/m.gguf", expect=1)
    assert daemon.ask("Hi", model="gpt-4o") == HELLO
    assert "typo\\x1b[2J\\x0aforged" in daemon.log()
    assert "\x1b" not in daemon.log()


def test_check_finds_what_serve_would(folder, tmp_path):
    def check(lines, expect=0):
        (tmp_path / "diemux.toml").write_text(f"[[model]]\n{lines}\n")
        options = ("--config", tmp_path / "diemux.toml", "--rig", "sim", "--backend", "cpu")
        return diemux("serve", "--check", *options, env={"HOME": str(folder)}, expect=expect)

    good = 'source = "~/first.gguf"\n'
    passed = check(good)
    assert (f"{folder}/first.gguf" in passed.stdout, passed.stderr) == (True, "")
    assert "named twice" in check(good + "die_ids = [0, 0]", expect=2).stderr
    (tmp_path / "broken.jinja").write_text("{% if")
    for lines, words in [
        ('source = "gone.gguf"', "gone.gguf"),
        ('source = "diemux.toml"', "GGUF"),
        (good + "die_ids = [99]", "there is no die"),
        (good + 'chat_template_file = "broken.jinja"', "template"),
    ]:
        assert re.search(f"`serve` would refuse .*{words}", check(lines).stderr)


def test_help_groups_the_commands_and_a_typo_gets_a_suggestion():
    text = diemux("--help").stdout
    assert re.search(r"Subcommands to serve and chat:\n  serve .*\n  chat ", text)
    assert "$ diemux chat" in text and "$ diemux" not in diemux("chat", "--help").stdout
    assert "Did you mean `diemux serve`?" in diemux("serv", expect=2).stderr
    assert "--help" in diemux("frobnicate", expect=2).stderr
    assert "Subcommands" in diemux(expect=2).stderr
