"""What the server spends on a coding agent's request, and on one ten times as large.

The tokenizer is a real model's. The dies are timed, so the server's work is all that is measured.
"""

import argparse
import json
import random
import re
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from support.binary import REPO, diemux
from support.daemon import CHAT, Daemon, user_turn
from support.processes import limit_address_space, status
from support.scripted_model import chat_template
from support.timed_model import TIMED
from support.tiny_model import Spec, TinyModel, f32

WORDS = re.findall(r"\S+\s", (REPO / "LICENSE").read_text())
USUAL = {"prompt words": 6000, "messages": 50, "tools": 20}
# Ten times the request may cost this many times as much; a quadratic step would make it 100.
MOST_RATIO = 20


def model_with_a_real_tokenizer(path, template):
    real = diemux("pull", "hf:HuggingFaceTB/SmolLM2-135M-Instruct", timeout=900).stdout.strip()
    fields = gguf.GGUFReader(real).fields
    model = TinyModel(Spec("qwen35", width=64, hidden=32, heads=2, head_size=32, tied=True))
    del model.keys["tokenizer.ggml.scores"]
    model.keys |= {key: fields[key].contents() for key in fields if key.startswith("tokenizer.")}
    model.keys["tokenizer.chat_template"] = template
    model.set(context_length=262144)
    vocabulary = len(model.keys["tokenizer.ggml.tokens"])
    model.tensors["token_embd.weight"] = f32(np.zeros((vocabulary, 64)))
    return model.save(path)


def request(words, messages, tools):
    chance = random.Random(1)

    def prose(count):
        return "".join(chance.choices(WORDS, k=count))

    def tool(number):
        keys = {f"key_{number}_{i}": {"type": "string", "description": prose(6)} for i in range(3)}
        schema = {"type": "object", "properties": keys, "required": list(keys)}
        function = {"name": f"tool_{number}", "description": prose(20), "parameters": schema}
        return {"type": "function", "function": function}

    history = [{"role": "system", "content": prose(words)}, *user_turn("Begin")]
    for turn in range(messages // 2):
        function = {"name": "tool_0", "arguments": json.dumps({"key_0_0": prose(5)})}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        history.append({"role": "assistant", "content": None, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": prose(30)})
    return {"messages": history, "tools": list(map(tool, range(tools))), "max_tokens": 1}


def processor_s(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def measure(path, body, cap_bytes=None):
    """Prompt tokens, processor seconds and peak MiB of a new daemon; then of the next turn."""
    with Daemon("--model", path, "--ctx", 262144, "--parallel", 1, rig=TIMED) as daemon:
        pid = daemon.status()["server_pid"]
        if cap_bytes:
            limit_address_space(pid, cap_bytes)
        # The first grammar indexes the vocabulary.
        daemon.post(CHAT, **request(1, 0, 1), tool_choice="required")
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.
        times, rest_kib = [processor_s(pid)], int(status(pid)["VmRSS"].split()[0])
        tokens = daemon.post(CHAT, **body)["usage"]["prompt_tokens"]
        times.append(processor_s(pid))
        one_more_call = body["messages"] + body["messages"][-2:]
        usage = daemon.post(CHAT, **body | {"messages": one_more_call})["usage"]
        times.append(processor_s(pid))
        peak_mib = (int(status(pid)["VmHWM"].split()[0]) - rest_kib) / 1024
    computed = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
    return tokens, times[1] - times[0], peak_mib, computed, times[2] - times[1]


def main():
    parser = argparse.ArgumentParser(prog="scripts/request-cost", description=__doc__)
    parser.add_argument("--template", type=Path, help="a chat template that knows tools")
    source = parser.parse_args().template
    print(f"The usual request has {USUAL}.")
    print("size  tool_choice  tokens  processor s  peak MiB | next turn: computed  processor s")
    is_linear = True
    with tempfile.TemporaryDirectory() as folder:
        template = source.read_text() if source else chat_template("xml")
        path = model_with_a_real_tokenizer(Path(folder, "model.gguf"), template)
        for choice in ("auto", "required"):
            costs = []
            for size in (1, 10):
                body = request(*(size * count for count in USUAL.values()))
                figures = measure(path, body | {"tool_choice": choice})
                print(
                    "{:4}  {:11} {:7} {:12.3f} {:9.1f} | {:19} {:12.3f}".format(
                        size, choice, *figures
                    )
                )
                costs.append(figures[1])
            is_linear &= costs[1] <= MOST_RATIO * costs[0]
    print("in proportion" if is_linear else "OUT OF PROPORTION")
    return 0 if is_linear else 1


if __name__ == "__main__":
    sys.exit(main())
