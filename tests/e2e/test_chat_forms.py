"""GLM, Gemma, Mistral and gpt-oss with their own templates: prompts, and replies under masks."""

import json

import pytest
from support.call_forms import (
    CONTROLS,
    TEMPLATES,
    family_tokenizer,
    phrases_of,
    template_of,
    written_answer,
    written_call,
    written_thought,
)
from support.conversations import ARGUMENTS, CONVERSATIONS, TOOLS, WEATHER, call, result, say, tool
from support.daemon import CHAT, Daemon
from support.llama_cpp_source import llama_cpp_models
from support.scripted_model import scripted_model
from support.text_probe import key_phrases, probe, published_templates, reference_render, results

GLM, GEMMA, MISTRAL, HARMONY = range(4, 8)
NO_REASONING, OPTIONAL_REASONING, OPEN_REASONING = range(3)
MINISTRAL = "mistralai-Ministral-3-14B-Reasoning-2512"
MISTRAL_SMALL = "Mistral-Small-3.2-24B-Instruct-2506"
DEVSTRAL = "unsloth-mistral-Devstral-Small-2507"
QUESTION = CONVERSATIONS["question"]
OSLO = {"city": "Oslo", "days": 2}


def source_of(template):
    if template in published_templates():
        return published_templates()[template]
    return (llama_cpp_models() / "templates" / f"{template}.jinja").read_text()


class Family:
    def __init__(self, form, folder):
        self.form, self.model = form, folder / f"{form}.gguf"
        texts = [json.dumps([CONVERSATIONS, TOOLS]), written_call(form, "weather", OSLO)]
        self.reference = family_tokenizer(self.model, form, texts, 400)

    def prompt(self, template, messages, tools=None, **fields):
        request = dict(action="prompt", source=source_of(template), messages=messages, tools=tools)
        [answer] = probe([request | fields], self.model)
        return answer.get("result", answer)

    def text(self, *arguments, **fields):
        tokens = self.prompt(*arguments, **fields)["tokens"]
        return self.reference.decode(tokens, skip_special_tokens=False)

    def expected(self, template, messages, tools=None, **variables):
        bos, eos = CONTROLS[self.form].split()[:2]
        variables.update(bos_token=bos, eos_token=eos, add_generation_prompt=True, tools=tools)
        return reference_render(source_of(template), messages=messages, **variables)

    def replies(self, cases, **fields):
        request = {"action": "generate", "source": template_of(self.form), "messages": QUESTION}
        return results([request | fields | case for case in cases], self.model)

    def recite(self, texts, **fields):
        thought = written_thought(self.form, "Any { text")
        return self.replies([{"text": thought + text} for text in texts], **fields)

    def allowed(self, texts, **fields):
        return [int(reply["outcome"] == "finished") for reply in self.recite(texts, **fields)]


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    return {form: Family(form, folder) for form in TEMPLATES}


@pytest.fixture(params=TEMPLATES)
def family(request, families):
    return families[request.param]


def as_the_template_reads(template, message):
    thought = message.get("reasoning_content")
    if thought and template == "gptoss":
        return message | {"thinking": thought}
    if thought and template == MINISTRAL:
        parts = [{"type": "thinking", "thinking": thought}]
        return message | {"content": [*parts, {"type": "text", "text": message["content"]}]}
    return message


