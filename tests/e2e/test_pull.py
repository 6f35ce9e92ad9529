"""`diemux pull` against a hub on loopback."""

import os
import pty
import pwd
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support.binary import DIEMUX, diemux
from support.mock_hub import COMMIT, REPO, MockHub

MODEL = f"hf:{REPO}"
NAME = "m-Q4_K_M.gguf"


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("pull") / NAME
    diemux("synth", "--shape", "tiny-llama", "--quant", "Q4_K_M", "--out", path)
    return path.read_bytes()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def hub(content, cache, monkeypatch):
    with MockHub() as hub:
        hub.files = {"README.md": b"hello", "mmproj-Q4_K_M.gguf": b"vision", NAME: content}
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("DIEMUX_CACHE", str(cache))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setenv("HF_HOME", str(cache.with_name("hf")))
        yield hub


def pull(*arguments, **options):
    return Path(diemux("pull", *arguments, **options).stdout.removesuffix("\n"))


def start_pull():
    pipe = subprocess.PIPE
    return subprocess.Popen([DIEMUX, "pull", MODEL], stdout=pipe, stderr=pipe, text=True)


def start_stalled_pull(hub, cache):
    """Returns the process, and its unfinished file once that holds 100,000 bytes."""
    hub.stall_after = 100_000
    process = start_pull()
    deadline = time.monotonic() + 60
    while not (parts := [p for p in cache.rglob("*.part") if p.stat().st_size == 100_000]):
        assert time.monotonic() < deadline and process.poll() is None
        time.sleep(0.02)
    hub.stall_after = None
    return process, parts[0]


def test_a_model_is_fetched_once_and_then_needs_no_hub(hub, content):
    path = pull(MODEL)
    assert path.read_bytes() == content
    assert hub.downloads() == [(NAME, None)]
    hub.requests.clear()
    assert pull(MODEL) == pull("--model", f"{MODEL}:q4_k_m") == path
    assert hub.requests == []


def test_a_mirror_may_keep_only_the_main_branch(hub, content):
    hub.revision = "main"
    assert pull(MODEL).read_bytes() == content


def test_the_cache_keeps_its_layout(hub, cache):
    path = pull(MODEL)
    repository = cache / "models-v1" / REPO
    assert path.parent.parent == repository
    assert (repository / "refs/default").read_text() == f"{path.parent.name}/{NAME}\n"


def test_update_fetches_only_a_changed_model(hub, content):
    old = pull(MODEL)
    hub.files["README.md"] = b"changed"
    assert pull(MODEL, "--update") == old
    assert len(hub.downloads()) == 1
    hub.files[NAME] = content[:-1] + bytes([content[-1] ^ 1])
    assert pull(MODEL) == old
    assert pull(MODEL, "--update").read_bytes() == hub.files[NAME]
    assert pull(MODEL) != old


def test_shards_come_from_a_subfolder_over_several_pages(hub, content, tmp_path):
    (tmp_path / NAME).write_bytes(content)
    split = [
        "llama-gguf-split",
        "--split-max-tensors",
        "15",
        tmp_path / NAME,
        tmp_path / "m #1-Q5_0",
    ]
    subprocess.run(split, check=True, capture_output=True)
    shards = {shard.name: shard.read_bytes() for shard in tmp_path.glob("*-of-00003.gguf")}
    hub.files |= {f"Q5_0/{name}": data for name, data in shards.items()}
    path = pull(f"{MODEL}:Q5_0")
    assert path.name == "m #1-Q5_0-00001-of-00003.gguf"
    assert {shard.name: shard.read_bytes() for shard in path.parent.iterdir()} == shards


@pytest.mark.parametrize("ignores_ranges", [False, True])
def test_a_dropped_connection_is_resumed(hub, content, ignores_ranges):
    hub.ignores_ranges = ignores_ranges
    hub.busy_answers = 1
    hub.drops = [1000]
    assert pull(MODEL).read_bytes() == content
    assert hub.downloads() == [(NAME, None), (NAME, "bytes=1000-")]


