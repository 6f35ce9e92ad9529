"""A call with a long argument reaches a streaming client while the model writes it."""

import json

import pytest
from support.clients import anthropic_client, openai_client
from support.daemon import Daemon, user_turn
from support.scripted_model import CHAINS, scripted_model

LINES = [f'print("line {number} of the file")\n' for number in range(8)]
ARGUMENTS = {"path": "a.py", "text": "".join(LINES) + "# end"}
HEAD = "<tool_call>\n<function=save>\n<parameter=path>\na.py\n</parameter>\n<parameter=text>\n"
SCRIPTS = {
    "hello": ["Hello"],
    "save": [HEAD, *LINES, "# end\n</para", "meter>\n</function>", "\n</tool_call>"],
    "broken_off": [HEAD + "#", *(line.upper() for line in LINES)],
}
FIRST = {"save": CHAINS["hello"][0] + 1}
FIRST["broken_off"] = FIRST["save"] + len(SCRIPTS["save"])
SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "text": {"type": "string"}},
    "required": ["path", "text"],
    "additionalProperties": False,
}
HI = user_turn("Hi")


def recite(name):
    return {"logit_bias": {str(FIRST[name]): 40}, "temperature": 0}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    path = scripted_model(scripts=SCRIPTS).save(tmp_path_factory.mktemp("calls") / "scripted.gguf")
    with Daemon("--model", path, "--ctx", 2048, "--listen", "127.0.0.1:0") as started:
        yield started


def chat(client, name, strict=False, **fields):
    tool = {
        "type": "function",
        "function": {"name": "save", "parameters": SCHEMA, "strict": strict},
    }
    return client.chat.completions.create(
        model="m", messages=HI, tools=[tool], extra_body=recite(name), **fields
    )


def pieces_of(chunks):
    return [call.function.arguments for c in chunks for call in c.choices[0].delta.tool_calls or []]


@pytest.mark.parametrize("strict", [False, True])
def test_the_pieces_add_up_to_the_whole_replys_call(daemon, strict):
    with openai_client(daemon) as client:
        chunks = list(chat(client, "save", strict, stream=True))
        whole = chat(client, "save", strict).choices[0].message.tool_calls[0].function.arguments
    assert json.loads(whole) == ARGUMENTS
    assert "".join(pieces_of(chunks)) == whole
    assert len(pieces_of(chunks)) >= len(LINES) - 1
    assert chunks[-1].choices[0].finish_reason == "tool_calls"


def test_anthropic_and_responses_get_pieces_too(daemon):
    with (
        anthropic_client(daemon) as client,
        client.messages.stream(
            model="m",
            max_tokens=100,
            messages=HI,
            tools=[{"name": "save", "input_schema": SCHEMA}],
            extra_body=recite("save"),
        ) as stream,
    ):
        assert sum(event.type == "input_json" for event in stream) >= len(LINES) - 1
        assert [block.input for block in stream.get_final_message().content] == [ARGUMENTS]

    def respond(**fields):
        tools = [{"type": "function", "name": "save", "parameters": SCHEMA}]
        with openai_client(daemon) as client:
            request = {"model": "m", "input": "Hi", "tools": tools, "stream": True, **fields}
            return list(client.responses.create(extra_body=recite("save"), **request))

    events = respond()
    deltas = [e.delta for e in events if e.type == "response.function_call_arguments.delta"]
    assert len(deltas) >= len(LINES) - 1
    assert json.loads("".join(deltas)) == ARGUMENTS
    assert [item.status for item in events[-1].response.output] == ["completed"]
    cut = respond(max_output_tokens=6)[-1].response
    assert [item.status for item in cut.output] == ["incomplete"]


def test_a_call_that_does_not_end_never_becomes_whole(daemon):
    import openai

    with openai_client(daemon) as client:
        chunks = list(chat(client, "save", stream=True, max_tokens=6))
        assert chunks[-1].choices[0].finish_reason == "length"
        assert not any(chunk.choices[0].delta.content for chunk in chunks)
        with pytest.raises(json.JSONDecodeError, match="Unterminated string"):
            json.loads("".join(pieces_of(chunks)))

        with pytest.raises(openai.APIError, match="broke off a tool call"):
            list(chat(client, "broken_off", stream=True))
        unstreamed = chat(client, "broken_off").choices[0].message
    assert unstreamed.tool_calls is None
    assert unstreamed.content.startswith(HEAD)