@pytest.mark.parametrize(
    ("form", "template", "syntax", "reasoning"),
    [
        ("glm", "glm4moe", GLM, OPTIONAL_REASONING),
        ("glm", "glm4_7", GLM, OPEN_REASONING),
        ("gemma", "gemma4_v2", GEMMA, OPTIONAL_REASONING),
        ("gemma", "gemma4_v5", GEMMA, OPTIONAL_REASONING),
        ("gemma", "gemma4_v10", GEMMA, NO_REASONING),
        ("mistral", "mistral_medium_3_5", MISTRAL, OPTIONAL_REASONING),
        ("mistral", MINISTRAL, MISTRAL, OPTIONAL_REASONING),
        ("mistral", MISTRAL_SMALL, MISTRAL, NO_REASONING),
        ("mistral", DEVSTRAL, MISTRAL, NO_REASONING),
        ("harmony", "gptoss", HARMONY, OPTIONAL_REASONING),
    ],
)
def test_ids_equal_the_reference(families, form, template, syntax, reasoning):
    family = families[form]
    for name, messages in CONVERSATIONS.items():
        if form == "harmony" and name == "parallel calls":  # They have a test of their own.
            continue
        read = [as_the_template_reads(template, message) for message in messages]
        for tools in (None, TOOLS):
            expected = family.reference.encode(family.expected(template, read, tools)).ids
            assert family.prompt(template, messages, tools)["tokens"] == expected, name
    prompt = family.prompt(template, QUESTION)
    assert (prompt["call_syntax"], prompt["reasoning"]) == (syntax, reasoning)
    if reasoning != NO_REASONING and template != "gemma4_v2":
        assert "Ask." in family.text(template, CONVERSATIONS["call"], TOOLS)


def test_gemma_reasons_on_after_a_tools_result(families):
    fields = {"tools": TOOLS, "reasoning_effort": "high"}
    prompt = families["gemma"].prompt("gemma4_v10", CONVERSATIONS["call"], **fields)
    assert prompt["reasoning"] == OPEN_REASONING


def test_control_tokens_from_the_client_stay_text(family):
    added = family.reference.get_added_tokens_decoder()

    def controls(text):
        made = say("assistant", "", tool_calls=[call("f", {"a": text})])
        messages = [say("system", text), say("user", text), made, result("f", text)]
        tokens = family.prompt(TEMPLATES[family.form], messages, [tool("f", {})])["tokens"]
        return [token for token in tokens if token in added and added[token].special]

    assert controls(CONTROLS[family.form].replace("THINK", "")) == controls("plain") != []


def test_a_form_needs_its_control_tokens(families):
    assert "has no tool calls" in families["glm"].prompt("gptoss", QUESTION, TOOLS)["error"]


def test_a_name_that_the_form_cannot_hold_is_refused(family):
    answer = family.prompt(TEMPLATES[family.form], QUESTION, [tool("a b", {})])
    assert "`tools[0].function.name` cannot hold a space" in answer["error"]


def test_harmony_shows_all_that_its_template_would_drop_or_refuse(families):
    family = families["harmony"]
    first, second = call("weather", ARGUMENTS), call("clock", {})
    sent = [
        *[say("system", "A"), say("developer", "B"), say("user", "C"), say("developer", "D")],
        say("assistant", "Sure.", reasoning_content="Hm.", tool_calls=[first, second]),
        *[result("clock", "noon"), result("weather", "rain")],
    ]
    shown = [
        *[say("system", "A\n\nB"), say("user", "C"), say("user", "D")],
        *[say("assistant", "Hm.\n\nSure.", tool_calls=[first]), result("weather", "rain")],
        *[say("assistant", "", tool_calls=[second]), result("clock", "noon")],
    ]

    def offer(default, **fields):
        schema = {"properties": {"a": {"enum": [1, 2], "default": default}}}
        return [{"type": "function", "function": {"name": "f", "parameters": schema, **fields}}]

    expected = family.expected("gptoss", shown, offer("1", description=""))
    assert family.text("gptoss", sent, offer(1)) == expected


def test_harmony_has_three_levels_of_effort(families):
    family = families["harmony"]
    for asked, given in {"minimal": "low", "medium": "medium", "max": "high"}.items():
        assert f"Reasoning: {given}\n" in family.text("gptoss", QUESTION, reasoning_effort=asked)
    assert "always reasons" in family.prompt("gptoss", QUESTION, reasoning_effort="none")["error"]


def test_templates_that_demand_turns_get_them(families):
    sent = [say("user", "A"), say("system", "B"), say("assistant", "C"), say("assistant", "D")]
    shown = [say("user", "A\n\nB"), sent[2], say("user", ""), sent[3]]
    assert families["gemma"].text("gemma3", sent) == families["gemma"].expected("gemma3", shown)
    loop = CONVERSATIONS["parallel calls"]
    expected = families["mistral"].expected(MINISTRAL, [*loop, say("assistant", "OK."), *QUESTION])
    assert families["mistral"].text(MINISTRAL, loop + QUESTION) == expected


