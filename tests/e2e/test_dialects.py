"""Anthropic's, Ollama's and the Responses API, through the vendors' packages."""

import json

import pytest
from support.clients import (
    ANTHROPIC_WEATHER,
    CHAT_WEATHER,
    RESPONSES_WEATHER,
    anthropic_client,
    ollama_client,
    openai_client,
)
from support.daemon import CHAT, Daemon, read_events, user_turn
from support.scripted_model import (
    CHAINS,
    SCRIPTS,
    XML_CALL,
    XML_PARAMETER,
    chat_template,
    script,
    scripted_model,
)
from support.timed_model import TIMED, sparse_model

CONTEXT = 2048
HELLO = "Hello there."
HI = user_turn("Hi")
MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
CITIES = [{"city": "Paris"}, {"city": "Rome"}]
PATCH = '*** Begin\n+"quoted"'
MORE_SCRIPTS = {
    "spawn": [XML_CALL.format("crew.spawn", XML_PARAMETER.format("task", "look"))],
    "patch": [XML_CALL.format("patch", XML_PARAMETER.format("input", PATCH))],
}
SPAWN_TOKEN = max(token for chain in CHAINS.values() for token in chain) + 1


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    model = scripted_model(scripts=SCRIPTS | MORE_SCRIPTS)
    # So that reasoning in the history counts too.
    model.keys["tokenizer.chat_template"] = chat_template("xml").replace(
        "(message.content or '')", "(message.reasoning_content or '') + (message.content or '')"
    )
    path = model.save(tmp_path_factory.mktemp("dialects") / "scripted.gguf")
    with Daemon("--model", path, "--ctx", CONTEXT, "--listen", "127.0.0.1:0") as started:
        yield started


def events_of(daemon, route, body):
    with daemon.open(route, body | {"stream": True}) as response:
        assert response.status == 200, response.read()
        return list(read_events(response))


def test_anthropic_streams_a_tool_loop(daemon):
    request = {"model": "claude", "max_tokens": 100, "tools": [ANTHROPIC_WEATHER]}
    with anthropic_client(daemon) as client:
        with client.messages.stream(messages=HI, extra_body=script("xml_calls"), **request) as one:
            asked = one.get_final_message()
        assert asked.stop_reason == "tool_use"
        assert [(b.name, b.input) for b in asked.content] == [("weather", c) for c in CITIES]
        whole = client.messages.create(messages=HI, extra_body=script("xml_calls"), **request)
        assert [block.input for block in whole.content] == CITIES

        results = [
            {"type": "tool_result", "tool_use_id": b.id, "content": "sun"} for b in asked.content
        ]
        history = [*HI, {"role": "assistant", "content": asked.content}, *user_turn(results)]
        with client.messages.stream(messages=history, extra_body=script("think"), **request) as two:
            assert "".join(two.text_stream) == "Done."
            answer = two.get_final_message()
        counted = client.messages.count_tokens(
            model="claude", messages=history, tools=[ANTHROPIC_WEATHER]
        )
    assert (answer.content[0].thinking, answer.stop_reason) == ("Let me see.", "end_turn")
    usage = answer.usage
    assert usage.cache_read_input_tokens >= asked.usage.input_tokens
    assert usage.input_tokens + usage.cache_read_input_tokens == counted.input_tokens
    assert usage.output_tokens == 5


