"""The answers of the routes beyond OpenAI's chat and completions: other APIs, and retrieval."""

import json

from support.conversion import convert
from support.daemon import Daemon, user_turn
from support.offered_routes import answer, shape
from support.retrievers import save_retriever
from support.scripted_model import scripted_model

CALL = ["<tool_call>\n<function=f>\n", "</function>\n</tool_call>"]
FUNCTION = {"name": "f", "parameters": {"type": "object", "properties": {}}}
MIDDLE = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]

CHATS = {
    "/v1/messages": {
        "messages": user_turn("a"),
        "max_tokens": 50,
        "temperature": 0,
        "tools": [{"name": "f", "input_schema": FUNCTION["parameters"]}],
    },
    "/v1/responses": {"input": "a", "temperature": 0, "tools": [{"type": "function", **FUNCTION}]},
    "/api/chat": {
        "messages": user_turn("a"),
        "options": {"temperature": 0},
        "tools": [{"type": "function", "function": FUNCTION}],
    },
}
COMPLETIONS = {
    "/api/generate": {"prompt": "a", "options": {"temperature": 0}},
    "/v1/fim/completions": {"prompt": "a", "suffix": "b", "temperature": 0},
    "/infill": {"input_prefix": "a", "input_suffix": "b", "temperature": 0},
}
# Without a body, it is a GET.
LOOKUPS = {
    "/v1/messages/count_tokens": {"messages": user_turn("a")},
    "/tokenize": {"content": "a"},
    "/detokenize": {"tokens": [5]},
    "/api/show": {"model": "scripted"},
    **dict.fromkeys(["/tokenizer_info", "/api/tags", "/api/ps", "/api/version"]),
}
RETRIEVALS = {
    "bert": {
        "/v1/embeddings": {"input": ["a"]},
        "/api/embed": {"input": "a"},
        "/api/embeddings": {"prompt": "a"},
    },
    "bert-reranker": {"/v1/rerank": {"query": "a", "documents": ["b"], "return_documents": True}},
}


def streamed(daemon, path, body):
    """Ollama's streams are bare lines of JSON, and the others are server-sent events."""
    with daemon.open(path, body | {"stream": True}) as response:
        lines = [line.removeprefix(b"data: ") for line in response]
    events = [json.loads(line) for line in lines if line.startswith(b"{")]
    return shape(f"POST {path} stream {response.status} ", events)


def generations(daemon, requests):
    for path, body in requests.items():
        yield from answer(daemon, path, body | {"stream": False})
        yield from streamed(daemon, path, body)
        yield from answer(daemon, path, dict.fromkeys(body, 5))


def dialects(_release, scratch):
    def reciting(pieces):
        model = scripted_model(scripts={"hello": pieces, "middle": MIDDLE})
        return Daemon("--model", model.save(scratch / "scripted.gguf"), "--ctx", 4096)

    with reciting(["<think>", "Let me see.", "</think>", "Done."]) as daemon:
        yield from generations(daemon, CHATS | COMPLETIONS)
        for path, body in LOOKUPS.items():
            yield from answer(daemon, path, body)
    with reciting(CALL) as daemon:
        yield from generations(daemon, CHATS)
    for name, requests in RETRIEVALS.items():
        save_retriever(name, scratch / name)
        with Daemon("--model", convert(scratch / name, scratch / f"{name}.gguf")) as daemon:
            for path, body in requests.items():
                yield from answer(daemon, path, body)
