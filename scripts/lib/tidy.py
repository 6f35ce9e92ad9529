"""Runs clang-tidy on the files that changed since they last passed: tidy.py BUILD STAMPS FILE...

A file has changed when it, a project header that it reaches, or .clang-tidy has.
"""

import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

INCLUDE = re.compile(rb'^#include "([^"]+)"', re.MULTILINE)


def fingerprint(source: Path) -> str:
    digest = hashlib.sha256()
    pending = [Path(".clang-tidy"), source]
    seen: set[Path] = set()
    while pending:
        path = pending.pop()
        if path in seen or not path.is_file():
            continue
        seen.add(path)
        text = path.read_bytes()
        digest.update(bytes(path) + b"\0" + text)
        pending += [Path(os.fsdecode(name)) for name in INCLUDE.findall(text)]
    return digest.hexdigest()


def passes(source: Path, build: str, stamps: Path) -> bool:
    stamp = stamps / fingerprint(source)
    if stamp.exists():
        return True
    options = ["--quiet", "--config-file=.clang-tidy", "--extra-arg=-Wno-everything"]
    command = ["clang-tidy", *options, "-p", build, str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    build, stamps, sources = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    stamps.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(int(os.environ.get("DIEMUX_JOBS", os.cpu_count() or 1))) as pool:
        results = list(pool.map(lambda name: passes(Path(name), build, stamps), sources))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