def test_anthropic_stops_limits_formats_and_lists(daemon):
    import anthropic

    with anthropic_client(daemon) as client:

        def ask(bias=None, **fields):
            fields = {"model": "m", "max_tokens": 50, "messages": HI, **fields}
            return client.messages.create(extra_body={"temperature": 0, **(bias or {})}, **fields)

        stopped = ask(script("stop"), stop_sequences=["b", "END"])
        assert (stopped.content[0].text, stopped.stop_reason) == ("a ", "stop_sequence")
        assert stopped.stop_sequence == "END"
        assert ask(max_tokens=1).stop_reason == "max_tokens"
        slight = {"logit_bias": {CHAINS["xml_calls"][0]: 5}}
        assert ask(slight, tools=[ANTHROPIC_WEATHER]).content[0].text == HELLO
        forced = ask(slight, tools=[ANTHROPIC_WEATHER], tool_choice={"type": "any"})
        assert forced.content[0].input == CITIES[0]
        config = {"format": {"type": "json_schema", "schema": {"type": "object"}}}
        formed = ask({"logit_bias": {CHAINS["json"][0]: 5}}, output_config=config)
        assert json.loads(formed.content[0].text) == {"city": "Paris", "days": 3}
        assert [(m.id, m.max_input_tokens) for m in client.models.list()] == [("scripted", CONTEXT)]
        with pytest.raises(anthropic.BadRequestError) as raised:
            ask(messages=user_turn("x" * CONTEXT))
    assert raised.value.body["error"]["type"] == "invalid_request_error"
    assert raised.value.body["error"]["message"].startswith(
        "prompt is too long: 2067 tokens > 2048"
    )


