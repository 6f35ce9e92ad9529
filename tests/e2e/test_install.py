"""What `cmake --install` gives. The .deb and its units are tried by scripts/package-check."""

import os
import re
import subprocess

import pytest
from support.binary import BUILD, REPO, diemux
from support.debian import run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def commands():
    listing = diemux("--help").stdout.partition("Subcommands")[2]
    return re.findall(r"^  ([a-z-]+)", listing, re.M)


@pytest.mark.unsanitized("the library would need their runtime")
def test_a_rig_program_builds_against_it(prefix, tmp_path):
    source = REPO / "tests/barswap/guest/patterns.c"
    run("gcc", source, f"-I{prefix}/include", f"-L{prefix}/lib", "-lbarswap", "-o", tmp_path / "a")


def test_the_bring_up_finds_its_parts(prefix):
    plan = run(prefix / "sbin/diemux-bring-up", "--dry-run", "--force", "module")
    assert f"cp -rT {prefix}/share/diemux/barswap/module " in plan
    module = {path.name for path in (prefix / "share/diemux/barswap/module").iterdir()}
    sources = {path.name for path in (REPO / "barswap/module").iterdir()}
    assert sources - module == {".clang-format", "CMakeLists.txt"}


def test_the_example_configuration_is_valid_with_every_line_in_use(prefix, tmp_path):
    text = (prefix / "share/diemux/diemux.toml").read_text()
    (tmp_path / "diemux.toml").write_text(re.sub(r"^# (?=\w+ = |\[\[)", "", text, flags=re.M))
    (tmp_path / "keys").write_text("0123456789abcdef\n")
    assert "model small" in diemux("serve", "--config", tmp_path / "diemux.toml", "--check").stdout


def test_the_man_page_and_the_reference_have_every_command(prefix):
    page = (prefix / "share/man/man1/diemux.1").read_text().replace("\\&", "").replace("\\-", "-")
    reference = (REPO / "docs/commands.md").read_text()
    assert "swap-test" in commands()
    for command in commands():
        assert f'.SS "diemux {command}' in page
        assert re.search(rf"`{command}[ `]", reference)
    assert "\\fB--rounds UINT\\fR\nReturn to each die" in page
    assert "{swap,shrink}\\fR\nShare one slot" in page


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sw", "swap-test"),
        ("rig a", "acquire"),
        ("rig up --dry-run --l", "--layout --low-range"),
        ("rig up --layout s", "swap shrink"),
        ("swap-test 0 1 --ro", "--rounds"),
        ("logits --out s", ""),
    ],
)
def test_completion(prefix, typed, offered):
    script = """. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _diemux "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}" """
    completion = prefix / "share/bash-completion/completions/diemux"
    words = [prefix / "bin/diemux", *typed.split()]
    assert run("bash", "-c", script, completion, *words).strip() == offered


def test_a_late_start_is_not_repeated_after_one_that_never_ended(prefix, tmp_path):
    state, calls = tmp_path / "state", tmp_path / "calls"
    for tool in ["diemux", "systemctl"]:
        (tmp_path / tool).write_text(f'#!/bin/sh\necho "{tool} $* with $(ls {state})" >>{calls}\n')
        (tmp_path / tool).chmod(0o755)

    def start():
        calls.write_text("")
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "DIEMUX_STATE_DIR": state}
        code = subprocess.run(prefix / "sbin/diemux-late-start", env=env).returncode
        return code, calls.read_text().splitlines()[:2]

    started = ["diemux rig up with late-start", "systemctl start diemux.service with late-start"]
    assert start() == (0, started)
    assert start() == (0, started)
    for note in ["risky-step", "late-start"]:
        (state / note).touch()
        assert start() == (1, [])
        (state / note).unlink()
