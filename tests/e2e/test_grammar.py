"""Token masks: what a model may say under them, with the jsonschema package as the judge."""

import json

import pytest
from support.conversations import CONVERSATIONS, TOOLS, WEATHER, tool
from support.text_probe import probe, published_templates, results
from support.vocabularies import chat_tokenizer

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 5},
        "code": {"type": "string", "pattern": "^[A-Z]{2}[0-9]+$"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pet": {"oneOf": [{"$ref": "#/$defs/pet"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 3},
    },
    "required": ["name", "code", "age", "pet", "tags"],
    "additionalProperties": False,
    "$defs": {"pet": {"type": "object", "properties": {"kind": {"enum": ["cat", "é"]}}}},
}
# How each template's model asks for the time, and for the weather in Oslo.
CALLS = {
    "qwen3_coder": [
        "<tool_call>\n<function=clock>\n</function>\n</tool_call>",
        "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    ],
    "qwen2_5": [
        '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>',
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}\n</tool_call>',
    ],
    "llama3_1": [
        '{"name": "clock", "parameters": {}}',
        '{"name": "weather", "parameters": {"city": "Oslo", "days": 2}}',
    ],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("grammar") / "m.gguf"
    # A token for the closing tag lets a random walk end a parameter.
    chat_tokenizer(path, [json.dumps([PERSON, CALLS]), *["</parameter>"] * 50], 400)
    return path


def request(template="qwen2_5", **fields):
    source = published_templates()[template]
    return {"action": "generate", "source": source, "messages": CONVERSATIONS["question"], **fields}


def outcomes(model, texts, **fields):
    replies = results([request(text=text, **fields) for text in texts], model)
    return [reply["outcome"] for reply in replies]


def random_replies(model, **fields):
    replies = results([request(seed=seed, **fields) for seed in range(40)], model)
    finished = [reply for reply in replies if reply["outcome"] == "finished"]
    assert {reply["outcome"] for reply in replies} <= {"finished", "unfinished"}
    assert len(finished) >= 20
    return finished


def test_random_replies_match_the_schema(model):
    import jsonschema

    for reply in random_replies(model, schema=PERSON):
        jsonschema.validate(json.loads(reply["content"]), PERSON)


@pytest.mark.parametrize("template", CALLS)
def test_random_replies_are_valid_calls(model, template):
    import jsonschema

    schemas = {offered["function"]["name"]: offered["function"]["parameters"] for offered in TOOLS}
    called = set()
    for reply in random_replies(model, template=template, tools=TOOLS, require_call=True):
        [(name, arguments)] = reply["calls"]
        assert reply["content"] == ""
        jsonschema.validate(json.loads(arguments), schemas[name])
        called.add(name)
    assert called == set(schemas)


def test_json_object_allows_any_object_and_nothing_else(model):
    good = ["{}", '{"a": [1, {"b": null}], "é": "😀\\n"}', '{\n  "a": -1.5e3\n}']
    bad = ["[]", "Sure", '{"a": 1}x', '{"a": "\n', '{"a": "<|im_start|>', "{" + " " * 100]
    schema = {"type": "object"}
    assert outcomes(model, good, schema=schema) == ["finished"] * len(good)
    assert outcomes(model, bad, schema=schema) == ["refused"] * len(bad)
    assert outcomes(model, ['{"a": 1'], schema=schema) == ["unfinished"]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "object", "title": "Any"}, '{"a": 1}', "1"),
        ({"type": "object", "required": ["a"]}, '{"a": 1}', "{}"),
        ({"type": "array", "title": "Any"}, '[1, "a"]', "{}"),
        ({"type": "string", "maxLength": 3}, '"é😀a"', '"a\t'),
        ({"type": "string", "maxLength": 3}, '"abc"', '"abcd'),
        ({"type": "string", "minLength": 1, "maxLength": 2000}, '"a"', '""'),
        ({"type": "array", "items": {"$ref": "#"}}, "[[], [[]]]", "[1"),
    ],
)
def test_schemas_mean_what_the_standard_says(model, schema, good, bad):
    assert outcomes(model, [good, bad], schema=schema) == ["finished", "refused"]


def test_reasoning_is_free_but_the_answer_is_not(model):
    schema = {"type": "object"}
    thought = "Any { text\t😀\n</think>\n\n"
    [reply] = results([request("qwen3_6", schema=schema, text=thought + "{}")], model)
    assert (reply["reasoning"], reply["content"]) == ("Any { text\t😀", "{}")
    texts = [thought + "Sure", "{}"]
    assert outcomes(model, texts, template="qwen3_6", schema=schema) == ["refused", "unfinished"]
    texts = ["<think>" + thought + "{}", "{}", "Sure"]
    assert outcomes(model, texts, template="qwen3", schema=schema) == [
        "finished",
        "finished",
        "refused",
    ]


@pytest.mark.parametrize("template", CALLS)
def test_tool_choice(model, template):
    clock, weather = CALLS[template]
    texts = ["Hello", clock, weather, f"{clock}\n{weather}", "{}"]

    def allowed(**fields):
        found = outcomes(model, texts, template=template, tools=TOOLS, **fields)
        return [int(outcome in ("finished", "free")) for outcome in found]

    parallel = int(template != "llama3_1")
    assert outcomes(model, ["Hello"], template=template, tools=TOOLS) == ["free"]
    assert allowed(require_call=True) == [0, 1, 1, parallel, 0]
    assert allowed(require_call=True, parallel_calls=False) == [0, 1, 1, 0, 0]
    assert allowed(require_call=True, only_tool="weather") == [0, 0, 1, 0, 0]
    assert allowed(schema={"const": {}}) == [0, 1, 1, parallel, 1]
    if parallel:
        assert allowed(parallel_calls=False) == [1, 1, 1, 0, 1]


@pytest.mark.parametrize("template", CALLS)
def test_strict_tools_bind_arguments_but_not_text(model, template):
    weather = CALLS[template][1]
    texts = ["Hello", weather, weather.replace("2", "22")]
    found = outcomes(model, texts, template=template, tools=[tool("weather", WEATHER, strict=True)])
    assert found == ["finished", "finished", "refused"]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "nonsense"}, "nonsense"),
        ({"$ref": "#/$defs/missing"}, "$defs"),
        ({"$ref": "other.json"}, "other.json"),
        ({"properties": {"a": {"not": {}}}}, "'not' is not supported"),
        ({"type": "array", "uniqueItems": True}, "'uniqueItems' is not supported"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"anyOf": [{}], "required": ["a"]}, "'required' beside 'anyOf'"),
        ({"type": "string", "pattern": "(" * 2000}, "longer than 1024 bytes"),
        ([], "not a JSON object"),
    ],
)
def test_what_cannot_be_enforced_is_refused_every_time(model, schema, message):
    for answer in probe([request(schema=schema)] * 2, model):
        assert answer["error"].startswith("the JSON schema cannot be enforced")
        assert message in answer["error"]


def test_only_a_strict_tool_needs_an_enforceable_schema(model):
    schema = {"type": "object", "properties": {"a": {"type": "nonsense"}}}
    lax, strict, unknown = probe(
        [
            request(tools=[tool("clock", schema)], require_call=True, text=CALLS["qwen2_5"][0]),
            request(tools=[tool("clock", schema, strict=True)], require_call=True),
            request(tools=TOOLS, only_tool="nope"),
        ],
        model,
    )
    assert lax["result"]["calls"] == [["clock", "{}"]]
    assert "the tool 'clock' cannot be enforced" in strict["error"]
    assert "'nope', which is not among the tools" in unknown["error"]
