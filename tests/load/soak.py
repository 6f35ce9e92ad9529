"""Keeps 64 clients at a daemon, and fails unless its memory and descriptors stay flat."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from support.crowd import Crowd, serve_for_a_crowd
from support.processes import descendants, status

CLIENTS = 64
SAMPLES = 80
# In 20 minutes there are over 10,000 visits, so a leak of 100 bytes in each exceeds this.
MOST_GROWTH_KIB = 1024


def own_kib(pid):
    """Without pages of files, which the kernel may take back, and so hide a leak."""
    lines = status(pid)
    return sum(int(lines[name].split()[0]) for name in ("RssAnon", "RssShmem", "VmSwap"))


def descriptors_at_rest(pids):
    time.sleep(3)  # A refused client's connection lingers for two seconds.
    return {pid: len(os.listdir(f"/proc/{pid}/fd")) for pid in pids}


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=20)
    seconds = 60 * parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder, serve_for_a_crowd(Path(folder)) as daemon:
        crowd = Crowd(daemon, rest_s=10, rush_s=30)
        pids = [daemon.process.pid, *descendants(daemon.process.pid)]
        before = descriptors_at_rest(pids)
        samples = []
        with crowd.running(CLIENTS) as stopped:
            while len(samples) < SAMPLES and not stopped.wait(seconds / SAMPLES):
                samples.append({pid: own_kib(pid) for pid in pids})
                print(f"{len(samples)}/{SAMPLES}: {sum(samples[-1].values())} KiB", file=sys.stderr)
        after = descriptors_at_rest(pids)

        print(f"{crowd.visits.total()} visits, and no wrong answer: {dict(crowd.visits)}")
        print(f"{'process':16} {'KiB, median of each quarter':>38}  descriptors")
        is_flat = before == after
        for pid in pids:
            quarters = [
                statistics.median_low(sample[pid] for sample in samples[i : i + SAMPLES // 4])
                for i in range(0, SAMPLES, SAMPLES // 4)
            ]
            # Pools and caches fill in the first quarter.
            is_flat &= quarters[3] - quarters[1] <= MOST_GROWTH_KIB
            figures = " ".join(f"{kib:8}" for kib in quarters)
            print(f"{status(pid)['Name']:16} {figures:>38}  {before[pid]} -> {after[pid]}")
    print("flat" if is_flat else "NOT FLAT")
    return 0 if is_flat else 1


if __name__ == "__main__":
    sys.exit(main())