def coding_agents_request(billing, history=()):
    """Has the fields that a coding agent sends to Anthropic's API."""
    cached = {"cache_control": {"type": "ephemeral"}}
    return {
        "model": "claude-large",
        "max_tokens": 32000,
        "system": [
            {"type": "text", "text": f"x-anthropic-billing-header: {billing};"},
            {"type": "text", "text": "You help with code.", **cached},
            {"type": "text", "text": "Read before you write. " * 20, **cached},
        ],
        "messages": [
            *user_turn([{"type": "text", "text": "A note."}, {"type": "text", "text": "Hi"}]),
            {"role": "system", "content": [{"type": "text", "text": "It is Monday.", **cached}]},
            *history,
        ],
        "tools": [
            ANTHROPIC_WEATHER | {"defer_loading": True},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "metadata": {"user_id": "someone"},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "temperature": 0,
    }


def test_a_coding_agents_messages_and_another_billing_block(daemon):
    route = MESSAGES + "?beta=true"
    first = events_of(daemon, route, coding_agents_request("version=1.a") | script("call_in_think"))
    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    kinds = ["message_start", *block, *block, "message_delta", "message_stop"]
    assert [event["type"] for event in first if event["type"] != "ping"] == kinds
    again = daemon.post(route, **coding_agents_request("version=1.bc"))["usage"]
    assert again["input_tokens"] == 1 and again["cache_read_input_tokens"] > 500

    said = [
        {"type": "thinking", "thinking": "I will look it up.", "signature": ""},
        {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": CITIES[0]},
    ]
    picture = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": [picture]}
    history = [{"role": "assistant", "content": said}, *user_turn([result])]
    second = daemon.post(route, **coding_agents_request("version=1.a", history))
    assert second["content"] == [{"type": "text", "text": HELLO}]
    assert second["usage"]["cache_read_input_tokens"] >= again["cache_read_input_tokens"]


def test_responses_stream_a_tool_loop(daemon):
    request = {"model": "gpt", "instructions": "Be brief", "tools": [RESPONSES_WEATHER]}
    with openai_client(daemon) as client:
        with client.responses.stream(input="Hi", extra_body=script("xml_calls"), **request) as one:
            pieces = [e.delta for e in one if e.type == "response.function_call_arguments.delta"]
            asked = one.get_final_response()
        assert [json.loads(call.arguments) for call in asked.output] == CITIES
        assert "".join(pieces) == "".join(call.arguments for call in asked.output)

        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": "sun"}
            for call in asked.output
        ]
        history = [*HI, *(call.to_dict() for call in asked.output), *results]
        with client.responses.stream(input=history, extra_body=script("think"), **request) as two:
            events = list(two)
            answer = two.get_final_response()
        whole = client.responses.create(input=history, extra_body=script("think"), **request)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    for response in (answer, whole):
        assert (response.output[0].content[0].text, response.output_text) == (
            "Let me see.",
            "Done.",
        )
        assert response.usage.input_tokens_details.cached_tokens >= asked.usage.input_tokens - 1
        assert response.usage.output_tokens_details.reasoning_tokens == 2


def test_responses_parse_a_format_and_report_a_limit(daemon):
    import openai
    import pydantic

    class Trip(pydantic.BaseModel):
        city: str
        days: int

    request = {"model": "gpt", "input": "Hi", "temperature": 0}
    with openai_client(daemon) as client:
        bias = {"logit_bias": {CHAINS["json"][0]: 5}}
        parsed = client.responses.parse(text_format=Trip, extra_body=bias, **request)
        assert parsed.output_parsed == Trip(city="Paris", days=3)
        *_, last = client.responses.create(max_output_tokens=2, stream=True, **request)
        assert (last.type, last.response.output_text) == ("response.incomplete", "Hello there")
        with pytest.raises(openai.BadRequestError) as raised:
            client.responses.create(previous_response_id="resp_1", **request)
    assert raised.value.param == "previous_response_id"


def test_a_coding_agents_responses(daemon):
    def message(role, text):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    spawn = {"type": "object", "properties": {"task": {"type": "string"}}}
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    request = {
        "model": "gpt-code",
        "input": [message("developer", "Rules."), message("developer", "More."), *HI],
        "tools": [
            RESPONSES_WEATHER | {"strict": False},
            {"type": "custom", "name": "patch", "description": "Edits", "format": grammar},
            {
                "type": "namespace",
                "name": "crew",
                "description": "Others",
                "tools": [{"type": "function", "name": "spawn", "parameters": spawn}],
            },
            {"type": "web_search", "external_web_access": False},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "one",
        "client_metadata": {"window": "1"},
        "temperature": 0,
    }

    def turn(**fields):
        events = events_of(daemon, RESPONSES, request | fields)
        assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.completed")
        (item,) = [e["item"] for e in events if e["type"] == "response.output_item.done"]
        assert events[-1]["response"]["output"] == [item]
        return item

    call = turn(logit_bias={SPAWN_TOKEN: 40})
    assert (call["type"], call["namespace"], call["name"]) == ("function_call", "crew", "spawn")
    request["input"] += [call, {"type": "function_call_output", "call_id": "1", "output": "ok"}]
    call = turn(logit_bias={SPAWN_TOKEN + 1: 40})
    assert (call["type"], call["input"]) == ("custom_tool_call", PATCH)
    request["input"] += [call, {"type": "custom_tool_call_output", "call_id": "2", "output": "ok"}]
    assert turn()["content"][0]["text"] == HELLO


def test_custom_and_allowed_tools_in_chat_completions(daemon):
    custom = {"type": "custom", "custom": {"name": "patch"}}
    request = {"model": "m", "messages": HI, "tools": [CHAT_WEATHER, custom], "temperature": 0}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [custom]}}
    # The model would rather say hello, or else ask for the weather.
    bias = {str(CHAINS["xml_calls"][0]): 10, str(SPAWN_TOKEN + 1): 5}
    with openai_client(daemon) as client:
        create = client.chat.completions.create
        asked = create(tool_choice=allowed, logit_bias=bias, **request).choices[0].message
        assert [(c.custom.name, c.custom.input) for c in asked.tool_calls] == [("patch", PATCH)]
        request["messages"] = [*HI, asked, {"role": "function", "name": "patch", "content": "ok"}]
        assert create(**request).choices[0].message.content == HELLO


