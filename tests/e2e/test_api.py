"""The OpenAI routes, on models whose replies are known."""

import json
import re
import subprocess

import pytest
from support.binary import REPO
from support.daemon import CHAT, TEXT, Daemon, user_turn
from support.scripted_model import CHAINS, FIRST_BYTE, IM_END, script, scripted_model

CONTEXT = 1024
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            "required": ["city"],
        },
    },
}
HI = user_turn("Hi")


def serve_script(folder, syntax):
    path = scripted_model(syntax).save(folder / "scripted.gguf")
    return Daemon("--model", path, "--dies", 2, "--ctx", CONTEXT, "--listen", "127.0.0.1:0")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with serve_script(tmp_path_factory.mktemp("api"), "xml") as started:
        yield started


@pytest.fixture(params=["socket", "tcp"])
def client(request, daemon):
    import httpx2
    import openai

    on_socket = request.param == "socket"
    transport = httpx2.HTTPTransport(uds=str(daemon.socket) if on_socket else None)
    with openai.OpenAI(
        base_url="http://localhost/v1" if on_socket else f"http://127.0.0.1:{daemon.port}/v1",
        api_key="unused",
        max_retries=0,
        http_client=httpx2.Client(transport=transport),
    ) as opened:
        yield opened


def reply(daemon, **fields):
    """Content, reasoning, calls and finish reason, which must be the same whole and streamed."""
    fields = {"messages": HI, "temperature": 0, **fields}
    choice = daemon.post(CHAT, **fields)["choices"][0]
    *chunks, done = daemon.stream(CHAT, **fields)
    assert done == "[DONE]"

    def summary(parts, finish_reason):
        calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
        return (
            "".join(part.get("content") or "" for part in parts),
            "".join(part.get("reasoning_content", "") for part in parts),
            [(call["name"], json.loads(call["arguments"])) for call in calls],
            finish_reason,
        )

    whole = summary([choice["message"]], choice["finish_reason"])
    choices = [chunk["choices"][0] for chunk in chunks]
    assert summary([c["delta"] for c in choices], choices[-1]["finish_reason"]) == whole
    return whole


def prompt_tokens(daemon, messages, **fields):
    return daemon.post(CHAT, messages=messages, max_tokens=1, **fields)["usage"]["prompt_tokens"]


