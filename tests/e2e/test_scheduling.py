"""Batching, the prefix cache and the queue, through the daemon; and the modelled K80 targets."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from support.binary import diemux
from support.daemon import CHAT, TEXT, Daemon, read_events, user_turn, wait_for
from support.scripted_model import FIRST_BYTE, chat_model
from support.timed_model import TIMED, sparse_model
from support.tiny_model import Spec, f32

# Every figure of the twenty likeliest tokens, to the last bit.
EXACT = {"logprobs": True, "top_logprobs": 20, "ignore_eos": True}
POISON = FIRST_BYTE + ord("!")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def serve(request):
    rig = ("--rig", "sim", "--backend", request.param)
    return lambda path, dies: Daemon("--model", path, "--dies", dies, rig=rig)


def random_model(folder, architecture):
    return chat_model(Spec(architecture, layers=2).narrow()).save(folder / "random.gguf")


def answer(daemon, messages, **fields):
    """The choice, and the counts of prompt tokens and of those that were computed."""
    fields = {"max_tokens": 6, "temperature": 0, **EXACT, **fields}
    result = daemon.post(CHAT, messages=messages, **fields)
    total = result["usage"]["prompt_tokens"]
    cached = result["usage"]["prompt_tokens_details"]["cached_tokens"]
    return result["choices"][0], total, total - cached


@pytest.mark.parametrize("architecture", ["llama", "qwen35moe"])
def test_a_seed_gives_the_same_reply_alone_and_among_seven(architecture, serve, tmp_path):
    path = random_model(tmp_path, architecture)

    def ask(daemon, user):
        messages = user_turn("Shared opening. " * 5 + f"User {user} " * (1 + 6 * user))
        return answer(daemon, messages, temperature=1, seed=user, max_tokens=60)[0]

    with serve(path, 1) as daemon:
        alone = [ask(daemon, user) for user in range(8)]
    assert len({choice["message"]["content"] for choice in alone}) == 8
    with serve(path, 2) as daemon, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda user: ask(daemon, user), range(8))) == alone
        assert metric(daemon, "steps_total") < metric(daemon, "decode_rows_total")


def metric(daemon, name):
    with daemon.open("/metrics") as response:
        lines = response.read().decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"diemux_{name}"))


def test_a_recurrent_model_computes_only_what_has_changed(serve, tmp_path):
    path = random_model(tmp_path, "qwen35")
    system = {"role": "system", "content": "".join(f"Rule {i:03}. " for i in range(295))}
    first = [system, *user_turn("What is the first rule?")]
    # The reply comes back without the reasoning that led to it.
    second = [*first, {"role": "assistant", "content": "Rule 000."}, *user_turn("And the last?")]
    edited = [*second[:-1], *user_turn("And the third?")]
    with serve(path, 2) as daemon:
        _, total, computed = answer(daemon, first)
        assert computed == total > 4096
        answer(daemon, user_turn("Something unrelated. " * 20))
        turn_two, total, computed = answer(daemon, second)
        print(f"turn two computed {computed} of {total} tokens")
        assert computed < 0.05 * total
        again, _, computed = answer(daemon, second)
        assert again == turn_two
        assert computed <= 40
        after_edit, _, computed = answer(daemon, edited)
        assert computed <= 60
    for messages, warm in ((second, turn_two), (edited, after_edit)):
        with serve(path, 1) as daemon:
            cold, total, computed = answer(daemon, messages)
        assert computed == total
        assert cold == warm


@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_nan_fails_one_request_and_leaves_no_trace(architecture, serve, tmp_path):
    model = chat_model(Spec(architecture, layers=2).narrow())
    table = model.tensors["token_embd.weight"]
    embeddings = np.frombuffer(table.data, "<f4").reshape(table.shape[::-1]).copy()
    embeddings[POISON] = np.nan
    model.tensors["token_embd.weight"] = f32(embeddings)
    clean = {"messages": user_turn("Shared opening"), "logit_bias": {POISON: -100}}
    with serve(model.save(tmp_path / "poisoned.gguf"), 2) as daemon:
        expected, _, _ = answer(daemon, **clean)
        status, failure = daemon.call(CHAT, {"messages": user_turn("Shared opening" + "!" * 200)})
        assert (status, "NaN" in failure["error"]["message"]) == (500, True)
        # This one gets the page and the state that the NaNs were left in.
        assert answer(daemon, **clean)[0] == expected

        # The reply to this one is the poisoned token, so its prompt is cached before the NaN.
        poisoned = {"messages": user_turn("Another opening " * 30), "logit_bias": {POISON: 100}}
        *chunks, last = daemon.stream(CHAT, **poisoned)
        assert "NaN" in last["error"]["message"]
        assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)
        _, total, computed = answer(daemon, **poisoned | {"logit_bias": {POISON: -100}})
        assert computed == total
        assert daemon.call("/health") == (200, {"status": "ok"})


@pytest.fixture(scope="module")
def slow_model(tmp_path_factory):
    return sparse_model(tmp_path_factory.mktemp("slow"), layers=2)


def serve_slowly(path, *options):
    return Daemon("--model", path, "--ctx", 32768, *options, rig=TIMED)


def counts(daemon):
    model = daemon.status()["models"][0]
    return model["running"], model["waiting"]


def test_a_retry_resumes_an_abandoned_prefill(slow_model):
    request = {"prompt": [7] * 9000, "max_tokens": 1, "stream_options": {"include_usage": True}}
    with serve_slowly(slow_model) as daemon:
        with daemon.open(TEXT, {"stream": True, **request}) as response:
            assert response.getheader("Content-Type") == "text/event-stream"
            assert response.readline() == b": keep-alive\n"
        wait_for(lambda: counts(daemon) == (0, 0), "the place to be freed")
        done = daemon.status()["models"][0]["prefill_rows"]
        usage = daemon.stream(TEXT, **request)[-2]["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == min(done, 8999) > 0


def test_the_queue_is_bounded_and_a_leaver_frees_its_place(slow_model):
    endless = {"prompt": "x", "stream": True}
    with serve_slowly(slow_model, "--parallel", 1, "--queue", 1) as daemon, ExitStack() as waiting:
        with daemon.open(TEXT, endless):
            queued = waiting.enter_context(daemon.open(TEXT, {**endless, "max_tokens": 2}))
            with daemon.open(TEXT, endless) as refused:
                assert (refused.status, refused.getheader("Retry-After")) == (429, "5")
                assert json.load(refused)["error"]["code"] == "queue_full"
            wait_for(lambda: counts(daemon) == (1, 1), "one running and one waiting")
        assert list(read_events(queued))[-1] == "[DONE]"
        assert metric(daemon, 'requests_total{model="llama2-7b",outcome="abandoned"}') == 1


def test_a_client_that_stops_reading_holds_up_nobody(tmp_path):
    path = random_model(tmp_path, "llama")
    body = json.dumps({"messages": user_turn("Hi"), "stream": True, "max_tokens": 800, **EXACT})
    with Daemon("--model", path) as daemon, socket.socket(socket.AF_UNIX) as stuck:
        stuck.connect(str(daemon.socket))
        stuck.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        # Its reply is about a megabyte, several times what the socket holds.
        wait_for(lambda: metric(daemon, "generated_tokens_total") == 800, "the unread reply")
        assert answer(daemon, user_turn("Hello"))[0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("shape", "rig", "dies", "target"),
    [
        ("qwen35-27b", "swap", 2, 0.8),
        ("qwen35-27b", "swap", 4, 0.8),
        ("llama3-70b", "mapped", 16, 0.7),
    ],
)
def test_modelled_dies_stay_busy(shape, rig, dies, target, tmp_path):
    """In virtual time, so the figures are the same on every machine."""
    path = sparse_model(tmp_path, shape)
    options = ("--rig", rig, "--dies", dies, "--split", "layers", "--json")
    result = diemux("forecast", "--model", path, *options)
    figures = json.loads(result.stdout)
    assert target <= figures["prompt_share"] <= 1
    assert target <= figures["users_busy_share"] <= 1
    assert figures["users_busy_share_without_overlap"] <= 1 / dies
