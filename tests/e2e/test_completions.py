"""Several choices, gaps, scoring, a budget for reasoning, and the tokenizer's routes."""

import pytest
from support.call_forms import template_of
from support.clients import CHAT_WEATHER, openai_client
from support.daemon import CHAT, TEXT, Daemon, user_turn, wait_for
from support.scripted_model import CHAINS, FIRST_BYTE, IM_END, SCRIPTS, script, scripted_model

HELLO = "Hello there."
HI = user_turn("Hi")
MARKERS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|repo_name|>"]
MORE_SCRIPTS = {
    "middle": ["<|fim_middle|>", "x + 1", "<|file_sep|>", "other.py"],
    "markers": MARKERS,
    "ponder": ["<think>\n", "one ", "two ", "three"],
}
PONDER = max(token for chain in CHAINS.values() for token in chain) + 8


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    model = scripted_model(scripts=SCRIPTS | MORE_SCRIPTS)
    path = model.save(tmp_path_factory.mktemp("completions") / "scripted.gguf")
    options = ("--ctx", 1024, "--queue", 4, "--listen", "127.0.0.1:0")
    with Daemon("--model", path, *options) as started:
        yield started


def test_each_choice_is_the_reply_that_its_seed_gives(daemon):
    fields = {"messages": HI, "logit_bias": {FIRST_BYTE + ord("x"): 20}, "logprobs": True}
    alone = [daemon.post(CHAT, seed=seed, **fields) for seed in range(5, 25)]
    together = daemon.post(CHAT, seed=5, n=20, **fields)
    expected = [answer["choices"][0] | {"index": i} for i, answer in enumerate(alone)]
    assert together["choices"] == expected
    texts = [choice["message"]["content"] for choice in expected]
    assert len(set(texts)) > 1
    usage = together["usage"]
    assert usage["prompt_tokens"] == alone[0]["usage"]["prompt_tokens"]
    assert usage["completion_tokens"] == sum(a["usage"]["completion_tokens"] for a in alone)

    with (
        openai_client(daemon) as client,
        client.chat.completions.stream(model="m", seed=5, n=20, **fields) as stream,
    ):
        assert [choice.message.content for choice in stream.get_final_completion().choices] == texts


def test_several_prompts_are_answered_in_order(daemon):
    prompts = ["Hi", [CHAINS["hello"][0]], [CHAINS["json"][0]]]
    answer = daemon.post(TEXT, prompt=prompts, n=2, temperature=0)
    texts = [choice["text"] for choice in answer["choices"]]
    assert texts == [HELLO] * 2 + [" there."] * 2 + ['is", "days": 3}'] * 2
    assert answer["usage"]["prompt_tokens"] == 4


def test_a_client_that_leaves_cancels_every_choice(daemon):
    abandoned = daemon.log().count("abandoned")
    with daemon.open(TEXT, {"prompt": "a", "n": 100, "ignore_eos": True, "stream": True}) as stream:
        stream.readline()
    wait_for(lambda: daemon.log().count("abandoned") > abandoned, "the request to end")
    assert daemon.ask("Hi") == HELLO
    assert daemon.metric("requests_running") + daemon.metric("requests_waiting") == 0


def test_no_tokens_only_fill_the_cache(daemon):
    warm = daemon.post(TEXT, prompt="Warm up with this", max_tokens=0)
    assert (warm["choices"][0]["text"], warm["choices"][0]["finish_reason"]) == ("", "length")
    assert warm["usage"]["completion_tokens"] == 0
    assert daemon.post(TEXT, prompt="Warm up with this")["timings"]["prompt_n"] == 1


