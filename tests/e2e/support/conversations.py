"""Conversations and tools in the form that chat templates take."""


def tool(name, parameters, **fields):
    function = {"name": name, "description": f"Runs {name} — <fast> & 'safe'", **fields}
    return {"type": "function", "function": {**function, "parameters": parameters}}


def call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"{name:_<9.9}", "type": "function", "function": function}


def result(name, content):
    return {"role": "tool", "tool_call_id": f"{name:_<9.9}", "name": name, "content": content}


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


WEATHER = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Such as 東京"},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"type": "string", "enum": ["C", "F"]},
        "hours": {
            "type": "array",
            "items": {"type": "number", "minimum": 0, "maximum": 24},
            "default": [],
        },
        "exact": {"type": "boolean"},
    },
    "required": ["city", "days"],
}
TOOLS = [tool("weather", WEATHER), tool("clock", {"type": "object", "properties": {}})]
ARGUMENTS = {"city": 'Zü"rich\n', "days": 2, "hours": [1.0, 2.5e-7], "exact": True}

CONVERSATIONS = {
    "question": [say("user", "Hello")],
    "chat": [
        say("system", "\u00a0Be brief.\n"),
        say("user", " One\r\n😀 "),
        say("assistant", "<think>\nHm.\n</think>\n\nTwo"),
        say("user", "Three"),
        say("assistant", "Four", reasoning_content="Well."),
        say("user", "Five"),
    ],
    "call": [
        say("system", "Use tools."),
        say("user", "Weather?"),
        say("assistant", "", reasoning_content="Ask.", tool_calls=[call("weather", ARGUMENTS)]),
        result("weather", '{"rain": true}'),
    ],
    "parallel calls": [
        say("user", "Both?"),
        say("assistant", "Sure.", tool_calls=[call("weather", ARGUMENTS), call("clock", {})]),
        result("weather", "rain"),
        result("clock", "noon"),
    ],
}
