"""Speculation changes no reply. Tiny models are served with each drafter, and without any."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.daemon import CHAT, TEXT, Daemon, user_turn
from support.tiny_model import ARCHITECTURES, VOCABULARY, Spec, TinyModel

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PAGE = 256
LAYERS = 4
FORMAT = {
    "type": "json_schema",
    "json_schema": {
        "name": "answers",
        "schema": {"type": "array", "items": {"enum": ["yes", "no"]}, "minItems": 6},
    },
}


def spec_of(architecture, **changes):
    mtp = architecture.startswith("qwen35")
    return Spec(architecture, **{"type": "Q8_0", "layers": LAYERS, "mtp": mtp, **changes}).narrow()


def save(model, path):
    model.keys["tokenizer.ggml.eos_token_id"] = 2
    model.keys["tokenizer.chat_template"] = "{{ messages[0].content }}"
    return model.save(path)


def random_request(chance):
    """Biases make a few tokens likely, so that a random model repeats itself, but not always."""
    favourites = chance.sample(range(ord("a") + 3, ord("z") + 4), chance.choice([2, 3, 6]))
    request = {
        "max_tokens": chance.randint(30, 60),
        "seed": chance.randrange(1 << 32),
        "temperature": chance.choice([0, 0.5, 1, 2]),
        "top_k": chance.choice([0, 2, 40]),
        "top_p": chance.choice([1, 0.9]),
        "min_p": chance.choice([0, 0.05]),
        "logit_bias": {str(token): 20 for token in favourites},
    }
    if chance.random() < 0.4:
        request |= {"presence_penalty": 0.5, "frequency_penalty": 0.1, "repeat_penalty": 1.1}
    if chance.random() < 0.3:
        request["stop"] = ["".join(chr(token - 3) for token in chance.choices(favourites, k=4))]
    if chance.random() < 0.3:
        extras = {"response_format": FORMAT, "logprobs": True, "top_logprobs": 3, "logit_bias": {}}
        return CHAT, request | extras | {"messages": user_turn('["yes", "no", "no", "yes"]')}
    prompt = chance.choices(range(3, VOCABULARY), k=PAGE - 30) + chance.choices(favourites, k=16)
    return TEXT, request | {"prompt": prompt, "logprobs": 3}


def answers(daemon, requests, users):
    with ThreadPoolExecutor(users) as pool:
        return list(pool.map(lambda request: daemon.post(request[0], **request[1]), requests))


def guesses_in(replies):
    counts = [reply["timings"] for reply in replies]
    return [sum(each.get(key, 0) for each in counts) for key in ("draft_n", "draft_n_accepted")]


def serve(path, backend, *options):
    rig = ("--rig", "sim", "--backend", backend)
    return Daemon("--model", path, "--ctx", 2 * PAGE, *options, rig=rig)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_drafter_changes_a_token_or_a_logprob(architecture, backend, tmp_path):
    chance = random.Random(architecture)
    spec = spec_of(architecture)
    path = save(TinyModel(spec), tmp_path / "m.gguf")
    # Recurrent models draft for those that are not, and the other way round.
    other = ARCHITECTURES[(ARCHITECTURES.index(architecture) + 3) % len(ARCHITECTURES)]
    draft = save(TinyModel(spec_of(other, mtp=False)), tmp_path / "d.gguf")
    requests = [random_request(chance) for _ in range(12)]
    kv = ("--kv", chance.choice(["f16", "f32"]))
    with serve(path, backend, "--speculate", "off", *kv) as daemon:
        expected = answers(daemon, requests, users=1)
    assert guesses_in(expected) == [0, 0]

    for options in [
        ("--speculate", "lookup", "--draft-tokens", 7, "--dies", chance.choice([2, 3, 4])),
        ("--speculate", "draft", "--draft", draft, "--draft-tokens", chance.randint(2, 7)),
        ("--speculate", "mtp", "--draft-tokens", chance.randint(2, 7), "--dies", 2)
        if spec.mtp
        else ("--dies", 2),
        *([("--dies", 3)] if spec.mtp else []),
    ]:
        with serve(path, backend, *options, *kv) as daemon:
            replies = answers(daemon, requests, users=1) + answers(daemon, requests, users=3)
            drafted, accepted = guesses_in(replies)
            assert drafted > accepted > 0, options
            assert daemon.metric("accepted_draft_tokens_total") >= accepted
        for reply, plain in zip(replies, 2 * expected, strict=True):
            assert reply["choices"] == plain["choices"], options
            assert reply["usage"]["completion_tokens"] == plain["usage"]["completion_tokens"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("architecture", ["llama", "qwen35"])
def test_a_model_that_drafts_for_itself_is_always_right_when_sampling(
    architecture, backend, tmp_path
):
    path = save(TinyModel(spec_of(architecture, mtp=False)), tmp_path / "m.gguf")
    options = ("--speculate", "draft", "--draft", path, "--draft-tokens", 5, "--dies", 2)
    request = {"max_tokens": 62, "temperature": 1, "ignore_eos": True}
    with serve(path, backend, *options) as daemon:
        for seed, ending in enumerate([[5], [6, 7]]):  # The second resumes from the cache.
            reply = daemon.post(TEXT, prompt=[*range(3, 230), *ending], seed=seed, **request)
            assert guesses_in([reply]) == [50, 50]


def test_an_mtp_head_draws_with_the_models_random_numbers(tmp_path):
    path = save(TinyModel(spec_of("qwen35")), tmp_path / "m.gguf")
    # Where both find all tokens nearly as likely, only the random numbers can make them agree.
    request = {"prompt": [5, 6], "max_tokens": 100, "temperature": 2, "top_k": 0, "top_p": 1}
    with serve(path, "cpu", "--speculate", "mtp", "--draft-tokens", 1) as daemon:
        drafted, accepted = guesses_in([daemon.post(TEXT, seed=1, ignore_eos=True, **request)])
    assert accepted > drafted / 2 > 20


def test_the_trace_counts_guesses(tmp_path):
    path = save(TinyModel(spec_of("llama")), tmp_path / "m.gguf")
    trace = tmp_path / "trace.json"
    with serve(path, "cpu", "--draft-tokens", 3, "--trace", trace) as daemon:
        reply = daemon.post(TEXT, prompt=[9] * 8, max_tokens=20, logit_bias={"9": 100})
    events = json.loads(trace.read_text())["traceEvents"]
    last = [event["args"] for event in events if event["name"] == "drafts"][-1]
    assert [last["drafted"], last["accepted"]] == guesses_in([reply]) == [14, 14]
