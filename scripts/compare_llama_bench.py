#!/usr/bin/env python3
"""Runs `diemux bench` and a given llama-bench on one GGUF file, and prints their speeds.

Arguments after `--` go to `diemux bench`. llama.cpp gets every layer on the GPU, with flash
attention on. Each figure is a median, in tokens a second.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("DIEMUX_BUILD", Path(__file__).resolve().parents[1] / "build"))

# By "prefill" or "decode", and depth.
Rates = dict[tuple[str, int], float]


def run_json(*command: object) -> Any:
    words = [str(word) for word in command]
    try:
        result = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True)
        return json.loads(result.stdout)
    except (OSError, subprocess.CalledProcessError, json.JSONDecodeError) as error:
        sys.exit(f"{words[0]} gave no results: {error}")


def run_diemux(options: argparse.Namespace, extra: list[str]) -> tuple[str, Rates]:
    report = run_json(
        *(BUILD / "diemux", "bench", "--model", options.model, "--json", "--brief"),
        *("--prompt", options.prompt, "--generate", options.generate),
        *("--depths", options.depths, "--repeat", options.repeat, *extra),
    )
    rates = {(row["kind"], row["depth"]): row["tokens_per_s"] for row in report["results"]}
    if len(rates) != len(report["results"]) or any(row["users"] > 1 for row in report["results"]):
        sys.exit("llama-bench has nothing to set beside --users, --die-counts or --ab")
    return report["device"], rates


def run_llama_cpp(options: argparse.Namespace) -> tuple[str, Rates]:
    rows = run_json(
        *(options.llama_bench, "-m", options.model, "-o", "json", "-ngl", 999, "-fa", 1),
        *("-p", options.prompt, "-n", options.generate, "-d", options.depths, "-r", options.repeat),
    )
    rates = {
        ("decode" if row["n_gen"] else "prefill", row["n_depth"]): statistics.median(
            row["samples_ts"]
        )
        for row in rows
    }
    return f"b{rows[0]['build_number']}, {rows[0]['gpu_info'] or rows[0]['cpu_info']}", rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="the llama-bench program")
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--prompt", type=int, default=512)
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--depths", default="0")
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])

    our_device, ours = run_diemux(options, sys.argv[split + 1 :])
    their_device, theirs = run_llama_cpp(options)
    rows = [
        {
            "kind": kind,
            "depth": depth,
            "diemux": rate,
            "llama_cpp": theirs[kind, depth],
            "ratio": rate / theirs[kind, depth],
        }
        for (kind, depth), rate in ours.items()
    ]
    if options.json:
        print(json.dumps({"diemux": our_device, "llama_cpp": their_device, "rows": rows}, indent=2))
        return
    print(f"diemux: {our_device}\nllama.cpp: {their_device}")
    print(f"{'':8}{'depth':>7}{'diemux':>11}{'llama.cpp':>11}{'ratio':>7}")
    for row in rows:
        print("{kind:8}{depth:7}{diemux:11.1f}{llama_cpp:11.1f}{ratio:7.2f}".format_map(row))


if __name__ == "__main__":
    main()
