"""A folder that plays a host's / for scripts/bring-up, with recorders for the system's tools."""

import base64
import os
import subprocess

from support.binary import REPO

GRUB_CONFIG = """\
set default="0"
menuentry 'Debian GNU/Linux' --class debian $menuentry_id_option 'gnulinux-simple-1234' {
\tsavedefault
\tsearch --no-floppy --fs-uuid --set=root 1234
\tlinux\t/boot/vmlinuz-6.1.0-9-amd64 root=UUID=1234 ro quiet
\tinitrd\t/boot/initrd.img-6.1.0-9-amd64
}
menuentry 'Another' {
\tlinux /other
}
"""

# A tool logs its call, and prints the file answers/TOOL if there is one.
RECORDER = """#!/bin/sh
tool=${0##*/} answers=$DIEMUX_ROOT/../answers
echo "$tool $*" >>"$DIEMUX_ROOT/../calls"
case "$tool $*" in
  "apt-get install -y"*nvidia*) echo 470.256.02 >"$answers/modinfo" ;;
  "apt-get purge"*nvidia*) rm "$answers/modinfo" ;;
  "dkms install"*) echo installed >"$answers/dkms" ;;
  *) cat "$answers/$tool" 2>/dev/null || true ;;
esac
"""
TOOLS = """apt-get dkms grub-editenv grub-probe grub-reboot modinfo systemctl update-grub
    update-initramfs"""


class Host:
    def __init__(self, folder, dies_mapped=False):
        self.folder = folder
        self.root = folder / "root"
        (folder / "answers").mkdir()
        (folder / "calls").touch()
        (folder / "bin").mkdir()
        for tool in TOOLS.split():
            (folder / "bin" / tool).write_text(RECORDER)
            (folder / "bin" / tool).chmod(0o755)
        die = "sys/bus/pci/devices/0000:03:00.0"
        starts = [0xF3000000, 0xC00000000 if dies_mapped else 0, 0, 0xF4000000]
        self.write(f"{die}/resource", "".join(f"{start:#018x} 0x0 0x0\n" for start in starts))
        self.write(f"{die}/vendor", "0x10de\n")
        self.write(f"{die}/device", "0x102d\n")
        self.write("boot/grub/grub.cfg", GRUB_CONFIG)
        self.write("proc/iomem", "c00000000-fffffffff : PCI Bus 0000:00\n")
        self.write("proc/cmdline", "ro quiet\n")
        self.write("proc/sys/kernel/osrelease", "6.1.0-9-amd64\n")
        self.write("etc/os-release", 'ID=debian\nVERSION_ID="12"\n')

    def write(self, path, content):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(content if isinstance(content, bytes) else content.encode())

    def copy_from(self, guest, *paths):
        for path in paths:
            self.write(path, base64.b64decode(guest.run(f"base64 /{path}").stdout))

    def answer(self, tool, text):
        (self.folder / "answers" / tool).write_text(text)

    def files(self):
        found = (path for path in self.root.rglob("*") if path.is_file())
        return {str(path.relative_to(self.root)): path.read_bytes() for path in found}

    def calls(self):
        return (self.folder / "calls").read_text()

    def bring_up(self, *arguments, expect=0):
        path = f"{self.folder / 'bin'}:{os.environ['PATH']}"
        result = subprocess.run(
            [REPO / "scripts/bring-up", *arguments],
            env={**os.environ, "DIEMUX_ROOT": str(self.root), "PATH": path},
            capture_output=True,
            text=True,
        )
        assert result.returncode == expect, result.stdout + result.stderr
        return result.stdout + result.stderr