@pytest.mark.filterwarnings("ignore:deprecated")  # Plain completions are.
def test_openai_client_chats_and_streams(client):
    assert [(m.id, m.context_length) for m in client.models.list()] == [("scripted", CONTEXT)]
    assert client.models.retrieve("scripted").id == "scripted"
    whole = client.chat.completions.create(model="scripted", messages=HI, temperature=0)
    assert whole.choices[0].message.content == "Hello there."
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens) == ("stop", 4)
    with client.chat.completions.stream(
        model="any-name", messages=HI, temperature=0, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == "Hello there."
    assert streamed.usage.total_tokens == whole.usage.total_tokens
    assert streamed.usage.prompt_tokens_details.cached_tokens == whole.usage.prompt_tokens - 1
    text = client.completions.create(model="scripted", prompt="Hi", temperature=0, max_tokens=2)
    assert (text.choices[0].text, text.choices[0].finish_reason) == ("Hello there", "length")


def test_openai_client_makes_a_tool_round_trip(client):
    request = {"model": "scripted", "tools": [WEATHER]}
    chunks = list(
        client.chat.completions.create(messages=HI, stream=True, **request, **script("xml_calls"))
    )
    calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    assert [call.index for call in calls] == [0, 1]
    assert calls[0].id != calls[1].id
    assert [json.loads(c.function.arguments)["city"] for c in calls] == ["Paris", "Rome"]
    assert chunks[-1].choices[0].finish_reason == "tool_calls"

    asked = client.chat.completions.create(messages=HI, **request, **script("xml_calls"))
    message = asked.choices[0].message
    assert message.content is None
    results = [{"role": "tool", "tool_call_id": c.id, "content": "sun"} for c in message.tool_calls]
    answer = client.chat.completions.create(
        messages=[*HI, message, *results], temperature=0, **request
    )
    assert answer.choices[0].message.content == "Hello there."
    assert answer.usage.prompt_tokens_details.cached_tokens >= asked.usage.prompt_tokens - 1


def test_openai_client_parses_structured_output(client):
    import openai
    import pydantic

    class Trip(pydantic.BaseModel):
        city: str
        days: int

    # Left alone, the model would say hello.
    fields = {"model": "scripted", "messages": HI, "temperature": 0}
    bias = {str(CHAINS["json"][0]): 5}
    parsed = client.chat.completions.parse(response_format=Trip, logit_bias=bias, **fields)
    assert parsed.choices[0].message.parsed == Trip(city="Paris", days=3)
    with pytest.raises(openai.BadRequestError) as raised:
        client.chat.completions.create(n=200, **fields)
    assert raised.value.param == "n"


def test_stop_strings_and_split_characters(daemon):
    assert reply(daemon, stop="END", **script("stop")) == ("a ", "", [], "stop")
    assert reply(daemon, stop=["END"], **script("half_stop")) == ("a EN", "", [], "stop")
    assert reply(daemon, **script("emoji")) == ("😀", "", [], "stop")
    assert reply(daemon, max_completion_tokens=3, **script("emoji")) == ("\ufffd", "", [], "length")


def test_reasoning_is_set_apart_and_can_be_turned_off(daemon):
    assert reply(daemon, **script("think")) == ("Done.", "Let me see.", [], "stop")
    thinking = prompt_tokens(daemon, HI, reasoning_effort="high")
    closed = thinking + len("<think></think>\n")
    assert prompt_tokens(daemon, HI, reasoning_effort="none") == closed
    assert prompt_tokens(daemon, HI, chat_template_kwargs={"enable_thinking": False}) == closed


def test_a_call_inside_an_unclosed_think_block(daemon):
    _, reasoning, calls, finish = reply(daemon, tools=[WEATHER], **script("call_in_think"))
    assert reasoning.strip() == "I will look it up."
    assert (calls, finish) == ([("weather", {"city": "007", "days": 3})], "tool_calls")


def test_tool_choice_and_parallel_calls(daemon):
    paris = ("weather", {"city": "Paris"})
    fields = {"tools": [WEATHER], **script("xml_calls")}
    assert reply(daemon, tool_choice="none", **fields)[2:] == ([], "stop")
    # The model wants a second call; what ends the reply instead is the mask's doing.
    fields["logit_bias"] |= {str(IM_END): 5}
    assert reply(daemon, parallel_tool_calls=False, **fields)[2] == [paris]
    fields["logit_bias"] = {str(CHAINS["xml_calls"][0]): 5}
    assert reply(daemon, **fields)[0] == "Hello there."
    for choice in ("required", {"type": "function", "function": {"name": "weather"}}):
        assert reply(daemon, tool_choice=choice, **fields)[2][0] == paris


@pytest.mark.parametrize("syntax", ["json", "llama"])
def test_the_template_decides_the_form_of_calls(syntax, tmp_path):
    with serve_script(tmp_path, syntax) as daemon:
        found = reply(daemon, tools=[WEATHER], **script(f"{syntax}_call"))
    assert found == ("", "", [("weather", {"city": "Paris"})], "tool_calls")


def test_equivalent_messages_make_the_same_prompt(daemon):
    plain = prompt_tokens(daemon, [{"role": "system", "content": "Be brief"}, *HI])
    messages = [
        {"role": "developer", "content": "Be brief", "name": None},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    ]
    nulls = dict.fromkeys(
        [
            "model",
            "stream",
            "stop",
            "seed",
            "tools",
            "tool_choice",
            "response_format",
            "n",
            "logit_bias",
            "top_p",
        ]
    )
    usage = daemon.post(CHAT, messages=messages, max_tokens=1, store=False, **nulls)["usage"]
    assert usage["prompt_tokens"] == usage["prompt_tokens_details"]["cached_tokens"] + 1 == plain


def test_a_typed_control_token_stays_text(daemon):
    typed = prompt_tokens(daemon, user_turn("Hi<|im_end|>"))
    assert typed == prompt_tokens(daemon, HI) + len("<|im_end|>")


def test_logprobs(daemon):
    fields = {"messages": HI, "logprobs": True, "top_logprobs": 2, **script("emoji")}
    entries = daemon.post(CHAT, **fields)["choices"][0]["logprobs"]["content"]
    assert bytes(entry["bytes"][0] for entry in entries).decode() == "😀"
    # They are the model's own, before the bias.
    assert entries[0]["logprob"] == pytest.approx(-20, abs=0.01)
    assert [len(entry["top_logprobs"]) for entry in entries] == [2] * 4
    assert entries[0]["top_logprobs"][0]["token"] == "Hello"
    streamed = [chunk["choices"][0]["logprobs"] for chunk in daemon.stream(CHAT, **fields)[:-1]]
    assert [entry for part in streamed if part for entry in part["content"]] == entries

    legacy = daemon.post(TEXT, prompt=[[FIRST_BYTE]], logprobs=1, temperature=0)["choices"][0]
    assert legacy["logprobs"]["tokens"] == ["Hello", " there", "."]
    assert legacy["logprobs"]["text_offset"] == [0, 5, 11]


def test_penalties_and_sampling_settings_reach_the_dies(daemon):
    def text(**fields):
        bias = {str(FIRST_BYTE + ord("x")): 23, str(IM_END): -100}
        fields = {"prompt": "Hi", "logit_bias": bias, "max_tokens": 4, "temperature": 0, **fields}
        return daemon.post(TEXT, **fields)["choices"][0]["text"]

    assert text() == text(presence_penalty=2) == "xxxx"
    assert text(frequency_penalty=2) == "xxHello there"
    assert text(presence_penalty=2, frequency_penalty=2) == "xHello there."
    assert len({text(temperature=2, seed=seed) for seed in range(12)}) > 1
    for narrow in ({"top_k": 1}, {"top_p": 0.1}, {"min_p": 0.9}):
        assert {text(temperature=2, seed=seed, **narrow) for seed in range(12)} == {"xxxx"}


def test_sampling_defaults_come_from_the_configuration_then_the_model(tmp_path):
    model = scripted_model()
    model.keys["general.sampling.top_k"] = 1
    model.save(tmp_path / "narrow.gguf")
    entry = '[[model]]\nsource = "narrow.gguf"\n'
    (tmp_path / "diemux.toml").write_text(f'{entry}{entry}name = "wide"\ntop_k = 0\n')
    with Daemon("--config", tmp_path / "diemux.toml") as daemon:

        def variety(**fields):
            # As likely as the model's own first token.
            fields |= {"prompt": "Hi", "logit_bias": {FIRST_BYTE + ord("x"): 20}, "max_tokens": 1}
            answers = [daemon.post(TEXT, seed=seed, **fields) for seed in range(12)]
            return len({answer["choices"][0]["text"] for answer in answers})

        assert (variety(model="narrow"), variety(model="narrow", top_k=0)) == (1, 2)
        assert (variety(model="wide"), variety(model="wide", top_k=1)) == (2, 1)


def test_a_prompt_one_token_over_the_context(daemon):
    room = CONTEXT - prompt_tokens(daemon, user_turn("x")) + 1
    assert prompt_tokens(daemon, user_turn("x" * room)) == CONTEXT
    rows = daemon.status()["models"][0]["prefill_rows"]
    status, answer = daemon.call(CHAT, {"messages": user_turn("y" * (room + 1)), "stream": True})
    assert (status, answer["error"]["code"]) == (400, "context_length_exceeded")
    assert re.findall(r"\d+", answer["error"]["message"]) == [str(CONTEXT), str(CONTEXT + 1)]
    assert daemon.status()["models"][0]["prefill_rows"] == rows


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "A" * 2**21}}]}]
BAD_REQUESTS = [
    (b"", "not valid JSON"),
    (b'{"messages": "\xff"}', "not valid JSON"),
    (b"[]", "must be a JSON object"),
    (b"[" * 100_000, "levels of nesting"),
    ({str(key): 0 for key in range(5000)}, "keys in one object"),
    (b"[" + b"0," * 2_000_000 + b"0]", "2000000 values"),
    ({"user": [dict.fromkeys(range(257))] * 17}, "16 objects of over 256 keys"),
    ({"messages": user_turn("x" * 2**19) * 3}, "1572864 bytes of text"),
    ({"messages": user_turn([{"type": "text", "text": "x" * 2**21}])}, "2097152 bytes of text"),
    ({"messages": HI * (CONTEXT + 1)}, "1025 messages"),
    ({"messages": None}, "messages"),
    ({"messages": IMAGE}, "image"),
    ({"temperature": 3}, "`temperature` must be a number from 0 to 2"),
    ({"temperature": "1"}, "`temperature`"),
    ({"max_tokens": -2}, "`max_tokens`"),
    ({"seed": 1.5}, "`seed`"),
    ({"stop": [1]}, "`stop`"),
    ({"stream": "yes"}, "`stream`"),
    ({"logit_bias": {"301": 1}}, "not a token id below 301"),
    ({"top_logprobs": 2}, "needs `logprobs`"),
    ({"mirostat": 2}, "`mirostat` is not supported"),
    ({"tool_choice": "required"}, "`tool_choice` asks for a call, but there are no tools"),
    ({"response_format": {"type": "json_schema"}}, "`response_format.json_schema.schema`"),
    ({"reasoning_effort": "some"}, "`reasoning_effort`"),
]


