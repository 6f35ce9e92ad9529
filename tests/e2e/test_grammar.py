"""Token masks: what a model may say under them, with the jsonschema package as the judge."""

import json

import pytest
from support.conversations import CONVERSATIONS, TOOLS, WEATHER, tool
from support.scripted_model import XML_CALL, XML_PARAMETER
from support.text_probe import key_phrases, probe, published_templates, results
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
MANY_KEY_PATTERNS = {"patternProperties": {f"^k{i}$": {"const": i} for i in range(32)}}
CLOSED_ONE_OF = {
    "oneOf": [{"required": ["a"], "additionalProperties": True}, {"required": ["b"]}],
    "unevaluatedProperties": False,
}
INNER_RESOURCE = {"$id": "inner", "$ref": "#/$defs/a"}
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
    phrases = key_phrases([*PERSON["properties"], *WEATHER["properties"]])
    replies = results([request(seed=seed, phrases=phrases, **fields) for seed in range(40)], model)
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
        assert reply["calls"] and reply["content"] == ""
        for name, arguments in reply["calls"]:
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
        ({"type": "string", "pattern": "^https://"}, '"https://a.b/c"', '"http:'),
        ({"type": "string", "pattern": "b+c"}, '"abbcd"', '"abd"'),
        ({"pattern": r"^[A-Z]:\\[A-Z]{1,4}$"}, r'"Z:\\ADDD"', r'"Z:\A'),
        ({"pattern": r"^\p{Lu}\u00e9\x41$"}, r'"\u00c9éA"', r'"\u00e9'),
        ({"type": "string", "minLength": 1}, r'"one\ntwo"', '"one\n'),
        ({"type": "string", "maxLength": 1}, r'"\ud83d\ude00"', r'"\ud83d"'),
        ({"format": "date"}, '"2024-02-29"', '"2100-02-29'),
        ({"type": "integer", "maximum": 2**70}, str(2**70), str(2**70 + 1)),
        ({"exclusiveMaximum": 1}, "0.9999999999999999", "0.99999999999999999"),
        ({"anyOf": [{"required": ["a"]}], "required": ["b"]}, '{"b": 1, "a": 2}', '{"b": 1}'),
        ({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}, '{"a": 1}', '{"a": 1, "b": 1}'),
        ({"minProperties": 2}, '{"ab": 1, "a": 1}', '{"ab": 1, "ab"'),
        ({"type": "integer", "maximum": 1e22}, "1e+22", "1e-1"),
        ({"pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+$"}, '"a.b"', '"a..'),
        ({"pattern": r"^(?=.*\d)(?!a$).{1,3}$"}, '"ab1"', '"abc'),
        ({"pattern": r"^[^\uD800-\uDFFF\a\e]\U0001F600[[:]$"}, '"a😀:"', r'"\u0007'),
        ({"format": "duration", "pattern": "^P(?!$)"}, '"P1D"', '"P"'),
        ({"type": "string", "required": True, "multipleOf": 0.5}, '"a"', "1"),
        ({"propertyNames": {"oneOf": [{"const": "a"}, {"const": "b"}]}}, '{"b": 1}', '{"c'),
        ({"pattern": r"(?i)^a[b-d][^x]\01{2}{2}$"}, json.dumps("ACy" + "\1" * 4), '"aBX'),
        ({"oneOf": [{"type": "string"}, {"pattern": r"^\w$"}]}, '"—"', '"é"'),
        (CLOSED_ONE_OF, '{"a": 1}', '{"a": 1, "b": 1}'),
        (MANY_KEY_PATTERNS, '{"k31": 31}', '{"k31": 4'),
        ({"items": {"$ref": "#n"}, "$defs": {"a": {"$anchor": "n", "const": 1}}}, "[1]", "[2"),
        ({"$dynamicAnchor": "a", "type": "array", "items": {"$dynamicRef": "#a"}}, "[[]]", "[1"),
        ({"items": INNER_RESOURCE, "$defs": {"a": {"const": 1}}}, "[1]", "[2"),
        (
            {"items": INNER_RESOURCE | {"$defs": {"a": {"const": 2}}}, "$defs": {"a": {}}},
            "[2]",
            "[1",
        ),
    ],
)
def test_schemas_mean_what_the_standard_says(model, schema, good, bad):
    assert outcomes(model, [good, bad], schema=schema) == ["finished", "refused"]


def test_a_subschema_that_many_keys_share_is_compiled_once(model):
    schema, value = {"type": "null"}, None
    for depth in range(30):
        schema = {"type": "object", "required": ["a", "b"], "additionalProperties": schema}
        value = {"b": value, "a": value} if depth < 3 else value
    start = '{"a": ' * 27 + json.dumps(value)
    assert outcomes(model, [start, start + "}"], schema=schema) == ["unfinished", "refused"]


def test_a_long_reply_outlives_the_states_that_it_has_used(model):
    schema = {"type": "array", "items": {"type": "string", "pattern": "^(.{7}){1,900}$"}}
    good = json.dumps(["abcdefg" * 900] * 2)
    assert outcomes(model, [good, good.replace('g"]', '"]')], schema=schema) == [
        "finished",
        "refused",
    ]


