"""What one client's costly or wrong request does to the daemon, and to the others."""

import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from support.daemon import CHAT, TEXT, Daemon, read_events, user_turn, wait_for
from support.processes import limit_address_space, status
from support.scripted_model import CHAINS, chat_template, scripted_model
from support.timed_model import TIMED, sparse_model

HI = user_turn("Hi")
SCRIPTS = {"hello": ["Hello", " there", "."], "files": ["x + 1", "<|file_sep|>", "other.py"]}
# When asked to, it loops for most of a second.
SLOW_TEMPLATE = (
    "{% if slow %}{% for i in range(4000) %}{% for j in range(4000) %}{% endfor %}{% endfor %}"
    "{% endif %}" + chat_template("xml")
)
SLOW = {"messages": HI, "chat_template_kwargs": {"slow": True}}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    made = scripted_model("xml", SCRIPTS)
    made.keys["tokenizer.chat_template"] = SLOW_TEMPLATE
    return made.save(tmp_path_factory.mktemp("isolation") / "m.gguf")


@pytest.fixture(scope="module")
def daemon(model):
    with Daemon("--model", model, "--ctx", 4096, "--listen", "127.0.0.1:0") as started:
        yield started


def raw_request(body):
    text = json.dumps(body)
    return f"POST {CHAT} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


@contextmanager
def sent(daemon, body):
    """A connection on which the request has been sent, and nothing read."""
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(daemon.socket))
        client.sendall(raw_request(body))
        yield client


def has_answer(client):
    try:
        return bool(client.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
    except BlockingIOError:
        return False


def refused(daemon):
    with daemon.open("/metrics") as response:
        lines = response.read().decode().splitlines()
    return sum(int(line.split()[-1]) for line in lines if 'outcome="refused"' in line)


def test_a_plain_request_passes_those_that_are_slow_to_prepare(daemon):
    before = refused(daemon)
    with ExitStack() as stack:
        slow = [stack.enter_context(sent(daemon, SLOW)) for _ in range(8)]
        assert daemon.ask("Hi") == "Hello there."
        assert not all(map(has_answer, slow))
    # This one goes the slow way too, behind those whose clients have left.
    assert daemon.ask("Hi", user="x" * (2 << 20)) == "Hello there."
    assert refused(daemon) == before


def test_stopping_refuses_what_is_being_prepared(model):
    with Daemon("--model", model) as daemon, ExitStack() as stack:
        slow = [stack.enter_context(sent(daemon, SLOW)) for _ in range(8)]
        assert daemon.ask("Hi") == "Hello there."
        assert daemon.stop() == 0
        assert b"daemon_stopping" in slow[-1].recv(4096)


@pytest.mark.unsanitized("they take more address space than the limit")
def test_running_out_of_memory_fails_that_request_alone(model):
    greedy = {"messages": [{"role": "user", "content": "x", "extra": ["a"] * 1_900_000}]}
    with Daemon("--model", model) as daemon:
        assert daemon.ask("Hi") == "Hello there."
        pid = daemon.status()["server_pid"]
        limit = (int(status(pid)["VmSize"].split()[0]) << 10) + (64 << 20)
        limit_address_space(pid, limit)
        for _ in range(3):
            code, answer = daemon.call(CHAT, greedy)
            assert (code, answer["error"]["code"]) == (503, "out_of_memory")
            assert daemon.ask("Hi") == "Hello there."
        assert daemon.status()["server_pid"] == pid


def test_tools_that_exceed_the_context_are_refused_before_they_are_compiled(daemon):
    wrong = {"type": "object", "properties": {"a": {"not": {}}}}
    functions = [{"name": f"f{i}", "strict": True, "parameters": wrong} for i in range(500)]
    tools = [{"type": "function", "function": function} for function in functions]
    code, answer = daemon.call(CHAT, {"messages": HI, "tools": tools, "tool_choice": "required"})
    assert (code, answer["error"]["code"]) == (400, "context_length_exceeded")


def test_replies_under_a_grammar_do_not_depend_on_each_other(daemon):
    def answer(seed):
        schema = {"type": "string", "pattern": "^[a-z]*[a-m][a-z]{20}$", "maxLength": 40}
        wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
        return daemon.ask(
            "Hi", response_format=wanted, temperature=1, seed=seed, enable_thinking=False
        )

    alone = list(map(answer, range(6)))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(answer, range(6))) == alone
    assert all(21 <= len(json.loads(text)) <= 40 for text in alone) and len(set(alone)) > 1