def test_call_ids_are_shortened_for_a_template_that_insists(families):
    made = say("assistant", "", tool_calls=[call("f", {}) | {"id": "call_0123456789"}])
    messages = [*QUESTION, made, result("f", "x") | {"tool_call_id": "call_0123456789"}]
    text = families["mistral"].text(MISTRAL_SMALL, messages)
    short = text.split("[CALL_ID]")[1][:9]
    assert f"{short}[ARGS]" in text and f"[TOOL_RESULTS]{short}[TOOL_CONTENT]" in text


@pytest.mark.parametrize("form", ["gemma", "harmony"])
def test_snapshots_lie_after_the_instructions_and_the_last_question(families, form):
    family = families[form]
    step = [
        say("assistant", "", reasoning_content="Hm.", tool_calls=[call("clock", {})]),
        result("clock", "Noon."),
    ]
    chat = [say("system", "Rules."), say("user", "A"), say("assistant", "B"), say("user", "Last?")]
    prompt = family.prompt(TEMPLATES[form], chat + step * 3)
    ends = [family.reference.decode(prompt["tokens"][:end]).strip() for end in prompt["snapshots"]]
    assert ends[0].endswith("Rules.") and ends[1].endswith("Last?") and len(ends) == 4


def test_tool_choice(family):
    clock, weather = (
        written_call(family.form, "clock", {}),
        written_call(family.form, "weather", OSLO),
    )
    hello, empty = written_answer(family.form, "Hello"), written_answer(family.form, "{}")
    texts = [hello, clock, weather, clock + weather, empty]
    parallel = int(family.form != "harmony")

    def allowed(**fields):
        return family.allowed(texts, tools=TOOLS, **fields)

    assert allowed(require_call=True) == [0, 1, 1, parallel, 0]
    assert allowed(require_call=True, parallel_calls=False) == [0, 1, 1, 0, 0]
    assert allowed(require_call=True, only_tool="weather") == [0, 0, 1, 0, 0]
    assert allowed(schema={"const": {}}) == [0, 1, 1, parallel, 1]
    assert allowed(parallel_calls=False) == [1, 1, 1, 0, 1]


def test_reasoning_is_free_but_the_answer_is_not(family):
    texts = [written_answer(family.form, text) for text in ("{}", "Sure")]
    good, bad = family.recite(texts, schema={"type": "object"})
    assert (good["reasoning"], good["content"], bad["outcome"]) == ("Any { text", "{}", "refused")
    early = written_thought(family.form, written_call(family.form, "clock", {}))
    [reply] = family.replies([{"text": early}], tools=TOOLS, require_call=True)
    assert reply["outcome"] == "refused"


def test_strict_tools_bind_arguments_but_not_text(family):
    words = "So."
    if family.form == "harmony":
        words = written_thought("harmony", words).replace("analysis", "commentary")
    texts = [
        words + written_call(family.form, "weather", OSLO | {"days": days}) for days in (2, 22)
    ]
    good, bad = family.recite(texts, tools=[tool("weather", WEATHER, strict=True)])
    assert (good["content"], good["calls"]) == ("So.", [["weather", '{"city":"Oslo","days":2}']])
    assert bad["outcome"] == "refused"


def test_a_tools_name_may_begin_with_anothers(family):
    names = ["get", "get_all"]
    texts = [written_call(family.form, name, {}) for name in names]
    replies = family.recite(texts, tools=[tool(name, {}) for name in names], require_call=True)
    assert [reply["calls"] for reply in replies] == [[[name, "{}"]] for name in names]


