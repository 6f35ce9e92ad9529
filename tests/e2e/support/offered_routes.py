"""What a daemon offers: its routes, the fields of requests and answers, and its metrics."""

import json
import re

from support.conversations import CONVERSATIONS, TOOLS
from support.daemon import CHAT, TEXT, Daemon, user_turn, wait_for
from support.scripted_model import script, scripted_model

# Programs test the values of these, and not only their types.
NAMES = {"object", "finish_reason", "role", "type", "code", "param", "state", "status", "health"}
NAMES |= {"result", "severity"}
TYPES = {bool: "flag", int: "number", float: "number", str: "text", list: "list", dict: "object"}

SCHEMA = {"type": "object", "properties": {}}
OPTIONS = {
    "model": ["scripted"],
    "stream": [False],
    "stream_options.include_usage": [True],
    **dict.fromkeys(["max_completion_tokens", "max_tokens", "n_predict"], [2, 2.0, -1]),
    "stop": ["x", ["x", "y"]],
    "seed": [-1, 2**64 - 1],
    "temperature": [0, 2],
    **dict.fromkeys(["top_p", "min_p"], [0, 1]),
    "top_k": [-1, 0, 40],
    **dict.fromkeys(["presence_penalty", "frequency_penalty"], [-2, 2]),
    **dict.fromkeys(["repetition_penalty", "repeat_penalty"], [0.01, 10]),
    "logit_bias": [{"5": -100, "6": 100}],
    "ignore_eos": [False],
    "n": [1],
    "response_format": [
        {"type": "text"},
        {"type": "json_object"},
        {"type": "json_object", "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    ],
}
EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
FIELDS = {
    TEXT: OPTIONS | {"prompt": ["a", ["a"], [5], [[5]]], "logprobs": [0, 20]},
    CHAT: OPTIONS
    | {
        "messages": [
            *CONVERSATIONS.values(),
            [{"role": "developer", "content": [{"type": "text", "text": "a"}]}],
        ],
        "logprobs": [True],
        "top_logprobs": [0, 20],
        **dict.fromkeys(["reasoning_effort", "reasoning.effort"], EFFORTS),
        "enable_thinking": [False],
        "chat_template_kwargs": [{"enable_thinking": False}],
        "tools": [[], TOOLS],
        "tool_choice": ["auto", "none", "required", TOOLS[1]],
        "parallel_tool_calls": [False],
    },
}
BASES = {
    TEXT: {"prompt": "a", "temperature": 0},
    CHAT: {"messages": user_turn("a"), "temperature": 0, "logprobs": True, "tools": TOOLS[1:]},
}
WRONG_FOR_EVERY_FIELD = [[[None]]]


def shape(path, value):
    """Each place in a JSON value, and its type unless it is null."""
    yield path.strip()
    if value is not None:
        yield f"{path}: {TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, member in value.items():
            yield from shape(f"{path}.{key}", member)
            if key in NAMES and isinstance(member, str):
                yield f"{path}.{key} = {member}"
    for item in value if isinstance(value, list) else []:
        yield from shape(f"{path}[]", item)


def request_fields(daemon):
    def status(route, field, value):
        for name in reversed(field.split(".")):
            value = {name: value}
        # The first of the limits that is given counts, and this is the last.
        return daemon.call(route, BASES[route] | {"n_predict": 1} | value)[0]

    for route, fields in FIELDS.items():
        for field, values in fields.items():
            # An unknown field would be ignored.
            if status(route, field, WRONG_FOR_EVERY_FIELD) == 400:
                yield f"{route} reads {field}"
            for number, value in enumerate(values):
                label = json.dumps(value) if len(json.dumps(value)) < 100 else f"sample {number}"
                yield f"{route} answers {status(route, field, value)} to {field} {label}"


def answer(daemon, path, body=None, **options):
    status, value = daemon.call(path, body, **options)
    return shape(f"{'GET' if body is None else 'POST'} {path} {status} ", value)


def replies(daemon):
    chat = BASES[CHAT] | {"tools": TOOLS, "top_logprobs": 1}
    text = BASES[TEXT] | {"logprobs": 1}
    for route, body in [
        *((CHAT, chat | script(name)) for name in ("think", "xml_calls")),
        (CHAT, chat | {"max_tokens": 1}),
        (TEXT, text),
        (TEXT, text | {"max_tokens": 1}),
    ]:
        yield from answer(daemon, route, body)
        *chunks, done = daemon.stream(route, stream_options={"include_usage": True}, **body)
        yield from shape(f"POST {route} stream ", chunks)
        yield f"POST {route} stream ends with {done}"


def refusals(daemon):
    yield from answer(daemon, "/v1/models", tcp=True)
    yield from answer(daemon, "/v1/models/other")
    yield from answer(daemon, "/nowhere")
    yield from answer(daemon, CHAT)
    yield from answer(daemon, CHAT, {"model": "scripted", "messages": user_turn("a" * 5000)})
    yield from answer(daemon, TEXT, {"model": "scripted", "prompt": "a", "temperature": 3})
    yield from answer(daemon, TEXT, {"model": "failed", "prompt": "a"})


def metrics(daemon):
    with daemon.open("/metrics") as response:
        text = response.read().decode()
    yield from (f"metric {family}" for family in re.findall(r"^# TYPE (.*)", text, re.M))
    for name, labels in re.findall(r"^(\w+){(.*)}", text, re.M):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            yield f"metric {name} by {label}" + (f" {value}" if label == "outcome" else "")


def routes(_release, scratch):
    model = scripted_model().save(scratch / "scripted.gguf")
    (scratch / "keys").write_text("key\n")
    options = ("--model-folder", scratch, "--api-key-file", scratch / "keys")
    with Daemon("--model", model, "--ctx", 4096, "--listen", "127.0.0.1:0", *options) as daemon:
        yield from request_fields(daemon)
        yield from replies(daemon)
        for path in ("/health", "/v1/models", "/v1/models/scripted"):
            yield from answer(daemon, path, headers={"Authorization": "Bearer key"}, tcp=True)
        yield from metrics(daemon)

        yield from answer(daemon, "/control/die", {"index": 5, "enabled": False})
        # It fails, since its die is disabled.
        load = {"model": str(model), "name": "failed", "dies": 1, "die_ids": [5], "ctx": 256}
        for field in ("model", "name", "dies", "ctx", "kv"):
            if daemon.call("/control/load", load | {field: WRONG_FOR_EVERY_FIELD})[0] == 400:
                yield f"/control/load reads {field}"
        yield from answer(daemon, "/control/load", load)
        wait_for(lambda: daemon.status()["models"][-1]["state"] != "loading", "the load's end")
        yield from answer(daemon, "/status")
        yield from shape("status --json ", json.loads(daemon.command("status", "--json").stdout))
        # Until a second model has served, any name stands for the first.
        daemon.command("load", model, "--name", "second", "--ctx", 256)
        yield from refusals(daemon)
        yield from answer(daemon, "/control/unload", {"model": "failed"})
