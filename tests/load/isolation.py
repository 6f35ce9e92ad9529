"""What the costliest requests do to another user's stream, and how their cost grows.

The server has 1 GiB of address space. The dies are timed, so they take a K80's time and leave the
processors to the server.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise
from pathlib import Path

import request_cost
from large_vocabulary import full_size_model, tiny_model, tokenizer_keys
from support.daemon import CHAT, TEXT, Daemon, UnixConnection, read_events, user_turn, wait_for
from support.processes import limit_address_space, status
from support.timed_model import TIMED

CAP_BYTES = 1 << 30
LEAST_SHARE = 0.8
# Guesses would all be right, since timed dies repeat one token.
CONFIGURATION = """
[[model]]
name = "large"
source = "large.gguf"
ctx = 8192
speculate = "off"

[[model]]
name = "tiny"
source = "tiny.gguf"
ctx = 32768
speculate = "off"
"""


def chat(**fields):
    defaults = {"model": "large", "messages": user_turn("Hi"), "reasoning_effort": "none"}
    return defaults | {"max_tokens": 1} | fields


def answer_in(schema):
    return chat(response_format={"type": "json_schema", "json_schema": {"schema": schema}})


def nested(depth):
    inner = nested(depth - 1) if depth > 1 else {"type": "string"}
    return {"type": "object", "required": ["a", "b"], "additionalProperties": inner}


def enum(count):
    return answer_in({"enum": [f"value {i}" for i in range(count)]})


def instructions(count):
    return chat(
        messages=[{"role": "system", "content": "Be brief, always."}] * count + user_turn("Hi")
    )


def value_matching(pattern):
    """See large_vocabulary.REPEATED_TOKEN."""
    parameters = {"properties": {"a": {"type": "string", "pattern": pattern}}}
    function = {"name": "f", "strict": True, "parameters": parameters}
    return chat(tools=[{"type": "function", "function": function}], max_tokens=499)


def ask(body, expected=200):
    """A client's visit, which must get this status."""
    encoded = json.dumps(body).encode()

    def visit(daemon):
        with daemon.open(CHAT, encoded) as response:
            start = response.read(1000)
            assert response.status == expected, start
            while response.read(1 << 20):
                pass

    return visit


def ask_twice_and_leave(body):
    encoded = json.dumps(body).encode()

    def visit(daemon):
        with ExitStack() as stack:
            for _ in range(2):
                connection = stack.enter_context(closing(UnixConnection(daemon.socket)))
                connection.request("POST", CHAT, encoded)
            time.sleep(0.1)

    return visit


def upload_in_chunks(daemon):
    body = b'{"model": "tiny", "prompt": "x", "max_tokens": 1}'
    with ExitStack() as stack:
        uploads = [stack.enter_context(closing(UnixConnection(daemon.socket))) for _ in range(24)]
        for upload in uploads:
            upload.putrequest("POST", TEXT)
            upload.putheader("Transfer-Encoding", "chunked")
            upload.endheaders(b"%x\r\n%s\r\n" % (len(body), body))
        for upload in uploads:
            upload.send(b"0\r\n\r\n")
        assert [upload.getresponse().status for upload in uploads] == [200] * 24


def visits():
    many_tools = request_cost.request(1, 0, 500) | {"model": "large", "tool_choice": "required"}
    too_costly = {"allOf": [{"anyOf": [{"minLength": i}, {}]} for i in range(40)]}
    logprobs = {"logprobs": True, "top_logprobs": 20, "max_tokens": 30_000}
    return {
        "a second plain reply": ask(chat(max_tokens=499)),
        "two plain requests, whose clients leave": ask_twice_and_leave(chat()),
        "a schema nested 14 deep": ask(answer_in(nested(14))),
        "two of those, whose clients leave": ask_twice_and_leave(answer_in(nested(14))),
        "two enums of 15,000, whose clients leave": ask_twice_and_leave(enum(15_000)),
        "a schema that takes all that it may": ask(answer_in(too_costly), 400),
        "a pattern of up to 500 words": ask(value_matching(r"^([\w<=>]+\s?){1,500}$")),
        "a pattern with slow masks": ask(value_matching("[aeiou].{40}!$") | {"max_tokens": 60}),
        "500 tools that exceed the context": ask(many_tools, 400),
        "4,000 system messages": ask(instructions(4000), 400),
        "24 chunked uploads": upload_in_chunks,
        "30,000 tokens with 20 logprobs": ask(chat(model="tiny", **logprobs)),
    }


