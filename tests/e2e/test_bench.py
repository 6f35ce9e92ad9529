"""`bench` and `--trace`. Counts and orders are checked here, never speeds."""

import itertools
import json
import subprocess
import sys

import pytest
from support.binary import REPO, diemux

BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SHORT = ["--prompt", 40, "--generate", 6, "--repeat", 2, "--threads", 1]


def synth(folder, shape, *options):
    path = folder / f"{shape}.gguf"
    diemux("synth", "--shape", shape, "--out", path, *options)
    return path


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return synth(tmp_path_factory.mktemp("bench"), "tiny-llama")


def bench(model, *options):
    return json.loads(diemux("bench", "--model", model, "--rig", "sim", "--json", *options).stdout)


def lanes_of(path):
    events = json.loads(path.read_text())["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return {
        name: [e for e in events if e["ph"] == "X" and e["tid"] == tid]
        for tid, name in names.items()
    }


def end(event):
    return event["ts"] + event["dur"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_reports_rates_stages_and_what_a_step_costs(llama, backend):
    report = bench(llama, "--backend", backend, "--dies", 3, "--standby", "off", *SHORT)
    prefill, decode = report["results"]
    assert report["prefill_tokens_per_s"] == prefill["tokens_per_s"] > 0
    assert report["decode_tokens_per_s"] == pytest.approx(sum(decode["runs"]) / 2)
    assert decode["lowest"] <= decode["tokens_per_s"] <= decode["highest"]
    assert min(report["ceilings"].values()) > 0
    for stage in decode["stages"]:
        share = stage["bytes_per_s"] / report["ceilings"]["copy_bytes_per_s"]
        assert stage["share_of_copy"] == pytest.approx(share) and share > 0
    assert {"embed", "attention", "predict"} <= {stage["name"] for stage in decode["stages"]}

    step = decode["per_step"]
    assert step["swaps_per_die"] == step["launches_per_die"] == 1
    assert 8 * report["width"] < step["link_bytes_per_die"] <= 8 * report["width"] + 4096
    for die in report["loads"][0]["dies"]:
        assert die["allocated_bytes"] == die["planned_bytes"] > 0


@pytest.mark.unsanitized("they bring their own allocator, so nothing is counted")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_step_allocates_nothing(llama, backend):
    _, decode = bench(llama, "--backend", backend, "--dies", 3, "--brief", *SHORT)["results"]
    assert decode["per_step"]["allocations"] == 0


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_hash_depends_on_the_work_and_not_on_the_schedule(backend, tmp_path):
    report = bench(
        synth(tmp_path, "tiny-qwen35"),
        *("--backend", backend, "--brief", *SHORT, "--sim-swap-us", 0),
        *("--die-counts", "1,3", "--users", "1,10", "--depths", "0,270", "--ab", "chunk=17,64"),
    )
    hashes = {}
    for row in report["results"]:
        hashes.setdefault((row["kind"], row["depth"]), set()).add(row["logits_hash"])
    assert len(report["results"]) == 2 * 3 * 2 * 2 and len(report["loads"]) == 2
    assert [len(found) for found in hashes.values()] == [1] * 4
    assert len(set.union(*hashes.values())) == 4


def test_a_setting_that_needs_a_new_load_alternates_loads(llama):
    report = bench(
        llama, "--brief", "--prompt", 0, "--generate", 4, "--repeat", 2, "--ab", "kv=f16,f32"
    )
    assert [load["setting"] for load in report["loads"]] == ["kv=f16", "kv=f32", "kv=f32", "kv=f16"]
    first, second = report["results"]
    assert len(first["runs"]) == len(second["runs"]) == 2
    assert first["logits_hash"] != second["logits_hash"]
    assert report["prefill_tokens_per_s"] is None


@pytest.mark.parametrize(
    "options",
    [["--ab", "chunk"], ["--ab", "colour=a,b"], ["--users", 0], ["--repeat", 0], ["--ctx", 8]],
)
def test_wrong_usage_names_the_option(llama, options):
    result = diemux("bench", "--model", llama, "--rig", "sim", *options, expect=2)
    assert options[0] in result.stderr and result.stdout == ""


def test_the_trace_has_named_lanes_and_one_holder_at_a_time(llama, tmp_path):
    trace = tmp_path / "trace.json"
    bench(llama, "--die-ids", "2,5", "--brief", *SHORT, "--trace", trace, "--trace-ops")
    lanes = lanes_of(trace)
    assert set(lanes) == {"scheduler", "slot", "die-2", "die-5", "cpu-worker-2", "cpu-worker-5"}
    assert {"prefill", "decode", "attention", "predict"} <= {e["name"] for e in lanes["die-5"]}
    holder = None
    for before, event in itertools.pairwise([None, *lanes["slot"]]):
        assert before is None or end(before) <= event["ts"] + 0.002
        if event["name"] == "swap":
            holder = event["args"]["die"]
        assert event["args"]["die"] == holder
    # The last two visits retire the workers.
    assert {e["args"]["die"] for e in lanes["slot"][-3:] if e["name"] == "visit"} == {2, 5}


@pytest.mark.parametrize(("overlap", "at_once"), [("on", 3), ("off", 1)])
def test_timed_dies_compute_at_once_only_with_overlap(overlap, at_once, tmp_path):
    model = synth(tmp_path, "llama2-7b", "--layers", 3, "--quant", "Q4_0", "--sparse")
    trace = tmp_path / "trace.json"
    options = ["--sim-timed", "--dies", 3, "--overlap", overlap, "--brief", "--trace", trace]
    bench(model, *options, "--prompt", 1536, "--chunk", 256, "--generate", 0, "--repeat", 1)
    lanes = lanes_of(trace)
    steps = [event for die in range(3) for event in lanes[f"die-{die}"]]
    # The ends of a step are known only as closely as the server looked; its middle is sure.
    middles = [event["ts"] + event["dur"] / 2 for event in steps]
    assert max(sum(e["ts"] < t < end(e) for e in steps) for t in middles) == at_once


def test_a_hot_die_rests_for_as_long_as_each_step_took(llama, tmp_path):
    trace = tmp_path / "trace.json"
    heat = ["--sim-fault", "heat:0", "--temp-slow", 60, "--temp-stop", 120]
    bench(llama, *heat, "--brief", *SHORT, "--chunk", 8, "--trace", trace)
    steps = lanes_of(trace)["die-0"]
    assert len(steps) > 20
    for before, step in itertools.pairwise(steps):
        assert step["ts"] - end(before) >= before["dur"] - 0.01


def test_the_comparison_script_runs_both_programs_on_one_file(llama):
    script = [sys.executable, REPO / "scripts/compare_llama_bench.py", "llama-bench", llama]
    sizes = ["--prompt", "16", "--generate", "4", "--repeat", "1", "--depths", "0,8", "--json"]
    result = subprocess.run(
        [*script, *sizes, "--", "--rig", "sim"], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout)["rows"]
    assert [(row["kind"], row["depth"]) for row in rows] == [
        (kind, depth) for depth in (0, 8) for kind in ("prefill", "decode")
    ]
    assert all(row["ratio"] == pytest.approx(row["diemux"] / row["llama_cpp"]) for row in rows)