def test_ollama_streams_a_tool_loop(daemon):
    client = ollama_client(daemon)
    request = {"model": "scripted:latest", "tools": [CHAT_WEATHER], "keep_alive": "5m"}
    options = script("xml_calls") | {"num_ctx": 8192, "num_predict": -1}
    *lines, last = client.chat(messages=HI, stream=True, options=options, **request)
    calls = [call for line in lines for call in line.message.tool_calls or []]
    assert [call.function.arguments for call in calls] == CITIES
    assert (last.done, last.done_reason, last.eval_count) == (True, "stop", 4)
    assert last.total_duration > last.eval_duration > 0
    assert client.chat(messages=HI, options=options, **request).message.tool_calls == calls

    results = [{"role": "tool", "tool_name": "weather", "content": "sun"}] * 2
    history = [*HI, {"role": "assistant", "tool_calls": calls}, *results]
    request |= {"messages": history, "think": True, "options": script("think")}
    parts = [line.message for line in client.chat(stream=True, **request)]
    assert "".join(part.thinking or "" for part in parts) == "Let me see."
    assert "".join(part.content for part in parts) == "Done."


def test_ollama_generates_and_lists(daemon):
    import ollama

    client = ollama_client(daemon)
    greedy = {"temperature": 0}
    plain = client.generate("scripted", "Hi", options=greedy, images=[])
    raw = client.generate("scripted", "Hi", raw=True, options=greedy | {"num_predict": 2})
    assert (plain.response, raw.response, raw.done_reason) == (HELLO, "Hello there", "length")
    assert raw.prompt_eval_count == 2 < plain.prompt_eval_count
    silent = client.generate("scripted", "Hi", think=False, options=greedy)
    assert silent.prompt_eval_count == plain.prompt_eval_count + len("<think></think>\n")
    bias = {"logit_bias": {CHAINS["json"][0]: 5}}
    formed = client.generate("scripted", "Hi", format="json", options=greedy | bias, stream=True)
    assert json.loads("".join(line.response for line in formed))["days"] == 3
    assert client.generate("scripted").done_reason == "load"

    (listed,) = client.list().models
    assert (listed.model, listed.details.family) == ("scripted", "llama")
    assert [model.context_length for model in client.ps().models] == [CONTEXT]
    shown = client.show("scripted")
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert shown.modelinfo["llama.context_length"] == CONTEXT
    assert daemon.post("/api/show", name="scripted")["details"]["quantization_level"] == "F32"
    assert daemon.call("/api/version")[1]["version"].count(".") == 2
    with pytest.raises(ollama.ResponseError, match="`options.mirostat` is not supported"):
        client.generate("scripted", "Hi", options={"mirostat": 1})


def test_a_conversation_has_the_same_tokens_in_every_dialect(daemon):
    """Only the same tokens can be found in the cache."""
    system, thought, call = {"role": "system", "content": "Same"}, "Hm.", {"name": "weather"}
    text, result = json.dumps(CITIES[0]), {"role": "tool", "content": "sun"}
    said = {"role": "assistant", "content": "Wait."}
    calls = [{"id": "1", "type": "function", "function": call | {"arguments": text}}]
    history = [system, *HI, said | {"reasoning_content": thought, "tool_calls": calls}, result]
    first = daemon.post(CHAT, messages=history, tools=[CHAT_WEATHER], max_tokens=1)["usage"]

    blocks = [
        {"type": "thinking", "thinking": thought},
        {"type": "text", "text": "Wait."},
        {"type": "tool_use", "id": "1", "input": CITIES[0], **call},
    ]
    outcome = user_turn([{"type": "tool_result", "tool_use_id": "1", "content": "sun"}])
    items = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": thought}]},
        said,
        {"type": "function_call", "call_id": "1", "arguments": text, **call},
        {"type": "function_call_output", "call_id": "1", "output": "sun"},
    ]
    calls = [{"function": call | {"arguments": CITIES[0]}}]
    for route, body in {
        MESSAGES: {
            "system": "Same",
            "messages": [*HI, said | {"content": blocks}, *outcome],
            "tools": [ANTHROPIC_WEATHER],
        },
        RESPONSES: {"instructions": "Same", "input": HI + items, "tools": [RESPONSES_WEATHER]},
        "/api/chat": {
            "messages": [system, *HI, said | {"thinking": thought, "tool_calls": calls}, result],
            "tools": [CHAT_WEATHER],
        },
    }.items():
        before = daemon.status()["models"][0]
        daemon.post(route, stream=False, **body)
        after = daemon.status()["models"][0]
        prompt, cached = (after[key] - before[key] for key in ("prompt_tokens", "cached_tokens"))
        assert prompt == cached + 1 == first["prompt_tokens"], route


