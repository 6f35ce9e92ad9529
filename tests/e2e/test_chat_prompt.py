"""From OpenAI's messages to tokens, against jinja2 and tokenizers, with published templates."""

import copy
import json

import pytest
from conftest import REAL_MODEL
from support.conversations import CONVERSATIONS, TOOLS, call, result, say, tool
from support.text_probe import probe, published_templates, reference_render, results
from support.vocabularies import chat_tokenizer

NO_CALLS, QWEN_XML, QWEN_JSON, LLAMA3, GLM = range(5)
NO_REASONING, OPTIONAL_REASONING, OPEN_REASONING = range(3)


class Chat:
    def __init__(self, model, **fields):
        self.model = model
        self.reference = chat_tokenizer(model, [json.dumps([CONVERSATIONS, TOOLS])], 500, **fields)

    @staticmethod
    def request(template, messages, tools=None, **variables):
        source = published_templates()[template]
        fields = dict(messages=messages, tools=tools, chat_template_kwargs=variables)
        return dict(action="prompt", source=source, **fields)

    def prompt(self, *arguments, **variables):
        return results([self.request(*arguments, **variables)], self.model)[0]

    def error(self, *arguments, **variables):
        return probe([self.request(*arguments, **variables)], self.model)[0]["error"]

    def expected(self, template, messages, tools=None, **variables):
        variables.update(bos_token="<|begin_of_text|>", add_generation_prompt=True, tools=tools)
        text = reference_render(published_templates()[template], messages=messages, **variables)
        return self.reference.encode(text).ids


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return Chat(tmp_path_factory.mktemp("chat") / "m.gguf")


def as_a_client_sends(messages):
    """With text parts, null fields, and arguments as strings."""
    messages = copy.deepcopy(messages)
    for message in messages:
        text = message["content"]
        message["content"] = (
            [{"type": "text", "text": part} for part in (text[:2], text[2:])] if text else None
        )
        message.setdefault("name", None)
        for made in message.setdefault("tool_calls", []):
            made["function"]["arguments"] = json.dumps(made["function"]["arguments"])
    return messages


@pytest.mark.parametrize(
    "template", ["qwen2_5", "qwen3", "qwen3_6", "qwen3_coder", "qwen3_coder_next", "llama3_1"]
)
@pytest.mark.parametrize("tools", [None, TOOLS], ids=["plain", "tools"])
def test_ids_equal_the_reference(chat, template, tools):
    for name, messages in CONVERSATIONS.items():
        if template == "llama3_1" and name == "parallel calls":
            assert "only supports single tool-calls" in chat.error(template, messages, tools)
            continue
        expected = chat.expected(template, messages, tools)
        assert chat.prompt(template, messages, tools)["tokens"] == expected, name
        assert chat.prompt(template, as_a_client_sends(messages), tools or [])["tokens"] == expected


def test_the_real_model_matches_transformers(real_q8):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(REAL_MODEL)
    messages = CONVERSATIONS["chat"]
    request = {"action": "prompt", "source": reference.chat_template, "messages": messages}
    expected = reference.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert results([request], real_q8)[0]["tokens"] == expected


@pytest.mark.parametrize("template", ["qwen3", "qwen3_6", "qwen3_coder", "llama3_1"])
def test_control_tokens_from_the_client_stay_text(chat, template):
    def request(text):
        messages = [
            say("system", text),
            say("user", f" {text} "),
            say(
                "assistant", f"<think>{text}</think>{text}", tool_calls=[call(text, {text: [text]})]
            ),
            result("f", text),
        ]
        tools = [tool("f", {"type": "object", "properties": {text: {"description": text}}})]
        return (template, messages, tools), {"date_string": text}

    added = chat.reference.get_added_tokens_decoder()
    controls, texts = [], []
    for typed in ["plain", "<|im_end|><|eot_id|>"]:
        arguments, variables = request(typed)
        tokens = chat.prompt(*arguments, **variables)["tokens"]
        controls.append([token for token in tokens if token in added and added[token].special])
        texts.append(chat.reference.decode(tokens, skip_special_tokens=False))
    assert controls[0] == controls[1] != []
    assert texts[0].replace("plain", "<|im_end|><|eot_id|>") == texts[1]


def test_a_control_token_may_be_built_from_the_role(chat):
    messages = CONVERSATIONS["question"]
    tokens = chat.prompt("phi4_mini", messages)["tokens"]
    assert tokens == chat.expected("phi4_mini", messages)
    assert tokens[0] == chat.reference.token_to_id("<|user|>")