@pytest.mark.parametrize("damaged", [False, True])
def test_a_killed_pull_leaves_no_model_and_is_resumed(hub, cache, content, damaged):
    process, part = start_stalled_pull(hub, cache)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert list(cache.rglob("*.gguf")) == []
    assert "cut short" in diemux("pull", part, expect=1).stderr
    if damaged:
        part.write_bytes(bytes(100_000))
    assert pull(MODEL).read_bytes() == content
    assert hub.downloads()[1:] == [(NAME, "bytes=100000-")] + [(NAME, None)] * damaged


def test_two_pulls_share_one_download(hub, cache):
    first, _ = start_stalled_pull(hub, cache)
    second = start_pull()
    assert any("waiting for another pull" in line for line in second.stderr)
    hub.resume.set()
    assert first.communicate()[0] == second.communicate()[0]
    assert (first.returncode, second.returncode, len(hub.downloads())) == (0, 0, 1)


@pytest.mark.parametrize(("extra", "cause"), [(0, "wrong checksum"), (1, "more than")])
def test_wrong_bytes_are_discarded(hub, cache, content, extra, cause):
    hub.served[NAME] = bytes(len(content) + extra)
    assert cause in diemux("pull", MODEL, expect=1).stderr
    assert list(cache.rglob("*.gguf")) == []
    hub.served.clear()
    assert pull(MODEL).read_bytes() == content


@pytest.mark.parametrize(
    "answer",
    [
        (200, b"Please sign in"),
        (200, b"Please sign in", {"Content-Length": None}),
        (200, b"<html>" + bytes(200_000), {"Content-Length": None}),
        (206, b"x" * 9, {"Content-Range": "bytes 0-8/9"}),
    ],
    ids=["short", "of no stated length", "longer than the part", "another range"],
)
def test_a_page_in_place_of_the_rest_costs_nothing_that_has_arrived(hub, cache, content, answer):
    process, _ = start_stalled_pull(hub, cache)
    process.kill()
    process.communicate()
    hub.interruptions = [answer]
    assert pull(MODEL).read_bytes() == content
    assert hub.downloads()[1:] == [(NAME, "bytes=100000-")] * 2


@pytest.mark.parametrize("headers", [{"Retry-After": 2}, {"RateLimit": '"api";r=0;t=2'}])
def test_a_hub_that_asks_for_a_wait_gets_it(hub, headers):
    hub.interruptions = [(429, b"", headers)]
    started = time.monotonic()
    assert "waiting 2 s, as the hub asks" in diemux("pull", MODEL).stderr
    assert time.monotonic() - started >= 2


def test_a_wait_of_an_hour_is_left_to_the_user(hub):
    hub.interruptions = [(429, b"", {"Retry-After": 3600})]
    assert "try again later: in 3600 s" in diemux("pull", MODEL, expect=1).stderr


@pytest.mark.parametrize(
    ("architecture", "kind", "cause"), [("phi3", "F32", "'phi3'"), ("llama", "I32", "is I32")]
)
def test_a_file_that_cannot_run_is_refused_from_its_header(hub, cache, architecture, kind, cause):
    import gguf
    import numpy as np

    path = cache.with_name("other.gguf")
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_token_list([f"token {i}" for i in range(20_000)])
    writer.add_tensor("blk.0.attn_q.weight", np.zeros(1 << 20, {"F32": "f4", "I32": "i4"}[kind]))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.files[NAME] = path.read_bytes()
    hub.stall_after = 1 << 20  # The rest never comes.
    assert cause in diemux("pull", MODEL, expect=1, timeout=60).stderr
    assert list(cache.rglob(f"{NAME}*")) == []