def test_a_last_message_of_the_assistants_is_continued(daemon):
    start = [*HI, {"role": "assistant", "content": "Well,\t"}]
    flags = {"continue_final_message": True, "add_generation_prompt": False}
    tokens = daemon.post("/tokenize", messages=start, **flags)["tokens"]
    prompt = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nWell,\t"
    assert daemon.post("/detokenize", tokens=tokens)["content"] == prompt
    assert daemon.post(CHAT, messages=start, **flags)["usage"]["prompt_tokens"] == len(tokens)
    assert daemon.post(CHAT, messages=start)["usage"]["prompt_tokens"] > len(tokens)
    assert daemon.post(f"{MESSAGES}/count_tokens", messages=start)["input_tokens"] == len(tokens)
    assert daemon.post("/api/chat", messages=start, stream=False)["prompt_eval_count"] == len(
        tokens
    )


@pytest.mark.parametrize(
    ("route", "body", "status", "words"),
    [
        (
            MESSAGES,
            {"messages": user_turn([{"type": "image"}])},
            400,
            "messages[0].content[0].type",
        ),
        (MESSAGES, {"messages": HI, "stop_sequences": ["x"] * 65}, 400, "`stop_sequences`"),
        (MESSAGES, {"messages": HI, "thinking": {"type": "some"}}, 400, "`thinking.type`"),
        (MESSAGES + "/batches", {}, 404, "there is no route"),
        (RESPONSES, {"input": []}, 400, "`input` must not be empty"),
        (RESPONSES, {"input": [{"type": "item_reference"}]}, 400, "nothing is stored"),
        (RESPONSES, {"input": "x" * CONTEXT}, 400, "maximum context length"),
        ("/api/chat", {"messages": [HI[0] | {"images": ["AAAA"]}]}, 400, "`messages[0].images`"),
        ("/api/generate", {"prompt": "a", "suffix": "b"}, 400, "cannot fill a gap"),
        ("/api/pull", {"model": "x"}, 404, "there is no route"),
    ],
)
def test_each_dialect_has_its_own_errors(daemon, route, body, status, words):
    got, answer = daemon.call(route, body)
    assert got == status
    assert answer.get("type") == ("error" if route.startswith(MESSAGES) else None)
    assert words in (answer["error"] if route.startswith("/api") else answer["error"]["message"])


def test_a_stream_that_fails_raises_in_every_package(tmp_path):
    import anthropic
    import ollama

    model = sparse_model(tmp_path, layers=4)
    with Daemon("--model", model, "--name", "m", "--listen", "127.0.0.1:0", rig=TIMED) as daemon:
        endless = {"ignore_eos": True}
        with anthropic_client(daemon) as claude, openai_client(daemon) as gpt:
            messages = claude.messages.create(
                model="m", max_tokens=9999, messages=HI, stream=True, extra_body=endless
            )
            responses = gpt.responses.create(model="m", input="Hi", stream=True, extra_body=endless)
            lines = ollama_client(daemon).chat("m", HI, stream=True, options=endless)
            next(lines)
            daemon.command("unload", "m")
            with pytest.raises(anthropic.APIStatusError, match="unloaded"):
                list(messages)
            with pytest.raises(ollama.ResponseError, match="unloaded"):
                list(lines)
            *_, last = responses
    assert (last.type, last.response.error.code) == ("response.failed", "server_error")
