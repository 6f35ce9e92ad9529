"""Programs from the system's packages, unpacked and not installed: installing starts services."""

import os
import subprocess
import tempfile
from pathlib import Path

TOOLS = Path(os.environ.get("DIEMUX_TOOLS", Path.home() / ".cache/diemux-tools"))


def _missing(package):
    """It, and whatever it needs that is not installed. Nothing if there is no such package."""
    command = [
        "apt-get",
        "--simulate",
        "install",
        "--reinstall",
        "--no-install-recommends",
        package,
    ]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return [line.split()[1] for line in lines if line.startswith("Inst ")]


def unpacked(program, *packages, alone=False):
    """The command that runs `program`, from the first of `packages` that exists.

    `alone` leaves out what the package depends on.
    """
    root = TOOLS / "debian" / Path(program).name
    if not root.exists():
        if not any(map(_missing, packages)):
            sudo = [] if os.geteuid() == 0 else ["sudo"]
            subprocess.run([*sudo, "apt-get", "update", "-qq"], check=True)
        needed = next(filter(None, map(_missing, packages)))
        if alone:
            needed = [package for package in needed if package in packages]
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as folder:
            subprocess.run(["apt-get", "download", "-qq", *needed], cwd=folder, check=True)
            for archive in Path(folder).glob("*.deb"):
                subprocess.run(["dpkg-deb", "-x", archive, Path(folder, "root")], check=True)
            Path(folder, "root").rename(root)
    libraries = ":".join(map(str, root.glob("**/lib/*-linux-gnu")))
    return ["env", f"LD_LIBRARY_PATH={libraries}", str(root / program)]
