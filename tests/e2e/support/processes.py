"""A running diemux as /proc shows it."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from support.binary import DIEMUX


def status(pid):
    """The lines of /proc/PID/status, or None if there is no such process."""
    try:
        text = Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return {key: value.strip() for key, value in (line.split(":", 1) for line in text.splitlines())}


def limit_address_space(pid, limit_bytes):
    """As the process's own user, since root in a container may lack the right."""
    lines = status(pid)
    user, group = (int(lines[name].split()[0]) for name in ("Uid", "Gid"))
    identity = {"user": user, "group": group} if os.geteuid() == 0 else {}
    subprocess.run(["prlimit", f"--pid={pid}", f"--as={limit_bytes}"], check=True, **identity)


def is_alive(pid):
    found = status(pid)
    return found is not None and not found["State"].startswith("Z")


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_alive(pid))


def descendants(pid):
    """The status of every process below `pid`, by id."""
    everyone = {int(name): status(name) for name in os.listdir("/proc") if name.isdigit()}
    found, parents = {}, [pid]
    while parents:
        parent = parents.pop()
        for child, lines in everyone.items():
            if lines and int(lines["PPid"]) == parent:
                found[child] = lines
                parents.append(child)
    return found


def named(processes, prefix):
    return [pid for pid, lines in processes.items() if lines["Name"].startswith(prefix)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


@contextlib.contextmanager
def endless_bench(model, *options):
    """The owner of a `bench` that has loaded its model and will decode until it is stopped."""
    arguments = ["bench", "--model", model, "--brief", "--prompt", 0, "--repeat", 1000, *options]
    with subprocess.Popen([DIEMUX, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as run:
        try:
            log = ""
            while "timing decode" not in log:
                line = run.stderr.readline()
                assert line, log
                log += line
            yield run
        finally:
            run.terminate()