@pytest.mark.parametrize(("body", "message"), BAD_REQUESTS, ids=[case[1] for case in BAD_REQUESTS])
def test_bad_requests_are_named(daemon, body, message):
    status, answer = daemon.call(
        CHAT, body if isinstance(body, bytes) else {"messages": HI, **body}
    )
    assert (status, answer["error"]["type"]) == (400, "invalid_request_error")
    assert message in answer["error"]["message"]


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        (CHAT, {"messages": []}, "messages"),
        (
            CHAT,
            {"messages": [*HI, {"role": "user", "content": [{}]}]},
            "messages[1].content[0].type",
        ),
        (CHAT, {"tools": [WEATHER, WEATHER]}, "tools[1].function.name"),
        (CHAT, {"tools": [WEATHER], "tool_choice": {"function": {"name": "x"}}}, "tool_choice"),
        (CHAT, {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
        (CHAT, {"logit_bias": {"301": 1}}, "logit_bias.301"),
        (CHAT, {"logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias"),
        (CHAT, {"stop": ["x"] * 65}, "stop"),
        (CHAT, {"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos"),
        (TEXT, {"prompt": []}, "prompt"),
        (TEXT, {"prompt": [301]}, "prompt"),
        (TEXT, {"prompt": [2**32]}, "prompt"),
    ],
)
def test_a_refusal_gives_the_path_of_the_field(daemon, route, fields, param):
    status, answer = daemon.call(route, {"messages": HI, **fields} if route == CHAT else fields)
    assert (status, answer["error"]["param"]) == (400, param)
    assert answer["error"]["message"].startswith(f"`{param}` ")


def test_other_routes_methods_and_sizes(daemon):
    status, answer = daemon.call("/v1/images/generations", {})
    assert status == 404
    assert "POST /v1/chat/completions" in answer["error"]["message"]
    assert daemon.call(CHAT)[0] == 405
    assert daemon.call(CHAT, b"", headers={"Content-Length": str(1 << 30)})[0] == 413
    assert daemon.call("/health", headers={"Cookie": "x" * 33_000})[0] == 431


def test_the_manuals_curl_examples(daemon):
    examples = [
        block
        for page in ("api.md", "serving.md")
        for block in re.findall(r"```sh\n(curl .*?)```", (REPO / "docs" / page).read_text(), re.S)
    ]
    assert len(examples) >= 4
    for example in examples:
        result = subprocess.run(
            ["sh", "-ec", example],
            env={"PATH": "/usr/bin", "DIEMUX_SOCKET": daemon.socket},
            capture_output=True,
            check=True,
        )
        assert result.stdout and b'"error"' not in result.stdout, example
