"""The bring-up's boot steps with the real GRUB, on a disk in QEMU. Run by scripts/package-check."""

import contextlib
import shutil

import pytest
from support.debian import run
from support.debian_root import INSTALL, fresh_root
from support.guest import KERNEL_ARGUMENTS, SHRUNK_DIE, STAND_IN, direct_boot, headers, start

DISK = ["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]
BRING_UP = "diemux-bring-up --force"
UP = f"diemux rig up --device-id {STAND_IN} --layout swap --no-reset"


@pytest.fixture
def folder(tmp_path):
    """Holds a disk with Debian, after those steps that need no running machine."""
    release = headers().release
    with fresh_root() as root:
        root.write("etc/initramfs-tools/conf.d/small", "MODULES=list\n")
        root.write("etc/initramfs-tools/modules", "virtio_pci\nvirtio_blk\next4\n")
        root.write("etc/fstab", "/dev/vda1 / ext4 defaults 0 0\n")
        root.write(
            "etc/default/grub.d/guest.cfg",
            f'GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_CMDLINE_LINUX="{KERNEL_ARGUMENTS}"\n',
        )
        root.run(f"""
            {INSTALL} systemd-sysv grub2-common grub-pc-bin acpica-tools dkms \\
              linux-image-{release} linux-headers-{release}
            dkms install bar_swap/$(diemux --version | cut -d' ' -f2) -k {release}
            {BRING_UP} blacklist
            apt-get clean""")
        root.prepare_to_boot()
        shutil.copy(root.folder / f"boot/initrd.img-{release}", tmp_path / "initrd")
        run("truncate", "-s", "3G", tmp_path / "disk")
        run("sfdisk", tmp_path / "disk", input="start=2048, bootable")
        options = ["-q", "-E", "offset=1048576", "-d", root.folder]
        run("mkfs.ext4", *options, tmp_path / "disk", "2900M")
    yield tmp_path
    (tmp_path / "disk").unlink()


@contextlib.contextmanager
def power_on(folder, source=()):
    """It ends as a frozen machine does, by losing its power. Its root window is too small."""
    with start(folder, cards=1, die=SHRUNK_DIE, window="1G", source=[*DISK, *source]) as guest:
        yield guest
        guest.run("sync")


def test_a_trial_boots_once_and_stays_only_if_it_is_kept(folder):
    with power_on(folder, direct_boot("root=/dev/vda1")) as guest:
        guest.run("grub-install /dev/vda && update-grub")
        guest.run(f"for step in kernel-args dsdt try-boot; do {BRING_UP} $step || exit; done")

    with power_on(folder) as guest:
        assert "pci=nommconf panic=30 diemux.trial=" in guest.read("/proc/cmdline")
        assert "slot 0xc00000000-0xfffffffff" in guest.run(UP).stdout

    with power_on(folder) as guest:
        assert "pci=nommconf" not in guest.read("/proc/cmdline")
        assert "bring-up dsdt" in guest.run(UP, expect=1).stderr
        assert "not a trial" in guest.run(f"{BRING_UP} keep-boot", expect=1).stderr
        guest.run(f"{BRING_UP} try-boot")

    with power_on(folder) as guest:
        guest.run(f"{BRING_UP} keep-boot")

    with power_on(folder) as guest:
        assert "pci=nommconf" in guest.read("/proc/cmdline")
        assert "diemux.trial" not in guest.read("/proc/cmdline")
        assert "slot 0xc00000000-0xfffffffff" in guest.run(UP).stdout
        guest.run(f"{BRING_UP} --undo keep-boot && ! grep -E 'diemux|nommconf' /boot/grub/grub.cfg")