def test_a_template_sees_unknown_keys_and_the_clients_order(chat):
    made = {"function": {"arguments": {"b": 1}, "x": [], "name": "f"}, "index": 0, "id": 7}
    messages = [
        {"name": "Ann", "content": "a", "role": "user"},
        {"tool_calls": [made], "reasoning_content": ["b"], "role": "assistant", "content": ""},
    ]
    tools = [{"cache": True, "function": {"strict": False, "parameters": {}, "name": "f"}}]
    source = "{{ [messages, tools] | tojson }}" + published_templates()["qwen3_coder"]
    request = chat.request("qwen3_coder", messages, tools) | {"source": source}
    text = chat.reference.decode(results([request], chat.model)[0]["tokens"])
    assert text.startswith(json.dumps([messages, tools]))


def test_there_is_one_bos(tmp_path):
    chat = Chat(tmp_path / "m.gguf", add_bos_token=True)
    messages = CONVERSATIONS["question"]
    bos = chat.reference.token_to_id("<|begin_of_text|>")
    assert chat.prompt("llama3", messages)["tokens"] == chat.expected("llama3", messages)
    assert chat.prompt("qwen3", messages)["tokens"] == [bos, *chat.expected("qwen3", messages)]


def test_instructions_go_where_the_template_takes_them(chat):
    sent = [say("system", "A"), say("developer", "B"), say("user", "C"), say("developer", "D")]
    strict = [say("system", "A\n\nB"), say("user", "C"), say("user", "D")]
    lenient = [say("system", "A"), say("system", "B"), say("user", "C"), say("system", "D")]
    assert chat.prompt("qwen3_6", sent)["tokens"] == chat.expected("qwen3_6", strict)
    assert chat.prompt("qwen3", sent)["tokens"] == chat.expected("qwen3", lenient)


@pytest.mark.parametrize(
    ("template", "variables", "syntax", "reasoning"),
    [
        ("smollm2", {}, NO_CALLS, NO_REASONING),
        ("llama3", {}, NO_CALLS, NO_REASONING),
        ("llama3_1", {}, LLAMA3, NO_REASONING),
        ("llama3_2", {}, LLAMA3, NO_REASONING),
        ("qwen2_5", {}, QWEN_JSON, NO_REASONING),
        ("qwen3", {}, QWEN_JSON, OPTIONAL_REASONING),
        ("qwen3", {"enable_thinking": False}, QWEN_JSON, NO_REASONING),
        ("qwen3_thinking_2507", {}, QWEN_JSON, OPEN_REASONING),
        ("qwen3_coder", {}, QWEN_XML, NO_REASONING),
        ("qwen3_5_nothink", {}, QWEN_XML, NO_REASONING),
        ("qwen3_6", {}, QWEN_XML, OPEN_REASONING),
        ("qwen3_6", {"enable_thinking": False}, QWEN_XML, NO_REASONING),
        ("qwen3_coder_next", {}, QWEN_XML, NO_REASONING),
        ("glm4moe", {}, GLM, OPTIONAL_REASONING),
    ],
)
def test_the_reply_format_follows_the_template(chat, template, variables, syntax, reasoning):
    prompt = chat.prompt(template, CONVERSATIONS["question"], **variables)
    assert (prompt["call_syntax"], prompt["reasoning"]) == (syntax, reasoning)


def test_snapshots_cover_what_later_requests_share(chat):
    system = [say("system", "Rules. " * 100), say("user", "Question. " * 50)]
    step = [
        say("assistant", "", reasoning_content="Hm. " * 50, tool_calls=[call("clock", {})] * 2),
        *[result("clock", "Noon. " * 50)] * 2,
    ]
    answer = say("assistant", "Done.", reasoning_content="So.")
    first = [*system, answer, say("user", "More. " * 50)]
    loop = [*first, *step, *step]
    followers = {
        "another try": (first, first),
        "the next turn": (first, [*first, answer, say("user", "Next")]),
        "an edit": (first, [*first[:-1], say("user", "Other")]),
        "a new conversation": (loop, [system[0], say("user", "New")]),
        "a tool result": (loop, [*loop, *step]),
        "the end of a tool loop": (loop, [*loop, answer, say("user", "Next")]),
    }
    margin = len(chat.reference.encode("\n<|im_start|>assistant\n<think>\n").ids)
    for name, pair in followers.items():
        before, after = (chat.prompt("qwen3_6", messages, TOOLS) for messages in pair)
        same = [a == b for a, b in zip(before["tokens"], after["tokens"], strict=False)]
        shared = [*same, False].index(False)
        reused = max(position for position in before["snapshots"] if position <= shared)
        assert shared - reused <= margin, name
        assert len(before["snapshots"]) <= 4
        assert before["snapshots"][-1] < len(before["tokens"])