def test_an_answer_cannot_go_on_guessing_at_a_required_key(model):
    def after_guesses(count, **more):
        return json.dumps({f"x{i}": i for i in range(count)} | {"answer": 1} | more)

    texts = [after_guesses(8, y=1, z=2), after_guesses(9)]
    schema = {"required": ["answer"]}
    assert outcomes(model, texts, schema=schema) == ["finished", "refused"]
    assert (
        outcomes(model, texts, schema=schema | {"additionalProperties": True}) == ["finished"] * 2
    )


def test_one_of_counts_an_option_in_spellings_that_it_would_not_write(model):
    schema = {"oneOf": [{"type": "integer"}, {"type": "number"}]}
    texts = ["1.5", "1.5e1", "15e0", "1.00000000000000000001"]
    assert outcomes(model, texts, schema=schema) == ["finished"] + ["unfinished"] * 3


def test_many_strict_tools_with_formats_are_within_the_limits(model):
    properties = {
        name: {"type": "string", "format": name} for name in ("uri", "email", "date-time")
    }
    properties["id"] = {"type": "string", "pattern": r"^[\w.-]{1,64}$"}
    tools = [tool(f"f{i}", {"properties": properties}, strict=True) for i in range(500)]
    call = CALLS["qwen2_5"][0].replace("clock", "f499")
    texts = [call.replace("{}", json.dumps({"uri": uri})) for uri in ("https://a.b/c", "a b")]
    assert outcomes(model, texts, tools=tools) == ["finished", "refused"]


def xml_call(name, **arguments):
    return XML_CALL.format(name, "".join(XML_PARAMETER.format(*each) for each in arguments.items()))


@pytest.mark.parametrize("template", CALLS)
def test_a_loose_tool_keeps_its_arguments_and_what_can_be_enforced(model, template):
    path = {"type": "string", "pattern": "^(?!-)[a-z-]+$", "maxLength": 5}
    properties = {
        "path": path,
        "start": {"type": "integer", "not": {}},
        "lines": {"type": "integer"},
    }
    tools = [tool("read", {"type": "object", "properties": properties})]

    def call(**arguments):
        if template == "qwen3_coder":
            return xml_call("read", **arguments)
        return CALLS[template][0].replace("clock", "read").replace("{}", json.dumps(arguments))

    texts = [call(path="a-b", lines=9, start=4), call(path="abcdef"), call(start="x")]
    texts.append(call(path="-a"))
    fields = {"tools": tools, "require_call": True, "parallel_calls": False}
    good, *bad = results([request(template, text=text, **fields) for text in texts], model)
    assert good["calls"] == [["read", '{"path":"a-b","lines":9,"start":4}']]
    assert [reply["outcome"] for reply in bad] == ["refused"] * 3


def test_xml_values_get_the_types_that_the_grammar_allowed(model):
    patterns = {"^n": {"type": "integer"}, "^s": {"type": "string"}}
    tools = [tool("f", {"patternProperties": patterns}, strict=True)]
    meant = {f"{kind}{i}": i if kind == "n" else str(i) for i in range(20) for kind in "ns"}
    [reply] = results([request("qwen3_coder", tools=tools, text=xml_call("f", **meant))], model)
    assert json.loads(reply["calls"][0][1]) == meant


def test_slips_under_a_grammar_escape_no_schema_and_leave_no_markup(model):
    tools = [tool("weather", WEATHER, strict=True)]
    call = xml_call("weather", days=2, city="Oslo")
    slips = [
        call.removeprefix("<tool_call>\n"),
        call.replace("2\n</parameter>", "2"),
        call.replace("Oslo\n</parameter>", "Oslo"),
        call.replace("\nOslo\n", "Oslo"),
    ]
    for reply in results([request("qwen3_coder", tools=tools, text=text) for text in slips], model):
        assert reply["calls"] == [["weather", '{"days":2,"city":"Oslo"}']]
    wrong = [slips[0].replace("2", "22"), call.replace("</function>", "</parameter>\n</function>")]
    assert outcomes(model, wrong, template="qwen3_coder", tools=tools) == ["refused"] * 2


def test_a_closing_tag_that_comes_too_early_does_not_become_the_value(model):
    tools = [tool("f", {"properties": {"a": {"type": "string", "minLength": 20}}}, strict=True)]
    texts = [xml_call("f", a=value) for value in ("", "short", "<p>\n</p>\n" * 3)]
    *early, good = results(
        [request("qwen3_coder", tools=tools, text=each) for each in texts], model
    )
    assert [("</par" in reply["said"], reply["outcome"]) for reply in early] == [
        (False, "refused")
    ] * 2
    assert good["calls"] == [["f", json.dumps({"a": "<p>\n</p>\n" * 3}).replace(" ", "")]]


def test_an_answer_in_json_may_quote_a_call(model):
    text = json.dumps(CALLS["qwen3_coder"][0].replace("\n", ""))
    fields = {"tools": TOOLS, "schema": {"type": "string"}, "text": text}
    [reply] = results([request("qwen3_coder", **fields)], model)
    assert (reply["content"], reply["calls"]) == (text, [])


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
        ({"type": "string", "pattern": "a(?!-)"}, "a lookahead"),
        ({"type": "string", "pattern": "(a{999}){999}"}, "over 400,000 parts"),
        ({"type": "integer", "minimum": 1.2, "maximum": 1.8}, "no value matches"),
        ({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}, "no value"),
        ({"allOf": [{"anyOf": [{"minLength": i}, {}]} for i in range(40)]}, "more than 32 MiB"),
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
