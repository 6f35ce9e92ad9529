"""A fresh Debian 12 root with the package in $DIEMUX_PACKAGE installed. Needs root."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from support.debian import run, sources_list
from support.guest import SHELL

INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends"


class Root:
    def __init__(self, folder):
        self.folder = folder

    def run(self, script):
        """In namespaces of its own, so that no mount and no process outlives the script."""
        return run(
            *("unshare", "--pid", "--kill-child", f"--mount-proc={self.folder}/proc"),
            *("chroot", self.folder, "env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/root"),
            *("sh", "-ec", script),
            timeout=1200,
        )

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def prepare_to_boot(self):
        """Has systemd start the shell that a Guest talks to."""
        self.write("shell", SHELL)
        self.write(
            "etc/systemd/system/shell.service",
            "[Service]\nExecStart=sh /shell\n[Install]\nWantedBy=multi-user.target\n",
        )
        self.run("systemctl enable shell.service; systemctl mask getty.target")


@contextlib.contextmanager
def fresh_root():
    with tempfile.TemporaryDirectory(prefix="diemux-root-") as temporary:
        root = Root(Path(temporary))
        root.folder.chmod(0o755)
        run("debootstrap", "--variant=minbase", "bookworm", root.folder)
        # The root reaches the packages in the same way as this machine.
        shutil.copy("/etc/hosts", root.folder / "etc")
        root.write("etc/apt/apt.conf.d/host", run("apt-config", "dump", "Acquire"))
        root.write("etc/dpkg/dpkg.cfg.d/quick", "force-unsafe-io\n")
        root.write("etc/apt/sources.list", sources_list("main"))
        shutil.copy(os.environ["DIEMUX_PACKAGE"], root.folder / "diemux.deb")
        root.run(f"apt-get update -qq; {INSTALL} /diemux.deb")
        yield root