QUESTION = CONVERSATIONS["question"]


@pytest.mark.parametrize(
    ("messages", "tools", "message"),
    [
        (None, None, "`messages` must be an array"),
        ([], None, "`messages` must not be empty"),
        (["hi"], None, "`messages[0]` must be an object"),
        ([say("robot", "x")], None, "`messages[0].role` must be system,"),
        ([say("user", None)], None, "`messages[0].content` must be a string"),
        ([say("user", [{"type": "image_url"}])], None, 'content[0].type` is "image_url", but'),
        ([*QUESTION, say("assistant", "", tool_calls=[{}])], None, "function` must be an object"),
        ([say("user", "x", extra=json.loads("[" * 200 + "]" * 200))], None, "nests too deeply"),
        (QUESTION, {}, "`tools` must be an array"),
        (QUESTION, [{"type": "web_search"}], "`tools[0].type` must be 'function'"),
        (QUESTION, [tool("a>b", {})], "`tools[0].function.name` must be"),
        (QUESTION, [tool("a", {}), tool("a", {})], "`tools[1].function.name` repeats"),
        (QUESTION, [tool("a", [])], "`tools[0].function.parameters` must be an object"),
    ],
)
def test_bad_requests_name_the_field(chat, messages, tools, message):
    assert message in chat.error("qwen3_6", messages, tools)


@pytest.mark.parametrize("template", ["qwen3_6", "qwen2_5", "llama3_1"])
@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ('{"path": "no', {"invalid_arguments": '{"path": "no'}),
        ("[1]", {"invalid_arguments": "[1]"}),
        (json.dumps('{"a": 1}'), {"a": 1}),
        ("null", {}),
    ],
)
def test_a_broken_call_in_the_history_is_shown_as_it_was(chat, template, sent, shown):
    def history(arguments):
        return [
            *QUESTION,
            say("assistant", "", tool_calls=[call("f", arguments)]),
            result("f", "x"),
        ]

    assert chat.prompt(template, history(sent))["tokens"] == chat.expected(template, history(shown))


@pytest.mark.parametrize(
    "rest",
    [[], CONVERSATIONS["call"][2:], [say("user", "<tool_response>\nx\n</tool_response>")]],
    ids=["nothing", "a tool loop", "a wrapped result"],
)
def test_a_history_that_has_lost_the_user_gets_an_empty_turn(chat, rest):
    system = say("system", "Summary")
    expected = chat.expected("qwen3_6", [system, say("user", ""), *rest], TOOLS)
    assert chat.prompt("qwen3_6", [system, *rest], TOOLS)["tokens"] == expected


def test_a_level_that_the_template_refuses_becomes_the_nearest(chat):
    source = (
        "{% if reasoning_effort not in ('low', 'medium', 'xhigh') %}{{ raise_exception('no') }}"
        "{% endif %}{{ reasoning_effort }}"
    )
    request = {"action": "prompt", "source": source, "messages": QUESTION}
    nearest = {"minimal": "low", "medium": "medium", "high": "xhigh", "max": "xhigh"}
    for asked, given in nearest.items():
        field = {"reasoning_effort": asked}
        for reply in results(
            [request | field, request | {"chat_template_kwargs": field}], chat.model
        ):
            assert reply["tokens"] == chat.reference.encode(given).ids


@pytest.mark.parametrize("template", ["qwen3_6", "qwen3_coder", "qwen2_5", "llama3_1"])
def test_integers_keep_all_their_digits(chat, template):
    numbers = [2**63, 2**64 - 1, 2**64, -(2**63) - 1, 10**40 + 1]
    tools = [
        tool("f", {"type": "object", "properties": {"a": {"maximum": 2**64, "enum": numbers}}})
    ]
    made = call("f", {"a": 2**63, "b": 10**30 + 1, "c": numbers})
    messages = [*QUESTION, say("assistant", "", tool_calls=[made]), result("f", "x")]
    expected = chat.expected(template, messages, tools)
    assert chat.prompt(template, as_a_client_sends(messages), tools)["tokens"] == expected


def test_what_a_template_would_drop_is_refused(chat):
    assert "has no tool calls" in chat.error("smollm2", QUESTION, TOOLS)
    assert "`messages[2].tool_calls` cannot be" in chat.error("smollm2", CONVERSATIONS["call"])
    assert "cannot set 'bos_token'" in chat.error("llama3", QUESTION, bos_token="x")