def test_every_way_to_fill_a_gap_makes_the_models_prompt(daemon):
    def check(route, spelled, **fields):
        """A completion of the spelled prompt finds all of it in the cache."""
        answer = daemon.post(route, temperature=0, **fields)
        assert daemon.post(TEXT, prompt=spelled, max_tokens=0)["timings"]["prompt_n"] == 1
        return answer

    def spelled(before):
        return f"<|fim_prefix|>{before}<|fim_suffix|>\n)<|fim_middle|>"

    gap = {"suffix": "\n)"}
    assert check(TEXT, spelled("a("), prompt="a(", **gap)["choices"][0]["text"] == "x + 1"
    mistral = check("/v1/fim/completions", spelled("b("), prompt="b(", **gap)
    assert mistral["choices"][0]["message"]["content"] == "x + 1"
    fields = {"prompt": "c(", "stream": False, "options": {"temperature": 0}, **gap}
    assert check("/api/generate", spelled("c("), **fields)["response"] == "x + 1"

    editor = {
        "input_prefix": "y = 2\n",
        "input_suffix": "\n)",
        "prompt": "d(",
        "input_extra": [{"filename": "e.py", "text": "e = 1\n"}],
        "samplers": ["top_k", "top_p", "infill"],
        "n_predict": 128,
        "t_max_predict_ms": 1000,
    }
    files = "<|repo_name|>project\n<|file_sep|>e.py\ne = 1\n<|file_sep|>file\n"
    answer = check("/infill", files + spelled("y = 2\nd("), **editor)
    assert (answer["content"], answer["stop_type"]) == ("x + 1", "eos")
    events = daemon.stream("/infill", temperature=0, **editor)
    assert [(event["content"], event["stop"]) for event in events] == [("x + 1", False), ("", True)]
    assert daemon.post("/infill", **editor | {"n_predict": 0})["content"] == ""
    typed = daemon.post("/infill", **editor | {"prompt": "d(<|fim_middle|>"})
    assert typed["tokens_evaluated"] == answer["tokens_evaluated"] + len("<|fim_middle|>")


def test_an_editor_waits_for_no_more_lines_than_it_has_time_for(daemon):
    lines = {"input_prefix": "", "input_suffix": "", "logit_bias": {FIRST_BYTE + ord("\n"): 100}}
    answer = daemon.post("/infill", t_max_predict_ms=1, **lines)
    assert answer["stop_type"] == "limit" and 1 < answer["tokens_predicted"] < 1000


def test_echo_scores_a_prompt_that_holds_a_stop_token(daemon):
    hello, there, _ = CHAINS["hello"]
    prompt = [FIRST_BYTE + ord("a"), hello, IM_END, hello]
    choice = daemon.post(TEXT, prompt=prompt, echo=True, logprobs=1, max_tokens=1, temperature=0)
    choice = choice["choices"][0]
    assert choice["text"] == "aHello<|im_end|>Hello there"
    scores = choice["logprobs"]
    assert scores["tokens"] == ["a", "Hello", "<|im_end|>", "Hello", " there"]
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    assert scores["token_logprobs"][1:] == pytest.approx([0, -80, 0, 0], abs=0.05)
    assert list(scores["top_logprobs"][2]) == [" there"]
    only = daemon.post(TEXT, prompt=[hello, there], echo=True, logprobs=0, max_tokens=0)
    assert len(only["choices"][0]["logprobs"]["tokens"]) == only["usage"]["total_tokens"] == 2
    plain = daemon.post(TEXT, prompt="Hi ", echo=True, temperature=0)
    assert plain["choices"][0]["text"] == "Hi " + HELLO


def test_a_budget_closes_the_reasoning(daemon):
    def reply(**fields):
        fields = {"messages": HI, "temperature": 0, "logit_bias": {PONDER: 21}, **fields}
        # The penalty keeps it from beginning the thought again.
        answer = daemon.post(CHAT, presence_penalty=2, **fields)
        message = answer["choices"][0]["message"]
        return message.get("reasoning_content"), message["content"]

    assert reply() == ("one two three", "")
    assert reply(thinking_budget_tokens=2) == ("one two", HELLO)
    assert reply(thinking_token_budget=0) == (None, HELLO)
    json_only = {"response_format": {"type": "json_schema", "schema": {"const": 7}}}
    reasoning, content = reply(thinking_budget_tokens=1, max_tokens=100, **json_only)
    assert (reasoning, content.strip()) == ("one", "7")
    # Reasoning that ends by itself is left alone.
    assert daemon.ask("Hi", thinking_budget_tokens=2, **script("think")) == "Done."


def test_a_budget_and_a_continuation_in_a_form_with_control_tokens(tmp_path):
    thought = ["<|channel|>", "analysis", "<|message|>", "one ", "two ", "three"]
    answer = ["<|end|>", "<|start|>", "Done."]
    model = scripted_model(
        scripts={"hello": thought, "answer": answer, "rest": ["<|call|>", "<|return|>"]}
    )
    model.keys["tokenizer.chat_template"] = template_of("harmony")
    with Daemon("--model", model.save(tmp_path / "harmony.gguf")) as daemon:
        message = daemon.post(CHAT, messages=HI, thinking_budget_tokens=2)["choices"][0]["message"]
        assert (message["reasoning_content"], message["content"]) == ("one two", "Done.")
        start = [*HI, {"role": "assistant", "content": "Well,"}]
        tokens = daemon.post("/tokenize", messages=start, continue_final_message=True)["tokens"]
        assert daemon.post("/detokenize", tokens=tokens)["content"].endswith(
            "final<|message|>Well,"
        )