@pytest.mark.parametrize("path", [CHAT, TEXT])
def test_many_logprobs_are_the_same_whole_and_streamed(daemon, path):
    fields = {"messages": HI, "logprobs": True, "top_logprobs": 20}
    fields = fields if path == CHAT else {"prompt": "Hi", "logprobs": 20}
    fields |= {"max_tokens": 300, "ignore_eos": True, "seed": 1}
    whole = daemon.post(path, **fields)["choices"][0]["logprobs"]
    parts = [chunk["choices"][0]["logprobs"] for chunk in daemon.stream(path, **fields)[:-1]]
    assert whole == {key: [each for part in parts if part for each in part[key]] for key in whole}
    assert {len(items) for items in whole.values()} == {300}


def test_a_stop_string_may_spell_a_control_token(daemon):
    fields = {"logit_bias": {str(CHAINS["hello"][0] + len(SCRIPTS["hello"])): 40}}
    assert daemon.ask("Hi", **fields) == "x + 1other.py"
    assert daemon.ask("Hi", **fields, stop=["<|file_sep|>"]) == "x + 1"


def test_a_whole_number_may_have_a_point(daemon):
    def text(seed, prompt):
        fields = {"seed": seed, "prompt": prompt, "max_tokens": 9.0, "ignore_eos": True}
        return daemon.post(TEXT, **fields, temperature=2)["choices"][0]["text"]

    assert text(42.0, [5.0, 6.0]) == text(42, [5, 6])
    assert daemon.call(TEXT, {"prompt": "x", "seed": 42.5})[1]["error"]["param"] == "seed"


@pytest.mark.parametrize(
    ("path", "body", "headers", "code", "logged"),
    [
        (CHAT, {"messages": HI, "top_p": 7}, {}, 400, "`top_p` must be"),
        (CHAT, {"messages": HI, "logit_bias": {"\x1b[2J\n": 1}}, {}, 400, "logit_bias.?[2J?"),
        ("/v2/%1b%0a", None, {}, 404, "GET /v2/??"),
        (CHAT, gzip.compress(b"{}"), {"Content-Encoding": "gzip"}, 415, "'gzip'"),
    ],
    ids=["a field", "an escape", "a route", "an encoding"],
)
def test_a_refusal_is_logged_and_counted(daemon, path, body, headers, code, logged):
    before = refused(daemon)
    assert daemon.call(path, body, headers=headers)[0] == code
    assert refused(daemon) == before + 1
    line = daemon.log().splitlines()[-1]
    assert logged in line and f"refused with {code}" in line and "\x1b" not in daemon.log()


def test_over_tcp_half_a_close_is_answered_and_a_whole_one_cancels(tmp_path):
    endless = {"messages": HI, "ignore_eos": True}
    with Daemon(
        "--model", sparse_model(tmp_path, layers=4), "--listen", "127.0.0.1:0", rig=TIMED
    ) as daemon:
        with socket.create_connection(("127.0.0.1", daemon.port)) as client:
            client.sendall(raw_request(endless | {"max_tokens": 20, "stream": True}))
            client.shutdown(socket.SHUT_WR)
            assert list(read_events(client.makefile("rb")))[-1] == "[DONE]"
        with socket.create_connection(("127.0.0.1", daemon.port)) as client:
            client.sendall(raw_request(endless) + b"\r\n")
            wait_for(lambda: daemon.metric("requests_running") == 1, "the request to run")
        wait_for(lambda: daemon.metric("requests_running") == 0, "the request to end")
        assert "abandoned" in daemon.log()
