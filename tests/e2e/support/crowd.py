"""Many clients at once, well and badly behaved, who check every answer that they read."""

import json
import random
import socket
import struct
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support.daemon import CHAT, PATIENCE_S, Daemon, read_events, user_turn, wait_for
from support.scripted_model import chat_model
from support.tiny_model import Spec

FLAG = {"type": "object", "properties": {"on": {"type": "boolean"}}, "required": ["on"]}
FORMATS = [
    {},
    {"logprobs": True, "top_logprobs": 5, "frequency_penalty": 0.5},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "flag", "schema": FLAG}}},
    {
        "tools": [{"type": "function", "function": {"name": "set", "parameters": FLAG}}],
        "tool_choice": "required",
    },
]


def serve_for_a_crowd(folder):
    """A recurrent model on two dies, with pools so small that its cache must keep evicting."""
    path = chat_model(Spec("qwen35", layers=2).narrow()).save(folder / "crowded.gguf")
    options = ("--dies", 2, "--ctx", 1024, "--threads", 1, "--listen", "127.0.0.1:0")
    return Daemon("--model", path, *options)


def _text(choices):
    parts = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    return "".join(part.get("content") or "" for part in parts), choices[-1]["finish_reason"]


class Crowd:
    """Each client rests for up to `rest_s`, and all rush in together every `rush_s`."""

    def __init__(self, daemon, rest_s, rush_s):
        self.daemon, self.rest_s, self.rush_s = daemon, rest_s, rush_s
        self.port = daemon.port
        self.visits = Counter()
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._cases = []
        for number in range(16):
            messages = user_turn(f"Opening {number % 3}. " * 6 + f"Question {number}")
            request = {"messages": messages, "seed": number, "max_tokens": 8, **FORMATS[number % 4]}
            self._cases.append((request, _text(daemon.post(CHAT, **request)["choices"])))

    @contextmanager
    def running(self, clients):
        """On leaving, raises what any client found wrong, and waits for the daemon to be idle."""
        with ThreadPoolExecutor(clients) as pool:
            lives = [pool.submit(self._live, random.Random(seed)) for seed in range(clients)]
            try:
                yield self._stop
            finally:
                self._stop.set()
            for life in lives:
                life.result()

        def is_idle():
            model = self.daemon.status()["models"][0]
            return (model["running"], model["waiting"], model["kv_pages_held"]) == (0, 0, 0)

        wait_for(is_idle, "every place and page to be free")

    def _live(self, chance):
        try:
            while True:
                rest_s = chance.uniform(0, self.rest_s)
                if self._stop.wait(min(rest_s, -time.monotonic() % self.rush_s)):
                    return
                habit = chance.choice(self.HABITS)
                habit(self, chance, *chance.choice(self._cases))
                with self._lock:
                    self.visits[habit.__name__] += 1
        finally:
            self._stop.set()

    def _open(self, chance, path, body=None):
        return self.daemon.open(path, body, tcp=chance.random() < 0.5)

    def _ask(self, chance, request):
        while True:
            with self._open(chance, CHAT, request) as response:
                if response.status == 200:
                    yield from (
                        read_events(response) if "stream" in request else [json.load(response)]
                    )
                    return
                assert response.status == 429, response.read()
            time.sleep(0.2)

    def _connect(self, chance):
        if chance.random() < 0.5:
            return socket.create_connection(("127.0.0.1", self.port), PATIENCE_S)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.daemon.socket))
        connection.settimeout(PATIENCE_S)
        return connection

    def asks(self, chance, request, expected):
        (answer,) = self._ask(chance, request)
        assert _text(answer["choices"]) == expected

    def streams(self, chance, request, expected, pause_s=0):
        events = []
        for event in self._ask(chance, {**request, "stream": True}):
            events.append(event)
            time.sleep(pause_s)
        assert events.pop() == "[DONE]"
        assert _text([event["choices"][0] for event in events]) == expected

    def reads_slowly(self, chance, request, expected):
        self.streams(chance, request, expected, pause_s=self.rest_s / 16)

    def asks_something_new(self, chance, request, _):
        messages = user_turn(chance.randbytes(chance.randrange(1, 150)).hex())
        (answer,) = self._ask(chance, {**request, "messages": messages})
        assert answer["choices"][0]["finish_reason"]

    def sends_slowly(self, chance, request, expected):
        message = _message(request)
        with self._connect(chance) as connection:
            for start in range(0, len(message), 64):
                connection.sendall(message[start : start + 64])
                time.sleep(self.rest_s / 16)
            with connection.makefile("rb") as stream:
                head, body = stream.read().split(b"\r\n\r\n", 1)
        if not head.startswith(b"HTTP/1.1 429"):
            assert _text(json.loads(body)["choices"]) == expected

    def vanishes_while_asking(self, chance, request, _):
        message = _message(request)
        with self._connect(chance) as connection:
            connection.sendall(message[: chance.choice([len(message), chance.randrange(200)])])

    def vanishes_while_answered(self, chance, request, _):
        with self._connect(chance) as connection:
            # A reset, as from a client that was killed.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.sendall(_message({**request, "stream": True, "max_tokens": 500}))
            for _ in range(chance.randrange(1, 5)):
                connection.recv(4096)

    def asks_wrongly(self, chance, request, _):
        with self._open(chance, CHAT, {**request, "messages": user_turn("x" * 2000)}) as response:
            assert response.status == 400

    def watches(self, chance, *_):
        with self._open(chance, chance.choice(["/health", "/metrics", "/v1/models"])) as response:
            assert response.status == 200 and response.read()

    HABITS = (
        asks,
        streams,
        reads_slowly,
        asks_something_new,
        sends_slowly,
        vanishes_while_asking,
        vanishes_while_answered,
        asks_wrongly,
        watches,
    )


def _message(request):
    body = json.dumps(request)
    head = f"POST {CHAT} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()