@contextmanager
def other_stream(daemon):
    """Gives the times of its tokens so far, once it has reached its pace."""
    times, is_over = [], threading.Event()

    def read():
        with daemon.open(CHAT, chat(max_tokens=-1, stream=True)) as response:
            for event in read_events(response):
                assert "choices" in event, event
                times.append(time.monotonic())
                if is_over.is_set():
                    return
        raise AssertionError("the stream has ended")

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            wait_for(lambda: len(times) > 50 or reading.done(), "the stream")
            yield times
        finally:
            is_over.set()
        reading.result()


def beside(daemon, visit, seconds, repeats=False):
    """The stream's rate and longest pause, and a plain request's time.

    They are taken over `seconds`, or until the visit is over. One that repeats begins each second.
    """

    def keep_visiting():
        while (began := time.monotonic()) < start + seconds:
            visit(daemon)
            time.sleep(max(0, (began + 1 if repeats else start + seconds) - time.monotonic()))

    with other_stream(daemon) as times, ThreadPoolExecutor(1) as pool:
        start = time.monotonic()
        visiting = pool.submit(keep_visiting)
        time.sleep(0.01)
        ask(chat())(daemon)
        plain_s = time.monotonic() - start
        visiting.result()
        end = time.monotonic()
    during = [moment for moment in times if start < moment < end]
    pause_s = max(later - earlier for earlier, later in pairwise([start, *during, end]))
    return len(during) / (end - start), pause_s, plain_s


def measure_isolation(folder, seconds):
    (folder / "diemux.toml").write_text(CONFIGURATION)
    with Daemon("--config", folder / "diemux.toml", rig=TIMED, wait=False) as daemon:
        pid = daemon.status()["server_pid"]
        limit_address_space(pid, CAP_BYTES)
        wait_for(lambda: len(daemon.call("/v1/models")[1]["data"]) == 2, "both models")
        alone, pause_s, _ = beside(daemon, lambda _: None, seconds)
        print(f"Alone, the stream has {alone:.1f} tokens a second, and a pause of {pause_s:.2f} s.")
        print(f"{'beside':42} share  longest pause s  plain request s | repeated: share")
        shares = []
        for name, visit in visits().items():
            rate, pause_s, plain_s = beside(daemon, visit, seconds)
            repeated = beside(daemon, visit, seconds, repeats=True)[0] / alone
            shares.append(rate / alone)
            print(f"{name:42} {shares[-1]:5.0%} {pause_s:16.2f} {plain_s:16.2f} | {repeated:15.0%}")
        assert daemon.status()["server_pid"] == pid
        print("The server's peaks:", {key: status(pid)[key] for key in ("VmHWM", "VmPeak")})
    return min(shares) >= LEAST_SHARE


def measure_growth(path):
    def agent(size):
        return request_cost.request(*(size * count for count in request_cost.USUAL.values()))

    requests = {
        "an agent's request": agent,
        "with `required`": lambda size: agent(size) | {"tool_choice": "required"},
        "3,000 system messages": lambda size: instructions(3000 * size),
        "an enum of 1,500": lambda size: enum(1500 * size),
    }
    # Or a request would use what the allocator has kept from loading, and seem to take nothing.
    os.environ |= {"MALLOC_MMAP_THRESHOLD_": "16384", "MALLOC_TRIM_THRESHOLD_": "16384"}
    print(f"{'request':22} size  tokens  processor s  peak MiB")
    is_linear = True
    for name, make in requests.items():
        costs = []
        for size in (1, 10):
            tokens, seconds, mib, *_ = request_cost.measure(path, make(size), CAP_BYTES)
            print(f"{name:22} {size:4} {tokens:7} {seconds:12.3f} {mib:9.1f}")
            costs.append((seconds, mib))
        is_linear &= all(
            large <= request_cost.MOST_RATIO * small for small, large in zip(*costs, strict=True)
        )
    return is_linear


def main():
    parser = argparse.ArgumentParser(prog="scripts/isolation", description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each case, at least")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        folder, tokenizer = Path(name), tokenizer_keys()
        full_size_model(folder / "large.gguf", tokenizer)
        tiny = tiny_model(folder / "tiny.gguf", tokenizer)
        is_isolated, is_linear = measure_isolation(folder, seconds), measure_growth(tiny)
    print(f"The host's load was {os.getloadavg()[1]:.1f}, on {os.cpu_count()} processors.")
    print("isolated" if is_isolated else f"A STREAM KEPT UNDER {LEAST_SHARE:.0%} OF ITS RATE")
    print("in proportion" if is_linear else "OUT OF PROPORTION")
    return 0 if is_isolated and is_linear else 1


if __name__ == "__main__":
    sys.exit(main())