def test_guesses_change_neither_scores_nor_a_budget(tmp_path):
    model = scripted_model()
    model.keys["tokenizer.chat_template"] += "<think>"
    options = ("--model", model.save(tmp_path / "thinker.gguf"), "--speculate")
    scoring = {"prompt": "abcabcabdabcabcabe" * 3, "echo": True, "logprobs": 1, "max_tokens": 2}
    pondering = {"messages": user_turn("x" * 30), "thinking_budget_tokens": 17, "max_tokens": 40}
    pondering["logit_bias"] = {FIRST_BYTE + ord("x"): 100}
    with (
        Daemon(*options, "off") as sure,
        Daemon(*options, "lookup", "--draft-tokens", 5) as guesser,
    ):
        for route, fields in ((TEXT, scoring), (CHAT, pondering)):
            plain, guessed = (d.post(route, temperature=0, **fields) for d in (sure, guesser))
            assert guessed["choices"] == plain["choices"]
            assert guessed["timings"]["draft_n_accepted"] > 0
    assert guessed["choices"][0]["message"]["reasoning_content"] == "x" * 17


def test_tokenize_and_detokenize(daemon):
    text = "é<|im_end|>"
    tokens = [FIRST_BYTE + byte for byte in "é".encode()] + [IM_END]
    assert daemon.post("/tokenize", content=text)["tokens"] == tokens
    assert daemon.post("/tokenize", prompt=text)["count"] == 3
    assert daemon.post("/tokenize", content=text, parse_special=False)["count"] == len(
        text.encode()
    )
    pieces = daemon.post("/tokenize", content=text, with_pieces=True)["tokens"]
    assert [entry["piece"] for entry in pieces] == [[0xC3], [0xA9], "<|im_end|>"]
    assert daemon.post("/detokenize", tokens=tokens) == {"content": text, "prompt": text}
    assert daemon.call("/tokenizer_info")[1]["eos_token"] == "<|im_end|>"
    assert daemon.call("/detokenize", {"tokens": [9999]})[1]["error"]["param"] == "tokens"


def test_a_template_without_tools_answers_as_if_none_were_offered(tmp_path):
    model = scripted_model()
    model.keys["tokenizer.chat_template"] = "{% for m in messages %}{{ m.content }}{% endfor %}"
    model.keys |= {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": 1}
    with Daemon("--model", model.save(tmp_path / "plain.gguf")) as daemon:
        assert daemon.ask("Hi", tools=[CHAT_WEATHER]) == HELLO
        must = {"messages": HI, "tools": [CHAT_WEATHER], "tool_choice": "required"}
        assert "has no tool calls" in daemon.call(CHAT, must)[1]["error"]["message"]
        assert daemon.post("/api/show", model="plain")["capabilities"] == ["completion"]
        counts = [daemon.post("/tokenize", **{key: "a"})["count"] for key in ("content", "prompt")]
        assert counts == [1, 2]


@pytest.mark.parametrize(
    ("route", "fields", "words"),
    [
        (TEXT, {"prompt": ["a"] * 129}, "at most 128 prompts"),
        (TEXT, {"prompt": ["a", "b"], "n": 65}, "`n` must be a whole number from 1 to 64"),
        (TEXT, {"prompt": [5], "suffix": "a"}, "`prompt` must be text"),
        (TEXT, {"prompt": "a", "suffix": "b", "echo": True}, "`echo`"),
        (TEXT, {"prompt": "a", "n": 9, "response_format": {"type": "json_object"}}, "8 choices"),
        (CHAT, {"messages": HI, "echo": True}, "`echo` is not supported"),
        (CHAT, {"messages": HI, "continue_final_message": True}, "needs a last message"),
        (CHAT, {"messages": HI, "add_generation_prompt": False}, "`add_generation_prompt`"),
        ("/infill", {"input_prefix": "a"}, "`input_suffix`"),
    ],
)
def test_what_cannot_be_done_is_named(daemon, route, fields, words):
    status, answer = daemon.call(route, fields)
    assert status == 400
    assert words in answer["error"]["message"]
