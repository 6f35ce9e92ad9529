"""Properties of the masks over generated schemas, with the jsonschema package as the judge.

DIEMUX_PROPERTY_CASES sets how many schemas each test takes.
"""

import json
import os
import signal
from collections import Counter
from contextlib import contextmanager

import pytest
from support.call_forms import (
    TEMPLATES,
    family_tokenizer,
    phrases_of,
    template_of,
    written_call,
    written_thought,
)
from support.conversations import CONVERSATIONS, tool
from support.random_schemas import CHARACTERS, KEYS, Cases, standard_judge
from support.scripted_model import XML_CALL, XML_PARAMETER, chat_template
from support.text_probe import key_phrases, probe
from support.vocabularies import chat_tokenizer

CASES = int(os.environ.get("DIEMUX_PROPERTY_CASES", 150))
FORMS = ["answer", "xml", "json", "llama", *TEMPLATES]
# These write a string as it is, and so cannot tell it from another type.
UNTYPED = ["xml", "glm"]


@pytest.fixture(scope="module", params=FORMS)
def form(request):
    return request.param


@pytest.fixture(scope="module")
def model(form, tmp_path_factory):
    """Its tokens cross from one part of a value into the next."""
    path = tmp_path_factory.mktemp("properties") / "m.gguf"
    cases = Cases(0)
    texts = [cases.spell(cases.case()[1]) for _ in range(300)]
    if form in TEMPLATES:
        calls = [written_call(form, "f", cases.case(as_object=True)[1]) for _ in range(100)]
        family_tokenizer(path, form, texts + calls, 500)
    else:
        call = XML_CALL.format("f", XML_PARAMETER.format("a", CHARACTERS + "".join(KEYS)))
        chat_tokenizer(path, texts + [call] * 20, 500)
    return path


def request(form, schema, **fields):
    demand = {"schema": schema}
    if form != "answer":
        demand = {"tools": [tool("f", schema, strict=True)], "only_tool": "f"}
    source = (
        template_of(form)
        if form in TEMPLATES
        else chat_template("json" if form == "answer" else form)
    )
    messages = CONVERSATIONS["question"]
    return {"action": "generate", "source": source, "messages": messages, **demand, **fields}


def recital(form, value, cases):
    if form == "answer":
        return cases.spell(value)
    if form in TEMPLATES:
        return written_thought(form, "Hm.") + written_call(form, "f", value, cases.spell)
    if form == "llama":
        return f'{{"name": "f", "parameters": {cases.spell(value)}}}'
    if form == "json":
        return f'<tool_call>\n{{"name": "f", "arguments": {cases.spell(value)}}}\n</tool_call>'
    texts = {
        key: each if isinstance(each, str) else cases.spell(each) for key, each in value.items()
    }
    return XML_CALL.format("f", "".join(XML_PARAMETER.format(*item) for item in texts.items()))


def value_of(form, reply):
    if form == "answer":
        return json.loads(reply["content"])
    [(name, arguments)] = reply["calls"]
    assert (name, reply["content"]) == ("f", "")
    return json.loads(arguments)


def as_xml_says(value):
    """The XML form writes the string "7" and the number 7 alike, and None like null."""

    def read(text):
        try:
            return json.loads({"None": "null"}.get(text, text))
        except ValueError:
            return text

    return {key: read(each) if isinstance(each, str) else each for key, each in value.items()}


@contextmanager
def processor_limit(seconds):
    """Python's patterns backtrack, which with nested repeats can take forever."""

    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def is_impossible(answer):
    assert "error" not in answer or answer["error"].endswith("no value matches it"), answer
    return "error" in answer


def test_every_finished_reply_is_valid(model, form):
    import jsonschema

    schemas = [Cases(f"{form} {seed}").case(form != "answer")[0] for seed in range(CASES)]
    phrases = key_phrases(KEYS) + (phrases_of(form, KEYS) if form in TEMPLATES else [])
    requests = [request(form, each, seed=i, phrases=phrases) for i, each in enumerate(schemas)]
    outcomes, faults = Counter(), []
    for schema, answer in zip(schemas, probe(requests, model, timeout=None), strict=True):
        outcome = "impossible" if is_impossible(answer) else answer["result"]["outcome"]
        # The XML form's oneOf is checked afterwards, and a call that fails is text.
        if outcome == "finished" and form in UNTYPED and not answer["result"]["calls"]:
            assert "oneOf" in json.dumps(schema), (schema, answer)
            outcome = "text"
        if outcome == "finished":
            judge = jsonschema.Draft202012Validator(schema)
            try:
                with processor_limit(seconds=1):
                    faults += map(str, judge.iter_errors(value_of(form, answer["result"])))
            except TimeoutError:
                outcome = "unjudged"
        outcomes[outcome] += 1
    print(form, dict(outcomes))
    assert not faults, "\n".join(faults)
    assert outcomes["finished"] >= 0.8 * CASES
    assert outcomes["stuck"] <= 0.03 * CASES


def test_a_recited_value_comes_through_unchanged_if_and_only_if_it_is_valid(model, form):
    trials, requests = [], []
    for seed in range(CASES):
        cases = Cases(f"recited {form} {seed}")
        schema, value = cases.case(form != "answer")
        for each in (value, cases.spoil(value), cases.spoil(value)):
            if form == "answer" or isinstance(each, dict):
                trials.append((schema, each))
                requests.append(request(form, schema, text=recital(form, each, cases)))
    counts = Counter()
    for (schema, value), answer in zip(trials, probe(requests, model, timeout=None), strict=True):
        judge = standard_judge(schema)
        reply = {} if is_impossible(answer) else answer["result"]
        has_value = reply.get("outcome") == "finished" and (form not in UNTYPED or reply["calls"])
        if has_value:
            given = value_of(form, reply)
            assert judge.is_valid(given), (schema, value, given)
        if judge.is_valid(value):
            assert has_value, (schema, value, answer)
            assert given == value or (form in UNTYPED and as_xml_says(given) == as_xml_says(value))
        counts[judge.is_valid(value)] += 1
    print(form, "valid", counts[True], "invalid", counts[False])
    assert min(counts[True], counts[False]) >= CASES / 2
