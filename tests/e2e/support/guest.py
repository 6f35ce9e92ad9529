"""A QEMU machine with a real kernel, one 16 GiB window, and shared-memory devices for dies."""

import contextlib
import json
import os
import re
import select
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from support import guest_kernel
from support.binary import BUILD, DIEMUX, REPO
from support.guest_kernel import run

STAND_IN = "1af4:1110"
GUEST_SOURCES = REPO / "tests/barswap/guest"
SILENCE_LIMIT_S = 300
KERNEL_COMPLAINT = re.compile(r"WARNING:|BUG:|Oops|Call Trace|unlocked secondary|taken meanwhile")

# The console is on the first serial port, and a shell takes commands on the second.
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
ip link set lo up
exec </dev/ttyS1 >/dev/ttyS1
stty raw -echo
echo @@end
while read -r command; do
  sh -c "$command" </dev/null >/tmp/out 2>/tmp/err
  echo $?; cat /tmp/out; echo @@stderr; cat /tmp/err; echo @@end
done
"""


@cache
def scratch():
    """A folder that lasts until the tests end."""
    return tempfile.TemporaryDirectory(prefix="diemux-guest-")


def headers():
    return guest_kernel.headers(os.environ.get("DIEMUX_GUEST_KERNEL", "stock"))


@cache
def built_module(source):
    return headers().build(source, Path(scratch().name) / source.name)[0]


def install(root, source, path):
    target = root / str(path).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def pack(root):
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    archive = root.with_suffix(".cpio")
    run("cpio", "-o", "-H", "newc", "-R", "0:0", "-O", archive, input=names, cwd=root)
    return archive.read_bytes()


def make_initramfs(root, files, modules):
    install(root, guest_kernel.busybox(), "/bin/busybox")
    for program in [DIEMUX, BUILD / "guest/patterns", BUILD / "guest/misuse"]:
        install(root, program, f"/bin/{program.name}")
        for library in re.findall(r"(/\S+) \(0x", run("ldd", program)):
            install(root, library, library)
    for path, source in files.items():
        install(root, source, path)
    for module in [built_module(REPO / "barswap/module"), *modules]:
        install(root, module, f"/lib/modules/{headers().release}/{module.name}")
    run(shutil.which("depmod") or "/sbin/depmod", "-b", root, headers().release)
    for folder in ["proc", "sys", "dev", "tmp", "run", "etc"]:
        (root / folder).mkdir(exist_ok=True)
    (root / "tmp").chmod(0o1777)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    return pack(root)


def card_options(card, bar_size):
    """A root port, a switch, and a stand-in behind each of its two ports: a K80's shape."""
    devices = [
        f"pcie-root-port,id=rp{card},bus=pcie.0,chassis={card + 1},addr={card + 2:x}.0,hotplug=off",
        f"x3130-upstream,id=up{card},bus=rp{card}",
    ]
    options = []
    for side in (0, 1):
        name = f"{card}_{side}"
        options += ["-object", f"memory-backend-ram,id=m{name},size={bar_size},reserve=off"]
        devices += [
            f"xio3130-downstream,id=dn{name},bus=up{card},chassis={card + 101},slot={side}",
            f"ivshmem-plain,memdev=m{name},bus=dn{name}",
        ]
    return options + [word for device in devices for word in ("-device", device)]


@dataclass
class Output:
    stdout: str
    stderr: str


class Guest:
    def __init__(self, process, folder):
        self.process = process
        self.folder = folder
        self._read_reply()

    def _read_reply(self):
        reply = b""
        while not reply.endswith(b"@@end\n"):
            ready = select.select([self.process.stdout], [], [], SILENCE_LIMIT_S)[0]
            part = os.read(self.process.stdout.fileno(), 1 << 16) if ready else b""
            assert part, f"the guest is silent:\n{(self.folder / 'console').read_text()[-6000:]}"
            reply += part
        return reply.decode(errors="replace").removesuffix("@@end\n")

    def run(self, command, expect=0):
        """Runs a one-line shell command as root, and checks its exit code unless that is None."""
        self.process.stdin.write(command.encode() + b"\n")
        code, rest = self._read_reply().split("\n", 1)
        output = Output(*rest.split("@@stderr\n"))
        assert expect in (None, int(code)), (
            f"{command}: exit {code}\n{output.stdout}{output.stderr}"
        )
        return output

    def json(self, command, expect=0):
        return json.loads(self.run(command + " --json", expect).stdout)

    def read(self, path):
        return self.run(f"cat {shlex.quote(path)}").stdout.strip()

    def wait_until(self, command):
        self.run(f"for try in $(seq 1000); do {command} && exit; sleep 0.2; done; exit 1")

    def config_writes(self):
        """How often the guest has written to any device's configuration space, as QEMU saw it."""
        return (self.folder / "trace").read_text().count("pci_cfg_write")

    def pci_state(self):
        """What the kernel believes of all devices, and what their BARs and windows really hold."""
        registers = "for d in /sys/bus/pci/devices/*; do od -An -tx4 -j16 -N32 $d/config; done"
        return self.run(f"cat /proc/iomem; md5sum /sys/bus/pci/devices/*/resource; {registers}")

    def assert_kernel_is_content(self):
        log = self.run("dmesg -c").stdout
        assert not KERNEL_COMPLAINT.search(log), log[-6000:]


@contextlib.contextmanager
def boot(cards, bar_size="16G", window="16G", devices=(), files=None, modules=(), early=b""):
    """`files` maps guest paths to host files; `early` is an archive to put before the initramfs."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "initrd").write_bytes(
            early + make_initramfs(folder / "root", files or {}, modules)
        )
        kernel = next(guest_kernel.image_folder(headers().release).glob("boot/vmlinuz-*"))
        # The room for memory hot-plug pushes the 64-bit window up to 0xC00000000.
        command = shlex.split(
            f"""
            qemu-system-x86_64 -accel tcg -machine q35 -cpu qemu64,phys-bits=36
            -m 512M,slots=1,maxmem=44544M -global q35-pcihost.pci-hole64-size={window}
            -nodefaults -nic none -display none -no-reboot -serial file:console -serial stdio
            -trace pci_cfg_write -D trace -initrd initrd
            -append 'console=ttyS0 panic=-1 quiet pci=nommconf no_timer_check nosoftlockup
                     rcupdate.rcu_cpu_stall_suppress=1 cryptomgr.notests'""".replace("\n", " ")
        )
        command += ["-kernel", kernel]
        command += [word for card in range(cards) for word in card_options(card, bar_size)]
        command += [word for device in devices for word in ("-device", device)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, cwd=folder, **pipes) as process:
            try:
                guest = Guest(process, folder)
                yield guest
                guest.assert_kernel_is_content()
            finally:
                process.kill()
