"""A tensor split gives one die's bits, whatever the model, the request or the ranks' fate."""

import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.accuracy_cases import RANK_CASES, SPLITS, random_tokens
from support.binary import diemux
from support.daemon import CHAT, Daemon, read_events
from support.logits import assert_same_bits, diemux_logits
from support.processes import kill
from support.timed_model import TIMED, sparse_model
from support.tiny_model import Spec, TinyModel
from support.witness import answer, question, tokens_of

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
KILLS = int(os.environ.get("DIEMUX_KILLS", 12))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", RANK_CASES)
def test_ranks_change_no_bit(name, backend, tmp_path):
    path = TinyModel(RANK_CASES[name]).save(tmp_path / "m.gguf")

    def logits(count, *options):
        options = (*options, "--threads", 1)
        return diemux_logits(path, random_tokens(count), *options, backend=backend, kv="f16")

    prompt, generated = logits(21, "--dies", 1), logits(5, "--dies", 1, "--decode")
    for dies, ranks in SPLITS:
        split = ("--dies", dies, "--ranks", ranks)
        assert_same_bits(logits(21, *split, "--chunk", 13), prompt)
        assert_same_bits(logits(5, *split, "--decode"), generated)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("ranks", [2, 8])
def test_peer_writes_and_drafts_change_no_bit(ranks, backend, tmp_path):
    path = TinyModel(Spec("qwen35", "Q8_0", hidden=2048, mtp=True)).save(tmp_path / "m.gguf")

    def logits(*options):
        options = (*options, "--draft-tokens", 3, "--threads", 1)
        return diemux_logits(path, random_tokens(20), *options, backend=backend)

    found = logits("--dies", ranks, "--ranks", ranks, "--peer-writes", "on")
    assert_same_bits(found, logits("--dies", 1))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("ranks") / "m.gguf"
    diemux("synth", "--shape", "tiny-qwen35", "--layers", 4, "--mtp", "--out", path)
    return path


def serve(model, dies, ranks, *options, backend="cpu"):
    options = ("--dies", dies, "--ranks", ranks, "--ctx", 2048, "--threads", 1, *options)
    return Daemon("--model", model, *options, rig=("--rig", "sim", "--backend", backend))


@pytest.fixture(scope="module")
def expected(model):
    with serve(model, 1, 1, "--speculate", "off") as daemon:
        return answer(daemon, 0, 40)


def workers(daemon):
    return [die["pid"] for die in daemon.status()["dies"]]


def interrupted_answer(daemon, length, interrupt):
    with daemon.open(CHAT, question(0, length)) as response:
        events = read_events(response)
        opening = [next(events) for _ in range(5)]
        interrupt()
        return tokens_of([*opening, *events])


