"""NVIDIA's real driver 470, bound to four stand-ins by `diemux rig`. Run by scripts/driver-check.

Probing works on a stand-in; starting the adapter cannot, so CUDA is out of reach here.
"""

import re

import pytest
from support.driver470 import build_driver, cuda_libraries
from support.guest import boot, headers
from support.guest_kernel import image_folder

# The driver reads the chip's name from BAR0, so this stand-in has memory there.
DIE = "-device virtio-vga,vectors=0,romfile=,bus={0}"
GK210_REGISTERS = {0x0: 0x0F22D0A1, 0xA00: 0x0F2A1000}


def dies(guest, field):
    return [die[field] for die in guest.json("diemux rig status")["dies"]]


@pytest.fixture(scope="module")
def machine():
    drm = next(image_folder(headers().release).rglob("drm.ko"))
    modules = [*build_driver(headers()), drm]
    with boot(cards=2, die=DIE, modules=modules, files=cuda_libraries(), memory_mib=1024) as guest:
        guest.run("modprobe relabel")
        yield guest


@pytest.fixture
def guest(machine):
    machine.run("diemux rig up --layout swap")
    for address in dies(machine, "address"):
        bar0 = machine.read(f"/sys/bus/pci/devices/{address}/resource").split()[0]
        for offset, value in GK210_REGISTERS.items():
            machine.run(f"devmem {int(bar0, 16) + offset} 32 {value}")
    yield machine
    machine.run("diemux rig down")
    assert "nvidia" not in machine.read("/proc/modules")
    machine.assert_kernel_is_content()


def test_a_stray_modprobe_binds_no_die_that_is_out(guest):
    guest.run("! modprobe nvidia")
    assert dies(guest, "driver") == [""] * 4


def test_the_driver_binds_all_four(guest):
    guest.run("diemux rig up --bind")
    assert dies(guest, "driver") == ["nvidia"] * 4
    nodes = guest.run("stat -c '%n %t:%T %a' /dev/nvidia[0-9] /dev/nvidiactl").stdout.splitlines()
    assert nodes == [*(f"/dev/nvidia{n} c3:{n} 600" for n in range(4)), "/dev/nvidiactl c3:ff 666"]
    guest.run("test -c /dev/nvidia-uvm && grep -x 'EnableMSI: 0' /proc/driver/nvidia/params")
    bar1 = guest.run(
        "for d in /sys/bus/pci/drivers/nvidia/0*; do sed -n 3p $d/resource; done"
    ).stdout
    assert [int(line.split()[0], 16) for line in bar1.splitlines()] == [0xC00000000] * 4
    guest.run("for die in 0 1 2 3 0 2; do diemux rig acquire $die || exit; done")
    assert guest.json("diemux doctor", expect=None)["nvidia_version"].startswith("470.")

    guest.run("! rmmod bar_swap")
    assert "driver is open" in guest.run("diemux rig down 3</dev/nvidiactl", expect=1).stderr


def test_a_command_sees_only_its_own_die(guest):
    guest.run("diemux rig up --bind")
    seen = guest.run("diemux rig acquire 2 -- ls /proc/driver/nvidia/gpus").stdout.split()
    assert seen == [dies(guest, "address")[2]]
    assert dies(guest, "driver") == [""] * 4


def test_a_worker_starts_its_own_die_alone_and_a_failure_turns_overlap_off(guest):
    addresses = dies(guest, "address")
    guest.run("diemux rig up --bind")
    guest.assert_kernel_is_content()
    # As Ubuntu's udev rule does, but over and over, so that no moment is safe.
    guest.run(
        "(until [ -e /tmp/done ]; do chmod 666 /dev/nvidia?; usleep 50000; done) &>/dev/null &"
    )
    steps = guest.run("diemux swap-test 2 1 --die-timeout 120", expect=1).stdout
    assert guest.run("touch /tmp/done; stat -c %a /dev/nvidia0").stdout.strip() == "666"
    print(steps)
    assert "saved: overlap is off" in steps
    assert f"[FAIL] while creating a context on die 2 ({addresses[2]})" in steps
    assert "cuInit" in steps
    tried = re.findall(r"GPU (\S+): RmInitAdapter failed", guest.run("dmesg").stdout)
    assert set(tried) == {addresses[2]}
    assert dies(guest, "driver")[2] == ""