def test_the_saved_token_is_used_unless_another_is_given(hub, cache, content):
    hub.token = "hf_saved"
    home = cache.with_name("hf")
    home.mkdir(mode=0o700)
    (home / "token").write_text("hf_saved\n")
    for env in (
        {"HF_TOKEN": "x"},
        {"HF_TOKEN_PATH": "none"},
        {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"},
    ):
        assert "401" in diemux("pull", MODEL, env=env, expect=1).stderr
    assert pull(MODEL).read_bytes() == content
    pull(MODEL, "--update", env={"HF_TOKEN": "hf_saved", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"})


def test_offline_asks_the_hub_nothing(hub):
    offline = {"HF_HUB_OFFLINE": "yes"}
    assert "HF_HUB_OFFLINE" in diemux("pull", MODEL, env=offline, expect=1).stderr
    assert hub.requests == []
    path = pull(MODEL, env={"HF_HUB_OFFLINE": "0"})
    hub.requests.clear()
    assert pull(MODEL, "--update", env=offline) == pull(f"{MODEL}@{COMMIT}", env=offline) == path
    assert hub.requests == []


def test_a_pinned_revision_is_kept_apart_from_main(hub, content):
    main = pull(MODEL)
    hub.branch, hub.files[NAME] = "refs/pr/1", content[:-1] + bytes([content[-1] ^ 1])
    assert pull(f"{MODEL}@refs/pr/1:Q4_K_M").read_bytes() == hub.files[NAME]
    assert pull(MODEL) == pull(f"{MODEL}@main") == main
    assert "404" in diemux("pull", f"{MODEL}@v2", expect=1).stderr
    hub.branch = "ab" * 20
    assert "was asked for" in diemux("pull", f"{MODEL}@{hub.branch}", expect=1).stderr


def test_a_cached_file_that_was_cut_is_fetched_again(hub, content):
    os.truncate(pull(MODEL), len(content) - 1)
    assert pull(MODEL).read_bytes() == content


def test_the_token_goes_to_the_hub_alone(hub, content):
    hub.token = "hf_test"
    assert "needs HF_TOKEN" in diemux("pull", MODEL, expect=1).stderr
    refused = diemux("pull", MODEL, env={"HF_TOKEN": "hf_other"}, expect=1).stderr
    assert "has access" in refused and "hf_other" not in refused
    with MockHub() as hub.storage:
        hub.storage.files = hub.files
        hub.storage.drops = [1000]
        assert pull(MODEL, env={"HF_TOKEN": "hf_test"}).read_bytes() == content
    assert [headers["Authorization"] for _, headers in hub.storage.requests] == [None, None]


def test_names_that_would_leave_the_cache_are_not_fetched(hub, content):
    hub.files = {f"../{NAME}": content, f"/{NAME}": content, f"a/../../{NAME}": content}
    assert "neither a GGUF model" in diemux("pull", MODEL, expect=1).stderr
    assert hub.downloads() == []


def test_an_unconvertible_model_is_refused_before_its_weights(hub):
    hub.files = {"config.json": b'{"model_type": "mamba"}', "model.safetensors": bytes(99)}
    assert '"mamba"' in diemux("pull", MODEL, expect=1).stderr
    assert hub.downloads() == [("config.json", None)]


def test_a_small_file_is_checked_too(hub):
    hub.files = {"config.json": b"{}", "model.safetensors": b""}
    hub.served["config.json"] = b"[]"
    assert "wrong checksum" in diemux("pull", MODEL, expect=1).stderr


def test_mistakes_are_explained(hub, cache):
    assert "check the name" in diemux("pull", "hf:owner/other", expect=1).stderr
    assert not (cache / "models-v1/owner").exists()
    assert "M-Q4_K_M" in diemux("pull", f"{MODEL}:Q2_K", expect=1).stderr
    assert "hf:OWNER/REPO" in diemux("pull", "hf:repo", expect=2).stderr
    assert "name one model" in diemux("pull", expect=2).stderr
    assert "checkpoint folder" in diemux("pull", MODEL, "--quant", "Q8_0", expect=2).stderr


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(hub, tmp_path):
    lines = diemux("pull", MODEL).stderr
    assert f"downloading {NAME} 100%" in lines and "#" not in lines
    screen, terminal = pty.openpty()
    env = {**os.environ, "DIEMUX_CACHE": str(tmp_path / "other")}
    subprocess.run([DIEMUX, "pull", MODEL], stderr=terminal, env=env, check=True, timeout=60)
    os.close(terminal)
    shown = b""
    while b"100%" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    assert f"\rdownloading {NAME} [{'#' * 16}] 100%".encode() in shown


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop")
def test_root_downloads_as_the_service_account(hub, cache):
    cache.mkdir(mode=0o700)
    process, part = start_stalled_pull(hub, cache)
    uid = part.stat().st_uid
    assert pwd.getpwuid(uid).pw_name in ("diemux", "nobody")
    assert f"Uid:\t{uid}\t{uid}\t{uid}" in Path(f"/proc/{process.pid}/status").read_text()
    hub.resume.set()
    assert Path(process.communicate()[0].strip()).is_file()
    assert cache.stat().st_uid == 0
