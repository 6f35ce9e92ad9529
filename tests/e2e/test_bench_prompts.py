"""`bench --prompts`."""

import json

import pytest
from support.binary import REPO, diemux

PROMPTS = REPO / "tests/load/prompts.jsonl"
RIG = ("--rig", "sim", "--backend", "cpu")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "m.gguf"
    diemux("synth", "--shape", "tiny-llama", "--out", path)
    return path


def bench(model, path, *options, expect=0):
    arguments = ("--model", model, *RIG, "--prompts", path, "--repeat", 1, *options)
    return diemux("bench", *arguments, expect=expect)


def test_lookup_takes_several_tokens_a_step_when_a_file_is_repeated(real_q8, tmp_path):
    path = tmp_path / "edit.jsonl"
    path.write_text(PROMPTS.read_text().splitlines()[0])
    options = ("--generate", 64, "--draft-tokens", 7, "--json")
    (row,) = json.loads(bench(real_q8, path, *options).stdout)["prompts"]
    assert row["tokens_per_step"] > 2
    assert row["draft_n"] > row["draft_n_accepted"] > row["reply_tokens"] / 2


def test_a_file_may_be_saved_in_any_usual_way(tiny, tmp_path):
    def lengths(name, content):
        (tmp_path / name).write_bytes(content)
        rows = json.loads(bench(tiny, tmp_path / name, "--generate", 4, "--json").stdout)["prompts"]
        return [row["prompt_tokens"] for row in rows]

    expected = lengths("clean.txt", b"one\ntwo more\n")
    assert len(expected) == 2
    assert lengths("windows.txt", b"\xef\xbb\xbfone\r\n\r\ntwo more") == expected
    assert lengths("lines.jsonl", b'"one"\n \n{"id": 2, "prompt": "two more"}\n') == expected
    assert "tokens a step" in bench(tiny, tmp_path / "clean.txt", "--generate", 4).stdout


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", b"\n", "has no prompt"),
        ("wide.txt", "one".encode("utf-16"), "is not UTF-8"),
        ("broken.jsonl", b'"one"\n{"prompt": \n', "line 2"),
        (
            "other.jsonl",
            b'{"text": "one"}',
            'line 1 is neither a string nor an object with "prompt"',
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message, tiny, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert message in bench(tiny, tmp_path / name, expect=1).stderr


def test_options_that_would_be_ignored_are_refused(tiny, tmp_path):
    assert "cannot read" in bench(tiny, tmp_path / "missing", expect=1).stderr
    assert "cannot read" in bench(tiny, tmp_path, expect=1).stderr
    assert "cannot go with" in bench(tiny, PROMPTS, "--users", 4, expect=2).stderr
    plain = diemux("bench", "--model", tiny, *RIG, "--speculate", "lookup", expect=2)
    assert "--prompts" in plain.stderr
