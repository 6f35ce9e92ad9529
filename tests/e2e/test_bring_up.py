"""scripts/bring-up, on a folder in the place of /; and its DSDT, booted in QEMU."""

import re

import pytest
from support import guest_kernel
from support.binary import REPO
from support.guest import SHRUNK_DIE, STAND_IN, boot
from support.host import Host

TRIAL = "etc/grub.d/43_diemux_trial"
KEPT = "etc/default/grub.d/zz-diemux.cfg"


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def boot_the_trial(host):
    host.write("proc/cmdline", re.search(r"linux\t.*", host.files()[TRIAL].decode())[0])


def test_a_dry_run_changes_nothing(host):
    before = host.files()
    shown = host.bring_up("--dry-run", "all")
    assert "blacklist nvidiafb" in shown
    assert "dry run: grub-reboot" in shown
    assert host.files() == before
    assert {call.split()[0] for call in host.calls().splitlines()} == {"modinfo"}


def test_all_steps_can_be_repeated_and_undone(host):
    before = host.files()
    host.bring_up("all")
    calls, after = host.calls(), host.files()
    order = ["update-initramfs", "apt-get install -y", "dkms install", "grub-reboot diemux-trial"]
    assert sorted(order, key=calls.index) == order
    assert b"NVreg_EnableMSI=0" in after["etc/modprobe.d/diemux-nvidia.conf"]

    host.bring_up("all")
    assert host.files() == after
    assert host.calls().count("dkms install") == 1

    host.bring_up("--undo", "all")
    assert host.files() == before


def test_an_ordinary_board_gets_the_driver_alone(tmp_path):
    host = Host(tmp_path, dies_mapped=True)
    before = host.files()
    host.bring_up("all")
    assert host.files().keys() - before.keys() == {"var/lib/diemux/driver-packages"}
    assert {call.split()[0] for call in host.calls().splitlines()} == {"modinfo", "apt-get"}


def test_boot_changes_are_kept_only_after_they_have_booted(host):
    host.bring_up("all")
    entry = host.files()[TRIAL].decode()
    assert "root=UUID=1234 ro quiet pci=nommconf panic=30" in entry
    assert "savedefault" not in entry
    assert "Another" not in entry
    assert "not a trial" in host.bring_up("keep-boot", expect=1)
    assert KEPT not in host.files()

    boot_the_trial(host)
    host.bring_up("keep-boot")
    assert b"pci=nommconf" in host.files()[KEPT]
    host.bring_up("all")
    assert TRIAL not in host.files()


def test_steps_that_could_hang_the_next_boot_are_refused(host):
    assert "blacklist` first" in host.bring_up("driver", expect=1)
    host.bring_up("blacklist")
    host.answer("apt-get", "Inst libnvidia-compute-535-server (535.247.01)\n")
    assert "newer than 470" in host.bring_up("driver", expect=1)
    host.answer("modinfo", "470.256.02\n")
    assert "remove the driver first" in host.bring_up("--undo", "blacklist", expect=1)
    host.bring_up("kernel-args")
    host.answer("grub-probe", "lvm\n")
    assert "would repeat" in host.bring_up("try-boot", expect=1)
    assert "install -y" not in host.calls()
    assert "grub-reboot" not in host.calls()


@pytest.mark.parametrize(
    ("path", "content", "way_forward"),
    [
        ("etc/os-release", 'ID=debian\nVERSION_ID="13"\n', "Install one of those two"),
        ("proc/sys/kernel/osrelease", "6.12.9+bpo-amd64\n", "Boot a 6.1 kernel"),
        ("boot/vmlinuz-6.12.9+bpo-amd64", "", "remove the newer ones"),
        ("../answers/modinfo", "535.183.01\n", "Remove it first"),
        ("../answers/apt-get", "Inst nvidia-utils-535-server (535.247.01)\n", "Pin the 470"),
    ],
)
def test_a_host_that_cannot_have_the_driver_is_left_as_it_is(host, path, content, way_forward):
    host.write(path, content)
    before = host.files()
    assert way_forward in host.bring_up("all", expect=1)
    assert host.files() == before
    assert "update-initramfs" not in host.calls()


def test_ubuntu_gets_headers_for_the_next_boot_and_loses_its_udev_rule(host):
    host.write("etc/os-release", 'ID=ubuntu\nVERSION_ID="24.04"\n')
    host.write("proc/sys/kernel/osrelease", "6.8.0-9-generic\n")
    host.write("boot/vmlinuz-6.8.0-45-generic", "")
    host.bring_up("all")
    headers = "linux-headers-6.8.0-9-generic linux-headers-6.8.0-45-generic"
    assert f"{headers} nvidia-headless-470-server" in host.calls()
    rule = "etc/udev/rules.d/71-nvidia.rules"
    assert all(line.startswith(b"#") for line in host.files()[rule].splitlines())

    host.write(rule, "# The operator's own.\n")
    assert "leaving your" in host.bring_up("blacklist")
    host.bring_up("--undo", "all")
    assert host.files()[rule] == b"# The operator's own.\n"


@pytest.mark.unsanitized("the program would not fit in the guest")
def test_the_dsdt_step_widens_a_guests_root_window(host):
    up = f"diemux rig up --device-id {STAND_IN} --layout swap --no-reset"
    # QEMU stretches its window over the BARs that it has, so these are small.
    machine = {"cards": 1, "die": SHRUNK_DIE, "window": "1G"}
    with boot(**machine) as guest:
        assert "bring-up dsdt" in guest.run(up, expect=1).stderr
        host.copy_from(guest, "sys/firmware/acpi/tables/DSDT", "proc/iomem", "proc/cpuinfo")
        host.copy_from(guest, "sys/devices/pci0000:00/firmware_node/path")

    host.bring_up("all")
    staged = host.files()
    assert b"initrd /boot/diemux-trial.cpio /boot/initrd.img" in staged[TRIAL]
    host.bring_up("dsdt")
    assert host.files() == staged
    boot_the_trial(host)
    assert "did not widen" in host.bring_up("keep-boot", expect=1)

    with boot(**machine, early=staged["boot/diemux-trial.cpio"]) as guest:
        assert "slot 0xc00000000-0xfffffffff" in guest.run(up).stdout
        assert guest.run("patterns 4 0 1").stdout.endswith("2 patterns found\n")
        host.copy_from(guest, "proc/iomem")
    host.bring_up("keep-boot")
    assert host.files()["boot/diemux-dsdt.cpio"] == staged["boot/diemux-trial.cpio"]


def test_the_module_builds_on_a_newer_kernel(tmp_path):
    if not guest_kernel.kernel_packages("headers", "newer"):
        pytest.skip("apt offers no newer kernel series")
    (module,) = guest_kernel.headers("newer").build(REPO / "barswap/module", tmp_path / "module")
    assert module.name == "bar_swap.ko"
