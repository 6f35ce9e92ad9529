"""Runs the built programs."""

import os
import subprocess
from pathlib import Path

REPO = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("DIEMUX_BUILD", REPO / "build"))
DIEMUX = BUILD / "diemux"


def diemux(*arguments, expect=0, stdin=None, env=None, timeout=300):
    """Runs diemux to its end and checks its exit code. `env` adds to the environment."""
    result = subprocess.run(
        [DIEMUX, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=not isinstance(stdin, bytes),
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    assert result.returncode == expect, f"exit {result.returncode}: {result.stderr}"
    return result