# Without logprobs, ranks keep back the logits that cannot be drawn.
REQUESTS = [
    {"temperature": 0},
    {"temperature": 1.5, "top_k": 5},
    {"temperature": 0.3, "top_k": 0, "top_p": 0.9},
    {"temperature": 1, "presence_penalty": 1, "logit_bias": {"3": 4}},
    {"response_format": {"type": "json_object"}, "ignore_eos": False},
    {"logprobs": True, "top_logprobs": 3},
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("speculation", ["off", "mtp"])
def test_batches_drafts_and_cached_prompts_get_one_dies_replies(model, speculation, backend):
    def reply(daemon, number):
        fields = {"logprobs": False, "stream": False, **REQUESTS[number]}
        request = question(number, 24, **fields)
        request["messages"].insert(0, {"role": "system", "content": "Be brief. " * 60})
        return daemon.post(CHAT, **request)

    numbers = range(len(REQUESTS))
    with serve(model, 1, 1, "--speculate", "off", backend=backend) as daemon:
        alone = [reply(daemon, number)["choices"] for number in numbers]
    options = ("--speculate", speculation, *(("--draft-tokens", 2) if speculation == "mtp" else ()))
    with serve(model, 4, 2, *options, backend=backend) as daemon, ThreadPoolExecutor(6) as pool:
        for _ in range(2):
            replies = list(pool.map(lambda number: reply(daemon, number), numbers))
            assert [each["choices"] for each in replies] == alone
        report = daemon.status()
    assert all(each["usage"]["prompt_tokens_details"]["cached_tokens"] for each in replies)
    assert (report["models"][0]["drafted_tokens"] > 0) == (speculation == "mtp")
    assert sorted(die["rank"] for die in report["dies"]) == [0, 0, 1, 1]


def test_four_swapped_ranks_take_at_most_a_swap_for_four_tokens(model):
    with serve(model, 4, 4, "--speculate", "off") as daemon:
        swaps = [daemon.metric("die_swaps_total")]
        for length in (100, 300):
            answer(daemon, 0, length)
            swaps.append(daemon.metric("die_swaps_total"))
    assert (swaps[2] - swaps[1]) - (swaps[1] - swaps[0]) <= 200 / 4


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("peer_writes", ["off", "on"])
def test_killed_ranks_cost_no_token_and_leave_the_others_usable(model, peer_writes, backend):
    """DIEMUX_KILLS sets how many. Ranks this small spend nearly all of a reply in exchanges."""
    chance = random.Random(3)
    options = ("--speculate", "off", "--peer-writes", peer_writes, "--sim-swap-us", 200)
    with serve(model, 4, 4, *options, backend=backend) as daemon:
        whole = answer(daemon, 0, 60)
        for _ in range(KILLS // 2):
            before, victim = workers(daemon), chance.randrange(4)

            def strike(pid=before[victim]):
                time.sleep(chance.uniform(0, 0.01))
                kill(pid)

            assert interrupted_answer(daemon, 60, strike) == whole
            daemon.wait_for_health("ok")
            kept = [old == new for old, new in zip(before, workers(daemon), strict=True)]
            assert kept == [die != victim for die in range(4)]
            for die in daemon.status()["dies"]:
                daemon.post("/control/die", index=die["index"], enabled=True)
        print(f"\n{KILLS // 2} kills, {daemon.metric('resumptions_total'):.0f} in mid-reply")
        assert daemon.metric("resumptions_total") >= KILLS // 4


@pytest.mark.parametrize("fault", ["hang:1:30", "crash:0:30", "hand-off:1:30"])
def test_only_the_rank_at_fault_is_blamed(model, expected, fault):
    options = ("--speculate", "off", "--die-ids", "0,1,2,3,4", "--die-timeout", 4)
    with serve(model, 4, 2, *options, "--standby", "off", "--sim-fault", fault) as daemon:
        before = {die["index"]: die["pid"] for die in daemon.status()["dies"]}
        assert answer(daemon, 0, 40) == expected
        assert daemon.metric("faults_total") == 1
        after = {die["index"]: die["pid"] for die in daemon.status()["dies"]}
    culprits = {int(fault.split(":")[1])} if not fault.startswith("hand-off") else set()
    assert {die for die in before if after.get(die) != before[die]} == culprits


def test_a_new_server_takes_the_ranks_over(model, expected):
    with serve(model, 4, 2, "--speculate", "off") as daemon:
        before = workers(daemon)
        with daemon.open(CHAT, question(0, 1000)) as response:
            next(read_events(response))
            os.kill(daemon.status()["server_pid"], signal.SIGKILL)
        time.sleep(0.2)
        daemon.wait_for_health("ok")
        assert answer(daemon, 0, 40) == expected
        assert workers(daemon) == before


def test_ranks_that_cannot_hear_each_other_fail_the_request_in_time(tmp_path):
    """They are timed, since a `cpu` die is given far longer."""
    model = sparse_model(tmp_path, "tiny-llama")
    options = ("--sim-fault", "no-exchange:1", "--die-timeout", 1, "--die-ids", "0,1")
    with Daemon("--model", model, "--ranks", 2, "--ctx", 256, *options, rig=TIMED) as daemon:
        status, reply = daemon.call(CHAT, question(0, 4, stream=False))
        assert status >= 500 and "waited in vain for another rank" in reply["error"]["message"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--ranks 3", "1, 2, 4 or 8"),
        ("--ranks 4 --dies 6", "must divide the 6 dies"),
        ("--ranks 2 --split layers", "cannot be 2 when split is layers"),
        ("--ranks 1 --split tensor", "cannot be 1 when split is tensor"),
        ("--split tensor --dies 3", "must be even"),
        ("--split rows", "tensor"),
    ],
)
def test_wrong_usage_exits_2(model, options, complaint):
    result = diemux("plan", "--rig", "sim", "--model", model, *options.split(), expect=2)
    assert complaint in result.stderr


def test_a_load_and_the_configuration_can_ask_for_ranks(model, tmp_path):
    settings = tmp_path / "diemux.toml"
    settings.write_text(
        f'model_folders = ["{model.parent}"]\n'
        f'[[model]]\nname = "a"\nsource = "{model}"\nsplit = "tensor"\nctx = 256\n'
    )
    with Daemon("--config", settings) as daemon:
        daemon.command("load", model, "--name", "b", "--ranks", 2, "--dies", 4, "--ctx", 256)
        report = json.loads(daemon.command("status", "--json").stdout)
        assert "b: ready on stages of 2 ranks" in daemon.command("status").stdout
        status, refusal = daemon.call("/control/load", {"model": "a", "name": "c", "ranks": 3})
    assert [(each["name"], each["ranks"]) for each in report["models"]] == [("a", 2), ("b", 2)]
    assert [die["model"] for die in report["dies"]].count("b") == 4
    assert (status, refusal["error"]["param"]) == (400, "ranks")
