"""swap-test and selftest: on the simulation, on the emulated driver, and on a GPU."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.binary import BUILD, DIEMUX, diemux

SIM = ("--rig", "sim")
EMULATED = {"LD_LIBRARY_PATH": str(BUILD / "emulator")}
BACKENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]

needs_no_gpu = pytest.mark.skipif(
    Path("/dev/nvidiactl").exists(), reason="this machine has an NVIDIA GPU"
)


def last_line(result):
    return result.stdout.splitlines()[-1]


@pytest.mark.parametrize("backend", BACKENDS)
def test_swap_test_passes_on_the_simulation(backend):
    result = diemux("swap-test", 0, 1, *SIM, "--backend", backend)
    print(result.stdout)
    assert last_line(result).startswith("[PASS] dies 0, 1 ")
    # Work that ended before the swap would prove nothing.
    counts = re.findall(r"(\d+) of 32 steps finished", result.stdout)
    assert len(counts) == 2
    assert all(int(count) >= 16 for count in counts)
    assert len(re.findall(r"a step came back in \d+ us", result.stdout)) == 2


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("fault", "ways"),
    [(None, (True, True)), ("no-exchange:1", (False, True)), ("no-peer:0", (True, False))],
)
def test_each_way_to_exchange_is_tried_and_measured(backend, fault, ways):
    options = ("--backend", backend, "--json", *(("--sim-fault", fault) if fault else ()))
    report = json.loads(diemux("swap-test", 0, 1, *SIM, *options).stdout)
    assert (report["result"], report["exchange"], report["peer_writes"]) == ("pass", *ways)
    for name, works in zip(("exchange", "peer_writes"), ways, strict=True):
        figures = [report.get(f"{name}_{unit}", 0) for unit in ("gb_per_s", "latency_us")]
        assert [figure > 0 for figure in figures] == [works, works]


def test_dies_of_two_cards_are_not_asked_to_write_to_each_other():
    report = json.loads(diemux("swap-test", 1, 2, *SIM, "--backend", "cpu", "--json").stdout)
    assert report["exchange"] and "peer_writes" not in report


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rig_without_standby_passes_and_is_told(backend):
    options = ("--backend", backend, "--sim-fault", "no-standby:1", "--json")
    result = diemux("swap-test", 0, 1, *SIM, *options)
    report = json.loads(result.stdout)
    assert (report["result"], report["overlap"], report["standby"]) == ("pass", True, False)
    assert "need a visit for every step" in report["summary"]
    assert "launches block" in result.stderr


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("vram-lost:1", "returning to die 1 .* lost the pattern: 4194304 of 4194304 words"),
        ("same-die:1", "dies 0 and 1 are the same device"),
        ("context-lost:1", "a new kernel on die 1 .* context did not survive"),
        ("no-overlap:1", "letting die 1 work .* no overlap: 32 of 32 steps stood still"),
        ("swap-fail:1", "the swap to die 1 failed"),
        ("hang:1", "die 1 .* it hung"),
        ("hand-off:1:2", "a new kernel on die 1 .* data was damaged"),
        ("crash:1:2", "die 1 .* killed by signal 9"),
    ],
)
def test_swap_test_names_each_fault(backend, fault, cause):
    waits = fault.startswith(("hang", "no-overlap"))
    options = ["--backend", backend, "--sim-fault", fault, "--die-timeout", 5 if waits else 30]
    result = diemux("swap-test", 0, 1, *SIM, *options, expect=1)
    assert re.match(rf"\[FAIL\] .*{cause}.*\. Next: \w", last_line(result))


@pytest.mark.parametrize("die", [5, 2, 9])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("same-die:{}", "answered in its place"),
        ("vram-lost:{}", "lost the pattern"),
        ("context-lost:{}", "context did not survive"),
        ("swap-fail:{}", "the swap to die"),
        ("hand-off:{}:2", "data was damaged"),
        ("crash:{}:2", "killed by signal 9"),
        ("heat:{}", "stopped at 61 degrees"),
        ("no-overlap:{}", "no overlap"),
        ("hang:{}", "it hung"),
    ],
)
def test_a_fault_is_found_wherever_its_die_stands(die, fault, cause):
    waits = fault.startswith(("hang", "no-overlap"))
    options = ["--sim-fault", fault.format(die), "--die-timeout", 3 if waits else 30]
    limits = ["--pattern-mib", 1, "--temp-slow", 61, "--temp-stop", 61]
    result = diemux("swap-test", 5, 2, 9, *SIM, "--backend", "cpu", *options, *limits, expect=1)
    assert re.match(rf"\[FAIL\] .*die {die}\b.*{cause}", last_line(result))


@pytest.mark.parametrize(
    ("fault", "cause"), [("same-die:3", "answered in its place"), ("heat:3", "stopped at 60 deg")]
)
def test_selftest_minds_identity_and_heat(fault, cause):
    options = ["--die-ids", 3, "--sim-fault", fault, "--temp-slow", 60, "--temp-stop", 60]
    result = diemux("selftest", *SIM, "--backend", "cpu", *options, expect=1)
    assert re.match(rf"\[FAIL\] die 3 failed.*{cause}", last_line(result))


def test_a_soak_reports_swap_times():
    options = ["--rounds", 20, "--sim-swap-us", 3000, "--pattern-mib", 1, "--overlap", "off"]
    result = diemux("swap-test", 5, "0000:03:00.0", 2, *SIM, *options, "--json")
    report = json.loads(result.stdout)
    assert report["result"] == "pass"
    assert "overlap" not in report
    swaps = report["swaps"]
    assert swaps["count"] == 60
    assert 3000 <= swaps["p50_us"] <= swaps["p90_us"] <= swaps["p99_us"] <= swaps["max_us"]
    assert "60 simulated swaps" in result.stderr


def test_swap_test_runs_where_every_die_is_mapped():
    result = diemux("swap-test", 0, 1, "--rig", "mapped", "--backend", "cpu", "--overlap", "off")
    assert "no swaps" in result.stdout
    assert last_line(result).startswith("[PASS]")


def test_a_step_is_printed_and_saved_before_it_runs(tmp_path):
    report = tmp_path / "report"
    command = [DIEMUX, "swap-test", "0", "1", *SIM, "--sim-fault", "hang:1", "--report", report]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "running a SiLU kernel on die 1\n" in process.stdout
            assert "checking that die 1 is a device of its own" in report.read_text()
        finally:
            process.terminate()
        assert process.stdout.read().startswith("[FAIL] interrupted")
    assert process.returncode == 1
    parts = ["swap-test 0 1 --rig sim", "== doctor", "die 1 is a device", "[FAIL]", "kernel log"]
    assert sorted(parts, key=report.read_text().index) == parts


def test_a_simulation_does_not_turn_overlap_on(tmp_path):
    diemux("swap-test", 0, 1, *SIM, env={"DIEMUX_STATE_DIR": str(tmp_path)})
    assert not list(tmp_path.iterdir())


@needs_no_gpu
@pytest.mark.parametrize("command", ["swap-test 0 1", "swap-test 0 1 --rig swap", "selftest"])
def test_without_a_rig_the_gates_skip(command):
    assert last_line(diemux(*command.split())).startswith("[SKIP]")
    assert last_line(diemux(*command.split(), "--require", expect=1)).startswith("[SKIP]")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("swap-test 0", "two dies"),
        ("swap-test 1 1", "twice"),
        ("swap-test 0 03:00.0 --rig sim", "twice"),
        ("swap-test 0 16", "no die '16'"),
        ("swap-test 0 one", "no die 'one'"),
        ("swap-test 0 ff:00.0 --rig sim", "no die 'ff:00.0'"),
        ("swap-test 0 1 --rounds 0", "--rounds"),
        ("selftest --pattern-mib 0", "--pattern-mib"),
        ("selftest --rig sim --die-ids 16", "no die '16'"),
        ("selftest --only nothing", "weights_Q4_0"),
    ],
)
def test_wrong_usage_exits_2(command, complaint):
    assert complaint in diemux(*command.split(), expect=2).stderr


def test_selftest_goes_on_after_a_die_fails():
    options = ["--die-ids", "0,1,2", "--only", "hand_off", "--pattern-mib", 1]
    result = diemux("selftest", *SIM, *options, "--sim-fault", "hand-off:1", expect=1)
    assert last_line(result).startswith("[FAIL] die 1 failed, first while comparing hand_off")
    assert result.stdout.count("1 MiB held 16 patterns") == 2


def test_selftest_leaves_a_disabled_die_alone_unless_it_is_named(tmp_path):
    (tmp_path / "disabled-dies").write_text("diemux-rig-state 1\naddresses=0000:03:00.0\n")
    command = ["selftest", *SIM, "--only", "hand_off", "--pattern-mib", 1]
    env = {"DIEMUX_STATE_DIR": str(tmp_path)}
    assert last_line(diemux(*command, env=env)).startswith("[PASS] die 1 ")
    assert last_line(diemux(*command, "--die-ids", 0, env=env)).startswith("[PASS] die 0 ")


@needs_no_gpu
class TestOnTheEmulatedDriver:
    def run(self, *arguments, expect=0, **env):
        options = [*SIM, "--backend", "cuda", "--pattern-mib", 1, "--die-timeout", 200]
        return diemux(*arguments, *options, expect=expect, env=EMULATED | env)

    def test_selftest_passes(self):
        assert "passed 1 of the" in last_line(self.run("selftest", "--only", "experts_1_of_4"))

    def test_a_driver_that_works_as_it_launches_does_not_pass_overlap(self):
        result = self.run("swap-test", 0, 1, "--json", expect=1)
        assert "running a new kernel on die 1" in result.stderr
        report = json.loads(result.stdout)
        assert report["overlap"] is False
        assert "launches wait for their work" in report["summary"]

    @pytest.mark.parametrize(
        ("failure", "remedy"),
        [("cuInit:101", "NVreg_EnableMSI=0"), ("cuInit:999", "nvidia_uvm"),
         ("cuModuleLoadData:222", "470")],
    )  # fmt: skip
    def test_a_driver_error_names_its_remedy(self, failure, remedy):
        line = last_line(self.run("swap-test", 0, 1, expect=1, CUDA_EMULATOR_FAIL=failure))
        assert line.startswith("[FAIL]")
        assert remedy in line

    @pytest.mark.parametrize(("forced", "warnings"), [("0", 1), ("1", 0)])
    def test_the_ptx_stands_in_for_refused_machine_code(self, forced, warnings):
        settings = {"CUDA_EMULATOR_FAIL": "cubin:200", "DIEMUX_FORCE_PTX": forced}
        result = self.run("selftest", "--only", "hand_off", **settings)
        assert last_line(result).startswith("[PASS]")
        assert result.stderr.count("refused the machine code") == warnings


@pytest.mark.gpu
def test_selftest_passes_on_the_gpu():
    result = diemux("selftest", "--require", "--die-ids", 0, timeout=600)
    print(result.stdout)
    assert re.match(r"\[PASS\] die 0 passed (\d+) of the \1 .* backend cuda", last_line(result))