@pytest.mark.parametrize(
    ("form", "template"), [("glm", "glm4moe"), *((form, name) for form, name in TEMPLATES.items())]
)
def test_a_call_as_the_template_writes_it_is_allowed_and_read(families, form, template):
    family = families[form]
    before = family.expected(template, QUESTION, TOOLS).removesuffix("<think>")
    made = say("assistant", "", tool_calls=[call("weather", ARGUMENTS)])
    text = family.expected(template, [*QUESTION, made], TOOLS).removeprefix(before)
    for stop in ("<|call|>", "</s>", "<|tool_response>", "<|assistant|>"):
        text = text.split(stop)[0]
    fields = {"source": source_of(template), "tools": TOOLS, "require_call": True}
    [reply] = family.replies([{"text": text}], **fields)
    assert [(name, json.loads(given)) for name, given in reply["calls"]] == [("weather", ARGUMENTS)]


def test_gemmas_published_vocabulary_makes_a_strict_call():
    """Its file has the tokens of calls as text."""
    text = written_thought("gemma", "Hm.") + written_call("gemma", "weather", OSLO)
    request = {"action": "generate", "source": template_of("gemma"), "messages": QUESTION}
    request |= {"tools": [tool("weather", WEATHER, strict=True)], "text": text}
    [reply] = results([request], llama_cpp_models() / "ggml-vocab-gemma-4.gguf")
    assert reply["reasoning"] == "Hm."
    assert reply["calls"] == [["weather", '{"city":"Oslo","days":2}']]


def test_gemma_quotes_a_key_that_cannot_be_bare(families):
    tools = [tool("f", {"required": ["a:b"], "properties": {"a:b": {}}, "maxProperties": 1})]
    texts = [written_call("gemma", "f", {key: 1}) for key in ('<|"|>a:b<|"|>', "a:b")]
    good, bad = families["gemma"].recite(texts, tools=tools, require_call=True)
    assert good["calls"] == [["f", '{"a:b":1}']] and bad["said"].endswith("{")


def test_no_string_inside_a_value_of_glms_can_end_it(families):
    texts = [written_call("glm", "f", {"a": [text]}) for text in ("</arg_key>", "</arg_value>")]
    tools = [tool("f", {"properties": {"a": {"type": "array"}}}, strict=True)]
    assert families["glm"].allowed(texts, tools=tools) == [1, 0]


def test_random_replies_are_valid_calls(family):
    import jsonschema

    schemas = {offered["function"]["name"]: offered["function"]["parameters"] for offered in TOOLS}
    phrases = key_phrases(WEATHER["properties"]) + phrases_of(family.form, WEATHER["properties"])
    seeds = [{"seed": seed} for seed in range(40)]
    replies = family.replies(seeds, tools=TOOLS, require_call=True, phrases=phrases)
    assert {reply["outcome"] for reply in replies} <= {"finished", "unfinished"}
    finished = [reply for reply in replies if reply["outcome"] == "finished"]
    assert len(finished) >= 20 and all(each["calls"] and not each["content"] for each in finished)
    calls = [made for reply in finished for made in reply["calls"]]
    for name, arguments in calls:
        jsonschema.validate(json.loads(arguments), schemas[name])
    assert {name for name, _ in calls} == set(schemas)


def test_the_daemon_reads_harmony_and_takes_the_template_named_for_tools(tmp_path):
    reply = "<|channel|>;analysis;<|message|>;Hm.;<|end|>;<|start|>;assistant; to=functions.clock"
    scripts = {
        "hello": [*reply.split(";"), "<|message|>", "{}", "<|call|>", "Too far", "<|return|>"]
    }
    model = scripted_model("xml", scripts)
    model.keys["tokenizer.chat_template.tool_use"] = template_of("harmony")
    with Daemon("--model", model.save(tmp_path / "m.gguf")) as daemon:
        plain = daemon.post(CHAT, messages=QUESTION, temperature=0)
        asked = daemon.post(CHAT, messages=QUESTION, temperature=0, tools=TOOLS)
    assert plain["usage"]["prompt_tokens"] < 50 < asked["usage"]["prompt_tokens"]
    message = asked["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("Hm.", None)
    assert [made["function"] for made in message["tool_calls"]] == [
        {"name": "clock", "arguments": "{}"}
    ]
